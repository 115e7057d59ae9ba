//! The request handler trait, its response types, and the decoding and encoding of messages.

use bytes::{BufMut, Bytes};
use futures::future::BoxFuture;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use logmill_topics::ReplyRoom;

use crate::call::Call;

/// Why a connection is closed.
pub(crate) type Fault = String;

/// The remaining work of a request, which may overlap with the next request.
pub(crate) type Ending = BoxFuture<'static, Result<Response, Fault>>;

/// A value for each partition that a request names, by topic.
pub(crate) type Topics<T> = Vec<(TopicName, Vec<(i32, T)>)>;

pub(crate) struct Response {
    /// The response frame in pieces. It is empty if the client expects no response.
    pub pieces: Vec<Bytes>,
    /// The memory reserved for a fetch's records.
    pub room: Option<ReplyRoom>,
}

pub(crate) trait Handle: Request + Send + 'static {
    fn handle(self, call: &mut Call) -> impl Future<Output = Self::Response> + Send;
}

/// Decodes a request. Call it only after `count_items` has checked the request's layout.
pub(crate) fn decode<T: Decodable>(bytes: &mut Bytes, version: i16) -> Result<T, Fault> {
    T::decode(bytes, version).map_err(|cause| format!("a request is malformed: {cause}"))
}

pub(crate) fn encode<T: Encodable + HeaderVersion>(
    response: &T,
    version: i16,
    correlation_id: i32,
) -> Result<Vec<u8>, Fault> {
    let (header, header_version) = (message!(ResponseHeader { correlation_id }), T::header_version(version));
    let encoding = header.compute_size(header_version).and_then(|header_size| {
        let size = header_size + response.compute_size(version)?;
        let mut frame = Vec::with_capacity(4 + size);
        frame.put_i32(size.try_into()?);
        header.encode(&mut frame, header_version)?;
        response.encode(&mut frame, version).map(|()| frame)
    });
    encoding.map_err(|cause| format!("the answer does not fit version {version}: {cause}"))
}

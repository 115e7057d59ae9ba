//! The APIs that are served, each with its versions and the layout of its request.

use std::ops::RangeInclusive;

use bytes::Bytes;
use futures::future::{BoxFuture, FutureExt, ready};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{HeaderVersion, Request};

use crate::call::Call;
use crate::handler::{Ending, Fault, Handle, Response, decode, encode};
use crate::layout::*;

pub(crate) struct Api {
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    pub layout: &'static [Field],
    pub header_version: fn(i16) -> i16,
    pub begin: fn(Call, Bytes) -> BoxFuture<'static, Result<Ending, Fault>>,
    #[cfg(test)]
    pub decode: fn(&mut Bytes, i16) -> Result<(), Fault>,
}

impl Api {
    pub fn is_flexible(&self, version: i16) -> bool {
        (self.header_version)(version) >= 2
    }
}

macro_rules! apis {
    ($($request:ident $versions:expr $(, begun by $begin:path)? => [$($field:expr),*];)*) => {
        pub(crate) const APIS: &[Api] = &[$(Api {
            key: $request::KEY,
            versions: $versions,
            layout: &[$($field),*],
            header_version: $request::header_version,
            begin: apis!(@begin $request $($begin)?),
            #[cfg(test)]
            decode: |body, version| decode::<$request>(body, version).map(drop),
        }),*];
    };
    (@begin $request:ident) => { begin::<$request> };
    (@begin $request:ident $begin:path) => { $begin };
}

apis! {
    ProduceRequest 3..=12, begun by crate::produce::begin => [TEXT, I16, I32, structs![TEXT, structs![I32, BYTES]]];
    FetchRequest 4..=12, begun by crate::fetch::begin => [
        I32, I32, I32, I32, I8, I32.since(7), I32.since(7),
        structs![TEXT, structs![I32, I32.since(9), I64, I32.since(12), I64.since(5), I32]],
        structs![TEXT, I32S].since(7), TEXT.since(11)
    ];
    ListOffsetsRequest 1..=7 => [I32, I8.since(2), structs![TEXT, structs![I32, I32.since(4), I64]]];
    MetadataRequest 0..=12 => [structs![UUID.since(10), TEXT], I8.since(4), I8.since(8).until(10), I8.since(8)];
    OffsetCommitRequest 2..=9 => [
        TEXT, I32, TEXT, TEXT.since(7), I64.until(4), structs![TEXT, structs![I32, I64, I32.since(6), TEXT]]
    ];
    OffsetFetchRequest 1..=9 => [
        TEXT.until(7), structs![TEXT, I32S].until(7),
        structs![TEXT, TEXT.since(9), I32.since(9), structs![TEXT, I32S]].since(8), I8.since(7)
    ];
    FindCoordinatorRequest 0..=4 => [TEXT.until(3), I8.since(1), TEXTS.since(4)];
    JoinGroupRequest 0..=9 => [TEXT, I32, I32.since(1), TEXT, TEXT.since(5), TEXT, structs![TEXT, BYTES], TEXT.since(8)];
    HeartbeatRequest 0..=4 => [TEXT, I32, TEXT, TEXT.since(3)];
    LeaveGroupRequest 0..=5 => [TEXT, TEXT.until(2), structs![TEXT, TEXT, TEXT.since(5)].since(3)];
    SyncGroupRequest 0..=5 => [TEXT, I32, TEXT, TEXT.since(3), TEXT.since(5), TEXT.since(5), structs![TEXT, BYTES]];
    DescribeGroupsRequest 0..=6 => [TEXTS, I8.since(3)];
    ListGroupsRequest 0..=5 => [TEXTS.since(4), TEXTS.since(5)];
    SaslHandshakeRequest 0..=1 => [TEXT];
    ApiVersionsRequest 0..=4 => [TEXT.since(3), TEXT.since(3)];
    CreateTopicsRequest 2..=7 => [structs![TEXT, I32, I16, structs![I32, I32S], structs![TEXT, TEXT]], I32, I8];
    DeleteTopicsRequest 1..=6 => [structs![TEXT, UUID].since(6), TEXTS.until(5), I32];
    DeleteRecordsRequest 0..=2 => [structs![TEXT, structs![I32, I64]], I32];
    InitProducerIdRequest 0..=5 => [TEXT, I32, I64.since(3), I16.since(3)];
    OffsetForLeaderEpochRequest 2..=4 => [I32.since(3), structs![TEXT, structs![I32, I32, I32]]];
    AddPartitionsToTxnRequest 0..=3 => [TEXT, I64, I16, structs![TEXT, I32S]];
    AddOffsetsToTxnRequest 0..=4 => [TEXT, I64, I16, TEXT];
    EndTxnRequest 0..=5 => [TEXT, I64, I16, I8];
    TxnOffsetCommitRequest 0..=5 => [
        TEXT, TEXT, I64, I16, I32.since(3), TEXT.since(3), TEXT.since(3),
        structs![TEXT, structs![I32, I64, I32.since(2), TEXT]]
    ];
    DescribeAclsRequest 1..=3 => [I8, TEXT, I8, TEXT, TEXT, I8, I8];
    CreateAclsRequest 1..=3 => [structs![I8, TEXT, I8, TEXT, TEXT, I8, I8]];
    DeleteAclsRequest 1..=3 => [structs![I8, TEXT, I8, TEXT, TEXT, I8, I8]];
    DescribeConfigsRequest 1..=4 => [structs![I8, TEXT, TEXTS], I8, I8.since(3)];
    AlterConfigsRequest 0..=2 => [structs![I8, TEXT, structs![TEXT, TEXT]], I8];
    DescribeLogDirsRequest 1..=4 => [structs![TEXT, I32S]];
    SaslAuthenticateRequest 0..=2 => [BYTES];
    CreatePartitionsRequest 0..=3 => [structs![TEXT, I32, structs![I32S]], I32, I8];
    DeleteGroupsRequest 0..=2 => [TEXTS];
    IncrementalAlterConfigsRequest 0..=1 => [structs![I8, TEXT, structs![TEXT, I8, TEXT]], I8];
    ListPartitionReassignmentsRequest 0..=0 => [I32, structs![TEXT, I32S]];
    OffsetDeleteRequest 0..=0 => [TEXT, structs![TEXT, structs![I32]]];
    DescribeClusterRequest 0..=1 => [I8, I8.since(1)];
    DescribeProducersRequest 0..=0 => [structs![TEXT, I32S]];
    DescribeTransactionsRequest 0..=0 => [TEXTS];
    ListTransactionsRequest 0..=1 => [TEXTS, I64S, I64.since(1)];
    ConsumerGroupHeartbeatRequest 0..=1 => [TEXT, TEXT, I32, TEXT, TEXT, I32, TEXTS, TEXT.since(1), TEXT, structs![UUID, I32S]];
    ConsumerGroupDescribeRequest 0..=1 => [TEXTS, I8];
}

pub(crate) fn ended(frame: Vec<u8>) -> Ending {
    ready(Ok(Response { pieces: vec![frame.into()], room: None })).boxed()
}

fn begin<R: Handle>(mut call: Call, mut body: Bytes) -> BoxFuture<'static, Result<Ending, Fault>> {
    Box::pin(async move {
        let request: R = decode(&mut body, call.version)?;
        drop(body);
        let frame = encode(&request.handle(&mut call).await, call.version, call.correlation_id)?;
        Ok(ended(frame))
    })
}

/// At level 2 of this feature, clients that support it get a new epoch for each transaction (KIP-890).
const TRANSACTION_FEATURE: &str = "transaction.version";

pub(crate) fn versions(error: Option<ResponseError>) -> ApiVersionsResponse {
    let describe = |api: &Api| {
        // Older librdkafka stops compressing unless Produce seems to start at 0. It never sends such a version.
        let min_version = if api.key == ProduceRequest::KEY { 0 } else { *api.versions.start() };
        message!(ApiVersion { api_key: api.key, min_version, max_version: *api.versions.end() })
    };
    let name = || TRANSACTION_FEATURE.into();
    let finalized = message!(FinalizedFeatureKey { name: name(), min_version_level: 2, max_version_level: 2 });
    message!(ApiVersionsResponse {
        error_code: error.map_or(0, |error| error.code()),
        api_keys: APIS.iter().map(describe).collect(),
        supported_features: vec![message!(SupportedFeatureKey { name: name(), min_version: 1, max_version: 2 })],
        finalized_features: vec![finalized],
        finalized_features_epoch: 1,
    })
}

impl Handle for ApiVersionsRequest {
    async fn handle(self, _: &mut Call) -> ApiVersionsResponse {
        versions(None)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Returns how many bytes the decoder left unread, or `None` if the layout check rejected the request.
    fn read(frame: &[u8]) -> Option<Result<usize, Fault>> {
        let [key, version] = [0, 2].map(|at| i16::from_be_bytes([frame[at], frame[at + 1]]));
        let api = APIS.iter().find(|api| api.key == key).unwrap();
        count_items(frame, api.layout, version, api.is_flexible(version))?;
        let mut bytes = Bytes::copy_from_slice(frame);
        let header = decode::<RequestHeader>(&mut bytes, (api.header_version)(version));
        Some(header.and_then(|_| (api.decode)(&mut bytes, version)).map(|()| bytes.len()))
    }

    #[test]
    fn each_layout_is_the_decoders_and_damage_that_passes_it_is_harmless() {
        let (mut random, mut passed) = (Xoshiro256PlusPlus::seed_from_u64(1), 0);
        for _ in 0..200 {
            for mut frame in crate::samples::requests(&mut |limit| random.random_range(0..limit)) {
                assert_eq!(read(&frame), Some(Ok(0)), "{frame:?}");
                assert_eq!(read(&frame[..frame.len() - 1]), None, "{frame:?}");
                let at = random.random_range(8..frame.len());
                frame[at] = [0x7f, 0xff, random.random()][random.random_range(0..3)];
                passed += usize::from(read(&frame).is_some());
            }
        }
        assert!(passed > 1000, "{passed}");
    }

    #[test]
    fn a_list_that_claims_two_billion_items_is_refused_and_so_is_one_with_too_many() {
        let metadata = |count: i32, present: usize| {
            [&b"\0\x03\0\x01\0\0\0\0\0\0"[..], &count.to_be_bytes(), &vec![0; 2 * present]].concat()
        };
        assert_eq!(read(&metadata(200_000, 200_000)), Some(Ok(0)));
        assert_eq!(read(&metadata(200_001, 200_001)), None);
        assert_eq!(read(&metadata(i32::MAX, 3)), None);
    }
}

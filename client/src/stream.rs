//! Sends and receives frames on one QUIC stream.

use std::fmt::Display;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{self, BoxFuture};
use logmill_types::codec::decode_message;
use logmill_types::limits::MAX_FRAME_BYTES;
use logmill_types::{Error, ErrorKind, Result};
use logmill_wire::{FrameReader, Reply, Request};
use parking_lot::Mutex;
use quinn::{Connection, SendStream};

use crate::Client;

fn broken(cause: impl Display) -> Error {
    Error::new(ErrorKind::UnknownOutcome, format!("the connection broke: {cause}"))
}

pub(crate) fn unexpected(reply: &Reply) -> Error {
    Error::internal(format!("the server's reply does not fit the request: {:?}", std::mem::discriminant(reply)))
}

/// Opens a QUIC connection and logs in with the client's credentials.
pub(crate) async fn connect(client: &Client, address: &str) -> Result<Connection> {
    let security = client.servers.security.as_deref();
    let connected =
        logmill_wire::connect_by_name(address, logmill_wire::ALPN, security.map(|security| &security.config)).await;
    let unreachable = |cause| Error::unavailable(format!("cannot reach {address} over UDP: {cause}"));
    let connection =
        connected.map_err(|cause| logmill_wire::tls::refusal(&*cause).unwrap_or_else(|| unreachable(cause)))?;
    if let Some((user, password)) = security.and_then(|security| security.login.clone()) {
        let logging_in = async {
            let mut stream = Stream::open(&connection).await?;
            stream.send(logmill_wire::encode_frame(&Request::Login { user, password }).into()).await?;
            stream.receive().await
        };
        logging_in.await.map_err(Error::without_effect)?;
    }
    Ok(connection)
}

/// A request stream to one node. It must not be used again after an error.
pub(crate) struct Stream {
    send: SendStream,
    receive: FrameReader,
    /// Resolves when requests should go to another node. The mutex is only there to make the stream `Sync`.
    moved: Mutex<BoxFuture<'static, ()>>,
}

async fn unless<T>(moved: &mut Mutex<BoxFuture<'static, ()>>, work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        done = work => Ok(done),
        () = moved.get_mut() => Err(Error::new(ErrorKind::UnknownOutcome, "the shard lost its leader or its quorum")),
    }
}

impl Stream {
    pub async fn open(connection: &Connection) -> Result<Self> {
        let (send, receive) = connection.open_bi().await.map_err(|cause| broken(cause).without_effect())?;
        let moved = Mutex::new(future::pending().boxed());
        Ok(Self { send, receive: FrameReader::new(receive, MAX_FRAME_BYTES), moved })
    }

    /// Makes the stream fail once `moved` resolves, rather than wait for a node that may be dead.
    pub fn until(self, moved: BoxFuture<'static, ()>) -> Self {
        Self { moved: Mutex::new(moved), ..self }
    }

    pub async fn send(&mut self, frame: Bytes) -> Result<()> {
        match unless(&mut self.moved, self.send.write_chunk(frame)).await? {
            // The server refused an earlier request, and its replies say why.
            Ok(()) | Err(quinn::WriteError::Stopped(_)) => Ok(()),
            Err(cause) => Err(broken(cause)),
        }
    }

    /// Safe to cancel: what has been read is kept for the next call.
    pub async fn receive(&mut self) -> Result<Reply> {
        decode_message(&unless(&mut self.moved, self.receive.frame()).await??)?
    }
}

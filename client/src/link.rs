//! One QUIC connection, made again when it breaks, and the frames on its streams.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use logmill_proto::wire::{self, Reply, Request};
use logmill_proto::{Error, ErrorKind, Result};
use quinn::{Connection, RecvStream, SendStream};

use crate::Client;

/// UDP does not say that nobody listens, and QUIC's own retries grow ever further apart.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct Link {
    pub client: Client,
    connection: tokio::sync::Mutex<Option<Connection>>,
}

fn broken(cause: impl Display) -> Error {
    Error::new(ErrorKind::UnknownOutcome, format!("the connection broke: {cause}"))
}

pub(crate) fn unexpected(reply: &Reply) -> Error {
    Error::internal(format!("the server's reply does not fit the request: {:?}", std::mem::discriminant(reply)))
}

impl Link {
    pub fn new(client: Client) -> Self {
        Self { client, connection: Default::default() }
    }

    pub async fn open(&self) -> Result<Stream> {
        let mut current = self.connection.lock().await;
        let connection = match current.as_ref().filter(|connection| connection.close_reason().is_none()) {
            Some(connection) => connection.clone(),
            None => {
                let address = self.client.servers.next_address();
                let unreachable = |cause| Error::unavailable(format!("cannot reach {address} over UDP: {cause}"));
                current.insert(connect(address).await.map_err(unreachable)?).clone()
            }
        };
        drop(current);
        let (send, receive) = connection.open_bi().await.map_err(broken)?;
        Ok(Stream { send, receive, buffer: vec![0; PREFIX_BYTES], filled: 0, has_prefix: false })
    }

    /// Sends a request that is harmless to repeat, until it is answered.
    pub async fn ask(&self, request: &Request) -> Result<Reply> {
        let mut patience = self.client.patience();
        loop {
            let attempt = async {
                let mut stream = self.open().await?;
                stream.send(wire::encode_frame(request).into()).await?;
                stream.receive().await
            };
            match patience.within(attempt).await {
                Ok(reply) => return Ok(reply),
                Err(error) => patience.after_failure(error).await?,
            }
        }
    }
}

const PREFIX_BYTES: usize = 4;

pub(crate) struct Stream {
    send: SendStream,
    receive: RecvStream,
    /// As long as the part being read: a frame's length, or its message.
    buffer: Vec<u8>,
    filled: usize,
    has_prefix: bool,
}

impl Stream {
    pub async fn send(&mut self, frame: Bytes) -> Result<()> {
        match self.send.write_chunk(frame).await {
            // The server refused an earlier request, and its replies say why.
            Ok(()) | Err(quinn::WriteError::Stopped(_)) => Ok(()),
            Err(cause) => Err(broken(cause)),
        }
    }

    /// Safe to cancel: what has been read is kept for the next call.
    pub async fn receive(&mut self) -> Result<Reply> {
        loop {
            while self.filled < self.buffer.len() {
                let read = self.receive.read(&mut self.buffer[self.filled..]).await.map_err(broken)?;
                self.filled += read.ok_or_else(|| broken("the server ended the stream"))?;
            }
            (self.filled, self.has_prefix) = (0, !self.has_prefix);
            if !self.has_prefix {
                return wire::decode_message(&std::mem::replace(&mut self.buffer, vec![0; PREFIX_BYTES]))?;
            }
            self.buffer = vec![0; wire::frame_length(std::array::from_fn(|at| self.buffer[at]))?];
        }
    }
}

async fn connect(address: &str) -> Result<Connection, Failure> {
    // A name such as `localhost` may have several addresses, of which the node listens on one.
    let attempts: Vec<_> =
        tokio::net::lookup_host(address).await?.map(|address| Box::pin(wire::connect(address))).collect();
    if attempts.is_empty() {
        return Err("the name has no address".into());
    }
    let first = tokio::time::timeout(CONNECT_TIMEOUT, futures::future::select_ok(attempts)).await;
    Ok(first.map_err(|_| "nothing answers")??.0)
}

//! The interface to the network between nodes. A pipe delivers frames in order, or breaks permanently.

use std::pin::Pin;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{Sink, SinkExt, StreamExt};
use logmill_types::codec::{self, Pieces, decode_message};
use logmill_types::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

/// Traffic of one class never waits behind another class, so bulk data cannot delay a heartbeat or a vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TrafficClass {
    Control,
    Bulk,
    /// Snapshots, which would otherwise hold up the log entries of other shards.
    Transfer,
}

pub trait Network: Send + Sync {
    fn connect<'a>(&'a self, address: &'a str, class: TrafficClass) -> BoxFuture<'a, Result<Pipe>>;
    /// The next pipe that another node has opened.
    fn accept(&self) -> BoxFuture<'_, Pipe>;
    /// Drops the connections to a node that has gone silent, so that later pipes connect afresh.
    fn forget(&self, address: &str);
}

/// A network that reaches no other node, for a single-node cluster.
pub struct NoNetwork;

impl Network for NoNetwork {
    fn connect<'a>(&'a self, address: &'a str, _: TrafficClass) -> BoxFuture<'a, Result<Pipe>> {
        Box::pin(async move { Err(Error::unavailable(format!("there is no network to reach {address}"))) })
    }

    fn accept(&self) -> BoxFuture<'_, Pipe> {
        Box::pin(std::future::pending())
    }

    fn forget(&self, _: &str) {}
}

/// A two-way stream of frames. Dropping one half closes that direction after the frames already sent.
pub struct Pipe {
    pub sender: Sender,
    pub receiver: Receiver,
}

pub struct Sender {
    frames: Pin<Box<dyn Sink<Pieces, Error = Error> + Send>>,
    /// The first send error. It is kept because a sink must not be used after an error.
    failure: Option<Error>,
    cut: CancellationToken,
}

pub struct Receiver {
    frames: BoxStream<'static, Result<Bytes>>,
    cut: CancellationToken,
}

pub fn broken(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::UnknownOutcome, format!("the connection to another node broke: {cause}"))
}

fn silent() -> Error {
    broken("it has gone silent")
}

impl Pipe {
    pub fn new(
        outgoing: impl Sink<Pieces, Error = Error> + Send + 'static,
        incoming: BoxStream<'static, Result<Bytes>>,
    ) -> Self {
        let cut = CancellationToken::new();
        let sender = Sender { frames: Box::pin(outgoing), failure: None, cut: cut.clone() };
        Self { sender, receiver: Receiver { frames: incoming, cut } }
    }

    /// The two ends of a pipe from a node to itself.
    pub(crate) fn looped() -> (Self, Self) {
        let ((there, from_here), (back, from_there)) = (mpsc::channel(1), mpsc::channel(1));
        let end = |outgoing: mpsc::Sender<_>, incoming: mpsc::Receiver<_>| {
            Self::new(outgoing.sink_map_err(broken), incoming.map(Pieces::join).map(Ok).boxed())
        };
        (end(there, from_there), end(back, from_here))
    }

    /// Breaks the pipe when `cut` is cancelled.
    pub(crate) fn until(mut self, cut: CancellationToken) -> Self {
        (self.sender.cut, self.receiver.cut) = (cut.clone(), cut);
        self
    }
}

impl Sender {
    pub fn send<'a, T: Serialize>(&'a mut self, message: &T) -> impl Future<Output = Result<()>> + use<'a, T> {
        self.send_frame(codec::encode(message).into())
    }

    pub async fn send_frame(&mut self, frame: Pieces) -> Result<()> {
        if self.failure.is_none() {
            self.failure =
                self.cut.run_until_cancelled(self.frames.send(frame)).await.unwrap_or_else(|| Err(silent())).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}

impl Receiver {
    /// Receives and decodes the next message. It is safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        decode_message(&self.receive_frame().await?)
    }

    pub async fn receive_frame(&mut self) -> Result<Bytes> {
        let next = self.cut.run_until_cancelled(self.frames.next()).await.ok_or_else(silent)?;
        next.ok_or_else(|| broken("it ended the stream"))?
    }

    /// Receives a reply, which is encoded as a `Result`, and returns its value or its error.
    pub async fn reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.receive::<Result<T>>().await?
    }
}

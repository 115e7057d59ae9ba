//! Pipes between nodes, as QUIC streams. Each lane to each node has a connection, and so a congestion window, of its
//! own. A frame is a little-endian `u32` length, and then its bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{StreamExt, sink, stream};
use logmill_cluster::network::{Lane, Network, Pipe, broken};
use logmill_proto::limits::{MAX_ENTRY_BYTES, MAX_FRAME_BYTES, MAX_PARTITIONS_PER_TOPIC};
use logmill_proto::{Error, Result, wire};
use quinn::{Connection, RecvStream, SendStream};
use tokio::sync::{Mutex, mpsc};

use tokio_util::task::AbortOnDropHandle;

use crate::certificates::{Certificates, close_on_revocation};

/// The largest entry, with the framing of its many small parts and the entries before it.
const MAX_PEER_FRAME_BYTES: usize = 2 * MAX_ENTRY_BYTES;

const MAX_PIPES: u32 = 1 << 20;

/// With the task that closes it if the other node's certificate is revoked.
type Slot = Arc<Mutex<Option<(Connection, Option<AbortOnDropHandle<()>>)>>>;

pub(crate) struct QuicNetwork {
    connections: parking_lot::Mutex<BTreeMap<(String, Lane), Slot>>,
    certificates: Option<Arc<Certificates>>,
    opened: mpsc::Sender<Pipe>,
    waiting: Mutex<mpsc::Receiver<Pipe>>,
}

impl QuicNetwork {
    pub fn new(certificates: Option<Arc<Certificates>>) -> Self {
        let (opened, waiting) = mpsc::channel(64);
        Self { connections: Default::default(), certificates, opened, waiting: Mutex::new(waiting) }
    }

    /// Takes the pipes of a connection that another node has made.
    pub async fn serve(&self, connection: Connection) {
        let (open, mut limit) = (Arc::new(()), MAX_PARTITIONS_PER_TOPIC);
        while let Ok((send, receive)) = connection.accept_bi().await {
            // Each edge keeps a pipe waiting, and many jobs must leave one for the log. Room costs memory, so it grows.
            if Arc::strong_count(&open) as u32 > limit / 2 && limit < MAX_PIPES {
                limit *= 2;
                connection.set_max_concurrent_bi_streams(limit.into());
            }
            let _ = self.opened.send(pipe(send, receive, open.clone())).await;
        }
    }

    async fn connection(&self, address: &str, lane: Lane) -> Result<Connection> {
        let slot = self.connections.lock().entry((address.to_owned(), lane)).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some((live, _)) = slot.as_ref().filter(|(connection, _)| connection.close_reason().is_none()) {
            return Ok(live.clone());
        }
        let configs = self.certificates.as_ref().map(|certificates| certificates.current());
        let connected = wire::connect_by_name(address, wire::PEER_ALPN, configs.as_ref().map(|it| &it.to_nodes)).await;
        let connection = connected.map_err(|cause| unreachable(address, cause))?;
        let watching = self.certificates.clone().map(|all| tokio::spawn(close_on_revocation(all, connection.clone())));
        Ok(slot.insert((connection, watching.map(AbortOnDropHandle::new))).0.clone())
    }
}

fn unreachable(address: &str, cause: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("cannot reach {address} over UDP: {cause}"))
}

impl Network for QuicNetwork {
    fn connect<'a>(&'a self, address: &'a str, lane: Lane) -> BoxFuture<'a, Result<Pipe>> {
        Box::pin(async move {
            let opened = self.connection(address, lane).await?.open_bi().await;
            opened
                .map(|(send, receive)| pipe(send, receive, Arc::default()))
                .map_err(|cause| unreachable(address, cause))
        })
    }

    fn accept(&self) -> BoxFuture<'_, Pipe> {
        Box::pin(async { self.waiting.lock().await.recv().await.expect("it holds a sender itself") })
    }

    fn forget(&self, address: &str) {
        self.connections.lock().retain(|(known, _), _| known != address);
    }
}

/// It holds `counted` for as long as it is open.
fn pipe(send: SendStream, receive: RecvStream, counted: Arc<()>) -> Pipe {
    let outgoing = sink::unfold((send, counted), |(mut send, counted), frame: Bytes| async move {
        let length = Bytes::copy_from_slice(&(frame.len() as u32).to_le_bytes());
        send.write_all_chunks(&mut [length, frame]).await.map_err(broken)?;
        Ok((send, counted))
    });
    let incoming =
        stream::try_unfold(receive, |mut receive| async move { Ok(Some((read_frame(&mut receive).await?, receive))) });
    Pipe::new(outgoing, incoming.boxed())
}

async fn read_frame(receive: &mut RecvStream) -> Result<Bytes> {
    let mut prefix = [0; 4];
    receive.read_exact(&mut prefix).await.map_err(broken)?;
    let length = Some(u32::from_le_bytes(prefix) as usize).filter(|length| *length <= MAX_PEER_FRAME_BYTES);
    let length = length.ok_or_else(|| broken("it sent a frame that is too large"))?;
    // Beyond a usual size, memory is taken only for bytes that have come.
    let mut frame = Vec::with_capacity(length.min(MAX_FRAME_BYTES));
    while frame.len() < length {
        let chunk = receive.read_chunk(length - frame.len(), true).await.map_err(broken)?;
        frame.extend_from_slice(&chunk.ok_or_else(|| broken("it ended the stream"))?.bytes);
    }
    Ok(frame.into())
}

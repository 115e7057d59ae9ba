//! Carries pipes between nodes as QUIC streams. Each traffic class to each node has its own connection, and so its own
//! congestion window. A frame is a little-endian `u32` length followed by that many bytes.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{StreamExt, sink, stream};
use logmill_cluster::network::{Network, Pipe, TrafficClass, broken};
use logmill_gateways::certificates::{Certificates, close_on_revocation};
use logmill_gateways::quic::{MAX_STREAMS, StreamAcceptor};
use logmill_types::codec::Pieces;
use logmill_types::limits::MAX_ENTRY_BYTES;
use logmill_types::{Error, Result};
use logmill_wire::{ConnectionCache, FrameReader};
use quinn::{Connection, RecvStream, SendStream};
use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;

/// A frame must fit the largest entry, the framing of its many small parts, and the entries sent before it.
const MAX_PEER_FRAME_BYTES: usize = 2 * MAX_ENTRY_BYTES;

const MAX_PIPES: u32 = 1 << 20;

pub(crate) struct QuicNetwork {
    /// Each connection is kept with the task that closes it if the other node's certificate is revoked.
    connections: ConnectionCache<(String, TrafficClass), Option<AbortOnDropHandle<()>>>,
    certificates: Option<Arc<Certificates>>,
    opened: mpsc::Sender<Pipe>,
    waiting: Mutex<mpsc::Receiver<Pipe>>,
}

impl QuicNetwork {
    pub fn new(certificates: Option<Arc<Certificates>>) -> Self {
        let (opened, waiting) = mpsc::channel(64);
        Self { connections: Default::default(), certificates, opened, waiting: Mutex::new(waiting) }
    }

    /// Accepts pipes on a connection that another node has opened.
    pub async fn serve(&self, connection: Connection) {
        // Each shuffle edge keeps a pipe open, and even with many jobs there must be a stream left for the log.
        connection.set_max_concurrent_bi_streams(MAX_STREAMS.into());
        let mut streams = StreamAcceptor::new(&connection, MAX_STREAMS, MAX_PIPES);
        while let Some((send, receive, open)) = streams.next().await {
            let _ = self.opened.send(pipe(send, receive, open)).await;
        }
    }

    async fn dial(&self, address: &str) -> Result<(Connection, Option<AbortOnDropHandle<()>>)> {
        let configs = self.certificates.as_ref().map(|certificates| certificates.current());
        let connected =
            logmill_wire::connect_by_name(address, logmill_wire::PEER_ALPN, configs.as_ref().map(|it| &it.to_nodes))
                .await;
        let connection = connected.map_err(|cause| unreachable(address, cause))?;
        let watching = self.certificates.clone().map(|all| tokio::spawn(close_on_revocation(all, connection.clone())));
        Ok((connection, watching.map(AbortOnDropHandle::new)))
    }
}

fn unreachable(address: &str, cause: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("cannot reach {address} over UDP: {cause}"))
}

impl Network for QuicNetwork {
    fn connect<'a>(&'a self, address: &'a str, class: TrafficClass) -> BoxFuture<'a, Result<Pipe>> {
        Box::pin(async move {
            let opened = self.connections.get((address.to_owned(), class), self.dial(address)).await?.open_bi().await;
            let (send, receive) = opened.map_err(|cause| unreachable(address, cause))?;
            Ok(pipe(send, receive, Arc::default()))
        })
    }

    fn accept(&self) -> BoxFuture<'_, Pipe> {
        Box::pin(async { self.waiting.lock().await.recv().await.expect("it holds a sender itself") })
    }

    fn forget(&self, address: &str) {
        self.connections.forget(|(known, _)| known == address);
    }
}

/// Wraps a pair of streams as a pipe, which holds `counted` for as long as it is open.
fn pipe(send: SendStream, receive: RecvStream, counted: Arc<()>) -> Pipe {
    let outgoing = sink::unfold((send, counted), |(mut send, counted), frame: Pieces| async move {
        let length = Bytes::copy_from_slice(&(frame.size() as u32).to_le_bytes());
        let mut chunks: Vec<_> = [length].into_iter().chain(frame.iter().cloned()).collect();
        send.write_all_chunks(&mut chunks).await.map_err(broken)?;
        Ok((send, counted))
    });
    let incoming = stream::try_unfold(FrameReader::new(receive, MAX_PEER_FRAME_BYTES), |mut reader| async move {
        Ok(Some((reader.frame().await.map_err(broken)?.into(), reader)))
    });
    Pipe::new(outgoing, incoming.boxed())
}

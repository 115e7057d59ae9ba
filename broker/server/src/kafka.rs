//! Where a node listens for Kafka's clients, and what it tells them of that.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use logmill_proto::{Error, Result};
use tokio::net::{TcpListener, TcpSocket};

const USUAL_PORT: u16 = 9092;

/// After a failover, all clients connect at once.
const BACKLOG: u32 = 4096;

#[derive(Clone, Copy, Debug)]
pub enum KafkaListen {
    Off,
    /// Kafka's own port on loopback, or any other if that is taken, so that several nodes can share a machine.
    Usual,
    At(SocketAddr),
}

impl KafkaListen {
    pub(crate) fn bind(self) -> Result<Option<(TcpListener, SocketAddr)>> {
        let open = |address: SocketAddr| {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let listener = socket.listen(BACKLOG)?;
            listener.local_addr().map(|address| (listener, address))
        };
        let opened: io::Result<_> = match self {
            Self::Off => return Ok(None),
            Self::At(address) => open(address),
            Self::Usual => open((Ipv4Addr::LOCALHOST, USUAL_PORT).into()).or_else(|_| {
                tracing::warn!(
                    "port {USUAL_PORT} is taken, so Kafka's clients get another. --kafka-listen chooses one"
                );
                open((Ipv4Addr::LOCALHOST, 0).into())
            }),
        };
        opened.map(Some).map_err(|cause| {
            let place = if let Self::At(address) = self { address.to_string() } else { "loopback".to_owned() };
            Error::invalid(format!("cannot listen for Kafka's clients on {place}: {cause}"))
                .with_help("stop what uses the port, or choose another address with --kafka-listen")
        })
    }
}

/// A listener on every interface is reached at the host that the node itself goes by.
pub(crate) fn advertised(listening_at: SocketAddr, node_address: &str) -> String {
    match node_address.rsplit_once(':').filter(|_| listening_at.ip().is_unspecified()) {
        Some((host, _)) => format!("{host}:{}", listening_at.port()),
        None => listening_at.to_string(),
    }
}

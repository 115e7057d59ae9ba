//! The listener for Kafka clients, and the address that the node advertises to them.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use logmill_kafka::TopicDefaults;
use logmill_service::Service;
use logmill_types::{Error, Result};
use tokio::net::{TcpListener, TcpSocket};

use crate::tcp::{Connection, Listener};

const USUAL_PORT: u16 = 9092;

/// The accept backlog is large because all clients connect at once after a failover.
const BACKLOG: u32 = 4096;

#[derive(Clone, Copy, Debug)]
pub enum KafkaListen {
    Off,
    /// Tries port 9092 on loopback, then any free port, then gives up. This default never stops a node starting.
    Usual,
    At(SocketAddr),
}

impl KafkaListen {
    pub fn bind(self) -> Result<Option<(TcpListener, SocketAddr)>> {
        let open = |address: SocketAddr| {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let listener = socket.listen(BACKLOG)?;
            listener.local_addr().map(|address| (listener, address))
        };
        match self {
            Self::Off => Ok(None),
            Self::At(address) => open(address).map(Some).map_err(|cause: io::Error| {
                Error::invalid(format!("cannot listen for Kafka's clients on {address}: {cause}"))
                    .with_help("stop what uses the port, or choose another address with --kafka-listen")
            }),
            Self::Usual => {
                let opened = [USUAL_PORT, 0].into_iter().find_map(|port| open((Ipv4Addr::LOCALHOST, port).into()).ok());
                if opened.as_ref().is_none_or(|(_, address)| address.port() != USUAL_PORT) {
                    tracing::warn!(
                        "Kafka's clients cannot have 127.0.0.1:{USUAL_PORT}. --kafka-listen chooses an address"
                    );
                }
                Ok(opened)
            }
        }
    }
}

pub fn serve(service: &Arc<Service>, listener: Listener, defaults: TopicDefaults) {
    let (service, lifecycle) = (service.clone(), service.cluster.lifecycle());
    let gateway = logmill_kafka::Gateway::new(&service.cluster.env().memory, defaults);
    let converse = async move |connection: Connection| {
        let peer = connection.peer.clone();
        let context = service.connect("kafka", peer.address.ip()).with_certificate(peer.certified.as_deref());
        let (mut reader, mut writer) = tokio::io::split(connection);
        let ended = if service.authorizer.is_secure() && !peer.has_tls {
            Err("it speaks no TLS. Set its `security.protocol` to SSL or SASL_SSL".to_owned())
        } else {
            gateway.converse(&mut reader, &mut writer, context, (peer.address, peer.local), &|| peer.welcome()).await
        };
        if let Err(fault) = ended {
            tracing::info!("closing the connection of the Kafka client at {}: {fault}", peer.address);
        }
    };
    lifecycle.spawn_endless("serving Kafka's clients", listener.open(lifecycle.clone(), converse));
}

/// Returns the address to advertise. A listener on all interfaces is advertised with the node's own host.
pub fn advertised(listening_at: SocketAddr, node_address: &str) -> String {
    match node_address.rsplit_once(':').filter(|_| listening_at.ip().is_unspecified()) {
        Some((host, _)) => format!("{host}:{}", listening_at.port()),
        None => listening_at.to_string(),
    }
}

//! The node's UDP port, on which clients and other nodes both speak QUIC.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::time::Duration;

use logmill_proto::limits::MAX_PARTITIONS_PER_TOPIC;
use logmill_proto::wire::{self, transport};
use logmill_service::Service;
use quinn::crypto::rustls::{HandshakeData, QuicServerConfig};
use quinn::{Connecting, Endpoint, EndpointConfig, ServerConfig, TokioRuntime};
use quinn_proto::HashedConnectionIdGenerator;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::sync::SetOnce;

use crate::network::QuicNetwork;
use crate::{MemoryBudget, quic};

/// More than a producer keeps unacknowledged, so that streams waiting for memory cannot starve one that has it.
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;

const MAX_CONNECTIONS: usize = 20_000;

pub(crate) struct Port {
    pub endpoint: Endpoint,
    /// With wider windows than clients get, since nodes are few.
    for_nodes: Arc<ServerConfig>,
}

/// With the same `secret` at every start, a restarted node can reset old connections, whose callers need not time out.
pub(crate) fn open(socket: UdpSocket, secret: [u64; 4], memory: MemoryBudget) -> io::Result<Port> {
    let [connection_ids, reset @ ..] = secret;
    let reset_key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, reset.map(u64::to_le_bytes).as_flattened());
    let mut config = EndpointConfig::new(Arc::new(reset_key));
    config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(connection_ids)));
    config.min_reset_interval(Duration::from_millis(1));
    transport::tune_endpoint(&mut config, &socket);
    let server = server_config().map_err(io::Error::other)?;
    let for_clients = with_window(server.clone(), memory.client_stream_bytes());
    let endpoint = Endpoint::new(config, Some(for_clients), socket, Arc::new(TokioRuntime))?;
    Ok(Port { endpoint, for_nodes: Arc::new(with_window(server, transport::STREAM_WINDOW_BYTES)) })
}

fn with_window(mut config: ServerConfig, stream_window_bytes: u32) -> ServerConfig {
    let mut streams = transport::config(CONNECTION_WINDOW_BYTES);
    streams.max_concurrent_bidi_streams((MAX_PARTITIONS_PER_TOPIC + 16).into());
    streams.stream_receive_window(stream_window_bytes.into());
    config.transport_config(Arc::new(streams));
    config
}

/// QUIC is always encrypted. The certificate is made at each start, and proves nothing.
fn server_config() -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
    let made = rcgen::generate_simple_self_signed([transport::SERVER_NAME.to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let mut tls = rustls::ServerConfig::builder_with_provider(transport::crypto())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())?;
    tls.alpn_protocols = vec![wire::ALPN.to_vec(), wire::PEER_ALPN.to_vec()];
    Ok(ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?)))
}

/// Other nodes are answered from the start, since a cluster is founded through them. Clients wait for `service`.
pub(crate) async fn accept(port: Port, network: Arc<QuicNetwork>, service: Arc<SetOnce<Arc<Service>>>) {
    while let Some(incoming) = port.endpoint.accept().await {
        if port.endpoint.open_connections() >= MAX_CONNECTIONS {
            incoming.refuse();
            continue;
        }
        let accepted = match transport::is_from_a_node(incoming.orig_dst_cid()) {
            true => incoming.accept_with(port.for_nodes.clone()),
            false => incoming.accept(),
        };
        if let Ok(connecting) = accepted {
            tokio::spawn(serve(connecting, network.clone(), service.clone()));
        }
    }
}

async fn serve(connecting: Connecting, network: Arc<QuicNetwork>, service: Arc<SetOnce<Arc<Service>>>) {
    let Ok(connection) = connecting.await else { return };
    let handshake = connection.handshake_data().and_then(|data| data.downcast::<HandshakeData>().ok());
    if handshake.and_then(|handshake| handshake.protocol).as_deref() == Some(wire::PEER_ALPN) {
        return network.serve(connection).await;
    }
    tokio::select! {
        service = service.wait() => quic::serve(service, &connection).await,
        _ = connection.closed() => {}
    }
}

#[cfg(test)]
#[tokio::test]
async fn a_client_may_send_ahead_only_its_share_of_the_memory_and_a_node_more() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let port = open(socket, [1, 2, 3, 4], MemoryBudget::new(256 << 20).unwrap()).unwrap();
    tokio::spawn(accept(port, Arc::new(QuicNetwork::new()), Arc::default()));
    for (protocol, window) in [(wire::ALPN, 64 << 10), (wire::PEER_ALPN, 4 << 20)] {
        let (mut send, _) = wire::connect(address, protocol).await.unwrap().open_bi().await.unwrap();
        assert_eq!(send.write(&vec![0; 8 << 20]).await.unwrap(), window);
    }
}

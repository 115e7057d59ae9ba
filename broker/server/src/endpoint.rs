//! The node's UDP port, on which clients and other nodes both speak QUIC.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use logmill_gateways::certificates::{Certificates, Configs, chain_of, close_on_revocation, is_a_nodes, user_of};
use logmill_gateways::quic::{self, CONNECTION_WINDOW_BYTES, FIRST_STREAMS, welcome};
use logmill_gateways::tcp::ENCRYPTED_CONNECTION_BYTES;
use logmill_service::Service;
use logmill_types::memory::Account;
use logmill_wire::transport;
use quinn::crypto::rustls::{HandshakeData, QuicServerConfig};
use quinn::{Connecting, Endpoint, EndpointConfig, ServerConfig, TokioRuntime};
use quinn_proto::HashedConnectionIdGenerator;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::sync::SetOnce;
use tokio_util::task::AbortOnDropHandle;

use crate::MemoryBudget;
use crate::network::QuicNetwork;

/// With TLS, these limits apply to a connection until it has logged in.
const STRANGER_WINDOW_BYTES: u32 = 16 << 10;
const STRANGER_STREAMS: u32 = 2;

/// How many extra connections other nodes may open when there is no memory for another client.
const ROOM_FOR_NODES: usize = 1000;

pub(crate) struct Port {
    pub endpoint: Endpoint,
    for_clients: Arc<ServerConfig>,
    /// This has wider windows than the clients' configuration, since there are few nodes.
    for_nodes: Arc<ServerConfig>,
    memory: Account,
    /// The certificates, and the version of them from which the two configurations above were built.
    tls: Option<(Arc<Certificates>, Arc<Configs>)>,
}

/// Opens the port. If `secret` is the same at each start, the node can reset old connections before they time out.
pub(crate) fn open(
    socket: UdpSocket,
    secret: [u64; 4],
    (memory, connections): (&MemoryBudget, Account),
    certificates: Option<Arc<Certificates>>,
) -> io::Result<Port> {
    let [connection_ids, reset @ ..] = secret;
    let reset_key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, reset.map(u64::to_le_bytes).as_flattened());
    let mut config = EndpointConfig::new(Arc::new(reset_key));
    config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(connection_ids)));
    config.min_reset_interval(Duration::from_millis(1));
    transport::tune_endpoint(&mut config, &socket);
    let tls = certificates.map(|certificates| (certificates.clone(), certificates.current()));
    let crypto = tls.as_ref().map_or_else(self_signed, |(_, configs)| Ok((*configs.server).clone()));
    let server = ServerConfig::with_crypto(for_quic(crypto.map_err(io::Error::other)?)?);
    let for_clients = with_window(server.clone(), memory.client_stream_bytes(), tls.is_some());
    let endpoint = Endpoint::new(config, Some(for_clients.clone()), socket, Arc::new(TokioRuntime))?;
    let (for_clients, for_nodes) =
        (Arc::new(for_clients), Arc::new(with_window(server, transport::STREAM_WINDOW_BYTES, tls.is_some())));
    Ok(Port { endpoint, for_clients, for_nodes, memory: connections, tls })
}

impl Port {
    fn follow_certificates(&mut self) {
        let Some((certificates, used)) = &mut self.tls else { return };
        let current = certificates.current();
        if !Arc::ptr_eq(&std::mem::replace(used, current), used)
            && let Ok(crypto) = for_quic((*used.server).clone())
        {
            for config in [&mut self.for_clients, &mut self.for_nodes] {
                Arc::make_mut(config).crypto = crypto.clone();
            }
        }
    }
}

fn with_window(mut config: ServerConfig, stream_window_bytes: u32, wants_login: bool) -> ServerConfig {
    let mut streams = transport::config(if wants_login { STRANGER_WINDOW_BYTES } else { CONNECTION_WINDOW_BYTES });
    streams.max_concurrent_bidi_streams(if wants_login { STRANGER_STREAMS } else { FIRST_STREAMS }.into());
    streams.stream_receive_window(stream_window_bytes.into());
    config.transport_config(Arc::new(streams));
    config
}

/// QUIC is always encrypted, so without TLS files each start generates a certificate. It authenticates nothing.
fn self_signed() -> Result<rustls::ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
    let made = rcgen::generate_simple_self_signed([transport::SERVER_NAME.to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    Ok(rustls::ServerConfig::builder_with_provider(transport::crypto())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())?)
}

fn for_quic(mut tls: rustls::ServerConfig) -> io::Result<Arc<QuicServerConfig>> {
    tls.alpn_protocols = vec![logmill_wire::ALPN.to_vec(), logmill_wire::PEER_ALPN.to_vec()];
    QuicServerConfig::try_from(tls).map(Arc::new).map_err(io::Error::other)
}

/// Accepts connections. Nodes are served at once, since the cluster needs them to form. Clients wait for `service`.
pub(crate) async fn accept(mut port: Port, network: Arc<QuicNetwork>, service: Arc<SetOnce<Arc<Service>>>) {
    while let Some(incoming) = port.endpoint.accept().await {
        let is_node = transport::is_from_a_node(incoming.orig_dst_cid());
        let room = port.memory.try_reserve(ENCRYPTED_CONNECTION_BYTES);
        let most = port.memory.ceiling() / ENCRYPTED_CONNECTION_BYTES + ROOM_FOR_NODES;
        if room.is_none() && (!is_node || port.endpoint.open_connections() >= most) {
            incoming.refuse();
            continue;
        }
        port.follow_certificates();
        if let Ok(connecting) = incoming.accept_with(if is_node { &port.for_nodes } else { &port.for_clients }.clone())
        {
            let certificates = port.tls.as_ref().map(|(certificates, _)| certificates.clone());
            tokio::spawn(serve(connecting, certificates, network.clone(), service.clone()).map(|()| drop(room)));
        }
    }
}

async fn serve(
    connecting: Connecting,
    certificates: Option<Arc<Certificates>>,
    network: Arc<QuicNetwork>,
    service: Arc<SetOnce<Arc<Service>>>,
) {
    let Ok(connection) = connecting.await else { return };
    let handshake = connection.handshake_data().and_then(|data| data.downcast::<HandshakeData>().ok());
    let (chain, has_tls) = (chain_of(&connection), certificates.is_some());
    let watching = certificates.filter(|_| !chain.is_empty()).map(|all| close_on_revocation(all, connection.clone()));
    let _watching = watching.map(|watching| AbortOnDropHandle::new(tokio::spawn(watching)));
    if handshake.and_then(|handshake| handshake.protocol).as_deref() == Some(logmill_wire::PEER_ALPN) {
        if has_tls && !is_a_nodes(&chain) {
            return connection.close(1u8.into(), b"it takes only nodes with a node's certificate from its CA");
        }
        welcome(&connection);
        return network.serve(connection).await;
    }
    tokio::select! {
        service = service.wait() => {
            let anonymous = service.connect("quic", connection.remote_address().ip());
            quic::serve(anonymous.with_certificate(user_of(&chain).as_deref()), &connection).await;
        }
        _ = connection.closed() => {}
    }
}

#[cfg(test)]
#[tokio::test]
async fn a_client_may_send_ahead_only_its_share_of_the_memory_and_a_node_more() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let memory = MemoryBudget::new(256 << 20).unwrap();
    let port = open(socket, [1, 2, 3, 4], (&memory, memory.connections()), None).unwrap();
    tokio::spawn(accept(port, Arc::new(QuicNetwork::new(None)), Arc::default()));
    for (protocol, window) in [(logmill_wire::ALPN, 64 << 10), (logmill_wire::PEER_ALPN, 4 << 20)] {
        let (mut send, _) = logmill_wire::connect(address, protocol).await.unwrap().open_bi().await.unwrap();
        assert_eq!(send.write(&vec![0; 8 << 20]).await.unwrap(), window);
    }
}

//! The QUIC settings that both ends share.

use std::net::UdpSocket;
use std::sync::Arc;
use std::time::Duration;

use quinn::{ConnectionId, EndpointConfig, MtuDiscoveryConfig, TransportConfig, VarInt};
use rustls::crypto::CryptoProvider;

/// The name in the self-signed certificate of a node that has no TLS settings.
pub const SERVER_NAME: &str = "logmill";

/// The largest datagram that either end tries. Ten of them, the most that one system call sends, fit in 64 KiB.
const MAX_DATAGRAM_BYTES: u16 = 6400;

/// The socket buffer size. A burst on loopback overflows the usual default, and each loss halves the send rate.
const SOCKET_BUFFER_BYTES: usize = 4 << 20;

/// Starts a node's first connection id, because the listener must set its windows before it learns the protocol.
const NODE_MARK: [u8; 4] = *b"node";

/// The flow control window of one stream, which holds a few full batches.
pub const STREAM_WINDOW_BYTES: u32 = 4 << 20;

/// A connection is closed after its peer has been silent for this long.
const IDLE_TIMEOUT_MS: u32 = 5000;
const KEEP_ALIVE: Duration = Duration::from_secs(1);

/// The initial RTT. QUIC's default of 333 ms would make a client that starts just before its node wait a second.
const INITIAL_ROUND_TRIP: Duration = Duration::from_millis(10);

/// Returns the crypto provider. It prefers AES-128, which is the fastest cipher on CPUs with AES instructions.
pub fn crypto() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds in seconds")]
    let mut provider = rustls::crypto::ring::default_provider();
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

/// Returns the transport settings. `window_bytes` bounds the received but unread bytes over all streams.
pub fn config(window_bytes: u32) -> TransportConfig {
    let mut discovery = MtuDiscoveryConfig::default();
    discovery.upper_bound(MAX_DATAGRAM_BYTES);
    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(VarInt::from_u32(0))
        .max_concurrent_uni_streams(VarInt::from_u32(0))
        .datagram_receive_buffer_size(None)
        .stream_receive_window(STREAM_WINDOW_BYTES.into())
        .receive_window(window_bytes.into())
        .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
        .keep_alive_interval(Some(KEEP_ALIVE))
        .initial_rtt(INITIAL_ROUND_TRIP)
        .mtu_discovery_config(Some(discovery));
    config
}

pub fn tune_endpoint(config: &mut EndpointConfig, socket: &UdpSocket) {
    config.max_udp_payload_size(MAX_DATAGRAM_BYTES).expect("the size is one that QUIC allows");
    // The system may grant less, which costs only speed.
    let socket = socket2::SockRef::from(socket);
    let _ = (socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES), socket.set_send_buffer_size(SOCKET_BUFFER_BYTES));
}

pub(super) fn first_id_of_a_node() -> ConnectionId {
    let mut id = [0; 20];
    crypto().secure_random.fill(&mut id).expect("the system gives random bytes");
    id[..NODE_MARK.len()].copy_from_slice(&NODE_MARK);
    ConnectionId::new(&id)
}

pub fn is_from_a_node(first_id: ConnectionId) -> bool {
    first_id.starts_with(&NODE_MARK)
}

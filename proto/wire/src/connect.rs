//! Opens QUIC connections to a node, from a client or from another node.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, Connection, Endpoint, EndpointConfig, TokioRuntime};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};

use super::{tls, transport};

/// The flow control window, which bounds the bytes that a consumer has received and not yet read.
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;

/// A timeout is needed because UDP does not report that nobody is listening, and QUIC's retries keep backing off.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Connects to `HOST:PORT`. It tries all of the host's addresses at once, since the node may listen on only one.
/// If `verified` is `None`, the node's certificate is not verified.
pub async fn connect_by_name(
    address: &str,
    protocol: &'static [u8],
    verified: Option<&rustls::ClientConfig>,
) -> Result<Connection, Failure> {
    let name = if protocol == super::PEER_ALPN { tls::NODE_NAME } else { tls::host(address) };
    let (addresses, verified) = (tokio::net::lookup_host(address).await?, verified.map(|config| (config, name)));
    let attempts: Vec<_> = addresses.map(|address| Box::pin(dial(address, protocol, verified))).collect();
    if attempts.is_empty() {
        return Err("the name has no address".into());
    }
    let first = tokio::time::timeout(CONNECT_TIMEOUT, futures::future::select_ok(attempts)).await;
    Ok(first.map_err(|_| "nothing answers")??.0)
}

pub async fn connect(address: SocketAddr, protocol: &[u8]) -> Result<Connection, Failure> {
    dial(address, protocol, None).await
}

/// Opens a connection on its own socket, so that a busy connection cannot crowd out another's replies.
async fn dial(
    address: SocketAddr,
    protocol: &[u8],
    verified: Option<(&rustls::ClientConfig, &str)>,
) -> Result<Connection, Failure> {
    let any = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(if address.ip().is_loopback() { address.ip() } else { any }, 0))?;
    let mut endpoint = EndpointConfig::default();
    transport::tune_endpoint(&mut endpoint, &socket);

    let (mut tls, name) = match verified {
        Some((config, name)) => (config.clone(), name),
        None => {
            let config = rustls::ClientConfig::builder_with_provider(transport::crypto())
                .with_protocol_versions(&[&rustls::version::TLS13])?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyCertificate(transport::crypto())));
            (config.with_no_client_auth(), transport::SERVER_NAME)
        }
    };
    tls.alpn_protocols = vec![protocol.to_vec()];
    let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    config.transport_config(Arc::new(transport::config(CONNECTION_WINDOW_BYTES)));
    if protocol == super::PEER_ALPN {
        config.initial_dst_cid_provider(Arc::new(transport::first_id_of_a_node));
    }
    let endpoint = Endpoint::new(endpoint, None, socket, Arc::new(TokioRuntime))?;
    Ok(endpoint.connect_with(config, address, name)?.await?)
}

/// A verifier that accepts any certificate, such as a node's self-signed one. It gives encryption, not authentication.
#[derive(Debug)]
pub struct AnyCertificate(pub Arc<CryptoProvider>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}

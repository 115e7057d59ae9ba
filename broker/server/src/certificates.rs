//! The node's TLS files, which are read again when they change, and what another's certificate says of its holder.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use logmill_proto::wire::tls::{self, NODE_NAME, unusable};
use logmill_proto::wire::transport;
use logmill_proto::{Error, Result};
use parking_lot::RwLock;
use rustls::client::danger::ServerCertVerifier;
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, ServerConfig};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Of the CAs whose certificates are believed.
    pub authority: PathBuf,
}

type Contents = [Vec<u8>; 3];

impl TlsFiles {
    fn read(&self) -> Result<Contents> {
        let read = |path: &PathBuf| std::fs::read(path).map_err(|cause| unusable(&path.display().to_string(), cause));
        Ok([read(&self.certificate)?, read(&self.key)?, read(&self.authority)?])
    }
}

pub(crate) struct Configs {
    /// For Kafka's clients, who name no protocol.
    pub server: Arc<ServerConfig>,
    pub http: Arc<ServerConfig>,
    pub to_nodes: ClientConfig,
    /// Of the certificate in the node's chain that ends first, in seconds since 1970.
    pub expires_at: u64,
}

fn node_name() -> ServerName<'static> {
    ServerName::try_from(NODE_NAME).expect("it is a DNS name")
}

impl Configs {
    fn new([chain, key, authority]: &Contents, has_peers: bool) -> Result<Self> {
        let (roots, (chain, key)) = (tls::roots(authority)?, tls::identity(chain, key)?);
        let (shared, bad_authority) = (Arc::new(roots.clone()), |cause| unusable("the CA's file", cause));
        if has_peers {
            let verifier = WebPkiServerVerifier::builder_with_provider(shared.clone(), transport::crypto()).build();
            let verifier = verifier.map_err(bad_authority)?;
            verifier.verify_server_cert(&chain[0], &chain[1..], &node_name(), &[], UnixTime::now()).map_err(
                |cause| {
                    Error::invalid(format!("other nodes would refuse this node's certificate: {cause}")).with_help(
                        format!("it needs the DNS name `{NODE_NAME}`, and the signature of a CA in --tls-ca"),
                    )
                },
            )?;
        }
        let clients = WebPkiClientVerifier::builder_with_provider(shared, transport::crypto()).allow_unauthenticated();
        let server = ServerConfig::builder_with_provider(transport::crypto())
            .with_safe_default_protocol_versions()
            .map_err(|cause| Error::internal(cause.to_string()))?
            .with_client_cert_verifier(clients.build().map_err(bad_authority)?)
            .with_single_cert(chain.clone(), key.clone_key())
            .map_err(|cause| unusable("the certificate and its key", cause))?;
        let mut http = server.clone();
        http.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let ends =
            chain.iter().filter_map(|der| Some(Certificate::from_der(der).ok()?.tbs_certificate.validity.not_after));
        let expires_at = ends.map(|end| end.to_unix_duration().as_secs()).min().unwrap_or_default();
        let to_nodes = tls::client_config(roots, Some((chain, key)))?;
        Ok(Self { server: Arc::new(server), http: Arc::new(http), to_nodes, expires_at })
    }
}

pub(crate) struct Certificates(RwLock<Arc<Configs>>);

impl Certificates {
    /// With the work of following the files. Connections that are open keep what they began with.
    pub fn load(files: TlsFiles, has_peers: bool) -> Result<(Arc<Self>, impl Future<Output = ()>)> {
        let mut seen = files.read();
        let certificates = Arc::new(Self(RwLock::new(Arc::new(Configs::new(&seen.clone()?, has_peers)?))));
        let shared = certificates.clone();
        let following = async move {
            let mut has_failed = false;
            loop {
                tokio::time::sleep(RELOAD_INTERVAL).await;
                let files = files.clone();
                let Ok(contents) = tokio::task::spawn_blocking(move || files.read()).await else { return };
                let is_new = std::mem::replace(&mut seen, contents) != seen;
                // A certificate that is not valid yet needs only time.
                if !is_new && !has_failed {
                    continue;
                }
                let loaded = seen.clone().and_then(|contents| Configs::new(&contents, has_peers));
                has_failed = loaded.is_err();
                match loaded {
                    Ok(configs) => {
                        *shared.0.write() = Arc::new(configs);
                        tracing::info!("the TLS files have been read again");
                    }
                    Err(error) if is_new => tracing::warn!("the earlier TLS files stay in use: {}", error.message()),
                    Err(_) => {}
                }
            }
        };
        Ok((certificates, following))
    }

    pub fn current(&self) -> Arc<Configs> {
        self.0.read().clone()
    }
}

/// The common name. `chain` has been verified.
pub(crate) fn user_of(chain: &[CertificateDer<'_>]) -> Option<String> {
    let subject = Certificate::from_der(chain.first()?).ok()?.tbs_certificate.subject;
    let name = subject.0.iter().flat_map(|part| part.0.iter()).rfind(|attribute| attribute.oid == COMMON_NAME)?;
    String::from_utf8(name.value.value().to_vec()).ok()
}

pub(crate) fn is_a_nodes(chain: &[CertificateDer<'_>]) -> bool {
    let parsed = chain.first().and_then(|own| ParsedCertificate::try_from(own).ok());
    parsed.is_some_and(|parsed| verify_server_name(&parsed, &node_name()).is_ok())
}

//! Loads the node's TLS files, reloads them when they change, and identifies peers by their certificates.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use logmill_cluster::Mark;
use logmill_types::{Error, Result};
use logmill_wire::tls::{self, NODE_NAME, unusable};
use logmill_wire::transport;
use rustls::client::danger::ServerCertVerifier;
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, ServerConfig};
use tokio::sync::watch;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;

use crate::revocations::{Revoked, UnlessRevoked};

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

pub const REVOCATIONS_FILE: &str = "crl.pem";

#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The certificates of the trusted CAs.
    pub authority: PathBuf,
    /// The CAs' revocation lists. The default is `REVOCATIONS_FILE` next to `authority`, if that file exists.
    pub revocations: Option<PathBuf>,
}

type Contents = ([Vec<u8>; 3], Option<Vec<u8>>);

impl TlsFiles {
    /// Reads the files. It fails if the revocation list is missing although `marker` shows that there once was one.
    fn read(&self, marker: &Path) -> Result<Contents> {
        let read = |path: &PathBuf| std::fs::read(path).map_err(|cause| unusable(&path.display().to_string(), cause));
        let usual = self.authority.with_file_name(REVOCATIONS_FILE);
        let revocations = self.revocations.as_ref().or(usual.exists().then_some(&usual)).map(read).transpose()?;
        if revocations.is_none() && marker.exists() {
            return Err(Error::invalid(format!("{} has gone, so revoked certificates would work", usual.display()))
                .with_help(format!("put it back. To go on without it, remove {}", marker.display())));
        }
        Ok(([read(&self.certificate)?, read(&self.key)?, read(&self.authority)?], revocations))
    }
}

pub struct Configs {
    /// The configuration for Kafka clients, which do not use ALPN.
    pub server: Arc<ServerConfig>,
    pub http: Arc<ServerConfig>,
    pub postgres: Arc<ServerConfig>,
    pub to_nodes: ClientConfig,
    revoked: Arc<Revoked>,
    has_revocation_list: bool,
    /// The earliest expiry time in the node's certificate chain, in seconds since 1970.
    pub expires_at: u64,
}

fn node_name() -> ServerName<'static> {
    ServerName::try_from(NODE_NAME).expect("it is a DNS name")
}

impl Configs {
    fn new(([chain, key, authority], revocations): &Contents, has_peers: bool) -> Result<Self> {
        let (roots, (chain, key)) = (tls::roots(authority)?, tls::identity(chain, key)?);
        let (shared, bad_authority) = (Arc::new(roots.clone()), |cause| unusable("the CA's file", cause));
        let revoked = revocations.as_deref().map(|lists| Revoked::read(lists, authority));
        let revoked = Arc::new(revoked.transpose()?.unwrap_or_default());
        let verifier = WebPkiServerVerifier::builder_with_provider(shared.clone(), transport::crypto());
        let verifier = Arc::new(UnlessRevoked(verifier.build().map_err(bad_authority)?, revoked.clone()));
        if has_peers {
            let verified = verifier.verify_server_cert(&chain[0], &chain[1..], &node_name(), &[], UnixTime::now());
            verified.map_err(|cause| {
                Error::invalid(format!("other nodes would refuse this node's certificate: {cause}"))
                    .with_help(format!("it needs the DNS name `{NODE_NAME}`, and the signature of a CA in --tls-ca"))
            })?;
        }
        let clients = WebPkiClientVerifier::builder_with_provider(shared, transport::crypto()).allow_unauthenticated();
        let clients = Arc::new(UnlessRevoked(clients.build().map_err(bad_authority)?, revoked.clone()));
        let server = ServerConfig::builder_with_provider(transport::crypto())
            .with_safe_default_protocol_versions()
            .map_err(|cause| Error::internal(cause.to_string()))?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain.clone(), key.clone_key())
            .map_err(|cause| unusable("the certificate and its key", cause))?;
        let mut http = server.clone();
        http.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let mut postgres = server.clone();
        postgres.alpn_protocols = vec![b"postgresql".to_vec()];
        let ends =
            chain.iter().filter_map(|der| Some(Certificate::from_der(der).ok()?.tbs_certificate.validity.not_after));
        let expires_at = ends.map(|end| end.to_unix_duration().as_secs()).min().unwrap_or_default();
        let mut to_nodes = tls::client_config(roots, Some((chain, key)))?;
        to_nodes.dangerous().set_certificate_verifier(verifier);
        let (server, http, postgres) = (Arc::new(server), Arc::new(http), Arc::new(postgres));
        Ok(Self { server, http, postgres, to_nodes, revoked, has_revocation_list: revocations.is_some(), expires_at })
    }
}

pub struct Certificates(watch::Sender<Arc<Configs>>);

impl Certificates {
    /// Loads the files, and returns a future that reloads them. A reload closes only connections that it revokes.
    pub fn load(
        files: TlsFiles,
        data_dir: &Path,
        has_peers: bool,
    ) -> Result<(Arc<Self>, impl Future<Output = ()> + use<>)> {
        let marker = data_dir.join(Mark::HasRevoked.file_name());
        let mut seen = files.read(&marker);
        let certificates = Arc::new(Self(watch::Sender::new(Arc::new(Configs::new(&seen.clone()?, has_peers)?))));
        let shared = certificates.clone();
        let following = async move {
            let mut has_failed = false;
            loop {
                tokio::time::sleep(RELOAD_INTERVAL).await;
                let (files, marker) = (files.clone(), marker.clone());
                let reading = tokio::task::spawn_blocking(move || files.read(&marker));
                let Ok(contents) = reading.await else { return };
                let is_new = std::mem::replace(&mut seen, contents) != seen;
                // Retry unchanged files after a failure, since a certificate may just not be valid yet.
                if !is_new && !has_failed {
                    continue;
                }
                let loaded = seen.clone().and_then(|contents| Configs::new(&contents, has_peers));
                has_failed = loaded.is_err();
                match loaded {
                    Ok(configs) => {
                        shared.0.send_replace(Arc::new(configs));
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
        self.0.borrow().clone()
    }

    /// Resolves once the node has loaded a list of revoked certificates.
    pub async fn first_revocation_list(&self) {
        let _ = self.0.subscribe().wait_for(|configs| configs.has_revocation_list).await;
    }

    /// Resolves once a previously valid chain has been revoked.
    pub fn revocation(&self, chain: Vec<CertificateDer<'static>>) -> BoxFuture<'static, ()> {
        let mut configs = self.0.subscribe();
        Box::pin(async move {
            // The files may have changed during the handshake.
            configs.mark_changed();
            while configs.changed().await.is_ok() {
                if configs.borrow_and_update().revoked.check(&chain).is_err() {
                    return;
                }
            }
            std::future::pending().await
        })
    }
}

pub fn chain_of(connection: &quinn::Connection) -> Vec<CertificateDer<'static>> {
    *connection.peer_identity().and_then(|it| it.downcast::<Vec<CertificateDer>>().ok()).unwrap_or_default()
}

/// Closes the connection if the peer's certificate is revoked.
pub async fn close_on_revocation(certificates: Arc<Certificates>, connection: quinn::Connection) {
    tokio::select! {
        () = certificates.revocation(chain_of(&connection)) => connection.close(1u8.into(), b"the certificate has been revoked"),
        _ = connection.closed() => {}
    }
}

/// Returns the certificate's common name as the user name. `chain` must already be verified.
pub fn user_of(chain: &[CertificateDer<'_>]) -> Option<String> {
    let subject = Certificate::from_der(chain.first()?).ok()?.tbs_certificate.subject;
    let name = subject.0.iter().flat_map(|part| part.0.iter()).rfind(|attribute| attribute.oid == COMMON_NAME)?;
    String::from_utf8(name.value.value().to_vec()).ok()
}

pub fn is_a_nodes(chain: &[CertificateDer<'_>]) -> bool {
    let parsed = chain.first().and_then(|own| ParsedCertificate::try_from(own).ok());
    parsed.is_some_and(|parsed| verify_server_name(&parsed, &node_name()).is_ok())
}

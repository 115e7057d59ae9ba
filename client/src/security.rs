//! The client's TLS settings and credentials.

use std::sync::Arc;
use std::{fmt, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper_util::rt::TokioIo;
use logmill_types::Result;
use logmill_wire::tls;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;

/// The TLS settings and the identity for a secured cluster. Give it a client certificate or a password.
///
/// ```no_run
/// use logmill_client::{Client, Security};
///
/// # fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let security = Security::new(&std::fs::read("certs/ca.pem")?)?.password("app", &std::env::var("PASSWORD")?);
/// let client = Client::new("one.example.org:7450")?.with_security(security);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Security {
    roots: RootCertStore,
    pub(crate) config: ClientConfig,
    pub(crate) login: Option<(String, String)>,
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Security").field("user", &self.login.as_ref().map(|(user, _)| user)).finish_non_exhaustive()
    }
}

impl Security {
    /// Trusts nodes whose certificates are signed by one of the CAs in `authority`, which is PEM.
    pub fn new(authority: &[u8]) -> Result<Self> {
        let roots = tls::roots(authority)?;
        Ok(Self { config: tls::client_config(roots.clone(), None)?, roots, login: None })
    }

    /// Logs in as the certificate's common name. `chain` and `key` are PEM.
    pub fn certificate(self, chain: &[u8], key: &[u8]) -> Result<Self> {
        Ok(Self { config: tls::client_config(self.roots.clone(), Some(tls::identity(chain, key)?))?, ..self })
    }

    /// Logs in as this user, whatever a certificate says.
    pub fn password(self, user: &str, password: &str) -> Self {
        Self { login: Some((user.to_owned(), password.to_owned())), ..self }
    }

    pub(crate) async fn connect(self: Arc<Self>, address: String) -> io::Result<TokioIo<TlsStream<TcpStream>>> {
        let name = ServerName::try_from(tls::host(&address).to_owned()).map_err(io::Error::other)?;
        let (stream, mut config) = (TcpStream::connect(&address).await?, self.config.clone());
        stream.set_nodelay(true)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        TlsConnector::from(Arc::new(config)).connect(name, stream).await.map(TokioIo::new)
    }
}

/// Adds the password, if there is one, to each call.
#[derive(Clone)]
pub(crate) struct Signer(Option<AsciiMetadataValue>);

impl Signer {
    pub fn new(security: Option<&Security>) -> Self {
        Self(security.and_then(|security| security.login.as_ref()).map(|(user, password)| {
            let header = format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
            let mut value: AsciiMetadataValue = header.parse().expect("Base64 is ASCII");
            value.set_sensitive(true);
            value
        }))
    }
}

impl Interceptor for Signer {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, tonic::Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

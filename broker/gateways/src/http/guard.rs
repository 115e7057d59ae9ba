//! Authenticates HTTP requests, and rejects those that another site's page made a browser send.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::{HeaderValue, Version, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use logmill_service::{RequestContext, Service};
use logmill_types::units::excerpt;
use logmill_types::{Error, ErrorKind, Result};
use logmill_wire::tls;
use tokio::sync::Mutex;
use tonic::transport::server::Connected;

use crate::tcp::{Connection, Peer};

/// An `authorization` header, and the login that it produced.
type Login = (Option<HeaderValue>, RequestContext);

/// A connection's state. It caches the last login, so that the password is not hashed and audited for each request.
#[derive(Clone)]
pub struct HttpConnection {
    peer: Arc<Peer>,
    login: Arc<Mutex<Option<Login>>>,
}

impl Connected for Connection {
    type ConnectInfo = HttpConnection;

    fn connect_info(&self) -> HttpConnection {
        HttpConnection { peer: self.peer.clone(), login: Arc::default() }
    }
}

pub struct RequestGuard {
    /// The node's own host name. It is set if listening on loopback is the node's only protection.
    pub only_host: Option<String>,
}

fn basic_login(header: &HeaderValue) -> Option<(String, String)> {
    let (_, encoded) =
        header.to_str().ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let text = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    text.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

impl RequestGuard {
    pub(super) fn check(&self, service: &Service, connection: &HttpConnection, head: &Parts) -> Result<()> {
        if service.authorizer.is_secure() && !connection.peer.has_tls {
            return Err(Error::new(ErrorKind::Forbidden, "this node speaks only TLS")
                .with_help("give --tls-ca, or use https://"));
        }
        let text = |name| head.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let host = head.uri.authority().map(|it| it.as_str().into()).or_else(|| text(header::HOST)).unwrap_or_default();
        let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(&host));
        if let Some(origin) = text(header::ORIGIN).filter(|origin| !is_own(origin)) {
            let problem = format!("a page from {} cannot use this node", excerpt(&origin));
            return Err(
                Error::new(ErrorKind::Forbidden, problem).with_help("open the console at the node's own address")
            );
        }
        // Guard against DNS rebinding. HTTP/2 is exempt, because gRPC uses it without TLS and no browser does.
        let Some(own) = self.only_host.as_ref().filter(|_| head.version != Version::HTTP_2) else { return Ok(()) };
        let name = if host.ends_with(']') { host.trim_matches(['[', ']']) } else { tls::host(&host) };
        if name.parse::<IpAddr>().is_ok() || ["", "localhost", own].iter().any(|it| it.eq_ignore_ascii_case(name)) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Forbidden, format!("this node has no logins, and does not go by {}", excerpt(name)))
            .with_help("use `localhost` or its address, or give it that name with --advertise"))
    }

    /// Authenticates the sender, or fails. A password takes precedence over a certificate.
    pub(super) async fn admit(
        &self,
        service: &Arc<Service>,
        gateway: &'static str,
        connection: &HttpConnection,
        head: &Parts,
    ) -> Result<RequestContext> {
        self.check(service, connection, head)?;
        let (anonymous, given) =
            (service.connect(gateway, connection.peer.address.ip()), head.headers.get(header::AUTHORIZATION));
        if !service.authorizer.is_secure() {
            return Ok(anonymous);
        }
        // The lock also serializes one connection's password guesses.
        let mut last = connection.login.lock().await;
        if let Some((_, context)) =
            last.as_ref().filter(|(header, context)| header.as_ref() == given && context.has_login())
        {
            return Ok(context.logged_in_as(context.principal.clone().through(gateway)));
        }
        let principal = match given.map(|header| basic_login(header).unwrap_or_default()) {
            Some((user, password)) => anonymous.with_password(&user, &password).await?,
            None => anonymous.principal.clone().with_certificate(connection.peer.certified.as_deref()),
        };
        let context = anonymous.logged_in_as(principal);
        context.await_rights().await?;
        context.require_login()?;
        connection.peer.welcome();
        Ok(last.insert((given.cloned(), context)).1.clone())
    }
}

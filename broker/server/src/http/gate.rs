//! Who sent an HTTP request, and whether a web page made their browser send it.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::{HeaderValue, Version, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use logmill_proto::units::excerpt;
use logmill_proto::wire::tls;
use logmill_proto::{Error, ErrorKind, Result};
use logmill_service::{Actor, Service};
use tokio::sync::Mutex;
use tonic::transport::server::Connected;

use crate::tcp::{Connection, Peer};

/// An `authorization` header, and the login that it gave.
type Login = (Option<HeaderValue>, Actor);

/// One connection. It keeps its last login, which is then not hashed and audited again for each request.
#[derive(Clone)]
pub(crate) struct Visit {
    peer: Arc<Peer>,
    login: Arc<Mutex<Option<Login>>>,
}

impl Connected for Connection {
    type ConnectInfo = Visit;

    fn connect_info(&self) -> Visit {
        Visit { peer: self.peer.clone(), login: Arc::default() }
    }
}

pub(crate) struct Gate {
    /// Set on a node that only loopback protects: the host that it goes by.
    pub only_host: Option<String>,
}

fn basic_login(header: &HeaderValue) -> Option<(String, String)> {
    let (_, encoded) =
        header.to_str().ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let text = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    text.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

impl Gate {
    pub(super) fn check(&self, service: &Service, visit: &Visit, head: &Parts) -> Result<()> {
        if service.is_secure() && !visit.peer.has_tls {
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
        // A page can have its own name resolve to loopback. No browser speaks HTTP/2 without TLS, as gRPC does.
        let Some(own) = self.only_host.as_ref().filter(|_| head.version != Version::HTTP_2) else { return Ok(()) };
        let name = if host.ends_with(']') { host.trim_matches(['[', ']']) } else { tls::host(&host) };
        if name.parse::<IpAddr>().is_ok() || ["", "localhost", own].iter().any(|it| it.eq_ignore_ascii_case(name)) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Forbidden, format!("this node has no logins, and does not go by {}", excerpt(name)))
            .with_help("use `localhost` or its address, or give it that name with --advertise"))
    }

    /// Fails unless the sender has logged in. A password counts before a certificate.
    pub(super) async fn admit(
        &self,
        service: &Arc<Service>,
        gateway: &'static str,
        visit: &Visit,
        head: &Parts,
    ) -> Result<Actor> {
        self.check(service, visit, head)?;
        let (visitor, given) =
            (service.visitor(gateway, visit.peer.address.ip()), head.headers.get(header::AUTHORIZATION));
        if !service.is_secure() {
            return Ok(visitor);
        }
        // It also has one connection's guesses take turns.
        let mut last = visit.login.lock().await;
        if let Some((_, actor)) = last.as_ref().filter(|(header, actor)| header.as_ref() == given && actor.has_login())
        {
            return Ok(actor.clone().through(gateway));
        }
        let actor = match given.map(|header| basic_login(header).unwrap_or_default()) {
            Some((user, password)) => visitor.with_password(&user, &password).await?,
            None => visitor.with_certificate(visit.peer.certified.as_deref()),
        };
        actor.await_rights().await?;
        actor.require_login()?;
        visit.peer.welcome();
        Ok(last.insert((given.cloned(), actor)).1.clone())
    }
}

//! The listener for PostgreSQL's clients, with their TLS and their logins.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use logmill_auth::{Hash, Principal, Scram};
use logmill_cluster::SlowWork;
use logmill_engine::connection::SqlConnection;
pub use logmill_postgres::Gateway;
use logmill_postgres::{Backend, Opening, Packet, read_opening};
use logmill_service::{RequestContext, Service};
use logmill_types::{Error, ErrorKind, Result};

use crate::certificates::Certificates;
use crate::listen::Port;
use crate::tcp::{Connection, Listener, Peer};

pub const PORT: Port = Port { clients: "PostgreSQL's clients", usual: 5450, flag: "--pg-listen" };

pub fn serve(service: &Arc<Service>, listener: Listener, gateway: Gateway) {
    let (service, lifecycle, certificates) =
        (service.clone(), service.cluster.lifecycle(), listener.certificates.clone());
    let converse = async move |connection: Connection| {
        let address = connection.peer.address;
        let ended = match Box::pin(open(connection, certificates.clone())).await {
            Ok((connection, packet)) => {
                let (context, peer) = (service.connect("postgres", address.ip()), connection.peer.clone());
                let login = Box::new(Login { context, peer, scram: None });
                // The session calls the engine in its own task, so this watches each of those calls.
                SlowWork::watch(gateway.converse(Box::new(connection), packet, login)).await
            }
            // A probe of the port connects and leaves.
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            Err(cause) => Err(cause.to_string()),
        };
        if let Err(fault) = ended {
            tracing::info!("closing the connection of the PostgreSQL client at {address}: {fault}");
        }
    };
    lifecycle.spawn_endless("serving PostgreSQL's clients", listener.open(lifecycle.clone(), converse));
}

/// Reads a connection's first packet, after a TLS handshake if the client asks for one and has not begun with one.
async fn open(mut connection: Connection, certificates: Option<Arc<Certificates>>) -> io::Result<(Connection, Packet)> {
    let mut certificates = certificates.filter(|_| !connection.peer.has_tls);
    loop {
        let opening = read_opening(&mut connection, certificates.is_some()).await?;
        match (opening, certificates.take()) {
            (Opening::Packet(packet), _) => return Ok((connection, packet)),
            (Opening::Tls, Some(certificates)) => {
                let config = certificates.current().postgres.clone();
                connection = connection.encrypt(certificates, config).await?;
            }
            (Opening::Tls, None) => return Err(io::Error::other("TLS was not offered")),
        }
    }
}

struct Login {
    context: RequestContext,
    peer: Arc<Peer>,
    scram: Option<Scram>,
}

impl Login {
    async fn admit(&mut self, principal: Principal) -> Result<()> {
        self.context.principal = principal;
        self.context.await_rights().await?;
        self.context.require_login()?;
        self.peer.welcome();
        Ok(())
    }
}

#[async_trait]
impl Backend for Login {
    async fn log_in(&mut self, user: &str) -> Result<bool> {
        if !self.context.service.authorizer.is_secure() {
            return Ok(true);
        }
        if !self.peer.has_tls {
            return Err(Error::new(ErrorKind::Forbidden, "this node speaks only TLS")
                .with_help("connect with `sslmode=verify-full`, and the CA's file as `sslrootcert`"));
        }
        // A client with a certificate may still log in as another user, by that user's password.
        if self.peer.certified.as_deref() != Some(user) {
            self.context.await_rights().await?;
            return Ok(false);
        }
        let principal = self.context.principal.clone().with_certificate(Some(user));
        self.admit(principal).await?;
        Ok(true)
    }

    async fn begin_scram(&mut self, user: &str, message: &str) -> Result<String> {
        let (scram, challenge) = self.context.begin_scram_as(Hash::Sha256, user, message).await?;
        self.scram = Some(scram);
        Ok(challenge)
    }

    async fn end_scram(&mut self, message: &str) -> Result<String> {
        let scram = self.scram.take().ok_or_else(|| Error::internal("no login is under way"))?;
        let (principal, proof) = self.context.end_scram(scram, message).await?;
        self.admit(principal).await?;
        Ok(proof)
    }

    fn connect(&mut self) -> Box<dyn SqlConnection> {
        self.context.sql_connection()
    }
}

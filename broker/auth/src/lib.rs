//! Logins, ACLs, quotas and the audit log.
//!
//! A node has one [`Authorizer`], and each connection gets a [`Principal`] from it. This crate reaches the rest of the
//! node only through [`AuthBackend`].

mod audit;
mod changes;
mod login_throttle;
mod passwords;
mod principal;
mod quotas;
mod redaction;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use logmill_catalog::Catalog;
use logmill_types::batch::Batch;
use logmill_types::time::Millis;
use logmill_types::{NodeId, Result};
use tokio::sync::{Mutex, SetOnce};

use self::audit::Audit;
pub use self::changes::{created_job, describe, given_names};
use self::login_throttle::LoginThrottle;
pub use self::passwords::{Hash, Scram, hash_password};
pub use self::principal::Principal;
use self::quotas::Quotas;
pub use self::redaction::HIDDEN_REASON;

const RETRY_PAUSE: Duration = Duration::from_millis(25);

/// What authorization needs from the node that it runs in.
#[async_trait]
pub trait AuthBackend: Send + Sync {
    fn now(&self) -> Millis;
    fn node(&self) -> NodeId;
    fn cluster_id(&self) -> u64;

    /// Whether the cluster has no other node.
    fn is_alone(&self) -> bool;

    /// Returns this node's copy of the catalog, which may be stale.
    fn catalog(&self) -> Arc<Catalog>;

    /// Returns a catalog that includes every change acknowledged before the call.
    async fn fresh_catalog(&self) -> Result<Arc<Catalog>>;

    /// Appends events to the audit topic, and creates that topic if it is missing.
    async fn append_audit(&self, events: Batch) -> Result<()>;

    /// Runs work in the background until the node stops.
    fn spawn(&self, what: &'static str, work: BoxFuture<'static, ()>);
}

pub struct Authorizer {
    backend: Arc<dyn AuthBackend>,
    security: OnceLock<Security>,
    refusals: Refusals,
}

/// The authentication and authorization state, which exists only on a node with TLS.
struct Security {
    administrators: BTreeSet<String>,
    audit: Audit,
    quotas: Quotas,
    /// Serializes password hashing, so that unauthenticated clients cannot use more than one core.
    hashing: Mutex<()>,
    login_throttle: LoginThrottle,
    /// Set once the node has fetched a current catalog. Until then it may still hold deleted users and ACLs.
    caught_up: SetOnce<()>,
}

/// Counts the refused logins, denied permissions and quota refusals or delays since the node started.
#[derive(Default)]
pub struct Refusals {
    pub logins: AtomicU64,
    pub permissions: AtomicU64,
    pub quotas: AtomicU64,
}

impl Authorizer {
    /// Creates an authorizer that allows everything until [`Authorizer::secure`] is called.
    pub fn new(backend: Arc<dyn AuthBackend>) -> Arc<Self> {
        Arc::new(Self { backend, security: OnceLock::new(), refusals: Refusals::default() })
    }

    /// Starts requiring a login and a permission for every request. Call it before any gateway starts serving.
    pub fn secure(self: &Arc<Self>, administrators: BTreeSet<String>) {
        let (audit, writing) = Audit::new(self.backend.clone());
        let (quotas, hashing, login_throttle) = Default::default();
        // A single node has replayed its whole log, so its catalog is already current.
        let caught_up = SetOnce::new_with(self.backend.is_alone().then_some(()));
        if self.security.set(Security { administrators, audit, quotas, hashing, login_throttle, caught_up }).is_ok() {
            self.backend.spawn("writing the audit topic", Box::pin(writing));
            self.backend.spawn("catching up on users", Box::pin(self.clone().catch_up()));
        }
    }

    async fn catch_up(self: Arc<Self>) {
        while self.backend.fresh_catalog().await.is_err() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        self.security.get().inspect(|security| _ = security.caught_up.set(()));
    }

    pub fn is_secure(&self) -> bool {
        self.security.get().is_some()
    }

    pub fn refusals(&self) -> &Refusals {
        &self.refusals
    }

    /// Returns a principal that has not logged in. It has full rights if the node is not secure.
    pub fn anonymous(self: &Arc<Self>, gateway: &'static str, address: IpAddr) -> Principal {
        Principal { authorizer: self.clone(), gateway, address: address.to_canonical(), login: None }
    }
}

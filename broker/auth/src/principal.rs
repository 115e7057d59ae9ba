//! The identity of a connection, and the permission checks on its requests.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use logmill_catalog::{AUDIT_TOPIC, Catalog};
use logmill_types::access::{Action, CLUSTER, Resource, forbidden};
use logmill_types::{Error, ErrorKind, Result};

use crate::{Authorizer, Security};

/// The delay before a failed login is answered, which slows password guessing.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// How long a login waits for a fresh catalog. It then uses the local copy, so logins work without a quorum.
const CATALOG_TIMEOUT: Duration = Duration::from_millis(500);

/// How long a request waits for the node's first current catalog. This is long enough for an election.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct Login {
    user: Arc<str>,
    /// The salt of the password used, or `None` for a certificate. Changing the password ends the login.
    salt: Option<[u8; 16]>,
}

/// The client of a connection, and the user that it has logged in as, if any.
#[derive(Clone)]
pub struct Principal {
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) gateway: &'static str,
    pub(crate) address: IpAddr,
    pub(crate) login: Option<Login>,
}

impl Principal {
    pub fn through(self, gateway: &'static str) -> Self {
        Self { gateway, ..self }
    }

    pub fn user(&self) -> Option<&str> {
        self.login.as_ref().map(|login| &*login.user)
    }

    pub(crate) fn security(&self) -> Option<&Security> {
        self.authorizer.security.get()
    }

    /// Returns the user that ACLs and quotas apply to. `None` for an administrator, without a login, or without TLS.
    pub fn limited_user(&self) -> Option<&str> {
        self.user().filter(|user| self.security().is_some_and(|security| !security.administrators.contains(*user)))
    }

    pub(crate) fn logged_in(&self, user: &str, salt: Option<[u8; 16]>, how: &str) -> Self {
        let actor = Self { login: Some(Login { user: user.into(), salt }), ..self.clone() };
        actor.note("login", how);
        actor
    }

    /// Logs in as `user`, if given. It must be the common name of a certificate that TLS has verified.
    pub fn with_certificate(self, user: Option<&str>) -> Self {
        user.map(|user| self.logged_in(user, None, "by certificate")).unwrap_or(self)
    }

    /// Returns a catalog that includes every user created before the call, or the local copy if there is no quorum.
    pub(crate) async fn catalog_for_login(&self) -> Arc<Catalog> {
        let _ = tokio::time::timeout(CATALOG_TIMEOUT, self.authorizer.backend.fresh_catalog()).await;
        self.authorizer.backend.catalog()
    }

    pub(crate) async fn refuse_login(&self, user: &str) -> Error {
        self.authorizer.refusals.logins.fetch_add(1, Ordering::Relaxed);
        let claimed = Self { login: Some(Login { user: user.into(), salt: None }), ..self.clone() };
        claimed.note("refusal", "the user's name or password is wrong");
        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        Error::new(ErrorKind::Unauthenticated, "the user's name or password is wrong")
            .with_help("check them, or have an administrator run `logmill user create`")
    }

    /// An administrator's certificate needs no current catalog, so a cluster without a quorum can still be recovered.
    fn rights_are_known(&self) -> bool {
        let is_certified = self.login.as_ref().is_some_and(|login| login.salt.is_none());
        self.security().is_none_or(|it| it.caught_up.initialized() || is_certified && self.limited_user().is_none())
    }

    /// Waits until the node knows the current users and ACLs. Fails after `CATCH_UP_TIMEOUT`.
    pub async fn await_rights(&self) -> Result<()> {
        if let Some(security) = self.security().filter(|_| !self.rights_are_known()) {
            tokio::time::timeout(CATCH_UP_TIMEOUT, security.caught_up.wait()).await.map_err(|_| not_caught_up())?;
        }
        Ok(())
    }

    fn is_logged_in(&self, catalog: &Catalog) -> bool {
        let Some(Login { user, salt }) = &self.login else { return self.security().is_none() };
        if !self.rights_are_known() {
            return false;
        }
        salt.is_none() || *salt == catalog.users.get(&**user).and_then(|user| Some(user.password.as_ref()?.salt))
    }

    pub fn has_login(&self) -> bool {
        self.security().is_none() || self.is_logged_in(&self.authorizer.backend.catalog())
    }

    pub fn require_login(&self) -> Result<()> {
        if self.has_login() {
            return Ok(());
        }
        if self.login.is_some() && !self.rights_are_known() {
            return Err(not_caught_up());
        }
        let problem = match self.login {
            Some(_) => "the user's password has been changed, or the user deleted",
            None => "this node wants a login",
        };
        self.authorizer.refusals.logins.fetch_add(1, Ordering::Relaxed);
        self.note("refusal", problem);
        Err(Error::new(ErrorKind::Unauthenticated, problem)
            .with_help("give --tls-ca, and either --user with LOGMILL_PASSWORD, or --tls-cert and --tls-key"))
    }

    /// Whether the action is allowed. A denial is not audited or counted, so use this to filter lists.
    pub fn may(&self, action: Action, resource: Resource, name: &str) -> bool {
        if self.security().is_none() {
            return true;
        }
        let catalog = self.authorizer.backend.catalog();
        self.is_logged_in(&catalog)
            && !tampers_with_audit(action, resource, name)
            && self.limited_user().is_none_or(|user| catalog.allows(user, action, resource, name))
    }

    /// Fails unless the action is allowed, and records a denial in the audit topic.
    pub fn require(&self, action: Action, resource: Resource, name: &str) -> Result<()> {
        if self.may(action, resource, name) {
            return Ok(());
        }
        self.require_login()?;
        let error = match tampers_with_audit(action, resource, name) {
            true => Error::new(ErrorKind::Forbidden, format!("only the nodes write to or delete from `{AUDIT_TOPIC}`"))
                .with_help("its `retention.bytes` and `retention.ms` say how much is kept"),
            false => forbidden(self.user().unwrap_or_default(), action, resource, name),
        };
        self.authorizer.refusals.permissions.fetch_add(1, Ordering::Relaxed);
        self.note("refusal", error.message());
        Err(error)
    }

    pub fn require_on_cluster(&self, action: Action) -> Result<()> {
        self.require(action, Resource::Cluster, CLUSTER)
    }

    /// Runs `work` if the action is allowed, and then records `what` in the audit topic.
    pub async fn perform<T>(
        &self,
        what: &str,
        (action, resource, name): (Action, Resource, &str),
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.require(action, resource, name)?;
        self.record(&format!("{what}: {}", resource.named(name)), work.await)
    }

    /// Like `perform`, but for work that requires the `Alter` permission on the cluster.
    pub async fn administer<T>(&self, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.require_on_cluster(Action::Alter)?;
        self.record(what, work.await)
    }

    /// Records a change in the audit topic if it succeeded or its outcome is unknown, and returns `outcome`.
    pub fn record<T>(&self, what: &str, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Ok(_) => self.note("change", what),
            Err(error) if error.kind() == ErrorKind::UnknownOutcome => self.note("change", &format!("perhaps: {what}")),
            Err(_) => {}
        }
        outcome
    }
}

fn not_caught_up() -> Error {
    Error::unavailable("the node has reached no quorum since it started, so it cannot tell who may log in")
        .with_help("start the other nodes. Only an administrator's certificate works until then")
}

fn tampers_with_audit(action: Action, resource: Resource, name: &str) -> bool {
    resource == Resource::Topic && matches!(action, Action::Write | Action::Delete) && name == AUDIT_TOPIC
}

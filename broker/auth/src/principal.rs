//! Who is asking, and whether they may.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use logmill_catalog::{AUDIT_TOPIC, Catalog};
use logmill_types::access::{Action, CLUSTER, Resource, forbidden};
use logmill_types::{Error, ErrorKind, Result};

use crate::{Authorizer, Security};

/// Slows the guessing of passwords.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Logins go on without the catalog's quorum.
const CATALOG_TIMEOUT: Duration = Duration::from_millis(500);

/// Long enough for an election.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Login {
    user: Arc<str>,
    /// Of the password that was given. The login ends when that is changed.
    salt: Option<[u8; 16]>,
}

/// The other end of a connection, with the user that it has logged in as.
#[derive(Clone)]
pub struct Principal {
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) gateway: &'static str,
    pub(crate) address: IpAddr,
    login: Option<Login>,
}

impl Principal {
    pub(crate) fn anonymous(authorizer: Arc<Authorizer>, gateway: &'static str, address: IpAddr) -> Self {
        Self { authorizer, gateway, address: address.to_canonical(), login: None }
    }

    pub fn through(self, gateway: &'static str) -> Self {
        Self { gateway, ..self }
    }

    pub fn user(&self) -> Option<&str> {
        self.login.as_ref().map(|login| &*login.user)
    }

    pub(crate) fn security(&self) -> Option<&Security> {
        self.authorizer.security.get()
    }

    /// The user whose rights count. `None` if there is no limit to them.
    pub fn limited_user(&self) -> Option<&str> {
        self.user().filter(|user| self.security().is_some_and(|security| !security.administrators.contains(*user)))
    }

    pub(crate) fn logged_in(&self, user: &str, salt: Option<[u8; 16]>, how: &str) -> Self {
        let actor = Self { login: Some(Login { user: user.into(), salt }), ..self.clone() };
        actor.note("login", how);
        actor
    }

    /// `user` is the common name of a certificate that TLS has verified.
    pub fn with_certificate(self, user: Option<&str>) -> Self {
        user.map(|user| self.logged_in(user, None, "by certificate")).unwrap_or(self)
    }

    /// With any user that was made before the call, if there is a quorum.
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

    /// An administrator's certificate needs no catalog, so a cluster without a quorum can still be recovered.
    fn rights_are_known(&self) -> bool {
        let is_certified = self.login.as_ref().is_some_and(|login| login.salt.is_none());
        self.security().is_none_or(|it| it.caught_up.initialized() || is_certified && self.limited_user().is_none())
    }

    /// Fails unless the node knows the present users and ACLs, or learns them soon.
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

    /// For what is left out of a list, which is no refusal.
    pub fn may(&self, action: Action, resource: Resource, name: &str) -> bool {
        if self.security().is_none() {
            return true;
        }
        let catalog = self.authorizer.backend.catalog();
        self.is_logged_in(&catalog)
            && !tampers_with_audit(action, resource, name)
            && self.limited_user().is_none_or(|user| catalog.allows(user, action, resource, name))
    }

    /// A refusal goes to the audit topic.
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

    /// Does `work` if it is allowed, and tells the audit topic of `what` once it is done.
    pub async fn perform<T>(
        &self,
        what: &str,
        (action, resource, name): (Action, Resource, &str),
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.require(action, resource, name)?;
        self.record(&format!("{what}: {}", resource.named(name)), work.await)
    }

    /// Likewise, for what only an administrator may do.
    pub async fn administer<T>(&self, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.require_on_cluster(Action::Alter)?;
        self.record(what, work.await)
    }

    /// Tells the audit topic of a change, unless it surely was not made.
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

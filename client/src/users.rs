//! Users, their quotas and their ACLs.

use logmill_types::Result;
use logmill_types::admin::{self as wire, Empty};
use serde::Serialize;

use crate::Client;
use crate::admin::{change, new_request_id};

/// A user who has a password, a quota or an ACL. The name `*` stands for all users.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct UserInfo {
    /// The user's name, which is case-sensitive.
    pub name: String,
    /// Whether the user has a password. A user without one logs in by certificate.
    pub has_password: bool,
    /// How many bytes the user may read and write per second on each node. Zero means no limit.
    pub bytes_per_second: u64,
    /// How many statements the user may run at once on each node. Zero means no limit.
    pub statements: u32,
}

/// A user's new password or quotas. What is not set stays as it is.
#[derive(Clone)]
pub struct UserChange(wire::SetUserRequest);

impl UserChange {
    /// Starts an empty change to the named user.
    pub fn new(name: impl Into<String>) -> Self {
        Self(wire::SetUserRequest { name: name.into(), ..Default::default() })
    }

    /// Sets the password, which ends the logins that were made with the previous one.
    pub fn password(self, password: impl Into<String>) -> Self {
        Self(wire::SetUserRequest { password: Some(password.into()), ..self.0 })
    }

    /// See [`UserInfo::bytes_per_second`].
    pub fn bytes_per_second(self, bytes: u64) -> Self {
        Self(wire::SetUserRequest { bytes_per_second: Some(bytes), ..self.0 })
    }

    /// See [`UserInfo::statements`].
    pub fn statements(self, count: u32) -> Self {
        Self(wire::SetUserRequest { statements: Some(count), ..self.0 })
    }
}

/// Allows or denies one user one operation. A denial wins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Acl {
    /// A user, or `*` for all who have logged in.
    pub principal: String,
    /// `read`, `write`, `create`, `delete`, `alter`, `describe`, `all`, or another of Kafka's.
    pub operation: String,
    /// `topic`, `group`, `transactional-id`, `job`, `schema` or `cluster`.
    pub resource: String,
    /// The resource's name, or `*` for all of that kind. It is ignored for the cluster.
    pub name: String,
    /// Whether the ACL covers every name that starts with `name`.
    pub prefix: bool,
    /// Whether the ACL denies the operation instead of allowing it.
    pub deny: bool,
}

impl Acl {
    /// Creates an ACL that allows an operation on the resource with exactly this name.
    pub fn allow(principal: &str, operation: &str, resource: &str, name: &str) -> Self {
        let [principal, operation, resource, name] = [principal, operation, resource, name].map(str::to_owned);
        Self { principal, operation, resource, name, prefix: false, deny: false }
    }

    fn request(self) -> wire::AclRequest {
        let Self { principal, operation, resource, name, prefix, deny } = self;
        let acl = Some(wire::AclInfo { principal, resource, name, prefix, operation, deny });
        wire::AclRequest { acl, request_id: new_request_id() }
    }
}

fn user(wire::UserInfo { name, has_password, bytes_per_second, statements }: wire::UserInfo) -> UserInfo {
    UserInfo { name, has_password, bytes_per_second, statements }
}

fn acl(wire::AclInfo { principal, operation, resource, name, prefix, deny }: wire::AclInfo) -> Acl {
    Acl { principal, operation, resource, name, prefix, deny }
}

impl Client {
    /// Lists the users in order of name.
    pub async fn users(&self) -> Result<Vec<UserInfo>> {
        let list = self.call(Empty {}, |mut admin, request| async move { admin.list_users(request).await }).await?;
        Ok(list.users.into_iter().map(user).collect())
    }

    /// Creates a user. Fails with [`AlreadyExists`](crate::ErrorKind::AlreadyExists) if the user has a password.
    pub async fn create_user(&self, user: UserChange) -> Result<()> {
        self.alter_user(UserChange(wire::SetUserRequest { create: true, ..user.0 })).await
    }

    /// Changes a user's password or quotas. The user need not exist yet, as when they have only a certificate.
    pub async fn alter_user(&self, change: UserChange) -> Result<()> {
        let request = wire::SetUserRequest { request_id: new_request_id(), ..change.0 };
        self.call(request, |mut admin, request| async move { admin.set_user(request).await }).await.map(drop)
    }

    /// Deletes a user and their ACLs. Jobs that depended on those ACLs fail.
    pub async fn delete_user(&self, name: &str) -> Result<()> {
        self.call(change(name), |mut admin, request| async move { admin.delete_user(request).await }).await.map(drop)
    }

    /// Lists the ACLs in order of user.
    pub async fn acls(&self) -> Result<Vec<Acl>> {
        let list = self.call(Empty {}, |mut admin, request| async move { admin.list_acls(request).await }).await?;
        Ok(list.acls.into_iter().map(acl).collect())
    }

    /// Creates an ACL, unless it already exists.
    pub async fn create_acl(&self, acl: Acl) -> Result<()> {
        self.call(acl.request(), |mut admin, request| async move { admin.create_acl(request).await }).await.map(drop)
    }

    /// Deletes an ACL. Fails with [`NotFound`](crate::ErrorKind::NotFound) unless exactly this one exists.
    pub async fn delete_acl(&self, acl: Acl) -> Result<()> {
        self.call(acl.request(), |mut admin, request| async move { admin.delete_acl(request).await }).await.map(drop)
    }
}

//! Users, ACLs and quotas. The rules are Kafka's: nothing is allowed unless an ACL says so, and a denial wins.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::limits::MAX_NAME_BYTES;
use crate::names::{fold_case, words};
use crate::units::excerpt;
use crate::{Error, ErrorCode, ErrorKind, Result, admin};

/// The wildcard. As a user it matches everyone who has logged in, and as a resource name every resource of that kind.
pub const ANY: &str = "*";

/// The name of the cluster resource in Kafka's ACLs.
pub const CLUSTER: &str = "kafka-cluster";

pub const MAX_PASSWORD_BYTES: usize = 256;

words! {
    /// An operation in an ACL. `ClusterAction` and `IdempotentWrite` have no effect, and are stored for Kafka's tools.
    Action, "an operation", "write one of:" {
        All = "all", Read = "read", Write = "write", Create = "create", Delete = "delete", Alter = "alter",
        Describe = "describe", DescribeConfigs = "describe-configs", AlterConfigs = "alter-configs",
        ClusterAction = "cluster-action", IdempotentWrite = "idempotent-write",
    }

    /// A kind of resource in an ACL. Tables are authorized as topics, and functions as jobs.
    Resource, "a kind of resource", "write one of:" {
        Topic = "topic", Group = "group", TransactionalId = "transactional-id", Job = "job", Schema = "schema",
        Cluster = "cluster",
    }
}

impl Action {
    /// Whether an ACL for this action also covers `wanted`. This applies both to ACLs that allow and that deny.
    pub fn includes(self, wanted: Self) -> bool {
        use Action::*;
        self == wanted || matches!((self, wanted), (All, _) | (Alter, AlterConfigs) | (Describe, DescribeConfigs))
    }

    /// Whether allowing this action implicitly allows `wanted`. This does not apply to ACLs that deny.
    pub fn implies(self, wanted: Self) -> bool {
        use Action::*;
        match wanted {
            Describe => matches!(self, Read | Write | Delete | Alter),
            DescribeConfigs => matches!(self, Read | Write | Delete | Alter | AlterConfigs),
            _ => false,
        }
    }
}

impl Resource {
    pub fn named(self, name: &str) -> String {
        match self {
            Self::Cluster => "the cluster".to_owned(),
            _ => format!("{self} `{}`", excerpt(name).escape_debug()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub resource: Resource,
    pub name: String,
    pub is_prefix: bool,
    pub action: Action,
    pub denies: bool,
}

impl Acl {
    pub fn covers(&self, resource: Resource, name: &str) -> bool {
        let fits = |pattern: &str, name: &str| match self.is_prefix {
            true => name.starts_with(pattern),
            false => pattern == name || pattern == ANY,
        };
        match resource {
            _ if resource != self.resource => false,
            Resource::Job => fits(&fold_case(&self.name), &fold_case(name)),
            _ => fits(&self.name, name),
        }
    }

    pub fn to_info(&self, user: &str) -> admin::AclInfo {
        admin::AclInfo {
            principal: user.to_owned(),
            resource: self.resource.to_string(),
            name: self.name.clone(),
            prefix: self.is_prefix,
            operation: self.action.to_string(),
            deny: self.denies,
        }
    }

    /// Parses an ACL from its gRPC form, and returns it with the name of its user.
    pub fn from_info(info: admin::AclInfo) -> Result<(String, Self)> {
        let (resource, action) = (info.resource.parse()?, info.operation.parse()?);
        let name = if resource == Resource::Cluster { CLUSTER.to_owned() } else { info.name };
        let user = info.principal.strip_prefix("User:").unwrap_or(&info.principal).to_owned();
        Ok((user, Self { resource, name, is_prefix: info.prefix, action, denies: info.deny }))
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, rest) = (if self.denies { "deny" } else { "allow" }, if self.is_prefix { "…" } else { "" });
        write!(f, "{verb} {} on {}", self.action, self.resource.named(&format!("{}{rest}", self.name)))
    }
}

/// The SCRAM credentials that are stored for a password. They are not enough to log in with.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Password {
    pub salt: [u8; 16],
    pub iterations: u32,
    /// The stored key and the server key, for SHA-256 and then for SHA-512.
    pub keys: [[Vec<u8>; 2]; 2],
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password")
    }
}

/// A user's limits. Each node enforces them separately, and zero means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub bytes_per_second: u64,
    pub statements: u32,
}

/// A user in the catalog. A user who logs in by certificate needs an entry only to have ACLs or a quota.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub password: Option<Password>,
    pub acls: BTreeSet<Acl>,
    pub quota: Quota,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum UserChange {
    /// Sets the fields that are not `None`. If `is_new` is set, the user must not have a password yet.
    Set {
        password: Option<Password>,
        bytes_per_second: Option<u64>,
        statements: Option<u32>,
        is_new: bool,
    },
    /// Deletes the user and their ACLs.
    Delete,
    AddAcl(Acl),
    RemoveAcl(Acl),
}

pub fn check_user_name(name: &str) -> Result<()> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte);
    if name == ANY || (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(legal) {
        return Ok(());
    }
    Err(Error::invalid(format!("`{}` cannot be the name of a user", excerpt(name).escape_debug()))
        .with_help(format!("use up to {MAX_NAME_BYTES} ASCII letters, digits, `.`, `_`, `-` and `@`")))
}

pub fn forbidden(user: &str, action: Action, resource: Resource, name: &str) -> Error {
    let (user, target) = (excerpt(user), resource.named(name));
    let flag = if resource == Resource::Cluster { String::new() } else { format!(" {}", excerpt(name).escape_debug()) };
    let error = Error::new(ErrorKind::Forbidden, format!("user `{user}` may not {action} {target}")).with_help(format!(
        "an administrator can run `logmill acl create --allow-principal {user} --operation {action} --{resource}{flag}`, \
         and delete any ACL that denies it"
    ));
    match resource {
        Resource::Group => error.with_code(ErrorCode::GroupForbidden),
        Resource::TransactionalId => error.with_code(ErrorCode::TransactionalIdForbidden),
        Resource::Cluster => error.with_code(ErrorCode::ClusterForbidden),
        _ => error,
    }
}

//! Users, and what each may do. The rules are Kafka's: nothing is allowed unless an ACL says so, and a denial wins.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, Job, fold_case};
use crate::limits::MAX_NAME_BYTES;
use crate::units::excerpt;
use crate::{Denial, Error, ErrorKind, Result, admin};

/// As a user, everyone who has logged in. As a resource's name, all of its kind.
pub const ANY: &str = "*";

/// Kafka's name for the one cluster.
pub const CLUSTER: &str = "kafka-cluster";

pub const MAX_PASSWORD_BYTES: usize = 256;

macro_rules! words {
    ($(#[$doc:meta])* $kind:ident, $noun:literal { $($name:ident = $word:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $kind { $($name),* }

        impl fmt::Display for $kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$name => $word),* })
            }
        }

        impl FromStr for $kind {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text.to_ascii_lowercase().replace('_', "-").as_str() {
                    $($word => Ok(Self::$name),)*
                    _ => Err(Error::invalid(format!("`{}` is not {}", excerpt(text), $noun))
                        .with_help(format!("write one of: {}", [$($word),*].join(", ")))),
                }
            }
        }
    };
}

words! {
    /// The last two are only stored, for Kafka's tools that set them.
    Action, "an operation" {
        All = "all", Read = "read", Write = "write", Create = "create", Delete = "delete", Alter = "alter",
        Describe = "describe", DescribeConfigs = "describe-configs", AlterConfigs = "alter-configs",
        ClusterAction = "cluster-action", IdempotentWrite = "idempotent-write",
    }
}

words! {
    /// A table's name counts as a topic's, and a function's as a job's.
    Resource, "a kind of resource" {
        Topic = "topic", Group = "group", TransactionalId = "transactional-id", Job = "job", Schema = "schema",
        Cluster = "cluster",
    }
}

impl Action {
    /// In an ACL that allows, and in one that denies.
    fn includes(self, wanted: Self) -> bool {
        use Action::*;
        self == wanted || matches!((self, wanted), (All, _) | (Alter, AlterConfigs) | (Describe, DescribeConfigs))
    }

    /// Only in one that allows.
    fn implies(self, wanted: Self) -> bool {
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

    /// With its user.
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

/// What SCRAM keeps of a password. It cannot be used to log in.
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

/// Each counts on one node. Zero is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub bytes_per_second: u64,
    pub statements: u32,
}

/// One who logs in by certificate has an entry only for ACLs or a quota.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub password: Option<Password>,
    pub acls: BTreeSet<Acl>,
    pub quota: Quota,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum UserChange {
    /// What is `None` stays. With `is_new` the user must have no password yet.
    Set {
        password: Option<Password>,
        bytes_per_second: Option<u64>,
        statements: Option<u32>,
        is_new: bool,
    },
    /// With their ACLs.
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
        "an administrator can run `logmill acl create --allow-principal {user} --operation {action} --{resource}{flag}`"
    ));
    match resource {
        Resource::Group => error.with_denial(Denial::GroupForbidden),
        Resource::TransactionalId => error.with_denial(Denial::TransactionalIdForbidden),
        Resource::Cluster => error.with_denial(Denial::ClusterForbidden),
        _ => error,
    }
}

impl Catalog {
    pub fn allows(&self, user: &str, action: Action, resource: Resource, name: &str) -> bool {
        let acls = [user, ANY].into_iter().filter_map(|user| self.users.get(user)).flat_map(|user| &user.acls);
        let mut is_allowed = false;
        for acl in acls.filter(|acl| acl.covers(resource, name)) {
            let is_named = acl.action.includes(action);
            if acl.denies && is_named {
                return false;
            }
            is_allowed |= !acl.denies && (is_named || acl.action.implies(action));
        }
        is_allowed
    }

    /// Fails if the user whose rights the job has may no longer read its input, or write to a topic that it shares.
    pub fn check_rights_of(&self, job: &Job) -> Result<()> {
        let Some(user) = &job.runs_as else { return Ok(()) };
        let is_shared = |name: &String| self.topics.get(name).is_some_and(|topic| topic.owner.is_none());
        let writes = job.topics_written().into_iter().filter(is_shared).map(|topic| (Action::Write, topic));
        let mut needs = job.inputs.iter().map(|input| (Action::Read, input.topic.clone())).chain(writes);
        match needs.find(|(action, topic)| !self.allows(user, *action, Resource::Topic, topic)) {
            Some((action, topic)) => Err(forbidden(user, action, Resource::Topic, &topic)),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
#[test]
fn nothing_is_allowed_without_an_acl_and_a_denial_wins() {
    use Action::*;
    use Resource::{Group, Job, Topic};

    let acl = |resource, name: &str, is_prefix, action, denies| Acl {
        resource,
        name: name.into(),
        is_prefix,
        action,
        denies,
    };
    let user = |acls: Vec<Acl>| std::sync::Arc::new(User { acls: acls.into_iter().collect(), ..User::default() });
    let own = vec![
        acl(Topic, "shop.", true, Read, false),
        acl(Topic, "shop.cards", false, All, true),
        acl(Topic, "logs.", true, All, false),
        acl(Topic, "logs.kept", false, Alter, true),
        acl(Job, ANY, false, All, false),
        acl(Job, "payroll", false, Delete, true),
    ];
    let users = [("u".to_owned(), user(own)), (ANY.to_owned(), user(vec![acl(Topic, "news", false, Read, false)]))];
    let catalog = Catalog { users: users.into(), ..Catalog::default() };
    for (user, action, resource, name, wanted) in [
        ("u", Read, Topic, "shop.orders", true),
        ("u", Describe, Topic, "shop.orders", true),
        ("u", Write, Topic, "shop.orders", false),
        ("u", Read, Topic, "shop", false),
        ("u", Read, Group, "shop.orders", false),
        ("u", Read, Topic, "shop.cards", false),
        ("u", Describe, Topic, "shop.cards", false),
        ("u", AlterConfigs, Topic, "logs.new", true),
        ("u", AlterConfigs, Topic, "logs.kept", false),
        ("u", Describe, Topic, "logs.kept", true),
        ("u", Delete, Job, "other", true),
        ("u", Delete, Job, "PayRoll", false),
        ("v", Read, Topic, "shop.orders", false),
        ("v", Read, Topic, "news", true),
    ] {
        assert_eq!(catalog.allows(user, action, resource, name), wanted, "{user} {action} {resource} {name}");
    }
}

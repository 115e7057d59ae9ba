//! The catalog's rules for users and their ACLs.

use std::sync::Arc;

use logmill_types::access::{ANY, Acl, User, UserChange, check_user_name};
use logmill_types::limits::MAX_ID_BYTES;
use logmill_types::names::fold_case;
use logmill_types::{Error, ErrorKind, Result};

use super::{Draft, already_exists};

/// Users and ACLs are limited because every node holds them in memory, and each request scans its user's ACLs.
const MAX_USERS: usize = 10_000;
const MAX_ACLS_PER_USER: usize = 1000;

/// The lowest quota allowed. With a lower one, a single large batch would throttle its producer for minutes.
const LEAST_BYTES_PER_SECOND: u64 = 64 << 10;

fn add_acl(user: &mut User, acl: Acl) -> Result<()> {
    if !(1..=MAX_ID_BYTES).contains(&acl.name.len()) {
        return Err(Error::invalid("an ACL's name is empty or too long").with_help("use from 1 to 1,000 bytes"));
    }
    user.acls.insert(acl);
    if user.acls.len() > MAX_ACLS_PER_USER {
        return Err(Error::new(ErrorKind::TooLarge, format!("a user can have at most {MAX_ACLS_PER_USER} ACLs"))
            .with_help("cover many names with one prefix"));
    }
    Ok(())
}

impl Draft {
    pub(super) fn change_user(&mut self, name: String, change: UserChange) -> Result<()> {
        check_user_name(&name)?;
        let absent = |what: String, list: &str| {
            Err(Error::new(ErrorKind::NotFound, what).with_help(format!("`logmill {list} list` shows them")))
        };
        let existing = self.catalog.users.remove(&name);
        let (exists, mut user) = (existing.is_some(), existing.map(Arc::unwrap_or_clone).unwrap_or_default());
        match change {
            UserChange::Delete if exists => return Ok(()),
            UserChange::Delete => return absent(format!("user `{name}` does not exist"), "user"),
            UserChange::Set { is_new: true, .. } if user.password.is_some() => {
                return Err(already_exists("user", &name).with_help("`logmill user alter` changes a password"));
            }
            UserChange::Set { password: Some(_), .. } if name == ANY => {
                return Err(Error::invalid("`*` stands for all users, and cannot have a password"));
            }
            UserChange::Set { bytes_per_second: Some(1..LEAST_BYTES_PER_SECOND), .. } => {
                return Err(Error::invalid("a quota cannot be under 64 KiB a second").with_help("give 0 for none"));
            }
            UserChange::Set { password, bytes_per_second, statements, .. } => {
                user.password = password.or(user.password);
                user.quota.bytes_per_second = bytes_per_second.unwrap_or(user.quota.bytes_per_second);
                user.quota.statements = statements.unwrap_or(user.quota.statements);
            }
            UserChange::AddAcl(acl) => add_acl(&mut user, acl)?,
            UserChange::RemoveAcl(acl) if user.acls.remove(&acl) => {}
            UserChange::RemoveAcl(acl) => return absent(format!("user `{name}` has no ACL to {acl}"), "acl"),
        }
        if self.catalog.users.len() >= MAX_USERS {
            return Err(Error::new(ErrorKind::TooLarge, format!("a cluster can have at most {MAX_USERS} users"))
                .with_help("delete some"));
        }
        self.catalog.users.extend((user != User::default()).then(|| (name, Arc::new(user))));
        Ok(())
    }

    pub(super) fn run_as(&mut self, job: &str, user: Option<String>) -> Result<()> {
        self.catalog.job(job)?;
        if let Some(job) = self.catalog.jobs.get_mut(&fold_case(job)) {
            Arc::make_mut(job).runs_as = user;
        }
        Ok(())
    }
}

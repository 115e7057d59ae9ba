//! Evaluates the stored ACLs for a user, or for a job that runs with a user's rights.

use logmill_types::Result;
use logmill_types::access::{ANY, Action, Resource, forbidden};

use crate::{Catalog, Job};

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
    use logmill_types::access::{Acl, User};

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

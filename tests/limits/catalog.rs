//! The limits on nodes, users and all else that the catalog holds.

use std::time::Duration;

use logmill_catalog::nodes::{Node, NodeChange, Role};
use logmill_catalog::{Change, Function, digest};
use logmill_client::{Acl, UserChange};
use logmill_types::NodeId;
use logmill_types::access::{self, Action, Resource};

use crate::security::{PASSWORD, Secured};
use crate::support::{DEADLINE, Process, Setup, Simulated, eventually, free_address, until};

fn add_user(at: usize) -> Change {
    let quota = access::UserChange::Set { password: None, bytes_per_second: None, statements: Some(1), is_new: false };
    Change::User(format!("u{at}"), quota.into())
}

fn add_acl(at: usize) -> Change {
    let (resource, action) = (Resource::Topic, Action::Read);
    let acl = access::Acl { resource, name: format!("t{at}"), is_prefix: false, action, denies: false };
    Change::User("app".to_owned(), access::UserChange::AddAcl(acl).into())
}

fn add_node(at: usize) -> Change {
    Change::Nodes(NodeChange::Admit(Node {
        id: NodeId(100 + at as u64),
        address: format!("nowhere:{}", 100 + at),
        rack: None,
        directory: 0,
        admitted: Default::default(),
        role: Role::Serving,
    }))
}

/// Eight modules fill the room, and the next has one byte.
fn add_module(at: usize) -> Change {
    let module = vec![at as u8; if at < 8 { 8 << 20 } else { 1 }];
    let function = Function { name: format!("f{at}"), module: digest(&module), definition: String::new() };
    Change::All(vec![Change::AddModule(module.into()), Change::CreateFunction(function)])
}

/// The changes are checked as a real one is, and not made, so none of the nodes has to exist.
#[tokio::test]
async fn the_catalog_takes_the_last_user_acl_node_and_module_and_refuses_the_next() {
    let node = Simulated::start(Setup::roomy()).await;
    eventually("the founder is known", async || (node.context().cluster().catalog().nodes.len() == 1).then_some(()))
        .await;
    for (add, room, wanted) in [
        (add_user as fn(usize) -> Change, 10_000, "at most 10000 users"),
        (add_acl, 1000, "at most 1000 ACLs"),
        (add_node, 63, "at most 64 nodes"),
        (add_module, 8, "all Wasm modules would be over 64 MiB"),
    ] {
        let attempt = |count: usize| node.context().cluster().try_change(Change::All((0..count).map(add).collect()));
        attempt(room).await.expect(wanted);
        let refusal = attempt(room + 1).await.expect_err(wanted);
        assert!(refusal.message().contains(wanted), "wanted `{wanted}`: {refusal}");
    }
    node.close().await.unwrap();
}

#[test]
fn a_node_does_not_start_with_too_many_shards_or_founders() {
    let peers = Vec::from_iter((1..=65).map(|id| format!("{id}={}", free_address()))).join(",");
    for (flags, wanted) in
        [("--shards=257".to_owned(), "from 1 to 256"), (format!("--node-id=1 --peers={peers}"), "at most 64 nodes")]
    {
        let mut node = Process::stopped();
        node.flags = flags.split(' ').map(str::to_owned).collect();
        node.resume();
        until("it gives up", || node.has_exited());
        assert!(!node.wait().success() && node.log().contains(wanted), "wanted `{wanted}`");
    }
}

#[tokio::test]
async fn a_name_a_password_or_a_rate_past_its_limit_is_refused() {
    let it = Secured::start("").await;
    let (longest, rule) = (format!("{}@", "u".repeat(248)), "from 8 to 256 bytes on one line");
    let with_password = |password: &str| UserChange::new("app").password(password);
    for (change, wanted) in [
        (UserChange::new(format!("{longest}u")).password(PASSWORD), "up to 249"),
        (UserChange::new("a b").password(PASSWORD), "`-` and `@`"),
        (with_password(&"p".repeat(7)), rule),
        (with_password(&"p".repeat(257)), rule),
        (with_password("correct\nhorse"), rule),
        (with_password(" correct horse"), rule),
        (with_password("correct horse "), rule),
        (with_password(PASSWORD).bytes_per_second((64 << 10) - 1), "under 64 KiB a second"),
    ] {
        let refusal = it.admin.create_user(change).await.expect_err(wanted).to_string();
        assert!(refusal.contains(wanted), "wanted `{wanted}`: {refusal}");
    }
    it.admin.create_user(UserChange::new(longest).password("p".repeat(256))).await.unwrap();

    let allow = |bytes: usize| it.admin.create_acl(Acl::allow("app", "read", "group", &"g".repeat(bytes)));
    allow(1000).await.unwrap();
    let refusal = allow(1001).await.unwrap_err().to_string();
    assert!(refusal.contains("from 1 to 1,000 bytes"), "{refusal}");
}

#[tokio::test]
async fn a_transactional_id_or_a_timeout_past_its_limit_is_refused() {
    const DAY: Duration = Duration::from_hours(24);
    let node = Process::start();
    let client = node.client().with_timeout(DEADLINE);
    for (bytes, timeout, wanted) in [
        (0, DAY, "from 1 to 1,000 bytes"),
        (1001, DAY, "from 1 to 1,000 bytes"),
        (1, DAY + Duration::from_millis(1), "from 1 ms to 24 hours"),
    ] {
        let refusal = client.transactional_producer(&"x".repeat(bytes), timeout).await.err().expect(wanted).to_string();
        assert!(refusal.contains(wanted), "wanted `{wanted}`: {refusal}");
    }
    client.transactional_producer(&"x".repeat(1000), DAY).await.unwrap();
}

//! Nodes with TLS. Each operation of each gateway is tried as nobody, without each of its rights, and with only those.

mod admin;
mod certificates;
mod closed;
mod http;
mod jobs;
mod kafka;
mod logins;
mod quic;

use std::cell::RefCell;
use std::collections::BTreeSet;

use logmill_client::{
    Acl, Client, Error, ErrorKind, NewRecord, NewSchema, Position, TransactionalProducer, UserChange,
};

use crate::support::{Certs, DEADLINE, Process, eventually};

pub const PASSWORD: &str = "correct horse";
const SCHEMA: &str = r#"{"type":"record","name":"R","fields":[{"name":"n","type":"int"}]}"#;

/// `None` has not logged in.
type User = Option<&'static str>;

#[derive(Debug, PartialEq)]
enum Verdict {
    Done,
    NoLogin,
    /// Or it was left out of a list.
    Refused,
    Failed(String),
}

impl<T> From<Result<T, Error>> for Verdict {
    fn from(outcome: Result<T, Error>) -> Self {
        match outcome {
            Ok(_) => Self::Done,
            Err(error) if error.kind() == ErrorKind::Unauthenticated => Self::NoLogin,
            Err(error) if error.kind() == ErrorKind::Forbidden => Self::Refused,
            Err(error) => Self::Failed(error.to_string()),
        }
    }
}

impl Verdict {
    fn of_list(has_it: Result<bool, Error>) -> Self {
        if has_it == Ok(false) { Self::Refused } else { has_it.into() }
    }

    /// For an operation that gets past the check, and then has nothing to work on.
    fn despite(self, cause: &str) -> Self {
        if matches!(&self, Self::Failed(text) if text.contains(cause)) { Self::Done } else { self }
    }
}

/// `rights` is such as `read topic t, alter cluster`.
pub fn acls(user: &str, rights: &str) -> Vec<Acl> {
    let parse = |right: &str| {
        let words: Vec<_> = right.split(' ').collect();
        let name = words.get(2).copied().unwrap_or_default();
        let stem = name.strip_suffix('*').filter(|stem| !stem.is_empty());
        let mut acl = Acl::allow(user, words[0], words[1], stem.unwrap_or(name));
        acl.prefix = stem.is_some();
        acl
    };
    rights.split(", ").filter(|right| !right.is_empty()).map(parse).collect()
}

pub struct Secured {
    pub node: Process,
    pub certs: Certs,
    pub admin: Client,
    tried: RefCell<BTreeSet<String>>,
}

impl Secured {
    /// A handshake is given only a moment, since the client tries again.
    pub async fn connect(&self, protocol: &'static [u8], certificate: Option<&str>) -> quinn::Connection {
        let config = self.certs.config(certificate);
        let attempt = async || match logmill_wire::connect_by_name(&self.node.address, protocol, Some(&config)).await {
            Err(cause) if cause.to_string() == "nothing answers" => None,
            connected => Some(connected.unwrap()),
        };
        eventually("the node answers", attempt).await
    }

    pub async fn start(flags: &str) -> Self {
        let certs = Certs::make(&[]);
        let mut node = Process::stopped_with(&certs);
        node.flags = format!("--shards=2 {flags}").split_whitespace().map(str::to_owned).collect();
        node.resume();
        let admin = node.client().with_timeout(DEADLINE);
        admin.wait_until_healthy(|_| {}).await.unwrap();
        Self { node, certs, admin, tried: RefCell::default() }
    }

    /// It has a table `t` with a record, a view `v`, a group `g`, a subject `s` and an open transaction `x`.
    async fn furnished() -> (Self, TransactionalProducer) {
        let it = Self::start("").await;
        it.add_user("none", "").await;
        it.add_user("poor", "").await;
        let everything = "all topic *, all group *, all transactional-id *, all job *, all schema *, all cluster";
        it.add_user("rich", everything).await;
        it.node.run(&["sql", "CREATE TABLE t (n INT); CREATE TABLE other (n INT); INSERT INTO t VALUES (1)"]);
        it.node.run(&["sql", "CREATE MATERIALIZED VIEW v AS SELECT n, count(*) AS c FROM t GROUP BY n"]);
        it.admin.reset_group("g", &["t"], None, Position::Earliest).await.unwrap();
        it.admin.register_schema(NewSchema::new("s", "AVRO", SCHEMA)).await.unwrap();
        let mut producer = it.admin.transactional_producer("x", 10 * DEADLINE).await.unwrap();
        producer.send("other", NewRecord::new(b"{}")).await.unwrap();
        producer.flush().await.unwrap();
        (it, producer)
    }

    pub async fn add_user(&self, user: &str, rights: &str) -> Client {
        self.admin.create_user(UserChange::new(user).password(PASSWORD)).await.unwrap();
        self.grant(user, rights).await;
        self.client(Some(user))
    }

    async fn grant(&self, user: &str, rights: &str) {
        for acl in acls(user, rights) {
            self.admin.create_acl(acl).await.unwrap();
        }
    }

    async fn revoke(&self, user: &str, rights: &str) {
        for acl in acls(user, rights) {
            self.admin.delete_acl(acl).await.unwrap();
        }
    }

    fn client(&self, user: Option<&str>) -> Client {
        let security = user.into_iter().fold(self.certs.trust(), |security, user| security.password(user, PASSWORD));
        Client::new(&self.node.address).unwrap().with_timeout(DEADLINE).with_security(security)
    }

    /// Only its last attempt may have an effect.
    async fn trial(&self, operation: &str, rights: &str, attempt: impl AsyncFn(User) -> Verdict) {
        self.tried.borrow_mut().insert(operation.to_owned());
        assert_eq!(attempt(None).await, Verdict::NoLogin, "{operation}, as nobody");
        if !rights.is_empty() {
            assert_eq!(attempt(Some("none")).await, Verdict::Refused, "{operation}, with no ACL");
        }
        for mut denial in acls("rich", rights) {
            denial.deny = true;
            self.admin.create_acl(denial.clone()).await.unwrap();
            assert_eq!(attempt(Some("rich")).await, Verdict::Refused, "{operation}, with all but {denial:?}");
            self.admin.delete_acl(denial).await.unwrap();
        }
        self.grant("poor", rights).await;
        assert_eq!(attempt(Some("poor")).await, Verdict::Done, "{operation}, with {rights}");
        self.revoke("poor", rights).await;
    }

    fn assert_tried(&self, operations: impl IntoIterator<Item = String>) {
        let (all, tried) = (BTreeSet::from_iter(operations), self.tried.borrow());
        assert!(all.len() > 10 && all.is_subset(&tried), "not tried: {:?}", all.difference(&tried).collect::<Vec<_>>());
    }
}

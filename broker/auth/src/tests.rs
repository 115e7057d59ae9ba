//! Tests of authorization against an in-memory catalog.

use std::net::Ipv4Addr;

use logmill_types::ErrorKind;
use logmill_types::access::{Acl, Action, Resource, User};
use tokio::sync::mpsc;

use super::*;

struct Backend {
    catalog: parking_lot::Mutex<Arc<Catalog>>,
    audit: mpsc::UnboundedSender<String>,
}

#[async_trait]
impl AuthBackend for Backend {
    fn now(&self) -> Millis {
        0
    }

    fn node(&self) -> NodeId {
        NodeId(1)
    }

    fn cluster_id(&self) -> u64 {
        7
    }

    fn is_alone(&self) -> bool {
        true
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.catalog.lock().clone()
    }

    async fn fresh_catalog(&self) -> Result<Arc<Catalog>> {
        Ok(self.catalog())
    }

    async fn append_audit(&self, events: Batch) -> Result<()> {
        for record in events.records() {
            let event: serde_json::Value = serde_json::from_slice(record?.value.unwrap()).unwrap();
            self.audit.send(format!("{} {}", event["event"], event["user"])).unwrap();
        }
        Ok(())
    }

    fn spawn(&self, _: &'static str, work: BoxFuture<'static, ()>) {
        tokio::spawn(work);
    }
}

/// Returns a catalog whose only user, `ann`, may read the topic `orders`.
fn catalog_with(password: &str) -> Arc<Catalog> {
    let acl =
        Acl { resource: Resource::Topic, name: "orders".into(), is_prefix: false, action: Action::Read, denies: false };
    let ann = User { password: Some(hash_password(password).unwrap()), acls: [acl].into(), ..User::default() };
    Arc::new(Catalog { users: [("ann".to_owned(), Arc::new(ann))].into(), ..Catalog::default() })
}

#[tokio::test]
async fn a_login_has_only_its_acls_ends_with_its_password_and_is_audited() {
    let (audit, mut events) = mpsc::unbounded_channel();
    let backend = Arc::new(Backend { catalog: catalog_with("first password").into(), audit });
    let authorizer = Authorizer::new(backend.clone());
    let anonymous = authorizer.anonymous("test", Ipv4Addr::LOCALHOST.into());
    let may_read = |principal: &Principal| principal.may(Action::Read, Resource::Topic, "orders");
    assert!(may_read(&anonymous));

    authorizer.secure(BTreeSet::new());
    assert!(!may_read(&anonymous));
    let refused = anonymous.with_password("ann", "a wrong one").await.err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::Unauthenticated);
    let ann = anonymous.with_password("ann", "first password").await.unwrap();
    assert!(may_read(&ann));
    assert_eq!(ann.require(Action::Write, Resource::Topic, "orders").unwrap_err().kind(), ErrorKind::Forbidden);
    for wanted in [r#""refusal" "ann""#, r#""login" "ann""#, r#""refusal" "ann""#] {
        assert_eq!(events.recv().await.unwrap(), wanted);
    }

    *backend.catalog.lock() = catalog_with("second password");
    assert!(!may_read(&ann));
}

//! The data protocol, frame by frame.

use logmill_types::batch::Sequence;
use logmill_types::codec::decode_message;
use logmill_types::groups::{Commit, CommitScope, GroupOffset, Join, MemberMetadata, Membership, Sync};
use logmill_types::transactions::{EndTxn, Epoch, InitProducerId, Writer};
use logmill_types::{PartitionId, Result, TopicId};
use logmill_wire::{Coordination, Reply, Request};

use super::{PASSWORD, Secured, User, Verdict};
use crate::support::{batch, json};

/// The first reply.
pub async fn ask(connection: &quinn::Connection, request: &Request) -> Result<Reply> {
    let ((mut send, mut receive), mut prefix) = (connection.open_bi().await.unwrap(), [0; 4]);
    // A refusal may come before all is sent.
    let _ = send.write_all(&logmill_wire::encode_frame(request)).await;
    receive.read_exact(&mut prefix).await.unwrap();
    let mut message = vec![0; u32::from_le_bytes(prefix) as usize];
    receive.read_exact(&mut message).await.unwrap();
    decode_message(&message).unwrap()
}

impl Secured {
    pub async fn quic(&self, user: User) -> quinn::Connection {
        let connection = self.connect(logmill_wire::ALPN, None).await;
        if let Some(user) = user {
            ask(&connection, &Request::Login { user: user.into(), password: PASSWORD.into() }).await.unwrap();
        }
        connection
    }

    async fn request(&self, rights: &str, request: Request, despite: &str) {
        let attempt = async |user| Verdict::from(ask(&self.quic(user).await, &request).await).despite(despite);
        self.trial(&format!("{:.200}", format!("{request:?}")), rights, attempt).await;
    }

    async fn init_producer_id(&self) -> Writer {
        let claim = Coordination::InitProducerId(InitProducerId { id: "y".into(), timeout: 600_000, held: None });
        let reply = ask(&self.quic(Some("rich")).await, &Request::Coordinate(claim.into())).await;
        let Ok(Reply::Epoch(epoch)) = reply else { panic!("{reply:?}") };
        Writer { id: "y".into(), epoch }
    }
}

#[tokio::test]
async fn each_request_needs_its_rights_and_no_others() {
    let (it, _open) = Secured::furnished().await;
    // Our client does not show a topic's id.
    let id = async |name| {
        let request = it.certs.http(Some("admin")).post(format!("https://{}/console/api/GetTopic", it.node.address));
        let topic = request.body(format!(r#"{{"name":"{name}"}}"#)).send().await.unwrap().text().await.unwrap();
        PartitionId { topic: TopicId(json(&topic)["id"].as_u64().unwrap()), index: 0 }
    };
    let (partition, other, large) = (id("t").await, id("other").await, "1".repeat(100_000));
    let records = |value, sequence| batch([(None, Some(value))], sequence);
    let member = || Membership { member: "m".into(), generation: 1, ..Membership::outsider("g") };
    let commit = |offset, scope| {
        Coordination::Commit(Commit {
            by: Membership::outsider("g"),
            offsets: vec![(partition, GroupOffset::at(offset))],
            scope,
        })
    };
    let coordinate = async |rights, call: Coordination| {
        it.request(rights, Request::Coordinate(call.into()), "no longer in its group").await;
    };
    for (rights, request) in [
        ("", Request::WatchRoutes),
        ("", Request::NewProducer),
        ("write topic t", Request::Append { partition, batch: records("{}", None) }),
        ("write topic t", Request::Append { partition, batch: records(&large, None) }),
        ("read topic t", Request::Subscribe { partition, from: 0, until: None, max_bytes: 1 }),
        ("describe topic t", Request::OffsetAt { partition, time: 0 }),
    ] {
        it.request(rights, request, "never").await;
    }

    coordinate(
        "write transactional-id y",
        Coordination::InitProducerId(InitProducerId { id: "y".into(), timeout: 1000, held: None }),
    )
    .await;
    let writer = it.init_producer_id().await;
    let Epoch { producer, number } = writer.epoch;
    let batch = records("{}", Some(Sequence { producer, epoch: number, first: 0 })).transactional();
    let append = Request::AppendInTransaction { id: "y".into(), partition, batch };
    it.request("write transactional-id y, write topic t", append, "never").await;
    let in_transaction = commit(1, CommitScope::Transaction { writer: writer.clone(), adds_group: true });
    coordinate("write transactional-id y, read group g, read topic t", in_transaction).await;
    coordinate("write transactional-id y", Coordination::EndTxn(EndTxn { writer, commit: true, renews_epoch: true }))
        .await;

    coordinate("describe group g", Coordination::Offsets { group: "g".into() }).await;
    coordinate("read group g, read topic t", commit(2, CommitScope::Nothing)).await;
    let scope = CommitScope::Records { previous: vec![Some(2)], batches: vec![(other, records("{}", None))] };
    coordinate("read group g, read topic t, write topic other", commit(3, scope)).await;
    let profile = MemberMetadata {
        session_timeout: 10_000,
        protocols: vec![("range".into(), "".into())],
        ..MemberMetadata::default()
    };
    let (group, protocol_type) = ("g".into(), "consumer".into());
    coordinate(
        "read group g",
        Coordination::Join(Join { group, protocol_type, profile, takes_id_first: true, can_skip_assignment: false }),
    )
    .await;
    coordinate("read group g", Coordination::Sync(Sync { by: member(), assignments: Vec::new() })).await;
    coordinate("read group g", Coordination::Heartbeat(member())).await;
    coordinate("read group g", Coordination::Leave(member())).await;
}

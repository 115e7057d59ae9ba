//! The group protocol, request by request.

use kafka_protocol::ResponseError;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use logmill_kafka::message;
use logmill_types::groups::consumer::encode_subscription;

use super::raw::*;
use crate::support::{Cluster, Process, eventually};

#[derive(Clone, Default)]
struct Member {
    id: String,
    instance: Option<&'static str>,
    generation: i32,
    session_ms: i32,
    /// Of all members, if this is the leader.
    ids: Vec<String>,
}

impl Member {
    fn new(instance: Option<&'static str>, session_ms: i32) -> Self {
        Self { instance, session_ms, ..Self::default() }
    }

    async fn join(&mut self, kafka: &Kafka, protocol: &str) -> Result<(), ResponseError> {
        let metadata = encode_subscription(&["t".to_owned()]);
        let request = message!(JoinGroupRequest {
            group_id: name("g"),
            member_id: name(&self.id),
            group_instance_id: self.instance.map(name),
            session_timeout_ms: self.session_ms,
            rebalance_timeout_ms: 3000,
            protocol_type: name("consumer"),
            protocols: vec![message!(JoinGroupRequestProtocol { name: name(protocol), metadata })],
        });
        let joined = kafka.ask(if self.instance.is_some() { 5 } else { 3 }, request, |it| it.error_code).await?;
        self.ids = joined.members.iter().map(|member| member.member_id.to_string()).collect();
        (self.id, self.generation) = (joined.member_id.to_string(), joined.generation_id);
        Ok(())
    }

    /// A leader assigns each member its own id.
    async fn sync(&self, kafka: &Kafka) -> Result<String, ResponseError> {
        let assign =
            |id: &String| message!(SyncGroupRequestAssignment { member_id: name(id), assignment: id.clone().into() });
        let assignments = self.ids.iter().map(assign).collect();
        let request = message!(SyncGroupRequest {
            group_id: name("g"),
            member_id: name(&self.id),
            generation_id: self.generation,
            assignments
        });
        Ok(String::from_utf8(kafka.ask(3, request, |it| it.error_code).await?.assignment.to_vec()).unwrap())
    }

    async fn enter(&mut self, kafka: &Kafka) -> String {
        self.join(kafka, "range").await.unwrap();
        self.sync(kafka).await.unwrap()
    }

    async fn beat(&self, kafka: &Kafka) -> Result<(), ResponseError> {
        let (member_id, group_instance_id) = (name(&self.id), self.instance.map(name));
        let request = message!(HeartbeatRequest {
            group_id: name("g"),
            member_id,
            group_instance_id,
            generation_id: self.generation
        });
        kafka.ask(4, request, |it| it.error_code).await.map(drop)
    }

    async fn hear_of_rebalance(&self, kafka: &Kafka) {
        assert_eq!(eventually("a rebalance", async || self.beat(kafka).await.err()).await, RebalanceInProgress);
    }

    async fn commit(&self, kafka: &Kafka, offset: i64) -> Result<(), ResponseError> {
        kafka.commit("g", (&self.id, self.generation), "t", offset).await
    }
}

#[tokio::test]
async fn a_member_can_commit_until_the_next_generation_has_its_partitions_and_a_silent_one_is_dropped() {
    let node = Process::start();
    node.run(&["topic", "create", "t"]);
    let (kafka, mut first, mut second) = (Kafka::at(&node), Member::new(None, 30_000), Member::new(None, 2000));
    assert_eq!(first.enter(&kafka).await, first.id);
    assert_eq!(second.join(&kafka, "another").await, Err(InconsistentGroupProtocol));
    assert_eq!(Member::new(None, 10).join(&kafka, "range").await, Err(InvalidSessionTimeout));

    let before = first.clone();
    let rejoining = async {
        first.hear_of_rebalance(&kafka).await;
        assert_eq!(first.commit(&kafka, 1).await, Ok(()));
        first.enter(&kafka).await
    };
    assert_eq!(tokio::join!(rejoining, second.enter(&kafka)), (first.id.clone(), second.id.clone()));
    assert_eq!(before.commit(&kafka, 2).await, Err(IllegalGeneration));
    assert_eq!(kafka.commit("g", ("", -1), "t", 3).await, Err(UnknownMemberId));
    node.refuses(&["group", "delete", "g"], "", "the group has members");
    node.refuses(&["group", "reset", "g", "--to", "earliest"], "", "the group has members");
    let partitions = vec![OffsetDeleteRequestPartition::default()];
    let deletion = message!(OffsetDeleteRequest {
        group_id: name("g"),
        topics: vec![message!(OffsetDeleteRequestTopic { name: name("t"), partitions })]
    });
    assert_eq!(
        kafka.ask(0, deletion, |it| it.topics[0].partitions[0].error_code).await.err(),
        Some(GroupSubscribedToTopic)
    );

    first.hear_of_rebalance(&kafka).await;
    first.enter(&kafka).await;
    assert_eq!((first.ids.len(), second.commit(&kafka, 4).await), (1, Err(UnknownMemberId)));
    assert_eq!(kafka.committed("g", "t").await, Ok(1));
}

#[tokio::test]
async fn a_leader_that_never_assigns_is_dropped() {
    let node = Process::start();
    let (kafka, mut idle, mut other) = (Kafka::at(&node), Member::new(None, 60_000), Member::new(None, 60_000));
    idle.join(&kafka, "range").await.unwrap();
    assert_eq!(eventually("it is dropped", async || idle.beat(&kafka).await.err()).await, UnknownMemberId);
    assert_eq!(other.enter(&kafka).await, other.id);
}

#[tokio::test]
async fn a_static_member_is_replaced_without_a_rebalance_and_the_group_outlives_its_coordinator() {
    let mut cluster = Cluster::found(3, "").await;
    cluster[1].run(&["topic", "create", "t"]);
    (2..=3).for_each(|node| drop(cluster[node].run(&["topic", "list"])));
    let (kafka, mut old, mut new) =
        (Kafka::of(&cluster), Member::new(Some("one"), 30_000), Member::new(Some("one"), 4000));
    let assignment = old.enter(&kafka).await;
    assert_eq!((new.enter(&kafka).await, new.generation), (assignment, old.generation));
    new.commit(&kafka, 9).await.unwrap();

    let coordinator = kafka.coordinator("g").await;
    cluster[coordinator].kill();
    assert_eq!((new.beat(&kafka).await, old.beat(&kafka).await), (Ok(()), Err(FencedInstanceId)));
    assert_eq!(kafka.committed("g", "t").await, Ok(9));
    let client = cluster.client();
    eventually("its session runs out", async || (client.group("g").await.ok()?.state == "empty").then_some(())).await;
}

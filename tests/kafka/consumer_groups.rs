//! The consumer protocol of KIP-848, request by request.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::*;
use logmill_kafka::message;

use super::raw::*;
use crate::support::{Cluster, Process, eventually};

/// A member of the group `g`. It takes each assignment at once, and says so in its next heartbeat.
#[derive(Clone)]
struct Member(ConsumerGroupHeartbeatRequest);

impl Member {
    fn new(id: &str, topics: &[&str]) -> Self {
        Self(message!(ConsumerGroupHeartbeatRequest {
            group_id: name("g"),
            member_id: name(id),
            rebalance_timeout_ms: 60_000,
            subscribed_topic_names: Some(topics.iter().map(|topic| name(topic)).collect()),
            topic_partitions: Some(Vec::new()),
        }))
    }

    /// Returns the indexes of the partitions that it has afterwards.
    async fn beat(&mut self, kafka: &Kafka) -> Result<Vec<i32>, ResponseError> {
        let heard = kafka.ask(1, self.0.clone(), |it| it.error_code).await?;
        let topics = heard.assignment.into_iter().flat_map(|it| it.topic_partitions);
        let owned = topics.map(|it| message!(TopicPartitions { topic_id: it.topic_id, partitions: it.partitions }));
        (self.0.member_epoch, self.0.topic_partitions) = (heard.member_epoch, Some(owned.collect()));
        Ok(self.0.topic_partitions.iter().flatten().flat_map(|it| it.partitions.clone()).collect())
    }

    async fn await_count(&mut self, kafka: &Kafka, count: usize) {
        eventually("it has its partitions", async || (self.beat(kafka).await.unwrap().len() == count).then_some(()))
            .await;
    }

    async fn leave(mut self, kafka: &Kafka, epoch: i32) {
        self.0.member_epoch = epoch;
        self.beat(kafka).await.unwrap();
    }

    /// Commits in partition 0.
    async fn commit(&self, kafka: &Kafka, topic: &str) -> Result<(), ResponseError> {
        kafka.commit("g", (&self.0.member_id, self.0.member_epoch), topic, 1).await
    }
}

#[tokio::test]
async fn a_partition_moves_only_once_its_owner_has_given_it_up_even_across_a_failover() {
    let mut cluster = Cluster::found(3, "").await;
    cluster[1].run(&["topic", "create", "t"]);
    cluster[1].run(&["topic", "create", "u"]);
    let (kafka, mut first) = (Kafka::of(&cluster), Member::new("first", &["t", "u"]));
    first.await_count(&kafka, 2).await;
    let (early, mut second) = (first.clone(), Member::new("second", &["t"]));
    assert_eq!(second.beat(&kafka).await, Ok(vec![]));
    assert_eq!(first.beat(&kafka).await, Ok(vec![0]));

    let coordinator = kafka.coordinator("g").await;
    cluster[coordinator].kill();
    assert_eq!(second.beat(&kafka).await, Ok(vec![]));
    assert_eq!(first.commit(&kafka, "t").await, Ok(()));
    assert_eq!(first.beat(&kafka).await, Ok(vec![0]));
    assert_eq!(second.beat(&kafka).await, Ok(vec![0]));

    // An earlier epoch is good only for the partition that the member has kept.
    assert!(first.0.member_epoch > early.0.member_epoch);
    assert_eq!(early.commit(&kafka, "t").await, Err(StaleMemberEpoch));
    assert_eq!(early.commit(&kafka, "u").await, Ok(()));
    assert_eq!(early.clone().beat(&kafka).await, Err(FencedMemberEpoch));
    let mut missed_a_response = Member(first.0.clone().with_member_epoch(early.0.member_epoch));
    assert_eq!(missed_a_response.beat(&kafka).await, Ok(vec![0]));
    second.clone().leave(&kafka, -1).await;
    assert_eq!(second.commit(&kafka, "t").await, Err(UnknownMemberId));
    assert_eq!(first.beat(&kafka).await, Ok(vec![0, 0]));
}

#[tokio::test]
async fn shares_are_even_and_a_new_member_moves_only_what_it_gets() {
    let node = Process::start();
    node.run(&["topic", "create", "t", "--partitions", "12"]);
    let (kafka, mut members, mut before) = (Kafka::at(&node), Vec::new(), Vec::<Vec<i32>>::new());
    for count in 1..=4 {
        members.push(Member::new(&format!("m{count}"), &["t"]));
        let mut shares = Vec::new();
        // One round announces the member, the next two revoke and release, and the last hands out.
        for _ in 0..4 {
            shares.clear();
            for member in &mut members {
                shares.push(member.beat(&kafka).await.unwrap());
            }
            assert_eq!(BTreeSet::from_iter(shares.concat()).len(), shares.concat().len(), "{shares:?}");
        }
        assert!(shares.iter().all(|share| share.len() == 12 / count), "{shares:?}");
        assert!(before.iter().zip(&shares).all(|(old, new)| new.iter().all(|it| old.contains(it))), "{shares:?}");
        before = shares;
    }
    let request = message!(ConsumerGroupDescribeRequest { group_ids: vec![name("g")] });
    let group = kafka.ask(1, request, |it| it.groups[0].error_code).await.unwrap().groups.remove(0);
    assert_eq!(
        (group.group_state.as_str(), group.assignor_name.as_str(), group.members.len()),
        ("Stable", "uniform", 4)
    );
    assert_eq!(node.objects(&["group", "show", "g"])[0]["members"].as_array().unwrap().len(), 4);
}

#[tokio::test]
async fn a_subscription_follows_new_topics_and_partitions() {
    let node = Process::start();
    node.run(&["topic", "create", "orders-1"]);
    node.run(&["topic", "create", "old-orders-2"]);
    let (kafka, mut member) = (Kafka::at(&node), Member::new("m", &["later"]));
    for pattern in ["(", "a)|(b"] {
        member.0.subscribed_topic_regex = Some(name(pattern));
        assert_eq!(member.beat(&kafka).await, Err(InvalidRegularExpression));
    }
    member.0.subscribed_topic_regex = Some(name(r"orders-\d"));
    assert_eq!(member.beat(&kafka).await, Ok(vec![0]));
    member.0.subscribed_topic_regex = None;
    for (command, count) in
        [("create later", 2), ("create orders-3", 3), ("alter later --partitions 3", 5), ("delete orders-1", 4)]
    {
        node.say(&format!("topic {command}"));
        member.await_count(&kafka, count).await;
    }
    member.0.server_assignor = Some(name("roundrobin"));
    assert_eq!(member.beat(&kafka).await, Err(UnsupportedAssignor));
}

#[tokio::test]
async fn a_static_member_keeps_its_partitions_and_one_that_will_not_let_go_is_removed() {
    let node = Process::start();
    node.run(&["topic", "create", "t", "--partitions", "2"]);
    let kafka = Kafka::at(&node);
    let named = |id| Member(Member::new(id, &["t"]).0.with_instance_id(Some(name("a"))).with_rebalance_timeout_ms(200));
    let (mut old, mut new) = (named("old"), named("new"));
    assert_eq!(old.beat(&kafka).await, Ok(vec![0, 1]));
    assert_eq!(new.beat(&kafka).await, Err(UnreleasedInstanceId));
    old.clone().leave(&kafka, -2).await;
    assert_eq!((new.beat(&kafka).await, new.0.member_epoch), (Ok(vec![0, 1]), old.0.member_epoch));
    assert_eq!(old.beat(&kafka).await, Err(FencedInstanceId));

    let mut other = Member::new("other", &["t"]);
    other.beat(&kafka).await.unwrap();
    assert_eq!(new.beat(&kafka).await.unwrap().len(), 1);
    other.await_count(&kafka, 2).await;
    assert_eq!(new.beat(&kafka).await, Err(UnknownMemberId));
}

#[tokio::test]
async fn a_classic_group_changes_over_and_back_while_its_member_reads() {
    let node = Process::start();
    node.run(&["topic", "create", "t", "--partitions", "2"]);
    let mut classic = node.spawn(&["consume", "t", "--group", "g", "--follow"]);
    let kafka = Kafka::at(&node);
    let await_state = async |kind: &str, owners: usize| {
        let is_so = async || {
            let listed = kafka.ask(5, ListGroupsRequest::default(), |it| it.error_code).await.unwrap().groups;
            listed.iter().find(|it| it.group_type.as_str() == kind && it.group_state.as_str() == "Stable")?;
            let shown = node.objects(&["group", "show", "g"]).remove(0);
            let names = shown["partitions"].as_array()?.iter().map(|it| it["member"].as_str());
            let names = names.collect::<Option<Vec<_>>>().filter(|names| names.len() == 2)?;
            (BTreeSet::from_iter(names).len() == owners).then_some(())
        };
        eventually("the group has settled", is_so).await
    };
    await_state("classic", 1).await;
    let mut member = Member::new("new", &["t"]);
    member.await_count(&kafka, 1).await;
    await_state("consumer", 2).await;
    member.leave(&kafka, -1).await;
    await_state("classic", 1).await;
    let _ = (classic.kill(), classic.wait());
}

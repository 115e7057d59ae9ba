//! The consumer group protocol: joining a generation, assigning partitions, and sending heartbeats.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use logmill_types::groups::consumer::{self, Assignment};
use logmill_types::groups::{Join, JoinResult, Joined, MemberMetadata, Membership, Subscriber, Sync};
use logmill_types::time::Millis;
use logmill_types::{Error, ErrorCode, ErrorKind, Result};
use logmill_wire::{Coordination, Reply};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::Client;
use crate::consumer::TOPIC_INTERVAL;
use crate::consumer::subscription::Shared;
use crate::link::Link;
use crate::stream::unexpected;

/// The assignor. Kafka clients offer this one by default.
const PROTOCOL: &str = "range";

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const SESSION_TIMEOUT: Millis = 10_000;

/// How long a rebalance waits for a member that is busy between two calls.
const REBALANCE_TIMEOUT: Millis = 300_000;

/// The number of partitions of each topic.
type Counts = BTreeMap<String, u32>;

/// A consumer's membership in one generation of its group.
pub(super) struct Tenure {
    pub by: Membership,
    pub assignment: Assignment,
    /// Cancelled when the member should rejoin.
    pub ending: CancellationToken,
    _heartbeats: AbortOnDropHandle<()>,
}

/// Joins the group. `member` keeps the id that the coordinator assigns, even if the call fails or is cancelled.
pub(super) async fn join(shared: &Arc<Shared>, group: &str, topics: &[String], member: &mut String) -> Result<Tenure> {
    loop {
        match try_join(shared, group, topics, member).await {
            Ok(Some(tenure)) => return Ok(tenure),
            Ok(None) => {}
            Err(error) if error.code() == Some(ErrorCode::UnknownMember) => member.clear(),
            Err(error) if error.kind() == ErrorKind::Fenced => {}
            Err(error) => return Err(error),
        }
    }
}

/// Sends a call that blocks on the other members. It keeps waiting as long as the coordinator answers other calls.
async fn wait_for(link: &Link, group: &str, call: Coordination) -> Result<Reply> {
    loop {
        match link.coordinate(call.clone()).await {
            Err(error) if error.kind() == ErrorKind::UnknownOutcome => {
                link.coordinate(Coordination::Offsets { group: group.to_owned() }).await?;
            }
            answer => return answer,
        }
    }
}

async fn try_join(shared: &Arc<Shared>, group: &str, topics: &[String], member: &mut String) -> Result<Option<Tenure>> {
    let profile = MemberMetadata {
        id: member.clone(),
        client: "logmill".to_owned(),
        session_timeout: SESSION_TIMEOUT,
        rebalance_timeout: REBALANCE_TIMEOUT,
        protocols: vec![(PROTOCOL.to_owned(), consumer::encode_subscription(topics))],
        ..MemberMetadata::default()
    };
    let (link, protocol_type) = (&shared.link, consumer::PROTOCOL_TYPE.to_owned());
    let join =
        Join { group: group.to_owned(), protocol_type, profile, takes_id_first: true, can_skip_assignment: false };
    let Joined { generation, subscribers, .. } = match wait_for(link, group, Coordination::Join(join)).await? {
        Reply::JoinResult(JoinResult::Joined(joined)) => joined,
        Reply::JoinResult(JoinResult::Named(id)) => {
            *member = id;
            return Ok(None);
        }
        other => return Err(unexpected(&other)),
    };

    let read = |it: Subscriber| (it.member, consumer::decode_subscription(&it.subscription).unwrap_or_default());
    let subscriptions: BTreeMap<_, _> = subscribers.into_iter().map(read).collect();
    let counts = count_partitions(&link.client, subscriptions.values().flatten().cloned().collect()).await?;
    let assignments =
        assign(&subscriptions, &counts).into_iter().map(|(id, own)| (id, consumer::encode_assignment(&own)));
    let by = Membership { group: group.to_owned(), member: member.clone(), instance: None, generation };
    let sync = Sync { by: by.clone(), assignments: assignments.collect() };
    let assignment = match wait_for(link, group, Coordination::Sync(sync)).await? {
        Reply::Assigned(assigned) => consumer::decode_assignment(&assigned.assignment),
        other => return Err(unexpected(&other)),
    };
    let assignment = assignment.ok_or_else(|| Error::invalid("the group's leader has sent a malformed assignment"))?;
    let ending = CancellationToken::new();
    let beating = tokio::spawn(keep_alive(shared.clone(), by.clone(), counts, ending.clone()));
    Ok(Some(Tenure { by, assignment, ending, _heartbeats: AbortOnDropHandle::new(beating) }))
}

/// Looks up each topic's partition count. A topic that does not exist has zero.
async fn count_partitions(client: &Client, topics: Vec<String>) -> Result<Counts> {
    let mut counts: Counts = topics.into_iter().map(|topic| (topic, 0)).collect();
    for (topic, count) in &mut counts {
        match client.find_topic(topic).await {
            Ok(found) => *count = found.partitions.len() as u32,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(counts)
}

/// Range assignment: a topic's members, in id order, get consecutive partitions. Any remainder goes to the first ones.
fn assign(subscriptions: &BTreeMap<String, Vec<String>>, counts: &Counts) -> BTreeMap<String, Assignment> {
    let mut assignments = BTreeMap::<_, Assignment>::new();
    for (topic, count) in counts {
        let readers: Vec<_> = subscriptions.iter().filter(|(_, topics)| topics.contains(topic)).collect();
        let start = |place: u32| place * (count / readers.len() as u32) + place.min(count % readers.len() as u32);
        for (place, (member, _)) in (0..).zip(&readers) {
            let own = assignments.entry(String::clone(member)).or_default();
            own.insert(topic.clone(), (start(place)..start(place + 1)).collect());
        }
    }
    assignments
}

/// Sends heartbeats, also during a rebalance, so that the member can finish its work and commit before it rejoins.
async fn keep_alive(shared: Arc<Shared>, by: Membership, counts: Counts, ending: CancellationToken) {
    let beating = async {
        loop {
            sleep(HEARTBEAT_INTERVAL).await;
            if shared.link.coordinate(Coordination::Heartbeat(by.clone())).await.is_err() {
                ending.cancel();
            }
        }
    };
    let watching = async {
        let mut ticks = tokio::time::interval_at(Instant::now() + TOPIC_INTERVAL, TOPIC_INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while !counts.is_empty() {
            ticks.tick().await;
            let now = count_partitions(&shared.link.client, counts.keys().cloned().collect()).await;
            if now.is_ok_and(|now| now != counts) {
                return ending.cancel();
            }
        }
    };
    tokio::join!(beating, watching);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_partition_goes_to_one_reader_of_its_topic() {
        let member = |id: &str, topics: &str| (id.to_owned(), topics.split(' ').map(str::to_owned).collect());
        let subscriptions = [member("a", "t"), member("b", "t u"), member("c", "t")].into();
        let assigned = assign(&subscriptions, &[("t".to_owned(), 5), ("u".to_owned(), 2)].into());
        assert_eq!(
            format!("{assigned:?}"),
            r#"{"a": {"t": [0, 1]}, "b": {"t": [2, 3], "u": [0, 1]}, "c": {"t": [4]}}"#
        );
    }
}

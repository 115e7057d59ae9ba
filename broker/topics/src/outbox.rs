//! Delivers a shard's outbox to the other shards while this node leads it. Delivery never waits for a job's task.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use logmill_cluster::network::TrafficClass;
use logmill_cluster::{Cluster, Group, LeaderRpc, Leadership, Propose, RETRY_PAUSE, RpcService};
use logmill_shard::commands::{Delivery, OutboxMessage};
use logmill_shard::{Command, Outcome};
use logmill_types::{Error, ErrorKind, Result, ShardId};
use serde::{Deserialize, Serialize};

use crate::Admission;
use crate::admission::DISK_RECHECK;
use crate::errors::{done, unexpected};

/// The size of one delivery: large enough to amortize two commits, small enough not to delay the receiver's writes.
const DELIVERY_BYTES: usize = 4 << 20;

/// After this long, a client is told to retry. It is shorter than the time for which a `LeaderRpc` is retried.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(2);

/// Waits until `receivers` have committed every message that is now in the outbox for them.
pub async fn await_delivery(leadership: &Leadership, receivers: BTreeSet<ShardId>) -> Result<()> {
    let (shard, mut applied) = (leadership.shard(), leadership.shard().watch_applied());
    let ends: Vec<_> = receivers.into_iter().map(|receiver| (receiver, shard.outbox(receiver).end)).collect();
    while ends.iter().any(|(receiver, end)| shard.outbox(*receiver).first < *end) {
        applied.changed().await.map_err(|_| undelivered())?;
    }
    Ok(())
}

/// Like `await_delivery`, but fails with an unknown outcome after `DELIVERY_TIMEOUT`.
pub async fn delivered(leadership: &Leadership, receivers: BTreeSet<ShardId>) -> Result<()> {
    tokio::time::timeout(DELIVERY_TIMEOUT, await_delivery(leadership, receivers)).await.map_err(|_| undelivered())?
}

fn undelivered() -> Error {
    Error::new(ErrorKind::UnknownOutcome, "it has yet to reach every shard that it writes to")
}

/// Delivers outbox messages to a shard. The reply is the number of the next message that the receiver expects.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Deliver(Delivery);

impl LeaderRpc for Deliver {
    type Answer = u64;
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(mut self, service: &Outbox, leadership: &Leadership) -> Result<u64> {
        let first_records = self.0.messages.iter().position(|message| matches!(message, OutboxMessage::Records { .. }));
        // Even with a full disk, accept the transaction markers that precede the first records.
        match first_records.map(|at| (at, service.admission.check_disks(leadership.shard().id()))) {
            Some((0, Err(full))) => return Err(full),
            Some((at, Err(_))) => self.0.messages.truncate(at),
            _ => {}
        }
        match service.admission.propose(leadership, Command::Deliver(self.0)).await? {
            Outcome::Delivered(position) => Ok(position),
            other => Err(unexpected(other)),
        }
    }
}

/// Carries records and transaction markers from one shard to another.
pub struct Outbox {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) admission: Arc<Admission>,
}

logmill_cluster::rpc_service!(Outbox: Deliver);

impl Outbox {
    pub(crate) async fn deliver_outbox(self: Arc<Self>, sender: Arc<Group>) -> Result<()> {
        loop {
            let leadership = sender.leading().await;
            let receivers = self.cluster.all_shards().into_iter().filter(|receiver| *receiver != sender.id());
            let deliveries: Vec<_> = receivers.map(|receiver| self.deliver(&leadership, receiver)).collect();
            match leadership.during(try_join_all(deliveries)).await {
                Err(error) if error.is_retriable() => {}
                ended => return ended.map(drop),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Keeps delivering to one receiver. After a failure the messages are resent, and the receiver skips duplicates.
    async fn deliver(&self, leadership: &Leadership, receiver: ShardId) -> Result<()> {
        let mut outbox = leadership.shard().watch_outbox();
        loop {
            outbox.mark_unchanged();
            let next = leadership.shard().next_delivery(receiver, DELIVERY_BYTES);
            let Some(delivery) = next.map_err(|error| leadership.unreadable(error))? else {
                let Ok(()) = outbox.changed().await else { return Ok(()) };
                continue;
            };
            let (sender, first) = (delivery.sender, delivery.first);
            match self.ask_until_answered(receiver, Deliver(delivery)).await {
                Ok(position) if position < first => {
                    tracing::warn!("shard {receiver} lost records from shard {sender} in a recovery");
                    let skip = Command::SkipDeliveries { sender, position: first };
                    self.cluster.ask_until_answered(receiver, Propose(skip)).await?;
                }
                Ok(position) => drop(leadership.propose(Command::ReleaseOutbox { receiver, position }).await?),
                Err(error) if error.kind() == ErrorKind::DiskFull => tokio::time::sleep(DISK_RECHECK).await,
                Err(error) => return Err(error),
            }
            tokio::task::yield_now().await;
        }
    }

    /// Recovers the cluster without the nodes that are down, and returns a description of each step taken.
    pub async fn recover(&self) -> Result<Vec<String>> {
        let steps = self.cluster.recover().await?;
        // A sender that lost entries would reuse message numbers, and its new messages would look like duplicates.
        let align = |sender, receiver| async move {
            let position =
                self.ask_until_answered(receiver, Deliver(Delivery { sender, first: 0, messages: Vec::new() })).await?;
            self.cluster.ask_until_answered(sender, Propose(Command::ReleaseOutbox { receiver, position })).await
        };
        let mut shards = self.cluster.all_shards();
        shards.retain(|shard| self.cluster.view().leader(*shard).is_some());
        for &sender in &shards {
            let receivers = shards.iter().copied().filter(|receiver| *receiver != sender);
            try_join_all(receivers.map(|receiver| align(sender, receiver)).collect::<Vec<_>>()).await?;
        }
        Ok(steps)
    }
}

/// Proposes a command that sends records to `receivers`, and waits until they have them.
///
/// If `queue_bytes` or more are still waiting for them, it first lets those be delivered.
pub(crate) async fn propose(
    admission: &Admission,
    leadership: &Leadership,
    command: Command,
    receivers: BTreeSet<ShardId>,
    queue_bytes: u64,
) -> Result<()> {
    if !receivers.is_empty() {
        receivers.iter().chain([&leadership.shard().id()]).try_for_each(|shard| admission.check_disks(*shard))?;
    }
    if leadership.shard().outbox_backlog(&Vec::from_iter(receivers.iter().copied())) >= queue_bytes {
        delivered(leadership, receivers.clone()).await?;
    }
    done(admission.propose(leadership, command).await?)?;
    delivered(leadership, receivers).await
}

//! Pushes a shard's outbox to the other shards, for as long as this node leads it. It never waits for a task.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use logmill_cluster::network::Lane;
use logmill_cluster::{Group, Lead};
use logmill_proto::{Error, ErrorKind, Result, ShardId};
use logmill_shard::commands::{Delivery, OutboxMessage};
use logmill_shard::{Command, Outcome};
use serde::{Deserialize, Serialize};

use crate::admission::DISK_RECHECK;
use crate::questions::{Propose, Question, RETRY_PAUSE};
use crate::{Service, unexpected};

/// Large enough to hide the cost of two commits, small enough not to delay the receiver's other writes.
const DELIVERY_BYTES: usize = 4 << 20;

/// After this long a client is told to ask again. It is less than the time for which a question is repeated.
const DELIVERY_PATIENCE: Duration = Duration::from_secs(2);

/// Waits until `receivers` have committed all that is now in their outboxes.
pub(crate) async fn await_delivery(lead: &Lead, receivers: BTreeSet<ShardId>) -> Result<()> {
    let (shard, mut applied) = (lead.shard(), lead.shard().watch_applied());
    let ends: Vec<_> = receivers.into_iter().map(|receiver| (receiver, shard.outbox(receiver).end)).collect();
    while ends.iter().any(|(receiver, end)| shard.outbox(*receiver).first < *end) {
        applied.changed().await.map_err(|_| undelivered())?;
    }
    Ok(())
}

/// Likewise, for as long as a client can be kept waiting.
pub(crate) async fn delivered(lead: &Lead, receivers: BTreeSet<ShardId>) -> Result<()> {
    tokio::time::timeout(DELIVERY_PATIENCE, await_delivery(lead, receivers)).await.map_err(|_| undelivered())?
}

fn undelivered() -> Error {
    Error::new(ErrorKind::UnknownOutcome, "it has yet to reach every shard that it writes to")
}

/// The answer is the number of the next message that the receiver expects.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Deliver(Delivery);

impl Question for Deliver {
    type Answer = u64;
    const LANE: Lane = Lane::Bulk;

    async fn answer(mut self, service: &Service, lead: &Lead) -> Result<u64> {
        let first_records = self.0.messages.iter().position(|message| matches!(message, OutboxMessage::Records { .. }));
        // A full disk still takes the markers that come before any records.
        match first_records.map(|at| (at, service.check_disks(lead.shard().id()))) {
            Some((0, Err(full))) => return Err(full),
            Some((at, Err(_))) => self.0.messages.truncate(at),
            _ => {}
        }
        match service.propose_admitted(lead, Command::Deliver(self.0)).await? {
            Outcome::Delivered(position) => Ok(position),
            other => Err(unexpected(other)),
        }
    }
}

impl Service {
    pub(crate) async fn deliver_outbox(self: Arc<Self>, sender: Arc<Group>) -> Result<()> {
        loop {
            let lead = sender.leading().await;
            let receivers = self.all_shards().into_iter().filter(|receiver| *receiver != sender.id());
            let deliveries: Vec<_> = receivers.map(|receiver| self.deliver(&lead, receiver)).collect();
            match lead.during(try_join_all(deliveries)).await {
                Err(error) if error.is_retriable() => {}
                ended => return ended.map(drop),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// After any failure the same messages are sent again, and the receiver skips those that it has.
    async fn deliver(&self, lead: &Lead, receiver: ShardId) -> Result<()> {
        let mut outbox = lead.shard().watch_outbox();
        loop {
            outbox.mark_unchanged();
            let next = lead.shard().next_delivery(receiver, DELIVERY_BYTES);
            let Some(delivery) = next.map_err(|error| lead.unreadable(error))? else {
                let Ok(()) = outbox.changed().await else { return Ok(()) };
                continue;
            };
            let (sender, first) = (delivery.sender, delivery.first);
            match self.insist(receiver, Deliver(delivery)).await {
                Ok(position) if position < first => {
                    tracing::warn!("shard {receiver} lost records from shard {sender} in a recovery");
                    self.insist(receiver, Propose(Command::SkipDeliveries { sender, position: first })).await?;
                }
                Ok(position) => drop(lead.propose(Command::ReleaseOutbox { receiver, position }).await?),
                Err(error) if error.kind() == ErrorKind::DiskFull => tokio::time::sleep(DISK_RECHECK).await,
                Err(error) => return Err(error),
            }
            tokio::task::yield_now().await;
        }
    }

    /// Goes on without the nodes that are down, and returns what was done.
    pub async fn recover(&self) -> Result<Vec<String>> {
        let steps = self.cluster.recover().await?;
        // A sender that has lost entries would use numbers again, and its new messages pass for old ones.
        let align = |sender, receiver| async move {
            let position = self.insist(receiver, Deliver(Delivery { sender, first: 0, messages: Vec::new() })).await?;
            self.insist(sender, Propose(Command::ReleaseOutbox { receiver, position })).await
        };
        let mut shards = self.all_shards();
        shards.retain(|shard| self.cluster.view().leader(*shard).is_some());
        for &sender in &shards {
            let receivers = shards.iter().copied().filter(|receiver| *receiver != sender);
            try_join_all(receivers.map(|receiver| align(sender, receiver)).collect::<Vec<_>>()).await?;
        }
        Ok(steps)
    }
}

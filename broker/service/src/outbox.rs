//! Pushes a shard's outbox to the other shards. It never waits for a task.

use std::sync::Arc;

use futures::future::try_join_all;
use logmill_cluster::{Cluster, Group};
use logmill_proto::Result;
use logmill_shard::{Command, Outcome};

/// Large enough to hide the cost of two commits, small enough not to delay the receiver's other writes.
const DELIVERY_BYTES: usize = 4 << 20;

pub(crate) async fn run(cluster: Arc<Cluster>, sender: Arc<Group>) -> Result<()> {
    let receivers = cluster.groups().iter().filter(|group| !Arc::ptr_eq(group, &sender));
    try_join_all(receivers.map(|receiver| deliver(&sender, receiver))).await.map(drop)
}

async fn deliver(sender: &Group, receiver: &Group) -> Result<()> {
    let (mut outbox, to) = (sender.shard().watch_outbox(), receiver.shard().id());
    loop {
        sender.leading().await;
        outbox.mark_unchanged();
        let Some(delivery) = sender.shard().next_delivery(to, DELIVERY_BYTES)? else {
            let Ok(()) = outbox.changed().await else { return Ok(()) };
            continue;
        };
        receiver.leading().await;
        // After any failure the same messages are sent again, and the receiver skips those that it has.
        if let Ok(Outcome::Delivered(position)) = receiver.propose(Command::Deliver(delivery)).await {
            let _ = sender.propose(Command::ReleaseOutbox { receiver: to, position }).await;
        }
        tokio::task::yield_now().await;
    }
}

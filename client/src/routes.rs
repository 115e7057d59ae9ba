//! Follows which node leads each shard, through any node that answers and has a quorum.

use std::convert::Infallible;
use std::time::Duration;

use logmill_types::routes::Routes;
use logmill_types::{Error, NodeId, Result, ShardId};
use logmill_wire::{Reply, Request};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::Client;
use crate::stream::{Stream, connect, unexpected};

/// Shorter than an election, so that a live node is being watched by the time there is a new leader.
const SILENCE: Duration = Duration::from_millis(700);

const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Each wrong password is a line in the audit topic.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Known {
    routes: Option<Routes>,
    /// Why there are no routes yet.
    failure: Option<Error>,
}

impl Known {
    /// Where a request for `shard` goes. Without a leader that is the watched node, which can say what is wrong.
    pub fn node_for(&self, shard: Option<ShardId>) -> Option<NodeId> {
        let routes = self.routes.as_ref()?;
        Some(shard.and_then(|shard| *routes.leaders.get(shard.0 as usize)?).unwrap_or(routes.node))
    }

    /// `None` until a node has answered or failed to.
    pub fn address_for(&self, shard: Option<ShardId>) -> Option<Result<(NodeId, String)>> {
        let Some(node) = self.node_for(shard) else { return self.failure.clone().map(Err) };
        let found = self.routes.iter().flat_map(|routes| &routes.addresses).find(|(id, _)| *id == node);
        Some(found.cloned().ok_or_else(|| Error::unavailable(format!("the address of node {node} is not known yet"))))
    }
}

pub(crate) async fn follow(client: Client, known: watch::Sender<Known>) {
    let mut failures = 0;
    loop {
        let address = client.servers.next_address();
        // If every node seems silent, it may be the network that is slow.
        let retry_policy = SILENCE * (1 + failures / client.servers.count() as u32).min(4);
        failures += 1;
        let Err(error) = watch_node(&client, &address, retry_policy, &known, &mut failures).await;
        let pause = if error.is_retriable() { RETRY_PAUSE } else { PAUSE_AFTER_REFUSAL };
        known.send_if_modified(|known| known.routes.is_none() && known.failure.replace(error).is_none());
        sleep(pause).await;
    }
}

/// Ends when another node should be asked.
async fn watch_node(
    client: &Client,
    address: &str,
    retry_policy: Duration,
    known: &watch::Sender<Known>,
    failures: &mut u32,
) -> Result<Infallible> {
    let silent = |_| Error::unavailable(format!("cannot reach {address} over UDP: nothing answers"));
    let limit = || if client.servers.count() > 1 { retry_policy } else { Duration::MAX };
    // A connection of its own, which records that nobody is reading cannot fill.
    let opening = async { Stream::open(&connect(client, address).await?).await };
    let mut stream = timeout(limit(), opening).await.map_err(silent)??;
    stream.send(logmill_wire::encode_frame(&Request::WatchRoutes).into()).await.map_err(Error::without_effect)?;
    let mut whole_at = Instant::now();
    loop {
        let mut routes =
            match timeout(limit(), stream.receive()).await.map_err(silent)?.map_err(Error::without_effect)? {
                Reply::Routes(routes) => routes,
                other => return Err(unexpected(&other)),
            };
        *failures = 0;
        if routes.leaders.iter().all(Option::is_some) {
            whole_at = Instant::now();
        }
        client.servers.learn(routes.addresses.iter().map(|(_, address)| address));
        // This address is known to work, whatever the node calls itself.
        routes.addresses.iter_mut().filter(|(id, _)| *id == routes.node).for_each(|(_, own)| address.clone_into(own));
        known.send_if_modified(|known| known.routes.replace(routes.clone()) != Some(routes));
        if whole_at.elapsed() > limit() {
            return Err(Error::unavailable(format!("{address} may be cut off from the other nodes")));
        }
    }
}

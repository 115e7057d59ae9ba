//! Tracks which node leads each shard, by watching any node that answers and has a quorum.

use std::convert::Infallible;
use std::time::Duration;

use logmill_types::routes::Routes;
use logmill_types::{Error, NodeId, Result, ShardId};
use logmill_wire::{Reply, Request};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::Client;
use crate::stream::{Stream, connect, unexpected};

/// How long a watched node may be silent. It is shorter than an election, so the client sees a new leader promptly.
const SILENCE: Duration = Duration::from_millis(700);

const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// The pause after a refused login is long because each wrong password adds a record to the audit topic.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Known {
    routes: Option<Routes>,
    /// Why there are no routes yet.
    failure: Option<Error>,
}

impl Known {
    /// The node to ask about `shard`. If it has no leader, this is the watched node, which can say what is wrong.
    pub fn node_for(&self, shard: Option<ShardId>) -> Option<NodeId> {
        let routes = self.routes.as_ref()?;
        Some(shard.and_then(|shard| *routes.leaders.get(shard.0 as usize)?).unwrap_or(routes.node))
    }

    /// The node and address for `shard`, or `None` until some node has answered or failed.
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
        let silence_timeout = SILENCE * (1 + failures / client.servers.count() as u32).min(4);
        failures += 1;
        let Err(error) = watch_node(&client, &address, silence_timeout, &known, &mut failures).await;
        let pause = if error.is_retriable() { RETRY_PAUSE } else { PAUSE_AFTER_REFUSAL };
        known.send_if_modified(|known| known.routes.is_none() && known.failure.replace(error).is_none());
        sleep(pause).await;
    }
}

/// Streams routes from one node, and returns when another node should be asked.
async fn watch_node(
    client: &Client,
    address: &str,
    silence_timeout: Duration,
    known: &watch::Sender<Known>,
    failures: &mut u32,
) -> Result<Infallible> {
    let silent = |_| Error::unavailable(format!("cannot reach {address} over UDP: nothing answers"));
    let limit = || if client.servers.count() > 1 { silence_timeout } else { Duration::MAX };
    // Use a separate connection, which unread records cannot block through flow control.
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

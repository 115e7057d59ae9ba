//! Routes a producer's or consumer's requests to shard leaders, over one lazily opened QUIC connection per node.

use futures::{FutureExt, TryFutureExt};
use logmill_types::{Error, Result, ShardId};
use logmill_wire::{ConnectionCache, Coordination, Reply, Request};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::Client;
use crate::retry::RetryPolicy;
use crate::routes::{self, Known};
use crate::stream::{Stream, connect};

pub(crate) struct Link {
    pub client: Client,
    routes: watch::Receiver<Known>,
    connections: ConnectionCache<String>,
    _following: AbortOnDropHandle<()>,
}

impl Link {
    pub fn new(client: Client) -> Self {
        let (known, routes) = watch::channel(Known::default());
        let following = AbortOnDropHandle::new(tokio::spawn(routes::follow(client.clone(), known)));
        Self { client, routes, connections: Default::default(), _following: following }
    }

    /// Opens a stream to the leader of `shard`, or to any node for `None`. The stream fails when the leader changes.
    pub async fn open(&self, shard: Option<ShardId>) -> Result<Stream> {
        let (mut routes, mut target) = (self.routes.clone(), None);
        let _ = routes.wait_for(|known| known.address_for(shard).map(|found| target = Some(found)).is_some()).await;
        let (node, address) = target.ok_or_else(|| Error::internal("the runtime that made this has stopped"))??;
        let mut moved = async move { drop(routes.wait_for(|known| known.node_for(shard) != Some(node)).await) }.boxed();
        let connecting = connect(&self.client, &address).map_ok(|connection| (connection, ()));
        tokio::select! {
            biased;
            stream = async { Stream::open(&self.connections.get(address.clone(), connecting).await?).await } => Ok(stream?.until(moved)),
            () = &mut moved => Err(Error::unavailable(format!("cannot reach {address} over UDP"))),
        }
    }

    /// Backs off before a retry, ending the pause early if a leader changes. Fails if there is to be no retry.
    pub async fn after_failure(&self, retry_policy: &mut RetryPolicy, cause: Error) -> Result<()> {
        let mut routes = self.routes.clone();
        routes.mark_unchanged();
        retry_policy.after_failure(cause, routes.changed().map(drop)).await
    }

    /// Sends an idempotent request, retrying until it is answered.
    pub async fn ask(&self, shard: Option<ShardId>, request: &Request) -> Result<Reply> {
        let mut retry_policy = self.client.retry_policy();
        loop {
            let attempt = async {
                let mut stream = self.open(shard).await?;
                stream.send(logmill_wire::encode_frame(request).into()).await?;
                stream.receive().await
            };
            match retry_policy.within(attempt).await {
                Ok(reply) => return Ok(reply),
                Err(error) => self.after_failure(&mut retry_policy, error).await?,
            }
        }
    }

    /// Like `ask`, for a call to a group or transaction coordinator.
    pub async fn coordinate(&self, call: Coordination) -> Result<Reply> {
        self.ask(None, &Request::Coordinate(Box::new(call))).await
    }
}

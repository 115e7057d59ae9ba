//! A producer's or a consumer's way to each shard's leader: one QUIC connection for each node, made when it is needed.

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

    /// A stream to the leader of `shard`, which fails once that changes. `None` is for any node.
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

    /// Pauses before another try, but only until a leader changes. It fails if there is to be no other try.
    pub async fn after_failure(&self, retry_policy: &mut RetryPolicy, cause: Error) -> Result<()> {
        let mut routes = self.routes.clone();
        routes.mark_unchanged();
        retry_policy.after_failure(cause, routes.changed().map(drop)).await
    }

    /// Sends a request that is harmless to repeat, until it is answered.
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

    /// Likewise, to the coordinator of a group or a transaction.
    pub async fn coordinate(&self, call: Coordination) -> Result<Reply> {
        self.ask(None, &Request::Coordinate(Box::new(call))).await
    }
}

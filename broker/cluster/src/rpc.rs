//! Calls to the leader of a shard. The same code answers, whether the leader is this node or another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, TryFutureExt};
use logmill_shard::{Command, Outcome};
use logmill_types::codec::{self, decode_message};
use logmill_types::{Error, PartitionId, Result, ShardId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::network::TrafficClass;
use crate::protocol::Call;
use crate::purge::LastApplied;
use crate::{Cluster, IncomingRpc, Leader, Leadership};

pub const RETRY_PAUSE: Duration = Duration::from_millis(25);

/// A request that a shard's leader answers. It must be harmless to repeat.
pub trait LeaderRpc: RpcName + Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    type Answer: Serialize + DeserializeOwned + Send + 'static;
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Control;

    fn answer(
        self,
        service: &Self::Service,
        leadership: &Leadership,
    ) -> impl Future<Output = Result<Self::Answer>> + Send;
}

/// The name under which a request travels, and the service that answers it. [`rpc_service!`] implements this.
pub trait RpcName {
    const NAME: &str;
    type Service: RpcService;
}

/// A part of the broker that has requests of its own. Every node runs one instance of it.
pub trait RpcService: Send + Sync + Sized + 'static {
    fn cluster(&self) -> &Cluster;

    /// Registers this service's request types with `server`.
    fn register(self: &Arc<Self>, server: &mut RpcServer);

    /// Asks the shard's leader. It fails once the shard has gone some seconds without a leader that answers.
    fn ask<R: LeaderRpc<Service = Self>>(&self, shard: ShardId, request: R) -> BoxFuture<'_, Result<R::Answer>> {
        self.cluster().with_leader(shard, move |leader| {
            let request = request.clone();
            async move {
                let node = match leader {
                    Leader::Here(leadership) => return request.answer(self, &leadership).await,
                    Leader::Elsewhere(node) => node,
                };
                let call = Call::Rpc { shard, name: R::NAME.to_owned(), body: codec::encode(&request).into() };
                let mut pipe = self.cluster().local.peers.open(node, R::TRAFFIC_CLASS, call).await?;
                pipe.receiver.reply().await
            }
        })
    }

    /// Asks the shard's leader, and tries again for as long as it takes.
    fn ask_until_answered<R: LeaderRpc<Service = Self>>(
        &self,
        shard: ShardId,
        request: R,
    ) -> BoxFuture<'_, Result<R::Answer>> {
        retry_until_done(move || self.ask(shard, request.clone())).boxed()
    }

    /// Asks the leader of a partition's shard. If the topic is deleted meanwhile, the error says so.
    fn ask_partition_leader<R: LeaderRpc<Service = Self>>(
        &self,
        partition: PartitionId,
        request: R,
    ) -> BoxFuture<'_, Result<R::Answer>> {
        Box::pin(async move {
            let answer = self.ask(self.cluster().route(partition)?.1, request).await;
            answer.or_else(|error| self.cluster().route(partition).and(Err(error)))
        })
    }

    /// Asks the leader of each of `shards`, and joins the answers in that order.
    fn ask_each<T: Send + 'static, R: LeaderRpc<Service = Self, Answer = Vec<T>>>(
        &self,
        shards: Vec<ShardId>,
        request: R,
    ) -> BoxFuture<'_, Result<Vec<T>>> {
        let asking: Vec<_> = shards.into_iter().map(|shard| self.ask(shard, request.clone())).collect();
        try_join_all(asking).map_ok(|answers| answers.into_iter().flatten().collect()).boxed()
    }
}

/// Makes a struct that has a `cluster` field the service that answers the listed requests.
#[macro_export]
macro_rules! rpc_service {
    ($service:ty: $($request:ident),*) => {
        $(impl $crate::RpcName for $request {
            const NAME: &str = stringify!($request);
            type Service = $service;
        })*

        impl $crate::RpcService for $service {
            fn cluster(&self) -> &$crate::Cluster {
                &self.cluster
            }

            fn register(self: &std::sync::Arc<Self>, server: &mut $crate::RpcServer) {
                $(server.add::<$request>(self.clone());)*
            }
        }
    };
}

/// A request to commit a small command. It bypasses the limits on memory and disk.
#[derive(Clone, Serialize, Deserialize)]
pub struct Propose(pub Command);

impl RpcName for Propose {
    const NAME: &str = "Propose";
    type Service = Cluster;
}

impl LeaderRpc for Propose {
    type Answer = Outcome;

    async fn answer(self, _: &Cluster, leadership: &Leadership) -> Result<Outcome> {
        leadership.propose(self.0).await
    }
}

impl RpcService for Cluster {
    fn cluster(&self) -> &Cluster {
        self
    }

    fn register(self: &Arc<Self>, server: &mut RpcServer) {
        server.add::<Propose>(self.clone());
        server.add::<LastApplied>(self.clone());
    }
}

type Handler = Box<dyn Fn(IncomingRpc) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// Dispatches other nodes' requests to the registered services. Requests wait until the server is started.
pub struct RpcServer {
    incoming: mpsc::Receiver<IncomingRpc>,
    handlers: BTreeMap<&'static str, Handler>,
}

impl RpcServer {
    /// `incoming` comes from [`Cluster::open`].
    pub fn new(incoming: mpsc::Receiver<IncomingRpc>) -> Self {
        Self { incoming, handlers: BTreeMap::new() }
    }

    pub fn add<R: LeaderRpc>(&mut self, service: Arc<R::Service>) {
        let handler = Box::new(move |rpc| reply::<R>(service.clone(), rpc).boxed());
        assert!(self.handlers.insert(R::NAME, handler).is_none(), "two requests have the name {}", R::NAME);
    }

    /// Answers requests until the cluster closes.
    pub fn start(mut self, cluster: &Arc<Cluster>) {
        cluster.register(&mut self);
        let lifecycle = cluster.lifecycle().clone();
        cluster.lifecycle().spawn_endless("answering for shards", async move {
            while let Some(rpc) = self.incoming.recv().await {
                // An unknown request's pipe is dropped, and its caller sees a broken connection.
                if let Some(handler) = self.handlers.get(rpc.name.as_str()) {
                    lifecycle.spawn(handler(rpc).map(drop));
                }
            }
        });
    }
}

async fn reply<R: LeaderRpc>(
    service: Arc<R::Service>,
    IncomingRpc { shard, body, mut pipe, .. }: IncomingRpc,
) -> Result<()> {
    let answering = async {
        let (request, leadership) = (decode_message::<R>(&body)?, service.cluster().leadership(shard)?);
        leadership.during(request.answer(&service, &leadership)).await
    };
    let answer: Result<_, Error> = tokio::select! {
        biased;
        answer = answering => answer,
        _caller_has_gone = pipe.receiver.receive_frame() => return Ok(()),
    };
    pipe.sender.send(&answer).await
}

/// Tries again after each retriable error.
pub async fn retry_until_done<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    loop {
        match attempt().await {
            Err(error) if error.is_retriable() => {}
            done => return done,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

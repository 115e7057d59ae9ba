//! Answers the pipes that other nodes open.

use std::sync::Arc;

use bytes::Bytes;
use logmill_proto::nodes::Role;
use logmill_proto::{Error, NodeId, Result, ShardId};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::network::Pipe;
use crate::peers::NEWS_INTERVAL;
use crate::protocol::{Call, Caller, News, Opening};
use crate::{Cluster, Mark};

/// What another node's service asks of a shard's leader. The reply is a `Result`.
pub struct Question {
    pub shard: ShardId,
    pub body: Bytes,
    pub pipe: Pipe,
}

async fn reply<T: Serialize>(mut pipe: Pipe, outcome: Result<T>) -> Result<()> {
    pipe.sender.send(&outcome).await
}

impl Cluster {
    pub(crate) async fn accept_pipes(self: Arc<Self>, mut own_pipes: mpsc::Receiver<Pipe>) -> Result<()> {
        loop {
            let pipe = tokio::select! {
                pipe = self.local.env.network.accept() => pipe,
                Some(pipe) = own_pipes.recv() => pipe,
            };
            let cluster = self.clone();
            // If the pipe itself is what failed, there is nobody to tell.
            self.lifecycle().spawn(async move { drop(cluster.serve(pipe).await) });
        }
    }

    async fn serve(self: Arc<Self>, mut pipe: Pipe) -> Result<()> {
        let (caller, to, call) = match Opening::receive(&mut pipe).await {
            Ok(Opening::Call { caller, to, call }) => (caller, to, call),
            Ok(Opening::Apply(applicant)) => return reply(pipe, self.admit(applicant).await).await,
            Ok(Opening::CheckVersion) => return reply(pipe, Ok(())).await,
            Err(error) => return reply::<()>(pipe, Err(error)).await,
        };
        if let Err(error) = self.check_caller(caller, to) {
            return reply::<()>(pipe, Err(error)).await;
        }
        if let Call::Watch { address } = call {
            return self.tell_news(caller, &address, pipe).await;
        }
        if let Some(why) = self.expulsion(caller) {
            return reply::<()>(pipe, Err(Error::unavailable(why))).await;
        }
        let pipe = self.local.peers.guard(caller.node, pipe);
        match call {
            Call::Watch { .. } => Ok(()),
            Call::Status => reply(pipe, Ok(self.local.peers.own_status())).await,
            Call::Raft { shard, member, call } => match self.group(shard).and_then(|group| group.member(member)) {
                Ok(replica) => replica.serve(call, pipe).await,
                Err(error) => reply::<()>(pipe, Err(error)).await,
            },
            Call::Prepare(shards) => reply(pipe, self.prepare(&shards).await).await,
            Call::Retire { shard, member, as_of, keep_segments } => {
                reply(pipe, self.retire(shard, member, as_of, keep_segments).await).await
            }
            Call::LastEntry(shard) => reply(pipe, self.last_entry(shard)).await,
            Call::Usurp { shard, term } => reply(pipe, self.usurp(shard, term).await).await,
            Call::Catalog { known } => reply(pipe, self.catalog_after(known).await).await,
            Call::ChangeCatalog(request, change) => reply(pipe, self.commit_change(request, *change).await).await,
            Call::Keys(keys) => reply(pipe, self.add_keys(keys)).await,
            Call::Question(shard, body) => {
                self.questions.send(Question { shard, body, pipe }).await.map_err(|_| Error::unavailable("stopping"))
            }
        }
    }

    fn check_caller(&self, caller: Caller, to: NodeId) -> Result<()> {
        if caller.cluster != self.admission.cluster {
            if self.was_just_founded_alone() {
                // Clients that still have its address would take it for the older cluster, and find that empty.
                let directory = &self.local.directory;
                let marked = directory.mark(Mark::OlderCluster).map_err(Error::from);
                self.lifecycle().fail(marked.err().unwrap_or_else(|| directory.founded_by_mistake()));
            }
            return Err(Error::invalid("the node there is in another cluster"));
        }
        if to != self.node() {
            return Err(Error::invalid(format!("the node there is node {}", self.node())));
        }
        Ok(())
    }

    /// Why the caller is no longer in the cluster. A catalog that is behind knows no reason, so it is safe to ask.
    fn expulsion(&self, caller: Caller) -> Option<String> {
        let (row, node) = (self.catalog().catalog.nodes.get(&caller.node)?.clone(), caller.node);
        if row.admitted > caller.admitted {
            return Some(format!("this data directory has been replaced by another as node {node}"));
        }
        (row.admitted == caller.admitted && row.role == Role::Removed)
            .then(|| format!("node {node} has been removed from its cluster"))
    }

    async fn tell_news(&self, caller: Caller, address: &str, mut pipe: Pipe) -> Result<()> {
        let (peers, mut told) = (&self.local.peers, None);
        let mut view = peers.watch();
        loop {
            if let Some(why) = self.expulsion(caller) {
                return reply(pipe, Ok(News::Expelled(why))).await;
            }
            peers.learn(caller.node, address).inspect_err(|fault| self.lifecycle().fail(fault.clone()))?;
            if told.is_none() {
                peers.note_call(caller.node);
            }
            let status = peers.own_status();
            let is_new = told.replace(status.clone()).is_none_or(|told| !Arc::ptr_eq(&told, &status));
            pipe.sender
                .send(&Ok::<_, Error>(News::Alive(peers.clock.reading(), is_new.then(|| status.clone()))))
                .await?;

            let changed = async { view.wait_for(|view| !Arc::ptr_eq(&view.0[&self.node()], &status)).await.map(drop) };
            tokio::select! {
                _ = timeout_at(Instant::now() + NEWS_INTERVAL, changed) => {}
                _ = pipe.receiver.receive_frame() => return Ok(()),
            }
        }
    }
}

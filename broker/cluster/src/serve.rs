//! Answers the pipes that other nodes open.

use std::net::SocketAddr;
use std::sync::Arc;

use logmill_catalog::Change;
use logmill_catalog::nodes::{Node, NodeChange, Role};
use logmill_types::{CatalogVersion, Error, ErrorKind, NodeId, RequestId, Result};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::inline::Priority;
use crate::network::Pipe;
use crate::peers::HEARTBEAT_INTERVAL;
use crate::protocol::{Call, Caller, Heartbeat, JoinRequest, JoinResponse, Opening};
use crate::{Cluster, IncomingRpc, Mark};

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
            self.lifecycle().spawn_inline(Priority::High, async move { drop(cluster.serve(pipe).await) });
        }
    }

    async fn serve(self: Arc<Self>, mut pipe: Pipe) -> Result<()> {
        let (caller, to, call) = match Opening::receive(&mut pipe).await {
            Ok(Opening::Call { caller, to, call }) => (caller, to, call),
            Ok(Opening::Apply(request)) => return reply(pipe, self.admit(request).await).await,
            Ok(Opening::CheckVersion) => return reply(pipe, Ok(())).await,
            Err(error) => return reply::<()>(pipe, Err(error)).await,
        };
        if let Err(error) = self.check_caller(caller, to) {
            return reply::<()>(pipe, Err(error)).await;
        }
        if let Call::Watch { address } = call {
            return self.send_heartbeats(caller, &address, pipe).await;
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
            Call::ForceSoleMember { shard, term } => reply(pipe, self.force_sole_member(shard, term).await).await,
            Call::Catalog { known } => reply(pipe, self.catalog_after(known).await).await,
            Call::ChangeCatalog(request, change) => reply(pipe, self.commit_change(request, *change).await).await,
            Call::Keys(keys) => reply(pipe, self.add_keys(keys)).await,
            Call::Purge(purge) => reply(pipe, Box::pin(self.purge_own_files(purge)).await).await,
            Call::Rpc { shard, name, body } => {
                let rpc = IncomingRpc { shard, name, body, pipe };
                self.rpcs.send(rpc).await.map_err(|_| Error::unavailable("stopping"))
            }
        }
    }

    fn check_caller(&self, caller: Caller, to: NodeId) -> Result<()> {
        if caller.cluster != self.admission.cluster {
            if self.was_just_founded_alone() {
                // Stop, or clients that still have this address would mistake this empty cluster for the older one.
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

    /// Returns why the caller was expelled, if it was. A stale catalog can miss an expulsion, but never invents one.
    fn expulsion(&self, caller: Caller) -> Option<String> {
        let (row, node) = (self.catalog().nodes.get(&caller.node)?.clone(), caller.node);
        if row.admitted > caller.admitted {
            return Some(format!("this data directory has been replaced by another as node {node}"));
        }
        (row.admitted == caller.admitted && row.role == Role::Removed)
            .then(|| format!("node {node} has been removed from its cluster"))
    }

    async fn send_heartbeats(&self, caller: Caller, address: &str, mut pipe: Pipe) -> Result<()> {
        let (peers, mut told) = (&self.local.peers, None);
        let mut view = peers.watch();
        loop {
            if let Some(why) = self.expulsion(caller) {
                return reply(pipe, Ok(Heartbeat::Expelled(why))).await;
            }
            peers.learn(caller.node, address).inspect_err(|fault| self.lifecycle().fail(fault.clone()))?;
            if told.is_none() {
                peers.note_call(caller.node);
            }
            let status = peers.own_status();
            let is_new = told.replace(status.clone()).is_none_or(|told| !Arc::ptr_eq(&told, &status));
            pipe.sender
                .send(&Ok::<_, Error>(Heartbeat::Alive(peers.clock.reading(), is_new.then(|| status.clone()))))
                .await?;

            let changed = async { view.wait_for(|view| !Arc::ptr_eq(&view.0[&self.node()], &status)).await.map(drop) };
            tokio::select! {
                _ = timeout_at(Instant::now() + HEARTBEAT_INTERVAL, changed) => {}
                _ = pipe.receiver.receive_frame() => return Ok(()),
            }
        }
    }

    pub(crate) async fn admit(&self, request: JoinRequest) -> Result<JoinResponse> {
        let JoinRequest { node, shards, cluster, .. } = request;
        let (mut admission, own) = (self.admission.clone(), &self.local.options.address);
        if shards.is_some_and(|shards| shards != admission.shards) {
            let problem = format!("its cluster has {} shards", admission.shards);
            return Err(Error::invalid(problem).with_help("leave out --shards"));
        }
        if cluster.is_some_and(|cluster| cluster != admission.cluster) {
            let problem = format!("it is in cluster {:016x}", admission.cluster);
            return Err(Error::invalid(problem).with_help("check --cluster-id, and --join or --peers"));
        }
        if own.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_unspecified()) {
            return Err(Error::invalid(format!("it gives {own} as its address, at which no other node can reach it"))
                .with_help("restart it with --advertise HOST:PORT"));
        }
        let is_it = |known: &Node| (known.id, known.directory) == (node.id, node.directory);
        admission.admitted = match admission.founders.iter().any(is_it) {
            true => CatalogVersion(0),
            false => match self.admit_to_catalog(node).await {
                Err(error) if error.is_retriable() => return Ok(JoinResponse::Later(error.message().to_owned())),
                admitted => admitted?,
            },
        };
        Ok(JoinResponse::Welcome(admission, self.addresses()))
    }

    async fn admit_to_catalog(&self, node: Node) -> Result<CatalogVersion> {
        let id = node.id;
        if self.view().is_up(id) {
            // At the same address, this is the applicant's previous process, whose exit has not been noticed yet.
            let address = self.addresses().remove(&id).unwrap_or_default();
            let kind = if address == node.address { ErrorKind::Unavailable } else { ErrorKind::Conflict };
            return Err(Error::new(kind, format!("node {id} is up, at {address}"))
                .with_help("choose another --node-id, or stop that node to replace it"));
        }
        self.change_catalog(RequestId::default(), Change::Nodes(NodeChange::Admit(node.clone()))).await?;
        let catalog = self.fresh_catalog_state().await?;
        let row = catalog.catalog.nodes.get(&id).filter(|row| row.directory == node.directory);
        row.map(|row| row.admitted).ok_or_else(|| Error::unavailable(format!("two nodes are joining as node {id}")))
    }
}

//! The catalog: nodes, topics, tables and jobs, as rows in a Raft group of their own.
//!
//! A change is checked against one version, and applied only if that version is still the current one.

mod draft;
mod functions;
mod jobs;
mod nodes;
mod operations;
mod outcomes;
mod placement;
mod replicas;
mod rows;
mod secrets;
mod topics;
mod transfers;
mod users;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use logmill_proto::catalog::{Catalog, Change, Topic};
use logmill_proto::nodes::{Abilities, NodeChange, Role};
use logmill_proto::{CatalogVersion, Error, JobId, RequestId, Result, ShardId, TopicId};
use logmill_shard::{Command, Outcome};
use tokio::sync::watch;

use self::draft::Draft;
use crate::network::Lane;
use crate::protocol::Call;
use crate::{Cluster, Leader, admission};

type Rows = (CatalogVersion, BTreeMap<String, Bytes>);

/// A client retries within seconds, and changes are rare.
const REMEMBERED_REQUESTS: usize = 256;

#[derive(Default)]
pub struct CatalogState {
    pub catalog: Arc<Catalog>,
    pub topics_by_id: HashMap<TopicId, Arc<Topic>>,
    /// The jobs that read each topic which no job writes.
    pub readers_of_sources: HashMap<TopicId, Vec<JobId>>,
    /// Oldest first.
    recent_requests: VecDeque<RequestId>,
}

impl CatalogState {
    pub fn was_done(&self, request: RequestId) -> bool {
        self.recent_requests.contains(&request)
    }
}

impl Cluster {
    /// As this node last heard it.
    pub fn catalog(&self) -> Arc<CatalogState> {
        self.catalog.borrow().clone()
    }

    pub fn watch_catalog(&self) -> watch::Receiver<Arc<CatalogState>> {
        self.catalog.subscribe()
    }

    /// The catalog with every change that was acknowledged before the call, by any node. It needs a quorum.
    pub async fn fresh_catalog(&self) -> Result<Arc<CatalogState>> {
        let known = self.catalog().catalog.version;
        let ask = |leader| async move {
            match leader {
                Leader::Here(_) => self.catalog_after(known).await,
                Leader::Elsewhere(node) => self.local.peers.call(node, Lane::Control, Call::Catalog { known }).await,
            }
        };
        if let Some((version, rows)) = self.with_leader(ShardId::CATALOG, ask).await? {
            self.take_catalog(rows::decode(version, rows)?);
        }
        Ok(self.catalog())
    }

    pub(crate) async fn catalog_after(&self, known: CatalogVersion) -> Result<Option<Rows>> {
        let lead = self.lead(ShardId::CATALOG)?;
        lead.confirm().await?;
        let is_newer = *lead.shard().watch_catalog_version().borrow() > known;
        is_newer.then(|| lead.shard().catalog_rows().map_err(|error| lead.unreadable(error))).transpose()
    }

    fn take_catalog(&self, mut fresh: CatalogState) {
        self.catalog.send_if_modified(|known| {
            let is_newer = known.catalog.version < fresh.catalog.version;
            if is_newer {
                // Tasks hold on to the registry, and must not each have a copy of their own.
                if known.catalog.registry.revision == fresh.catalog.registry.revision {
                    Arc::make_mut(&mut fresh.catalog).registry = known.catalog.registry.clone();
                }
                self.local.peers.clock.set_era(fresh.catalog.clock_corrections.len());
                *known = Arc::new(fresh);
            }
            is_newer
        });
    }

    /// Takes in what this node's own replica has applied.
    pub(crate) fn refresh_catalog(&self) -> Result<()> {
        let Some(replica) = self.catalog_group.replica() else { return Ok(()) };
        if *replica.shard.watch_catalog_version().borrow() > self.catalog().catalog.version {
            match replica.shard.catalog_rows() {
                Ok((version, rows)) => self.take_catalog(rows::decode(version, rows)?),
                Err(error) if self.local.can_repair(&error) => replica.note_unreadable(&error),
                // It is being replaced, by a snapshot or by a new replica.
                Err(error) if error.is_closed() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    pub(crate) async fn follow_catalog(self: Arc<Self>) -> Result<()> {
        let (mut view, mut catalog, peers) = (self.watch_view(), self.watch_catalog(), &self.local.peers);
        catalog.mark_changed();
        loop {
            tokio::select! {
                _ = view.changed() => self.refresh_catalog()?,
                _ = catalog.changed() => {
                    let known = self.addresses();
                    for node in self.catalog().catalog.nodes.values() {
                        match node.role {
                            Role::Removed => peers.forget(node.id)?,
                            _ if !known.contains_key(&node.id) => peers.learn(node.id, &node.address)?,
                            _ => {}
                        }
                    }
                }
            }
        }
    }

    /// Fails if the catalog would refuse the change now.
    pub async fn try_change(&self, change: Change) -> Result<()> {
        self.draft_after(&self.fresh_catalog().await?.catalog).apply(change)
    }

    fn draft_after(&self, catalog: &Catalog) -> Draft {
        Draft::after(catalog, self.groups().len() as u32, self.local.options.max_partitions)
    }

    /// Gives a new catalog its founders, and keeps this node's addresses and rack there.
    pub(crate) async fn keep_registered(self: Arc<Self>) {
        let (mut catalog, me) = (self.watch_catalog(), admission::describe(&self.local.directory, &self.local.options));
        let kafka_address = self.local.options.kafka_address.clone();
        let abilities = Arc::new(Abilities { node: me.id, kafka_address });
        loop {
            let known = catalog.borrow_and_update().catalog.clone();
            let nodes = &known.nodes;
            let change = match nodes.get(&me.id) {
                _ if nodes.is_empty() => Some(NodeChange::Found(self.admission.founders.clone())),
                Some(row) if (&row.address, &row.rack) != (&me.address, &me.rack) => {
                    Some(NodeChange::Describe(me.clone()))
                }
                Some(row) if row.directory == me.directory && known.abilities.get(&me.id) != Some(&abilities) => {
                    Some(NodeChange::Announce(Abilities::clone(&abilities)))
                }
                _ => None,
            };
            if let Some(change) = change
                && self.change_catalog(RequestId::default(), Change::Nodes(change)).await.is_err()
            {
                tokio::time::sleep(Duration::from_millis(100)).await;
            } else {
                let _ = catalog.changed().await;
            }
        }
    }

    /// Commits a change, unless `request` was made before. Returns a version that holds it.
    pub async fn change_catalog(&self, request: RequestId, change: Change) -> Result<CatalogVersion> {
        // Without an id, a retry after a change of leader could be refused for what the first try did.
        let request =
            Some(request).filter(|request| request.0 != 0).unwrap_or_else(|| RequestId((self.env().random)()));
        let send = |leader| {
            let change = change.clone();
            async move {
                let Leader::Elsewhere(node) = leader else { return self.commit_change(request, change).await };
                self.local.peers.call(node, Lane::Control, Call::ChangeCatalog(request, Box::new(change))).await
            }
        };
        self.with_leader(ShardId::CATALOG, send).await?
    }

    /// The inner error is the catalog's own refusal, which no retry of the same change can mend.
    pub(crate) async fn commit_change(&self, request: RequestId, change: Change) -> Result<Result<CatalogVersion>> {
        let _one_at_a_time = self.changing_catalog.lock().await;
        let lead = self.lead(ShardId::CATALOG)?;
        lead.confirm().await?;
        let mut before = self.catalog();
        if before.catalog.version != *lead.shard().watch_catalog_version().borrow() {
            let (version, rows) = lead.shard().catalog_rows().map_err(|error| lead.unreadable(error))?;
            before = Arc::new(rows::decode(version, rows)?);
        }
        if before.was_done(request) {
            return Ok(Ok(before.catalog.version));
        }
        let mut draft = self.draft_after(&before.catalog);
        let changes_nodes = matches!(change, Change::Nodes(_));
        if let Err(refusal) = draft.apply(change) {
            return Ok(Err(refusal));
        }
        let of_nodes = |catalog: &Catalog| (catalog.nodes.clone(), catalog.abilities.clone(), catalog.last_id);
        if changes_nodes && of_nodes(&draft.catalog) == of_nodes(&before.catalog) {
            return Ok(Ok(before.catalog.version));
        }

        let mut requests = before.recent_requests.clone();
        requests.push_back(request);
        requests.drain(..requests.len().saturating_sub(REMEMBERED_REQUESTS));
        let update = rows::difference(&before.catalog, &draft.catalog, requests);
        match lead.propose(Command::UpdateCatalog(update)).await? {
            Outcome::Done => self.refresh_catalog().map(|()| Ok(draft.catalog.version)),
            _ => Err(Error::unavailable("the catalog changed while a change to it was being checked")),
        }
    }
}

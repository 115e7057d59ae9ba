//! The catalog: nodes, topics, tables and jobs, as rows in a Raft group of their own.
//!
//! A change is checked against one version, and applied only if that version is still the current one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use logmill_catalog::nodes::{NodeChange, NodeEndpoints, Role};
use logmill_catalog::{Catalog, CatalogState, Change, Draft, rows};
use logmill_shard::commands::CatalogUpdate;
use logmill_shard::{Command, Outcome};
use logmill_types::registry::Registry;
use logmill_types::{CatalogVersion, Error, RequestId, Result, ShardId};
use tokio::sync::watch;

use crate::protocol::Call;
use crate::{Cluster, Leader, bootstrap};

type Rows = (CatalogVersion, BTreeMap<String, Bytes>);

impl Cluster {
    /// Returns this node's copy of the catalog, which may be out of date.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().catalog.clone()
    }

    /// The catalog with every change that any node acknowledged before the call. It needs a quorum.
    pub async fn fresh_catalog(&self) -> Result<Arc<Catalog>> {
        Ok(self.fresh_catalog_state().await?.catalog.clone())
    }

    /// Returns this node's copy of the schema registry, which may be out of date.
    pub fn registry(&self) -> Arc<Registry> {
        self.catalog().registry.clone()
    }

    /// The schema registry with every edit that was acknowledged before the call.
    pub async fn fresh_registry(&self) -> Result<Arc<Registry>> {
        Ok(self.fresh_catalog().await?.registry.clone())
    }

    /// [`Cluster::catalog`] with its indexes.
    pub fn catalog_state(&self) -> Arc<CatalogState> {
        self.catalog.borrow().clone()
    }

    pub fn watch_catalog(&self) -> watch::Receiver<Arc<CatalogState>> {
        self.catalog.subscribe()
    }

    /// [`Cluster::fresh_catalog`] with its indexes.
    pub async fn fresh_catalog_state(&self) -> Result<Arc<CatalogState>> {
        let known = self.catalog().version;
        let ask = |leader| async move {
            match leader {
                Leader::Here(_) => self.catalog_after(known).await,
                Leader::Elsewhere(node) => self.local.peers.call(node, Call::Catalog { known }).await,
            }
        };
        if let Some((version, rows)) = self.with_leader(ShardId::CATALOG, ask).await? {
            self.take_catalog(rows::decode(version, rows)?);
        }
        Ok(self.catalog_state())
    }

    pub(crate) async fn catalog_after(&self, known: CatalogVersion) -> Result<Option<Rows>> {
        let leadership = self.leadership(ShardId::CATALOG)?;
        leadership.confirm().await?;
        let is_newer = *leadership.shard().watch_catalog_version().borrow() > known;
        is_newer.then(|| leadership.shard().catalog_rows().map_err(|error| leadership.unreadable(error))).transpose()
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

    /// Updates the in-memory catalog from what this node's catalog replica has applied.
    pub(crate) fn refresh_catalog(&self) -> Result<()> {
        let Some(replica) = self.catalog_group.replica() else { return Ok(()) };
        if *replica.shard.watch_catalog_version().borrow() > self.catalog().version {
            match replica.shard.catalog_rows() {
                Ok((version, rows)) => self.take_catalog(rows::decode(version, rows)?),
                Err(error) if self.local.can_repair(&error) => replica.note_unreadable(&error),
                // The replica is being replaced, by a snapshot or by a new replica.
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
                    for node in self.catalog().nodes.values() {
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
        self.draft_after(&*self.fresh_catalog().await?).apply(change)
    }

    fn draft_after(&self, catalog: &Catalog) -> Draft {
        Draft::after(catalog, self.groups().len() as u32, self.local.options.max_partitions)
    }

    /// Records the founders in a new catalog, and keeps this node's addresses and rack up to date in it.
    pub(crate) async fn keep_registered(self: Arc<Self>) {
        let (mut catalog, me) = (self.watch_catalog(), bootstrap::describe(&self.local.directory, &self.local.options));
        let kafka_address = self.local.options.kafka_address.clone();
        let pg_address = self.local.options.pg_address.clone();
        let abilities = Arc::new(NodeEndpoints { node: me.id, kafka_address, pg_address });
        loop {
            let known = catalog.borrow_and_update().catalog.clone();
            let nodes = &known.nodes;
            let change = match nodes.get(&me.id) {
                _ if nodes.is_empty() => Some(NodeChange::Found(self.admission.founders.clone())),
                Some(row) if (&row.address, &row.rack) != (&me.address, &me.rack) => {
                    Some(NodeChange::Describe(me.clone()))
                }
                Some(row) if row.directory == me.directory && known.abilities.get(&me.id) != Some(&abilities) => {
                    Some(NodeChange::Announce(NodeEndpoints::clone(&abilities)))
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

    /// Commits a change, unless `request` was already committed. Returns a catalog version that includes it.
    pub async fn change_catalog(&self, request: RequestId, change: Change) -> Result<CatalogVersion> {
        // Without an id, a retry after a leader change could be refused because the first attempt had succeeded.
        let request =
            Some(request).filter(|request| request.0 != 0).unwrap_or_else(|| RequestId((self.env().random)()));
        let send = |leader| {
            let change = change.clone();
            async move {
                let Leader::Elsewhere(node) = leader else { return self.commit_change(request, change).await };
                self.local.peers.call(node, Call::ChangeCatalog(request, Box::new(change))).await
            }
        };
        self.with_leader(ShardId::CATALOG, send).await?
    }

    /// Commits a change on the leader. The inner error is the catalog's refusal, which a retry cannot fix.
    pub(crate) async fn commit_change(&self, request: RequestId, change: Change) -> Result<Result<CatalogVersion>> {
        let _one_at_a_time = self.changing_catalog.lock().await;
        let leadership = self.leadership(ShardId::CATALOG)?;
        leadership.confirm().await?;
        let mut before = self.catalog_state();
        if before.catalog.version != *leadership.shard().watch_catalog_version().borrow() {
            let (version, rows) = leadership.shard().catalog_rows().map_err(|error| leadership.unreadable(error))?;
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

        let rows = rows::difference(&before, &draft.catalog, request);
        let update = CatalogUpdate { from: before.catalog.version, to: draft.catalog.version, rows };
        match leadership.propose(Command::UpdateCatalog(update)).await? {
            Outcome::Done => self.refresh_catalog().map(|()| Ok(draft.catalog.version)),
            _ => Err(Error::unavailable("the catalog changed while a change to it was being checked")),
        }
    }
}

//! Keeps each keyed table's index on every replica of its partitions, and answers reads from it at the leader.
//!
//! An index follows its partition in the background, a second behind. A read first brings it up to the partition's
//! end, so a read is never stale, and a write never waits for an index.

mod read;
mod update;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use logmill_catalog::{Catalog, Table, Topic};
use logmill_cluster::{Cluster, DiskSpace};
use logmill_engine::tables::{Indexer, TableIndex};
use logmill_shard::{IndexStore, Shard};
use logmill_types::memory::Account;
use logmill_types::names::fold_case;
use logmill_types::{CatalogVersion, PartitionId, Result};
use parking_lot::Mutex;
use tokio::time::Instant;

use self::read::ReadIndex;
use self::update::{Progress, Purpose, ROUND_BYTES, Update};
use crate::Admission;

/// The pause between rounds. A key that changes many times in it is written once.
const PAUSE: Duration = Duration::from_secs(1);

/// After any build, a rebuild that only frees space waits this many times as long as that build took.
const REBUILD_DELAY_FACTOR: u32 = 50;
const MIN_REBUILD_DELAY: Duration = Duration::from_secs(10);

/// The records of a round take several times their size once they are decoded.
const ROUND_MEMORY: usize = 4 * ROUND_BYTES;

/// The indexes that one version of the catalog wants.
#[derive(Default)]
struct Wanted {
    version: CatalogVersion,
    /// Each indexed table, by the `fold_case` of its name.
    tables: BTreeMap<String, WantedIndex>,
}

#[derive(Clone)]
struct WantedIndex {
    table: Arc<Table>,
    topic: Arc<Topic>,
    index: Arc<dyn TableIndex>,
}

pub struct Indexes {
    cluster: Arc<Cluster>,
    admission: Arc<Admission>,
    indexer: Arc<dyn Indexer>,
    memory: Account,
    wanted: Mutex<Arc<Wanted>>,
}

logmill_cluster::rpc_service!(Indexes: ReadIndex);

impl Indexes {
    pub fn new(cluster: Arc<Cluster>, admission: Arc<Admission>, indexer: Arc<dyn Indexer>) -> Self {
        let memory = cluster.env().memory.account("indexing", 4 * ROUND_MEMORY);
        Self { cluster, admission, indexer, memory, wanted: Mutex::default() }
    }

    fn wanted(&self, catalog: &Catalog) -> Arc<Wanted> {
        let mut known = self.wanted.lock();
        if known.version < catalog.version {
            let index_of = |table: &Arc<Table>| {
                let (name, topic) = (fold_case(&table.name), catalog.topics.get(&table.topic)?.clone());
                let same = known.tables.get(&name).filter(|known| known.table == *table && known.topic == topic);
                let index = same.map(|same| same.index.clone()).or_else(|| self.indexer.index(table, &topic))?;
                Some((name, WantedIndex { table: table.clone(), topic, index }))
            };
            let tables = catalog.tables.values().filter_map(index_of).collect();
            *known = Arc::new(Wanted { version: catalog.version, tables });
        }
        known.clone()
    }

    /// Does one round of work on an index. With little to do, it runs on this thread.
    async fn update(&self, store: &IndexStore, index: &WantedIndex, purpose: Purpose) -> Result<Progress> {
        let list = store.partition.indexes.clone().write_owned().await;
        let (store, index, registry) = (store.clone(), index.clone(), self.cluster.registry());
        let mut update = Update { store, list, wanted: index, registry, purpose };
        if let Some(progress) = update.run_if_small()? {
            return Ok(progress);
        }
        self.admission.check_disks_against(update.store.shard.id(), DiskSpace::Low)?;
        let room = self.memory.reserve(ROUND_MEMORY).await;
        self.cluster.env().blocking(move || (update.run(), room).0).await
    }

    pub(crate) async fn follow_partitions(self: Arc<Self>) {
        let (mut next_rebuild_at, mut tidied) = (BTreeMap::new(), CatalogVersion::default());
        loop {
            tokio::time::sleep(PAUSE).await;
            next_rebuild_at.retain(|_, until| *until > Instant::now());
            let wanted = self.wanted(&self.cluster.catalog());
            if tidied != wanted.version && self.drop_unwanted(&wanted).await {
                tidied = wanted.version;
            }
            for index @ WantedIndex { topic, .. } in wanted.tables.values() {
                for (id, shard) in topic.partitions() {
                    let shard = self.cluster.group(shard).ok().and_then(|group| group.shard());
                    let Some(store) = shard.and_then(|shard| store_of(&shard, id)) else { continue };
                    let began = Instant::now();
                    match self.follow(&store, index, !next_rebuild_at.contains_key(&id), wanted.version).await {
                        Ok(true) => {
                            _ = next_rebuild_at
                                .insert(id, began + MIN_REBUILD_DELAY.max(began.elapsed() * REBUILD_DELAY_FACTOR))
                        }
                        Ok(false) => {}
                        Err(error) => {
                            tracing::debug!("the index of `{}/{}` has to wait: {error}", topic.name, id.index)
                        }
                    }
                }
            }
        }
    }

    /// Brings an index up to the present end of its partition. Returns whether that completed a new build.
    async fn follow(
        &self,
        store: &IndexStore,
        index: &WantedIndex,
        may_rebuild: bool,
        version: CatalogVersion,
    ) -> Result<bool> {
        let until = store.partition.bounds().unwrap_or_default().stable;
        while self.cluster.catalog().version == version {
            match self.update(store, index, Purpose::Follow { until, may_rebuild }).await? {
                Progress::Behind => {}
                Progress::Reached { has_built } => return Ok(has_built),
                Progress::Restarted => break,
            }
        }
        Ok(false)
    }

    /// Deletes the indexes that no table wants. Returns false if it must be tried again.
    async fn drop_unwanted(&self, wanted: &Wanted) -> bool {
        let mut is_done = true;
        for shard in self.cluster.groups().iter().filter_map(|group| group.shard()) {
            let holdings = shard.holdings();
            // After a restart, this node's catalog can be older than its shards.
            is_done &= holdings.version <= wanted.version;
            for store in holdings.partitions.iter().filter_map(|id| store_of(&shard, *id)) {
                let mut list = store.partition.indexes.write().await;
                if !list.heads.is_empty() && holdings.version <= wanted.version {
                    let tables = wanted.tables.values().filter(|wanted| wanted.topic.id == store.id.topic);
                    let kept: Vec<_> = tables.map(|wanted| wanted.index.signature().table).collect();
                    is_done &= update::drop_other_tables(&store, &mut list, &kept).is_ok();
                }
            }
        }
        is_done
    }
}

fn store_of(shard: &Arc<Shard>, id: PartitionId) -> Option<IndexStore> {
    Some(IndexStore { partition: shard.partition(id)?, shard: shard.clone(), id })
}

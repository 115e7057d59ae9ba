//! Reads a page of an index at its shard's leader.

use bytes::Bytes;
use futures::future::try_join_all;
use logmill_catalog::Topic;
use logmill_cluster::network::TrafficClass;
use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_engine::tables::{IndexPage, IndexRead, KeyRange};
use logmill_log::StorageResult;
use logmill_shard::IndexStore;
use logmill_shard::store::Direction;
use logmill_types::names::fold_case;
use logmill_types::{ErrorKind, PartitionId, Result};
use serde::{Deserialize, Serialize};

use super::update::{Circumstances, Description, Progress, Purpose, best_for_read};
use super::{Indexes, store_of};
use crate::errors::not_ready;
use crate::fetch::await_commits;

/// A read of up to this many single keys is done without a change of thread.
const FEW_KEYS: usize = 16;

/// A read gives up on an index that has become invalid this often while it waited.
const MAX_RESTARTS: usize = 2;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ReadIndex(PartitionId, IndexRead);

impl LeaderRpc for ReadIndex {
    type Answer = Option<IndexPage>;
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(self, service: &Indexes, leadership: &Leadership) -> Result<Option<IndexPage>> {
        let (Self(id, read), cluster) = (self, &service.cluster);
        // A single node has applied every write that it has acknowledged.
        if !cluster.is_alone() {
            leadership.confirm().await?;
        }
        let catalog = match cluster.catalog() {
            stale if stale.version < read.catalog => cluster.fresh_catalog().await?,
            catalog => catalog,
        };
        let wanted = service.wanted(&catalog);
        let index = wanted.tables.get(&fold_case(&read.table)).filter(|wanted| wanted.topic.id == id.topic);
        let Some(index) = index.filter(|it| it.index.signature() == read.signature) else {
            return Ok(None);
        };
        await_commits(leadership, id).await?;
        let store = store_of(leadership.shard(), id).ok_or_else(not_ready)?;
        let (until, mut restarts) = (store.partition.bounds().ok_or_else(not_ready)?.stable, 0);
        loop {
            let list = store.partition.indexes.clone().read_owned().await;
            let present = Circumstances::of(&store, &index.topic, &cluster.registry())?;
            let best = best_for_read(&list, (read.signature, read.is_secondary), &present);
            if let Some(head) = best.map(|at| &list.heads[at]).filter(|head| head.position >= until) {
                let (number, position, flags) = (head.number, head.position, Description::of(head).flags);
                if flags.is_unusable {
                    return Ok(None);
                }
                let is_small = read.ranges.len() <= FEW_KEYS && read.ranges.iter().all(|range| range.to.is_none());
                let reading = move || (entries(&store, number, &read), store, list);
                let (found, store, _) = if is_small { reading() } else { cluster.env().blocking(reading).await };
                let (entries, is_cut) = found.map_err(|error| leadership.unreadable(error))?;
                let page = IndexPage {
                    start: present.cleaner.start,
                    position,
                    is_irregular: flags.is_irregular,
                    entries,
                    is_cut,
                };
                return if store.is_current() { Ok(Some(page)) } else { Err(not_ready()) };
            }
            drop(list);
            match service.update(&store, index, Purpose::Read { until, is_secondary: read.is_secondary }).await {
                Ok(Progress::Restarted) if restarts == MAX_RESTARTS => return Ok(None),
                Ok(progress) => restarts += usize::from(matches!(progress, Progress::Restarted)),
                // Reading the topic needs no space, and has a damaged replica replaced.
                Err(error) if matches!(error.kind(), ErrorKind::DiskFull | ErrorKind::Storage) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}

/// Returns the entries of a page, and whether a limit has ended it.
fn entries(store: &IndexStore, number: u32, read: &IndexRead) -> StorageResult<(Vec<(Bytes, Bytes)>, bool)> {
    let direction = if read.is_descending { Direction::Descending } else { Direction::Ascending };
    let mut page = Page { read, entries: Vec::new(), bytes: 0 };
    for at in 0..read.ranges.len() {
        let KeyRange { from, to } = &read.ranges[if read.is_descending { read.ranges.len() - 1 - at } else { at }];
        match to {
            _ if page.is_full() => break,
            Some(to) => store.visit(number, (from, to), direction, |key, value| {
                page.push(Bytes::copy_from_slice(key), Bytes::copy_from_slice(value));
                !page.is_full()
            })?,
            None => store.get(number, from)?.into_iter().for_each(|value| page.push(from.clone(), value)),
        }
    }
    let is_cut = page.is_full();
    if !read.is_secondary {
        return Ok((page.entries, is_cut));
    }
    let mut rows = Page { read, entries: Vec::new(), bytes: 0 };
    for (key, primary_key) in page.entries {
        if rows.is_full() {
            return Ok((rows.entries, true));
        }
        rows.push(key, store.get(number, &primary_key)?.unwrap_or_default());
    }
    Ok((rows.entries, is_cut))
}

struct Page<'a> {
    read: &'a IndexRead,
    entries: Vec<(Bytes, Bytes)>,
    bytes: usize,
}

impl Page<'_> {
    fn push(&mut self, key: Bytes, value: Bytes) {
        self.bytes += size_of::<(Bytes, Bytes)>() + key.len() + value.len();
        self.entries.push((key, value));
    }

    fn is_full(&self) -> bool {
        self.entries.len() >= self.read.max_entries || self.bytes >= self.read.max_bytes
    }
}

impl Indexes {
    /// Reads one page of each of the topic's partitions. Returns `None` if one of their indexes cannot answer.
    pub async fn read(&self, topic: &Topic, read: IndexRead) -> Result<Option<Vec<IndexPage>>> {
        let asking = topic.partitions().map(|(id, _)| self.ask_partition_leader(id, ReadIndex(id, read.clone())));
        Ok(try_join_all(asking.collect::<Vec<_>>()).await?.into_iter().collect())
    }
}

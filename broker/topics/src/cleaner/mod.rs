//! The log cleaner, which applies retention, compaction and erasure at the leader of each shard.

mod compaction;
mod erasure;
mod retention;
mod rewrite;

use std::sync::Arc;
use std::time::Duration;

use logmill_catalog::{Catalog, Topic};
use logmill_cluster::{Cluster, Leadership};
use logmill_log::StorageResult;
use logmill_shard::PartitionView;
use logmill_types::memory::Account;
use logmill_types::{Offset, PartitionId, Result};
use tokio::time::{Instant, sleep};

use self::erasure::Erase;
use self::retention::Trim;
use crate::readers::Readers;
use crate::{Admission, ClockMonitor, Fetcher};

/// The pause between rounds is this many times as long as the last search for work took, clamped to `PAUSES`.
const PAUSE_FACTOR: u32 = 600;
const PAUSES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(10));

/// A partition that may need trimming or compaction. Records from `limit` on must not be touched.
struct Candidate<'a> {
    topic: &'a Topic,
    id: PartitionId,
    view: PartitionView,
    limit: Offset,
}

/// Deletes old records and compacts topics.
pub struct LogCleaner {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) fetcher: Arc<Fetcher>,
    pub(crate) clock: Arc<ClockMonitor>,
    /// The memory account for the key map of one compaction pass.
    pub(crate) memory: Account,
    pub(crate) proposal_bytes: usize,
    /// Held during each pass that rewrites a partition.
    pub(crate) pass: tokio::sync::Mutex<()>,
}

logmill_cluster::rpc_service!(LogCleaner: Erase, Trim);

impl LogCleaner {
    /// Runs `work` in an endless loop for each shard that this node leads. `work` returns how long its search took.
    async fn make_rounds<F: Future<Output = Result<Duration>>>(&self, what: &str, work: impl Fn(Leadership) -> F) {
        let mut looking = Duration::ZERO;
        loop {
            sleep((std::mem::take(&mut looking) * PAUSE_FACTOR).clamp(PAUSES.0, PAUSES.1)).await;
            for leadership in self.cluster.groups().iter().filter_map(|group| group.leadership()) {
                match leadership.during(Box::pin(work(leadership.clone()))).await {
                    Ok(spent) => looking += spent,
                    Err(error) => tracing::debug!("{what} on shard {} has to wait: {error}", leadership.shard().id()),
                }
            }
        }
    }

    /// Calls `look` on a blocking thread for each of the shard's partitions whose topic satisfies `chosen`.
    async fn look_for_work<T: Send + 'static>(
        &self,
        leadership: &Leadership,
        catalog: &Arc<Catalog>,
        chosen: fn(&Topic) -> bool,
        look: impl Fn(Candidate<'_>) -> StorageResult<Option<T>> + Send + 'static,
    ) -> Result<(Vec<T>, Duration)> {
        let (catalog, shard) = (catalog.clone(), leadership.shard().clone());
        let is_held = catalog.transfer.as_ref().is_some_and(|transfer| transfer.is_under_way(self.cluster.now()));
        if is_held || !catalog.topics.values().any(|topic| chosen(topic) && topic.placement.contains(&shard.id())) {
            return Ok(Default::default());
        }
        let search = move || {
            let (began, mut found) = (Instant::now(), Vec::new());
            for topic in catalog.topics.values().filter(|topic| chosen(topic)) {
                let readers = Readers::of(&catalog, topic);
                for (id, _) in topic.partitions().filter(|(_, home)| *home == shard.id()) {
                    let Some(view) = shard.partition_view(id) else { continue };
                    let limit = readers.limit(&shard, id, view.partition.bounds().unwrap_or_default());
                    match look(Candidate { topic, id, view, limit }) {
                        // The partition was deleted meanwhile, so its files are gone.
                        Err(_) if shard.partition(id).is_none() => {}
                        work => found.extend(work?),
                    }
                }
            }
            Ok((found, began.elapsed()))
        };
        self.cluster.env().blocking(search).await.map_err(|error| leadership.unreadable(error))
    }
}

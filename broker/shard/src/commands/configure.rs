//! Moves a shard to a later catalog version. This is the only way to create or delete partitions and tasks.

use logmill_log::StorageResult;
use logmill_types::transactions::Participant;
use logmill_types::{CatalogVersion, JobId, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::{Apply, Outcome, Refusal};
use crate::keys;
use crate::model::{CleanerState, PartitionHead, PartitionState, TaskHead, TaskSetting, TaskState};
use crate::store::{Write, put};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Configure {
    pub from: CatalogVersion,
    pub to: CatalogVersion,
    /// The partitions to create, each with the size at which its segments are sealed.
    pub new_partitions: Vec<(PartitionId, u64)>,
    pub deleted_topics: Vec<TopicId>,
    /// New and changed tasks. A change fences the running epoch.
    pub tasks: Vec<(JobId, TaskSetting)>,
    pub deleted_jobs: Vec<JobId>,
}

fn delete_prefix(prefix: Vec<u8>) -> Write {
    let end = keys::after_prefix(&prefix);
    Write::DeleteRange(prefix, end)
}

impl Apply<'_> {
    pub(super) fn configure(&mut self, change: Configure, recreated: &[TopicId]) -> StorageResult<Outcome> {
        if change.from != self.model.applied.catalog_version {
            return Ok(Outcome::Refused(Refusal::StaleVersion));
        }
        self.model.applied.catalog_version = change.to;

        for (id, segment_bytes) in change.new_partitions {
            let head = PartitionHead { id, segment_bytes, has_forgotten_producers: recreated.contains(&id.topic) };
            self.writes.push(put(keys::partition(keys::PARTITIONS, id), &head));
            let state =
                PartitionState::open(self.env, self.segments, head, CleanerState::default(), Default::default())?;
            self.model.partitions.insert(id, state);
            self.partitions_changed = true;
        }
        for topic in change.deleted_topics {
            let spaces =
                [keys::PARTITIONS, keys::EXTENTS, keys::PRODUCERS, keys::REWRITTEN, keys::CLEANER_STATE, keys::ABORTED];
            self.writes.extend(spaces.map(|space| delete_prefix(keys::topic(space, topic))));
            self.writes.push(delete_prefix(keys::topic(keys::EXPIRED_PRODUCERS, topic)));
            self.delete_indexes(topic)?;
            self.model.producers.forget_topic(topic);
            for (_, state) in self.model.partitions.extract_if(.., |id, _| id.topic == topic) {
                self.partitions_changed = true;
                state.partition.announce_deletion();
                self.model.deleted.push((self.position.index, state.partition));
            }
            let is_here = |participant: &_| matches!(participant, Participant::Partition(id) if id.topic == topic);
            let ended = self.model.ongoing_transactions.extract_if(.., |(participant, _), _| is_here(participant));
            self.writes.extend(ended.map(|((participant, id), _)| Write::Delete(keys::ongoing(&participant, id))));
        }

        for (job, setting) in change.tasks {
            let head = TaskHead { job, setting, next_step: None };
            let task = self.model.tasks.entry(job).or_insert_with(|| TaskState::new(head));
            task.head = head;
            self.writes.push(task.head_write());
        }
        for job in change.deleted_jobs {
            let has_stored = |task: TaskState| task.progress.summary.state_bytes > 0 || !task.edges.is_empty();
            self.model
                .deleted_prefixes
                .extend(self.model.tasks.remove(&job).is_some_and(has_stored).then(|| keys::job(job)));
            self.writes.extend([Write::Delete(keys::task(job)), delete_prefix(keys::job(job))]);
        }
        Ok(Outcome::Done)
    }

    fn delete_indexes(&mut self, topic: TopicId) -> StorageResult<()> {
        let [lists, entries] = [keys::INDEX_LISTS, keys::INDEX_ENTRIES].map(|space| keys::topic(space, topic));
        if !self.store.scan(&lists, &keys::after_prefix(&lists), 1)?.is_empty() {
            self.model.deleted_prefixes.push(entries.clone());
            self.writes.extend([lists, entries].map(delete_prefix));
        }
        Ok(())
    }
}

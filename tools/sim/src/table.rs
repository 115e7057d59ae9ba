//! Writes to the topics with compaction or retention, and checks that they lose only the records that they may.

use std::collections::{BTreeMap, BTreeSet};

use logmill_catalog::Topic;
use logmill_engine::Broker;
use logmill_service::RequestContext;
use logmill_types::batch::{BatchBuilder, NewRecord};
use logmill_types::{Error, ErrorKind, TopicId};

use crate::clients::KEYS;
use crate::history::{Fate, History, Logs, Record, Verdict, ensure};
use crate::world::World;

impl World {
    /// Writes to the topics until the run ends. The first topic also gets tombstones.
    pub async fn update(&self, topics: [&Topic; 3]) -> Verdict {
        while !self.is_ending.get() {
            if self.random.one_in(3) {
                let (mut builder, key) = (BatchBuilder::default(), format!("key-{}", self.random.within(0..KEYS)));
                builder.push(&NewRecord { key: Some(key.as_bytes()), ..NewRecord::default() });
                let partition = topics[0].partition(0);
                self.at_any_node(300, async |context| context.append(partition, builder.finish(None)).await).await?;
                continue;
            }
            let partition = topics[self.random.within(0..3) as usize].partition(0);
            let sent = self.new_batch(self.random.any(), partition, None);
            let append = async |context: &RequestContext| context.append(partition, sent.batch.clone()).await;
            let offset = self.at_any_node(300, append).await?;
            self.note_answer(&sent, &offset.ok_or(Error::new(ErrorKind::UnknownOutcome, "")));
        }
        Ok(())
    }
}

/// The values of each key that the job has read from the table, in order. A tombstone is empty.
pub(crate) fn journal(logs: &Logs, topic: TopicId) -> BTreeMap<&str, Vec<&str>> {
    let mut journal = BTreeMap::<_, Vec<_>>::new();
    for Record { key, value } in logs.records(topic) {
        journal.entry(key.as_str()).or_default().push(value.rsplit_once(" #").unwrap_or_default().0);
    }
    journal
}

/// Whether no key has two records, and no tombstone is left.
pub(crate) fn is_compacted(logs: &Logs, table: TopicId) -> bool {
    let mut keys = BTreeSet::new();
    logs.stored(table).all(|(.., record)| keys.insert(&record.key) && !record.value.is_empty())
}

/// Checks that the job read each acknowledged record once, and that the table has only the last value of each key.
pub(crate) fn check(history: &History, logs: &Logs, table: TopicId, journal: &BTreeMap<&str, Vec<&str>>) -> Verdict {
    for (at, write) in history.writes.iter().enumerate().filter(|(_, write)| write.partition.topic == table) {
        let count = journal.values().flatten().filter(|value| **value == write.value).count();
        let least = usize::from(matches!(write.fate, Fate::Stored(_)) && !history.is_in_transaction(at));
        ensure((least..=1).contains(&count), || {
            format!("the job's output has `{}` of the table {count} times", write.value)
        })?;
    }
    let latest =
        journal.iter().filter_map(|(key, values)| Some((*key, *values.last().filter(|last| !last.is_empty())?)));
    let (latest, left) =
        (BTreeMap::from_iter(latest), logs.records(table).map(|it| (it.key.as_str(), it.value.as_str())).collect());
    ensure(latest == left, || format!("compaction has left {left:?} of {latest:?}"))
}

/// Checks that each acknowledged record is at its offset, unless retention or compaction may have removed it.
pub(crate) fn check_offsets(history: &History, logs: &Logs, topic: TopicId, is_compacted: bool) -> Verdict {
    let stored: BTreeMap<_, _> = logs.stored(topic).map(|(id, offset, record)| ((id, offset), &record.value)).collect();
    for write in history.writes.iter().filter(|write| write.partition.topic == topic) {
        let Fate::Stored(offset) = write.fate else { continue };
        let may_be_gone = is_compacted || logs.starts.get(&write.partition).is_some_and(|start| offset < *start);
        let is_right = stored.get(&(write.partition, offset)).map_or(may_be_gone, |value| **value == write.value);
        ensure(is_right, || format!("`{}` was answered as stored at {offset}, and is not there", write.value))?;
    }
    Ok(())
}

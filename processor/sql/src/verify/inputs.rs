//! Finds the records that a job has used: those up to its positions, less those that it has set aside.

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_proto::Result;
use logmill_proto::batch::RecordRef;
use logmill_proto::catalog::Job;
use logmill_proto::operation::Cut;
use logmill_proto::step::Counts;
use logmill_runtime::SOURCE_HEADER;

use super::cannot_judge;
use crate::batch::Pinned;
use crate::session::Session;

const READ_BYTES: usize = 512 << 10;

/// The topic, the partition and the offset at which a record that was set aside had been.
fn origin(record: &RecordRef<'_>) -> Option<(String, (u32, u64))> {
    let (_, source) = record.headers().flatten().find(|(name, _)| *name == SOURCE_HEADER)?;
    let [topic, partition, offset] = str::from_utf8(source?).ok()?.split('/').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some((topic.to_owned(), (partition.parse().ok()?, offset.parse().ok()?)))
}

pub(super) async fn pin(session: &mut Session, job: &Job, cut: &Cut) -> Result<()> {
    let (Session { broker, catalog, .. }, Counts { read, late, rejected, .. }) = (session.clone(), cut.summary.counts);
    let (mut pins, mut available, mut trimmed) = (BTreeMap::new(), 0, None);
    for (input, positions) in job.inputs.iter().zip(&cut.inputs) {
        let topic = catalog.topic(&input.topic)?;
        let mut tables = job.tables.iter().filter_map(|table| session.table(table).ok());
        if topic.is_compacted() && tables.any(|table| table.entry.topic == topic.name && table.def.key.is_none()) {
            return Err(cannot_judge(format!("its input `{}` is compacted, and is read without a key", topic.name)));
        }
        let offsets: Vec<_> =
            input.start.iter().zip(positions).map(|(start, progress)| *start..progress.position).collect();
        for (offsets, bounds) in offsets.iter().zip(broker.bounds(topic).await?) {
            available += offsets.end.saturating_sub(offsets.start.max(bounds.start));
            trimmed = trimmed.or((bounds.start > offsets.start && !offsets.is_empty()).then_some(&topic.name));
        }
        pins.insert(input.topic.clone(), Pinned { offsets, ..Pinned::default() });
    }
    // What was gone before the job began, it has not read either.
    if let Some(topic) = trimmed.filter(|_| available != read) {
        return Err(cannot_judge(format!("its input `{topic}` has been trimmed since it was read")));
    }

    for ((name, ends), wanted) in job.topics_written().iter().zip(&cut.ends).skip(1).zip([late, rejected]) {
        let (topic, mut found) = (catalog.topic(name)?, 0);
        for (((id, _), bounds), end) in topic.partitions().zip(broker.bounds(topic).await?).zip(ends) {
            let mut next = bounds.start;
            while next < *end {
                let batches = broker.read(id, next, READ_BYTES).await?;
                for record in batches.iter().flat_map(|stored| stored.batch.records()) {
                    let origin = Some(record?).filter(|record| record.offset < *end).and_then(|record| origin(&record));
                    let is_new = origin.is_some_and(|(topic, place)| {
                        pins.get_mut(&topic).is_some_and(|it| it.set_aside.insert(place))
                    });
                    found += u64::from(is_new);
                }
                next = batches.last().map_or(*end, |last| last.batch.end_offset());
            }
        }
        if found != wanted {
            return Err(cannot_judge(format!(
                "`{name}` has {found} of the {wanted} records that the job has set aside there"
            )));
        }
    }
    for (topic, pinned) in pins {
        session.pinned.insert(catalog.topic(&topic)?.id, Arc::new(pinned));
    }
    Ok(())
}

//! Finds the records that a job has used: those up to its positions, less those that it has set aside.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use logmill_catalog::operation::Cut;
use logmill_catalog::{Catalog, Job, JobState, Start};
use logmill_types::batch::RecordRef;
use logmill_types::headers::{RAISED_HEADER, SOURCE_HEADER};
use logmill_types::names::fold_case;
use logmill_types::step::Counts;
use logmill_types::{Error, Result};

use super::cannot_judge;
use crate::batch::Pinned;
use crate::plan::{Plan, Source};
use crate::session::Session;
use crate::table::{TableDef, find_column};

const READ_BYTES: usize = 512 << 10;

/// Returns the topic, partition and offset that a late or rejected record came from.
pub(crate) fn origin(record: &RecordRef<'_>) -> Option<(String, (u32, u64))> {
    let (_, source) = record.headers().flatten().find(|(name, _)| *name == SOURCE_HEADER)?;
    let [topic, partition, offset] = str::from_utf8(source?).ok()?.split('/').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some((topic.to_owned(), (partition.parse().ok()?, offset.parse().ok()?)))
}

/// Fails if the job's input lacks data that its tables should have, because a recomputation would lack it too.
pub(super) async fn require_whole(session: &Session, job: &Job, plan: &Plan, cut: &Cut) -> Result<()> {
    let (Session { broker, catalog, .. }, Counts { late, rejected, errors, .. }) = (session, cut.summary.counts);
    if rejected + errors > 0 && plan.sources().iter().any(|source| source.reading.has_change_events()) {
        return Err(cannot_judge("it has rejected change events, so its table may differ from the source")
            .with_help(format!("see `logmill consume {} --meta`", job.rejected_topic())));
    }
    // The first release did not mark the records that an idle timeout made late.
    let may_hide_silence = |source: &&Source| {
        source.reading.field_names.is_none()
            && source.event_time.as_ref().is_some_and(|time| time.idle_timeout.is_some())
    };
    if late > 0 && plan.sources().iter().any(may_hide_silence) {
        return Err(made_late_by_silence());
    }
    for input in &job.inputs {
        let bounds = broker.bounds(catalog.topic(&input.topic)?).await?;
        let first = |start: &u64| if plan.options.start == Start::Earliest { 0 } else { *start };
        if bounds.iter().zip(&input.start).any(|(bounds, start)| bounds.start > first(start)) {
            return Err(cannot_judge(format!("its input `{}` has been trimmed", input.topic)));
        }
    }

    let (mut feeders, mut seen) = (vec![job], BTreeSet::new());
    while let Some(reader) = feeders.pop() {
        for feeder in reader.inputs.iter().flat_map(|input| catalog.jobs_writing(&input.topic)) {
            let state = match feeder.state {
                _ if feeder.is_finishing() && (!job.is_finishing() || has_unread(session, feeder).await) => {
                    "has finished"
                }
                JobState::Failed(_) => "has failed",
                _ => {
                    feeders.extend(seen.insert(feeder.id).then_some(&**feeder));
                    continue;
                }
            };
            let why = format!("job `{}` feeds it, and {state}, so its input is not up to date", feeder.name);
            return Err(cannot_judge(why));
        }
    }
    Ok(())
}

/// Whether records have arrived since the job was finished. Returns true if the caller cannot see the job's input.
async fn has_unread(session: &Session, job: &Job) -> bool {
    for input in &job.inputs {
        let Ok(topic) = session.catalog.topic(&input.topic) else { return true };
        let Ok(bounds) = session.broker.bounds(topic).await else { return true };
        if bounds.iter().zip(input.stop.iter().flatten()).any(|(bounds, stop)| bounds.stable > *stop) {
            return true;
        }
    }
    false
}

fn made_late_by_silence() -> Error {
    cannot_judge("records that kept to their table's delay may have been late, since their partition was idle or new")
        .with_help("set the table's idle_timeout to 'never', and run CREATE OR REPLACE … WITH (rebuild = true)")
}

/// Pins the session to the records that the job has used. Returns how many input offsets the job had yet to read.
pub(super) async fn pin(session: &mut Session, job: &Job, cut: &Cut) -> Result<u64> {
    let (Session { broker, catalog, .. }, Counts { late, rejected, .. }) = (session.clone(), cut.summary.counts);
    let (mut pins, mut unread) = (BTreeMap::new(), 0);
    for (input, positions) in job.inputs.iter().zip(&cut.inputs) {
        let topic = catalog.topic(&input.topic)?;
        let mut tables = job.tables.iter().filter_map(|table| session.table(table).ok());
        if topic.is_compacted() && tables.any(|table| table.entry.topic == topic.name && table.def.key.is_none()) {
            return Err(cannot_judge(format!("its input `{}` is compacted, and is read without a key", topic.name)));
        }
        let offsets: Vec<_> =
            input.start.iter().zip(positions).map(|(start, progress)| *start..progress.position).collect();
        for (offsets, bounds) in offsets.iter().zip(broker.bounds(topic).await?) {
            unread += bounds.stable.saturating_sub(offsets.end);
        }
        pins.insert(input.topic.clone(), Pinned { offsets, ..Pinned::default() });
    }

    for ((name, ends), wanted) in job.topics_written().iter().zip(&cut.ends).skip(1).zip([late, rejected]) {
        let (topic, mut found) = (catalog.topic(name)?, 0);
        for (((id, _), bounds), end) in topic.partitions().zip(broker.bounds(topic).await?).zip(ends) {
            let mut next = bounds.start;
            while next < *end {
                let batches = broker.read(id, next, READ_BYTES).await?;
                for record in batches.iter().flat_map(|stored| stored.batch.records()) {
                    let Some(record) = Some(record?).filter(|record| record.offset < *end) else { continue };
                    if record.headers().flatten().any(|(name, _)| name == RAISED_HEADER) {
                        return Err(made_late_by_silence());
                    }
                    let origin = origin(&record);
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
    Ok(unread)
}

impl Session {
    /// Returns this session without the columns that tables have gained since `plan` was made.
    pub fn as_of(&self, plan: &Plan) -> Result<Self> {
        let mut catalog = Catalog::clone(&self.catalog);
        for (name, columns) in &plan.tables {
            let Some(entry) = catalog.tables.get_mut(&fold_case(name)).map(Arc::make_mut) else { continue };
            let mut def = TableDef::decode(name, &entry.definition)?;
            def.columns = columns
                .iter()
                .filter_map(|name| Some(def.columns[find_column(&def.columns, name).ok()?].clone()))
                .collect();
            entry.definition = def.encode();
        }
        Ok(Self { catalog: Arc::new(catalog), ..self.clone() })
    }
}

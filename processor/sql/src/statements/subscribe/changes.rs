//! Turns a partition's next records into a subscription's changes.

use arrow::array::BooleanArray;
use arrow::compute::filter;
use bytes::Bytes;
use hashbrown::HashMap;
use logmill_connectors::RowOutcome;
use logmill_engine::tables::Polled;
use logmill_runtime::InputRecord;
use logmill_types::registry::Registry;
use logmill_types::{Error, ErrorCode, ErrorKind, Result};

use super::Subscription;
use crate::error::SqlResult;
use crate::index::{IndexLayout, look_up};
use crate::statements::rows::Piece;
use crate::table::{Record, RowVersion};

/// Each change carries a position with an offset for every partition, so a piece has at most this many offsets or values.
const MAX_VALUES: usize = 1 << 18;

/// The limit on the other partitions' records for the keys of one piece.
const LOOK_UP_BYTES: usize = 64 << 20;

const USE_A_VIEW: &str = "subscribe to a materialized view that selects from the table";

impl Subscription {
    /// Queues the changes in what a read has found, and moves the position past them.
    pub(super) async fn take(&mut self, partition: u32, polled: Polled) -> Result<()> {
        let (at, rows_change) = (partition as usize, self.decoder.shape().rows_change);
        let from = self.position.offsets[at];
        if from < polled.start && !rows_change {
            let problem = format!(
                "`{}/{partition}` has deleted its records from {from} to {}, which were still to be sent",
                self.topic.name, polled.start
            );
            return Err(Error::new(ErrorKind::OutOfRange, problem).with_help("subscribe again, without a position"));
        }
        // The records that are gone may have deleted rows, so only a new snapshot can say which rows there are.
        if from > polled.end || rows_change && from < polled.start.max(polled.compacted_until) {
            self.needs_snapshot = true;
            return Ok(());
        }
        let mut records = Vec::new();
        for stored in &polled.batches {
            for record in stored.batch.records() {
                let record = InputRecord { record: record?, stored_at: stored.stored_at };
                records.extend((record.record.offset >= from).then_some(record));
            }
        }
        let limit = (MAX_VALUES / (self.columns.len() + self.position.offsets.len())).max(1);
        let end =
            records.get(limit).map(|next| next.record.offset).or(polled.batches.last().map(|it| it.batch.end_offset()));
        records.truncate(limit);
        if records.is_empty() {
            self.ready.extend((partition == 0).then(|| Piece::Notices(Vec::new())));
        } else {
            let registry = self.session.registry_for(&self.table).await?;
            let is_superseded = self.superseded(partition, &records, &registry).await?;
            if let Some(stop) = self.queue(partition, &records, &is_superseded, &registry)? {
                self.position.offsets[at] = stop;
                return Ok(());
            }
        }
        self.position.offsets[at] = end.unwrap_or(from);
        Ok(())
    }

    /// Queues the changes. If it has stopped at a change event that cannot be shown, it returns that event's offset.
    fn queue(
        &mut self,
        partition: u32,
        records: &[InputRecord<'_>],
        is_superseded: &[bool],
        registry: &Registry,
    ) -> Result<Option<u64>> {
        let (rows, shape) = (self.decoder.decode(records, partition, registry)?, self.decoder.shape());
        let (mut ops, mut positions, mut is_shown, mut stop) = (Vec::new(), Vec::new(), Vec::new(), None);
        let mut skipped = None;
        for (row, (input, fate)) in records.iter().zip(&rows.fates).enumerate() {
            let offset = input.record.offset;
            let describe = |reason| format!("{}/{partition}/{offset}: {reason}", self.topic.name);
            let op = match fate {
                RowOutcome::Refused(reason) if shape.has_change_events && row == 0 => {
                    let problem = format!("a change event cannot be sent as a change of one row: {}", describe(reason));
                    return Err(Error::invalid(problem).with_code(ErrorCode::Unsupported).with_help(USE_A_VIEW));
                }
                RowOutcome::Refused(_) if shape.has_change_events => {
                    stop = Some(offset);
                    break;
                }
                RowOutcome::Refused(reason) => {
                    skipped.get_or_insert_with(|| (0, describe(reason))).0 += 1;
                    None
                }
                _ if is_superseded.get(row) == Some(&true) => None,
                RowOutcome::Write => Some(if shape.key.is_empty() { "insert" } else { "upsert" }),
                RowOutcome::Delete => Some("delete").filter(|_| shape.rows_change),
                RowOutcome::Skip => None,
            };
            self.position.offsets[partition as usize] = offset + 1;
            is_shown.push(op.is_some());
            ops.extend(op);
            positions.extend(op.map(|_| Some(self.position.to_string())));
        }
        is_shown.resize(records.len(), false);
        let is_shown = BooleanArray::from(is_shown);
        let values = rows.columns.iter().map(|column| filter(column, &is_shown).sql()).collect::<Result<_>>()?;
        let changes = self.rows(ops, positions, values)?;
        self.ready.push_back(changes);
        self.ready.extend(
            skipped
                .map(|skipped| Piece::Notices(vec![format!("warning: {}", crate::batch::describe_skipped(skipped))])),
        );
        Ok(stop)
    }

    /// Finds the records whose rows have a newer record in another partition. Sending one would undo that record.
    async fn superseded(
        &mut self,
        partition: u32,
        records: &[InputRecord<'_>],
        registry: &Registry,
    ) -> Result<Vec<bool>> {
        if !self.decoder.shape().keys_can_move || self.topic.partition_count() == 1 {
            return Ok(Vec::new());
        }
        let no_index = || {
            let problem = format!(
                "`{}` has several partitions, and no index that could order their records",
                self.table.entry.name
            );
            Error::invalid(problem).with_code(ErrorCode::Unsupported).with_help(USE_A_VIEW)
        };
        let layout = IndexLayout::of(&self.table.entry, &self.topic).ok_or_else(no_index)?;
        let records: Vec<_> = records.iter().map(|input| Record::of(input, partition)).collect();
        let keys = layout.keys(&mut layout.key_reader()?, &records, registry)?;
        let wanted = keys.iter().flatten().map(|key| Bytes::copy_from_slice(key)).collect();
        let reader = (&*self.session.broker, self.session.catalog.version);
        let Some(found) = look_up(reader, (&layout, &self.topic), wanted, LOOK_UP_BYTES).await? else {
            // The table may have been changed meanwhile, in which case a subscription that resumes will find its index.
            let is_changed = self.session.broker.catalog().version > self.session.catalog.version;
            return Err(if is_changed { Error::unavailable("the table is being changed") } else { no_index() });
        };
        let mut newest = HashMap::<&[u8], RowVersion>::new();
        for found in found.iter().filter(|found| found.partition != partition) {
            if let Some(version) = found.whole_record()?.map(|record| record.version) {
                newest.entry(&found.key).and_modify(|known| *known = version.max(*known)).or_insert(version);
            }
        }
        let is_older = |(key, record): (&Option<Vec<u8>>, &Record<'_>)| {
            key.as_deref().and_then(|key| newest.get(key)).is_some_and(|newest| *newest > record.version)
        };
        Ok(keys.iter().zip(&records).map(is_older).collect())
    }
}

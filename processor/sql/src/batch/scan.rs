//! Scans a topic once, up to the end offsets that it had when the query was planned.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{TryStreamExt, stream};
use hashbrown::HashMap;
use logmill_formats::Column;
use logmill_runtime::InputRecord;
use logmill_types::batch::StoredBatch;
use logmill_types::registry::Registry;
use logmill_types::spill::{Sorted, Sorter};
use logmill_types::time::Millis;
use logmill_types::{Error, Offset, PartitionId, Result};

use super::{Field, TopicTable, by_key};
use crate::error::{SqlResult, external};
use crate::functions::batch_of;
use crate::table::{KeyReader, NO_EARLIER_ROW, Reading, Record, RecordDecoder, RowVersion, include_column};
use crate::window::to_millis;

const READ_BYTES: usize = 512 << 10;
const ROWS_PER_BATCH: usize = 8192;
const MAX_VALUES: usize = 1 << 20;

/// What a key costs in memory beyond its bytes and its row's.
const KEY_OVERHEAD: usize = 128;

#[derive(Clone, Debug)]
pub(super) struct Scan {
    source: TopicTable,
    schema: SchemaRef,
    /// The columns to decode, which are only those that the query uses.
    decoded: Vec<Column>,
    /// The output's columns. A `Field::Column` is a position in `decoded`.
    fields: Vec<Field>,
    time_column: Option<usize>,
    unread: VecDeque<(PartitionId, Range<Offset>)>,
    /// The schema registry as of a time after the records in `unread` were stored.
    registry: Arc<Registry>,
}

impl Scan {
    pub async fn new(source: TopicTable, fields: Vec<Field>, schema: SchemaRef) -> Result<Self> {
        let mut decoded = Vec::new();
        let mut include = |at: usize| include_column(&mut decoded, &source.table.def.columns[at]);
        let time_column = source.window.map(|(_, time)| include(time));
        let fields = fields
            .into_iter()
            .map(|field| if let Field::Column(at) = field { Field::Column(include(at)) } else { field });
        let fields = fields.collect();
        let bounds = source.broker.bounds(&source.topic).await?;
        let unread = source.topic.partitions().zip(bounds).map(|((id, _), bounds)| {
            let pinned =
                source.pinned.as_ref().map(|it| it.offsets.get(id.index as usize).cloned().unwrap_or_default());
            (id, pinned.map_or(bounds.start..bounds.stable, |pinned| pinned.start.max(bounds.start)..pinned.end))
        });
        let unread = unread.collect();
        let names_schemas = source.table.def.reading.layout.names_schemas();
        let registry = if names_schemas { source.broker.fresh_registry().await? } else { Arc::default() };
        Ok(Self { unread, source, schema, decoded, fields, time_column, registry })
    }

    /// The values that `old` has in the columns that an update leaves out. `None` if there is no such row.
    fn kept_values<'a>(
        &self,
        decoder: &mut RecordDecoder,
        old: Option<&Latest>,
        unchanged: impl Iterator<Item = &'a str>,
    ) -> Result<Option<Vec<(usize, ScalarValue)>>> {
        let mut kept = Vec::new();
        for column in unchanged.filter_map(|name| self.decoded.iter().position(|column| column.name == name)) {
            let Some(old) = old.filter(|old| old.value.is_some()) else { return Ok(None) };
            let mut own = || {
                let decoded = decoder.decode(std::iter::once(old.record()), &self.registry)?;
                ScalarValue::try_from_array(decoded.rows.column(column), 0).sql()
            };
            kept.push((column, old.kept_value(column).map_or_else(&mut own, Ok)?));
        }
        Ok(Some(kept))
    }

    fn batch(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (mut repeats, mut spans) = (None, Vec::new());
        if let Some(((window, _), time_column)) = self.source.window.zip(self.time_column) {
            let times = to_millis(rows.column(time_column));
            let timed = (0..times.len()).filter(|row| times.is_valid(*row));
            let (sources, each): (Vec<_>, _) =
                timed.flat_map(|row| window.spans(times.value(row)).map(move |span| (row as u32, span))).unzip();
            (repeats, spans) = (Some(UInt32Array::from(sources)), each);
        }
        let column = |field: &Field| match (*field, &repeats) {
            (Field::Column(at), Some(repeats)) => take(rows.column(at), repeats, None).sql(),
            (Field::Column(at), None) => Ok(rows.column(at).clone()),
            (Field::Window(bound), _) => Ok(bound.array(spans.iter().copied())),
        };
        let columns = self.fields.iter().map(column).collect::<Result<_>>()?;
        batch_of(self.schema.clone(), columns, repeats.map_or(rows.num_rows(), |repeats| repeats.len()))
    }
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let memory = MemoryConsumer::new("the latest row of each key").register(context.memory_pool());
        let batches = stream::try_unfold(Reader::new(self.clone(), memory), |reader| async move {
            let mut reader = reader?;
            Ok(reader.next().await?.map(|batch| (batch, Ok(reader))))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(external)))
    }
}

/// The latest record of a key. A tombstone has no value.
struct Latest {
    version: RowVersion,
    timestamp: Millis,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    /// For a change event: its time at the source, and the values of the columns that it leaves unchanged.
    made_at: i64,
    kept: Vec<(usize, ScalarValue)>,
}

impl Latest {
    fn record(&self) -> Record<'_> {
        let Self { timestamp, version, .. } = *self;
        Record { key: self.key.as_deref(), value: self.value.as_deref(), timestamp, version }
    }

    fn size(&self) -> usize {
        self.key.iter().chain(&self.value).map(Vec::len).sum::<usize>()
            + self.kept.iter().map(|(_, value)| value.size()).sum::<usize>()
    }

    fn kept_value(&self, column: usize) -> Option<ScalarValue> {
        self.kept.iter().find(|(at, _)| *at == column).map(|(_, value)| value.clone())
    }
}

/// Fills in the values that update events left out. `decoded` has one row for each of `rows`.
fn with_kept_values(decoded: RecordBatch, rows: &[Latest]) -> Result<RecordBatch> {
    let mut columns = decoded.columns().to_vec();
    let patched: BTreeSet<_> = rows.iter().flat_map(|row| &row.kept).map(|(column, _)| *column).collect();
    for column in &patched {
        let value = |(at, row): (usize, &Latest)| {
            row.kept_value(*column).map_or_else(|| ScalarValue::try_from_array(&columns[*column], at), Ok)
        };
        let values = rows.iter().enumerate().map(value).collect::<Result<Vec<_>, _>>().sql()?;
        columns[*column] = ScalarValue::iter_to_array(values).sql()?;
    }
    if patched.is_empty() { Ok(decoded) } else { RecordBatch::try_new(decoded.schema(), columns).sql() }
}

/// The spill state of a keyed table that outgrew memory. The table is read again from the start and sorted by key.
enum Spill {
    Sorting(Sorter),
    Reading(Sorted),
}

struct Reader {
    scan: Scan,
    unread: VecDeque<(PartitionId, Range<Offset>)>,
    spill: Option<Spill>,
    /// The number of records skipped since rows were last returned, and the error for the first one.
    skipped: Option<(u64, String)>,
    decoder: RecordDecoder,
    keys: Option<KeyReader>,
    /// The latest record of each key of a keyed table, held until the whole topic has been read.
    latest: HashMap<Vec<u8>, Latest>,
    /// The last change event of each key that could not be applied, and why. `None` stands for a key that is not known.
    stale: HashMap<Option<Vec<u8>>, (RowVersion, String)>,
    /// The time and the position of the last truncation.
    truncated: Option<(i64, RowVersion)>,
    memory: MemoryReservation,
    /// Decoded rows, in slices small enough to be repeated for each of their windows.
    ready: VecDeque<RecordBatch>,
}

impl Reader {
    fn new(scan: Scan, memory: MemoryReservation) -> Result<Self> {
        let table = &scan.source.table;
        let keys = table.changing_key().map(|key| KeyReader::new(key, &table.def.reading)).transpose()?;
        let reading = Reading { follows_events: true, ..table.def.reading.clone() };
        let decoder = RecordDecoder::new(&reading, scan.decoded.clone())?;
        Ok(Self {
            unread: scan.unread.clone(),
            spill: None,
            skipped: None,
            scan,
            decoder,
            keys,
            latest: HashMap::new(),
            stale: HashMap::new(),
            truncated: None,
            memory,
            ready: VecDeque::new(),
        })
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while self.ready.is_empty() && self.advance().await? {
            // Reads from memory are always ready, so without this yield the scan would hog the thread.
            tokio::task::yield_now().await;
        }
        self.skipped.take().into_iter().for_each(|skipped| self.scan.source.findings.skip(skipped));
        self.ready.pop_front().map(|rows| self.scan.batch(&rows)).transpose()
    }

    /// Does a piece of the work. Returns false if none was left.
    async fn advance(&mut self) -> Result<bool> {
        self.unread.retain(|(_, offsets)| !offsets.is_empty());
        if let Some((partition, offsets)) = self.unread.front().cloned() {
            let batches = self.scan.source.broker.read(partition, offsets.start, READ_BYTES).await?;
            // A record of a few bytes takes room in every column, so a wide table is decoded in smaller parts.
            let first = batches.first().map_or(0, |first| first.batch.base_offset()).max(offsets.start);
            let offsets = offsets.start..offsets.end.min(first + (MAX_VALUES / self.scan.decoded.len().max(1)) as u64);
            self.unread[0].1.start =
                batches.last().map_or(self.unread[0].1.end, |last| last.batch.end_offset().min(offsets.end));
            if self.unread.iter().all(|(_, offsets)| offsets.is_empty()) {
                let source = &self.scan.source;
                source.findings.of_table(&source.table, |(_, is_whole)| *is_whole = true);
            }
            return self.take_batches(partition.index, &offsets, &batches).map(|()| true);
        }
        match self.spill.take() {
            Some(Spill::Sorting(sorter)) => self.spill = Some(Spill::Reading(sorter.finish()?)),
            Some(Spill::Reading(mut sorted)) => {
                let (entries, ends_key) = by_key::next_chunk(&mut sorted)?;
                let is_last = sorted.peek().is_none();
                self.spill = Some(Spill::Reading(sorted));
                self.take_in(entries.iter().map(|entry| by_key::record(entry)).collect::<Result<_>>()?)?;
                if ends_key {
                    self.release_latest()?;
                }
                self.spill.take_if(|_| is_last);
            }
            None if self.latest.is_empty() && self.stale.is_empty() => return Ok(false),
            None => self.release_latest()?,
        }
        Ok(true)
    }

    fn begin_to_spill(&mut self) -> Result<()> {
        let source = &self.scan.source;
        (self.latest, self.stale, self.truncated, self.skipped) = Default::default();
        self.memory.free();
        self.memory.try_grow(source.sort_bytes).sql()?;
        self.spill = Some(Spill::Sorting(Sorter::new(source.broker.spill_files(), source.sort_bytes)));
        self.unread = self.scan.unread.clone();
        Ok(())
    }

    fn take_batches(&mut self, partition: u32, offsets: &Range<Offset>, batches: &[StoredBatch]) -> Result<()> {
        let mut records = Vec::new();
        for stored in batches {
            for record in stored.batch.records() {
                let record = Record::of(&InputRecord { record: record?, stored_at: stored.stored_at }, partition);
                records.extend(offsets.contains(&record.version.offset).then_some(record));
            }
        }
        let (Some(Spill::Sorting(sorter)), Some(keys)) = (&mut self.spill, &mut self.keys) else {
            return self.take_in(records);
        };
        let keys = keys.keys(records.iter().copied(), &self.scan.registry)?;
        keys.iter().zip(&records).try_for_each(|(key, record)| by_key::push(sorter, key.as_deref().ok(), record))
    }

    fn take_in(&mut self, mut records: Vec<Record<'_>>) -> Result<()> {
        if let Some(pinned) = &self.scan.source.pinned {
            // As in a job, a late or rejected row of a view deletes the previous row with the same key.
            let deletes = self.scan.source.table.changing_key().is_some_and(|key| key.from_record);
            records.retain_mut(|record| {
                let is_used = !pinned.set_aside.contains(&(record.version.partition, record.version.offset));
                record.value = record.value.filter(|_| is_used);
                is_used || deletes
            });
        }
        let decoded = self.decoder.decode(records.iter().copied(), &self.scan.registry)?;
        let (source, mut usable) = (&self.scan.source, vec![true; records.len()]);
        let describe = |row: usize, reason: &str| {
            let RowVersion { partition, offset, .. } = records[row].version;
            format!("{}/{partition}/{offset}: {reason}", source.topic.name)
        };
        let mut skip = |row: usize, reason: &str| self.skipped.get_or_insert_with(|| (0, describe(row, reason))).0 += 1;
        source.findings.of_table(&source.table, |(absent, _)| absent.note(&self.decoder, &records, &decoded));
        for (row, reason) in &decoded.refused {
            usable[*row] = false;
            skip(*row, reason);
        }

        let Some(keys) = &mut self.keys else {
            let has_row = usable.iter().zip(&records).map(|(usable, record)| *usable && record.value.is_some());
            self.push_ready(&filter_record_batch(&decoded.rows, &BooleanArray::from_iter(has_row)).sql()?);
            return Ok(());
        };
        let reading = &source.table.def.reading;
        let keeps_keys = !reading.derived.is_empty() || !reading.layout.key_fields.is_empty();
        for (row, key) in keys.keys(records.iter().copied(), &self.scan.registry)?.into_iter().enumerate() {
            let Record { key: own_key, value, timestamp, version } = records[row];
            let value = value.filter(|_| decoded.deletes.binary_search(&row).is_err());
            let made_at = decoded.events.made_at.get(row).copied().unwrap_or(0);
            match key {
                key if !usable[row] && reading.has_change_events() => {
                    let reason = &decoded.refused[decoded.refused.partition_point(|(at, _)| *at < row)].1;
                    self.stale.insert(key.ok(), (version, describe(row, reason)));
                }
                _ if !usable[row] => {}
                _ if decoded.events.is_truncation(row) => self.truncated = self.truncated.max(Some((made_at, version))),
                Err(reason) => {
                    skip(row, &reason);
                    self.stale.extend(reading.has_change_events().then(|| (None, (version, describe(row, &reason)))));
                }
                Ok(key) if self.latest.get(&key).is_some_and(|known| known.version > version) => {}
                Ok(key) => {
                    let (old, unchanged) = (self.latest.get(&key), decoded.events.unchanged_in(row));
                    let Some(kept) = self.scan.kept_values(&mut self.decoder, old, unchanged)? else {
                        skip(row, NO_EARLIER_ROW);
                        self.stale.insert(Some(key), (version, describe(row, NO_EARLIER_ROW)));
                        continue;
                    };
                    let own_key = own_key.filter(|_| keeps_keys).map(<[u8]>::to_vec);
                    let latest =
                        Latest { version, timestamp, key: own_key, value: value.map(<[u8]>::to_vec), made_at, kept };
                    let key_cost = key.len() + KEY_OVERHEAD;
                    let is_counted = self.spill.is_none();
                    if is_counted
                        && (self.memory.size() > source.row_bytes
                            || self.memory.try_grow(key_cost + latest.size()).is_err())
                    {
                        return self.begin_to_spill();
                    }
                    if let Some(old) = self.latest.insert(key, latest).filter(|_| is_counted) {
                        self.memory.shrink(key_cost + old.size());
                    }
                }
            }
        }
        Ok(())
    }

    /// Fails if a change event could not be applied, and no later one has replaced its row. A verification does not fail,
    /// since it leaves out what its job has left out.
    fn refuse_stale_rows(&mut self) -> Result<()> {
        let is_replaced = |key: &Option<Vec<u8>>, version: RowVersion| {
            let latest = key.as_ref().and_then(|key| self.latest.get(key));
            latest.is_some_and(|row| row.version > version && row.kept.is_empty())
                || self.truncated.is_some_and(|(_, at)| at > version)
        };
        let stale = std::mem::take(&mut self.stale).into_iter().filter(|_| self.scan.source.pinned.is_none());
        let first = stale.filter(|(key, (version, _))| !is_replaced(key, *version)).map(|(_, event)| event).min();
        first.map_or(Ok(()), |(_, event)| {
            Err(Error::invalid(format!("a change event cannot be applied: {event}"))
                .with_help("correct the table's columns, or read a view that has on_error = 'reject'"))
        })
    }

    /// Decodes the rows that are left, in the order in which they were written.
    fn release_latest(&mut self) -> Result<()> {
        self.refuse_stale_rows()?;
        let stands = |row: &Latest| row.value.is_some() && Some((row.made_at, row.version)) > self.truncated;
        let mut rows: Vec<_> = std::mem::take(&mut self.latest).into_values().filter(stands).collect();
        rows.sort_unstable_by_key(|row| std::cmp::Reverse(row.version));
        while !rows.is_empty() {
            let mut earliest = rows.split_off(rows.len().saturating_sub(ROWS_PER_BATCH));
            earliest.reverse();
            let decoded = self.decoder.decode(earliest.iter().map(Latest::record), &self.scan.registry)?;
            self.push_ready(&with_kept_values(decoded.rows, &earliest)?);
        }
        Ok(())
    }

    fn push_ready(&mut self, rows: &RecordBatch) {
        let slice = (ROWS_PER_BATCH / self.scan.source.window.map_or(1, |(window, _)| window.per_record())).max(1);
        let starts = (0..rows.num_rows()).step_by(slice);
        self.ready.extend(starts.map(|start| rows.slice(start, slice.min(rows.num_rows() - start))));
    }
}

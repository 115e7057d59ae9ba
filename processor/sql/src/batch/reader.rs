//! Reads a scan's records, from the table's index or from its topic, and keeps the latest record of each key.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion::execution::memory_pool::MemoryReservation;
use hashbrown::HashMap;
use logmill_types::spill::{Sorted, Sorter};
use logmill_types::{Error, Offset, PartitionId, Result};

use super::by_key;
use super::latest::{Latest, with_kept_values};
use super::scan::Scan;
use crate::error::SqlResult;
use crate::index::{Found, IndexScan, Selection, Step};
use crate::table::{KeyReader, NO_EARLIER_ROW, Reading, Record, RecordDecoder, RowVersion};

const READ_BYTES: usize = 512 << 10;
const ROWS_PER_BATCH: usize = 8192;
const MAX_VALUES: usize = 1 << 20;

/// What a key costs in memory beyond its bytes and its row's.
const KEY_OVERHEAD: usize = 128;

/// The spill state of a keyed table that outgrew memory. The table is read again from the start and sorted by key.
enum Spill {
    Sorting(Sorter),
    Reading(Sorted),
}

pub(super) struct Reader {
    scan: Scan,
    /// The rest of the read of the index. It stays after the index has been given up, to say which rows are wanted.
    index: Option<IndexScan>,
    is_in_index: bool,
    rows_given: usize,
    /// How many of the session's held statements have been read.
    held_read: usize,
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
    pub fn new(scan: Scan, memory: MemoryReservation) -> Result<Self> {
        let table = &scan.source.table;
        let keys = table.changing_key().map(|key| KeyReader::new(key, &table.def.reading)).transpose()?;
        let reading = Reading { follows_events: true, ..table.def.reading.clone() };
        let decoder = RecordDecoder::new(&reading, scan.decoded.clone())?;
        Ok(Self {
            index: scan.index.clone(),
            is_in_index: scan.index.is_some(),
            rows_given: 0,
            held_read: 0,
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

    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while self.ready.is_empty() && self.advance().await? {
            // Reads from memory are always ready, so without this yield the scan would hog the thread.
            tokio::task::yield_now().await;
        }
        self.skipped.take().into_iter().for_each(|skipped| self.scan.source.findings.skip(skipped));
        self.ready.pop_front().map(|rows| self.scan.batch(&rows)).transpose()
    }

    /// Does a piece of the work. Returns false if none was left.
    async fn advance(&mut self) -> Result<bool> {
        if let Some(index) = self.index.as_mut().filter(|_| self.is_in_index) {
            if index.selection.is_enough && Some(self.rows_given) >= index.selection.likely_rows {
                return Ok(false);
            }
            match index.next().await? {
                Step::Entries(found, covered) => self.take_entries(&found, &covered)?,
                Step::ReadTopic => self.is_in_index = false,
                Step::Done => {
                    let source = &self.scan.source;
                    source.findings.of_table(&source.table, |(_, is_whole)| *is_whole = true);
                    return Ok(false);
                }
            }
            return Ok(true);
        }
        self.unread.retain(|(_, offsets)| !offsets.is_empty());
        if let Some((partition, offsets)) = self.unread.front().cloned() {
            let batches = self.scan.source.broker.read(partition, offsets.start, READ_BYTES).await?;
            // A record of a few bytes takes room in every column, so a wide table is decoded in smaller parts.
            let first = batches.first().map_or(0, |first| first.batch.base_offset()).max(offsets.start);
            let offsets = offsets.start..offsets.end.min(first + (MAX_VALUES / self.scan.decoded.len().max(1)) as u64);
            self.unread[0].1.start =
                batches.last().map_or(self.unread[0].1.end, |last| last.batch.end_offset().min(offsets.end));
            if self.unread[0].1.is_empty() {
                self.scan.source.require_uncompacted(partition, &self.unread[0].1).await?;
            }
            if self.unread.iter().all(|(_, offsets)| offsets.is_empty()) {
                let source = &self.scan.source;
                source.findings.of_table(&source.table, |(_, is_whole)| *is_whole = true);
            }
            return self.take_records(Record::all_in(&batches, partition.index, &offsets)?).map(|()| true);
        }
        if let Some(writes) = self.scan.source.held.get(self.held_read).cloned() {
            self.held_read += 1;
            return self.take_records(writes.records()?).map(|()| true);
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
        (self.latest, self.stale, self.truncated, self.skipped, self.held_read) = Default::default();
        self.memory.free();
        self.memory.try_grow(source.sort_bytes).sql()?;
        self.spill = Some(Spill::Sorting(Sorter::new(source.broker.spill_files(), source.sort_bytes)));
        self.unread = self.scan.unread.clone();
        Ok(())
    }

    /// Takes all the records of some keys, which `covered` has the range of.
    fn take_entries(&mut self, found: &[Found], covered: &Selection) -> Result<()> {
        let (mut records, held) = (Vec::new(), self.scan.source.held.clone());
        for found in found {
            records.extend(found.records()?);
        }
        for (writes, index) in held.iter().zip(self.index.iter().cycle()) {
            records.extend(writes.records_where(&index.layout, &self.scan.registry, |key| covered.includes(key))?);
        }
        records.sort_unstable_by_key(|record| record.version);
        for part in records.chunks((MAX_VALUES / self.scan.decoded.len().max(1)).max(1)) {
            self.take_in(part.to_vec())?;
        }
        self.release_latest()
    }

    fn take_records(&mut self, mut records: Vec<Record<'_>>) -> Result<()> {
        if let Some(index) = &self.index {
            let keys = index.layout.keys(&mut index.layout.key_reader()?, &records, &self.scan.registry)?;
            let mut is_wanted = keys.iter().map(|key| key.as_deref().is_none_or(|key| index.still_wants(key)));
            records.retain(|_| is_wanted.next() == Some(true));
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
                let place = (record.version.partition, record.version.offset);
                let is_used =
                    !pinned.set_aside.contains(&place) && pinned.only.as_ref().is_none_or(|it| it.contains(&place));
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
        // A few chosen rows do not show that a column is absent from the table.
        if self.index.as_ref().is_none_or(|index| !index.selection.is_narrowed && index.selection.likely_rows.is_none())
        {
            source.findings.of_table(&source.table, |(absent, _)| absent.note(&self.decoder, &records, &decoded));
        }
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
                    let is_counted = self.spill.is_none() && !self.is_in_index;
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
        self.rows_given += rows.num_rows();
        let starts = (0..rows.num_rows()).step_by(slice);
        self.ready.extend(starts.map(|start| rows.slice(start, slice.min(rows.num_rows() - start))));
    }
}

//! From a plan's last rows to output records. A key that changes many times in a step is written once.

use std::ops::Range;

use arrow::array::ArrayRef;
use logmill_engine::Stop;
use logmill_formats::Encoder;
use logmill_runtime::StepBuilder;
use logmill_types::Result;
use logmill_types::partitioner::key_hash;

use super::hasher::KeyHasher;
use super::key_index::KeyIndex;
use super::records::Records;
use super::rows::{PIECE_BYTES, Rows};
use crate::cell;
use crate::cell::columns::{show, to_all_arrays};
use crate::plan::{Plan, Write};
use crate::strings::{Strings, recycle};

/// What a record takes beyond its cells and its columns' names, about.
const RECORD_BYTES: usize = 32;

/// A key's cells, and its row unless it is deleted.
type Record<'a> = (&'a [u8], Option<&'a [u8]>);

/// Where the row of a key before the step is, if it had one, and its row now.
struct Change {
    before: Option<Range<usize>>,
    /// Its room outlives a retraction, since another row mostly follows.
    after: Range<usize>,
    stands: bool,
}

pub(super) struct Writer {
    plan: Write,
    /// Absent if records are stored as JSON, under the text of their keys.
    pub encoder: Option<Encoder>,
    hasher: KeyHasher,
    key_width: usize,
    record_bytes: usize,
    /// Whether a row replaces its key's earlier one without a retraction.
    takes_upserts: bool,
    /// A key may then have a record though its first change is an insertion.
    keys_are_forgotten: bool,
    keys: KeyIndex,
    changes: Vec<Change>,
    rows: Vec<u8>,
    held_bytes: usize,
}

fn append(rows: &mut Vec<u8>, row: &[u8]) -> Range<usize> {
    rows.extend_from_slice(row);
    rows.len() - row.len()..rows.len()
}

impl Writer {
    pub fn new(plan: &Plan, write: &Write) -> Self {
        let names = write.key.iter().flatten().chain(&write.columns).map(|column| column.name.len() + 8);
        Self {
            hasher: KeyHasher::of(plan),
            key_width: write.key.as_ref().map_or(0, Vec::len),
            record_bytes: RECORD_BYTES + names.sum::<usize>(),
            takes_upserts: plan.nodes.iter().any(|node| node.op.upserts()),
            keys_are_forgotten: plan.state_ttl.is_some(),
            plan: write.clone(),
            encoder: None,
            keys: KeyIndex::default(),
            changes: Vec::new(),
            rows: Vec::new(),
            held_bytes: 0,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes.max(self.rows.len() / 2)
    }

    /// Each row is one insertion or one retraction.
    pub fn take(&mut self, rows: &Rows, step: &mut StepBuilder) -> Result<(), Stop> {
        let rows = rows.iter().map(|(row, weight)| (cell::split(row, self.key_width), weight));
        if !self.plan.rows_change || self.takes_upserts {
            return self.write_all(rows.map(|((key, row), weight)| (key, (weight > 0).then_some(row))), step);
        }
        for ((key, row), weight) in rows {
            let (number, is_new) = self.keys.find_or_add(key);
            if is_new {
                self.held_bytes += key.len() + self.record_bytes;
                let before = (weight < 0).then(|| append(&mut self.rows, row));
                self.changes.push(Change { before, after: 0..0, stands: false });
            }
            let change = &mut self.changes[number];
            change.stands = weight > 0;
            if change.stands {
                self.held_bytes = self.held_bytes + row.len() - change.after.len();
                match self.rows[change.after.clone()].get_mut(..row.len()) {
                    Some(room) => {
                        room.copy_from_slice(row);
                        change.after.end = change.after.start + row.len();
                    }
                    None => change.after = append(&mut self.rows, row),
                }
            }
        }
        Ok(())
    }

    pub fn flush(&mut self, step: &mut StepBuilder) -> Result<(), Stop> {
        let row = |range: &Range<usize>| &self.rows[range.clone()];
        let changed = self.changes.iter().enumerate().filter_map(|(number, change)| {
            let after = change.stands.then(|| row(&change.after));
            let differs = change.before.as_ref().map(row) != after || self.keys_are_forgotten && !change.stands;
            differs.then(|| (self.keys.key(number), after))
        });
        self.write_all(changed, step)?;
        self.keys.clear();
        recycle(&mut self.changes);
        recycle(&mut self.rows);
        self.held_bytes = 0;
        Ok(())
    }

    /// Writes a piece at a time, so that its columns and its texts stay in the CPU's cache.
    fn write_all<'a>(&self, records: impl Iterator<Item = Record<'a>>, step: &mut StepBuilder) -> Result<(), Stop> {
        let (mut piece, mut bytes) = (Vec::new(), 0);
        for record @ (key, row) in records {
            piece.push(record);
            bytes += key.len() + row.map_or(0, <[u8]>::len) + self.record_bytes;
            if bytes >= 2 * PIECE_BYTES {
                self.write(&piece, step)?;
                piece.clear();
                bytes = 0;
            }
        }
        if piece.is_empty() { Ok(()) } else { self.write(&piece, step) }
    }

    fn write(&self, records: &[Record<'_>], step: &mut StepBuilder) -> Result<(), Stop> {
        let mut failures = vec![None; records.len()];
        let cells: Vec<_> = records.iter().map(|(key, _)| *key).collect();
        let key_arrays = to_all_arrays(&cells, self.plan.key.as_deref().unwrap_or_default())?;
        let keys = self.key_texts(&key_arrays, records.len(), |at, reason| failures[at] = Some(reason))?;
        let (with_row, rows): (Vec<_>, Vec<_>) = (0..records.len()).filter_map(|at| Some((at, records[at].1?))).unzip();
        let fail = |row: usize, reason| _ = failures[with_row[row]].get_or_insert(reason);
        let values = self.records(&to_all_arrays(&rows, &self.plan.columns)?, fail)?;

        let (mut numbers, hashes) = (0..rows.len(), self.plan.spread.as_ref().map(|parts| self.hashes(&cells, parts)));
        for (at, ((_, row), failure)) in records.iter().zip(failures).enumerate() {
            let (key, number) = (keys.as_ref().map(|keys| keys.get(at)), row.and_then(|_| numbers.next()));
            let key_group = match &hashes {
                Some(hashes) => step.key_group(hashes[at]),
                None => step.own_key_group(key.map_or(0, key_hash)),
            };
            if let Some((reason, row)) = failure.as_ref().zip(*row) {
                let shown = show(row, &self.plan.columns)?;
                step.fail_result(key_group, key.unwrap_or(&shown), &shown, reason)?;
            }
            // A row that fails takes the earlier one with it, unless it is its key that has no text.
            match (self.plan.rows_change, failure.is_none()) {
                (false, true) => values.write((key_group, key), number, false, step)?,
                (true, is_sound) if is_sound || key != Some(&[]) => {
                    values.write((key_group, key), number.filter(|_| is_sound), true, step)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Hashes these parts of each key.
    fn hashes(&self, keys: &[&[u8]], parts: &[usize]) -> Vec<u32> {
        let mut hashed = Strings::default();
        for key in keys {
            hashed.push_with(|out| parts.iter().for_each(|at| out.extend_from_slice(cell::nth(key, *at))));
        }
        self.hasher.hash_all(&hashed.iter().collect::<Vec<_>>())
    }

    fn key_texts(&self, arrays: &[ArrayRef], rows: usize, fail: impl FnMut(usize, String)) -> Result<Option<Strings>> {
        let Some(columns) = &self.plan.key else { return Ok(None) };
        Strings::of_keys(columns.iter().map(|column| column.name.as_str()).zip(arrays), rows, fail).map(Some)
    }

    fn records(&self, arrays: &[ArrayRef], fail: impl FnMut(usize, String)) -> Result<Records<'_>> {
        Records::new(&self.plan.columns, arrays, self.encoder.as_ref(), fail)
    }

    /// Returns the keys and the values of rows that are in columns, the key's first.
    pub fn texts(
        &self,
        arrays: &[ArrayRef],
        mut fail: impl FnMut(usize, String),
    ) -> Result<(Option<Strings>, Records<'_>)> {
        let (keys, values) = arrays.split_at(self.key_width);
        let records = self.records(values, &mut fail)?;
        Ok((self.key_texts(keys, values.first().map_or(0, |column| column.len()), fail)?, records))
    }
}

//! From a graph's last rows to output records. A key that changes many times in a step is written once.

use arrow::array::ArrayRef;
use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;
use logmill_engine::Stop;
use logmill_formats::Column;
use logmill_runtime::StepBuilder;
use logmill_types::Result;
use logmill_types::partitioner::key_hash;

use super::cell::{self, Short};
use super::columns::{CellWriter, show, to_all_arrays};
use super::rows::Rows;
use crate::operators::Strings;
use crate::plan::graph::Write;

/// What a record takes beyond its cells and its columns' names, about.
const RECORD_BYTES: usize = 32;

/// The row of a key before the step, if it had one, and its row now.
struct Change {
    before: Option<Vec<u8>>,
    /// Its buffer outlives a retraction, since another row mostly follows.
    after: Vec<u8>,
    stands: bool,
}

impl Change {
    fn after(&self) -> Option<&[u8]> {
        self.stands.then_some(&self.after)
    }
}

fn hash_parts(key: &[u8], parts: &[usize]) -> u32 {
    let mut hashed = Short::new();
    parts.iter().for_each(|at| hashed.extend_from_slice(cell::nth(key, *at)));
    cell::hash(&hashed)
}

/// What a graph that spreads its rows by these columns makes of each row.
pub(crate) fn hash_as_cells(arrays: &[ArrayRef], columns: &[Column], rows: usize) -> Result<Vec<u32>> {
    let (writers, mut cells) = (CellWriter::all(arrays, columns)?, Vec::new());
    let hash = |row| {
        cells.clear();
        writers.iter().for_each(|writer| writer.write(row, &mut cells));
        cell::hash(&cells)
    };
    Ok((0..rows).map(hash).collect())
}

pub(super) struct Writer {
    plan: Write,
    key_width: usize,
    record_bytes: usize,
    /// A key may then have a record though its first change is an insertion.
    keys_are_forgotten: bool,
    changes: HashMap<Short, Change>,
    held_bytes: usize,
}

impl Writer {
    pub fn new(plan: Write, keys_are_forgotten: bool) -> Self {
        let names = plan.key.iter().flatten().chain(&plan.columns).map(|column| column.name.len() + 8);
        let (key_width, record_bytes) = (plan.key.as_ref().map_or(0, Vec::len), RECORD_BYTES + names.sum::<usize>());
        Self { plan, key_width, record_bytes, keys_are_forgotten, changes: HashMap::new(), held_bytes: 0 }
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Each row is one insertion or one retraction.
    pub fn take(&mut self, rows: &Rows, step: &mut StepBuilder) -> Result<(), Stop> {
        let rows = rows.iter().map(|(row, weight)| (cell::split(row, self.key_width), weight));
        if !self.plan.rows_change {
            let records: Vec<_> = rows.map(|((key, row), _)| (key, Some(row))).collect();
            return self.write(&records, step);
        }
        for ((key, row), weight) in rows {
            let change = match self.changes.entry_ref(key) {
                EntryRef::Occupied(known) => known.into_mut(),
                EntryRef::Vacant(place) => {
                    self.held_bytes += key.len() + self.record_bytes;
                    let before = (weight < 0).then(|| row.to_vec());
                    place.insert_with_key(Short::from_slice(key), Change { before, after: Vec::new(), stands: false })
                }
            };
            change.stands = weight > 0;
            if change.stands {
                self.held_bytes = self.held_bytes + row.len() - change.after.len();
                row.clone_into(&mut change.after);
            }
        }
        Ok(())
    }

    pub fn flush(&mut self, step: &mut StepBuilder) -> Result<(), Stop> {
        let changes = std::mem::take(&mut self.changes);
        let differs =
            |change: &Change| change.before.as_deref() != change.after() || self.keys_are_forgotten && !change.stands;
        let changed = changes.iter().filter(|(_, change)| differs(change));
        let mut records: Vec<_> = changed.map(|(key, change)| (&key[..], change.after())).collect();
        records.sort_unstable();
        self.held_bytes = 0;
        self.write(&records, step)
    }

    /// Each is a key's cells, and its row unless it is deleted.
    fn write(&self, records: &[(&[u8], Option<&[u8]>)], step: &mut StepBuilder) -> Result<(), Stop> {
        if records.is_empty() {
            return Ok(());
        }
        let mut failures = vec![None; records.len()];
        let keys = self.plan.key.as_ref().map(|columns| self.key_texts(records, columns, &mut failures)).transpose()?;
        let (with_row, rows): (Vec<_>, Vec<_>) = (0..records.len()).filter_map(|at| Some((at, records[at].1?))).unzip();
        let fail = |row: usize, reason| _ = failures[with_row[row]].get_or_insert(reason);
        let objects = Strings::of_rows(&self.plan.columns, &to_all_arrays(&rows, &self.plan.columns)?, fail)?;

        let mut objects = objects.iter();
        for (at, ((cells, row), failure)) in records.iter().zip(failures).enumerate() {
            let (key, object) = (keys.as_ref().map(|keys| keys.get(at)), row.and_then(|_| objects.next()));
            let key_group = match &self.plan.spread {
                Some(parts) => step.key_group(hash_parts(cells, parts)),
                None => step.own_key_group(key.map_or(0, key_hash)),
            };
            if let Some((reason, row)) = failure.as_ref().zip(*row) {
                let shown = show(row, &self.plan.columns)?;
                step.fail_result(key_group, key.unwrap_or(&shown), &shown, reason)?;
            }
            // A row that fails takes the earlier one with it, unless it is its key that has no text.
            match (self.plan.rows_change, failure.is_none()) {
                (false, true) => step.write(key_group, key, object)?,
                (true, is_sound) if is_sound || key != Some(&[]) => {
                    step.replace(key_group, key, object.filter(|_| is_sound))?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn key_texts(
        &self,
        records: &[(&[u8], Option<&[u8]>)],
        columns: &[Column],
        failures: &mut [Option<String>],
    ) -> Result<Strings> {
        let arrays = to_all_arrays(&records.iter().map(|(key, _)| *key).collect::<Vec<_>>(), columns)?;
        let named = columns.iter().map(|column| column.name.as_str()).zip(&arrays);
        Strings::of_keys(named, records.len(), |at, reason| failures[at] = Some(reason))
    }
}

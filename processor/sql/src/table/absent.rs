//! Finds the columns that no record has had a field for. Such a column is always NULL, and is probably misspelled.

use std::collections::BTreeMap;

use logmill_engine::migration::FieldCheck;
use logmill_formats::{Column, Decoded};
use logmill_runtime::InputRecord;
use logmill_types::Result;
use logmill_types::batch::StoredBatch;
use logmill_types::registry::Registry;
use logmill_types::units::counted;

use super::{Reading, Record, RecordDecoder};

/// Tracks which of one table's columns have been seen in its records.
#[derive(Clone, Debug, Default)]
pub(crate) struct AbsentColumns {
    /// The number of records that produced a row.
    rows: u64,
    is_found: BTreeMap<String, bool>,
}

impl AbsentColumns {
    /// Records the fields seen in a batch. `decoded` must be what `decoder` has just produced from `records`.
    pub fn note(&mut self, decoder: &RecordDecoder, records: &[Record<'_>], decoded: &Decoded) {
        let values = records.iter().filter(|record| record.value.is_some()).count();
        self.rows += values.saturating_sub(decoded.refused.len() + decoded.deletes.len()) as u64;
        for (column, is_found) in decoder.fields_found() {
            *self.is_found.entry(column.name.clone()).or_default() |= is_found;
        }
    }

    /// Returns a warning if any column is absent. `has_read_all` is true if the table has no other records.
    pub fn warning(&self, table: &str, has_read_all: bool) -> Option<String> {
        let absent = self.is_found.iter().filter(|(_, is_found)| !**is_found);
        let names: Vec<_> = absent.map(|(name, _)| format!("`{name}`")).collect();
        let which = match has_read_all {
            true => format!("no record of `{table}`"),
            false => format!("in a sample of {} of `{table}`, none", counted(self.rows, "record")),
        };
        let (is, its) = if names.len() == 1 { ("it is", "its name") } else { ("they are", "their names") };
        (self.rows > 0 && !names.is_empty())
            .then(|| format!("{which} has a field for {}, so {is} NULL: check {its}", names.join(" or ")))
    }
}

/// Checks the records of one of a job's sources for absent columns.
pub(crate) struct SourceCheck {
    table: String,
    decoder: RecordDecoder,
    absent: AbsentColumns,
}

impl SourceCheck {
    pub fn new(table: &str, reading: &Reading, columns: &[Column]) -> Result<Self> {
        let reading = Reading { follows_events: true, ..reading.clone() };
        let decoder = RecordDecoder::new(&reading, columns.to_vec())?;
        Ok(Self { table: table.to_owned(), decoder, absent: AbsentColumns::default() })
    }
}

impl FieldCheck for SourceCheck {
    fn take(&mut self, partition: u32, stored: &StoredBatch, registry: &Registry) -> Result<bool> {
        /// Most tables have all of their fields in the first record.
        const AT_ONCE: usize = 64;
        let of = |record| Record::of(&InputRecord { record, stored_at: stored.stored_at }, partition);
        let records = stored.batch.records().map(|record| record.map(of)).collect::<Result<Vec<_>, _>>()?;
        for records in records.chunks(AT_ONCE) {
            let decoded = self.decoder.decode(records.iter().copied(), registry)?;
            self.absent.note(&self.decoder, records, &decoded);
            if self.absent.is_found.values().all(|is_found| *is_found) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn warning(&self, has_read_all: bool) -> Option<String> {
        self.absent.warning(&self.table, has_read_all)
    }
}

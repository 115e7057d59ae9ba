//! Turns a partition's next records into changes to its index.

use std::sync::Arc;

use logmill_engine::tables::{IndexChanges, IndexFlags, IndexInput, IndexSignature, TableIndex};
use logmill_formats::{Column, Decoded};
use logmill_types::registry::Registry;
use logmill_types::{Result, codec};
use parking_lot::Mutex;

use super::entry::{Completeness, Entry, IndexedRecord};
use super::{Cells, IndexLayout, UNKNOWN, hash};
use crate::table::{KeyReader, Reading, Record, RecordDecoder, find_column, include_column};

/// A record of a few bytes takes room in every column, so a wide table is decoded in parts of this many values.
const MAX_VALUES: usize = 1 << 18;

const MAX_REFUSED: usize = 8;

pub(crate) struct IndexWriter {
    layout: Arc<IndexLayout>,
    /// The columns that are decoded. A job has written a view's records, so only a table's need checking.
    columns: Vec<Column>,
    idle_decoders: Mutex<Vec<(KeyReader, RecordDecoder)>>,
}

/// What the index needs to know of one record.
struct Examined<'a> {
    key: Vec<u8>,
    record: IndexedRecord<'a>,
    deletes: bool,
    secondary_keys: Vec<Vec<u8>>,
}

impl IndexWriter {
    pub fn new(layout: Arc<IndexLayout>) -> Self {
        let mut columns = if layout.key.from_record { Vec::new() } else { layout.def.columns.clone() };
        layout.secondary.iter().flatten().for_each(|column| _ = include_column(&mut columns, column));
        Self { layout, columns, idle_decoders: Mutex::default() }
    }

    fn examine<'a>(
        &self,
        (reader, decoder): &mut (KeyReader, RecordDecoder),
        records: &[Record<'a>],
        registry: &Registry,
        flags: &mut IndexFlags,
    ) -> Result<Vec<Examined<'a>>> {
        let layout = &*self.layout;
        let keys = layout.keys(reader, records, registry)?;
        if layout.is_compacted && !layout.key.from_record && !flags.depends_on_compaction {
            // Compaction goes by the record's key. If that is not the row's, compaction removes rows that are current.
            let tombstones: Vec<_> = records.iter().map(|record| Record { value: None, ..*record }).collect();
            flags.depends_on_compaction = layout.keys(reader, &tombstones, registry)? != keys;
        }
        if keys.contains(&None) {
            // A table skips such a record. A view has its row, and a change event could be for any row.
            flags.is_irregular = true;
            flags.is_unusable |= layout.key.from_record || layout.def.reading.has_change_events();
        }
        let whole = |(key, record): (Option<Vec<u8>>, &Record<'a>)| {
            let (deletes, record) = (record.value.is_none(), IndexedRecord::new(*record, Completeness::Whole));
            Some(Examined { key: key?, record, deletes, secondary_keys: Vec::new() })
        };
        let mut examined: Vec<_> = keys.into_iter().zip(records).map(whole).collect();
        if !self.columns.is_empty() {
            let decoded = decoder.decode(records.iter().copied(), registry)?;
            flags.is_irregular |= !decoded.refused.is_empty() || !decoded.events.unchanged.is_empty();
            flags.is_unusable |= !decoded.events.truncations.is_empty();
            self.note_values(&decoded, &mut examined)?;
        }
        Ok(examined.into_iter().flatten().collect())
    }

    fn note_values(&self, decoded: &Decoded, examined: &mut [Option<Examined<'_>>]) -> Result<()> {
        let cells_of = |columns: &Vec<Column>| {
            let array = |column: &Column| Ok(decoded.rows.column(find_column(&self.columns, &column.name)?).clone());
            Cells::new(&columns.iter().map(array).collect::<Result<Vec<_>>>()?, columns)
        };
        let cells = self.layout.secondary.iter().map(cells_of).collect::<Result<Vec<_>>>()?;
        for (row, examined) in examined.iter_mut().enumerate() {
            let Some(Examined { key, record, deletes, secondary_keys }) = examined else { continue };
            let is_refused = decoded.refused.binary_search_by_key(&row, |(row, _)| *row).is_ok();
            let left_out: Vec<_> = decoded.events.unchanged_in(row).collect();
            *deletes = !is_refused && (*deletes || decoded.deletes.binary_search(&row).is_ok());
            if is_refused || !left_out.is_empty() {
                record.completeness =
                    if is_refused { Completeness::Refused } else { Completeness::Partial(hash(&left_out)) };
            }
            for ((number, columns), cells) in (1..).zip(&self.layout.secondary).zip(&cells).filter(|_| !*deletes) {
                let is_known = !is_refused && columns.iter().all(|column| !left_out.contains(&column.name.as_str()));
                let own = if is_known { cells.after(number, row) } else { vec![number, UNKNOWN] };
                secondary_keys.push([&own[..], key].concat());
            }
        }
        Ok(())
    }

    /// Adds the changes for one key, whose new records are `run`.
    fn change_key(
        &self,
        run: &mut [Examined<'_>],
        input: &IndexInput<'_>,
        flags: &mut IndexFlags,
        changes: &mut IndexChanges,
    ) -> Result<()> {
        let (layout, last) = (&*self.layout, &run[run.len() - 1]);
        let last_whole = run.iter().rposition(|examined| examined.record.completeness == Completeness::Whole);
        let needs_old = last_whole.is_none() || !layout.secondary.is_empty() || !layout.key.rows_change;
        let stored = if needs_old { (input.stored)(&last.key)? } else { None };
        let old = stored.as_deref().map(Entry::decode).transpose()?.unwrap_or_default();
        if !layout.key.rows_change {
            // Each record of such a view is a row, so one entry cannot stand for two of them.
            let is_repeated = run.len() > 1 || old.records.iter().any(|old| old.offset != last.record.offset);
            flags.is_unusable |= is_repeated || last.deletes;
        }

        // After a crash, the old entry may already have some of these records.
        let mut entry = Entry::default();
        entry.records.extend(old.records.iter().filter(|old| last_whole.is_none() && old.offset < input.from));
        for Examined { record, .. } in &run[last_whole.unwrap_or(0)..] {
            // Refused records may each be wrong in other columns, so the last few of them are kept.
            let kept = if record.completeness == Completeness::Refused { MAX_REFUSED } else { 1 };
            let alike = || entry.records.iter().enumerate().filter(|(_, it)| it.completeness == record.completeness);
            if let Some((oldest, _)) = alike().next().filter(|_| alike().count() >= kept) {
                entry.records.remove(oldest);
            }
            entry.records.push(*record);
        }
        let old_keys = old.secondary_keys();
        let gone = old_keys.iter().filter(|key| !last.secondary_keys.iter().any(|new| new == **key));
        changes.extend(gone.map(|key| (key.to_vec(), None)));
        changes.extend(last.secondary_keys.iter().map(|key| (key.clone(), Some(last.key.clone().into()))));
        if !layout.secondary.is_empty() {
            entry
                .keys
                .extend([&last.key].into_iter().chain(&last.secondary_keys).map(|key| serde_bytes::Bytes::new(key)));
        }
        flags.has_tombstones |= last.deletes && layout.keys_can_move;
        let value = (!last.deletes || layout.keys_can_move).then(|| codec::encode(&entry).into());
        changes.push((std::mem::take(&mut run[0].key), value));
        Ok(())
    }
}

impl TableIndex for IndexWriter {
    fn signature(&self) -> IndexSignature {
        self.layout.signature
    }

    fn update(&self, input: IndexInput<'_>, flags: &mut IndexFlags) -> Result<IndexChanges> {
        let (layout, idle) = (&*self.layout, self.idle_decoders.lock().pop());
        let new_decoders = || -> Result<_> {
            let reading = Reading { follows_events: true, ..layout.def.reading.clone() };
            Ok((layout.key_reader()?, RecordDecoder::new(&reading, self.columns.clone())?))
        };
        let (mut decoders, mut examined) = (idle.map_or_else(new_decoders, Ok)?, Vec::new());
        let records = Record::all_in(input.batches, input.partition, &(input.from..u64::MAX))?;
        for records in records.chunks(MAX_VALUES / (self.columns.len() + layout.key.columns.len())) {
            examined.extend(self.examine(&mut decoders, records, input.registry, flags)?);
        }
        self.idle_decoders.lock().push(decoders);

        examined.sort_unstable_by(|a, b| a.key.cmp(&b.key).then(a.record.offset.cmp(&b.record.offset)));
        let mut changes = Vec::new();
        for run in examined.chunk_by_mut(|a, b| a.key == b.key) {
            self.change_key(run, &input, flags, &mut changes)?;
        }
        if flags.is_irregular {
            flags.depends_on_compaction |= layout.is_compacted;
            // A record that could not be decoded may name a schema that this node has yet to learn.
            flags.registry_revision = layout.def.reading.layout.names_schemas().then_some(input.registry.revision);
        }
        Ok(changes)
    }
}

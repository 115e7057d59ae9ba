//! The index of a keyed table or view: its keys and entries, how records change them, and how a query reads them.
//!
//! A row's key is a zero byte and then the cells of its key's columns, with NULL last. Its entry holds the row's
//! latest record, so a query decodes it exactly as it would from the topic. A key of a secondary index is that index's
//! number, the cells of its columns, and the row's key. Its value is the row's key.

mod entry;
mod ranges;
mod scan;
mod writer;

use std::sync::Arc;

use arrow::array::ArrayRef;
use logmill_catalog::{Table, Topic, digest};
use logmill_engine::tables::IndexSignature;
use logmill_formats::{Column, ColumnType};
use logmill_types::Result;
use logmill_types::registry::Registry;

use self::entry::Entry;
pub(crate) use self::ranges::{Restriction, Selection};
pub(crate) use self::scan::{Found, IndexScan, Step, look_up};
pub(crate) use self::writer::IndexWriter;
use crate::cell::columns::CellWriter;
use crate::cell::{self, NULL};
use crate::table::{KeyReader, Record, TableDef, TableKey, find_column};

/// A change to the keys or the entries must raise this, which makes every node build its indexes again.
const FORMAT: u32 = 1;

/// The first byte of each row's key.
const PRIMARY: u8 = 0;

/// Stands in a secondary key for the cells of a row whose latest record does not give them. Every read includes it.
const UNKNOWN: u8 = 0;

/// Whether equal values of the type have one text and one cell, and cells that sort as the values do.
pub(crate) fn is_indexable(kind: &ColumnType) -> bool {
    !kind.is_nested() && !kind.is_float() && !matches!(kind, ColumnType::Json | ColumnType::Interval)
}

/// What one table's index consists of.
#[derive(Debug)]
pub(crate) struct IndexLayout {
    pub name: String,
    pub def: TableDef,
    pub key: TableKey,
    /// For each of the key's columns, the table's column that has the same values and type, if there is one.
    pub key_columns: Vec<Option<String>>,
    /// The columns of each secondary index.
    pub secondary: Vec<Vec<Column>>,
    /// Whether one key's records may be in several partitions. The index must then keep tombstones.
    pub keys_can_move: bool,
    is_compacted: bool,
    pub signature: IndexSignature,
}

impl IndexLayout {
    /// Returns `None` unless the table has a key that can be indexed.
    pub fn of(table: &Table, topic: &Topic) -> Option<Arc<Self>> {
        let def = TableDef { event_time: None, ..TableDef::decode(&table.name, &table.definition).ok()? };
        let is_usable = |key: &TableKey| !key.columns.is_empty() && key.columns.iter().all(|it| is_indexable(&it.kind));
        let key = def.key.clone().filter(is_usable)?;
        let column = |name: &str| Some(&def.columns[find_column(&def.columns, name).ok()?]);
        let same_column = |(own, name): (&Column, &Option<String>)| {
            column(name.as_ref()?).filter(|it| it.kind.arrow() == own.kind.arrow()).map(|it| it.name.clone())
        };
        let key_columns = key.columns.iter().zip(&key.selected_as).map(same_column).collect();
        // A view that was replaced may have lost an index's column.
        let indexed = |name: &String| column(name).filter(|it| is_indexable(&it.kind)).cloned();
        let secondary: Vec<Vec<_>> =
            table.indexes.iter().filter_map(|index| index.columns.iter().map(indexed).collect()).collect();
        let (keys_can_move, is_compacted) = (!key.from_record && topic.partition_count() > 1, topic.is_compacted());
        let signature = IndexSignature {
            table: hash(&(FORMAT, &table.name, &def, keys_can_move, is_compacted)),
            secondary: hash(&secondary),
        };
        let name = table.name.clone();
        Some(Arc::new(Self { name, def, key, key_columns, secondary, keys_can_move, is_compacted, signature }))
    }

    pub fn key_reader(&self) -> Result<KeyReader> {
        KeyReader::new(&self.key, &self.def.reading)
    }

    /// Returns each record's key in the index, or `None` if the record has no key that can be decoded.
    pub fn keys(
        &self,
        reader: &mut KeyReader,
        records: &[Record<'_>],
        registry: &Registry,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        if let ([column], true) = (&self.key.columns[..], reader.is_text)
            && let Some(keys) = records.iter().map(|it| Some(Some(plain_key(it.key?, &column.kind)?))).collect()
        {
            return Ok(keys);
        }
        let decoded = reader.columns(records.iter().copied(), registry)?;
        let cells = Cells::new(decoded.rows.columns(), &self.key.columns)?;
        let mut keys: Vec<_> = (0..records.len()).map(|row| Some(cells.after(PRIMARY, row))).collect();
        decoded.refused.iter().for_each(|(row, _)| keys[*row] = None);
        Ok(keys)
    }
}

pub(crate) fn hash(of: &impl serde::Serialize) -> u64 {
    let hex = digest(&serde_json::to_vec(of).expect("a definition has no maps"));
    u64::from_str_radix(&hex[..16], 16).expect("a digest is hexadecimal").max(1)
}

/// Returns the index key of a view's record key that is one whole number or one string, without decoding it to Arrow.
fn plain_key(text: &[u8], kind: &ColumnType) -> Option<Vec<u8>> {
    let mut key = row_key_prefix();
    put_plain(&mut key, str::from_utf8(text).ok()?, kind)?;
    Some(key)
}

/// Returns what every row's key begins with.
pub(crate) fn row_key_prefix() -> Vec<u8> {
    let mut key = Vec::with_capacity(32);
    key.push(PRIMARY);
    key
}

/// Appends the cell of a whole number or a string. Returns `None` for any other type or text.
pub(crate) fn put_plain(key: &mut Vec<u8>, text: &str, kind: &ColumnType) -> Option<()> {
    match kind {
        ColumnType::String => cell::put_text(key, text.as_bytes()),
        kind if kind.is_integer() => cell::put_int(key, text.parse::<i64>().ok()?),
        _ => return None,
    }
    Some(())
}

/// Writes the part of a key that some columns make.
pub(crate) struct Cells(Vec<CellWriter>);

impl Cells {
    pub fn new(arrays: &[ArrayRef], columns: &[Column]) -> Result<Self> {
        CellWriter::all(arrays, columns).map(Self)
    }

    fn after(&self, number: u8, row: usize) -> Vec<u8> {
        let mut key = Vec::with_capacity(32);
        key.push(number);
        self.write(row, &mut key);
        key
    }

    pub fn write(&self, row: usize, key: &mut Vec<u8>) {
        for column in &self.0 {
            let start = key.len();
            column.write(row, key);
            if key[start..] == *NULL {
                key[start] = ranges::NULL_LAST;
            }
        }
    }
}

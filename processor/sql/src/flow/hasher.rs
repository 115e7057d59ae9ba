//! The hash that chooses a key's task, and its partition in a view.

use std::sync::Arc;

use arrow::array::ArrayRef;
use logmill_formats::{Column, ColumnType};
use logmill_types::Result;
use logmill_types::partitioner::key_hash;

use crate::cell::columns::{CellWriter, to_all_arrays};
use crate::cell::{self, NULL};
use crate::plan::Plan;
use crate::strings::Strings;

/// Hashes the cells of a key, or its text if the plan has a [`Plan::text_key`].
#[derive(Clone, Default)]
pub(super) struct KeyHasher(Option<Arc<[Column]>>);

/// Hashes each row of these columns as its cells.
pub(crate) fn hash_as_cells(arrays: &[ArrayRef], columns: &[Column], rows: usize) -> Result<Vec<u32>> {
    let (writers, mut cells) = (CellWriter::all(arrays, columns)?, Vec::new());
    let hash = |row| {
        cells.clear();
        writers.iter().for_each(|writer| writer.write(row, &mut cells));
        cell::hash(&cells)
    };
    Ok((0..rows).map(hash).collect())
}

/// Hashes each row of these columns as a record's key. A key that has no text hashes as an empty one.
pub(crate) fn hash_as_text(arrays: &[ArrayRef], columns: &[Column], rows: usize) -> Result<Vec<u32>> {
    let named = columns.iter().map(|column| column.name.as_str()).zip(arrays);
    Ok(Strings::of_keys(named, rows, |_, _| {})?.iter().map(key_hash).collect())
}

impl KeyHasher {
    pub fn of(plan: &Plan) -> Self {
        Self(plan.text_key.as_deref().map(Arc::from))
    }

    /// Returns the key's columns, unless the hash of its cells is the one to use.
    #[inline]
    fn text_columns(&self, key: &[u8]) -> Option<&[Column]> {
        let hashes_alike = |kind: &ColumnType| key != NULL && (kind.is_integer() || *kind == ColumnType::String);
        self.0.as_deref().filter(|columns| !matches!(columns, [only] if hashes_alike(&only.kind)))
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> u32 {
        if self.text_columns(key).is_none() { cell::hash(key) } else { self.hash_all(&[key])[0] }
    }

    pub fn hash_all(&self, keys: &[&[u8]]) -> Vec<u32> {
        let Some(columns) = keys.iter().find_map(|key| self.text_columns(key)) else {
            return keys.iter().map(|key| cell::hash(key)).collect();
        };
        let hashes = to_all_arrays(keys, columns).and_then(|arrays| hash_as_text(&arrays, columns, keys.len()));
        hashes.expect("the cells were made from arrays of these types")
    }
}

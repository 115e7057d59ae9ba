//! A batch of result rows as the values of records, in the format of their table.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use logmill_engine::Stop;
use logmill_formats::{Column, Encoder, RowEncoder};
use logmill_runtime::StepBuilder;
use logmill_types::Result;

use crate::error::SqlResult;
use crate::strings::{Strings, as_planned};

/// How much of a row stands for its key in a failure, if it has no key.
const SHOWN_BYTES: usize = 256;

pub(super) struct Records<'a> {
    values: Strings,
    /// Absent if a value is its row's JSON, and a key is its text.
    encoders: Option<(&'a Encoder, RowEncoder<'a>)>,
    /// The JSON of each row that the table's format cannot hold, and why.
    refused: BTreeMap<usize, (Vec<u8>, String)>,
}

impl<'a> Records<'a> {
    /// Reports to `fail` each row that no format could hold.
    pub fn new(
        columns: &'a [Column],
        arrays: &[ArrayRef],
        encoder: Option<&'a Encoder>,
        fail: impl FnMut(usize, String),
    ) -> Result<Self> {
        let mut refused = BTreeMap::new();
        let Some(encoder) = encoder else {
            return Ok(Self { values: Strings::of_rows(columns, arrays, fail)?, encoders: None, refused });
        };
        let arrays = as_planned(columns, arrays)?;
        let rows = encoder.rows(columns, &arrays).sql()?;
        let write = |row, out: &mut Vec<u8>| {
            rows.write(row, out).or_else(|reason| {
                let mut json = Vec::new();
                rows.write_json(row, &mut json)?;
                refused.insert(row, (json, reason));
                Ok(())
            })
        };
        let values = Strings::of_values(columns, &arrays, write, fail);
        Ok(Self { values, encoders: Some((encoder, rows)), refused })
    }

    /// Writes a row, or a tombstone for `None`. If the row `replaces` its key's earlier one and is refused, that one is
    /// deleted.
    #[inline]
    pub fn write(
        &self,
        (key_group, key): (u32, Option<&[u8]>),
        row: Option<usize>,
        replaces: bool,
        step: &mut StepBuilder,
    ) -> Result<(), Stop> {
        let value = row.map(|row| self.values.get(row));
        let Some((encoder, rows)) = &self.encoders else { return step.write(key_group, key, value) };
        // A key that cannot be encoded has no record to delete.
        let Some(row) = row else {
            return encoder.key(key, None).map_or(Ok(()), |key| step.write(key_group, key.as_deref(), None));
        };
        let (json, reason) = match (rows.key(key, row), self.refused.get(&row)) {
            (Ok(key), None) => return step.write(key_group, key.as_deref(), value),
            (Ok(encoded), Some(refusal)) => {
                if replaces && key.is_some() {
                    step.write(key_group, encoded.as_deref(), None)?;
                }
                refusal.clone()
            }
            (Err(reason), _) => {
                let mut json = Vec::new();
                let reason = rows.write_json(row, &mut json).err().unwrap_or(reason);
                (json, reason)
            }
        };
        step.fail_result(key_group, key.unwrap_or(&json[..json.len().min(SHOWN_BYTES)]), &json, &reason)
    }
}

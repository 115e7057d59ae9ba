//! The latest record of a key, with the values that it takes from earlier change events.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use logmill_types::Result;
use logmill_types::time::Millis;

use crate::error::SqlResult;
use crate::table::{Record, RowVersion};

/// The latest record of a key. A tombstone has no value.
pub(super) struct Latest {
    pub version: RowVersion,
    pub timestamp: Millis,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// For a change event: its time at the source, and the values of the columns that it leaves unchanged.
    pub made_at: i64,
    pub kept: Vec<(usize, ScalarValue)>,
}

impl Latest {
    pub fn record(&self) -> Record<'_> {
        let Self { timestamp, version, .. } = *self;
        Record { key: self.key.as_deref(), value: self.value.as_deref(), timestamp, version }
    }

    pub fn size(&self) -> usize {
        self.key.iter().chain(&self.value).map(Vec::len).sum::<usize>()
            + self.kept.iter().map(|(_, value)| value.size()).sum::<usize>()
    }

    pub fn kept_value(&self, column: usize) -> Option<ScalarValue> {
        self.kept.iter().find(|(at, _)| *at == column).map(|(_, value)| value.clone())
    }
}

/// Fills in the values that update events left out. `decoded` has one row for each of `rows`.
pub(super) fn with_kept_values(decoded: RecordBatch, rows: &[Latest]) -> Result<RecordBatch> {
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

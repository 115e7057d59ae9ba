//! Encodes a batch of rows in their table's format, straight from their columns.

use arrow::array::ArrayRef;
use arrow::error::ArrowError;
use logmill_types::limits::MAX_PART_BYTES;

use crate::encoder::{Part, is_among};
use crate::json::{ColumnWriter, RowWriter};
use crate::{Column, ColumnType, Encoder, csv};

/// Gives exactly the records, and the refusals, that its [`Encoder`] gives for the JSON of the same rows.
pub struct RowEncoder<'a> {
    encoder: &'a Encoder,
    whole: RowWriter<'a>,
    key_fields: RowWriter<'a>,
    direct: Option<Direct<'a>>,
}

/// The columns of a row, arranged for writing its value without its JSON.
struct Direct<'a> {
    /// A ROW of the columns that are in the value.
    value: ColumnWriter,
    /// For CSV, the column of `value` that each field holds.
    positions: Vec<Option<usize>>,
    /// The other columns, if there are any. A row is refused if one of them cannot be written.
    left_out: Option<RowWriter<'a>>,
}

type Named<'a, 'b> = (&'a str, &'b ArrayRef);

impl<'a> Direct<'a> {
    fn new(encoder: &Encoder, columns: &[Named<'a, '_>]) -> Result<Self, ArrowError> {
        let (mut left_out, kept): (Vec<Named<'_, '_>>, Vec<_>) =
            columns.iter().partition(|(name, _)| is_among(&encoder.only_in_key, name));
        let mut positions = Vec::new();
        if let Part::Csv(_, fields) = &encoder.value {
            positions = csv::positions(fields, &kept.iter().map(|(name, _)| *name).collect::<Vec<_>>());
            left_out.extend((0..kept.len()).filter(|at| !positions.contains(&Some(*at))).map(|at| kept[at]));
        }
        let left_out = (!left_out.is_empty()).then(|| RowWriter::new(left_out)).transpose()?;
        Ok(Self { value: ColumnWriter::of_fields(kept)?, positions, left_out })
    }

    /// Returns `None` if the row is refused. `out` may then hold part of it.
    #[inline]
    fn write(&self, encoder: &Encoder, row: usize, out: &mut Vec<u8>) -> Option<()> {
        let start = out.len();
        if let Some(left_out) = &self.left_out {
            left_out.write(row, out).ok()?;
            out.truncate(start);
        }
        match &encoder.value {
            Part::Json => self.value.write_json(row, out).ok()?,
            Part::Csv(delimiter, _) => {
                let columns = self.positions.iter().map(|at| at.map(|at| self.value.part(at)));
                csv::write_columns(columns, row, *delimiter, &encoder.conventions, out).ok()?;
            }
            Part::Framed { writer, .. } => writer.write_cell(&self.value, row, out).ok()?,
        }
        (out.len() - start <= MAX_PART_BYTES).then_some(())
    }
}

impl Encoder {
    /// Prepares to encode the rows of `arrays`. `columns` names them, and can be any of the table's, in any order.
    pub fn rows<'a>(&'a self, columns: &'a [Column], arrays: &[ArrayRef]) -> Result<RowEncoder<'a>, ArrowError> {
        let named: Vec<_> = columns.iter().map(|column| column.name.as_str()).zip(arrays).collect();
        // A JSON column can be nested too deeply for its row to be read, which only reading the row finds out.
        let holds_json = |array: &ArrayRef| {
            ColumnType::holding(array.data_type()).is_some_and(|kind| kind.contains(|it| *it == ColumnType::Json))
        };
        let is_read = !matches!(self.value, Part::Json) || !self.only_in_key.is_empty();
        Ok(RowEncoder {
            encoder: self,
            whole: RowWriter::new(named.iter().copied())?,
            key_fields: RowWriter::new(named.iter().copied().filter(|(name, _)| is_among(&self.key_fields, name)))?,
            direct: (!is_read || !arrays.iter().any(holds_json)).then(|| Direct::new(self, &named)).transpose()?,
        })
    }
}

impl RowEncoder<'_> {
    /// Appends the row's value to `out`. On failure, `out` is left as it was.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        if self.direct.as_ref().is_some_and(|direct| direct.write(self.encoder, row, out).is_some()) {
            return Ok(());
        }
        // Going through the JSON finds the first of a refused row's faults.
        out.truncate(start);
        let value = self.write_json(row, out).and_then(|()| self.encoder.value(&out[start..]));
        out.truncate(start);
        value.map(|value| out.extend(value))
    }

    /// Appends the JSON of the whole row to `out`, as [`RowWriter`] does.
    pub fn write_json(&self, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
        self.whole.write(row, out)
    }

    /// Encodes the key from `text` if the table has a primary key, and otherwise from the row's `key_fields`.
    pub fn key(&self, text: Option<&[u8]>, row: usize) -> Result<Option<Vec<u8>>, String> {
        if text.is_some() || self.encoder.key_fields.is_empty() {
            return self.encoder.key(text, None);
        }
        let mut fields = Vec::new();
        self.key_fields.write(row, &mut fields)?;
        self.encoder.key(None, Some(&fields))
    }
}

//! JSON records to Arrow columns. Only the columns asked for are converted, and so only they are checked.

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;

use super::scanner::{Scanned, Scanner, Token};
use super::values::{convert_field, is_like};
use crate::column::ColumnBuilder;
use crate::{Column, TimeOptions};

/// Bounds what is remembered of a record's layout.
const MAX_REMEMBERED_FIELDS: usize = 256;
const MAX_REMEMBERED_NAME_BYTES: usize = 256;

/// A field that a column takes.
#[derive(Clone, Copy)]
struct Match {
    column: usize,
    /// In the column's own letter case, which wins over any other.
    exact: bool,
}

/// A field of the last record: its name as written, up to the colon. The next record most likely has the same.
struct Remembered {
    written: Vec<u8>,
    wanted: Option<Match>,
}

pub struct Decoder {
    columns: Vec<Column>,
    schema: SchemaRef,
    time: TimeOptions,
    layout: Vec<Remembered>,
}

pub struct Decoded {
    /// One row for each record. That of a record which was absent or refused is all NULL.
    pub rows: RecordBatch,
    /// The row and the reason, in order.
    pub refused: Vec<(usize, String)>,
}

impl Decoder {
    pub fn new(columns: Vec<Column>, time: TimeOptions) -> Self {
        Self { schema: Column::schema(&columns), columns, time, layout: Vec::new() }
    }

    pub fn decode<'a>(&mut self, records: impl ExactSizeIterator<Item = Option<&'a [u8]>>) -> Decoded {
        let row_count = records.len();
        let mut builders: Vec<_> =
            self.columns.iter().map(|column| ColumnBuilder::new(&column.kind, row_count)).collect();
        let mut fields = vec![(Token::NULL, false); self.columns.len()];
        let mut refused = Vec::new();
        for (row, record) in records.enumerate() {
            let Some(record) = record else {
                builders.iter_mut().for_each(ColumnBuilder::push_null);
                continue;
            };
            if let Err(reason) =
                self.find_fields(record, &mut fields).and_then(|()| self.convert(&fields, &mut builders))
            {
                for builder in &mut builders {
                    builder.truncate(row);
                    builder.push_null();
                }
                refused.push((row, reason));
            }
        }
        let arrays = builders.into_iter().map(ColumnBuilder::finish).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(row_count));
        let rows = RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options);
        Decoded { rows: rows.expect("each builder has its column's type, and one value for each record"), refused }
    }

    /// Sets each column's token, and whether its name matched exactly.
    fn find_fields<'a>(&mut self, record: &'a [u8], fields: &mut [(Token<'a>, bool)]) -> Result<(), String> {
        fields.fill((Token::NULL, false));
        let mut scanner = Scanner::new(record);
        if !scanner.take(b'{') {
            return Err("it is not a JSON object".to_owned());
        }
        self.scan_fields(&mut scanner, fields)
            .map_err(|expected| format!("it is not valid JSON: expected {expected} at byte {}", scanner.at + 1))
    }

    fn scan_fields<'a>(&mut self, scanner: &mut Scanner<'a>, fields: &mut [(Token<'a>, bool)]) -> Scanned<()> {
        let (mut more, mut position) = (!scanner.take(b'}'), 0);
        while more {
            let wanted = match self.layout.get(position) {
                Some(remembered) if scanner.take_exactly(&remembered.written) => remembered.wanted,
                _ => self.learn_field(scanner, position)?,
            };
            let value = scanner.value(1)?;
            if let Some(Match { column, exact }) = wanted
                && (exact || !fields[column].1)
            {
                fields[column] = (value, exact);
            }
            more = scanner.has_more(b'}')?;
            position += 1;
        }
        scanner.finish()
    }

    #[inline(never)]
    fn learn_field(&mut self, scanner: &mut Scanner<'_>, position: usize) -> Scanned<Option<Match>> {
        let (start, mut scratch) = (scanner.at, Vec::new());
        let name = scanner.name()?.unescaped(&mut scratch).and_then(|name| str::from_utf8(name).ok());
        let wanted = name.and_then(|name| {
            let column = self.columns.iter().position(|column| is_like(&column.name, name))?;
            Some(Match { column, exact: self.columns[column].name == name })
        });

        let written = scanner.since(start);
        if position == self.layout.len()
            && position < MAX_REMEMBERED_FIELDS
            && written.len() <= MAX_REMEMBERED_NAME_BYTES
        {
            self.layout.push(Remembered { written: written.to_vec(), wanted });
        } else if let Some(remembered) =
            self.layout.get_mut(position).filter(|_| written.len() <= MAX_REMEMBERED_NAME_BYTES)
        {
            written.clone_into(&mut remembered.written);
            remembered.wanted = wanted;
        }
        Ok(wanted)
    }

    fn convert(&self, fields: &[(Token<'_>, bool)], builders: &mut [ColumnBuilder]) -> Result<(), String> {
        let mut scratch = Vec::new();
        for ((column, (token, _)), builder) in self.columns.iter().zip(fields).zip(builders) {
            convert_field(column, token, builder, &self.time, &mut scratch)?;
        }
        Ok(())
    }
}

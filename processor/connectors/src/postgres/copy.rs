//! Encodes rows in COPY's text format. They travel as data, never as SQL, and the database parses them by column type.

use std::collections::HashSet;
use std::ops::Range;

use logmill_types::Result;

use super::values::{TableColumn, ValueWriter};
use crate::rows::{RowBatch, RowOutcome, RowSchema};

const NULL: &[u8] = b"\\N";
/// Each byte that COPY treats specially, with the letter that stands for it after a backslash.
const ESCAPES: [(u8, u8); 4] = [(b'\\', b'\\'), (b'\t', b't'), (b'\n', b'n'), (b'\r', b'r')];

pub(super) struct Line {
    text: Range<usize>,
    pub key: Vec<u8>,
    pub has_null_key: bool,
}

/// One COPY line for each row of a `RowBatch`. For keyed rows, an extra last column says whether the row is deleted.
#[derive(Default)]
pub(super) struct Lines {
    text: Vec<u8>,
    pub rows: Vec<Line>,
    is_keyed: bool,
}

/// Writes the value and the tab after it.
fn write_value(column: &ValueWriter<'_>, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
    let (start, letter) = (out.len(), |byte: u8| ESCAPES.iter().find(|(plain, _)| *plain == byte).map(|it| it.1));
    if column.is_null(row) {
        out.extend_from_slice(NULL);
    } else {
        column.write(row, out)?;
        if out[start..].iter().any(|byte| letter(*byte).is_some()) {
            for byte in out.split_off(start) {
                out.extend(letter(byte).map(|_| b'\\').into_iter().chain([letter(byte).unwrap_or(byte)]));
            }
        }
    }
    out.push(b'\t');
    Ok(())
}

fn unescaped(cell: &[u8]) -> Vec<u8> {
    let (mut bytes, mut text) = (cell.iter().copied(), Vec::with_capacity(cell.len()));
    while let Some(byte) = bytes.next() {
        let letter = if byte == b'\\' { bytes.next() } else { None };
        text.push(ESCAPES.iter().find(|(_, known)| Some(*known) == letter).map_or(byte, |it| it.0));
    }
    text
}

impl Lines {
    /// Encodes a batch. A row is marked as refused if it cannot be encoded, or if the table would alter its values.
    pub fn new(row_batch: &mut RowBatch, shape: &RowSchema, table: &[TableColumn]) -> Result<Self> {
        let columns =
            table.iter().zip(&row_batch.rows.columns).map(|(column, array)| ValueWriter::new(column, array.clone()));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let mut lines = Self { is_keyed: !shape.key.is_empty(), ..Self::default() };
        for (row, fate) in row_batch.rows.fates.iter_mut().enumerate() {
            let (start, text, mut key) = (lines.text.len(), &mut lines.text, Vec::new());
            match columns.iter().try_for_each(|column| write_value(column, row, text)) {
                Err(reason) if matches!(fate, RowOutcome::Write | RowOutcome::Delete) => {
                    *fate = RowOutcome::Refused(reason)
                }
                _ if lines.is_keyed => text.push(if *fate == RowOutcome::Delete { b't' } else { b'f' }),
                _ => drop(text.pop_if(|last| *last == b'\t')),
            }
            text.push(b'\n');
            shape.key.iter().for_each(|at| _ = write_value(&columns[*at], row, &mut key));
            let has_null_key = shape.key.iter().any(|at| columns[*at].is_null(row));
            lines.rows.push(Line { text: start..text.len(), key, has_null_key });
        }
        Ok(lines)
    }

    /// Returns the COPY text of `rows`, keeping only the last row of each key, and whether any key contains a NULL.
    pub fn of(&self, rows: &[usize]) -> (Vec<u8>, bool) {
        let mut chosen: Vec<_> = rows.iter().map(|row| &self.rows[*row]).collect();
        if self.is_keyed {
            let mut seen = HashSet::new();
            chosen.reverse();
            chosen.retain(|line| seen.insert(&line.key));
        }
        let mut text = Vec::with_capacity(chosen.iter().map(|line| line.text.len()).sum());
        chosen.iter().for_each(|line| text.extend_from_slice(&self.text[line.text.clone()]));
        (text, chosen.iter().any(|line| line.has_null_key))
    }

    /// The text of each of a row's values, without COPY's escapes.
    pub fn values(&self, row: usize) -> Vec<Option<Vec<u8>>> {
        let Range { start, end } = self.rows[row].text;
        let cells = self.text[start..end - 1].split(|byte| *byte == b'\t');
        let mut values: Vec<_> = cells.map(|cell| (cell != NULL).then(|| unescaped(cell))).collect();
        values.pop_if(|_| self.is_keyed);
        values
    }
}

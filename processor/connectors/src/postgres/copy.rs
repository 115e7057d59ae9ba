//! Rows in the text form of COPY. They travel as data and never as SQL, and the database reads each as its column's type.

use std::collections::HashSet;
use std::ops::Range;

use logmill_formats::json::ColumnWriter;
use logmill_proto::Result;

use crate::rows::{Fate, Parcel, Shape, unwritable};

struct Line {
    text: Range<usize>,
    key: Vec<u8>,
    has_null_key: bool,
}

/// One for each row of a parcel. With a key, a last column says whether the row is deleted.
#[derive(Default)]
pub(super) struct Lines {
    text: Vec<u8>,
    rows: Vec<Line>,
    is_keyed: bool,
}

fn write_value(column: &ColumnWriter, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
    if column.is_null(row) {
        out.extend_from_slice(b"\\N");
        return Ok(());
    }
    if let Some(bytes) = column.bytes(row) {
        out.extend_from_slice(b"\\\\x");
        bytes.iter().for_each(|byte| out.extend_from_slice(format!("{byte:02x}").as_bytes()));
        return Ok(());
    }
    let (start, is_special) = (out.len(), |byte: &u8| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r'));
    column.write_text(row, out).map_err(|cause| format!("a value {}", cause.0))?;
    if out[start..].iter().any(is_special) {
        for byte in out.split_off(start) {
            match byte {
                b'\\' => out.extend_from_slice(b"\\\\"),
                b'\t' => out.extend_from_slice(b"\\t"),
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                plain => out.push(plain),
            }
        }
    }
    Ok(())
}

impl Lines {
    /// A row that has no such form is refused.
    pub fn new(parcel: &mut Parcel, shape: &Shape) -> Result<Self> {
        let columns =
            parcel.rows.columns.iter().map(ColumnWriter::new).collect::<Result<Vec<_>, _>>().map_err(unwritable)?;
        let mut lines = Self { is_keyed: !shape.key.is_empty(), ..Self::default() };
        for (row, fate) in parcel.rows.fates.iter_mut().enumerate() {
            let (start, text, mut key) = (lines.text.len(), &mut lines.text, Vec::new());
            let written =
                columns.iter().try_for_each(|column| write_value(column, row, text).map(|()| text.push(b'\t')));
            match written {
                Err(reason) if matches!(fate, Fate::Write | Fate::Delete) => *fate = Fate::Refused(reason),
                _ if lines.is_keyed => text.push(if *fate == Fate::Delete { b't' } else { b'f' }),
                _ => drop(text.pop_if(|last| *last == b'\t')),
            }
            text.push(b'\n');
            shape.key.iter().for_each(|at| _ = write_value(&columns[*at], row, &mut key).map(|()| key.push(b'\t')));
            let has_null_key = shape.key.iter().any(|at| columns[*at].is_null(row));
            lines.rows.push(Line { text: start..text.len(), key, has_null_key });
        }
        Ok(lines)
    }

    /// Of each key only the last is taken. Also says whether any key has a NULL.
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
}

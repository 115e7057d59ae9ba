//! A column of byte strings in one buffer, and the output records that are built in such columns.

use arrow::array::ArrayRef;
use logmill_formats::json::RowWriter;
use logmill_formats::{Column, KeyWriter};
use logmill_types::Result;
use logmill_types::limits::MAX_PART_BYTES;
use serde::{Deserialize, Serialize};

use crate::error::SqlResult;
use crate::functions::{strict_cast, text_bytes};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Strings {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

/// Empties a buffer, and keeps room for about as much as it held.
pub(crate) fn recycle<T>(buffer: &mut Vec<T>) {
    let length = buffer.len();
    buffer.clear();
    if buffer.capacity() > 4 * length {
        *buffer = Vec::with_capacity(length);
    }
}

/// A later DataFusion may give a function another type, which must not change what a stored job writes.
pub(crate) fn as_planned(columns: &[Column], values: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    columns.iter().zip(values).map(|(column, values)| strict_cast(values, &column.kind.arrow())).collect()
}

impl Strings {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn get(&self, at: usize) -> &[u8] {
        &self.bytes[at.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[at]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        (0..self.len()).map(|at| self.get(at))
    }

    pub fn clear(&mut self) {
        recycle(&mut self.bytes);
        recycle(&mut self.ends);
    }

    #[inline]
    pub fn push(&mut self, string: &[u8]) {
        self.push_with(|out| out.extend_from_slice(string));
    }

    /// Adds whatever `write` appends.
    #[inline]
    pub fn push_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let outcome = write(&mut self.bytes);
        self.ends.push(self.bytes.len());
        outcome
    }

    /// Adds a record's key or value, or says why it cannot be written.
    fn push_part(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), String>) -> Result<(), String> {
        self.push_with(|out| {
            let start = out.len();
            let written = write(out).and_then(|()| match out.len() - start {
                ..=MAX_PART_BYTES => Ok(()),
                size => Err(format!("its result has {size} bytes, and the limit is {MAX_PART_BYTES}")),
            });
            written.inspect_err(|_| out.truncate(start))
        })
    }

    /// Each row as a JSON object. One that cannot be written is empty, and is reported to `fail`.
    pub fn of_rows(columns: &[Column], values: &[ArrayRef], fail: impl FnMut(usize, String)) -> Result<Self> {
        let values = as_planned(columns, values)?;
        let writer = RowWriter::new(columns.iter().map(|column| column.name.as_str()).zip(&values)).sql()?;
        Ok(Self::of_values(columns, &values, |row, out| writer.write(row, out), fail))
    }

    /// Likewise, in the form that `write` gives a row.
    pub fn of_values(
        columns: &[Column],
        values: &[ArrayRef],
        mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<(), String>,
        mut fail: impl FnMut(usize, String),
    ) -> Self {
        let required: Vec<_> = columns.iter().zip(values).filter(|(column, _)| column.required).collect();
        let count = values.first().map_or(0, |values| values.len());
        let fixed_bytes = columns.iter().map(|column| column.name.len() + 16).sum::<usize>();
        let mut rows = Self {
            bytes: Vec::with_capacity(text_bytes(values) + count * fixed_bytes),
            ends: Vec::with_capacity(count),
        };
        for row in 0..count {
            let write = |out: &mut Vec<u8>| match required.iter().find(|(_, values)| values.is_null(row)) {
                Some((column, _)) => Err(format!("`{}` is NOT NULL, and has no value", column.name)),
                None => write(row, out),
            };
            rows.push_part(write).unwrap_or_else(|reason| fail(row, reason));
        }
        rows
    }

    /// Likewise each row's key text.
    pub fn of_keys<'a>(
        columns: impl IntoIterator<Item = (&'a str, &'a ArrayRef)>,
        rows: usize,
        mut fail: impl FnMut(usize, String),
    ) -> Result<Self> {
        let (writer, mut keys) = (KeyWriter::new(columns).sql()?, Self::default());
        for row in 0..rows {
            keys.push_part(|out| writer.write(row, out)).unwrap_or_else(|reason| fail(row, reason));
        }
        Ok(keys)
    }
}

#[cfg(test)]
#[test]
fn it_is_stored_as_its_bytes_and_their_ends() {
    let mut strings = Strings::default();
    [&b"\xffa"[..], b"", b"b"].into_iter().for_each(|string| strings.push(string));
    let stored = [1, 3, 0xff, b'a', b'b', 3, 2, 2, 3];
    assert_eq!(logmill_types::codec::encode(&strings), stored);
    assert!(logmill_types::codec::decode::<Strings>(&stored).unwrap().iter().eq(strings.iter()));
}

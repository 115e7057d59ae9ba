//! Insertions and retractions on their way from one operator to the next.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::cell::columns::CellWriter;
use crate::cell::{self, NULL};

/// Enough to hide the cost of a call into Arrow. An operator stops about here, so that a step can end.
pub(super) const PIECE_BYTES: usize = 128 << 10;

/// Rows in one buffer, each after its length and its weight. A weight is a number of copies, and negative to retract.
#[derive(Default)]
pub(super) struct Rows(Vec<u8>);

impl Rows {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the row that `write` appends.
    #[inline]
    pub fn push_with(&mut self, weight: i64, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.0.len();
        // Rows that are more than a few mostly fill a piece, and doubling would copy them again and again.
        if start > PIECE_BYTES / 32 && self.0.capacity() < PIECE_BYTES && self.0.capacity() - start < 256 {
            self.0.reserve(PIECE_BYTES + PIECE_BYTES / 4);
        }
        self.0.extend_from_slice(&[0; 4]);
        if weight == 1 {
            self.0.extend_from_slice(cell::ONE)
        } else {
            cell::put_int(&mut self.0, weight)
        }
        write(&mut self.0);
        let length = (self.0.len() - start - 4) as u32;
        self.0[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    /// Adds the row that is `parts`, one after another.
    #[inline]
    pub fn push(&mut self, weight: i64, parts: &[&[u8]]) {
        self.push_with(weight, |out| parts.iter().for_each(|part| out.extend_from_slice(part)));
    }

    pub fn append(&mut self, other: Self) {
        if self.is_empty() { *self = other } else { self.0.extend_from_slice(&other.0) }
    }

    pub fn iter(&self) -> Reader<'_> {
        Reader(&self.0)
    }

    pub fn finish(self) -> Bytes {
        self.0.into()
    }
}

/// Insertions that are still in Arrow's columns.
pub(super) struct Columns {
    /// A column that nothing reads is absent. So are all, if there is no row.
    pub values: Vec<Option<CellWriter>>,
    /// The positions of the rows that count.
    pub rows: Vec<usize>,
    pub text_bytes: usize,
}

impl Columns {
    pub fn width(&self) -> usize {
        self.values.len()
    }

    #[inline]
    pub fn column(&self, at: usize) -> &CellWriter {
        self.values[at].as_ref().expect("the planner keeps each column that an operator reads")
    }

    /// Appends these cells of a row.
    #[inline]
    pub fn write(&self, columns: Range<usize>, row: usize, out: &mut Vec<u8>) {
        for column in &self.values[columns] {
            match column {
                Some(column) => column.write(row, out),
                None => out.extend_from_slice(NULL),
            }
        }
    }

    pub fn to_rows(&self) -> Rows {
        let mut out = Rows::with_capacity(self.text_bytes + self.rows.len() * 8 * (1 + self.width()));
        self.rows.iter().for_each(|row| out.push_with(1, |out| self.write(0..self.width(), *row, out)));
        out
    }
}

#[derive(Clone, Copy)]
pub(super) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Leaves out the weights.
    pub fn rows(self) -> impl Iterator<Item = &'a [u8]> {
        self.map(|(row, _)| row)
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = (&'a [u8], i64);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (length, rest) = self.0.split_first_chunk()?;
        let (framed, rest) = rest.split_at(u32::from_le_bytes(*length) as usize);
        self.0 = rest;
        if let Some(row) = framed.strip_prefix(cell::ONE) {
            return Some((row, 1));
        }
        let (weight, row) = cell::split(framed, 1);
        Some((row, cell::int(weight)))
    }
}

/// How far an operator has come in some rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    done_bytes: usize,
    /// The operator's own note of how far it is in the next row. It is empty before the row is begun.
    pub within_row: Vec<u8>,
}

/// Rows for one input of an operator.
pub(super) struct Work<'a> {
    pub port: usize,
    rows: &'a [u8],
    pub cursor: &'a mut Cursor,
}

impl<'a> Work<'a> {
    pub fn new(port: usize, rows: &'a [u8], cursor: &'a mut Cursor) -> Self {
        Self { port, rows, cursor }
    }

    pub fn is_done(&self) -> bool {
        self.cursor.done_bytes == self.rows.len()
    }

    /// Of all of its rows.
    pub fn size(&self) -> usize {
        self.rows.len()
    }

    /// Moves the rows that are left to `out`.
    pub fn pass_all(&mut self, out: &mut Rows) {
        out.0.extend_from_slice(self.rest().0);
        *self.cursor = Cursor { done_bytes: self.rows.len(), within_row: Vec::new() };
    }

    /// The rows that are left. Reading them does not move the cursor.
    pub fn rest(&self) -> Reader<'a> {
        Reader(&self.rows[self.cursor.done_bytes..])
    }

    /// The note of how far the operator is in the next row, if that is one number.
    pub fn count_within_row(&self) -> Option<i64> {
        cell::cells(&self.cursor.within_row).next().map(cell::int)
    }

    /// Moves past `rows` rows.
    #[inline]
    pub fn pass(&mut self, rows: usize) {
        let mut rest = self.rest();
        rest.by_ref().take(rows).for_each(drop);
        *self.cursor = Cursor { done_bytes: self.rows.len() - rest.0.len(), within_row: Vec::new() };
    }

    /// A piece of the rows that are left. It does not part a retraction from the row that replaces it.
    pub fn piece(&self) -> (Vec<&'a [u8]>, Vec<i64>) {
        let (mut bytes, mut last) = (0, 1);
        let fits = |(row, weight): &(&[u8], i64)| {
            let fits = bytes < PIECE_BYTES || last < 0 && *weight > 0;
            (bytes, last) = (bytes + row.len() + 8, *weight);
            fits
        };
        self.rest().take_while(fits).unzip()
    }
}

impl<'a> Iterator for Work<'a> {
    type Item = (&'a [u8], i64);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let mut rest = self.rest();
        let row = rest.next();
        self.cursor.done_bytes = self.rows.len() - rest.0.len();
        row
    }
}

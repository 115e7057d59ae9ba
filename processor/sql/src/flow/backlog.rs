//! The rows that an operator has been given and has not got to. What is left when a step ends is stored, with a cursor.

use std::collections::VecDeque;

use bytes::Bytes;
use logmill_runtime::State;
use logmill_types::{Result, codec};

use super::rows::{Cursor, Work};
use super::space::Space;
use crate::error::decode_own;

struct Parcel {
    port: usize,
    rows: Bytes,
    /// Its state key, and the size of its value.
    stored: Option<(Bytes, usize)>,
}

pub(super) struct Backlog {
    /// The cursor's state key. A parcel's has its number after this.
    prefix: Bytes,
    parcels: VecDeque<Parcel>,
    next_number: u64,
    /// In the first parcel.
    cursor: Cursor,
    stored_cursor: Option<Bytes>,
    /// The stored parcels that this step has finished.
    finished: Vec<(Bytes, usize)>,
}

impl Backlog {
    pub fn open(operator: usize, state: &State) -> Result<Self> {
        let prefix = Bytes::copy_from_slice(&Space::Backlog.prefix(operator));
        let (parcels, next_number, cursor, stored_cursor, finished) = Default::default();
        let mut backlog = Self { prefix, parcels, next_number, cursor, stored_cursor, finished };
        for (key, value) in state.scan(&backlog.prefix, &Space::Backlog.end(operator), 1 << 20)? {
            let Ok(number) = key[backlog.prefix.len()..].try_into() else {
                (backlog.cursor, backlog.stored_cursor) = (decode_own(&value)?, Some(value));
                continue;
            };
            let (port, rows) = decode_own(&value)?;
            backlog.next_number = u64::from_be_bytes(number) + 1;
            backlog.parcels.push_back(Parcel { port, rows, stored: Some((key, value.len())) });
        }
        Ok(backlog)
    }

    pub fn is_empty(&self) -> bool {
        self.parcels.is_empty()
    }

    pub fn push(&mut self, port: usize, rows: Bytes) {
        self.parcels.push_back(Parcel { port, rows, stored: None });
    }

    /// Lets `take` work on the first parcel.
    pub fn advance(&mut self, take: impl FnOnce(&mut Work<'_>) -> Result<()>) -> Result<()> {
        let Some(first) = self.parcels.front() else { return Ok(()) };
        let mut work = Work::new(first.port, &first.rows, &mut self.cursor);
        take(&mut work)?;
        if work.is_done() {
            self.cursor = Cursor::default();
            self.finished.extend(self.parcels.pop_front().and_then(|parcel| parcel.stored));
        }
        Ok(())
    }

    pub fn save(&mut self, state: &mut State) {
        self.finished.drain(..).for_each(|(key, size)| state.delete(key, size));
        for parcel in self.parcels.iter_mut().filter(|parcel| parcel.stored.is_none()) {
            let key = Bytes::from([&self.prefix[..], &self.next_number.to_be_bytes()].concat());
            let value = codec::encode(&(parcel.port, &parcel.rows));
            (parcel.stored, self.next_number) = (Some((key.clone(), value.len())), self.next_number + 1);
            state.put(key, value.into(), None);
        }
        let cursor = (self.cursor != Cursor::default()).then(|| Bytes::from(codec::encode(&self.cursor)));
        match (std::mem::replace(&mut self.stored_cursor, cursor.clone()), cursor) {
            (old, new) if old == new => {}
            (old, Some(new)) => state.put(self.prefix.clone(), new, old.map(|old| old.len())),
            (old, None) => state.delete(self.prefix.clone(), old.map_or(0, |old| old.len())),
        }
    }
}

//! Reads what lies beneath a layer through that layer, without holding the layer's lock.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use logmill_log::{StorageError, StorageResult};
use logmill_types::changes::{self, Change, KeyRanges, Merge};

use super::layer::Runs;
use crate::store::{Direction, Visitor};

/// What a layer has for one key.
pub(super) enum Lookup {
    Known(Option<Bytes>),
    InRuns { prefix_length: usize, runs: Runs, is_hidden: bool },
    Beneath,
}

impl Lookup {
    pub fn resolve(
        self,
        path: &Path,
        key: &[u8],
        beneath: impl FnOnce() -> StorageResult<Option<Bytes>>,
    ) -> StorageResult<Option<Bytes>> {
        match self {
            Self::Known(value) => Ok(value),
            Self::Beneath => beneath(),
            Self::InRuns { prefix_length, runs, is_hidden } => {
                let mut failure = None;
                let value = changes::get(&runs, &key[prefix_length..], || match is_hidden {
                    true => Ok(None),
                    false => beneath().map_err(|error| failure.insert(error).clone().into()),
                });
                value.map_err(|cause| failure.unwrap_or_else(|| StorageError::state(path, cause)))
            }
        }
    }
}

pub(super) enum Piece {
    Entry(Option<Bytes>),
    Runs(Runs),
}

/// A part of a layer, as it was at one moment.
pub(super) struct View {
    /// Each piece follows its key or its prefix. They are in key order.
    pub pieces: Vec<(Bytes, Piece)>,
    pub deleted: Arc<KeyRanges>,
}

/// Visits a range of what lies beneath a layer.
type Beneath<'a> = &'a dyn Fn(&[u8], &[u8], Visitor<'_>) -> StorageResult<()>;

impl View {
    /// Shows `visit` the entries with `from <= key < to`.
    pub fn visit(
        &self,
        path: &Path,
        (mut from, mut to): (&[u8], &[u8]),
        direction: Direction,
        beneath: Beneath<'_>,
        visit: Visitor<'_>,
    ) -> StorageResult<()> {
        let unusable = |cause| StorageError::state(path, cause);
        let mut changes = Changes::new(self, from, Some(to), direction).map_err(unusable)?;
        // A visit beneath ends at the first hidden entry, and the next one begins beyond that entry's range.
        while from < to {
            let (mut wants_more, mut hidden) = (Ok(true), None);
            beneath(from, to, &mut |key, value| {
                hidden = self.deleted.holding(key);
                if hidden.is_none() {
                    wants_more = changes.visit_through(Some((key, value)), visit);
                }
                hidden.is_none() && matches!(wants_more, Ok(true))
            })?;
            match hidden {
                _ if !wants_more.map_err(unusable)? => return Ok(()),
                Some((_, end)) if direction == Direction::Ascending => from = end,
                Some((start, _)) => to = start,
                None => break,
            }
        }
        changes.visit_through(None, visit).map(drop).map_err(unusable)
    }
}

/// A cursor over the changes of a view, with their whole keys.
pub(super) struct Changes<'a> {
    pieces: std::slice::Iter<'a, (Bytes, Piece)>,
    from: &'a [u8],
    to: Option<&'a [u8]>,
    is_ascending: bool,
    key: Vec<u8>,
    place: Place<'a>,
}

enum Place<'a> {
    Entry(Change<'a>),
    Runs { prefix_length: usize, merge: Merge<'a> },
    End,
}

impl<'a> Changes<'a> {
    pub fn new(
        view: &'a View,
        from: &'a [u8],
        to: Option<&'a [u8]>,
        direction: Direction,
    ) -> logmill_types::Result<Self> {
        let is_before = |(key, piece): &(Bytes, Piece)| match piece {
            Piece::Entry(_) => **key < *from,
            Piece::Runs(_) => **key < *from && !from.starts_with(key),
        };
        let pieces = &view.pieces[view.pieces.partition_point(is_before)..];
        let pieces = pieces[..pieces.partition_point(|(key, _)| to.is_none_or(|to| **key < *to))].iter();
        let is_ascending = direction == Direction::Ascending;
        let mut changes = Self { pieces, from, to, is_ascending, key: Vec::new(), place: Place::End };
        changes.advance().map(|()| changes)
    }

    /// Returns `None` at the end.
    pub fn current(&self) -> Option<(&[u8], Change<'_>)> {
        match &self.place {
            Place::Entry(change) => Some((&self.key, *change)),
            Place::Runs { merge, .. } => merge.current().map(|(_, change)| (&self.key[..], change)),
            Place::End => None,
        }
    }

    pub fn advance(&mut self) -> logmill_types::Result<()> {
        loop {
            if let Place::Runs { prefix_length, merge } = &mut self.place
                && let Some((rest, _)) = merge.next_change()?
            {
                self.key.truncate(*prefix_length);
                self.key.extend_from_slice(rest);
                let key = &self.key[..];
                let is_within = if self.is_ascending { self.to.is_none_or(|to| key < to) } else { key >= self.from };
                if is_within {
                    return Ok(());
                }
            }
            let Some((key, piece)) = (if self.is_ascending { self.pieces.next() } else { self.pieces.next_back() })
            else {
                self.place = Place::End;
                return Ok(());
            };
            key[..].clone_into(&mut self.key);
            let merge = match piece {
                Piece::Entry(value) => {
                    self.place = Place::Entry(value.as_deref().map_or(Change::Delete, Change::Put));
                    return Ok(());
                }
                Piece::Runs(runs) if self.is_ascending => {
                    Merge::new(runs, self.from.strip_prefix(&key[..]).unwrap_or_default())
                }
                Piece::Runs(runs) => Merge::descending(runs, self.to.and_then(|to| to.strip_prefix(&key[..]))),
            };
            self.place = Place::Runs { prefix_length: key.len(), merge };
        }
    }

    /// Visits the layer's entries that come before an entry from beneath, and then that entry as the layer leaves it.
    /// Without such an entry, it visits all the rest. Returns whether the visitor wants more.
    fn visit_through(&mut self, stored: Option<(&[u8], &[u8])>, visit: Visitor<'_>) -> logmill_types::Result<bool> {
        while let Some((key, change)) = self.current() {
            let before = match stored {
                Some((stored, value)) if stored == key => Some(value),
                Some((stored, _)) if (stored < key) == self.is_ascending => break,
                _ => None,
            };
            let wants_more = match change {
                Change::Put(value) => visit(key, value),
                _ => change.apply_to(before)?.is_none_or(|value| visit(key, &value)),
            };
            if !wants_more {
                return Ok(false);
            }
            self.advance()?;
            if before.is_some() {
                return Ok(true);
            }
        }
        Ok(stored.is_none_or(|(key, value)| visit(key, value)))
    }
}

//! Moves a graph's state to other tasks.
//!
//! Most groups belong to one key, and their pages move as they are. The timers of a task, and the groups of a join
//! with a broadcast side, hold entries that go different ways. Those are taken apart, and paged again at their ends:
//! such a group is a piece under its own key, with the time when it was touched, and then a piece for each entry.

use std::collections::BTreeMap;

use bytes::{Bytes, BytesMut};
use logmill_engine::migration::{Entry, StateMover};
use logmill_types::time::Millis;
use logmill_types::{Error, ErrorKind, Result};

use super::page::{PAGE_BYTES, Page};
use super::pages::page_key;
use super::{HASH_AT, ROW_KEY_AT, Space};
use crate::flow::cell;
use crate::flow::operators::change_events::EVERY_TASK;
use crate::plan::graph::{Graph, Keying, Op, Route};

#[derive(Clone, Copy)]
struct Owner {
    keying: Keying,
    /// The first byte of the entries that every task has.
    broadcast: Option<u8>,
}

/// What a state key is.
enum Kind<'a> {
    /// It is empty once the job is drained, or is about the old tasks.
    Transient,
    Whole(u32),
    /// `rest` is empty for the group's own key.
    Parted {
        owner: Owner,
        is_timer: bool,
        group: &'a [u8],
        rest: &'a [u8],
    },
}

/// A parted group's last page.
struct Open {
    group: Bytes,
    touched: Millis,
    page: Page,
}

pub(crate) struct GraphMover {
    /// By their names.
    owners: BTreeMap<usize, Owner>,
    /// By task. The last page sorts first, so it is held until the others are done.
    open: BTreeMap<usize, Open>,
}

fn hash(key: &[u8]) -> Option<u32> {
    key.get(HASH_AT..)?.first_chunk().copied().map(u32::from_be_bytes)
}

fn malformed() -> Error {
    Error::new(ErrorKind::Storage, "the job's state has an entry that its plan does not know")
}

fn pieces_of(group: &[u8], page: &Page, pieces: &mut Vec<Entry>) {
    let piece = |(key, value)| (page_key(group, key).into(), Bytes::copy_from_slice(value));
    pieces.extend(page.entries_from(0).map(piece));
}

fn encoded(page: &Page, time: Millis) -> Bytes {
    let mut stored = BytesMut::new();
    page.encode(time, &mut stored);
    stored.freeze()
}

impl GraphMover {
    pub fn of(graph: &Graph) -> Self {
        let mut owners = BTreeMap::new();
        for (id, node) in graph.nodes.iter().enumerate().filter(|(_, node)| node.op.has_state()) {
            let port = node.inputs.iter().position(|port| port.route == Route::Broadcast);
            let broadcast = port.map(|port| port as u8 + u8::from(matches!(node.op, Op::Join(_))));
            let broadcast = broadcast.or(matches!(node.op, Op::ChangeEvents).then_some(EVERY_TASK));
            owners.insert(graph.name(id), Owner { keying: node.keying, broadcast });
        }
        Self { owners, open: BTreeMap::new() }
    }

    fn kind<'a>(&self, key: &'a [u8]) -> Result<Kind<'a>> {
        let [a, b, c, d, space] = *key.first_chunk().ok_or_else(malformed)?;
        if [Space::Backlog as u8, Space::Watermarks as u8].contains(&space) {
            return Ok(Kind::Transient);
        }
        let owner = *self.owners.get(&(u32::from_be_bytes([a, b, c, d]) as usize)).ok_or_else(malformed)?;
        let (is_timer, hash) = (space != Space::Groups as u8, hash(key).ok_or_else(malformed)?);
        if !is_timer && owner.broadcast.is_none() {
            return Ok(Kind::Whole(hash));
        }
        let rest = cell::split(&key[ROW_KEY_AT..], if is_timer { 0 } else { owner.keying.width }).1;
        Ok(Kind::Parted { owner, is_timer, group: &key[..key.len() - rest.len()], rest })
    }

    /// Takes the task's open group, unless `key` is in it.
    fn close_before(&mut self, task: usize, key: Option<&Bytes>) -> Option<Open> {
        let is_past = self.open.get(&task).is_some_and(|open| key.is_none_or(|key| !key.starts_with(&open.group)));
        is_past.then(|| self.open.remove(&task)).flatten()
    }
}

impl StateMover for GraphMover {
    fn split(&mut self, task: usize, entry: Option<Entry>, pieces: &mut Vec<Entry>) -> Result<()> {
        if let Some(Open { group, page, .. }) = self.close_before(task, entry.as_ref().map(|(key, _)| key)) {
            pieces_of(&group, &page, pieces);
        }
        let Some((key, value)) = entry else { return Ok(()) };
        match self.kind(&key)? {
            Kind::Transient => {}
            Kind::Whole(_) => pieces.push((key, value)),
            Kind::Parted { rest: [], .. } => {
                let (page, touched) = Page::decode(&value);
                pieces.push((key.clone(), Bytes::copy_from_slice(&cell::ints(&[touched]))));
                self.open.insert(task, Open { group: key, touched, page });
            }
            Kind::Parted { group, .. } => pieces_of(group, &Page::decode(&value).0, pieces),
        }
        Ok(())
    }

    /// The copies of a row that several tasks have read add up. All else is the same in each, or is a time.
    fn merge(&self, key: &[u8], one: Bytes, other: Bytes) -> Bytes {
        match self.kind(key) {
            Ok(Kind::Parted { owner, is_timer: false, rest: [_, side, ..], .. }) if owner.broadcast != Some(*side) => {
                let count = cell::ints(&[cell::int(&one) + cell::int(&other)]);
                [&count, cell::split(&one.max(other), 1).1].concat().into()
            }
            _ => one.max(other),
        }
    }

    fn place(&self, key: &[u8]) -> Result<Option<u32>> {
        Ok(match self.kind(key)? {
            Kind::Whole(hash) => Some(hash),
            Kind::Parted { owner: Owner { keying, broadcast: None }, rest: [_, timer @ ..], .. } => {
                Some(cell::hash(cell::split(cell::split(timer, 1).1, keying.hashed).0))
            }
            Kind::Parted { owner, is_timer: false, rest: [_, side, ..], .. } if owner.broadcast != Some(*side) => {
                hash(key)
            }
            // A timer that finds nothing to do is harmless.
            Kind::Parted { .. } | Kind::Transient => None,
        })
    }

    fn join(&mut self, task: usize, piece: Option<Entry>, entries: &mut Vec<Entry>) -> Result<()> {
        let closed = self.close_before(task, piece.as_ref().map(|(key, _)| key)).filter(|open| !open.page.is_empty());
        entries.extend(closed.map(|Open { group, touched, page }| (group, encoded(&page, touched))));
        let Some((key, value)) = piece else { return Ok(()) };
        match self.kind(&key)? {
            Kind::Transient => {}
            Kind::Whole(_) => entries.push((key, value)),
            Kind::Parted { rest: [], .. } => {
                self.open.insert(task, Open { group: key, touched: cell::int(&value), page: Page::default() });
            }
            Kind::Parted { group, rest: [_, entry @ ..], .. } => {
                let page = &mut self.open.get_mut(&task).ok_or_else(malformed)?.page;
                if !page.is_empty() && page.size() >= PAGE_BYTES {
                    entries.push((page_key(group, entry).into(), encoded(&std::mem::take(page), 0)));
                    page.lower = entry.to_vec();
                }
                page.put(page.count(), false, Some((entry, &value)));
            }
        }
        Ok(())
    }
}

//! Moves a job's state to other tasks.
//!
//! Most groups belong to one key, and their pages move as they are. The timers of a task, and the groups of a join
//! with a broadcast side, hold entries that go different ways, and so are taken apart.

use std::collections::BTreeMap;

use bytes::Bytes;
use logmill_engine::migration::{Entry, StateMover};
use logmill_runtime::store::{Portion, Repager};
use logmill_types::time::Millis;
use logmill_types::{Error, ErrorKind, Result};

use super::conversion;
use super::hasher::KeyHasher;
use super::operators::change_events::EVERY_TASK;
use super::space::{PREFIX_BYTES, Space};
use crate::cell;
use crate::plan::{Keying, Op, Plan, Route};

const KEY_AT: usize = PREFIX_BYTES + size_of::<u32>();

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
    /// With its key's hash, unless every task needs it.
    Whole(Option<u32>),
    /// `rest` is empty for the group's own key.
    Parted { owner: Owner, is_timer: bool, rest: &'a [u8] },
}

pub(crate) struct Mover {
    plan: Plan,
    hasher: KeyHasher,
    /// By their names.
    owners: BTreeMap<usize, Owner>,
    repager: Repager,
}

pub(super) fn hash_at(key: &[u8], at: usize) -> Option<u32> {
    key.get(at..)?.first_chunk().copied().map(u32::from_be_bytes)
}

fn malformed() -> Error {
    Error::new(ErrorKind::Storage, "the job's state has an entry that its plan does not know")
}

impl Mover {
    pub fn of(plan: Plan) -> Self {
        let mut owners = BTreeMap::new();
        for (id, node) in plan.nodes.iter().enumerate().filter(|(_, node)| node.op.has_state()) {
            let port = node.inputs.iter().position(|port| port.route == Route::Broadcast);
            let broadcast = port.map(|port| port as u8 + u8::from(matches!(node.op, Op::Join(_))));
            let broadcast = broadcast.or(matches!(node.op, Op::ChangeEvents).then_some(EVERY_TASK));
            owners.insert(plan.name(id), Owner { keying: node.keying, broadcast });
        }
        Self { hasher: KeyHasher::of(&plan), owners, repager: Repager::default(), plan }
    }

    fn kind<'a>(&self, key: &'a [u8]) -> Result<Kind<'a>> {
        if let Some(place) = conversion::place(&self.plan, key) {
            return Ok(Kind::Whole(place));
        }
        let [a, b, c, d, space] = *key.first_chunk().ok_or_else(malformed)?;
        if [Space::Backlog as u8, Space::Watermarks as u8].contains(&space) {
            return Ok(Kind::Transient);
        }
        let owner = *self.owners.get(&(u32::from_be_bytes([a, b, c, d]) as usize)).ok_or_else(malformed)?;
        let whole = |at| hash_at(key, at).map(|hash| Kind::Whole(Some(hash))).ok_or_else(malformed);
        let is_timer = match space {
            _ if space == Space::Swept as u8 => return Ok(Kind::Whole(None)),
            _ if space == Space::Windows as u8 => return whole(PREFIX_BYTES + size_of::<Millis>()),
            _ if space == Space::Groups as u8 && owner.broadcast.is_none() => return whole(PREFIX_BYTES),
            _ => space != Space::Groups as u8,
        };
        let rest =
            cell::split(key.get(KEY_AT..).ok_or_else(malformed)?, if is_timer { 0 } else { owner.keying.width }).1;
        Ok(Kind::Parted { owner, is_timer, rest })
    }

    fn with_portion(&self, entry: Option<Entry>) -> Result<Option<(Entry, Portion)>> {
        let Some(entry) = entry else { return Ok(None) };
        let portion = match self.kind(&entry.0)? {
            Kind::Transient => Portion::Dropped,
            Kind::Whole(_) => Portion::Whole,
            Kind::Parted { rest, .. } => Portion::OfGroup(entry.0.len() - rest.len()),
        };
        Ok(Some((entry, portion)))
    }
}

impl StateMover for Mover {
    fn split(&mut self, task: usize, entry: Option<Entry>, pieces: &mut Vec<Entry>) -> Result<()> {
        self.with_portion(entry).map(|entry| self.repager.split(task, entry, pieces))
    }

    /// The copies of a row that several tasks have read add up. All else is the same in each, or is a time.
    fn merge(&self, key: &[u8], one: Bytes, other: Bytes) -> Bytes {
        match self.kind(key) {
            Ok(Kind::Parted { owner, is_timer: false, rest: [_, side, ..] }) if owner.broadcast != Some(*side) => {
                let count = cell::ints(&[cell::int(&one) + cell::int(&other)]);
                [&count, cell::split(&one.max(other), 1).1].concat().into()
            }
            _ => one.max(other),
        }
    }

    fn place(&self, key: &[u8]) -> Result<Option<u32>> {
        Ok(match self.kind(key)? {
            Kind::Whole(hash) => hash,
            Kind::Parted { owner: Owner { keying, broadcast: None }, rest: [_, timer @ ..], .. } => {
                Some(self.hasher.hash(cell::split(cell::split(timer, 1).1, keying.hashed).0))
            }
            Kind::Parted { owner, is_timer: false, rest: [_, side, ..] } if owner.broadcast != Some(*side) => {
                hash_at(key, PREFIX_BYTES)
            }
            // A timer that finds nothing to do is harmless.
            Kind::Parted { .. } | Kind::Transient => None,
        })
    }

    fn join(&mut self, task: usize, piece: Option<Entry>, entries: &mut Vec<Entry>) -> Result<()> {
        self.repager.join(task, self.with_portion(piece)?, entries)
    }
}

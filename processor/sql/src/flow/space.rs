//! Where an operator's state is. A state key begins with the operator's id and a space.

use std::ops::Range;

use bytes::Bytes;
use logmill_runtime::cell;
use logmill_runtime::store::Layout;

use super::hasher::KeyHasher;
use crate::plan::{Op, Plan};

pub(super) const PREFIX_BYTES: usize = 5;

#[derive(Clone, Copy)]
pub(super) enum Space {
    Groups = 0,
    EventTimers = 1,
    /// When to see whether a key has been untouched for `state_ttl`.
    TtlTimers = 2,
    /// Rows that the operator has been given, and has not got to.
    Backlog = 3,
    /// What other tasks have said of their watermarks.
    Watermarks = 4,
    /// When the deletions that a keyed table's operator remembers were stored.
    Deletions = 5,
    /// The groups of an aggregate that has windows.
    Windows = 6,
    /// One entry, with the end of the last window whose rows have been written ahead of its grace period.
    Swept = 7,
}

impl Space {
    pub fn prefix(self, operator: usize) -> [u8; PREFIX_BYTES] {
        let [a, b, c, d] = (operator as u32).to_be_bytes();
        [a, b, c, d, self as u8]
    }

    /// The key of every entry in the space is less than this.
    pub fn end(self, operator: usize) -> [u8; PREFIX_BYTES] {
        let mut end = self.prefix(operator);
        end[PREFIX_BYTES - 1] += 1;
        end
    }
}

/// Returns the ranges that hold nearly all of a node's state.
pub(crate) fn state_ranges(plan: &Plan, id: usize) -> Vec<Range<Bytes>> {
    let spaces = [Space::Groups, Space::EventTimers, Space::TtlTimers, Space::Backlog, Space::Windows];
    let range = |space: Space| space.prefix(plan.name(id)).to_vec().into()..space.end(plan.name(id)).to_vec().into();
    if plan.nodes[id].op.has_state() { spaces.map(range).into() } else { Vec::new() }
}

/// The layout of a node's groups.
pub(super) fn layout(plan: &Plan, id: usize) -> Layout {
    let (keying, hasher) = (plan.nodes[id].keying, KeyHasher::of(plan));
    let hash = Box::new(move |key: &[u8]| hasher.hash(cell::split(key, keying.hashed).0));
    match plan.nodes[id].op {
        Op::Aggregate { closing: Some(closing), .. } => {
            let layout = Layout::new(&Space::Windows.prefix(plan.name(id)), keying.width, hash);
            layout.in_windows(Box::new(move |key| closing.end.read(key)))
        }
        _ => Layout::new(&Space::Groups.prefix(plan.name(id)), keying.width, hash),
    }
}

//! The state keys of an aggregate: operator, space, window end, key hash, key. So a space is in order of time.

use bytes::Bytes;
use logmill_types::time::Millis;

const END_AT: usize = 5;
const HASH_AT: usize = END_AT + 8;
const KEY_AT: usize = HASH_AT + 4;

#[derive(Clone, Copy)]
pub(super) enum Space {
    Groups = 0,
    /// A group's key, then the number of a call and one of its distinct values.
    Distinct = 1,
    /// One entry: where the groups that have not been written yet begin.
    Cursor = 2,
}

#[derive(Clone, Copy)]
pub(super) struct Keys {
    pub operator: u32,
}

impl Keys {
    /// What sorts before all keys of windows that end at `end` or later, and after all others.
    pub fn window_start(self, space: Space, end: Millis) -> [u8; HASH_AT] {
        let mut key = [space as u8; HASH_AT];
        key[..END_AT - 1].copy_from_slice(&self.operator.to_be_bytes());
        key[END_AT..].copy_from_slice(&(end ^ Millis::MIN).to_be_bytes());
        key
    }

    pub fn first(self, space: Space) -> Bytes {
        Bytes::copy_from_slice(&self.window_start(space, Millis::MIN))
    }

    /// No window ends this late.
    pub fn last(self, space: Space) -> [u8; HASH_AT] {
        self.window_start(space, Millis::MAX)
    }

    /// Replaces what `out` holds.
    pub fn write(self, space: Space, end: Millis, hash: u32, key: &[u8], out: &mut Vec<u8>) {
        out.clear();
        out.extend_from_slice(&self.window_start(space, end));
        out.extend_from_slice(&hash.to_be_bytes());
        out.extend_from_slice(key);
    }
}

pub(super) fn window_end(state_key: &[u8]) -> Millis {
    Millis::from_be_bytes(std::array::from_fn(|at| state_key[END_AT + at])) ^ Millis::MIN
}

pub(super) fn hash(state_key: &[u8]) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|at| state_key[HASH_AT + at]))
}

/// The hash of any entry's key. `None` for the cursor, which every task has.
pub(in crate::operators) fn place(state_key: &[u8]) -> Option<u32> {
    (state_key.len() >= KEY_AT).then(|| hash(state_key))
}

pub(super) fn group_key(state_key: &[u8]) -> &[u8] {
    &state_key[KEY_AT..]
}

/// The least key that is greater than this one.
pub(super) fn after(state_key: &[u8]) -> Bytes {
    [state_key, &[0]].concat().into()
}

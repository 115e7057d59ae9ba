//! How a group's key becomes its state key: a prefix, the end of its window if it has one, a hash, and the key.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use logmill_types::time::Millis;

/// Computes something from a group's key.
pub type KeyFunction<T> = Box<dyn Fn(&[u8]) -> T + Send>;

pub struct Layout {
    prefix: Vec<u8>,
    pub(super) width: usize,
    pub(super) owner_hash: KeyFunction<u32>,
    pub(super) window: Option<KeyFunction<Millis>>,
    hasher: RandomState,
}

impl Layout {
    /// A key has `width` cells, and `owner_hash` chooses its task. The last byte of `prefix` must not be 255.
    pub fn new(prefix: &[u8], width: usize, owner_hash: KeyFunction<u32>) -> Self {
        Self { prefix: prefix.to_vec(), width, owner_hash, window: None, hasher: RandomState::default() }
    }

    /// Puts each group in the window whose end `window` reads from its key.
    pub fn in_windows(self, window: KeyFunction<Millis>) -> Self {
        Self { window: Some(window), ..self }
    }

    #[inline]
    pub(super) fn cache_hash(&self, key: &[u8]) -> u32 {
        (self.hasher.hash_one(key) >> 32) as u32
    }

    pub(super) fn start(&self) -> &[u8] {
        &self.prefix
    }

    /// Every state key is less than this.
    pub(super) fn end(&self) -> Vec<u8> {
        let mut end = self.prefix.clone();
        end.last_mut().into_iter().for_each(|last| *last += 1);
        end
    }

    /// Where the group's key begins in its state key.
    pub(super) fn key_at(&self) -> usize {
        self.prefix.len() + size_of::<u32>() + if self.window.is_some() { size_of::<Millis>() } else { 0 }
    }

    pub(super) fn window_start(&self, end: Millis) -> Vec<u8> {
        [&self.prefix[..], &(end ^ Millis::MIN).to_be_bytes()].concat()
    }

    pub(super) fn window_end(&self, end: Millis) -> Vec<u8> {
        end.checked_add(1).map_or_else(|| self.end(), |next| self.window_start(next))
    }

    pub(super) fn window_in(&self, state_key: &[u8]) -> Millis {
        Millis::from_be_bytes(std::array::from_fn(|at| state_key[self.prefix.len() + at])) ^ Millis::MIN
    }

    /// Replaces what `out` holds.
    #[inline]
    pub(super) fn write_state_key(&self, window: Millis, owner_hash: u32, key: &[u8], out: &mut Vec<u8>) {
        out.clear();
        out.extend_from_slice(&self.prefix);
        if self.window.is_some() {
            out.extend_from_slice(&(window ^ Millis::MIN).to_be_bytes());
        }
        out.extend_from_slice(&owner_hash.to_be_bytes());
        out.extend_from_slice(key);
    }

    pub fn state_key(&self, key: &[u8]) -> Vec<u8> {
        let mut state_key = Vec::with_capacity(self.key_at() + key.len());
        let window = self.window.as_ref().map_or(0, |window| window(key));
        self.write_state_key(window, (self.owner_hash)(key), key, &mut state_key);
        state_key
    }
}

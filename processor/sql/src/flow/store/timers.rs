//! Keys in order of when each is due. A key can have several timers, and one that finds nothing to do is harmless.

use logmill_runtime::State;
use logmill_types::Result;
use logmill_types::time::Millis;

use super::{Space, Store};
use crate::flow::cell::{self, Short};
use crate::plan::graph::Keying;

/// An empty key that lies in real memory. To compare one that does not makes some processors take a slow path.
const ONLY_KEY: &[u8] = b"-".split_at(0).0;

/// They are the entries of one group: a time, and then a key.
pub(in crate::flow) struct Timers {
    pub store: Store,
    next: Option<Millis>,
}

impl Timers {
    pub fn open(operator: usize, space: Space, state: &State) -> Result<Self> {
        let mut store = Store::open(operator, space, Keying::default(), state)?;
        let next = store.group(ONLY_KEY, state)?.0.first(&[])?.map(|(entry, _)| cell::int(entry));
        Ok(Self { store, next })
    }

    pub fn next(&self) -> Option<Millis> {
        self.next
    }

    pub fn is_due(&self, time: Millis) -> bool {
        self.next.is_some_and(|next| next <= time)
    }

    pub fn set(&mut self, time: Millis, key: &[u8], state: &State) -> Result<()> {
        self.next = Some(self.next.map_or(time, |next| next.min(time)));
        let mut entry = cell::ints(&[time]);
        entry.extend_from_slice(key);
        self.store.group(ONLY_KEY, state)?.0.put(&entry, &[])
    }

    /// Removes the first timer if it is due at `time`, and returns its key.
    pub fn take_due(&mut self, time: Millis, state: &State) -> Result<Option<Short>> {
        if !self.is_due(time) {
            return Ok(None);
        }
        let mut key = None;
        self.next = None;
        self.store.group(ONLY_KEY, state)?.0.drain(&[], |entry, _| {
            match key {
                None => key = Some(Short::from_slice(cell::split(entry, 1).1)),
                Some(_) => self.next = Some(cell::int(entry)),
            }
            self.next.is_none()
        })?;
        Ok(key)
    }
}

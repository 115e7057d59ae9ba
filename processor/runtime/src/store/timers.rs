//! Keys in order of when each is due. A key can have several timers, and one that finds nothing to do is harmless.

use logmill_types::Result;
use logmill_types::time::Millis;

use super::{Layout, Store};
use crate::State;
use crate::cell::{self, Short};

/// An empty key that lies in real memory. To compare one that does not makes some processors take a slow path.
const ONLY_KEY: &[u8] = b"-".split_at(0).0;

#[inline]
fn entry_key(time: Millis, key: &[u8]) -> Short {
    let mut entry = cell::ints(&[time]);
    entry.extend_from_slice(key);
    entry
}

/// They are the entries of one group: a time, and then a key.
pub struct TimerQueue {
    pub store: Store,
    next: Option<Millis>,
}

impl TimerQueue {
    /// `prefix` is as for [`Layout::new`].
    pub fn open(prefix: &[u8], state: &State) -> Result<Self> {
        let mut store = Store::open(Layout::new(prefix, 0, Box::new(cell::hash)), state)?;
        let next = store.group_of(ONLY_KEY, state)?.first(&[])?.map(|(entry, _)| cell::int(entry));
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
        self.store.group_of(ONLY_KEY, state)?.put(&entry_key(time, key), &[])
    }

    /// Removes a timer, if there is one for this time and key.
    pub fn cancel(&mut self, time: Millis, key: &[u8], state: &State) -> Result<()> {
        let mut group = self.store.group_of(ONLY_KEY, state)?;
        group.remove(&entry_key(time, key))?;
        if self.next == Some(time) {
            self.next = group.first(&[])?.map(|(entry, _)| cell::int(entry));
        }
        Ok(())
    }

    /// Removes the first timer if it is due at `time`, and returns its key.
    pub fn take_due(&mut self, time: Millis, state: &State) -> Result<Option<Short>> {
        if !self.is_due(time) {
            return Ok(None);
        }
        let mut key = None;
        self.next = None;
        self.store.group_of(ONLY_KEY, state)?.drain(&[], |entry, _| {
            match key {
                None => key = Some(Short::from_slice(cell::split(entry, 1).1)),
                Some(_) => self.next = Some(cell::int(entry)),
            }
            self.next.is_none()
        })?;
        Ok(key)
    }
}

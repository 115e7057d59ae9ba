//! Keys in order of when each is due. A key can have several timers, and one that finds nothing to do is harmless.

use logmill_proto::Result;
use logmill_proto::time::Millis;
use logmill_runtime::State;

use super::{Space, Store};
use crate::flow::cell;
use crate::plan::graph::Keying;

/// They are the entries of one group: a time, and then a key.
pub(in crate::flow) struct Timers {
    pub store: Store,
    next: Option<Millis>,
}

impl Timers {
    pub fn open(operator: usize, space: Space, state: &State) -> Result<Self> {
        let mut timers = Self { store: Store::open(operator, space, Keying::default(), state)?, next: None };
        timers.find_next(state).map(|()| timers)
    }

    fn find_next(&mut self, state: &State) -> Result<()> {
        self.next = None;
        self.store.group(&[], state)?.0.scan(&[], |entry, _| {
            self.next = Some(cell::int(entry));
            false
        })
    }

    pub fn next(&self) -> Option<Millis> {
        self.next
    }

    pub fn is_due(&self, time: Millis) -> bool {
        self.next.is_some_and(|next| next <= time)
    }

    pub fn set(&mut self, time: Millis, key: &[u8], state: &State) -> Result<()> {
        self.next = Some(self.next.map_or(time, |next| next.min(time)));
        self.store.group(&[], state)?.0.put(&[&cell::ints(&[time]), key].concat(), &[])
    }

    /// Removes the first timer if it is due at `time`, and returns its key.
    pub fn take_due(&mut self, time: Millis, state: &State) -> Result<Option<Vec<u8>>> {
        if !self.is_due(time) {
            return Ok(None);
        }
        let (mut timers, _) = self.store.group(&[], state)?;
        let Some((entry, _)) = timers.first(&[])? else { return Ok(None) };
        timers.remove(&entry)?;
        self.find_next(state).map(|()| Some(cell::split(&entry, 1).1.to_vec()))
    }
}

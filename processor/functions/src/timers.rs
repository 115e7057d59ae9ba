//! A task's event-time or processing-time timers, which its state stores in time order.

use std::collections::VecDeque;

use bytes::Bytes;
use logmill_runtime::State;
use logmill_types::Result;
use logmill_types::time::Millis;

use crate::keys::{self, TIMER};
use crate::store::Store;

const READ_AT_ONCE: usize = 128;

#[derive(Default)]
pub(crate) struct TimerQueue {
    by_clock: bool,
    /// A lower bound on the earliest timer. It may be too low after a timer was cancelled or undone.
    pub first: Option<Millis>,
    /// The first few timers, prefetched. Any of them may have been cancelled since.
    ahead: VecDeque<Bytes>,
    /// The key at which the next scan starts, so that scans do not step over the same deleted entries again.
    read_from: Vec<u8>,
}

impl TimerQueue {
    pub fn new(by_clock: bool) -> Self {
        Self { by_clock, first: Some(Millis::MIN), ahead: VecDeque::new(), read_from: vec![TIMER, by_clock.into()] }
    }

    pub fn set(&mut self, store: &mut Store, state: &State, time: Millis, key: &[u8]) -> Result<()> {
        let place = keys::timer(self.by_clock, time, key);
        if store.get(state, &place)?.is_some() {
            return Ok(());
        }
        self.first = Some(self.first.map_or(time, |first| first.min(time)));
        store.put(state, &place, Some(Bytes::new()))?;
        if place < self.read_from {
            self.read_from = self.ahead.front().map_or(place.clone(), |front| place.min(front.to_vec()));
            self.ahead.clear();
        }
        Ok(())
    }

    /// Removes the earliest timer if its time is no later than `until`, and returns its storage key.
    pub fn take_due(&mut self, store: &mut Store, state: &mut State, until: Option<Millis>) -> Result<Option<Bytes>> {
        while self.first.is_some() && self.first <= until.max(Some(Millis::MIN)) {
            if self.ahead.is_empty() {
                let found = store.scan(state, &self.read_from, &[TIMER, u8::from(self.by_clock) + 1], READ_AT_ONCE)?;
                self.ahead.extend(found.into_iter().map(|(place, _)| place));
                self.ahead.back().into_iter().for_each(|last| self.read_from = [last, &[0][..]].concat());
            }
            self.first = self.ahead.front().and_then(|place| Some(keys::parse_timer(place)?.0));
            let Some(place) = self.ahead.pop_front_if(|_| self.first <= until) else { break };
            if store.get(state, &place)?.is_some() {
                return store.put(state, &place, None).map(|()| Some(place));
            }
        }
        Ok(None)
    }
}

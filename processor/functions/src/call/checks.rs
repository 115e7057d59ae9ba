//! Checks each host call against the rules and the limits. A call that breaks one fails the current event.

use logmill_engine::Stop;
use logmill_types::limits::MAX_PART_BYTES;
use logmill_types::units::format_size;

use super::{Call, Stage};
use crate::state::keys::MAX_KEY_BYTES;

/// The most that one event may write to state and outputs. Each write costs `BYTES_PER_WRITE` on top of its size.
pub(super) const MAX_EVENT_BYTES: usize = 32 << 20;
pub(super) const BYTES_PER_WRITE: usize = 64;

pub(super) const A_KEY: &str = "a key is";

impl Call<'_, '_, '_, '_> {
    /// Returns whether the event may continue. An `Err` verdict fails the event.
    #[inline(always)]
    pub(super) fn allows(&mut self, verdict: Result<(), &str>) -> bool {
        let pending = &self.task.pending;
        if verdict.is_err() || pending.stage != Stage::Open {
            self.refuse(verdict.err());
            return false;
        }
        pending.failure.is_none() && self.stop.is_none()
    }

    #[cold]
    fn refuse(&mut self, reason: Option<&str>) {
        match reason {
            _ if self.task.pending.stage == Stage::Unjudged => {
                self.note_failure("it acted on a record before it had admitted it")
            }
            Some(reason) => self.note_failure(reason),
            None => {}
        }
    }

    /// Like `allows`, for a size that has a limit.
    #[inline(always)]
    pub(super) fn fits(&mut self, what: &str, size: usize, limit: usize) -> bool {
        if size <= limit { self.allows(Ok(())) } else { self.allows(Err(&over(what, limit))) }
    }

    #[inline(always)]
    pub(super) fn spend(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> bool {
        let [key, value] = [key, value].map(|part| part.map_or(0, <[u8]>::len));
        self.task.pending.size += BYTES_PER_WRITE + key + value;
        self.fits("it wrote a key or a value of", key.max(value), MAX_PART_BYTES)
            && self.fits("all that it wrote is", self.task.pending.size, MAX_EVENT_BYTES)
    }

    #[inline(always)]
    pub(super) fn or_stop<T: Default>(&mut self, outcome: Result<T, impl Into<Stop>>) -> T {
        outcome.unwrap_or_else(|error| {
            self.stop.get_or_insert(error.into());
            T::default()
        })
    }

    /// Whether the state is declared, and the event may use this entry of it.
    #[inline(always)]
    pub(super) fn may_use(&mut self, state: u32, entry: &[u8], changes_it: bool) -> bool {
        let declared = self.task.description.state.get(state as usize);
        let verdict = declared.ok_or("it used a state that it has not declared");
        let verdict = verdict.and_then(|declared| self.task.pending.scope.may_use(declared.kind, changes_it));
        self.allows(verdict) && self.fits(A_KEY, entry.len(), MAX_KEY_BYTES)
    }
}

#[cold]
pub(super) fn over(what: &str, limit: usize) -> String {
    format!("{what} over {}", format_size(limit as u64))
}

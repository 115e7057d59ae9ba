//! When the windows of an aggregate are due.
//!
//! A window closes when the stage's watermark, which is behind by the grace period, reaches its end. If its rows are
//! to be written before that, the window is first swept: each of its groups is visited, and stays.

use bytes::Bytes;
use logmill_runtime::State;
use logmill_runtime::store::Store;
use logmill_types::Result;
use logmill_types::time::{Millis, shifted};

use super::space::Space;
use crate::plan::{Closing, Emit};

#[derive(Clone, Copy)]
pub(super) enum Due {
    Sweep(Millis),
    Close(Millis),
}

pub(super) struct Schedule {
    emit: Emit,
    /// How long before it closes a window is swept, if it is.
    sweeps_ahead: Option<Millis>,
    state_key: Bytes,
    /// The end of the last window that has been swept, and whether the state has any.
    swept: Millis,
    is_stored: bool,
    /// The end of the last window whose sweep has begun.
    pub written_until: Millis,
}

impl Schedule {
    pub fn open(operator: usize, closing: Closing, grace: Millis, store: &mut Store, state: &State) -> Result<Self> {
        let state_key = Bytes::copy_from_slice(&Space::Swept.prefix(operator));
        let stored = state.get(&state_key)?.and_then(|stored| stored.first_chunk().copied());
        let swept = stored.map_or(0, Millis::from_be_bytes) ^ Millis::MIN;
        let sweeps_ahead = Some(grace).filter(|grace| closing.emit == Emit::Close && *grace > 0);
        if sweeps_ahead.is_some() {
            store.set_swept(swept, state)?;
        }
        Ok(Self {
            emit: closing.emit,
            sweeps_ahead,
            state_key,
            swept,
            is_stored: stored.is_some(),
            written_until: swept,
        })
    }

    /// The watermark at which the first unswept window is due, with that window's end.
    fn next_sweep(&self, store: &Store) -> Option<(Millis, Millis)> {
        let (ahead, end) = self.sweeps_ahead.zip(store.first_unswept_window())?;
        Some((shifted(end, -ahead), end))
    }

    pub fn due(&self, store: &Store, watermark: Millis) -> Option<Due> {
        let close = store.first_window().filter(|end| *end <= watermark).map(Due::Close);
        close.or_else(|| self.next_sweep(store).filter(|(due, _)| *due <= watermark).map(|(_, end)| Due::Sweep(end)))
    }

    /// The least watermark at which rows are written.
    pub fn next_output(&self, store: &Store) -> Option<Millis> {
        match (self.sweeps_ahead, self.emit) {
            (Some(_), _) => self.next_sweep(store).map(|(due, _)| due),
            (None, Emit::Update) => None,
            (None, _) => store.first_window(),
        }
    }

    /// Notes that a window has been swept or closed.
    pub fn finish(&mut self, due: Due, store: &mut Store, state: &State) -> Result<()> {
        match due {
            Due::Close(end) => store.close_window(end, state),
            Due::Sweep(end) => store.set_swept(end, state),
        }
    }

    pub fn save(&mut self, store: &Store, state: &mut State) {
        // Nothing is left of a job whose windows have all closed.
        let (swept, is_needed) = (store.swept(), self.sweeps_ahead.is_some() && store.first_window().is_some());
        let old_size = self.is_stored.then_some(size_of::<Millis>());
        if is_needed && swept != self.swept {
            state.put(self.state_key.clone(), Bytes::copy_from_slice(&(swept ^ Millis::MIN).to_be_bytes()), old_size);
            (self.swept, self.is_stored) = (swept, true);
        } else if let Some(old_size) = old_size.filter(|_| !is_needed) {
            state.delete(self.state_key.clone(), old_size);
            (self.swept, self.is_stored) = (Millis::MIN, false);
        }
    }
}

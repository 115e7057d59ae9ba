//! Deletes expired state, a little in each step. Reads already skip such state.

use logmill_runtime::State;
use logmill_runtime::store::for_each_entry;
use logmill_types::time::Millis;
use logmill_types::{Error, Result};

use super::Entries;
use super::keys::{self, GROUP};

/// A sweep pauses once it has looked at this many entries or bytes in a step.
const SWEPT_ENTRIES: usize = 2000;
const SWEPT_BYTES: usize = 256 << 10;
const SWEEP_PAUSE: Millis = 20;

const PAGES_PER_SCAN: usize = 32;

/// The shortest pause between sweeps. After a long sweep, the pause is several times the sweep's duration.
const LEAST_REST: Millis = 1000;

#[derive(Default)]
pub(crate) struct Sweeper {
    /// When to sweep next, or `None` if nothing expires.
    pub wake_at: Option<Millis>,
    /// The state key at which the running sweep goes on, and when that sweep began.
    position: Option<(Vec<u8>, Millis)>,
    /// The earliest expiry among the entries that this sweep has kept and those written since it began.
    first_expiry: Option<Millis>,
    rests_until: Millis,
}

impl Sweeper {
    pub fn note(&mut self, expires_at: Millis) {
        self.first_expiry = Some(self.first_expiry.map_or(expires_at, |first| first.min(expires_at)));
        if self.position.is_none() {
            self.wake_at = self.first_expiry.map(|first| first.max(self.rests_until));
        }
    }

    /// No event may be open.
    pub fn sweep(&mut self, entries: &mut Entries, state: &mut State, now: Millis) -> Result<()> {
        if self.wake_at.is_none_or(|time| time > now) {
            return Ok(());
        }
        // The sweep reads the stored pages, so that only groups with something to delete enter the cache.
        entries.save(state);
        self.first_expiry.take_if(|_| self.position.is_none());
        let (from, began_at) = self.position.get_or_insert_with(|| (vec![GROUP], now)).clone();
        self.position = self.sweep_from(from, entries, state, now)?.map(|next| (next, began_at));
        self.rests_until = now + LEAST_REST.max(4 * (now - began_at));
        self.wake_at = match self.position {
            Some(_) => Some(now + SWEEP_PAUSE),
            None => self.first_expiry.map(|first| first.max(self.rests_until)),
        };
        Ok(())
    }

    /// Returns where to go on, or `None` at the end. A page that splits later gives no unseen entry a lesser state key.
    fn sweep_from(
        &mut self,
        mut from: Vec<u8>,
        entries: &mut Entries,
        state: &State,
        now: Millis,
    ) -> Result<Option<Vec<u8>>> {
        let (mut count, mut bytes) = (0, 0);
        while count < SWEPT_ENTRIES && bytes < SWEPT_BYTES {
            let pages = state.scan(&from, &[GROUP + 1], PAGES_PER_SCAN)?;
            for (state_key, page) in &pages {
                let group = keys::group_key_in(state_key).ok_or_else(|| Error::internal("its state cannot be read"))?;
                bytes += state_key.len() + page.len();
                for_each_entry(page, |key, stored| {
                    count += 1;
                    match keys::expiry(stored) {
                        Some(time) if time <= now => entries.store.group_of(group, state)?.remove(key)?,
                        later => later.into_iter().for_each(|time| self.note(time)),
                    }
                    Ok(())
                })?;
            }
            let Some((last, _)) = pages.get(PAGES_PER_SCAN - 1) else { return Ok(None) };
            from = [last, &[0][..]].concat();
        }
        Ok(Some(from))
    }
}

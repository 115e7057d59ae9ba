//! Brings the groups of the next rows into the CPU's cache.
//!
//! A look-up waits for the table, then for the slot, and then for the page. Taking each of those steps for many rows at
//! once lets their cache misses overlap.

use std::hint::black_box;

use smallvec::SmallVec;

use super::Store;
use crate::cell;

const ROWS: usize = 32;

/// A smaller store mostly is in the CPU's cache.
const MIN_CACHED_BYTES: usize = 256 << 10;

impl Store {
    /// Call it before each row is taken, with that row and those after it. It only affects speed.
    #[inline]
    pub fn preload<'a>(&mut self, rows: impl Iterator<Item = &'a [u8]>) {
        match self.meter.preloaded.checked_sub(1) {
            Some(left) => self.meter.preloaded = left,
            None if self.cached_bytes < MIN_CACHED_BYTES => {}
            None => {
                self.meter.preloaded = ROWS - 1;
                self.preload_all(rows.take(ROWS));
            }
        }
    }

    fn preload_all<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) {
        let hashes = rows.filter_map(|row| {
            let key = cell::split(row, self.layout.width).0;
            let window = self.layout.window.as_ref().map_or(0, |window| window(key));
            Some((self.tables.get(&window)?, self.layout.cache_hash(key)))
        });
        let hashes: SmallVec<[_; ROWS]> = hashes.collect();
        let mut slots: SmallVec<[_; ROWS]> = hashes.iter().filter_map(|(table, hash)| table.guess(*hash)).collect();
        black_box(slots.iter().fold(0, |all, slot| all ^ slot.key.len() ^ slot.pages.memory() ^ slot.tag as usize));
        slots.retain(|slot| !slot.is_touched);
        black_box(slots.iter().fold(0, |all, slot| all ^ slot.pages.preload()));
    }
}

//! The seeded source of all of a run's random choices.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

#[derive(Clone)]
pub(crate) struct Random(Arc<Mutex<Xoshiro256PlusPlus>>);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed))))
    }

    pub fn any(&self) -> u64 {
        self.0.lock().random()
    }

    pub fn within(&self, range: Range<u64>) -> u64 {
        self.0.lock().random_range(range)
    }

    pub fn one_in(&self, chances: u64) -> bool {
        self.within(0..chances) == 0
    }

    pub fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.within(range))
    }

    pub fn pick<T>(&self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<_> = items.into_iter().collect();
        (!items.is_empty()).then(|| items.swap_remove(self.within(0..items.len() as u64) as usize))
    }
}

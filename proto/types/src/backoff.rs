//! Exponential backoff between retries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Each pause is about twice the previous one. Jitter keeps many callers from retrying at the same moment.
#[derive(Debug)]
pub struct Backoff {
    builder: ExponentialBuilder,
    pauses: ExponentialBackoff,
}

impl Backoff {
    /// The first pause is at most `first`, and none is over `longest`. The same `seed` gives the same pauses.
    pub fn new(first: Duration, longest: Duration, seed: u64) -> Self {
        // The delays are halved, because jitter can double them.
        let builder = ExponentialBuilder::new().with_min_delay(first / 2).with_max_delay(longest / 2);
        let builder = builder.without_max_times().with_jitter().with_jitter_seed(seed);
        Self { builder, pauses: builder.build() }
    }

    pub fn next_pause(&mut self) -> Duration {
        self.pauses.next().expect("the number of tries has no limit")
    }

    /// Starts again from the first pause.
    pub fn reset(&mut self) {
        self.pauses = self.builder.build();
    }
}

#[cfg(test)]
#[test]
fn pauses_grow_to_their_limit_and_start_again() {
    let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(80), 1);
    for most in [10, 20, 40, 80, 80, 80] {
        assert!((most / 2 - 1..=most).contains(&backoff.next_pause().as_millis()));
    }
    backoff.reset();
    assert!(backoff.next_pause() <= Duration::from_millis(10));
}

//! Takes the place of the `base2histogram` crate, with as much of its interface as openraft uses.
//!
//! That crate fills tables for all 16 of its precisions at first use: 26 MiB, which is a quarter of an idle node.
//! Delete this, and its `[patch]` entry, once it builds only the table that is asked for.

use std::fmt;
use std::marker::PhantomData;

/// Counts values by their number of bits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram<T = ()> {
    counts: Vec<u64>,
    label: PhantomData<T>,
}

/// Each is the greatest value that has as many bits as the true one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PercentileStats {
    pub samples: u64,
    pub p0_1: u64,
    pub p1: u64,
    pub p5: u64,
    pub p10: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
}

impl<T> Default for Histogram<T> {
    fn default() -> Self {
        Self { counts: vec![0; u64::BITS as usize + 1], label: PhantomData }
    }
}

impl<T> Histogram<T> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn record(&mut self, value: u64) {
        self.record_n(value, 1);
    }

    pub fn record_n(&mut self, value: u64, count: u64) {
        self.counts[(u64::BITS - value.leading_zeros()) as usize] += count;
    }

    pub fn percentile_stats(&self) -> PercentileStats {
        let samples: u64 = self.counts.iter().sum();
        let at = |per_mille: u64| {
            let (rank, mut seen) = ((samples * per_mille).div_ceil(1000), 0);
            let bits = self.counts.iter().position(|count| {
                seen += count;
                seen >= rank
            });
            ((1u128 << bits.unwrap_or(0)) - 1) as u64
        };
        let [p0_1, p1, p5, p10, p50, p90, p99, p99_9] = [1, 10, 50, 100, 500, 900, 990, 999].map(at);
        PercentileStats { samples, p0_1, p1, p5, p10, p50, p90, p99, p99_9 }
    }
}

impl fmt::Display for PercentileStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A line for each histogram.
#[derive(Clone, Debug, Default)]
pub struct AsciiChart(Vec<(String, PercentileStats)>);

impl AsciiChart {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn add(mut self, name: &str, histogram: Histogram) -> Self {
        self.0.push((name.to_owned(), histogram.percentile_stats()));
        self
    }
}

impl fmt::Display for AsciiChart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, stats)| writeln!(f, "{name}: {stats:?}"))
    }
}

#[test]
fn a_percentile_is_rounded_up_to_its_number_of_bits() {
    let mut histogram = Histogram::<()>::new();
    [(0, 5), (5, 90), (u64::MAX, 5)].into_iter().for_each(|(value, count)| histogram.record_n(value, count));
    let stats = histogram.percentile_stats();
    assert_eq!((stats.samples, stats.p5, stats.p50, stats.p99), (100, 0, 7, u64::MAX));
}

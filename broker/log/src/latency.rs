//! Histograms of this process's disk sync and Raft commit latencies, in seconds.

use std::sync::LazyLock;

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub static SYNCS: LazyLock<Histogram> = LazyLock::new(histogram);

/// The time from a proposal until it is applied on the leader.
pub static COMMITS: LazyLock<Histogram> = LazyLock::new(histogram);

/// Returns a histogram with buckets from 0.125 ms to about 8 s.
fn histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.000_125, 2.0, 17))
}

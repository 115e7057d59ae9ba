//! How long this process has waited for its disk and its quorums, in seconds.

use std::sync::LazyLock;

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub static SYNCS: LazyLock<Histogram> = LazyLock::new(histogram);

/// From a proposal until it is applied on the leader.
pub static COMMITS: LazyLock<Histogram> = LazyLock::new(histogram);

/// From an eighth of a millisecond to eight seconds.
fn histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.000_125, 2.0, 17))
}

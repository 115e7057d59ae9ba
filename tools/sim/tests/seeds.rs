//! It needs the build that `tools/scripts/cargo-sim` makes. `tools/scripts/test` runs it, and then many more seeds.
#![cfg(tokio_unstable)]

use logmill_sim::{Scenario, run_seed};

#[test]
fn a_seed_replays_exactly_and_another_differs() {
    let [first, again, other] = [1, 1, 2].map(|seed| run_seed(Scenario::Faults, seed).unwrap());
    assert_eq!(first, again);
    assert!(first.stored > 0 && first.committed > 0 && first.digest != other.digest);
}

#[test]
fn a_seed_with_sql_replays_exactly() {
    for seed in 0..6 {
        assert_eq!(run_seed(Scenario::Sql, seed).unwrap(), run_seed(Scenario::Sql, seed).unwrap());
    }
}

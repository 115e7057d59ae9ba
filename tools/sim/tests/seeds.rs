use logmill_sim::{run_seed, run_seeds};

const SEEDS: u64 = 200;

#[test]
fn a_cluster_keeps_its_promises_through_seeded_faults() {
    let total = run_seeds(0..SEEDS, |seed, why| panic!("`tools/scripts/simulate --replay {seed}` shows this: {why}"));
    // A run in which nothing is stored, or nothing goes wrong, would prove nothing.
    assert!(total.seeds == SEEDS && total.stored as u64 > 100 * SEEDS && total.failed > 0 && total.unknown > 0, "{total:?}");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        assert_eq!(run_seed(seed).unwrap(), run_seed(seed).unwrap());
    }
}

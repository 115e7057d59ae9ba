//! Checks a lone event's counts against their budget. It runs the `logmill` that was built beside the benchmark.

use std::process::Command;

#[test]
fn no_count_of_a_lone_event_has_grown_by_a_fifth() {
    let (folder, mut bench) = (tempfile::tempdir().unwrap(), Command::new(env!("CARGO_BIN_EXE_logmill-bench")));
    bench.args(["lone-event", "--check-counts", "--repeats", "1", "--out"]).arg(folder.path());
    assert!(bench.status().unwrap().success());
}

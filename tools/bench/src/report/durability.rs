//! The targets for the cost of a durable result, beyond the plain ratios between two systems.

use super::Measure::{Allocations, EventCost, EventSwitches, P50, P99, Rate, SystemCalls};
use super::Table::{JobsLow, LoneEvent, Neighbours, PlainSustained};
use super::targets::Target::{AtLeast, AtMost};
use super::targets::{line, line_by_nodes, ratio};
use super::{Figures, peers};
use crate::parts::lone_event::{CASE, FLOOR};
use crate::parts::neighbours::Neighbour;
use crate::session::{Job, KAFKA, LOGMILL};

pub fn lines(figures: &Figures) -> String {
    let cpu = ratio(figures, [LOGMILL, FLOOR].map(|system| (LoneEvent, CASE, system)), EventCost);
    let mut lines = line("a lone event's CPU, against the floor's", AtMost(2.0), cpu);
    for (title, measure, most) in [
        ("system calls", SystemCalls, 12.0),
        ("context switches", EventSwitches, 5.0),
        ("allocations", Allocations, 60.0),
    ] {
        lines += &line(&format!("its {title}"), AtMost(most), figures.median((LoneEvent, CASE, LOGMILL), measure));
    }
    let sustained = [1, 3].map(|nodes| {
        let case = format!("{}, 60 s", Job::Large.case(nodes));
        peers::ratio(figures, (PlainSustained, &case, LOGMILL), KAFKA, Rate)
    });
    lines += &line_by_nodes("throughput at 1 KiB over 60 s, against Kafka without fsync", AtLeast(1.5), sustained);
    lines += &line("a shuffled count's p99 against its p50, in the worst run", AtMost(5.0), worst_tail(figures));
    for neighbour in [Neighbour::Backfill, Neighbour::ColdReader] {
        let rows = [neighbour, Neighbour::None].map(|neighbour| (Neighbours, neighbour.case(), LOGMILL));
        lines += &line(&format!("p99 {}, against alone", neighbour.case()), AtMost(2.0), ratio(figures, rows, P99));
    }
    lines
}

fn worst_tail(figures: &Figures) -> Option<f64> {
    let row = (JobsLow, &*Job::Shuffle.case(1), LOGMILL);
    figures.runs(row, P99)?.iter().zip(figures.runs(row, P50)?).map(|(p99, p50)| p99 / p50).reduce(f64::max)
}

#[cfg(test)]
#[test]
fn one_run_with_a_long_tail_misses_the_target() {
    let folder = tempfile::tempdir().unwrap();
    let (mut figures, case) = (Figures::open(folder.path()).unwrap(), Job::Shuffle.case(1));
    figures.record((JobsLow, &case, LOGMILL), P50, [1.0, 4.0, 2.0]).unwrap();
    figures.record((JobsLow, &case, LOGMILL), P99, [6.0, 8.0, 4.0]).unwrap();
    assert!(lines(&figures).ends_with("| at most 5 | **6.00, missed** |  |\n"));
}

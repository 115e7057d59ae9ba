//! The counts that a lone event may not outgrow. CI checks them, since they hardly depend on the machine's speed.

use super::{CASE, FLOOR};
use crate::Outcome;
use crate::report::Measure::{self, Allocations, BytesWritten, SystemCalls, VoluntarySwitches};
use crate::report::{Figures, Table};
use crate::session::LOGMILL;

/// Each count of an unoptimised build, for Logmill and for the floor. A change that lowers one should lower it here.
const RECORDED: [(Measure, f64, f64); 4] =
    [(SystemCalls, 14.0, 4.0), (VoluntarySwitches, 6.2, 3.3), (Allocations, 291.0, 0.0), (BytesWritten, 1740.0, 220.0)];

const ALLOWED_GROWTH: f64 = 1.2;

/// Fails if a count has grown by a fifth. What the floor has gained too is the machine's doing, as when its file system
/// waits more often in a sync, and is left out.
pub fn check(figures: &Figures) -> Outcome {
    let mut problems = Vec::new();
    for (measure, recorded, floor_then) in RECORDED {
        let [ours, floor] = [LOGMILL, FLOOR].map(|system| figures.median((Table::LoneEvent, CASE, system), measure));
        let count = ours.ok_or("a count is missing")? - floor.map_or(0.0, |floor| floor - floor_then);
        if count >= recorded * ALLOWED_GROWTH {
            problems.push(format!("{}: {count:.1}, which was {recorded}", measure.title()));
        }
    }
    let help = "Undo the growth, or justify it and record the new count in tools/bench/src/parts/lone_event/budget.rs";
    if problems.is_empty() { Ok(()) } else { Err(format!("a count has grown. {}. {help}", problems.join("; ")).into()) }
}

#[cfg(test)]
#[test]
fn each_count_fails_once_it_has_grown_by_a_fifth_unless_the_floor_has_grown_as_much() {
    let passes = |grown: Measure, growth: f64, floor_growth: f64| {
        let folder = tempfile::tempdir().unwrap();
        let mut figures = Figures::open(folder.path()).unwrap();
        for (measure, ours, floor) in RECORDED {
            let part = if measure == grown { ours } else { 0.0 };
            figures.record((Table::LoneEvent, CASE, LOGMILL), measure, [ours + part * growth]).unwrap();
            figures.record((Table::LoneEvent, CASE, FLOOR), measure, [floor + part * floor_growth]).unwrap();
        }
        check(&figures).is_ok()
    };
    for (measure, ..) in RECORDED {
        assert_eq!(
            [(0.19, 0.0), (0.21, 0.0), (0.5, 0.5)].map(|(ours, floor)| passes(measure, ours, floor)),
            [true, false, true]
        );
    }
}

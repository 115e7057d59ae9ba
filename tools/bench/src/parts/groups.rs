//! Measures the CPU time that a window spends on each of its groups.

use super::scale::{self, Window};
use crate::report::{Figures, Measure, Table};
use crate::session::LOGMILL;
use crate::workload::{PARTITIONS, Workload};
use crate::{Args, Outcome};

pub const DIFFERENCE: &str = "the difference";

/// A window of a minute has 60,000 events. With ten million keys, 997 events in 1,000 start a group.
const CASES: [(&str, u64); 2] = [("few groups", 100), ("a group for nearly each event", 10_000_000)];

/// Both cases have as many events, so the difference in their CPU time is that of the further groups.
pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let workloads = CASES.map(|(_, keys)| Workload { events: args.events, keys });
    let mut runs = [Vec::new(), Vec::new()];
    for _ in 0..args.repeats {
        for (workload, runs) in workloads.into_iter().zip(&mut runs) {
            runs.push(scale::costs(workload, PARTITIONS, Window::Minute).await?.to_aggregate);
        }
    }
    for ((case, _), runs) in CASES.into_iter().zip(&runs) {
        figures.record((Table::Groups, case, LOGMILL), Measure::EventCost, runs.iter().map(|cost| cost / 1e3))?;
    }
    let [few, many] = workloads.map(|workload| Window::Minute.groups(workload));
    let events_per_group = args.events as f64 / (many - few) as f64;
    let costs = runs[0].iter().zip(&runs[1]).map(|(few, many)| (many - few) * events_per_group / 1e3);
    figures.record((Table::Groups, DIFFERENCE, LOGMILL), Measure::GroupCost, costs)
}

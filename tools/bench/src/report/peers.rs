//! Compares Logmill's median with a peer's best run, so that neither a slow spell nor a poor setting flatters Logmill.

use super::{Figures, Measure, Row, Table};

/// Divides the median of `ours` by the peer's best figure for the same case.
pub fn ratio(figures: &Figures, ours: Row<'_>, peer: &str, measure: Measure) -> Option<f64> {
    Some(figures.median(ours, measure)? / best(figures, (ours.0, ours.1, peer), measure)?)
}

/// Returns the best run in any of a peer's settings. Another setting has the peer's name followed by a comma.
pub fn best(figures: &Figures, (table, case, peer): Row<'_>, measure: Measure) -> Option<f64> {
    let is_peer = |system: &str| system.split(", ").next() == Some(peer);
    let tables = [table].into_iter().chain((table == Table::JobsLow).then_some(Table::Intervals));
    let rows =
        tables.flat_map(|table| figures.rows(table).into_iter().map(move |(case, system)| (table, case, system)));
    let runs = rows.filter(|row| row.1 == case && is_peer(row.2)).filter_map(|row| figures.runs(row, measure));
    let better = if matches!(measure, Measure::Rate | Measure::RatePerCpu) { f64::max } else { f64::min };
    runs.flatten().copied().reduce(better)
}

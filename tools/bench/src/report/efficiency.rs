//! The targets for the efficiency of SQL and of processors. Each has a line, even if it has not been measured.

use super::Measure::{GroupCost, Rate, RatePerCpu};
use super::Table::{Functions, Groups, JobsSaturated, LargeState, Nexmark};
use super::targets::Target::{self, AtLeast, AtMost};
use super::{Figures, peers};
use crate::parts::sql::{self, SHORT_RUN};
use crate::parts::{functions, groups};
use crate::session::{DUCKDB, FLINK, Job, LOGMILL, STREAMS};

const NOT_MEASURED: &str = "not measured";

/// A ratio for each of a suite's queries that has one.
struct Ratios {
    ratios: Vec<f64>,
    /// How the measurement falls short of the one that the target is for.
    caveats: Vec<String>,
}

impl Ratios {
    fn new(ratios: Vec<f64>, queries: usize) -> Self {
        let caveat = (ratios.len() < queries).then(|| format!("{} of {queries} queries", ratios.len()));
        Self { ratios, caveats: caveat.into_iter().collect() }
    }

    /// Takes the ratios from the longest run of Nexmark that has any.
    fn of_nexmark(figures: &Figures, queries: usize, ratio: impl Fn(&str) -> Option<f64>) -> Self {
        let cases = figures.rows(Nexmark).into_iter().filter(|(_, system)| *system == LOGMILL);
        let all: Vec<_> = cases.filter_map(|(case, _)| Some((sql::nexmark_events(case)?, ratio(case)?))).collect();
        let longest = all.iter().map(|(events, _)| *events).max();
        let ratios = all.into_iter().filter(|(events, _)| Some(*events) == longest).map(|(_, ratio)| ratio);
        let mut found = Self::new(ratios.collect(), queries);
        let other_length = longest.filter(|events| *events != sql::NEXMARK_EVENTS);
        found.caveats.extend(other_length.map(|events| format!("{events} events")));
        found
    }

    fn mean_line(&self, title: &str, target: Target) -> String {
        let logarithms = self.ratios.iter().map(|ratio| ratio.ln()).reduce(|sum, next| sum + next);
        self.line(title, target, logarithms.map(|sum| (sum / self.ratios.len() as f64).exp()))
    }

    fn worst_line(&self, title: &str, target: Target) -> String {
        let worse = if matches!(target, AtLeast(_)) { f64::min } else { f64::max };
        self.line(title, target, self.ratios.iter().copied().reduce(worse))
    }

    fn line(&self, title: &str, target: Target, ratio: Option<f64>) -> String {
        let mut cell = cell(target, ratio);
        if ratio.is_some() && !self.caveats.is_empty() {
            cell += &format!(" ({})", self.caveats.join(", "));
        }
        format!("| {title} | {target} | {cell} |  |\n")
    }
}

fn cell(target: Target, ratio: Option<f64>) -> String {
    ratio.map_or_else(|| NOT_MEASURED.to_owned(), |ratio| target.verdict(ratio))
}

fn line(title: &str, target: Target, ratio: Option<f64>) -> String {
    format!("| {title} | {target} | {} |  |\n", cell(target, ratio))
}

pub fn lines(figures: &Figures) -> String {
    let group = figures.median((Groups, groups::DIFFERENCE, LOGMILL), GroupCost);
    let against_rocksdb = |query| peers::ratio(figures, (LargeState, query, LOGMILL), FLINK, Rate);
    let large = sql::LARGE_STATE_QUERIES.into_iter().filter_map(against_rocksdb).collect();
    let large = Ratios::new(large, sql::LARGE_STATE_QUERIES.len());
    let counter = peers::ratio(figures, (Functions, functions::CASE, functions::WASM), STREAMS, Rate);
    nexmark_lines(figures)
        + &window_line(figures)
        + &line("a window's cost for each group, in µs", AtMost(2.0), group)
        + &large.worst_line("state ten times the memory, throughput against Flink on RocksDB, at worst", AtLeast(1.5))
        + &line("a Wasm counter's throughput, against Kafka Streams' Processor API", AtLeast(3.0), counter)
}

fn nexmark_lines(figures: &Figures) -> String {
    let against = |case: &str, peer| peers::ratio(figures, (Nexmark, case, LOGMILL), peer, RatePerCpu);
    let rate = |case: &str, system| figures.median((Nexmark, case, system), RatePerCpu);
    let queries = sql::nexmark_queries().len();
    let flink = Ratios::of_nexmark(figures, queries, |case| against(case, FLINK));
    let duckdb = Ratios::of_nexmark(figures, sql::DUCKDB_QUERIES.len(), |case| against(case, DUCKDB).map(f64::recip));
    let growth = Ratios::of_nexmark(figures, queries, |case| Some(rate(case, SHORT_RUN)? / rate(case, LOGMILL)?));
    flink.mean_line("Nexmark at 10 million events, for each CPU second against Flink, geometric mean", AtLeast(4.0))
        + &flink.worst_line("the same, for the worst query", AtLeast(2.0))
        + &duckdb.mean_line("CPU against DuckDB on ten queries of Nexmark, geometric mean", AtMost(3.0))
        + &duckdb.worst_line("the same, for the worst query", AtMost(5.0))
        + &growth.worst_line("a Nexmark event's cost at 10 million events against 1 million, at worst", AtMost(1.3))
}

fn window_line(figures: &Figures) -> String {
    let targets = [(1, AtLeast(6.0)), (3, AtLeast(4.0))];
    let [one, three] = targets.map(|(nodes, target)| {
        cell(target, peers::ratio(figures, (JobsSaturated, &Job::Window.case(nodes), LOGMILL), FLINK, RatePerCpu))
    });
    let [(_, on_one), (_, on_three)] = targets;
    format!(
        "| windows for each CPU second, against Flink | {on_one}, and {on_three} on three nodes | {one} | {three} |\n"
    )
}

#[cfg(test)]
#[test]
fn a_target_without_figures_is_not_measured() {
    let folder = tempfile::tempdir().unwrap();
    let lines = lines(&Figures::open(folder.path()).unwrap());
    assert_eq!(lines.lines().filter(|line| line.split(" | ").nth(2) == Some(NOT_MEASURED)).count(), 9);
}

#[cfg(test)]
#[test]
fn nexmark_is_judged_by_its_longest_run_and_says_what_that_lacks() {
    use crate::session::FLINK_EACH_SECOND;

    let folder = tempfile::tempdir().unwrap();
    let mut figures = Figures::open(folder.path()).unwrap();
    for (query, events, rates) in [
        ("q0", 20_000, [900.0, 900.0, 1.0, 1.0, 1.0]),
        ("q0", 50_000, [90.0, 99.0, 5.0, 10.0, 180.0]),
        ("q5", 50_000, [10.0, 15.0, 10.0, 5.0, 80.0]),
    ] {
        for (system, rate) in [LOGMILL, SHORT_RUN, FLINK, FLINK_EACH_SECOND, DUCKDB].into_iter().zip(rates) {
            figures.record((Nexmark, &sql::nexmark_case(query, events), system), RatePerCpu, [rate]).unwrap();
        }
    }
    let lines = nexmark_lines(&figures);
    assert_eq!(
        lines.lines().filter_map(|line| line.split(" | ").nth(2)).collect::<Vec<_>>(),
        [
            "**3.00, missed** (2 of 23 queries, 50000 events)",
            "**1.00, missed** (2 of 23 queries, 50000 events)",
            "**4.00, missed** (2 of 10 queries, 50000 events)",
            "**8.00, missed** (2 of 10 queries, 50000 events)",
            "**1.50, missed** (2 of 23 queries, 50000 events)",
        ]
    );
}

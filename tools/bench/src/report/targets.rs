//! The ratios that have targets, each from the figures of one comparison.

use std::fmt;

use super::Measure::{self, *};
use super::Table::{self, *};
use super::{Figures, Row, durability, efficiency, number, peers};
use crate::parts::scale::DIMENSIONS;
use crate::parts::serving::{indexing, subscription};
use crate::parts::sql::{LARGE_STATE_QUERIES, MEMORY_MEBIBYTES};
use crate::parts::{changes, formats, functions, hot_key, memory, sink, tpch};
use crate::session::Job::{self, *};
use crate::session::{DUCKDB, FLINK, KAFKA, KAFKA_SYNCING, LOGMILL, POSTGRES, STREAMS};

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

use Target::*;

impl Target {
    pub fn verdict(self, ratio: f64) -> String {
        let holds = match self {
            AtLeast(limit) => ratio >= limit,
            AtMost(limit) => ratio <= limit,
        };
        if holds { number(ratio) } else { format!("**{}, missed**", number(ratio)) }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AtLeast(limit) => write!(formatter, "at least {limit}"),
            AtMost(limit) => write!(formatter, "at most {limit}"),
        }
    }
}

type Side = (Table, Job, &'static str);

const COUNT_AND_PLAIN: [Side; 2] = [(JobsLow, Count, LOGMILL), (PlainLow, Small, LOGMILL)];
const COUNT_AND_KAFKA: [Side; 2] = [(JobsLow, Count, LOGMILL), (PlainLow, Small, KAFKA)];

/// The first side's figure is divided by the second's. Logmill's figure is its median, and a peer's is its best.
const RATIOS: [(&str, [Side; 2], Measure, Target); 18] = [
    ("count against Kafka's produce to consume without fsync, p50", COUNT_AND_KAFKA, P50, AtMost(1.0)),
    ("count against our produce to consume, p50", COUNT_AND_PLAIN, P50, AtMost(1.15)),
    ("count against our produce to consume, p99", COUNT_AND_PLAIN, P99, AtMost(2.0)),
    ("count, times lower than Kafka Streams, p50", theirs(JobsLow, Count, STREAMS), P50, AtLeast(15.0)),
    ("count, times lower than Kafka Streams, p99", theirs(JobsLow, Count, STREAMS), P99, AtLeast(5.0)),
    ("count, times lower than Flink, p50", theirs(JobsLow, Count, FLINK), P50, AtLeast(20.0)),
    (
        "windows for each CPU second, against Kafka Streams",
        ours(JobsSaturated, Window, STREAMS),
        RatePerCpu,
        AtLeast(5.0),
    ),
    ("throughput at 100 B, against Kafka without fsync", ours(PlainSaturated, Small, KAFKA), Rate, AtLeast(1.0)),
    ("throughput at 1 KiB, against Kafka without fsync", ours(PlainSaturated, Large, KAFKA), Rate, AtLeast(1.0)),
    ("p99 at 100 B at half of capacity, against Kafka without fsync", ours(PlainHalf, Small, KAFKA), P99, AtMost(1.0)),
    ("p99 at 1 KiB at half of capacity, against Kafka without fsync", ours(PlainHalf, Large, KAFKA), P99, AtMost(1.0)),
    ("latency at 100 B against Kafka with fsync, p50", ours(PlainLow, Small, KAFKA_SYNCING), P50, AtMost(1.0)),
    ("latency at 100 B against Kafka with fsync, p99", ours(PlainLow, Small, KAFKA_SYNCING), P99, AtMost(1.0)),
    ("latency at 1 KiB against Kafka with fsync, p50", ours(PlainLow, Large, KAFKA_SYNCING), P50, AtMost(1.0)),
    ("latency at 1 KiB against Kafka with fsync, p99", ours(PlainLow, Large, KAFKA_SYNCING), P99, AtMost(1.0)),
    ("peak memory at 1 KiB, against Kafka", ours(PlainSaturated, Large, KAFKA), PeakMemory, AtMost(0.25)),
    ("peak memory for windows, against Kafka Streams", ours(JobsSaturated, Window, STREAMS), PeakMemory, AtMost(0.25)),
    ("peak memory for windows, against Flink", ours(JobsSaturated, Window, FLINK), PeakMemory, AtMost(0.25)),
];

const fn ours(table: Table, job: Job, peer: &'static str) -> [Side; 2] {
    [(table, job, LOGMILL), (table, job, peer)]
}

const fn theirs(table: Table, job: Job, peer: &'static str) -> [Side; 2] {
    [(table, job, peer), (table, job, LOGMILL)]
}

/// Divides the first row's median by the second's.
pub(super) fn ratio(figures: &Figures, [over, under]: [Row<'_>; 2], measure: Measure) -> Option<f64> {
    Some(figures.median(over, measure)? / figures.median(under, measure)?)
}

/// Returns the line for a ratio that is measured only on one node.
pub(super) fn line(measure: &str, target: Target, ratio: Option<f64>) -> String {
    line_by_nodes(measure, target, [ratio, None])
}

pub(super) fn line_by_nodes(measure: &str, target: Target, ratios: [Option<f64>; 2]) -> String {
    let [one, three] = ratios.map(|ratio| ratio.map(|ratio| target.verdict(ratio)).unwrap_or_default());
    if ratios == [None; 2] { String::new() } else { format!("| {measure} | {target} | {one} | {three} |\n") }
}

pub fn table(figures: &Figures) -> String {
    let mut lines = "| ratio | target | one node | three nodes |\n| --- | --- | --- | --- |\n".to_owned();
    lines += &efficiency::lines(figures);
    for (title, sides, measure, target) in RATIOS {
        let on = |nodes| {
            let [over, under] = sides.map(|(table, job, system)| {
                let row = (table, &*job.case(nodes), system);
                if system == LOGMILL { figures.median(row, measure) } else { peers::best(figures, row, measure) }
            });
            Some(over? / under?)
        };
        lines += &line_by_nodes(title, target, [1, 3].map(on));
    }
    for dimension in DIMENSIONS {
        let sizes = figures.rows(Scale).into_iter().filter(|(case, _)| *case == dimension);
        let costs: Vec<_> = sizes.filter_map(|(case, size)| figures.median((Scale, case, size), Cost)).collect();
        let worst = costs.windows(2).map(|pair| pair[1] / pair[0]).reduce(f64::max);
        lines += &line(&format!("cost of an event with ten times the {dimension}, at worst"), AtMost(1.5), worst);
    }
    lines
        + &durability::lines(figures)
        + &sql_lines(figures)
        + &tpch_lines(figures)
        + &format_lines(figures)
        + &memory_line(figures)
        + &change_lines(figures)
        + &function_lines(figures)
        + &sink_lines(figures)
        + &serving_lines(figures)
}

/// The cases of these tables are numbers of keys, in ascending order.
fn serving_lines(figures: &Figures) -> String {
    let against_postgres = |table: Table, measure: Measure| {
        let (largest, _) = figures.rows(table).pop()?;
        ratio(figures, [LOGMILL, POSTGRES].map(|system| (table, largest, system)), measure)
    };
    let (sizes, mut lines) = (figures.rows(LookUps), String::new());
    let ends = sizes.last().zip(sizes.first()).map(|(largest, smallest)| [largest.0, smallest.0]);
    let ends = ends.filter(|[largest, smallest]| largest != smallest);
    for (name, measure) in [("p50", P50Micros), ("p99", P99Micros)] {
        let title = format!("a look-up among the most keys against PostgreSQL, {name}");
        lines += &line(&title, AtMost(2.0), against_postgres(LookUps, measure));
        let growth = ends.and_then(|cases| ratio(figures, cases.map(|case| (LookUps, case, LOGMILL)), measure));
        lines += &line(&format!("the same look-up against ours among the fewest keys, {name}"), AtMost(1.5), growth);
    }
    let busy = against_postgres(BusyLookUps, LookUpRate);
    let readers = [subscription::SUBSCRIBER, subscription::CONSUMER].map(|it| (Subscription, subscription::CASE, it));
    let index_cost = |case| ratio(figures, [indexing::WITH, indexing::WITHOUT].map(|it| (Indexing, case, it)), Cost);
    let worst = figures.rows(Indexing).into_iter().filter_map(|(case, _)| index_cost(case)).reduce(f64::max);
    lines
        + &line("look-ups a second during updates, against PostgreSQL", AtLeast(0.5), busy)
        + &line("a subscriber's p50, against a Kafka consumer's", AtMost(1.25), ratio(figures, readers, P50))
        + &line("a keyed view's CPU with its index against without, at worst", AtMost(1.15), worst)
}

fn tpch_lines(figures: &Figures) -> String {
    let peaks =
        [tpch::BUILD, tpch::CHANGE].into_iter().filter_map(|it| figures.median((TpcH, it, LOGMILL), PeakMemory));
    let memory = peaks.reduce(f64::max).map(|peak| peak / tpch::MEMORY_MEBIBYTES);
    let cpu = ratio(figures, [LOGMILL, DUCKDB].map(|system| (TpcH, tpch::CHANGE, system)), CpuSeconds);
    line("TPC-H, peak memory against `--memory`", AtMost(1.0), memory)
        + &line("TPC-H, the CPU of changing 0.1% of the rows against DuckDB's of a new run", AtMost(0.1), cpu)
}

fn sink_lines(figures: &Figures) -> String {
    let rows = [LOGMILL, sink::DIRECT].map(|system| (Sink, sink::CASE, system));
    line("the PostgreSQL sink's throughput, against COPY", AtLeast(0.5), ratio(figures, rows, Rate))
        + &line("its delay, against one committed INSERT", AtMost(10.0), ratio(figures, rows, P50))
}

fn function_lines(figures: &Figures) -> String {
    let against =
        |other, measure| ratio(figures, [functions::WASM, other].map(|it| (Functions, functions::CASE, it)), measure);
    line("a counter's throughput in Wasm, against native", AtLeast(0.5), against(functions::NATIVE, Rate))
        + &line("its p50, against the same job in SQL", AtMost(1.5), against(LOGMILL, P50))
}

fn change_lines(figures: &Figures) -> String {
    let cases = |change: &'static str| {
        figures.rows(Changes).into_iter().filter(move |(case, system)| case.starts_with(change) && *system == LOGMILL)
    };
    let seconds = [changes::REPLACE, changes::SWAP, changes::REBUILD]
        .into_iter()
        .flat_map(cases)
        .filter_map(|(case, system)| Some(figures.median((Changes, case, system), Pause)? / 1e3));
    let largest = cases(changes::RESCALE).next_back();
    let against_flink =
        largest.and_then(|(case, _)| ratio(figures, [LOGMILL, FLINK].map(|it| (Changes, case, it)), Pause));
    let growth = cases(changes::SAVEPOINT).filter_map(|(case, system)| {
        let row = (Changes, case, system);
        Some(figures.median(row, PeakMemory)? / figures.median(row, MemoryBefore)?)
    });
    line("the pause of a replacement, a swap or a rebuild in seconds, at worst", AtMost(1.0), seconds.reduce(f64::max))
        + &line("a rescale's pause with the largest state, against Flink", AtMost(1.0), against_flink)
        + &line("peak memory in a savepoint against before it, at worst", AtMost(1.5), growth.reduce(f64::max))
}

fn memory_line(figures: &Figures) -> String {
    let rows =
        [Memory, Limits].into_iter().flat_map(|table| figures.rows(table).into_iter().map(move |row| (table, row)));
    let peaks = rows.filter_map(|(table, (case, system))| figures.median((table, case, system), AnonymousMemory));
    let worst = peaks.reduce(f64::max).map(|peak| peak / memory::BOUND_MEBIBYTES);
    line("anonymous memory against `--memory`, under the worst load", AtMost(1.0), worst)
}

fn format_lines(figures: &Figures) -> String {
    let mut lines = String::new();
    for (case, format) in formats::CASES.into_iter().flat_map(|case| [(case, "avro-confluent"), (case, "protobuf")]) {
        let rows = [format, "json"].map(|format| (Formats, case, format));
        let title = format!("{case} of {format} for each CPU second, against JSON");
        lines += &line(&title, AtLeast(1.0), ratio(figures, rows, RatePerCpu));
    }
    let [(small, _), (large, _)] = formats::FILE_SIZES;
    let growth = |kind| ratio(figures, [(Loading, kind, large), (Loading, kind, small)], PeakMemory);
    let worst = formats::FILE_KINDS.into_iter().filter_map(growth).reduce(f64::max);
    lines + &line("memory to load a file of 1 GB, against one of 100 MB", AtMost(1.5), worst)
}

fn sql_lines(figures: &Figures) -> String {
    let mut lines = String::new();
    for query in LARGE_STATE_QUERIES {
        let memory =
            figures.median((LargeState, query, LOGMILL), PeakMemory).map(|peak| peak / MEMORY_MEBIBYTES as f64);
        lines += &line(&format!("large {query}, peak memory against `--memory`"), AtMost(1.0), memory);
    }
    let [even, skewed] = hot_key::CASES.map(|case| (HotKey, case, LOGMILL));
    lines + &line("throughput with half of all records on one key", AtLeast(0.7), ratio(figures, [skewed, even], Rate))
}

#[cfg(test)]
#[test]
fn a_ratio_is_of_our_median_and_the_peers_best_and_says_when_it_is_missed() {
    let folder = tempfile::tempdir().unwrap();
    let mut figures = Figures::open(folder.path()).unwrap();
    for (nodes, system, runs) in
        [(1, LOGMILL, [9.0, 1.0, 0.5]), (1, FLINK, [50.0, 30.0, 40.0]), (3, LOGMILL, [2.0; 3]), (3, FLINK, [90.0; 3])]
    {
        figures.record((JobsLow, &Count.case(nodes), system), P50, runs).unwrap();
    }
    figures.record((Intervals, &Count.case(3), "Flink, every 10 ms"), P50, [30.0]).unwrap();
    let table = table(&Figures::open(folder.path()).unwrap());
    let rows: Vec<_> = table.lines().skip(2).filter(|line| !line.contains("not measured")).collect();
    assert_eq!(rows, ["| count, times lower than Flink, p50 | at least 20 | 30.0 | **15.0, missed** |"]);
}

#[cfg(test)]
#[test]
fn look_ups_are_compared_at_the_largest_size_of_the_latest_run() {
    let folder = tempfile::tempdir().unwrap();
    let mut figures = Figures::open(folder.path()).unwrap();
    figures.record((LookUps, "100 keys", LOGMILL), P50Micros, [1.0]).unwrap();
    figures.forget(LookUps);
    for (case, ours, theirs) in [("1000 keys", 30.0, 10.0), ("9000 keys", 60.0, 40.0)] {
        figures.record((LookUps, case, LOGMILL), P50Micros, [ours]).unwrap();
        figures.record((LookUps, case, POSTGRES), P50Micros, [theirs]).unwrap();
    }
    assert_eq!(
        serving_lines(&figures),
        "| a look-up among the most keys against PostgreSQL, p50 | at most 2 | 1.50 |  |\n\
         | the same look-up against ours among the fewest keys, p50 | at most 1.5 | **2.00, missed** |  |\n"
    );
}

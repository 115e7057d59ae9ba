//! The ratios that have targets, each from the medians of one comparison.

use super::Measure::{self, *};
use super::Table::{self, *};
use super::{Figures, number};
use crate::parts::neighbours::Neighbour;
use crate::parts::scale::DIMENSIONS;
use crate::parts::sql::MEMORY_MEBIBYTES;
use crate::parts::{changes, formats, functions, hot_key, memory, sink};
use crate::session::Job::{self, *};
use crate::session::{FLINK, KAFKA, KAFKA_SYNCING, LOGMILL, STREAMS};

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
}

use Target::*;

type Side = (Table, Job, &'static str);

/// The first side's figure is divided by the second's.
const RATIOS: [(&str, [Side; 2], Measure, Target); 16] = [
    (
        "count against our produce to consume, p50",
        [(JobsLow, Count, LOGMILL), (PlainLow, Small, LOGMILL)],
        P50,
        AtMost(1.5),
    ),
    (
        "count against our produce to consume, p99",
        [(JobsLow, Count, LOGMILL), (PlainLow, Small, LOGMILL)],
        P99,
        AtMost(2.0),
    ),
    ("count, times lower than Kafka Streams, p50", theirs(JobsLow, Count, STREAMS), P50, AtLeast(10.0)),
    ("count, times lower than Kafka Streams, p99", theirs(JobsLow, Count, STREAMS), P99, AtLeast(5.0)),
    ("count, times lower than Flink, p50", theirs(JobsLow, Count, FLINK), P50, AtLeast(20.0)),
    (
        "windows for each CPU second, against Kafka Streams",
        ours(JobsSaturated, Window, STREAMS),
        RatePerCpu,
        AtLeast(5.0),
    ),
    ("windows for each CPU second, against Flink", ours(JobsSaturated, Window, FLINK), RatePerCpu, AtLeast(3.0)),
    ("throughput at 100 B, against Kafka without fsync", ours(PlainSaturated, Small, KAFKA), Rate, AtLeast(1.0)),
    ("throughput at 1 KiB, against Kafka without fsync", ours(PlainSaturated, Large, KAFKA), Rate, AtLeast(1.0)),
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

fn line(measure: &str, target: Target, ratios: [Option<f64>; 2]) -> String {
    let (bound, limit, holds): (_, _, fn(&f64, &f64) -> bool) = match target {
        AtLeast(limit) => ("least", limit, f64::ge),
        AtMost(limit) => ("most", limit, f64::le),
    };
    let verdict =
        |ratio: f64| if holds(&ratio, &limit) { number(ratio) } else { format!("**{}, missed**", number(ratio)) };
    let [one, three] = ratios.map(|ratio| ratio.map(verdict).unwrap_or_default());
    if ratios == [None; 2] { String::new() } else { format!("| {measure} | at {bound} {limit} | {one} | {three} |\n") }
}

pub fn table(figures: &Figures) -> String {
    let mut lines = "| ratio | target | one node | three nodes |\n| --- | --- | --- | --- |\n".to_owned();
    for (title, sides, measure, target) in RATIOS {
        let ratio = |nodes| {
            let [over, under] =
                sides.map(|(table, job, system)| figures.median((table, &job.case(nodes), system), measure));
            Some(over? / under?)
        };
        lines += &line(title, target, [1, 3].map(ratio));
    }
    for dimension in DIMENSIONS {
        let sizes = figures.rows(Scale).into_iter().filter(|(case, _)| *case == dimension);
        let costs: Vec<_> = sizes.filter_map(|(case, size)| figures.median((Scale, case, size), Cost)).collect();
        let worst = costs.windows(2).map(|pair| pair[1] / pair[0]).reduce(f64::max);
        lines +=
            &line(&format!("cost of an event with ten times the {dimension}, at worst"), AtMost(1.5), [worst, None]);
    }
    let p99 = |neighbour: Neighbour| figures.median((Neighbours, neighbour.case(), LOGMILL), P99);
    let slowdown = p99(Neighbour::Backfill).zip(p99(Neighbour::None)).map(|(beside, alone)| beside / alone);
    lines
        + &line("p99 beside a backfill, against alone", AtMost(3.0), [slowdown, None])
        + &sql_lines(figures)
        + &format_lines(figures)
        + &memory_line(figures)
        + &change_lines(figures)
        + &function_lines(figures)
        + &sink_lines(figures)
}

fn sink_lines(figures: &Figures) -> String {
    let ratio = |measure| {
        let [ours, direct] = [LOGMILL, sink::DIRECT].map(|it| figures.median((Sink, sink::CASE, it), measure));
        [ours.zip(direct).map(|(ours, direct)| ours / direct), None]
    };
    line("the PostgreSQL sink's throughput, against COPY", AtLeast(0.5), ratio(Rate))
        + &line("its delay, against one committed INSERT", AtMost(10.0), ratio(P50))
}

fn function_lines(figures: &Figures) -> String {
    let against = |other, measure| {
        let [wasm, other] =
            [functions::WASM, other].map(|it| figures.median((Functions, functions::CASE, it), measure));
        [wasm.zip(other).map(|(wasm, other)| wasm / other), None]
    };
    line("a counter's throughput in Wasm, against native", AtLeast(0.5), against(functions::NATIVE, Rate))
        + &line("the same, against Kafka Streams' Processor API", AtLeast(2.0), against(STREAMS, Rate))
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
    let against_flink = cases(changes::RESCALE).next_back().and_then(|(case, _)| {
        Some(figures.median((Changes, case, LOGMILL), Pause)? / figures.median((Changes, case, FLINK), Pause)?)
    });
    let growth = cases(changes::SAVEPOINT).filter_map(|(case, system)| {
        Some(
            figures.median((Changes, case, system), PeakMemory)?
                / figures.median((Changes, case, system), MemoryBefore)?,
        )
    });
    line(
        "the pause of a replacement, a swap or a rebuild in seconds, at worst",
        AtMost(1.0),
        [seconds.reduce(f64::max), None],
    ) + &line("a rescale's pause with the largest state, against Flink", AtMost(1.0), [against_flink, None])
        + &line("peak memory in a savepoint against before it, at worst", AtMost(1.5), [growth.reduce(f64::max), None])
}

fn memory_line(figures: &Figures) -> String {
    let rows =
        [Memory, Limits].into_iter().flat_map(|table| figures.rows(table).into_iter().map(move |row| (table, row)));
    let peaks = rows.filter_map(|(table, (case, system))| figures.median((table, case, system), AnonymousMemory));
    let worst = peaks.reduce(f64::max).map(|peak| peak / memory::BOUND_MEBIBYTES);
    line("anonymous memory against `--memory`, under the worst load", AtMost(1.0), [worst, None])
}

fn format_lines(figures: &Figures) -> String {
    let mut lines = String::new();
    for (case, format) in formats::CASES.into_iter().flat_map(|case| [(case, "avro-confluent"), (case, "protobuf")]) {
        let [own, json] = [format, "json"].map(|format| figures.median((Formats, case, format), RatePerCpu));
        let title = format!("{case} of {format} for each CPU second, against JSON");
        lines += &line(&title, AtLeast(1.0), [own.zip(json).map(|(own, json)| own / json), None]);
    }
    let growth = |kind| {
        let [small, large] = formats::FILE_SIZES.map(|(size, _)| figures.median((Loading, kind, size), PeakMemory));
        Some(large? / small?)
    };
    let worst = formats::FILE_KINDS.into_iter().filter_map(growth).reduce(f64::max);
    lines + &line("memory to load a file of 1 GB, against one of 100 MB", AtMost(1.5), [worst, None])
}

fn sql_lines(figures: &Figures) -> String {
    let against_flink = |table, case, measure| {
        Some(figures.median((table, case, LOGMILL), measure)? / figures.median((table, case, FLINK), measure)?)
    };
    let queries = figures.rows(Nexmark).into_iter().filter(|(_, system)| *system == FLINK);
    let ratios: Vec<_> = queries.filter_map(|(query, _)| against_flink(Nexmark, query, RatePerCpu)).collect();
    let mean =
        (!ratios.is_empty()).then(|| (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp());
    let mut lines = line("Nexmark for each CPU second against Flink, geometric mean", AtLeast(3.0), [mean, None]);
    lines += &line("the same, for the worst query", AtLeast(1.0), [ratios.into_iter().reduce(f64::min), None]);
    for query in ["join", "aggregate"] {
        let memory =
            figures.median((LargeState, query, LOGMILL), PeakMemory).map(|peak| peak / MEMORY_MEBIBYTES as f64);
        lines += &line(
            &format!("large {query}, throughput against Flink on RocksDB"),
            AtLeast(1.0),
            [against_flink(LargeState, query, Rate), None],
        );
        lines += &line(&format!("large {query}, peak memory against `--memory`"), AtMost(1.0), [memory, None]);
    }
    let [even, skewed] = hot_key::CASES.map(|case| figures.median((HotKey, case, LOGMILL), Rate));
    lines
        + &line(
            "throughput with half of all records on one key",
            AtLeast(0.7),
            [skewed.zip(even).map(|(a, b)| a / b), None],
        )
}

#[cfg(test)]
#[test]
fn a_ratio_is_of_medians_and_says_when_it_is_missed() {
    let folder = tempfile::tempdir().unwrap();
    let mut figures = Figures::open(folder.path()).unwrap();
    for (nodes, system, runs) in
        [(1, LOGMILL, [9.0, 1.0, 0.5]), (1, FLINK, [30.0; 3]), (3, LOGMILL, [2.0; 3]), (3, FLINK, [30.0; 3])]
    {
        figures.record((JobsLow, &Count.case(nodes), system), P50, runs).unwrap();
    }
    let table = table(&Figures::open(folder.path()).unwrap());
    let rows: Vec<_> = table.lines().skip(2).collect();
    assert_eq!(rows, ["| count, times lower than Flink, p50 | at least 20 | 30.0 | **15.0, missed** |"]);
}

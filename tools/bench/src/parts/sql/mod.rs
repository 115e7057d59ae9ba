//! The SQL suites: Nexmark, and state that is larger than memory. Every engine must give the same rows.

mod duckdb;
mod engines;
mod events;
mod inputs;
mod suite;

use serde_json::json;

pub use self::duckdb::QUERIES as DUCKDB_QUERIES;
use self::events::{Dice, START};
use self::inputs::{Generator, Inputs};
use self::suite::Suite;
#[cfg(test)]
pub use self::suite::nexmark_case;
pub use self::suite::{SHORT_RUN, nexmark_events};
use crate::report::{self, Figures};
use crate::{Args, Outcome, tuning};

/// The length of Nexmark that the targets are for. In a shorter run, much of Flink's code is not yet compiled.
pub const NEXMARK_EVENTS: u64 = 10_000_000;

/// These queries read no bids, which are 92% of the usual events. They get an input of people and auctions alone.
const QUERIES_WITHOUT_BIDS: [&str; 2] = ["q3", "q8"];

/// Flink's joins keep every bid on the heap.
const FLINK_HEAP_BYTES_PER_EVENT: u64 = 1024;
const LEAST_FLINK_HEAP_MEBIBYTES: u64 = 4096;

pub const LARGE_STATE_QUERIES: [&str; 2] = ["join", "aggregate"];

struct Table {
    name: &'static str,
    topic: &'static str,
    columns: &'static str,
}

const fn table(name: &'static str, columns: &'static str) -> Table {
    Table { name, topic: name, columns }
}

/// The first three are the tables that an input without bids has.
static NEXMARK_TABLES: [Table; 6] = [
    SINGLE,
    table(
        "person",
        "id BIGINT, name STRING, email STRING, card STRING, city STRING, state STRING, `at` TIMESTAMP(3), extra STRING, \
         WATERMARK FOR `at` AS `at` - INTERVAL '4' SECOND",
    ),
    table(
        "auction",
        "id BIGINT, item STRING, description STRING, initial_bid BIGINT, reserve BIGINT, `at` TIMESTAMP(3), expires TIMESTAMP(3), \
         seller BIGINT, category BIGINT, extra STRING, WATERMARK FOR `at` AS `at` - INTERVAL '4' SECOND",
    ),
    table(
        "bid",
        "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, `at` TIMESTAMP(3), extra STRING, \
         WATERMARK FOR `at` AS `at` - INTERVAL '4' SECOND",
    ),
    Table {
        name: "bid_as_logged",
        topic: "bid",
        columns: "bidder BIGINT, logged TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' VIRTUAL, WATERMARK FOR logged AS logged",
    },
    table(
        "side",
        "id BIGINT, label STRING, since TIMESTAMP(3), PRIMARY KEY (id) NOT ENFORCED, WATERMARK FOR since AS since",
    ),
];

const LARGE_STATE_TABLES: [Table; 3] = [SINGLE, table("wide", "id BIGINT, text STRING"), table("probe", "id BIGINT")];

pub const MEMORY_MEBIBYTES: u64 = 256;
const WIDE_BYTES: u64 = 1000;

pub struct Query {
    name: &'static str,
    /// The columns of the table that the query inserts into.
    columns: &'static str,
    text: &'static str,
}

/// A query that measures the CPU cost of starting and ending a job, which is subtracted from the other queries.
const TRIVIAL: Query = Query { name: "trivial", columns: "id BIGINT", text: "SELECT id FROM single" };
const SINGLE: Table = table("single", "id BIGINT");

/// Parses a file of queries. Each is a paragraph that begins with `-- NAME: COLUMNS`.
fn queries(file: &'static str) -> Vec<Query> {
    let query = |paragraph: &'static str| {
        let (heading, text) = paragraph.strip_prefix("-- ")?.split_once('\n')?;
        heading.split_once(": ").map(|(name, columns)| Query { name, columns, text })
    };
    file.split("\n\n").skip(1).filter_map(query).collect()
}

pub fn nexmark_queries() -> Vec<Query> {
    queries(include_str!("../../../queries/nexmark.sql"))
}

fn large_state_queries() -> Vec<Query> {
    queries(include_str!("../../../queries/large-state.sql"))
}

/// Fails if one of the names is that of no query.
pub fn check_names(names: &[String]) -> Outcome {
    let known: Vec<_> = nexmark_queries().into_iter().chain(large_state_queries()).map(|query| query.name).collect();
    match names.iter().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(format!("there is no query {name}. The queries are {}", known.join(", ")).into()),
        None => Ok(()),
    }
}

pub async fn nexmark(args: &Args, figures: &mut Figures) -> Outcome {
    let (without_bids, others) =
        nexmark_queries().into_iter().partition(|query| QUERIES_WITHOUT_BIDS.contains(&query.name));
    let suite = |queries, tables, generator: Generator| Suite {
        table: report::Table::Nexmark,
        tables,
        queries,
        generator,
        events: args.nexmark_events,
        logmill_flags: &[],
        flink_settings: tuning::flink_sql(None),
        flink_heap_mebibytes: Some(
            LEAST_FLINK_HEAP_MEBIBYTES.max((args.nexmark_events * FLINK_HEAP_BYTES_PER_EVENT) >> 20),
        ),
    };
    suite(others, &NEXMARK_TABLES[..], events::write).run(args, figures).await?;
    suite(without_bids, &NEXMARK_TABLES[..3], events::write_without_bids).run(args, figures).await
}

fn write_wide_rows(rows: u64, inputs: &mut Inputs) -> Outcome {
    for id in 0..rows {
        let earlier = Some(Dice(id).below(id.max(1))).filter(|_| id % 100 == 99);
        let text = Dice(earlier.unwrap_or(id) << 16).letters(WIDE_BYTES);
        inputs.add("wide", START, None, &json!({ "id": id, "text": text }))?;
        earlier.into_iter().try_for_each(|earlier| inputs.add("probe", START, None, &json!({ "id": earlier })))?;
    }
    Ok(())
}

pub async fn large_state(args: &Args, figures: &mut Figures) -> Outcome {
    let suite = Suite {
        table: report::Table::LargeState,
        tables: &LARGE_STATE_TABLES,
        queries: large_state_queries(),
        generator: write_wide_rows,
        events: 10 * (MEMORY_MEBIBYTES << 20) / WIDE_BYTES * 101 / 100,
        logmill_flags: &["--memory", "256MiB"],
        flink_settings: tuning::flink_sql(Some(MEMORY_MEBIBYTES)),
        flink_heap_mebibytes: None,
    };
    suite.run(args, figures).await
}

#[cfg(test)]
#[test]
fn nexmark_has_its_23_queries_and_its_mix_of_events() {
    let names: Vec<_> = nexmark_queries().iter().map(|query| query.name.to_owned()).collect();
    assert_eq!(names, (0..=22).map(|number| format!("q{number}")).collect::<Vec<_>>());
    let counts = |generator: Generator| {
        let inputs = Inputs::write(generator, 500).unwrap();
        let lines = |topic| std::fs::read_to_string(inputs.file(topic)).unwrap().lines().count();
        inputs.topics().map(|topic| (topic, lines(topic))).collect::<Vec<_>>()
    };
    assert_eq!(counts(events::write), [("auction", 30), ("bid", 460), ("person", 10), ("side", 10_000), ("single", 1)]);
    assert_eq!(counts(events::write_without_bids), [("auction", 375), ("person", 125), ("single", 1)]);
}

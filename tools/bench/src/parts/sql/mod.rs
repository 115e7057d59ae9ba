//! Compares Logmill with Flink SQL on Nexmark and on state that is larger than memory. Both must give the same rows.

mod engines;
mod events;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use self::engines::{Engine, Run};
use self::events::{Dice, START};
use crate::kafka::Kafka;
use crate::logmill::Logmill;
use crate::programs::Program;
use crate::report::{self, Figures, Measure};
use crate::{Args, Outcome, tuning};

struct Table {
    name: &'static str,
    topic: &'static str,
    columns: &'static str,
}

const fn table(name: &'static str, columns: &'static str) -> Table {
    Table { name, topic: name, columns }
}

const NEXMARK_TABLES: [Table; 6] = [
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

struct Query {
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

/// The records of each topic, in a file that the driver loads: a timestamp, a key and a value on each line.
struct Inputs {
    folder: TempDir,
    files: BTreeMap<&'static str, BufWriter<File>>,
}

impl Inputs {
    fn write(fill: impl FnOnce(&mut Self) -> Outcome) -> Outcome<Self> {
        let mut inputs = Self { folder: TempDir::new()?, files: BTreeMap::new() };
        inputs.add(SINGLE.topic, START, None, &json!({ "id": 0 }))?;
        fill(&mut inputs)?;
        inputs.files.values_mut().try_for_each(Write::flush)?;
        Ok(inputs)
    }

    fn add(&mut self, topic: &'static str, timestamp: i64, key: Option<&Value>, value: &Value) -> Outcome {
        let file = match self.files.entry(topic) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(new) => new.insert(BufWriter::new(File::create(self.folder.path().join(topic))?)),
        };
        Ok(writeln!(file, "{timestamp}\t{}\t{value}", key.map(Value::to_string).unwrap_or_default())?)
    }

    fn files(&self) -> impl Iterator<Item = (&str, PathBuf)> {
        self.files.keys().map(|topic| (*topic, self.folder.path().join(topic)))
    }
}

struct Suite<'a> {
    table: report::Table,
    tables: &'a [Table],
    queries: Vec<Query>,
    inputs: Inputs,
    events: u64,
    logmill_flags: &'static [&'static str],
    flink_settings: String,
    /// Flink runs this many of the queries first, untimed, so that its JVM is warm.
    warm_ups: usize,
}

/// Runs a suite. The systems alternate on each query, so that a drift in the machine's speed affects both.
async fn compare(suite: Suite<'_>, args: &Args, figures: &mut Figures) -> Outcome {
    let (driver, mut engines) =
        (&mut Program::driver()?, vec![Engine::Logmill(Logmill::start_with(1, suite.logmill_flags).await?.into())]);
    if !args.no_peer {
        engines.push(Engine::Flink(Kafka::start(1, "")?, Program::flink_sql()?.into(), suite.flink_settings));
    }
    for engine in &engines {
        engine.load(driver, suite.tables, &suite.inputs).await?;
    }
    drop(suite.inputs);
    let is_chosen = |query: &&Query| args.queries.is_empty() || args.queries.iter().any(|name| name == query.name);
    let chosen: Vec<_> = suite.queries.iter().filter(is_chosen).collect();
    for query in chosen.iter().step_by(4).take(suite.warm_ups) {
        if let Some(flink) = engines.get_mut(1) {
            flink.run(driver, suite.tables, query, 0).await?;
        }
    }
    let mut overheads = vec![f64::MAX; engines.len()];
    for turn in 0..2 {
        for (engine, least) in engines.iter_mut().zip(&mut overheads) {
            *least = least.min(engine.run(driver, suite.tables, &TRIVIAL, turn).await?.cpu_seconds);
        }
    }
    for query in chosen {
        let mut runs: Vec<_> = engines.iter().map(|_| Vec::new()).collect();
        for turn in 1..=args.repeats {
            for (engine, runs) in engines.iter_mut().zip(&mut runs) {
                let run = engine.run(driver, suite.tables, query, turn).await;
                runs.push(run.map_err(|cause| format!("{}: {cause}", query.name))?);
            }
        }
        let answers: Vec<_> = runs.iter().flatten().map(|run| &run.answer).collect();
        if answers.iter().any(|answer| *answer != answers[0] || answer.rows == 0) {
            return Err(format!("{} has these answers, Logmill's first: {answers:?}", query.name).into());
        }
        for ((engine, runs), overhead) in engines.iter().zip(&runs).zip(&overheads) {
            // The floor keeps noise in a short run from reducing the time to zero.
            let cpu_seconds = |run: &Run| (run.cpu_seconds - overhead).max(run.cpu_seconds / 10.0);
            let (row, thousands) = ((suite.table, query.name, engine.name()), suite.events as f64 / 1e3);
            figures.record(row, Measure::RatePerCpu, runs.iter().map(|run| thousands / cpu_seconds(run)))?;
            figures.record(row, Measure::Rate, runs.iter().map(|run| thousands / run.seconds))?;
            figures.record(row, Measure::PeakMemory, runs.iter().map(|run| run.peak_mebibytes))?;
        }
    }
    Ok(())
}

pub async fn nexmark(args: &Args, figures: &mut Figures) -> Outcome {
    let suite = Suite {
        table: report::Table::Nexmark,
        tables: &NEXMARK_TABLES,
        queries: queries(include_str!("../../../queries/nexmark.sql")),
        inputs: Inputs::write(|inputs| events::write(args.events, inputs))?,
        events: args.events,
        logmill_flags: &[],
        flink_settings: tuning::flink_sql(None),
        warm_ups: 3,
    };
    compare(suite, args, figures).await
}

pub async fn large_state(args: &Args, figures: &mut Figures) -> Outcome {
    let rows = 10 * (MEMORY_MEBIBYTES << 20) / WIDE_BYTES * 101 / 100;
    let fill = |inputs: &mut Inputs| {
        for id in 0..rows {
            let earlier = Some(Dice(id).below(id.max(1))).filter(|_| id % 100 == 99);
            let text = Dice(earlier.unwrap_or(id) << 16).letters(WIDE_BYTES);
            inputs.add("wide", START, None, &json!({ "id": id, "text": text }))?;
            earlier.into_iter().try_for_each(|earlier| inputs.add("probe", START, None, &json!({ "id": earlier })))?;
        }
        Ok(())
    };
    let suite = Suite {
        table: report::Table::LargeState,
        tables: &LARGE_STATE_TABLES,
        queries: queries(include_str!("../../../queries/large-state.sql")),
        inputs: Inputs::write(fill)?,
        events: rows,
        logmill_flags: &["--memory", "256MiB"],
        flink_settings: tuning::flink_sql(Some(MEMORY_MEBIBYTES)),
        warm_ups: 0,
    };
    compare(suite, args, figures).await
}

#[cfg(test)]
#[test]
fn nexmark_has_its_23_queries_and_its_mix_of_events() {
    let names: Vec<_> =
        queries(include_str!("../../../queries/nexmark.sql")).iter().map(|query| query.name.to_owned()).collect();
    assert_eq!(names, (0..=22).map(|number| format!("q{number}")).collect::<Vec<_>>());
    let inputs = Inputs::write(|inputs| events::write(500, inputs)).unwrap();
    let counts: Vec<_> =
        inputs.files().map(|(topic, file)| (topic, std::fs::read_to_string(file).unwrap().lines().count())).collect();
    assert_eq!(counts, [("auction", 30), ("bid", 460), ("person", 10), ("side", 10_000), ("single", 1)]);
}

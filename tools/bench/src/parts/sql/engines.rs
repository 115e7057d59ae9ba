//! Runs a query on one engine. Logmill and Flink SQL go from records in the log to results that are committed in it.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use serde::Deserialize;

use super::duckdb::DuckDb;
use super::inputs::Inputs;
use super::{Query, Table};
use crate::counters::{Counters, Counts};
use crate::kafka::Kafka;
use crate::logmill::Logmill;
use crate::process::Process;
use crate::programs::Program;
use crate::session::Brokers;
use crate::{Outcome, tuning};

pub enum Engine {
    Logmill(Box<Logmill>),
    Flink(Box<Program>, Kafka),
    DuckDb(Box<DuckDb>),
}

/// A digest of a topic's final rows. It does not depend on their order or on which engine wrote them.
#[derive(Debug, PartialEq, Eq, Deserialize)]
pub struct Digest {
    pub rows: u64,
    hash: u64,
}

pub struct Run {
    pub seconds: f64,
    /// The CPU time, excluding JIT compilation and Flink's planning.
    pub cpu_seconds: f64,
    pub peak_mebibytes: f64,
    /// Only Logmill's are counted.
    pub counts: Option<Counts>,
    pub answer: Digest,
}

/// Returns Flink's DDL for a table. A keyed table needs the `upsert-kafka` connector.
fn flink_table(name: &str, columns: &str, topic: &str, brokers: &Brokers) -> String {
    let format =
        |prefix: &str| format!("'{prefix}format' = 'json', '{prefix}json.timestamp-format.standard' = 'ISO-8601'");
    let connector = match columns.contains("PRIMARY KEY") {
        true => {
            format!("'connector' = 'upsert-kafka', {}, {}, {}", format("key."), format("value."), tuning::FLINK_UPSERTS)
        }
        false => format!("'connector' = 'kafka', {}, 'scan.startup.mode' = 'earliest-offset'", format("")),
    };
    format!(
        "CREATE TABLE {name} ({columns}) WITH ({connector}, 'topic' = '{topic}', 'properties.bootstrap.servers' = '{}', \
         'scan.bounded.mode' = 'latest-offset', 'sink.delivery-guarantee' = 'exactly-once', \
         'sink.transactional-id-prefix' = '{topic}', {});\n",
        brokers.address,
        tuning::flink_clients()
    )
}

impl Engine {
    fn brokers(&self) -> Option<&Brokers> {
        match self {
            Self::Logmill(logmill) => Some(&logmill.brokers),
            Self::Flink(_, kafka) => Some(&kafka.brokers),
            Self::DuckDb(_) => None,
        }
    }

    fn sum(&self, measure: impl Fn(&Process) -> Outcome<f64>) -> Outcome<f64> {
        let processor = match self {
            Self::Logmill(_) => None,
            Self::Flink(flink, _) => Some(&flink.process),
            Self::DuckDb(duckdb) => Some(&duckdb.program.process),
        };
        self.brokers().into_iter().flat_map(|brokers| brokers.processes.values()).chain(processor).map(measure).sum()
    }

    fn cpu_seconds(&self) -> Outcome<f64> {
        Ok(self.sum(Process::cpu_seconds)? - self.sum(Process::compiling_seconds)?)
    }

    fn counters(&self) -> Outcome<Option<Counters>> {
        if let Self::Logmill(logmill) = self { Counters::read(logmill.first_node()) } else { Ok(None) }
    }

    pub async fn load(&mut self, driver: &mut Program, tables: &[Table], inputs: &Inputs) -> Outcome {
        if let Some(brokers) = self.brokers() {
            driver.tell(&format!("connect servers={}", brokers.address))?;
            for topic in inputs.topics() {
                driver.tell(&format!("create topic={topic} replicas=1"))?;
                driver.tell(&format!("load topic={topic} file={}", inputs.file(topic).display()))?;
            }
        }
        match self {
            Self::Logmill(logmill) => {
                for Table { name, topic, columns } in tables {
                    logmill.sql(&format!("CREATE TABLE {name} ({columns}) WITH (topic = '{topic}')")).await?;
                }
                Ok(())
            }
            Self::Flink(..) => Ok(()),
            Self::DuckDb(duckdb) => duckdb.load(tables, inputs),
        }
    }

    /// Runs a query into an output of its own. Only Flink takes `settings`.
    pub async fn run(&mut self, driver: &mut Program, tables: &[Table], query: &Query, settings: &str) -> Outcome<Run> {
        static RUNS: AtomicU32 = AtomicU32::new(0);
        let output = format!("results_{}", RUNS.fetch_add(1, Ordering::Relaxed));
        if let Some(brokers) = self.brokers() {
            driver.tell(&format!("connect servers={}", brokers.address))?;
            driver.tell(&format!("create topic={output} replicas=1"))?;
        }
        let insert = format!("INSERT INTO {output} {}", query.text);
        match self {
            Self::Logmill(logmill) => logmill.sql(&format!("CREATE TABLE {output} ({})", query.columns)).await?,
            Self::Flink(flink, kafka) => {
                let inputs =
                    tables.iter().map(|table| flink_table(table.name, table.columns, table.topic, &kafka.brokers));
                let script: String = inputs
                    .chain([flink_table(&output, query.columns, &output, &kafka.brokers), insert.clone()])
                    .collect();
                let (file, state) = (flink.folder.path().join("script.sql"), flink.folder.path().join("checkpoints"));
                std::fs::write(&file, script)?;
                flink.tell(&format!(
                    "plan script={} execution.checkpointing.dir=file://{} {settings}",
                    file.display(),
                    state.display()
                ))?;
            }
            Self::DuckDb(_) => {}
        }
        // Flush the dirty pages of earlier runs, so that they are not written during this one.
        rustix::fs::sync();
        self.sum(|process| process.forget_peak().map(|()| 0.0))?;

        let (counters, before, started) = (self.counters()?, self.cpu_seconds()?, Instant::now());
        match self {
            Self::Logmill(logmill) => {
                logmill.sql(&format!("CREATE JOB job AS {insert}")).await?;
                logmill.client.finish_job("job", |_| {}).await?;
            }
            Self::Flink(flink, _) => flink.tell("run")?,
            Self::DuckDb(duckdb) => duckdb.run(query, &output)?,
        }
        let (seconds, cpu_seconds) = (started.elapsed().as_secs_f64(), self.cpu_seconds()? - before);
        let counts = self.counters()?.zip(counters).map(|(now, earlier)| now.since(&earlier));
        let peak_mebibytes = self.sum(|process| process.mebibytes("VmHWM"))?;
        let answer = self.take_answer(driver, query, &output).await?;
        Ok(Run { seconds, cpu_seconds, peak_mebibytes, counts, answer })
    }

    /// Returns the digest of an output, and deletes that output.
    async fn take_answer(&self, driver: &mut Program, query: &Query, output: &str) -> Outcome<Digest> {
        if let Self::DuckDb(duckdb) = self {
            let file = duckdb.file(output);
            let answer = driver.ask(&format!("digest-file file={}", file.display()))?;
            return Ok(std::fs::remove_file(file).map(|()| answer)?);
        }
        let answer = driver.ask(&format!("digest topic={output} keyed={}", query.columns.contains("PRIMARY KEY")))?;
        if let Self::Logmill(logmill) = self {
            logmill.sql(&format!("DROP TABLE {output} CASCADE")).await?;
        }
        driver.tell("clear prefix=results").map(|()| answer)
    }
}

//! Runs a query on Logmill and on Flink SQL, from records that are in the log to results that are committed in it.

use std::time::Instant;

use serde::Deserialize;

use super::{Inputs, Query, Table};
use crate::kafka::Kafka;
use crate::logmill::Logmill;
use crate::process::Process;
use crate::programs::Program;
use crate::session::{Brokers, FLINK, LOGMILL};
use crate::{Outcome, tuning};

pub enum Engine {
    Logmill(Box<Logmill>),
    /// Flink's brokers, its process and its settings.
    Flink(Kafka, Box<Program>, String),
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
    pub fn name(&self) -> &'static str {
        if matches!(self, Self::Logmill(_)) { LOGMILL } else { FLINK }
    }

    fn brokers(&self) -> &Brokers {
        match self {
            Self::Logmill(logmill) => &logmill.brokers,
            Self::Flink(kafka, ..) => &kafka.brokers,
        }
    }

    fn sum(&self, measure: impl Fn(&Process) -> Outcome<f64>) -> Outcome<f64> {
        let processor = if let Self::Flink(_, flink, _) = self { Some(&flink.process) } else { None };
        self.brokers().processes.values().chain(processor).map(measure).sum()
    }

    fn cpu_seconds(&self) -> Outcome<f64> {
        Ok(self.sum(Process::cpu_seconds)? - self.sum(Process::compiling_seconds)?)
    }

    pub async fn load(&self, driver: &mut Program, tables: &[Table], inputs: &Inputs) -> Outcome {
        driver.tell(&format!("connect servers={}", self.brokers().address))?;
        for (topic, file) in inputs.files() {
            driver.tell(&format!("create topic={topic} replicas=1"))?;
            driver.tell(&format!("load topic={topic} file={}", file.display()))?;
        }
        for Table { name, topic, columns } in tables {
            if let Self::Logmill(logmill) = self {
                logmill.sql(&format!("CREATE TABLE {name} ({columns}) WITH (topic = '{topic}')")).await?;
            }
        }
        Ok(())
    }

    /// Runs a query. `turn` numbers the runs of that query, so that each has its own output topic.
    pub async fn run(&mut self, driver: &mut Program, tables: &[Table], query: &Query, turn: u32) -> Outcome<Run> {
        let output = format!("results_{}_{turn}", query.name);
        driver.tell(&format!("connect servers={}", self.brokers().address))?;
        driver.tell(&format!("create topic={output} replicas=1"))?;
        // Flush the dirty pages of earlier runs, so that they are not written during this one.
        rustix::fs::sync();
        self.sum(|process| process.forget_peak().map(|()| 0.0))?;
        let insert = format!("INSERT INTO {output} {}", query.text);
        match self {
            Self::Logmill(logmill) => logmill.sql(&format!("CREATE TABLE {output} ({})", query.columns)).await?,
            Self::Flink(kafka, flink, settings) => {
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
        }

        let (started, before) = (Instant::now(), self.cpu_seconds()?);
        match self {
            Self::Logmill(logmill) => {
                logmill.sql(&format!("CREATE JOB job AS {insert}")).await?;
                logmill.client.finish_job("job", |_| {}).await?;
            }
            Self::Flink(_, flink, _) => flink.tell("run")?,
        }
        let (seconds, cpu_seconds) = (started.elapsed().as_secs_f64(), self.cpu_seconds()? - before);
        let peak_mebibytes = self.sum(|process| process.mebibytes("VmHWM"))?;

        let answer = driver.ask(&format!("digest topic={output} keyed={}", query.columns.contains("PRIMARY KEY")))?;
        if let Self::Logmill(logmill) = self {
            logmill.sql(&format!("DROP TABLE {output} CASCADE")).await?;
        }
        driver.tell("clear prefix=results").map(|()| Run { seconds, cpu_seconds, peak_mebibytes, answer })
    }
}

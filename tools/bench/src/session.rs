//! One workload on one system: its topics, its job, and any number of runs of the driver through them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use logmill_client::{Client, FunctionJob};
use serde::Deserialize;

use crate::process::Process;
use crate::programs::Program;
use crate::tuning::{self, Tuning};
use crate::workload::PARTITIONS;
use crate::{Outcome, logmill};

/// A JVM counts as warm once JIT compilation uses less than this share of one core.
const WARM_COMPILING_SHARE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Job {
    /// Produce to consume, 100 B
    Small,
    /// Produce to consume, 1 KiB
    Large,
    /// A running count by the topic's key
    Count,
    /// A running count by another field
    Shuffle,
    /// A windowed aggregate
    Window,
}

impl Job {
    pub fn is_plain(self) -> bool {
        matches!(self, Self::Small | Self::Large)
    }

    pub fn title(self) -> &'static str {
        ["100 B", "1 KiB", "count", "shuffled count", "windows"][self as usize]
    }

    /// Returns the name of this job's case in the results.
    pub fn case(self, nodes: u64) -> String {
        format!("{}, {nodes} node{}", self.title(), if nodes == 1 { "" } else { "s" })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Load {
    Low,
    Half,
    Saturated,
    /// Produce to consume, saturated for long enough to reach the disk
    Sustained,
}

pub struct Brokers {
    /// The bootstrap address for Kafka clients.
    pub address: String,
    pub nodes: u64,
    pub processes: BTreeMap<u64, Process>,
}

/// The system under test.
pub enum System<'a> {
    Logmill(Client),
    /// A Logmill processor job, with its name in the results.
    Processor(Client, &'static str, Box<FunctionJob>),
    Kafka {
        syncs: bool,
    },
    Streams(&'a mut Program),
    Flink(&'a mut Program),
}

pub const LOGMILL: &str = "Logmill";
pub const KAFKA: &str = "Kafka";
pub const KAFKA_SYNCING: &str = "Kafka with fsync";
pub const STREAMS: &str = "Kafka Streams";
pub const FLINK: &str = "Flink";
pub const FLINK_EACH_SECOND: &str = "Flink, 1 s checkpoints";
pub const DUCKDB: &str = "DuckDB";
pub const POSTGRES: &str = "PostgreSQL";

impl System<'_> {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Logmill(_) => LOGMILL,
            Self::Processor(_, name, _) => name,
            Self::Kafka { syncs: false } => KAFKA,
            Self::Kafka { syncs: true } => KAFKA_SYNCING,
            Self::Streams(_) => STREAMS,
            Self::Flink(_) => FLINK,
        }
    }

    pub fn processor(&mut self) -> Option<&mut Program> {
        if let Self::Streams(processor) | Self::Flink(processor) = self { Some(processor) } else { None }
    }
}

/// Latencies are in milliseconds.
#[derive(Clone, Copy, Deserialize)]
pub struct Timing {
    pub events: f64,
    pub seconds: f64,
    pub p50: f64,
    pub p99: f64,
    pub worst: f64,
}

/// CPU and memory are those of the brokers and the processor together, without the driver.
#[derive(Clone, Copy)]
pub struct Sample {
    pub timing: Timing,
    /// The CPU time, excluding JIT compilation, which would stop in a longer run.
    pub cpu_seconds: f64,
    pub compiling_seconds: f64,
    pub peak_mebibytes: f64,
}

pub struct Session<'a, 'b> {
    driver: &'a mut Program,
    pub system: &'a mut System<'b>,
    job: Job,
    pub input: String,
    pub output: String,
    /// The settings that a peer's processor is started with.
    pub settings: String,
}

impl<'a, 'b> Session<'a, 'b> {
    /// Opens a session, and returns once its job is running.
    pub async fn open(
        (driver, system, brokers): (&'a mut Program, &'a mut System<'b>, &Brokers),
        job: Job,
        tuning: Tuning,
        further_settings: &str,
    ) -> Outcome<Self> {
        static OPENED: AtomicU32 = AtomicU32::new(0);
        let input = format!("run{}", OPENED.fetch_add(1, Ordering::Relaxed));
        let output = if job.is_plain() { input.clone() } else { format!("{input}_results") };
        let (word, address) = (format!("{job:?}").to_lowercase(), &brokers.address);
        let topics = format!("job={word} input={input} output={output}");
        driver.tell(&format!("connect servers={address}"))?;
        let mut create =
            |topic: &str, config| driver.tell(&format!("create topic={topic} replicas={} {config}", brokers.nodes));
        let tuned = match &*system {
            System::Logmill(client) if !job.is_plain() => {
                logmill::sql(client, &logmill::table(&input, PARTITIONS)).await?;
                let view = if job == Job::Window { logmill::windowed } else { logmill::running };
                logmill::sql(client, &view(&output, &input)).await.map(|()| String::new())
            }
            System::Processor(client, _, job) => {
                create(&input, "")?;
                client.create_job(&output, job.clone().from_topic(&input).to_topic(&output)).await?;
                Ok(String::new())
            }
            System::Kafka { syncs: true } => create(&input, "flush.messages=1").map(|()| String::new()),
            System::Logmill(_) | System::Kafka { .. } => create(&input, "").map(|()| String::new()),
            System::Streams(_) => Ok(format!("{} application.id={input}-job", tuning::streams(tuning, job))),
            System::Flink(processor) => {
                let checkpoints = processor.folder.path().join("checkpoints");
                Ok(format!("{} execution.checkpointing.dir=file://{}", tuning::flink(tuning), checkpoints.display()))
            }
        };
        let settings = format!("{} {topics} bootstrap.servers={address} {further_settings}", tuned?);
        if let Some(processor) = system.processor() {
            create(&input, "").and_then(|()| create(&output, ""))?;
            start(processor, &settings).await?;
        }
        driver.tell(&format!("open {topics}"))?;
        Ok(Self { driver, system, job, input, output, settings })
    }

    /// Makes the driver read the view's results with SUBSCRIBE at this address. Call it before the first run.
    pub fn subscribe(&mut self, pg_address: &str) -> Outcome {
        self.driver.tell(&format!("subscribe address={pg_address} view={}", self.output))
    }

    /// Gives a running count this many more keys.
    pub fn fill(&mut self, keys: u64) -> Outcome {
        self.driver.tell(&format!("fill keys={keys} linger={}", tuning::LINGER_AT_HIGH_RATE))
    }

    /// Starts a run. Without a `rate`, events are sent as fast as the system accepts them.
    pub fn begin(&mut self, events: u64, rate: Option<u64>, linger: u32) -> Outcome {
        self.driver.send(&format!("run events={events} rate={} linger={linger}", rate.unwrap_or(0)))
    }

    /// Waits until the answers account for every event, each once.
    pub fn end(&mut self) -> Outcome<Timing> {
        self.driver.answer().map_err(|cause| {
            let log = self.system.processor().map(|processor| processor.log()).unwrap_or_default();
            format!("{} on {}: {cause}{log}", self.job.title(), self.system.name()).into()
        })
    }

    pub fn run(&mut self, brokers: &Brokers, events: u64, rate: Option<u64>, linger: u32) -> Outcome<Sample> {
        self.measure(brokers, |session| session.begin(events, rate, linger))
    }

    /// Sends plain records for this long, as fast as the system accepts them. The sample has no latencies.
    pub fn sustain(&mut self, brokers: &Brokers, seconds: u64) -> Outcome<Sample> {
        let command = format!("sustain seconds={seconds} linger={}", tuning::LINGER_AT_HIGH_RATE);
        self.measure(brokers, |session| session.driver.send(&command))
    }

    /// Sends one event at a time, each `pause` after the answer to the last. The sample has no latencies.
    pub fn send_lone_events(&mut self, brokers: &Brokers, events: u64, pause: Duration) -> Outcome<Sample> {
        let command = format!("lone events={events} pause={}", pause.as_millis());
        self.measure(brokers, |session| session.driver.send(&command))
    }

    fn measure(&mut self, brokers: &Brokers, begin: impl FnOnce(&mut Self) -> Outcome) -> Outcome<Sample> {
        // Flush the dirty pages of earlier runs, so that they are not written during this one.
        rustix::fs::sync();
        self.sum(brokers, |process| process.forget_peak().map(|()| 0.0))?;
        let [before, compiled] =
            [self.sum(brokers, Process::cpu_seconds)?, self.sum(brokers, Process::compiling_seconds)?];
        let timing = begin(self).and_then(|()| self.end())?;
        let compiling_seconds = self.sum(brokers, Process::compiling_seconds)? - compiled;
        let cpu_seconds = self.sum(brokers, Process::cpu_seconds)? - before - compiling_seconds;
        let peak_mebibytes = self.sum(brokers, |process| process.mebibytes("VmHWM"))?;
        Ok(Sample { timing, cpu_seconds, compiling_seconds, peak_mebibytes })
    }

    /// Repeats a run until the JVMs have all but stopped compiling, or `most_seconds` have passed.
    pub fn warm_up(&mut self, most_seconds: u64, run: impl Fn(&mut Self) -> Outcome<Sample>) -> Outcome {
        let deadline = Instant::now() + Duration::from_secs(most_seconds);
        loop {
            let Sample { compiling_seconds, timing, .. } = run(self)?;
            let share = compiling_seconds / timing.seconds;
            if share < WARM_COMPILING_SHARE {
                return Ok(());
            } else if Instant::now() > deadline {
                eprintln!("{} still compiles for {:.0}% of a core", self.system.name(), share * 100.0);
                return Ok(());
            }
        }
    }

    pub fn run_at_low_rate(&mut self, brokers: &Brokers, rate: u64, seconds: u64) -> Outcome<Sample> {
        self.run(brokers, rate * seconds, Some(rate), tuning::LINGER_AT_LOW_RATE)
    }

    fn sum(&mut self, brokers: &Brokers, measure: impl Fn(&Process) -> Outcome<f64>) -> Outcome<f64> {
        brokers.processes.values().chain(self.system.processor().map(|processor| &processor.process)).map(measure).sum()
    }

    pub async fn close(self) -> Outcome {
        self.driver.tell("close")?;
        match self.system {
            System::Logmill(client) if !self.job.is_plain() => {
                logmill::sql(client, &format!("DROP MATERIALIZED VIEW {}", self.output)).await?;
                logmill::sql(client, &format!("DROP TABLE {}", self.input)).await?;
            }
            System::Processor(client, ..) => client.delete_job(&self.output).await?,
            System::Streams(processor) | System::Flink(processor) => processor.tell("stop")?,
            _ => {}
        }
        self.driver.tell("clear prefix=run")
    }
}

pub async fn start(processor: &mut Program, settings: &str) -> Outcome {
    processor.tell(&format!("start {settings}"))?;
    while !processor.ask("running")? {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

//! Keeps Logmill and its peers running side by side, so that they can take turns at a workload.

use clap::ValueEnum;
use logmill_client::FunctionJob;

use crate::kafka::Kafka;
use crate::logmill::Logmill;
use crate::programs::Program;
use crate::session::{
    Brokers, DUCKDB, FLINK, FLINK_EACH_SECOND, Job, KAFKA, KAFKA_SYNCING, LOGMILL, STREAMS, Session, System,
};
use crate::tuning::{self, Tuning};
use crate::{Args, Outcome};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Peer {
    Kafka,
    KafkaFsync,
    Streams,
    Flink,
    /// Flink with a checkpoint each second
    #[value(name = "flink-1s")]
    FlinkEachSecond,
    /// DuckDB on one thread
    #[value(name = "duckdb")]
    DuckDb,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kafka => KAFKA,
            Self::KafkaFsync => KAFKA_SYNCING,
            Self::Streams => STREAMS,
            Self::Flink => FLINK,
            Self::FlinkEachSecond => FLINK_EACH_SECOND,
            Self::DuckDb => DUCKDB,
        }
    }

    /// Returns the settings that replace some of the peer's usual ones.
    pub fn settings(self) -> &'static str {
        if self == Self::FlinkEachSecond { tuning::FLINK_CHECKPOINTS_EACH_SECOND } else { "" }
    }
}

/// One of the systems that take turns.
#[derive(Clone)]
pub enum Entrant {
    Logmill,
    /// A Logmill processor job, with its name in the results.
    Processor(&'static str, Box<FunctionJob>),
    Peer(Peer),
}

impl Entrant {
    /// Returns Logmill, followed by those of `peers` that this run includes.
    pub fn with_peers(args: &Args, peers: &[Peer]) -> Vec<Self> {
        let peers = peers.iter().copied().filter(|peer| args.includes(*peer));
        [Self::Logmill].into_iter().chain(peers.map(Self::Peer)).collect()
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Logmill => LOGMILL,
            Self::Processor(name, _) => name,
            Self::Peer(peer) => peer.name(),
        }
    }
}

/// Each peer starts at its first turn. Between turns it has no job and no topic of the workload's.
pub struct Systems {
    driver: Program,
    logmill: Logmill,
    streams: Option<Program>,
    // Flink is dropped before Kafka, because it leaks admin clients, which spin without brokers.
    flink: Option<Program>,
    kafka: Option<Kafka>,
    /// Further settings for each job of a peer.
    settings: &'static str,
}

fn started<T>(slot: &mut Option<T>, start: impl FnOnce() -> Outcome<T>) -> Outcome<&mut T> {
    match slot {
        Some(running) => Ok(running),
        None => Ok(slot.insert(start()?)),
    }
}

impl Systems {
    pub fn beside(logmill: Logmill, settings: &'static str) -> Outcome<Self> {
        Ok(Self { driver: Program::driver()?, logmill, streams: None, flink: None, kafka: None, settings })
    }

    /// Does `work` in a session of its own. An idle job would take CPU from the next system, so none outlives its turn.
    pub async fn turn<T>(
        &mut self,
        entrant: &Entrant,
        (job, tuning): (Job, Tuning),
        work: impl FnOnce(&mut Session, &Brokers) -> Outcome<T>,
    ) -> Outcome<T> {
        let (client, ours) = (self.logmill.client.clone(), &self.logmill.brokers);
        let (mut system, brokers, own_settings) = match entrant {
            Entrant::Logmill => (System::Logmill(client), ours, ""),
            Entrant::Processor(name, job) => (System::Processor(client, name, job.clone()), ours, ""),
            Entrant::Peer(peer) => {
                let kafka = started(&mut self.kafka, || Kafka::start(ours.nodes, ""))?;
                let system = match peer {
                    Peer::Kafka => System::Kafka { syncs: false },
                    Peer::KafkaFsync => System::Kafka { syncs: true },
                    Peer::Streams => System::Streams(started(&mut self.streams, Program::streams)?),
                    Peer::Flink | Peer::FlinkEachSecond => System::Flink(started(&mut self.flink, Program::flink)?),
                    Peer::DuckDb => return Err("DuckDB cannot run a live workload".into()),
                };
                (system, &kafka.brokers, peer.settings())
            }
        };
        let settings = format!("{} {own_settings}", self.settings);
        let mut session = Session::open((&mut self.driver, &mut system, brokers), job, tuning, &settings).await?;
        let done = work(&mut session, brokers)?;
        session.close().await.map(|()| done)
    }

    /// Gives each entrant a turn in each of the rounds, so that a drift in the machine's speed affects them all.
    /// `work` gets the seconds that it may spend on warming up. Returns each entrant's results, a round at a time.
    pub async fn rounds<T>(
        &mut self,
        args: &Args,
        job: Job,
        entrants: &[(Entrant, Tuning)],
        work: impl Fn(&mut Session, &Brokers, u64) -> Outcome<T>,
    ) -> Outcome<Vec<(&'static str, Vec<T>)>> {
        let mut results: Vec<_> = entrants.iter().map(|(entrant, _)| (entrant.name(), Vec::new())).collect();
        for round in 0..args.repeats {
            // A JVM keeps most of its compiled code from one job to the next.
            let warm_up = if round == 0 { args.warm_up } else { args.warm_up / 4 };
            for ((entrant, tuning), (_, results)) in entrants.iter().zip(&mut results) {
                let turn = self.turn(entrant, (job, *tuning), |session, brokers| work(session, brokers, warm_up));
                results.push(turn.await?);
            }
        }
        Ok(results)
    }
}

//! Measures the latency of a live running count while the same node does unrelated bulk work.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use logmill_client::{Client, ConsumerOptions};
use rustix::fs::{Advice, fadvise};

use crate::logmill::{self, Logmill};
use crate::programs::Program;
use crate::report::{Figures, Measure, Table};
use crate::session::{Job, LOGMILL, Session, System};
use crate::tuning::Tuning;
use crate::workload::{PARTITIONS, Workload};
use crate::{Args, Outcome};

const HISTORY: Workload = Workload { events: 10_000_000, keys: 1000 };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Neighbour {
    None,
    Backfill,
    ColdReader,
}

impl Neighbour {
    pub fn case(self) -> &'static str {
        ["alone", "beside a backfill", "beside a cold reader"][self as usize]
    }

    /// Processes the history repeatedly until `is_over` is set. Returns the events per second.
    async fn work(self, client: Client, folder: PathBuf, is_over: Arc<AtomicBool>) -> Outcome<f64> {
        let (started, mut events) = (Instant::now(), 0);
        while self != Self::None && !is_over.load(Ordering::Relaxed) {
            if self == Self::Backfill { backfill(&client).await } else { read_cold(&client, &folder).await }?;
            events += HISTORY.events;
        }
        Ok(events as f64 / started.elapsed().as_secs_f64())
    }
}

async fn backfill(client: &Client) -> Outcome {
    logmill::sql(client, &logmill::windowed("backfill", "history")).await?;
    client.finish_job("backfill", |_| {}).await?;
    logmill::check_count(client, "backfill", HISTORY.events).await?;
    logmill::sql(client, "DROP MATERIALIZED VIEW backfill").await
}

async fn read_cold(client: &Client, folder: &Path) -> Outcome {
    evict_segments(folder)?;
    let (mut consumer, mut read) = (client.consumer("history", ConsumerOptions::default()).await?, 0);
    while let Some(fetched) = consumer.next().await? {
        read += fetched.records().count() as u64;
    }
    if read == HISTORY.events { Ok(()) } else { Err(format!("a consumer read {read} events of the history").into()) }
}

/// Evicts segment files from the page cache, so that a read goes to the disk.
fn evict_segments(folder: &Path) -> Outcome {
    // Errors are ignored because checkpoints are created and deleted during the walk.
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() {
            evict_segments(&path)?;
        } else if let Ok(file) = File::open(&path)
            && folder.ends_with("segments")
        {
            fadvise(&file, 0, None, Advice::DontNeed)?;
        }
    }
    Ok(())
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let (node, driver) = (Logmill::start(1).await?, &mut Program::driver()?);
    node.sql(&logmill::table("history", PARTITIONS)).await?;
    logmill::load(&node.client, "history", HISTORY.all()).await?;
    let system = &mut System::Logmill(node.client.clone());
    let mut session = Session::open((driver, system, &node.brokers), Job::Count, Tuning::Latency(0), "").await?;
    session.run_at_low_rate(&node.brokers, args.rate, 1)?;
    for neighbour in [Neighbour::None, Neighbour::Backfill, Neighbour::ColdReader] {
        let is_over = Arc::new(AtomicBool::new(false));
        let working = tokio::spawn(neighbour.work(node.client.clone(), node.folder().to_owned(), is_over.clone()));
        let runs = (0..args.repeats).map(|_| session.run_at_low_rate(&node.brokers, args.rate, args.seconds));
        let (samples, row) = (runs.collect::<Outcome<Vec<_>>>()?, (Table::Neighbours, neighbour.case(), LOGMILL));
        is_over.store(true, Ordering::Relaxed);
        figures.record_samples(row, &[Measure::P50, Measure::P99], &samples)?;
        figures.record(row, Measure::NeighbourRate, Some(working.await?? / 1e3).filter(|rate| *rate > 0.0))?;
    }
    session.close().await
}

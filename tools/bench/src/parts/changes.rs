//! The longest that any event waits for its answer while a running count is changed, by the size of its state.

use std::time::Duration;

use crate::kafka::Kafka;
use crate::logmill::{self, Logmill};
use crate::programs::Program;
use crate::report::{Figures, Measure, Table};
use crate::session::{FLINK, Job, LOGMILL, Session, System};
use crate::tuning::{FLINK_FOR_RESCALING, LINGER_AT_LOW_RATE, Tuning};
use crate::{Args, Outcome};

pub const REPLACE: &str = "replace";
pub const RESCALE: &str = "rescale";
pub const SAVEPOINT: &str = "savepoint";
const SWAP: &str = "swap";

/// A swap reads both topics once for each part of their keys that fits in memory, so a larger one takes minutes.
const MOST_KEYS_TO_SWAP: u64 = 1_000_000;

/// The change begins after the first.
const SECONDS: u64 = 3;

async fn pause(
    session: &mut Session<'_, '_>,
    rate: u64,
    change: impl AsyncFnOnce(&mut System<'_>) -> Outcome,
) -> Outcome<f64> {
    session.begin(rate * SECONDS, Some(rate), LINGER_AT_LOW_RATE)?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    change(session.system).await?;
    Ok(session.end()?.worst)
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let driver = &mut Program::driver()?;
    for keys in &args.state_keys {
        let case = |change| format!("{change}, {keys} keys");
        let node = Logmill::start(1).await?;
        let system = &mut System::Logmill(node.client.clone());
        let mut session = Session::open((driver, system, &node.brokers), Job::Count, Tuning::Throughput, "").await?;
        session.fill(*keys)?;
        for change in [REPLACE, SAVEPOINT, RESCALE].into_iter().chain((*keys <= MOST_KEYS_TO_SWAP).then_some(SWAP)) {
            let (mut pauses, mut before, mut peaks) = (Vec::new(), Vec::new(), Vec::new());
            for trial in 0..args.repeats {
                let (view, table) = (session.output.clone(), session.input.clone());
                if change == SWAP {
                    node.sql(&logmill::running("next", &table)).await?;
                    node.client.wait_for_job("next", |_| {}).await?;
                }
                rustix::fs::sync();
                before.push(node.first_node().forget_peak().and_then(|()| node.first_node().mebibytes("VmRSS"))?);
                let make = async |_: &mut System<'_>| make(&node, change, [&view, &table], trial).await;
                pauses.push(pause(&mut session, args.rate, make).await?);
                peaks.push(node.first_node().mebibytes("VmHWM")?);
            }
            for (measure, runs) in
                [(Measure::Pause, pauses), (Measure::MemoryBefore, before), (Measure::PeakMemory, peaks)]
            {
                figures.record((Table::Changes, &case(change), LOGMILL), measure, runs)?;
            }
        }
        session.close().await?;
        drop(node);
        if !args.no_peer {
            figures.record(
                (Table::Changes, &case(RESCALE), FLINK),
                Measure::Pause,
                rescale_flink(driver, args, *keys).await?,
            )?;
        }
    }
    Ok(())
}

async fn make(node: &Logmill, change: &str, [view, table]: [&str; 2], trial: u32) -> Outcome {
    match change {
        REPLACE => {
            let filtered = format!("WHERE amount >= -{trial} GROUP BY");
            node.sql(
                &logmill::running(view, table).replace("CREATE", "CREATE OR REPLACE").replace("GROUP BY", &filtered),
            )
            .await
        }
        SAVEPOINT => {
            let folder = node.folder().join("savepoint");
            node.client.save_job(view, &folder.to_string_lossy(), |_| {}).await?;
            Ok(std::fs::remove_dir_all(folder)?)
        }
        RESCALE => Ok(node.client.rescale_job(view, 2 << (trial % 2), |_| {}).await.map(drop)?),
        _ => node.sql(&format!("ALTER MATERIALIZED VIEW {view} SWAP WITH next")).await,
    }
}

async fn rescale_flink(driver: &mut Program, args: &Args, keys: u64) -> Outcome<Vec<f64>> {
    let (kafka, mut flink, mut pauses) = (Kafka::start(1, "")?, Program::flink_for_large_state()?, Vec::new());
    let (system, settings) =
        (&mut System::Flink(&mut flink), format!("{FLINK_FOR_RESCALING} execution.checkpointing.interval=1s"));
    let mut session =
        Session::open((driver, system, &kafka.brokers), Job::Count, Tuning::Throughput, &settings).await?;
    session.fill(keys)?;
    // The first warms the JVM.
    for trial in 0..=args.repeats {
        let command = format!("rescale {} parallelism.default={}", session.settings, 4 >> (trial % 2));
        rustix::fs::sync();
        let rescale = async |system: &mut System<'_>| system.processor().ok_or("no processor")?.tell(&command);
        pauses.push(pause(&mut session, args.rate, rescale).await?);
    }
    session.close().await.map(|()| pauses.split_off(1))
}

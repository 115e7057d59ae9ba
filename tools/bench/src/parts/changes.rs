//! Measures the worst event latency while a running count is changed, for several sizes of state.

use std::path::PathBuf;
use std::time::Duration;

use futures::FutureExt;
use logmill_client::Client;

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
pub const SWAP: &str = "swap";
pub const REBUILD: &str = "rebuild";

/// The length of each run. The change begins one second into the first run.
const SECONDS: u64 = 3;
const LEAD_IN: Duration = Duration::from_secs(1);

/// Returns the worst latency over consecutive runs, which continue until the change has ended.
async fn pause(
    session: &mut Session<'_, '_>,
    rate: u64,
    change: impl Future<Output = Outcome> + Send + 'static,
) -> Outcome<f64> {
    let (changing, mut worst) = (tokio::spawn(tokio::time::sleep(LEAD_IN).then(|()| change)), 0.0);
    while !changing.is_finished() {
        session.begin(rate * SECONDS, Some(rate), LINGER_AT_LOW_RATE)?;
        worst = session.end()?.worst.max(worst);
    }
    changing.await?.map(|()| worst)
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let driver = &mut Program::driver()?;
    for keys in &args.state_keys {
        let case = |change| format!("{change}, {keys} keys");
        let node = Logmill::start(1).await?;
        let system = &mut System::Logmill(node.client.clone());
        let mut session = Session::open((driver, system, &node.brokers), Job::Count, Tuning::Throughput, "").await?;
        session.fill(*keys)?;
        for change in [REPLACE, SAVEPOINT, RESCALE, SWAP, REBUILD] {
            let (mut pauses, mut before, mut peaks) = (Vec::new(), Vec::new(), Vec::new());
            for trial in 0..args.repeats {
                let (view, table) = (session.output.clone(), session.input.clone());
                if change == SWAP {
                    node.sql(&logmill::running("next", &table)).await?;
                    node.client.wait_for_job("next", |_| {}).await?;
                }
                rustix::fs::sync();
                before.push(node.first_node().forget_peak().and_then(|()| node.first_node().mebibytes("VmRSS"))?);
                let making = make(node.client.clone(), change, [view, table], node.folder().join("savepoint"), trial);
                pauses.push(pause(&mut session, args.rate, making).await?);
                peaks.push(node.first_node().mebibytes("VmHWM")?);
            }
            let row = (Table::Changes, &*case(change), LOGMILL);
            figures.record(row, Measure::Pause, pauses)?;
            figures.record(row, Measure::MemoryBefore, before)?;
            figures.record(row, Measure::PeakMemory, peaks)?;
        }
        session.close().await?;
        drop(node);
        if !args.no_peer {
            let pauses = rescale_flink(driver, args, *keys).await?;
            figures.record((Table::Changes, &case(RESCALE), FLINK), Measure::Pause, pauses)?;
        }
    }
    Ok(())
}

async fn make(client: Client, change: &str, [view, table]: [String; 2], folder: PathBuf, trial: u32) -> Outcome {
    let replace = async |options: &str, part: &str, changed: String| {
        let statement = logmill::running(&view, &table).replace("CREATE", "CREATE OR REPLACE");
        logmill::sql(&client, &statement.replacen(" AS", &format!(" {options}"), 1).replacen(part, &changed, 1)).await
    };
    match change {
        REPLACE => replace("WITH (rebuild = false) AS", "GROUP BY", format!("WHERE amount >= -{trial} GROUP BY")).await,
        REBUILD => {
            // This change rewrites the row of every key that was added to fill the state.
            let added = format!(r#"sum(amount) + CASE WHEN "user" LIKE 'other-%' THEN {} ELSE 0 END"#, trial + 1);
            replace("AS", "sum(amount)", added).await?;
            Ok(client.wait_for_job(&view, |_| {}).await.map(drop)?)
        }
        SAVEPOINT => {
            client.save_job(&view, &folder.to_string_lossy(), |_| {}).await?;
            Ok(std::fs::remove_dir_all(folder)?)
        }
        RESCALE => Ok(client.rescale_job(&view, 2 << (trial % 2), |_| {}).await.map(drop)?),
        _ => logmill::sql(&client, &format!("ALTER MATERIALIZED VIEW {view} SWAP WITH next")).await,
    }
}

async fn rescale_flink(driver: &mut Program, args: &Args, keys: u64) -> Outcome<Vec<f64>> {
    let (kafka, mut flink, mut pauses) = (Kafka::start(1, "")?, Program::flink_for_large_state()?, Vec::new());
    let (system, settings) =
        (&mut System::Flink(&mut flink), format!("{FLINK_FOR_RESCALING} execution.checkpointing.interval=1s"));
    let mut session =
        Session::open((driver, system, &kafka.brokers), Job::Count, Tuning::Throughput, &settings).await?;
    session.fill(keys)?;
    // The first trial warms up the JVM.
    for trial in 0..=args.repeats {
        let command = format!("rescale {} parallelism.default={}", session.settings, 4 >> (trial % 2));
        rustix::fs::sync();
        session.begin(args.rate * SECONDS, Some(args.rate), LINGER_AT_LOW_RATE)?;
        tokio::time::sleep(LEAD_IN).await;
        session.system.processor().ok_or("no processor")?.tell(&command)?;
        pauses.push(session.end()?.worst);
    }
    session.close().await.map(|()| pauses.split_off(1))
}

//! Measures the worst event latency when a process crashes under a steady load, on three nodes.

use std::time::Duration;

use rustix::process::Signal;

use crate::kafka::Kafka;
use crate::logmill::Logmill;
use crate::programs::Program;
use crate::report::{Figures, Measure, Table};
use crate::session::{self, FLINK, Job, KAFKA, LOGMILL, STREAMS, Session, System};
use crate::tuning::{self, LINGER_AT_LOW_RATE, Tuning};
use crate::{Args, Outcome};

const NODES: u64 = 3;
const TUNING: Tuning = Tuning::Latency(100);

/// The length of each run. The crash comes halfway through.
const SECONDS: u64 = 2;

async fn pause(
    session: &mut Session<'_, '_>,
    rate: u64,
    crash: impl FnOnce(&mut System<'_>) -> Outcome,
) -> Outcome<f64> {
    // The first run shows that the system works.
    session.begin(rate * SECONDS, Some(rate), LINGER_AT_LOW_RATE).and_then(|()| session.end())?;
    session.begin(rate * SECONDS, Some(rate), LINGER_AT_LOW_RATE)?;
    tokio::time::sleep(Duration::from_secs(SECONDS) / 2).await;
    crash(session.system)?;
    Ok(session.end()?.worst)
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let (driver, trials, rate) = (&mut Program::driver()?, 0..args.repeats as usize, args.low_rate(NODES));
    let mut record = |case, system, pauses| figures.record((Table::Recovery, case, system), Measure::Pause, pauses);
    let [plain, counting] = ["100 B, kill -9 of a broker", "count, kill -9 of a processor"];

    let mut logmill = Logmill::start(NODES).await?;
    for (job, case) in [(Job::Small, plain), (Job::Count, counting)] {
        let (system, mut pauses) = (&mut System::Logmill(logmill.client.clone()), Vec::new());
        let mut session = Session::open((driver, system, &logmill.brokers), job, TUNING, "").await?;
        for trial in trials.clone() {
            let victim = logmill.leader(&session.input, trial).await?;
            pauses.push(pause(&mut session, rate, |_| logmill.signal(victim, Signal::KILL)).await?);
            logmill.start_node(victim)?;
            logmill.settle().await?;
        }
        session.close().await.and_then(|()| record(case, LOGMILL, pauses))?;
    }
    drop(logmill);
    if args.no_peer {
        return Ok(());
    }

    let mut kafka = Kafka::start(NODES, tuning::KAFKA_FOR_RECOVERY)?;
    let [mut of_kafka, mut of_streams, mut of_flink] = [(); 3].map(|()| Vec::new());
    for victim in trials.clone().map(|trial| trial as u64 % NODES + 1) {
        // Every broker leads some of a new topic's partitions.
        let system = &mut System::Kafka { syncs: false };
        let mut session = Session::open((driver, system, &kafka.brokers), Job::Small, TUNING, "").await?;
        let kill =
            |_: &mut System<'_>| kafka.brokers.processes.remove(&victim).map(drop).ok_or("no such broker".into());
        of_kafka.push(pause(&mut session, rate, kill).await?);
        session.close().await?;
        kafka.start_node(victim)?;
    }
    record(plain, KAFKA, of_kafka)?;

    let (mut survivor, mut flink) = (Program::streams()?, Program::flink()?);
    for _ in trials {
        let (system, settings) = (&mut System::Streams(&mut survivor), tuning::STREAMS_FOR_RECOVERY);
        let mut victim = Program::streams()?;
        let mut session = Session::open((driver, system, &kafka.brokers), Job::Count, TUNING, settings).await?;
        // The survivor and the brokers are warm before the short timeouts matter.
        session.run_at_low_rate(&kafka.brokers, rate, SECONDS)?;
        session::start(&mut victim, &session.settings).await?;
        of_streams.push(pause(&mut session, rate, |_| Ok(victim.process.0.kill()?)).await?);
        session.close().await?;

        let (system, settings) = (&mut System::Flink(&mut flink), tuning::FLINK_FOR_RECOVERY);
        let mut session = Session::open((driver, system, &kafka.brokers), Job::Count, TUNING, settings).await?;
        let fail = |system: &mut System<'_>| system.processor().ok_or("no processor")?.tell("fail");
        of_flink.push(pause(&mut session, rate, fail).await?);
        session.close().await?;
    }
    record(counting, STREAMS, of_streams)?;
    record("count, an exception in a task", FLINK, of_flink)
}

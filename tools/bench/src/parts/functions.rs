//! Compares a running count as a Wasm processor, a native processor, SQL, and Kafka Streams' Processor API.

use std::process::Command;

use logmill_client::FunctionJob;

use crate::kafka::Kafka;
use crate::logmill::Logmill;
use crate::programs::Program;
use crate::report::{Figures, Measure, Table};
use crate::session::{Brokers, Job, Session, System};
use crate::tuning::{LINGER_AT_HIGH_RATE, Tuning};
use crate::{Args, Outcome};

pub const CASE: &str = "count";
pub const WASM: &str = "Wasm";
pub const NATIVE: &str = "native";

/// The commit interval at which Kafka Streams has its lowest median latency.
const STREAMS_INTERVAL: u32 = 3;

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let built =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/wasm")).arg("logmill-counter").output()?;
    let module = std::fs::read(String::from_utf8(built.stdout)?.trim_end())
        .map_err(|_| format!("the counter was not built: {}", String::from_utf8_lossy(&built.stderr)))?;
    let (driver, node) = (&mut Program::driver()?, Logmill::start_program("logmill-with-counter", 1, &[]).await?);
    let processors = [(WASM, FunctionJob::wasm("counter", module)), (NATIVE, FunctionJob::native("counter"))];
    let systems = processors.map(|(name, job)| System::Processor(node.client.clone(), name, Box::new(job)));
    for system in systems.into_iter().chain([System::Logmill(node.client.clone())]) {
        measure(args, figures, driver, system, &node.brokers).await?;
    }
    drop(node);
    if !args.no_peer {
        let kafka = Kafka::start(1, "")?;
        measure(args, figures, driver, System::Streams(&mut Program::streams()?), &kafka.brokers).await?;
    }
    Ok(())
}

async fn measure(
    args: &Args,
    figures: &mut Figures,
    driver: &mut Program,
    mut system: System<'_>,
    brokers: &Brokers,
) -> Outcome {
    let row = (Table::Functions, CASE, system.name());
    let cases = [
        (Tuning::Throughput, [Measure::Rate, Measure::RatePerCpu]),
        (Tuning::Latency(STREAMS_INTERVAL), [Measure::P50, Measure::P99]),
    ];
    for (tuning, measures) in cases {
        let run = |session: &mut Session| match tuning {
            Tuning::Throughput => session.run(brokers, args.events, None, LINGER_AT_HIGH_RATE),
            Tuning::Latency(_) => session.run_at_low_rate(brokers, args.rate, args.seconds),
        };
        let mut session = Session::open((driver, &mut system, brokers), Job::Count, tuning, "api=processor").await?;
        session.warm_up(args.warm_up, run)?;
        let samples = (0..args.repeats).map(|_| run(&mut session)).collect::<Outcome<Vec<_>>>()?;
        session.close().await?;
        figures.record_samples(row, &measures, &samples)?;
    }
    Ok(())
}

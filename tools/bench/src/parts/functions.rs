//! Compares a running count as a Wasm processor, a native processor, SQL, and Kafka Streams' Processor API.

use std::process::Command;

use logmill_client::FunctionJob;

use crate::logmill::Logmill;
use crate::report::{Figures, Measure, Table};
use crate::session::{Brokers, Job, Load, Session};
use crate::systems::{Entrant, Peer, Systems};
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
    let node = Logmill::start_program("logmill-with-counter", 1, &[]).await?;
    let mut systems = Systems::beside(node, "api=processor")?;
    let processors = [(WASM, FunctionJob::wasm("counter", module)), (NATIVE, FunctionJob::native("counter"))];
    let mut entrants = Vec::from(processors.map(|(name, job)| Entrant::Processor(name, Box::new(job))));
    entrants.extend(Entrant::with_peers(args, &[Peer::Streams]));
    let has = |load| args.loads.contains(&load);
    let cases = [
        (has(Load::Saturated) || has(Load::Half), Tuning::Throughput, [Measure::Rate, Measure::RatePerCpu]),
        (has(Load::Low), Tuning::Latency(STREAMS_INTERVAL), [Measure::P50, Measure::P99]),
    ];
    for (_, tuning, measures) in cases.into_iter().filter(|(is_chosen, ..)| *is_chosen) {
        let work = |session: &mut Session, brokers: &Brokers, warm_up| {
            let run = |session: &mut Session| match tuning {
                Tuning::Throughput => session.run(brokers, args.events, None, LINGER_AT_HIGH_RATE),
                Tuning::Latency(_) => session.run_at_low_rate(brokers, args.rate, args.seconds),
            };
            session.warm_up(warm_up, run).and_then(|()| run(session))
        };
        let tuned: Vec<_> = entrants.iter().map(|entrant| (entrant.clone(), tuning)).collect();
        for (name, samples) in systems.rounds(args, Job::Count, &tuned, work).await? {
            figures.record_samples((Table::Functions, CASE, name), &measures, &samples)?;
        }
    }
    Ok(())
}

//! Measures a running count's latency to a subscriber over PostgreSQL's protocol, and to a Kafka consumer.

use crate::logmill::Logmill;
use crate::programs::Program;
use crate::report::{Figures, Measure, Table};
use crate::session::{Job, Session, System};
use crate::tuning::Tuning;
use crate::{Args, Outcome};

pub const CASE: &str = "count";
pub const SUBSCRIBER: &str = "subscriber";
pub const CONSUMER: &str = "Kafka consumer";

const WARM_UP_SECONDS: u64 = 1;

/// The readers take turns. If both read at once, the one that the node served first would delay the other.
pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let (driver, node) = (&mut Program::driver()?, Logmill::start(1).await?);
    let (system, mut samples) = (&mut System::Logmill(node.client.clone()), [Vec::new(), Vec::new()]);
    for _ in 0..args.repeats {
        for (reader, samples) in [SUBSCRIBER, CONSUMER].into_iter().zip(&mut samples) {
            let parts = (&mut *driver, &mut *system, &node.brokers);
            let mut session = Session::open(parts, Job::Count, Tuning::Throughput, "").await?;
            if reader == SUBSCRIBER {
                session.subscribe(node.pg_address())?;
            }
            session.run_at_low_rate(&node.brokers, args.rate, WARM_UP_SECONDS)?;
            samples.push(session.run_at_low_rate(&node.brokers, args.rate, args.seconds)?);
            session.close().await?;
        }
    }
    for (reader, samples) in [SUBSCRIBER, CONSUMER].into_iter().zip(samples) {
        figures.record_samples((Table::Subscription, CASE, reader), &[Measure::P50, Measure::P99], &samples)?;
    }
    Ok(())
}

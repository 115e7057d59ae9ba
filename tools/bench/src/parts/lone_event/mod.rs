//! Counts what a node does for one lone event, from a Kafka produce to the fetch of its count, beside the floor.

pub mod budget;
pub mod floor;

use std::time::Duration;

use logmill_client::{ConsumerOptions, Position};

use self::floor::Floor;
use crate::counters::{self, Counters, Trace};
use crate::logmill::Logmill;
use crate::process::Process;
use crate::programs::Program;
use crate::report::Measure::{
    self, Allocations, BytesWritten, EventCost, EventSwitches, SystemCalls, VoluntarySwitches,
};
use crate::report::{Figures, Table};
use crate::session::{Job, LOGMILL, Session, System};
use crate::tuning::Tuning;
use crate::{Args, Outcome};

pub const CASE: &str = "count, 1 node";
pub const FLOOR: &str = "the floor";

const EVENTS: u64 = 2000;
const WARM_UP_EVENTS: u64 = 300;

/// This is long enough for the consumer's next fetch to be waiting, and for the node to be idle.
const PAUSE: Duration = Duration::from_millis(1);

/// The totals of one run.
type Totals = Vec<(Measure, f64)>;

/// Runs `work`, and returns what the process has used meanwhile. With a trace, that is only its system calls.
async fn totals(process: &Process, trace: Option<&Trace>, work: impl AsyncFnOnce() -> Outcome) -> Outcome<Totals> {
    if let Some(trace) = trace {
        let before = trace.calls()?;
        work().await?;
        return Ok(vec![(SystemCalls, (trace.calls()? - before) as f64)]);
    }
    let read = || Outcome::Ok(Counters::read(process)?.ok_or("this kernel keeps no account of a process's I/O")?);
    let (counters, cpu_seconds) = (read()?, process.cpu_seconds()?);
    work().await?;
    let counts = read()?.since(&counters);
    Ok(vec![
        (EventCost, (process.cpu_seconds()? - cpu_seconds) * 1e6),
        (EventSwitches, counts.context_switches as f64),
        (VoluntarySwitches, counts.voluntary_switches as f64),
        (BytesWritten, counts.bytes_written as f64),
    ])
}

async fn floor_totals(trace: Option<&Trace>) -> Outcome<Totals> {
    let Floor { process, mut client } = Floor::start(trace)?;
    client.send(WARM_UP_EVENTS, PAUSE)?;
    totals(&process, trace, async || client.send(EVENTS, PAUSE)).await
}

/// A search by time has the node write what its segments lack, so that those bytes are counted with their events.
async fn write_segments(node: &Logmill, session: &Session<'_, '_>) -> Outcome {
    for topic in [&session.input, &session.output] {
        node.client.consumer(topic, ConsumerOptions::default().from(Position::Time(0))).await?;
    }
    Ok(())
}

async fn node_totals(driver: &mut Program, trace: Option<&Trace>) -> Outcome<Totals> {
    let node = match trace {
        Some(trace) => Logmill::start_traced(trace).await?,
        None => Logmill::start(1).await?,
    };
    let system = &mut System::Logmill(node.client.clone());
    let mut session = Session::open((driver, system, &node.brokers), Job::Count, Tuning::Latency(0), "").await?;
    let mut send = async |events| {
        session.send_lone_events(&node.brokers, events, PAUSE)?;
        write_segments(&node, &session).await
    };
    send(WARM_UP_EVENTS).await?;
    let allocations = counters::allocations(node.address())?;
    let mut totals = totals(node.first_node(), trace, async || send(EVENTS).await).await?;
    if trace.is_none() {
        totals.push((Allocations, (counters::allocations(node.address())? - allocations) as f64));
    }
    session.close().await.map(|()| totals)
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let (driver, folder) = (&mut Program::driver()?, tempfile::tempdir()?);
    let (trace, mut all) = (Trace(folder.path().join("trace")), [Totals::new(), Totals::new()]);
    for _ in 0..args.repeats {
        for trace in [None, Some(&trace)] {
            all[0].extend(node_totals(driver, trace).await?);
            all[1].extend(floor_totals(trace).await?);
        }
    }
    for (system, totals) in [LOGMILL, FLOOR].into_iter().zip(all) {
        for measure in [EventCost, SystemCalls, EventSwitches, VoluntarySwitches, Allocations, BytesWritten] {
            let runs = totals.iter().filter(|(own, _)| *own == measure).map(|(_, total)| total / EVENTS as f64);
            figures.record((Table::LoneEvent, CASE, system), measure, runs)?;
        }
    }
    if args.check_counts { budget::check(figures) } else { Ok(()) }
}

//! Checks that a node's anonymous memory stays within `--memory` under loads that ask for far more.

use std::io::Write;
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures::future::join_all;
use logmill_client::{Client, NewRecord};

use crate::logmill::{self, Logmill};
use crate::process::Process;
use crate::report::{Figures, Measure, Table};
use crate::session::LOGMILL;
use crate::{Args, Outcome};

pub const BOUND_MEBIBYTES: f64 = 256.0;
const FLAGS: &[&str] = &["--memory", "256MiB"];

const LARGE_RECORD_BYTES: usize = 7 << 20;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(5);

/// How long a load that has no end of its own is watched.
const WATCHED: Duration = Duration::from_secs(6);

#[derive(Clone, Copy)]
enum Load {
    IdleViews { partitions: u32 },
    SparseRows,
    JoinedRecords,
    LongTexts,
    StalledConsumers,
    StalledFetches,
}

/// Each load, the unit of its size, and the sizes to run. A limit of 20,000 open files caps the number of views.
const LOADS: [(Load, &str, &[usize]); 7] = [
    (Load::IdleViews { partitions: 8 }, "idle views of 8 partitions", &[200]),
    (Load::IdleViews { partitions: 1 }, "idle views of 1 partition", &[1000, 1600]),
    (Load::SparseRows, "empty rows of 1,000 columns", &[80_000, 800_000]),
    (Load::JoinedRecords, "joined records of 7 MiB", &[24, 240]),
    (Load::LongTexts, "views and queries that ask for long texts", &[1, 10]),
    (Load::StalledConsumers, "stalled consumers", &[10, 100]),
    (Load::StalledFetches, "stalled Kafka fetches", &[200, 2000]),
];

async fn produce(client: &Client, values: impl Iterator<Item = String>) -> Outcome {
    let producer = client.producer("t").await?;
    for (number, value) in values.enumerate() {
        producer.send(NewRecord::new(value.as_bytes()).key(number.to_string().as_bytes())).await?;
    }
    Ok(producer.flush().await?)
}

async fn produce_large(node: &Logmill, count: usize, partitions: u32) -> Outcome {
    node.sql(&format!("CREATE TABLE t (k INT, s STRING) WITH (partitions = {partitions})")).await?;
    let text = "x".repeat(LARGE_RECORD_BYTES);
    produce(&node.client, (0..count).map(|k| format!(r#"{{"k":{k},"s":"{text}"}}"#))).await
}

/// Creates a view, and fails unless it ends up with `rows` rows.
async fn run_view(node: &Logmill, name: &str, query: &str, rows: usize) -> Outcome {
    node.sql(&format!("CREATE MATERIALIZED VIEW {name} AS {query}")).await?;
    node.client.wait_for_job(name, |_| {}).await?;
    let counted = node.client.sql(&format!("SELECT count(*) AS n FROM {name}")).await?.rows().await?;
    match counted == [format!(r#"{{"n":{rows}}}"#)] {
        true => Ok(()),
        false => Err(format!("`{name}` has {counted:?} of {rows} rows").into()),
    }
}

/// Encodes a Kafka Fetch v4 request for the start of the topic `t`.
fn fetch_frame() -> Vec<u8> {
    let header = [1_i16.to_be_bytes(), 4_i16.to_be_bytes(), [0; 2], [0; 2], [0; 2]].concat();
    let waiting = [-1, 100, 1, 50 << 20].map(i32::to_be_bytes).concat();
    let partition = [1, 0, 0, 0, 1 << 20].map(i32::to_be_bytes).concat();
    let request = [&header[..], &waiting, &[0], &1_i32.to_be_bytes(), b"\0\x01t", &partition].concat();
    [&(request.len() as i32).to_be_bytes()[..], &request].concat()
}

async fn apply(load: Load, count: usize, node: &Logmill) -> Outcome {
    match load {
        Load::IdleViews { partitions } => {
            node.sql(&format!("CREATE TABLE t (k STRING, n INT) WITH (partitions = {partitions})")).await?;
            for n in 0..count {
                node.sql(&format!("CREATE MATERIALIZED VIEW v{n} AS SELECT k FROM t WHERE n > {n}")).await?;
            }
            tokio::time::sleep(WATCHED).await;
        }
        Load::SparseRows => {
            let columns: Vec<_> = (0..1000).map(|at| format!("c{at} STRING")).collect();
            node.sql(&format!("CREATE TABLE t ({}) WITH (partitions = 8)", columns.join(", "))).await?;
            produce(&node.client, (0..count).map(|_| "{}".to_owned())).await?;
            node.sql("CREATE MATERIALIZED VIEW v AS SELECT * FROM t").await?;
            node.client.wait_for_job("v", |_| {}).await?;
        }
        Load::JoinedRecords => {
            produce_large(node, count, 8).await?;
            let join = "SELECT a.k, length(a.s) + length(b.s) AS n FROM t a JOIN t b ON a.k = b.k";
            run_view(node, "v", join, count).await?;
        }
        Load::LongTexts => {
            node.sql("CREATE TABLE t (n INT)").await?;
            let lengths = [5, 2_000_000_000, 60_000_000];
            produce(&node.client, lengths.into_iter().map(|n| format!(r#"{{"n":{n}}}"#))).await?;
            let both = async |at| {
                let name = format!("v{at}");
                let view = run_view(node, &name, "SELECT repeat('*', n) AS bar FROM t", 1);
                let query = async { node.client.sql("SELECT length(repeat('x', 2000000000))").await?.rows().await };
                match tokio::join!(view, query) {
                    (_, Ok(_)) => Err("a query made 2 GB of text".into()),
                    (view, Err(_)) => view,
                }
            };
            join_all((0..count).map(both)).await.into_iter().collect::<Outcome>()?;
        }
        Load::StalledConsumers => {
            produce_large(node, 32, 8).await?;
            let mut consume = Command::new(logmill::program()?);
            consume.args(["--server", node.address(), "consume", "t"]).stdout(Stdio::piped());
            let _consumers = (0..count).map(|_| Process::spawn(&mut consume)).collect::<Outcome<Vec<_>>>()?;
            tokio::time::sleep(WATCHED).await;
        }
        Load::StalledFetches => {
            produce_large(node, 1, 1).await?;
            let mut connections = Vec::new();
            for _ in 0..count {
                connections.push_mut(TcpStream::connect(&node.brokers.address)?).write_all(&fetch_frame())?;
                tokio::task::yield_now().await;
            }
            tokio::time::sleep(WATCHED).await;
        }
    }
    Ok(())
}

/// Samples the process's anonymous memory while `work` runs, and returns the peak. Linux does not track that peak.
pub async fn peak_during(process: &Process, work: impl Future<Output = Outcome>) -> Outcome<f64> {
    let (mut work, mut peak) = (std::pin::pin!(work), 0.0_f64);
    let mut samples = tokio::time::interval(SAMPLE_INTERVAL);
    loop {
        tokio::select! {
            outcome = &mut work => return outcome.map(|()| peak),
            _ = samples.tick() => peak = peak.max(process.mebibytes("RssAnon")?),
        }
    }
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    for (load, counted, counts) in LOADS {
        for count in counts {
            let mut peaks = Vec::new();
            for _ in 0..args.repeats {
                let node = Logmill::start_with(1, FLAGS).await?;
                peaks.push(peak_during(node.first_node(), apply(load, *count, &node)).await?);
            }
            figures.record((Table::Memory, &format!("{count} {counted}"), LOGMILL), Measure::AnonymousMemory, peaks)?;
        }
    }
    Ok(())
}

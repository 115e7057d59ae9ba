//! Compares formats by running the same events through an aggregate that reads every field and does little else.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::logmill::{self, Logmill};
use crate::process::Process;
use crate::report::{Figures, Measure, Table};
use crate::workload::{PARTITIONS, Workload};
use crate::{Args, Outcome};

const FORMATS: [&str; 4] = ["json", "avro-confluent", "protobuf", "csv"];
pub const CASES: [&str; 2] = ["flat rows", "nested rows"];

/// For each case, the columns that are written for an event, and a condition that reads all of them.
const QUERIES: [(&str, &str); 2] = [
    ("*", r#"id >= 0 AND "user" <> '' AND page <> '' AND country <> '' AND amount >= 0 AND at IS NOT NULL"#),
    (
        r#"id, named_struct('name', "user", 'country', country) AS who, [amount, id] AS amounts, at"#,
        "id >= 0 AND who IS NOT NULL AND amounts IS NOT NULL AND at IS NOT NULL",
    ),
];

pub const FILE_KINDS: [&str; 2] = ["csv", "json"];
pub const FILE_SIZES: [(&str, usize); 2] = [("100 MB", 100_000_000), ("1 GB", 1_000_000_000)];

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let (node, events) = (Logmill::start(1).await?, 4 * args.events);
    node.sql(&logmill::table("events", PARTITIONS)).await?;
    logmill::load(&node.client, "events", Workload { events, keys: 1000 }.all()).await?;
    for ((case, (columns, condition)), number) in CASES.into_iter().zip(QUERIES).zip(0..) {
        let views = FORMATS.map(|format| format!("\"{format}-{number}\""));
        for (view, format) in views.iter().zip(FORMATS) {
            let query = format!("SELECT {columns} FROM events");
            node.sql(&format!("CREATE MATERIALIZED VIEW {view} WITH (format = '{format}') AS {query}")).await?;
            node.client.finish_job(view.trim_matches('"'), |_| {}).await?;
        }
        let mut rates = FORMATS.map(|_| Vec::new());
        for (view, at) in (0..args.repeats).flat_map(|_| views.iter().zip(0..)) {
            let before = node.first_node().cpu_seconds()?;
            let query = format!("SELECT count(*) AS n FROM {view} WHERE {condition}");
            node.sql(&format!("CREATE MATERIALIZED VIEW results AS {query}")).await?;
            node.client.finish_job("results", |_| {}).await?;
            rates[at].push(events as f64 / (node.first_node().cpu_seconds()? - before) / 1e3);
            logmill::check_count(&node.client, "results", events).await?;
            node.sql("DROP MATERIALIZED VIEW results").await?;
        }
        for (format, rates) in FORMATS.into_iter().zip(rates) {
            figures.record((Table::Formats, case, format), Measure::RatePerCpu, rates)?;
        }
    }
    for (kind, (size, bytes)) in FILE_KINDS.into_iter().flat_map(|kind| FILE_SIZES.map(|size| (kind, size))) {
        let path = node.folder().join("events").with_extension(kind);
        let (rate, peak) = load(&node, &path, write_file(&path, kind == "csv", bytes)?).await?;
        figures.record((Table::Loading, kind, size), Measure::Rate, [rate])?;
        figures.record((Table::Loading, kind, size), Measure::PeakMemory, [peak])?;
    }
    Ok(())
}

/// Writes a test file, and returns its record count. The JSON is one array, to catch a reader that buffers it whole.
fn write_file(path: &Path, is_csv: bool, bytes: usize) -> Outcome<u64> {
    let (mut file, mut written, mut count) = (BufWriter::new(File::create(path)?), 0, 0);
    file.write_all(if is_csv { b"user,event" } else { b"[" })?;
    for event in (Workload { events: u64::MAX, keys: 1000 }).all() {
        let line = match is_csv {
            true => format!("\n{},\"{}\"", event.user, event.json.replace('"', "\"\"")),
            false => format!("{}{}", if count == 0 { "" } else { "," }, event.json),
        };
        file.write_all(line.as_bytes())?;
        (written, count) = (written + line.len(), count + 1);
        if written >= bytes {
            break;
        }
    }
    file.write_all(if is_csv { b"\n" } else { b"]" })?;
    Ok(file.flush().map(|()| count)?)
}

/// Loads a file with `logmill produce`. Returns thousands of records a second, and the command's peak memory.
async fn load(node: &Logmill, path: &Path, records: u64) -> Outcome<(f64, f64)> {
    let (mut produce, started, mut peak) = (Command::new(logmill::program()?), Instant::now(), 0.0);
    produce.args(["produce", "loaded", "--server", node.address()]).arg(path).stderr(Stdio::null());
    let mut process = Process::spawn(&mut produce)?;
    while process.0.try_wait()?.is_none() {
        peak = process.mebibytes("VmHWM").unwrap_or(peak);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let (rate, stored) = (records as f64 / started.elapsed().as_secs_f64() / 1e3, node.client.topic("loaded").await?);
    if stored.partitions[0].end_offset != records {
        return Err(format!("{} of {records} records were loaded", stored.partitions[0].end_offset).into());
    }
    node.client.delete_topic("loaded").await?;
    Ok((rate, peak))
}

//! The `logmill job retry` command. One transaction commits the records and the offset, so each is resent once.

use std::collections::{HashMap, HashSet};
use std::process::Stdio;
use std::time::Duration;

use logmill_client::{Client, ConsumerOptions, Error, ErrorKind, JobInfo, NewRecord, Record, Result};
use logmill_types::headers::{RAISED_HEADER, REASON_HEADER, SOURCE_HEADER};
use logmill_types::jobs::JobStatus;
use logmill_types::units::counted;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::failure::Outcome;
use crate::output::{Output, note};
use crate::schemas::FetchedSchemas;

/// The header on a resent record that gives the position of the original.
const RETRY_HEADER: &str = "logmill.retry_of";
/// The headers that a job or an earlier retry has added to a record.
const ADDED_HEADERS: [&str; 4] = [SOURCE_HEADER, RETRY_HEADER, REASON_HEADER, RAISED_HEADER];
/// The transaction timeout, which must be long enough to run `--fix` on one batch.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// Send its late records, and not its rejected ones
    #[arg(long)]
    late: bool,

    /// A shell command that reads values, one on each line, and prints one line for each. An empty line drops its record
    #[arg(long, value_name = "COMMAND")]
    fix: Option<String>,

    /// Send them to this topic, and not to where they came from
    #[arg(long, value_name = "TOPIC")]
    to: Option<String>,

    /// Send them even though another job reads that topic, and may have taken them the first time, or a rebuild would
    #[arg(long)]
    force: bool,
}

fn header<'a>(record: &Record<'a>, wanted: &str) -> Option<&'a str> {
    str::from_utf8(record.headers().find(|(name, _)| *name == wanted)?.1?).ok()
}

/// The original position of a late or rejected record.
struct Source<'a> {
    topic: &'a str,
    partition: u32,
    /// The whole position as text, including the offset.
    place: &'a str,
}

/// Returns a record's original position. A result row that could not be computed has none.
fn source<'a>(record: &Record<'a>) -> Option<Source<'a>> {
    let place = header(record, SOURCE_HEADER)?;
    let mut parts = place.split('/');
    Some(Source { topic: parts.next()?, partition: parts.next()?.parse().ok()?, place })
}

/// Returns the original positions of the records that have already been resent to a topic.
async fn sent_before(client: &Client, topic: &str) -> Result<HashSet<String>> {
    let mut consumer = match client.consumer(topic, ConsumerOptions::default()).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(HashSet::new()),
        consumer => consumer?,
    };
    let mut places = HashSet::new();
    while let Some(fetched) = consumer.next().await? {
        places.extend(fetched.records().filter_map(|record| header(&record, RETRY_HEADER)).map(str::to_owned));
    }
    Ok(places)
}

/// Pipes values through `command`. A value with a schema id is passed as JSON, and re-encoded with that schema.
async fn fix(command: &str, values: &[&[u8]], schemas: &mut FetchedSchemas<'_>) -> Result<Vec<Vec<u8>>> {
    let mut decoded = Vec::new();
    for value in values {
        decoded.push(schemas.json(Some(value)).await?.and_then(Result::ok));
    }
    let shown: Vec<_> = values.iter().zip(&decoded).map(|(value, json)| json.as_deref().unwrap_or(value)).collect();
    let mut fixed = filter(command, &shown).await?;
    for ((line, value), json) in fixed.iter_mut().zip(values).zip(&decoded) {
        match json {
            Some(json) if json == line => *line = value.to_vec(),
            Some(_) if !line.is_empty() => {
                *line = schemas
                    .encode_like(value, line)
                    .map_err(|reason| Error::invalid(format!("a line of --fix does not fit its schema: {reason}")))?;
            }
            _ => {}
        }
    }
    Ok(fixed)
}

async fn filter(command: &str, values: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
    if values.iter().any(|value| value.contains(&b'\n')) {
        return Err(Error::invalid("a value has a line break, so --fix cannot be given it on a line")
            .with_help("correct what `logmill consume --meta` prints, and give that to `logmill produce --meta`"));
    }
    let failed = |cause: &dyn std::fmt::Display| Error::invalid(format!("the command of --fix has failed: {cause}"));
    let mut shell = tokio::process::Command::new("sh");
    let mut child =
        shell.args(["-c", command]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(|it| failed(&it))?;
    let (stdin, input) =
        (child.stdin.take(), values.iter().flat_map(|value| [value, &b"\n"[..]]).collect::<Vec<_>>().concat());
    // Write errors are ignored. A command that stops reading is judged by its exit status and its output.
    let feed = async move { stdin?.write_all(&input).await.ok() };
    let printed = tokio::join!(feed, child.wait_with_output()).1.map_err(|cause| failed(&cause))?;
    let lines = printed.stdout.split_inclusive(|byte| *byte == b'\n');
    let lines: Vec<_> = lines.map(|line| line.strip_suffix(b"\n").unwrap_or(line).to_vec()).collect();
    match printed.status.success() {
        false => Err(failed(&printed.status)),
        true if lines.len() == values.len() => Ok(lines),
        true => {
            let (lines, records) = (counted(lines.len() as u64, "line"), counted(values.len() as u64, "record"));
            Err(failed(&format!("it printed {lines} for {records}, and must print one for each, as `jq -c` does")))
        }
    }
}

async fn require_no_other_reader(client: &Client, job: &str, topic: &str) -> Result<()> {
    let jobs = client.jobs().await?;
    let is_other_reader = |other: &&JobInfo| other.name != job && other.input_topics.iter().any(|input| input == topic);
    let Some(other) = jobs.iter().find(is_other_reader) else { return Ok(()) };
    let problem = format!("job `{}` reads `{topic}` too, and could count those records twice", other.name);
    Err(Error::new(ErrorKind::Conflict, problem)
        .with_help("add --force if it has set them aside too, and retry only one of the jobs"))
}

fn was_raised(place: &str) -> Error {
    let problem =
        format!("{place} is late only because its partition was idle or new, so a rebuild would count it twice");
    Error::new(ErrorKind::Conflict, problem)
        .with_help("take it in with CREATE OR REPLACE … WITH (rebuild = true), or add --to or --force")
}

pub async fn run(client: &Client, output: Output, args: Args) -> Outcome {
    let job = client.job(&args.name).await?;
    if job.job_status() == Some(JobStatus::Finished) && args.to.is_none() {
        return Err(Error::invalid(format!("job `{}` has finished, and reads no more", job.name))
            .with_help("send the records to another topic with --to")
            .into());
    }
    let aside = format!("{}.{}", job.name, if args.late { "late" } else { "rejected" });
    let id = format!("logmill.retry.{}", job.name);
    // This ends the transaction of an earlier run that was cut short.
    let mut producer = client.transactional_producer(&id, TRANSACTION_TIMEOUT).await?;
    // A rebuilt version of the job has read the input again, and set the same records aside in a new topic.
    let has_one_version = client.job_history(&job.name).await?.iter().filter(|it| it.definition.is_some()).count() < 2;
    let mut earlier = HashMap::new();
    let mut consumer = client.group_consumer(&id, &[&aside], ConsumerOptions::default()).await?;
    let (mut sent, mut dropped, mut checked) = (0, 0, Vec::new());
    let mut schemas = FetchedSchemas::new(client);
    let sending = async {
        while let Some(fetched) = consumer.next().await? {
            let mut records = Vec::new();
            for (source, record) in fetched.records().filter_map(|record| Some((source(&record)?, record))) {
                if args.to.is_none() && !args.force && record.headers().any(|(name, _)| name == RAISED_HEADER) {
                    return Err(was_raised(source.place));
                }
                let destination = args.to.as_deref().unwrap_or(source.topic);
                if !has_one_version && !earlier.contains_key(destination) {
                    earlier.insert(destination.to_owned(), sent_before(client, destination).await?);
                }
                if earlier.get(destination).is_none_or(|places| !places.contains(source.place)) {
                    records.push((source, record));
                }
            }
            let values: Vec<_> = records.iter().filter_map(|(_, record)| record.value()).collect();
            let fixed = match args.fix.as_ref().filter(|_| !values.is_empty()) {
                Some(command) => fix(command, &values, &mut schemas).await?,
                None => Vec::new(),
            };
            let (mut fixed, mut count) = (fixed.iter(), 0);
            for (Source { topic, partition, place }, record) in &records {
                if args.to.is_none() && !args.force && !checked.iter().any(|known| known == topic) {
                    require_no_other_reader(client, &job.name, topic).await?;
                    checked.push((*topic).to_owned());
                }
                let value = record.value().map(|value| fixed.next().map_or(value, Vec::as_slice));
                if args.fix.is_some() && value == Some(b"") {
                    continue;
                }
                let new = value.map_or_else(NewRecord::tombstone, NewRecord::new).timestamp(record.timestamp());
                let new = record.key().into_iter().fold(new, NewRecord::key);
                let own = record.headers().filter(|(name, _)| !ADDED_HEADERS.contains(name));
                let new = own
                    .fold(new, |new, (name, value)| new.header(name, value))
                    .header(RETRY_HEADER, Some(place.as_bytes()));
                match &args.to {
                    Some(other) => producer.send(other, new).await?,
                    None => producer.send(topic, new.partition(*partition)).await?,
                }
                count += 1;
            }
            producer.commit_with(&mut consumer).await?;
            (sent, dropped) = (sent + count, dropped + records.len() as u64 - count);
        }
        Ok::<_, Error>(())
    };
    if let Err(error) = sending.await {
        if !error.is_retriable() {
            let _ = (producer.abort().await, consumer.leave().await);
        }
        return Err(error.context(format!("after {} had been sent", counted(sent, "record"))).into());
    }
    consumer.leave().await?;
    output.result(&json!({ "job": job.name, "sent": sent, "dropped": dropped }), || {
        note(format_args!("sent {} of `{aside}` again, and dropped {dropped}", counted(sent, "record")));
        Ok(())
    })
}

//! The `logmill job` commands that change a job's shape, or look into its past.

use std::collections::BTreeMap;

use logmill_catalog::operation::describe_offsets;
use logmill_client::{Client, Error, JobEvent, RecordCounts, Result, Verification};
use logmill_types::time::{Clock, Millis, SystemClock, format_time};
use logmill_types::units::{counted, parse_time};
use serde_json::json;

use crate::failure::{Failure, Outcome};
use crate::output::{Output, Progress, harmless, note, or_dash, print, print_fields};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Spread a job's keys and state among more or fewer owners
    Rescale {
        name: String,
        /// How many owners
        #[arg(long, value_name = "N")]
        parallelism: u32,
    },
    /// Save a job's definition, positions, state and rows
    Savepoint {
        name: String,
        /// A folder that every node sees, or s3://BUCKET/PATH
        #[arg(long, value_name = "URL", value_parser = absolute)]
        to: String,
    },
    /// Create a job from a savepoint, or put the savepoint in the job's place
    Restore {
        name: String,
        /// The savepoint's folder
        #[arg(long, value_name = "URL", value_parser = absolute)]
        from: String,
        /// How many owners its keys have [default: as it was saved]
        #[arg(long, value_name = "N")]
        parallelism: Option<u32>,
    },
    /// Give up the replacement, swap, rescale, savepoint or restore that is under way
    Cancel { name: String },
    /// Show each definition and change of a job: who made it, when, and at which offsets
    History { name: String },
    /// Recompute a view in batch, and print each row that differs. The exit code is then 3
    Verify {
        name: String,
        /// Only rows from this time on (RFC 3339, or such as -2h)
        #[arg(long, value_name = "TIME", value_parser = time, allow_hyphen_values = true)]
        from: Option<Millis>,
        /// Only rows before this time
        #[arg(long, value_name = "TIME", value_parser = time, allow_hyphen_values = true)]
        until: Option<Millis>,
    },
}

fn time(text: &str) -> Result<Millis> {
    parse_time(text, SystemClock.now())
}

/// Makes a local path absolute, because the node has a different working directory.
pub fn absolute(url: &str) -> Result<String> {
    if url.contains("://") {
        return Ok(url.to_owned());
    }
    let path = std::path::absolute(url).map_err(|cause| Error::invalid(cause.to_string()))?;
    // The nodes reject `..`, so the part of the path that exists is resolved here.
    let resolved =
        path.ancestors().find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)));
    Ok(resolved.unwrap_or(path).components().as_path().to_string_lossy().into_owned())
}

pub async fn run(client: &Client, output: Output, command: Command) -> Outcome {
    let mut progress = Progress::start();
    let show = |text: &str| progress.show(|| text.to_owned());
    let report = match command {
        Command::Rescale { name, parallelism } => client.rescale_job(&name, parallelism, show).await?,
        Command::Savepoint { name, to } => client.save_job(&name, &to, show).await?,
        Command::Restore { name, from, parallelism } => client.restore_job(&name, &from, parallelism, show).await?,
        Command::Cancel { name } => {
            client.cancel_job_operation(&name).await.map(|()| format!("cancelled the operation on job `{name}`"))?
        }
        Command::History { name } => return history(output, &client.job_history(&name).await?),
        Command::Verify { from: Some(from), until: Some(until), .. } if from >= until => {
            return Err(Failure::new("--from is not before --until, so no row would be compared".to_owned()));
        }
        Command::Verify { name, from, until } => {
            return verdict(output, &name, client.verify_job(&name, from, until).await?);
        }
    };
    drop(progress);
    note(harmless(&report));
    Ok(())
}

fn offsets(offsets: &BTreeMap<String, Vec<u64>>) -> String {
    describe_offsets(&Vec::from_iter(offsets.clone()))
}

fn history(output: Output, events: &[JobEvent]) -> Outcome {
    events.iter().enumerate().try_for_each(|(at, event)| {
        output.result(event, || {
            let definition = event.definition.as_ref().map(|text| text.replace('\r', "").replace('\t', "    "));
            let fields = [
                ("time", or_dash(event.time.map(format_time))),
                ("author", or_dash(event.author.as_ref().filter(|author| !author.is_empty()))),
                ("action", event.action.clone()),
                ("offsets", offsets(&event.offsets)),
            ];
            if at > 0 {
                print("")?;
            }
            print_fields(fields.into_iter().chain(definition.map(|text| ("definition", text))))
        })
    })
}

fn verdict(output: Output, name: &str, found: Verification) -> Outcome {
    let mut rows = [("missing", &found.missing), ("unexpected", &found.unexpected)]
        .into_iter()
        .flat_map(|(kind, rows)| rows.iter().map(move |row| (kind, row)));
    let printed = rows.try_for_each(|(kind, row)| match output.is_json() {
        true => print(format_args!(r#"{{"difference":{},"row":{row}}}"#, json!(kind))),
        false => print(format_args!("{kind:10} {}", harmless(row))),
    });
    found.notes.iter().for_each(|text| note(harmless(text)));
    let (matched, at) = (counted(found.matched, "row"), offsets(&found.offsets));
    let RecordCounts { late, rejected, errors, .. } = found.records;
    let left_out =
        [(late, "late record"), (rejected, "rejected record"), (errors, "failed row"), (found.unread, "unread record")];
    let left_out: Vec<_> =
        left_out.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count, noun)).collect();
    let apart = if left_out.is_empty() { String::new() } else { format!(", apart from {}", left_out.join(" and ")) };
    if found.missing.is_empty() && found.unexpected.is_empty() {
        note(format_args!("`{name}` is right{apart}: {matched} checked, over {at}"));
        return Ok(());
    }
    let (missing, unexpected) = (found.missing.len(), found.unexpected.len());
    note(format_args!(
        "`{name}` differs{apart}: {missing} missing, {unexpected} unexpected and {matched} right, over {at}"
    ));
    // The exit code reports the difference even if stdout was closed.
    Err(printed.err().filter(|failure| !matches!(failure, Failure::ClosedPipe)).unwrap_or(Failure::Differs))
}

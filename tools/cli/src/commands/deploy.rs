//! `logmill job create` and `logmill job replace`.

use std::io::Read;
use std::path::{Path, PathBuf};

use logmill_client::{Client, Error, FunctionJob, Result};
use logmill_types::limits::MAX_MODULE_BYTES;

use crate::failure::Outcome;
use crate::output::{harmless, note};

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("code").required(true))]
pub struct Args {
    name: String,
    /// The processor, as a Wasm module
    #[arg(long, value_name = "FILE", group = "code")]
    wasm: Option<PathBuf>,
    /// A processor that the nodes have built in
    #[arg(long, value_name = "PROCESSOR", group = "code")]
    native: Option<String>,
    /// The topic of a side output [default: JOB.NAME]
    #[arg(long, value_name = "NAME=TOPIC", value_parser = pair)]
    side_output: Vec<(String, String)>,
    /// A setting for the processor
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    config: Vec<(String, String)>,
    /// start, on_error, idle_timeout, idle_advance, max_future, cpu_budget or memory_budget
    #[arg(long, value_name = "OPTION=VALUE", value_parser = pair)]
    with: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct Topics {
    /// One for each of the processor's inputs, in their order, or as INPUT=TOPIC
    #[arg(long, value_name = "TOPIC", required = true)]
    from_topic: Vec<String>,
    /// It is created if it is missing
    #[arg(long, value_name = "TOPIC")]
    to_topic: String,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write NAME=VALUE")
}

/// Reads a Wasm module. If the file is too large, this reads only enough of it to detect that.
pub fn read_module(path: &Path) -> Result<Vec<u8>> {
    let mut module = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MAX_MODULE_BYTES as u64 + 1).read_to_end(&mut module));
    read.map(|_| module).map_err(|cause| Error::invalid(format!("cannot read {}: {cause}", path.display())))
}

/// Creates a job, or replaces the existing job if `topics` is `None`.
pub async fn run(client: &Client, args: Args, topics: Option<Topics>) -> Outcome {
    let mut job = match &args.wasm {
        Some(path) => FunctionJob::wasm(&path.file_name().unwrap_or_default().to_string_lossy(), read_module(path)?),
        None => FunctionJob::native(&args.native.unwrap_or_default()),
    };
    job = args.side_output.iter().fold(job, |job, (name, topic)| job.side_output(name, topic));
    job = args.config.iter().fold(job, |job, (name, value)| job.config(name, value));
    job = args.with.iter().fold(job, |job, (name, value)| job.option(name, value));
    let report = match topics {
        Some(Topics { from_topic, to_topic }) => {
            let job = from_topic.iter().fold(job, |job, topic| job.from_topic(topic));
            client.create_job(&args.name, job.to_topic(&to_topic)).await?
        }
        None => client.replace_job(&args.name, job).await?,
    };
    note(harmless(&report));
    Ok(())
}

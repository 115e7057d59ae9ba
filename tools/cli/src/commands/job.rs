//! The `logmill job` command.

use std::ffi::{OsStr, OsString};

use logmill_client::{Client, JobInfo, RecordCounts, TaskInfo, Upstream};
use logmill_types::jobs::{JobStatus, WaitReason};
use logmill_types::time::format_time;
use logmill_types::units::{counted, excerpt, format_duration, format_size};

use super::{deploy, operate, retry};
use crate::failure::Outcome;
use crate::output::{Output, Progress, harmless, note, or_dash, print, print_fields};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run your own processor over some topics
    Create {
        #[command(flatten)]
        job: deploy::Args,
        #[command(flatten)]
        topics: deploy::Topics,
    },
    /// Give a job another processor or other settings, and keep its position and state
    Replace(deploy::Args),
    /// Print what a processor has stored for a key, or without one its broadcast state
    State { name: String, key: Option<OsString> },
    /// List the jobs and views
    List,
    /// Show what a job has done, and what its next output waits for
    Show { name: String },
    /// Wait until the input that is there now is processed, and its output is readable
    Wait { name: String },
    /// Wait likewise, then close every window and end the job. It is refused if a job that feeds it has not finished
    Finish {
        name: String,
        /// End the jobs that feed it too
        #[arg(long)]
        cascade: bool,
        /// Leave the jobs that feed it running
        #[arg(long, conflicts_with = "cascade")]
        alone: bool,
    },
    /// Stop a job where it is
    Pause { name: String },
    /// Let a paused or failed job go on
    Resume {
        name: String,
        /// Reject the record that the job failed at
        #[arg(long)]
        skip: bool,
    },
    /// Send the records that a job has rejected, or its late ones, through again, each once
    Retry(retry::Args),
    #[command(flatten)]
    Operate(operate::Command),
    /// Delete a job with its state. A view's topic goes with it
    Delete { name: String },
}

pub async fn run(client: &Client, output: Output, command: Command) -> Outcome {
    let (changed, done, name) = match command {
        Command::Create { job, topics } => return deploy::run(client, job, Some(topics)).await,
        Command::Replace(job) => return deploy::run(client, job, None).await,
        Command::State { name, key } => {
            return print(client.job_state(&name, key.as_deref().map(OsStr::as_encoded_bytes)).await?);
        }
        Command::List => return list(output, &client.jobs().await?),
        Command::Show { name } => return show(output, &client.job(&name).await?),
        Command::Wait { name } => return wait(client, output, &name, None).await,
        Command::Finish { name, cascade, alone } => {
            let chosen = cascade.then_some(Upstream::Finish).or(alone.then_some(Upstream::Leave));
            return wait(client, output, &name, Some(chosen.unwrap_or_default())).await;
        }
        Command::Retry(args) => return retry::run(client, output, args).await,
        Command::Operate(command) => return operate::run(client, output, command).await,
        Command::Pause { name } => (client.pause_job(&name).await, "paused", name),
        Command::Resume { name, skip: false } => (client.resume_job(&name).await, "resumed", name),
        Command::Resume { name, skip: true } => (client.skip_and_resume_job(&name).await, "resumed", name),
        Command::Delete { name } => (client.delete_job(&name).await, "deleted", name),
    };
    changed?;
    let is_unchanged =
        |status: JobStatus| status == JobStatus::Finished || status == JobStatus::Failed && done == "paused";
    match client.job(&name).await {
        Ok(job) if job.job_status().is_some_and(is_unchanged) => {
            note(format_args!("job `{name}` has {}, so nothing changes", job.status));
        }
        _ => note(format_args!("{done} job `{name}`")),
    }
    Ok(())
}

fn list(output: Output, jobs: &[JobInfo]) -> Outcome {
    let header = ["name", "status", "waiting_on", "lag", "read", "late", "rejected", "written"];
    output.list(jobs, header, |job| {
        let RecordCounts { read, late, rejected, written, .. } = job.records;
        let [lag, read, late, rejected, written] = [job.lag, read, late, rejected, written].map(|n| n.to_string());
        [job.name.clone(), job.status.clone(), or_dash(job.waiting_on.as_ref()), lag, read, late, rejected, written]
    })
}

fn describe_counts(counts: RecordCounts) -> String {
    let RecordCounts { read, processed, late, rejected, written, errors, .. } = counts;
    format!("read {read}, processed {processed}, late {late}, rejected {rejected}, written {written}, errors {errors}")
}

fn describe_task(TaskInfo { shard, read, written, state_bytes, .. }: &TaskInfo) -> String {
    format!("shard {shard}: read {read}, written {written}, state {}", format_size(*state_bytes))
}

fn describe_catch_up(job: &JobInfo) -> String {
    match job.catch_up_seconds {
        _ if job.lag == 0 => "it has caught up".to_owned(),
        Some(seconds) => format!("in about {}", format_duration(seconds as i64 * 1000)),
        None => "it is not gaining on its input".to_owned(),
    }
}

fn show(output: Output, job: &JobInfo) -> Outcome {
    output.result(job, || {
        let settings: Vec<_> = job.settings.iter().map(|(name, value)| format!("{name} = {value}")).collect();
        let fields = [
            ("name", job.name.clone()),
            ("status", job.status.clone()),
            ("lag", job.lag.to_string()),
            ("rate", format!("reads {} a second, while {} arrive", job.read_rate, job.arrival_rate)),
            ("catch_up", describe_catch_up(job)),
            ("watermark", or_dash(job.watermark.map(format_time))),
            ("waiting_on", or_dash(job.waiting_on.as_ref())),
            ("held_back_by", or_dash(job.held_back_by.as_ref())),
            ("state", format_size(job.state_bytes)),
            ("records", describe_counts(job.records)),
            ("operation", or_dash(job.operation.as_ref())),
            ("parallelism", job.parallelism.to_string()),
            ("skew", format!("the busiest task has {}% of an even share", job.skew_percent)),
            ("tasks", job.tasks.iter().map(describe_task).collect::<Vec<_>>().join("\n")),
            ("last_rejected", or_dash(job.last_rejected.as_ref())),
            ("error", or_dash(job.error.as_ref())),
            ("output_topic", job.output_topic.clone()),
            ("settings", settings.join("\n")),
            ("definition", job.definition.replace('\r', "").replace('\t', "    ")),
        ];
        let metrics: Vec<_> = job.metrics.iter().map(|(name, total)| format!("{name} = {total}")).collect();
        print_fields(fields.into_iter().chain((!metrics.is_empty()).then(|| ("metrics", metrics.join("\n")))))?;
        if !job.operators.is_empty() {
            print("")?;
            output.list(&job.operators, ["operator", "rows", "cpu_ms", "state"], |it| {
                let millis = format!("{:.1}", it.cpu_micros as f64 / 1e3);
                [excerpt(&it.name), it.rows.to_string(), millis, format_size(it.state_bytes)]
            })?;
        }
        print(format_args!("\n{}", job.explanation))?;
        job.warnings.iter().try_for_each(|warning| print(format_args!("warning: {}", harmless(warning))))
    })
}

async fn wait(client: &Client, output: Output, name: &str, finish: Option<Upstream>) -> Outcome {
    let mut progress = Progress::start();
    let report = |job: &JobInfo| {
        progress.show(|| format!("`{}` has read {}, with {} to go", job.name, job.records.read, job.lag))
    };
    let jobs = match finish {
        Some(upstream) => client.finish_job_with(name, upstream, report).await?,
        None => client.wait_for_job(name, report).await?,
    };
    drop(progress);
    for job in &jobs {
        let name = &job.name;
        let warn = |count: u64, noun: &str, what: &str, topic: &str| {
            if count > 0 {
                let count = counted(count, noun);
                note(format_args!("warning: `{name}` has {count} {what}: see `logmill consume {name}.{topic} --meta`"));
            }
        };
        warn(job.records.late, "record", "that came late", "late");
        warn(job.records.rejected, "record", "rejected", "rejected");
        warn(job.records.errors, "result row", "that could not be computed", "rejected");
        job.last_rejected.iter().for_each(|last| note(format_args!("the last rejected was {}", harmless(last))));
        job.warnings.iter().for_each(|warning| note(format_args!("warning: {}", harmless(warning))));
    }
    let Some(job) = jobs.last() else { return Ok(()) };
    output.result(job, || {
        let state = if job.job_status() == Some(JobStatus::Finished) { "has finished" } else { "is up to date" };
        note(format_args!("`{}` {state}: {}", job.name, describe_counts(job.records)));
        if job.wait_reason() == Some(WaitReason::Watermark) {
            note(&job.explanation);
        }
        Ok(())
    })
}

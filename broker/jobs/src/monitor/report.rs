//! `job show`: a job's counts, and the answer to "why is there no output?".

use std::sync::Arc;

use futures::future::join_all;
use logmill_catalog::history::Event;
use logmill_catalog::operation::topic_offsets;
use logmill_catalog::{Catalog, Job, JobState};
use logmill_cluster::RpcService;
use logmill_engine::host::Pressure;
use logmill_types::admin::{JobEvent, JobHistory, JobInfo, RecordCounts, Setting, TaskInfo};
use logmill_types::jobs::{EngineKind, JobStatus, WaitReason};
use logmill_types::step::{Counts, TaskSummary};
use logmill_types::time::{END, Millis, UNTIMED, format_time, is_time};
use logmill_types::units::counted;
use logmill_types::{Error, Result, ShardId};

use super::{DescribeTask, Input, Tasks, has_finished, inputs, total};
use crate::JobMonitor;

impl JobMonitor {
    /// Returns a catalog for job reports, which must also work without a quorum. It then falls back to the local copy,
    /// if that satisfies `has_subject`. Just after a start the copy may be very old, so the caller has to retry.
    pub async fn catalog_for_report(&self, has_subject: impl Fn(&Catalog) -> bool) -> Result<Arc<Catalog>> {
        let own =
            || Some(self.cluster.catalog()).filter(|catalog| has_subject(catalog) && !self.cluster.has_just_started());
        match own().filter(|_| self.require_leader(ShardId::CATALOG).is_err()) {
            Some(own) => Ok(own),
            None => self.cluster.fresh_catalog().await.or_else(|error| own().ok_or(error)),
        }
    }

    pub async fn job_history(&self, name: &str) -> Result<JobHistory> {
        let catalog = self.catalog_for_report(|catalog| catalog.job(name).is_ok()).await?;
        let job = catalog.job(name)?;
        let events = job.history.iter().cloned().map(|Event { signature, action, definition, offsets }| {
            let (time, author) = signature.map(|signature| (signature.time, signature.author)).unzip();
            let (author, offsets) = (author.filter(|author| !author.is_empty()), topic_offsets(offsets));
            let definition = definition.map(|definition| self.redact(job, &definition));
            JobEvent { time, author, action: action.into(), definition, offsets }
        });
        Ok(JobHistory { events: events.collect() })
    }

    fn require_leader(&self, shard: ShardId) -> Result<()> {
        let leader = self.cluster.view().leader(shard);
        leader.map(drop).ok_or_else(|| self.cluster.not_led_here(shard))
    }

    /// Returns the timestamp of the oldest record that the job has yet to read.
    pub async fn oldest_unread(&self, catalog: &Catalog, job: &Job) -> Result<Option<Millis>> {
        let mut times = Vec::new();
        for Input { partition, progress, end, .. } in inputs(catalog, job, &self.tasks(catalog, job).await?)? {
            if progress.position < end {
                let batches = self.reader.read(partition, progress.position, 1).await?;
                let mut records = batches.iter().flat_map(|stored| stored.batch.records()).flatten();
                times.extend(records.find(|record| record.offset >= progress.position).map(|record| record.timestamp));
            }
        }
        Ok(times.into_iter().min())
    }

    /// Reports on a job. A task whose shard has no leader is reported as this node last saw it.
    pub async fn job_info(&self, catalog: &Catalog, job: &Job) -> Result<JobInfo> {
        let ask = |shard| async move {
            let rpc = DescribeTask::new(catalog, job, shard);
            let answer = async { self.require_leader(shard).map(|()| self.ask(shard, rpc.clone()))?.await }.await;
            let own = || self.cluster.group(shard).ok()?.shard();
            match answer {
                Ok(task) => ((shard, task), rpc.destinations.iter().find_map(|to| self.require_leader(*to).err())),
                Err(error) => ((shard, rpc.look_at(self, own().as_deref())), Some(error)),
            }
        };
        let answers = join_all(job.task_shards().into_iter().map(ask).collect::<Vec<_>>()).await;
        let (tasks, outages): (Tasks, Vec<_>) = answers.into_iter().unzip();
        let outage = outages.into_iter().flatten().next();
        if outage.is_some() {
            return self.describe_job(catalog, job, &tasks, outage, None);
        }
        let (metrics, trouble) = (self.job_metrics(job).await.unwrap_or_default(), self.visit_sink(job, false).await);
        let warnings =
            self.rebuild_warning(job).into_iter().chain(self.silence_warning(catalog, job, &tasks)).collect();
        Ok(JobInfo { metrics, warnings, ..self.describe_job(catalog, job, &tasks, None, trouble)? })
    }

    fn redact(&self, job: &Job, text: &str) -> String {
        self.engines.get(&job.program).map_or_else(|_| text.to_owned(), |engine| engine.redact(text))
    }

    pub(super) fn describe_job(
        &self,
        catalog: &Catalog,
        job: &Job,
        tasks: &Tasks,
        outage: Option<Error>,
        trouble: Option<String>,
    ) -> Result<JobInfo> {
        let mut info = describe(catalog, job, tasks, outage, trouble)?;
        let values = info.settings.iter_mut().map(|setting| &mut setting.value);
        values.chain([&mut info.definition]).for_each(|text| *text = self.redact(job, text));
        Ok(info)
    }
}

/// `outage` is why a shard that the job needs does not answer, and `trouble` why a sink's destination does not.
fn describe(
    catalog: &Catalog,
    job: &Job,
    tasks: &Tasks,
    outage: Option<Error>,
    trouble: Option<String>,
) -> Result<JobInfo> {
    let inputs = inputs(catalog, job, tasks)?;
    let slowest = inputs.iter().min_by_key(|input| (input.progress.watermark(), input.progress.quiet));
    let watermark = slowest.map(|input| input.progress.watermark());
    let total = total(tasks);
    let Counts { read, processed, late, rejected, written, errors } = total.counts;
    let records = RecordCounts { read, processed, late, rejected, written, errors };
    let operation = catalog.operation_on(&job.name).map(|operation| operation.describe());
    let settings = job.program.settings.iter().cloned().map(|(name, value)| Setting { name, value });
    let each = tasks.iter().map(|(shard, task)| {
        let TaskSummary { counts, state_bytes, .. } = task.progress.summary;
        TaskInfo { shard: shard.0, read: counts.read, written: counts.written, state_bytes }
    });
    let each: Vec<_> = each.collect();
    let mut info = JobInfo {
        skew_percent: skew_percent(&each),
        tasks: each,
        name: job.name.clone(),
        lag: inputs.iter().map(|input| input.end.saturating_sub(input.progress.position)).sum(),
        watermark: watermark.filter(|watermark| is_time(*watermark)),
        state_bytes: total.state_bytes,
        parallelism: job.owners.len() as u32,
        operation: operation.clone(),
        records: Some(records),
        last_rejected: total.last_rejected.map(|(_, why)| why),
        settings: settings.collect(),
        definition: job.program.source.clone(),
        output_topic: if job.is_sink() { String::new() } else { job.output_topic.clone() },
        input_topics: job.inputs.iter().map(|input| input.topic.clone()).collect(),
        ..Default::default()
    };

    let name = &job.name;
    let (status, activity) = match &job.state {
        _ if has_finished(tasks) => (JobStatus::Finished, "It has finished, and reads no more input.".to_owned()),
        JobState::Paused => (JobStatus::Paused, format!("It is paused. `logmill job resume {name}` lets it go on.")),
        JobState::Failed(failure) => {
            info.error = Some(failure.reason.clone());
            let how =
                if failure.culprit.is_some() { " --skip` rejects that record and goes on" } else { "` tries again" };
            (JobStatus::Failed, format!("It has failed. `logmill job resume {name}{how}."))
        }
        JobState::Running => {
            let holder = slowest.filter(|_| job.program.follows_watermark && watermark != Some(END));
            let next_output_at = total.next_output_at;
            let pressure = tasks.values().map(|task| task.pressure).max().unwrap_or(Pressure::None);
            let (waiting_on, activity) = match (pressure, next_output_at.zip(holder)) {
                _ if let Some(outage) = outage => (
                    WaitReason::Quorum,
                    format!("It waits, and these counts may be old, because {}.", outage.message()),
                ),
                _ if let Some(operation) = operation.filter(|_| job.hold.is_some()) => {
                    (WaitReason::Operation, format!("It is held, because {operation}."))
                }
                _ if job.hold.is_some() => {
                    (WaitReason::Operation, "It is held until its import is complete.".to_owned())
                }
                _ if let Some(trouble) = trouble => {
                    (WaitReason::Sink, format!("It waits for its destination, and tries again by itself: {trouble}."))
                }
                (Pressure::Disk, _) => {
                    (WaitReason::Disk, "A disk is nearly full. It goes on when there is space.".to_owned())
                }
                (Pressure::Outbox, _) => {
                    (WaitReason::Backpressure, "Its output is waiting for another shard.".to_owned())
                }
                (Pressure::Edge, _) => (WaitReason::Backpressure, "One of its tasks is behind the others.".to_owned()),
                _ if info.lag > 0 => {
                    (WaitReason::Input, format!("It is working through {}.", counted(info.lag, "record")))
                }
                _ if next_output_at.is_some_and(|due| !is_time(due)) => {
                    (WaitReason::Input, "It is working through the rows that its input has given.".to_owned())
                }
                (_, Some((due, holder))) => (WaitReason::Watermark, explain_watermark(job, due, holder, &inputs)),
                _ => (WaitReason::Input, "It has read all of its input, and is waiting for more.".to_owned()),
            };
            info.held_back_by = holder.map(|input| input.name.clone());
            info.waiting_on = Some(waiting_on.to_string());
            (JobStatus::Running, activity)
        }
    };
    let holds_output = total.next_output_at.is_some();
    info.status = status.to_string();
    info.explanation =
        std::iter::once(activity).chain(explain_counts(job, &records, holds_output)).collect::<Vec<_>>().join(" ");
    Ok(info)
}

fn skew_percent(tasks: &[TaskInfo]) -> u32 {
    let of = |measure: fn(&TaskInfo) -> u64| {
        let (most, total) = (tasks.iter().map(measure).max()?, tasks.iter().map(measure).sum::<u64>());
        (u128::from(most) * 100 * tasks.len() as u128).checked_div(total.into())
    };
    let skews = [of(|task| task.read), of(|task| task.written), of(|task| task.state_bytes)];
    skews.into_iter().flatten().max().unwrap_or(100) as u32
}

fn is_sql(job: &Job) -> bool {
    job.program.engine == EngineKind::Sql
}

fn explain_watermark(job: &Job, due: Millis, holder: &Input, inputs: &[Input]) -> String {
    let output = if is_sql(job) { "window is written" } else { "timer fires" };
    let position = match holder.progress.watermark() {
        watermark if is_time(watermark) => format!("is at {}", format_time(watermark)),
        _ => "has had no record with an event time".to_owned(),
    };
    let mut watermarks =
        inputs.iter().map(|input| input.progress.watermark()).filter(|watermark| *watermark != UNTIMED);
    let is_furthest = watermarks.all(|watermark| watermark <= holder.progress.watermark());
    let remedy = if is_furthest { "Later events" } else { "Later events there, its `idle_timeout`," };
    let (due, input) = (format_time(due), &holder.name);
    format!(
        "Its next {output} when the watermark reaches {due}, and {input} {position}. \
         {remedy} or `logmill job finish` will move it."
    )
}

fn explain_counts(job: &Job, records: &RecordCounts, holds_output: bool) -> Vec<String> {
    let mut notes = Vec::new();
    let mut note = |count: u64, noun: &str, what: &str, topic: String| {
        if count > 0 {
            notes.push(format!("{} {what}: see topic `{topic}`.", counted(count, noun)));
        }
    };
    note(records.rejected, "record", "could not be used", job.rejected_topic());
    note(records.errors, "result row", "could not be computed", job.rejected_topic());
    note(records.late, "record", "came too late", job.late_topic());
    if is_sql(job) && records.processed > 0 && records.written == 0 && records.errors == 0 && !holds_output {
        notes.push("No row has passed its WHERE, its HAVING and its `start` option yet.".to_owned());
    }
    notes
}

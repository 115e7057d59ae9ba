//! Serves `/metrics`. Metrics of jobs, groups and topics are cluster-wide on every node. The rest are node-local.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use logmill_catalog::{Catalog, Job};
use logmill_log::latency;
use logmill_service::{RequestContext, Service};
use logmill_types::access::Action;
use logmill_types::admin::JobInfo;
use logmill_types::jobs::{JobStatus, WaitReason};
use logmill_types::memory::allocation_count;
use logmill_types::time::Millis;
use logmill_types::{Error, Result, ShardId};
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, getrlimit};
use tokio::time::{Instant, timeout_at};

use crate::certificates::Certificates;

/// Metrics that take longer, as on a shard without a quorum, are omitted well before Prometheus times out.
const TIMEOUT: Duration = Duration::from_secs(4);

const AT_ONCE: usize = 16;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

/// The metrics of one scrape.
#[derive(Default)]
struct MetricSet {
    registry: Registry,
    gauges: BTreeMap<&'static str, Family<Labels, Gauge<f64, AtomicU64>>>,
    counters: BTreeMap<&'static str, Family<Labels, Counter<f64, AtomicU64>>>,
}

/// Escapes label values. The encoder does not, and a group's name can be any text.
fn escaped(labels: &[(&'static str, &str)]) -> Labels {
    let escape = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('\0', "");
    labels.iter().map(|(name, value)| (*name, escape(value))).collect()
}

impl MetricSet {
    fn gauge(&mut self, name: &'static str, help: &str, labels: &[(&'static str, &str)], value: f64) {
        let family = self.gauges.entry(name).or_insert_with(|| {
            let family = Family::default();
            self.registry.register(name, help, family.clone());
            family
        });
        family.get_or_create(&escaped(labels)).set(value);
    }

    /// Adds a counter. The encoder appends `_total` to its name.
    fn counter(&mut self, name: &'static str, help: &str, labels: &[(&'static str, &str)], value: f64) {
        let family = self.counters.entry(name).or_insert_with(|| {
            let family = Family::default();
            self.registry.register(name, help, family.clone());
            family
        });
        family.get_or_create(&escaped(labels)).inc_by(value);
    }

    fn job(&mut self, info: &JobInfo, oldest_unread: Option<Option<Millis>>, now: Millis) {
        let (job, age) =
            (("job_name", info.name.as_str()), |time: Millis| now.saturating_sub(time).max(0) as f64 / 1e3);
        for status in JobStatus::ALL.iter().map(|status| status.name()) {
            let is_so = f64::from(info.status == status);
            self.gauge("logmill_job_status", "1 for the job's status", &[job, ("status", status)], is_so);
        }
        if let Some(on) = &info.waiting_on {
            self.gauge("logmill_job_waiting", "What a running job waits on", &[job, ("on", on)], 1.0);
        }
        // Without a quorum, the counts may come from a lagging replica and appear to go backwards.
        if info.wait_reason() == Some(WaitReason::Quorum) {
            return;
        }
        self.gauge("logmill_job_lag_records", "Input records not yet read", &[job], info.lag as f64);
        if let Some(oldest) = oldest_unread {
            self.gauge("logmill_job_lag_seconds", "Age of the oldest unread record", &[job], oldest.map_or(0.0, age));
        }
        self.gauge("logmill_job_state_bytes", "Size of the job's state", &[job], info.state_bytes as f64);
        if let Some(watermark) = info.watermark {
            let help = "How far the watermark is behind the clock";
            self.gauge("logmill_job_watermark_delay_seconds", help, &[job], age(watermark));
        }
        let it = info.records.unwrap_or_default();
        let outcomes = ["read", "processed", "late", "rejected", "written", "errors"];
        let counts = [it.read, it.processed, it.late, it.rejected, it.written, it.errors];
        for (outcome, count) in outcomes.into_iter().zip(counts) {
            let help = "Records, by what became of them";
            self.counter("logmill_job_records", help, &[job, ("outcome", outcome)], count as f64);
        }
    }

    fn costs(&mut self, service: &Service, catalog: &Catalog) {
        for job in catalog.jobs.values() {
            let (usage, job) = (service.jobs.runner.usage(job.id), [("job_name", job.name.as_str())]);
            let (seconds, read, written) =
                (usage.cpu_nanos.get() as f64 / 1e9, usage.read_bytes.get(), usage.written_bytes.get());
            self.counter("logmill_job_cpu_seconds", "CPU time of the job's tasks on this node", &job, seconds);
            self.counter("logmill_job_read_bytes", "Input that its tasks on this node have read", &job, read as f64);
            let help = "Steps that its tasks on this node have proposed";
            self.counter("logmill_job_written_bytes", help, &job, written as f64);
        }
    }

    fn cluster(&mut self, service: &Service) {
        let (cluster, info) = (&service.cluster, service.cluster.info());
        for node in &info.nodes {
            let help = "Whether this node hears from that one";
            self.gauge("logmill_node_up", help, &[("node", &node.id.to_string())], node.up.into());
        }
        self.gauge("logmill_cluster_problems", "Lines of `logmill cluster health`", &[], info.problems.len() as f64);
        for group in cluster.groups_and_catalog() {
            let shard = if group.id() == ShardId::CATALOG { "catalog".to_owned() } else { group.id().0.to_string() };
            let (has_leader, shard) = (cluster.view().leader(group.id()).is_some(), ("shard", shard.as_str()));
            self.gauge("logmill_shard_has_leader", "Whether this node knows a leader", &[shard], has_leader.into());
            for (node, lag) in group.leadership().iter().flat_map(|leadership| leadership.replica_lags()) {
                let help = "Entries that a replica lacks, of a shard that this node leads";
                self.gauge("logmill_replica_lag_entries", help, &[shard, ("replica", &node.to_string())], lag as f64);
            }
        }
    }

    fn node(&mut self, service: &Service, certificates: Option<&Certificates>) {
        self.registry.register("logmill_commit_seconds", "From a proposal to its effect", latency::COMMITS.clone());
        self.registry.register("logmill_fsync_seconds", "Syncs of the log and its segments", latency::SYNCS.clone());
        if let Ok(bytes) = service.cluster.available_disk_bytes() {
            self.gauge("logmill_disk_available_bytes", "Free space for the data directory", &[], bytes as f64);
        }
        for (purpose, bytes) in service.cluster.env().memory.usage() {
            let help = "What the node's pool of memory is used for";
            self.gauge("logmill_memory_bytes", help, &[("use", purpose)], bytes as f64);
        }
        self.counter("logmill_allocations", "Heap allocations, apart from RocksDB's", &[], allocation_count() as f64);
        let all = service.authorizer.refusals();
        for (kind, count) in [("login", &all.logins), ("permission", &all.permissions), ("quota", &all.quotas)] {
            let count = count.load(Ordering::Relaxed) as f64;
            self.counter("logmill_refusals", "Requests that were refused or held back", &[("kind", kind)], count);
        }
        if let Some(at) = certificates.map(|certificates| certificates.current().expires_at as f64) {
            self.gauge("logmill_certificate_expiry_timestamp_seconds", "When the node's certificate ends", &[], at);
        }
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let resident =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
        let process: [(_, _, Option<f64>); 3] = [
            ("process_resident_memory_bytes", "Resident memory", resident.map(|kib: f64| kib * 1024.0)),
            ("process_open_fds", "Open files", std::fs::read_dir("/proc/self/fd").ok().map(|all| all.count() as f64)),
            ("process_max_fds", "Limit on open files", getrlimit(Resource::Nofile).current.map(|most| most as f64)),
        ];
        for (name, help, value) in process {
            value.into_iter().for_each(|value| self.gauge(name, help, &[], value));
        }
    }
}

/// Runs the requests, and returns the results of those that succeed before the deadline.
async fn gather<T>(deadline: Instant, calls: Vec<impl Future<Output = Result<T>>>) -> Vec<T> {
    let answers = stream::iter(calls).buffer_unordered(AT_ONCE).take_until(tokio::time::sleep_until(deadline));
    answers.collect::<Vec<_>>().await.into_iter().flatten().collect()
}

async fn job_figures(service: &Service, catalog: &Catalog, job: &Job) -> Result<(JobInfo, Option<Option<Millis>>)> {
    let info = service.jobs.monitor.job_info(catalog, job).await?;
    if info.lag == 0 {
        return Ok((info, Some(None)));
    }
    let oldest = tokio::time::timeout(TIMEOUT / 4, service.jobs.monitor.oldest_unread(catalog, job)).await;
    Ok((info, oldest.ok().and_then(Result::ok)))
}

pub(super) async fn scrape(context: &RequestContext, certificates: Option<&Certificates>) -> Result<Response> {
    context.require_on_cluster(Action::Describe)?;
    let (service, deadline) = (&context.service, Instant::now() + TIMEOUT);
    let (catalog, mut metrics) = (service.cluster.catalog(), MetricSet::default());
    let jobs: Vec<_> = catalog.jobs.values().map(|job| job_figures(service, &catalog, job)).collect();
    let topics: Vec<_> =
        catalog.topics.values().map(|topic| service.topics.fetcher.topic_info(&catalog, topic)).collect();
    let groups = async {
        let coordinator = &service.topics.groups;
        let names =
            timeout_at(deadline, coordinator.groups(service.cluster.all_shards())).await.ok().and_then(Result::ok);
        gather(deadline, names.iter().flatten().map(|group| coordinator.group_info(&group.name)).collect()).await
    };
    let (jobs, topics, groups) = tokio::join!(gather(deadline, jobs), gather(deadline, topics), groups);

    jobs.iter().for_each(|(info, oldest)| metrics.job(info, *oldest, service.cluster.now()));
    for topic in topics {
        let help = "Size of one replica of the topic";
        metrics.gauge("logmill_topic_bytes", help, &[("topic", &topic.name)], topic.bytes as f64);
    }
    for group in groups {
        for partitions in group.partitions.chunk_by(|one, other| one.topic == other.topic) {
            let labels = [("group", group.name.as_str()), ("topic", &partitions[0].topic)];
            let lag = partitions.iter().map(|partition| partition.lag as f64).sum();
            metrics.gauge("logmill_group_lag_records", "Offsets that the group has yet to read", &labels, lag);
        }
    }
    metrics.costs(service, &catalog);
    metrics.cluster(service);
    metrics.node(service, certificates);
    let mut page = String::new();
    text::encode(&mut page, &metrics.registry).map_err(|cause| Error::internal(cause.to_string()))?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], page).into_response())
}

//! Imports an export into an empty cluster. Each step is idempotent, and a retry resumes from the partitions' ends.

use std::collections::BTreeSet;

use futures::TryFutureExt;
use logmill_catalog::transfer::TransferChange;
use logmill_catalog::{Change, JobState, Topic};
use logmill_cluster::network::TrafficClass;
use logmill_cluster::{LeaderRpc, Leadership, Propose, RpcService};
use logmill_engine::Caller;
use logmill_shard::{Command, Outcome};
use logmill_topics::PartitionReader;
use logmill_topics::errors::{done, not_ready};
use logmill_types::batch::StoredBatch;
use logmill_types::groups::{Commit, CommitScope, GroupOffset, Membership};
use logmill_types::{Error, ErrorKind, Offset, PartitionId, Result};
use serde::{Deserialize, Serialize};

use super::lines::Rebuilt;
use super::{Committed, Export, Manifest, Partition};
use crate::Exporter;
use crate::operations::state_transfer::Loader;

/// The highest offset accepted. No real cluster comes near it, and the empty batches up to it fit in one entry.
const MAX_OFFSET: Offset = 1 << 46;

/// Appends imported batches to a partition, and returns its new end offset.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ImportBatches(PartitionId, Vec<StoredBatch>);

impl LeaderRpc for ImportBatches {
    type Answer = Offset;
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(self, service: &Exporter, leadership: &Leadership) -> Result<Offset> {
        let admission = &service.operations.admission;
        admission.check_disks(leadership.shard().id())?;
        match admission.propose(leadership, Command::Import(self.0, self.1)).await? {
            Outcome::Appended(end) => Ok(end),
            _ => Err(not_ready()),
        }
    }
}

impl Exporter {
    /// Imports the export at `url`, and returns a report.
    pub async fn import(&self, caller: &Caller, url: &str, progress: impl Fn(String)) -> Result<String> {
        let export = Export::at(&self.operations, url)?;
        let (manifest, checksum) = export.require_manifest().await?;
        let sinks = manifest.definitions.jobs.iter().filter(|job| job.is_sink()).map(|job| format!("`{}`", job.name));
        let mut report = format!("imported from {url}: {}", manifest.summary());
        if let Some(sinks) = sinks.reduce(|all, next| format!("{all}, {next}")) {
            report += &format!(". The sinks are paused, so create their secrets and resume them: {sinks}");
        }
        if self.cluster.fresh_catalog_state().await?.was_done(caller.request) {
            return Ok(report);
        }
        self.define(&export, &manifest, checksum.clone()).await?;
        let catalog = self.cluster.fresh_catalog().await?;
        for (name, partitions) in &manifest.partitions {
            self.import_topic(&export, catalog.topic(name)?, partitions, &progress).await?;
        }
        for (group, committed) in &manifest.group_offsets {
            let offsets = committed.iter().filter_map(|Committed { topic, partition, at }| {
                // Leader epochs from another cluster are meaningless here.
                Some((catalog.topics.get(topic)?.partition(*partition), GroupOffset { leader_epoch: -1, ..at.clone() }))
            });
            let commit =
                Commit { by: Membership::outsider(group), offsets: offsets.collect(), scope: CommitScope::Nothing };
            self.groups.commit_offsets(commit).map_err(|error| error.context(format!("group `{group}`"))).await?;
        }
        for (name, state) in &manifest.job_states {
            let job = catalog.job(name)?;
            self.cluster.shards_know(job.task_shards(), job.revision).await?;
            let mut loader = Loader::start(&self.operations, job).await?;
            for (at, part) in state.parts.iter().enumerate() {
                progress(format!("loading the state of `{name}`, part {} of {}", at + 1, state.parts.len()));
                loader.add(export.part(part).await?).await?;
            }
            loader.finish(&catalog, &state.cut).await?;
        }
        let end = Change::Transfer(Box::new(TransferChange::EndImport { checksum }));
        self.cluster.apply_change(caller.request, end).await.map(|()| report)
    }

    async fn define(&self, export: &Export, manifest: &Manifest, checksum: String) -> Result<()> {
        let (mut definitions, mut modules) = (manifest.definitions.clone(), Vec::new());
        for job in &mut definitions.jobs {
            let partitions = job.inputs.first().and_then(|input| manifest.partitions.get(&input.topic));
            let ends: Vec<_> = partitions.into_iter().flatten().map(|partition| partition.end_offset).collect();
            let engine = self.operations.engines.get(&job.program)?;
            job.program = engine.imported(&job.program, &ends, (self.cluster.env().random)())?;
            // Pause sinks, because the exported cluster may still be writing to the same destination.
            if job.is_sink() {
                job.state = JobState::Paused;
            }
        }
        let of_jobs =
            definitions.jobs.iter().flat_map(|job| job.program.requirements.modules.iter().map(String::as_str));
        let digests = definitions.functions.iter().map(|function| function.module.as_str()).chain(of_jobs);
        for digest in BTreeSet::from_iter(digests) {
            modules.push(export.get_bytes(digest).await?);
        }
        self.change_transfer(TransferChange::Import { checksum, definitions: Box::new(definitions), modules }).await
    }

    async fn import_topic(
        &self,
        export: &Export,
        topic: &Topic,
        exported: &[Partition],
        progress: &impl Fn(String),
    ) -> Result<()> {
        for (((id, _), bounds), partition) in topic.partitions().zip(self.fetcher.bounds(topic).await?).zip(exported) {
            let (name, Partition { start_offset, end_offset, files }) =
                (format!("{}/{}", topic.name, id.index), partition);
            if *end_offset > MAX_OFFSET {
                return Err(export.damaged(format!("`{name}` ends at offset {end_offset}")));
            }
            let mut rebuilt = Rebuilt::from(bounds.end, 0);
            let append = async |batches: Vec<StoredBatch>| {
                let Some(end) = batches.last().map(|last| last.batch.end_offset()) else { return Ok(()) };
                if self.ask_partition_leader(id, ImportBatches(id, batches)).await? == end {
                    return Ok(());
                }
                Err(Error::new(ErrorKind::Conflict, format!("`{name}` was written to during the import"))
                    .with_help("stop its producers, and import into a new cluster"))
            };
            // A retry rereads the file that it stopped in, because a later gap batch needs that file's times.
            let is_done = bounds.end >= *end_offset;
            let unread = files.partition_point(|file| file.end_offset < bounds.end);
            for file in files[unread..].iter().filter(|_| !is_done) {
                progress(format!("loading `{name}`, to offset {} of {end_offset}", file.end_offset));
                let read = rebuilt.read(&export.file(&file.name, &file.checksum).await?, *end_offset);
                read.map_err(|why| export.damaged(format!("{}: {why}", file.name)))?;
                append(rebuilt.take()).await?;
            }
            rebuilt.reach(*end_offset);
            append(rebuilt.take()).await?;
            if *start_offset > bounds.start {
                // Trim without checks: the exported cluster honoured the topic's policy and its jobs' positions.
                let trim = Command::Trim { catalog: self.cluster.catalog().version, starts: vec![(id, *start_offset)] };
                done(self.cluster.ask_partition_leader(id, Propose(trim)).await?)?;
            }
        }
        Ok(())
    }
}

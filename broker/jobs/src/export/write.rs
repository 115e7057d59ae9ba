//! Exports a running cluster. All jobs are frozen together while the end offsets are taken, so each job's exported
//! output matches its exported positions and state exactly.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use logmill_catalog::operation::{Cut, Goal, OperationChange, Stage};
use logmill_catalog::transfer::{Definitions, TransferChange};
use logmill_catalog::{Change, Job};
use logmill_cluster::{RpcService, retry_until_done};
use logmill_engine::Caller;
use logmill_topics::PartitionReader;
use logmill_types::{Error, ErrorKind, RequestId, Result};

use super::snapshot::{Extent, ReadExtent, Snapshot};
use super::{Export, File, JobState, Manifest, Partition, lines};
use crate::Exporter;
use crate::operations::state_transfer::Pieces;
use crate::outcomes::await_stage;

const FILE_BYTES: usize = 8 << 20;

/// If the exporting node dies, the frozen jobs resume after this long.
const LEASE: Duration = Duration::from_secs(30);

/// The export's lease. Dropping it ends the export and releases the jobs, on every exit path.
struct Lease {
    service: Arc<Exporter>,
    id: RequestId,
}

impl Lease {
    async fn take(&self, is_renewal: bool) -> Result<()> {
        let (id, now) = (self.id, self.service.cluster.now());
        let until = now + LEASE.as_millis() as i64;
        self.service.change_transfer(TransferChange::Export { id, now, until, is_renewal }).await
    }

    async fn keep(&self) -> Result<Manifest> {
        loop {
            tokio::time::sleep(LEASE / 6).await;
            self.take(true).await?;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (service, id) = (self.service.clone(), self.id);
        let ending =
            async move { drop(retry_until_done(|| service.change_transfer(TransferChange::EndExport(id))).await) };
        self.service.cluster.lifecycle().spawn(ending);
    }
}

fn disturbed(what: String) -> Error {
    Error::new(ErrorKind::Conflict, format!("{what} during the export")).with_help("run it again")
}

impl Exporter {
    pub(super) async fn change_transfer(&self, change: TransferChange) -> Result<()> {
        self.cluster.apply_change(RequestId::default(), Change::Transfer(Box::new(change))).await
    }

    /// Exports the cluster to `url`, and returns a report.
    pub async fn export(self: &Arc<Self>, caller: &Caller, url: &str, progress: impl Fn(String)) -> Result<String> {
        let (export, id) = (Export::at(&self.operations, url)?, self.operations.id_for(caller));
        let report = |manifest: &Manifest| format!("exported to {url}: {}", manifest.summary());
        if let Some((found, _)) = export.manifest().await? {
            let taken = Error::new(ErrorKind::AlreadyExists, format!("{url} already has an export"))
                .with_help("give each a folder of its own");
            return if found.request == id { Ok(report(&found)) } else { Err(taken) };
        }
        let lease = Lease { service: self.clone(), id };
        lease.take(false).await?;
        let manifest = tokio::select! {
            written = self.write_export(&export, id, &progress) => written,
            lapsed = lease.keep() => lapsed,
        }?;
        lease.take(true).await?;
        export.publish(&manifest).await?;
        self.change_transfer(TransferChange::EndExport(id)).await.map(|()| report(&manifest))
    }

    /// Freezes a job, and returns the operation's id and the job's cut. It reuses an earlier attempt's operation.
    async fn hold(&self, job: &str) -> Result<(RequestId, Cut)> {
        let id = match self.cluster.catalog().operation_on(job).filter(|operation| operation.goal == Goal::Export) {
            Some(earlier) => earlier.id,
            None => self.operations.begin_operation(&Caller::default(), job, Goal::Export, Default::default()).await?,
        };
        let is_ready = |stage: &Stage| matches!(stage, Stage::Held(_) | Stage::Ended(_));
        match &await_stage(&self.cluster, id, is_ready, |_| {}).await?.stage {
            Stage::Held(cut) => Ok((id, Cut::clone(cut))),
            _ => Err(Error::unavailable(format!("job `{job}` could not be held"))),
        }
    }

    async fn write_export(&self, export: &Export, request: RequestId, progress: &impl Fn(String)) -> Result<Manifest> {
        progress("waiting for the jobs' work in hand".to_owned());
        let before = self.cluster.fresh_catalog().await?;
        let holds = try_join_all(before.jobs.values().map(|job| self.hold(&job.name)).collect::<Vec<_>>()).await?;
        let catalog = self.cluster.fresh_catalog().await?;
        if !catalog.jobs.keys().eq(before.jobs.keys()) {
            return Err(disturbed("a job was created or deleted".to_owned()));
        }
        let topics: Vec<_> = catalog.topics.values().filter(|topic| !topic.is_internal()).cloned().collect();
        let Snapshot { extents, group_offsets } = self.snapshot(&topics).await?;
        if let Some(new) = self.cluster.fresh_catalog().await?.jobs.values().find(|job| catalog.job(&job.name).is_err())
        {
            return Err(disturbed(format!("job `{}` was created", new.name)));
        }

        let (mut held, mut job_states) = (Vec::from_iter(catalog.jobs.values().zip(holds)), BTreeMap::new());
        held.sort_by_key(|(_, (_, cut))| cut.summary.state_bytes);
        for (job, (id, cut)) in held {
            progress(format!("saving the state of `{}`", job.name));
            let parts = export.put_state(Pieces::of(&self.operations, job)?).await?;
            if self.cluster.fresh_catalog().await?.operations.get(&id).is_none_or(|operation| operation.has_ended()) {
                return Err(disturbed(format!("job `{}` was let go or deleted", job.name)));
            }
            let reason = Error::new(ErrorKind::Conflict, "its state has been saved");
            self.operations.commit(OperationChange::Abandon { job: job.name.clone(), id: Some(id), reason }).await?;
            job_states.insert(job.name.clone(), JobState { cut, parts });
        }
        for module in catalog.modules.values() {
            export.put_bytes(module.clone()).await?;
        }
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for topic in &topics {
            let extents: Vec<_> = topic.partitions().map(|(id, _)| &extents[&id]).collect();
            for extent in &extents {
                let written = self.write_partition(export, &topic.name, Extent::clone(extent), progress).await?;
                partitions.entry(topic.name.clone()).or_default().push(written);
            }
            if self.fetcher.bounds(topic).await?.iter().zip(extents).any(|(now, then)| now.start > then.offsets.start) {
                return Err(disturbed(format!("topic `{}` was trimmed", topic.name)));
            }
        }
        let definitions = Definitions {
            topics,
            tables: catalog.tables.values().cloned().collect(),
            views: catalog.views.clone(),
            annotations: catalog.annotations.clone(),
            jobs: catalog.jobs.values().map(|job| Job { hold: None, ..Job::clone(job) }).collect(),
            functions: catalog.functions.values().cloned().collect(),
            schemas: catalog.registry.schemas.clone(),
            subjects: catalog.registry.subjects.clone(),
            registry_settings: catalog.registry.settings,
            users: Some(catalog.users.clone()),
            clock_corrections: catalog.clock_corrections.clone(),
        };
        Ok(Manifest { request, exported_at: self.cluster.now(), definitions, partitions, group_offsets, job_states })
    }

    async fn write_partition(
        &self,
        export: &Export,
        topic: &str,
        mut extent: Extent,
        progress: &impl Fn(String),
    ) -> Result<Partition> {
        let (id, offsets) = (extent.partition, extent.offsets.clone());
        let (mut files, mut content, mut records, mut next) = (Vec::new(), Vec::new(), 0, offsets.start);
        let (mut first, mut end_offset) = (None, 0);
        while next < offsets.end {
            progress(format!("writing `{topic}/{}`, at offset {next} of {}", id.index, offsets.end));
            extent.offsets.start = next;
            for stored in self.ask_partition_leader(id, ReadExtent(extent.clone())).await? {
                for record in stored.batch.records() {
                    let record = record?;
                    if extent.offsets.contains(&record.offset) {
                        lines::write(&mut content, &record, stored.stored_at);
                        (first, end_offset, records) = (first.or(Some(record.offset)), record.offset + 1, records + 1);
                    }
                }
                next = stored.batch.end_offset();
            }
            if let Some(first) = first.take_if(|_| content.len() >= FILE_BYTES || next >= offsets.end) {
                let name = format!("topics/{topic}/{}/{first:020}.jsonl", id.index);
                let checksum = export.put_file(&name, std::mem::take(&mut content).into()).await?;
                files.push(File { name, checksum, records: std::mem::take(&mut records), end_offset });
            }
        }
        Ok(Partition { start_offset: offsets.start, end_offset: offsets.end, files })
    }
}

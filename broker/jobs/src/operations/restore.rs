//! Checks that a savepoint suits this cluster, and fills a new job from it.

use logmill_catalog::history::JobAction;
use logmill_catalog::operation::{Cut, Goal, Restored};
use logmill_catalog::{Catalog, Change, Job};
use logmill_engine::Caller;
use logmill_types::topic_config::TOMBSTONE_TIME;
use logmill_types::units::counted;
use logmill_types::{Error, ErrorKind, RequestId, Result};

use super::Attempt;
use super::OperationStart;
use super::correction::output;
use super::savepoint::{Manifest, RowPart, Savepoint};
use super::state_transfer::Loader;
use super::step_writer::StepWriter;
use crate::Operations;

fn unsuited(problem: String, help: &str) -> Error {
    Error::new(ErrorKind::Conflict, problem).with_help(help)
}

impl Operations {
    /// Begins a restore. If the job exists, the savepoint is restored alongside it and then swapped in.
    pub async fn begin_restore(
        &self,
        caller: &Caller,
        name: &str,
        url: &str,
        parallelism: Option<u32>,
    ) -> Result<RequestId> {
        if let Some(id) = self.begun(caller).await? {
            return Ok(id);
        }
        let (savepoint, mut first) = (Savepoint::at(self, url)?, Vec::new());
        let ((manifest, checksum), catalog) = (savepoint.require_manifest().await?, self.cluster.catalog());
        for digest in &manifest.job.program.requirements.modules {
            first.push(Change::AddModule(savepoint.get_bytes(digest).await?));
        }
        let migrator = self.engines.get(&manifest.job.program)?;
        migrator.mover(&manifest.job.program)?;
        self.require_same_input(&catalog, &manifest).await?;
        let Manifest { mut job, tables, view, partitions, .. } = manifest;
        let existing = catalog.job(name).ok();
        if let Some(existing) = existing {
            let is_view = catalog.topic(&existing.output_topic)?.owner.is_some();
            if is_view != view.is_some() || !is_view && existing.output_topic != job.output_topic {
                let problem =
                    format!("job `{}` writes `{}`, and the saved one does not", existing.name, existing.output_topic);
                return Err(unsuited(problem, "restore it under another name"));
            }
            // Without these, the restored job would fail again at the records skipped since the savepoint.
            let missing = existing.skipped.iter().filter(|culprit| !job.skipped.contains(culprit)).cloned();
            job.skipped = job.skipped.iter().cloned().chain(missing).collect();
            migrator.take_over(&catalog, existing, &job, view.as_ref().map(|(view, _)| view.as_str()))?;
        }
        let beside = existing.map(|existing| format!("{}.restoring", existing.name));
        let parallelism = parallelism.unwrap_or(job.owners.len() as u32);
        let restored = Some(Box::new(Restored { job, tables, view, partitions, parallelism }));
        let goal = Goal::Restore { url: url.to_owned(), checksum, beside };
        self.begin_operation(caller, name, goal, OperationStart { restored, first, ..OperationStart::default() }).await
    }

    async fn require_same_input(
        &self,
        catalog: &Catalog,
        Manifest { job, cut, marks, schemas, saved_at, .. }: &Manifest,
    ) -> Result<()> {
        let copy = "restore it where its input has the same records at the same offsets";
        for (id, fingerprint) in schemas {
            if catalog.registry.schemas.get(id).map(|schema| &schema.fingerprint) != Some(fingerprint) {
                let problem = format!("the job uses schema {id}, and this registry has none or another under that id");
                return Err(unsuited(problem, "register the same schemas, in the same order"));
            }
        }
        if let Some(view) = job.program.requirements.followed_views.iter().find(|view| catalog.job(view).is_err()) {
            return Err(unsuited(format!("the job reads view `{view}`, which does not exist"), "restore that first"));
        }
        for ((input, positions), marks) in job.inputs.iter().zip(&cut.inputs).zip(marks) {
            let topic =
                catalog.topic(&input.topic).map_err(|error| error.context("the job's input").with_help(copy))?;
            if topic.placement.len() < positions.len() {
                let (has, had) = (counted(topic.placement.len() as u64, "partition"), positions.len());
                return Err(unsuited(format!("topic `{}` has {has}, and the job had read {had}", topic.name), copy));
            }
            let has_lost_deletes =
                topic.is_compacted() && *saved_at <= TOMBSTONE_TIME.before(&topic.config, self.cluster.now());
            let mut since = topic.owner.iter().filter_map(|view| catalog.job(view).ok()).flat_map(|view| &view.history);
            let may_have_new_offsets = since.any(|event| {
                event.signature.as_ref().is_some_and(|signature| signature.time > *saved_at)
                    && matches!(event.action, JobAction::Created | JobAction::Restored(_))
            });
            for (((id, _), bounds), (progress, mark)) in
                topic.partitions().zip(self.reader.bounds(topic).await?).zip(positions.iter().zip(marks))
            {
                let (name, position) = (format!("{}/{}", topic.name, id.index), progress.position);
                if position < bounds.start {
                    let problem =
                        format!("the job needs `{name}` from offset {position}, and it now starts at {}", bounds.start);
                    return Err(unsuited(problem, "use a later savepoint"));
                }
                if position > bounds.stable {
                    let problem =
                        format!("the job had read `{name}` to offset {position}, and it ends at {}", bounds.stable);
                    return Err(unsuited(problem, copy));
                }
                if has_lost_deletes && position < bounds.end {
                    let problem = format!(
                        "it is older than the `delete.retention.ms` of `{}`, and could miss a delete",
                        topic.name
                    );
                    return Err(unsuited(problem, "use a later savepoint, or create the view anew and swap it in"));
                }
                let is_same =
                    self.mark(id, bounds.start, position).await?.zip(mark.as_ref()).map(|(here, there)| here == *there);
                if !is_same.unwrap_or(position == 0 || !may_have_new_offsets) {
                    let problem = format!("`{name}` has another record before offset {position} than the job read");
                    return Err(unsuited(problem, copy));
                }
            }
        }
        Ok(())
    }
}

impl Attempt<'_> {
    /// Loads the savepoint's rows and state into the job, and returns the savepoint's cut.
    pub async fn load(&self, url: &str, checksum: &str) -> Result<Cut> {
        let (savepoint, job) = (Savepoint::at(self.service, url)?, self.survivor());
        let (manifest, found) = savepoint.require_manifest().await?;
        if found != checksum {
            return Err(unsuited(format!("the savepoint at {url} has changed meanwhile"), "begin it again"));
        }
        self.load_rows(&savepoint, &manifest, job).await?;
        let mut loader = Loader::start(self.service, job).await?;
        for part in &manifest.state {
            loader.add(savepoint.part(part).await?).await?;
        }
        loader.finish(&self.catalog, &manifest.cut).await.map(|()| manifest.cut)
    }

    /// Loads the saved rows. The topics are new, so their end offsets show how far an earlier attempt got.
    async fn load_rows(&self, savepoint: &Savepoint, manifest: &Manifest, job: &Job) -> Result<()> {
        let mut step_writer = StepWriter::start(self.service, job, job.owners[0]).await?;
        self.await_output(job).await?;
        for (name, parts) in job.topics_written().iter().zip(&manifest.rows) {
            let topic = self.catalog.topic(name)?;
            let mut loaded: Vec<_> = self.service.reader.bounds(topic).await?.iter().map(|bounds| bounds.end).collect();
            for part in parts {
                for (partition, batch) in savepoint.part::<RowPart>(part).await? {
                    batch.check_readable()?;
                    let (records, output) = (u64::from(batch.record_count()), output(topic, partition, batch));
                    match &mut loaded[output.partition.index as usize] {
                        0 => step_writer.step.outputs.push(output),
                        loaded => *loaded = loaded.saturating_sub(records),
                    }
                }
                step_writer.commit().await?;
            }
        }
        Ok(())
    }
}

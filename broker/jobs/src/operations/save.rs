//! Takes a savepoint: first the state while the job is frozen, then the rows of its own topics while it runs again.

use logmill_catalog::Job;
use logmill_catalog::operation::{Cut, Goal};
use logmill_engine::Caller;
use logmill_types::batch::NewRecord;
use logmill_types::{Error, ErrorKind, RequestId, Result};

use super::Attempt;
use super::archive::PART_BYTES;
use super::records::{BatchCollector, TopicReader};
use super::savepoint::{Manifest, Savepoint};
use super::state_transfer::Pieces;
use crate::Operations;

/// Fails if the folder holds a savepoint that another operation wrote.
async fn require_vacant(savepoint: &Savepoint, url: &str, operation: RequestId) -> Result<()> {
    match savepoint.manifest().await?.filter(|(manifest, _)| manifest.operation != operation) {
        None => Ok(()),
        Some((manifest, _)) => {
            let problem = format!("{url} already has a savepoint, of `{}`", manifest.job.name);
            Err(Error::new(ErrorKind::AlreadyExists, problem).with_help("give each savepoint a folder of its own"))
        }
    }
}

impl Operations {
    pub async fn begin_savepoint(&self, caller: &Caller, name: &str, url: &str) -> Result<RequestId> {
        if let Some(id) = self.begun(caller).await? {
            return Ok(id);
        }
        let job = self.cluster.catalog().job(name)?.clone();
        self.engines.get(&job.program)?.mover(&job.program)?;
        // Reject an unreachable location before the job is frozen for the savepoint.
        require_vacant(&Savepoint::at(self, url)?, url, caller.request).await?;
        self.begin_operation(caller, name, Goal::Save { url: url.to_owned() }, Default::default()).await
    }
}

impl Attempt<'_> {
    /// Saves the job's state, and returns the part that holds the draft manifest.
    pub async fn save_state(&self, url: &str, cut: Cut) -> Result<String> {
        let Self { service, catalog, job, operation, .. } = self;
        let savepoint = Savepoint::at(service, url)?;
        let state = savepoint.put_state(Pieces::of(service, job)?).await?;
        let output = catalog.topic(&job.output_topic)?;
        let view = output.owner.as_ref().map(|view| catalog.table(view)).transpose()?;
        let schemas = service.engines.get(&job.program)?.schemas(&job.program)?.into_iter();
        let schemas = schemas.filter_map(|id| Some((id, catalog.registry.schemas.get(&id)?.fingerprint.clone())));
        let manifest = Manifest {
            operation: operation.id,
            saved_at: service.cluster.now(),
            job: Job { hold: None, ..Job::clone(job) },
            tables: job.tables.iter().map(|table| catalog.table(table).cloned()).collect::<Result<_>>()?,
            view: view.map(|view| (view.definition.clone(), output.config.clone())),
            partitions: if view.is_some() { output } else { catalog.topic(&job.late_topic())? }.partition_count(),
            schemas: schemas.collect(),
            marks: Vec::new(),
            rows: Default::default(),
            cut,
            state,
        };
        savepoint.put_draft(&manifest).await
    }

    pub async fn save_rows(&self, url: &str, draft: &str) -> Result<Cut> {
        let Self { service, catalog, job, operation, .. } = self;
        let savepoint = Savepoint::at(service, url)?;
        let mut manifest = savepoint.draft(draft).await?;
        // A module is stored as a part that is named by the module's digest.
        for digest in &job.program.requirements.modules {
            savepoint.put_bytes(catalog.module(digest)?.clone()).await?;
        }
        for (input, positions) in job.inputs.iter().zip(&manifest.cut.inputs) {
            let (topic, marks) = (catalog.topic(&input.topic)?, manifest.marks.push_mut(Vec::new()));
            for (((id, _), bounds), progress) in
                topic.partitions().zip(service.reader.bounds(topic).await?).zip(positions)
            {
                marks.push(service.mark(id, bounds.start, progress.position).await?);
            }
        }
        for ((name, ends), parts) in job.topics_written().iter().zip(&manifest.cut.ends).zip(&mut manifest.rows) {
            let Some(topic) = Some(catalog.topic(name)?).filter(|topic| topic.owner.is_some()) else { continue };
            let (mut reader, mut collector) =
                (TopicReader::new(&*service.reader, topic, Some(ends)).await?, BatchCollector::default());
            while let Some(chunk) = reader.next().await? {
                for record in chunk.records()? {
                    let headers: Vec<_> = record.headers().flatten().collect();
                    let (timestamp, key, value) = (record.timestamp, record.key, record.value);
                    collector.push(chunk.partition, &NewRecord { timestamp, key, value, headers: &headers });
                }
                if collector.bytes >= PART_BYTES {
                    parts.push(savepoint.put_part(&collector.take()).await?);
                }
            }
            if collector.bytes > 0 {
                parts.push(savepoint.put_part(&collector.take()).await?);
            }
        }
        require_vacant(&savepoint, url, operation.id).await?;
        savepoint.publish(&manifest).await.map(|()| manifest.cut)
    }
}

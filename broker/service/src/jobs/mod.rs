//! What a job has done, read from its tasks' committed steps alone.

mod report;
mod wait;

use std::collections::BTreeMap;

use logmill_proto::catalog::{Catalog, Job};
use logmill_proto::engine::Broker;
use logmill_proto::step::InputProgress;
use logmill_proto::{Offset, Result, ShardId};
use logmill_shard::TaskView;

use crate::Service;

type Tasks = BTreeMap<ShardId, TaskView>;

/// One input partition of a job.
struct Input {
    /// `topic/partition`.
    name: String,
    progress: InputProgress,
    /// The partition's end, or the job's stop offset if it has one.
    end: Offset,
}

impl Service {
    fn tasks(&self, job: &Job) -> Result<Tasks> {
        let task = |shard| {
            let group = self.cluster.group(shard)?;
            group.term()?;
            Ok((shard, group.shard().task(job.id).unwrap_or_default()))
        };
        job.task_shards().into_iter().map(task).collect()
    }

    fn inputs(&self, catalog: &Catalog, job: &Job, tasks: &Tasks) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        for input in &job.inputs {
            for ((id, shard), start) in catalog.topic(&input.topic)?.partitions().zip(&input.start) {
                let progress = tasks.get(&shard).and_then(|task| task.progress.inputs.get(&id).copied());
                let stop = input.stop.as_ref().and_then(|stop| stop.get(id.index as usize).copied());
                inputs.push(Input {
                    name: format!("{}/{}", input.topic, id.index),
                    progress: progress.unwrap_or(InputProgress::starting_at(*start)),
                    end: stop.map_or_else(|| self.end_offset(id), Ok)?,
                });
            }
        }
        Ok(inputs)
    }
}

fn has_finished(tasks: &Tasks) -> bool {
    tasks.values().all(|task| task.progress.summary.finished)
}

//! Applies a task's commands: the start of an epoch, its steps, and the release of rows that it sent.

use logmill_log::StorageResult;
use logmill_types::step::Step;
use logmill_types::{CatalogVersion, EdgeId, JobId, TaskEpoch};

use super::{Apply, OutboxMessage, Outcome, Refusal};
use crate::keys::{self, JobPart};
use crate::model::{TaskSetting, TaskState};
use crate::queue::Queue;
use crate::store::{Write, put};

impl TaskState {
    pub(super) fn head_write(&self) -> Write {
        put(keys::task(self.head.job), &(self.head, &self.progress.summary))
    }
}

impl Apply<'_> {
    pub(super) fn start_task(&mut self, job: JobId, revision: CatalogVersion) -> Outcome {
        let wanted = TaskSetting { revision, running: true };
        let Some(task) = self.model.tasks.get_mut(&job).filter(|task| task.head.setting == wanted) else {
            return Outcome::Refused(Refusal::Fenced);
        };
        let epoch = TaskEpoch(self.position.index);
        task.head.next_step = Some((epoch, 0));
        self.writes.push(task.head_write());
        Outcome::Started(epoch)
    }

    pub(super) fn step(&mut self, step: Step) -> StorageResult<Outcome> {
        let (job, this_step) = (step.job, Some((step.epoch, step.number)));
        let Some(task) = self.model.tasks.get_mut(&job).filter(|task| task.head.next_step == this_step) else {
            return Ok(Outcome::Refused(Refusal::Fenced));
        };
        task.head.next_step = Some((step.epoch, step.number + 1));
        if task.progress.summary.status != step.summary.status {
            task.listeners.values().for_each(|listener| listener.send_replace(()));
        }
        task.progress.summary = step.summary;
        self.writes.push(task.head_write());

        let inputs = keys::job_part(job, JobPart::Inputs, &[]);
        for (partition, progress) in step.inputs {
            task.progress.inputs.insert(partition, progress);
            self.writes.push(put(keys::partition(&inputs, partition), &(partition, progress)));
        }
        for (edge, position) in step.received {
            task.progress.received.insert(edge, position);
            self.writes.push(put(keys::edge(job, JobPart::Received, edge), &(edge, position)));
        }
        if !step.state.is_empty() {
            self.writes.push(Write::Changes(keys::job_part(job, JobPart::State, &[]), step.state));
        }
        for (edge, rows) in step.sent {
            let queue = task.edges.entry(edge).or_insert_with(|| {
                self.writes.push(put(keys::edge(job, JobPart::Edges, edge), &(edge, 0u64)));
                Queue::new(keys::edge(job, JobPart::EdgeMessages, edge))
            });
            queue.push(rows, &mut self.writes);
            if let Some(listener) = task.listeners.get(&edge.receiver) {
                listener.send_replace(());
            }
        }

        for output in step.outputs {
            self.post(output.shard, OutboxMessage::Records { partition: output.partition, batch: output.batch })?;
        }
        Ok(Outcome::Done)
    }

    pub(super) fn release_edge(&mut self, job: JobId, edge: EdgeId, position: u64) -> Outcome {
        if let Some(queue) = self.model.tasks.get_mut(&job).and_then(|task| task.edges.get_mut(&edge)) {
            queue.release(position, &mut self.writes);
            self.writes.push(put(keys::edge(job, JobPart::Edges, edge), &(edge, queue.span().first)));
        }
        Outcome::Done
    }
}

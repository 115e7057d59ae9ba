//! Appends from outside: checked, proposed, and answered once committed.

use logmill_proto::batch::Batch;
use logmill_proto::host::Pending;
use logmill_proto::{Error, ErrorKind, Offset, PartitionId, ProducerId, Result};
use logmill_shard::{Command, Outcome, Refusal};

use crate::{Permit, Service, not_ready, unexpected};

impl Service {
    pub async fn new_producer(&self) -> Result<ProducerId> {
        let groups = self.cluster.groups();
        let group = groups.iter().find(|group| group.term().is_ok()).unwrap_or(&groups[0]);
        match group.propose(Command::NewProducer).await? {
            Outcome::Producer(id) => Ok(id),
            other => Err(unexpected(other)),
        }
    }

    /// Queues a batch behind those submitted before it. The result resolves to its first offset once it is committed.
    pub async fn submit_append(&self, partition: PartitionId, batch: Batch, permit: Permit) -> Result<Pending<Offset>> {
        let (topic, group) = self.route(partition)?;
        if let Some(job) = &topic.owner {
            return Err(Error::new(ErrorKind::Conflict, format!("only job `{job}` writes to topic `{}`", topic.name))
                .with_help("write to the job's input, or to another topic"));
        }
        let (size, limit) = (batch.size() as u64, topic.max_batch_bytes());
        if size > limit {
            let problem = format!("a batch of {size} bytes is over the limit of topic `{}`, {limit}", topic.name);
            return Err(Error::new(ErrorKind::TooLarge, problem).with_help("send smaller records"));
        }
        batch.validate()?;
        self.check_disk()?;

        let outcome = group.submit(group.term()?, Command::Append { partition, batch }).await?;
        Ok(Box::pin(async move {
            let outcome = outcome.await?;
            drop(permit);
            let out_of_sequence = |why: String| Err(Error::new(ErrorKind::OutOfSequence, why));
            match outcome {
                Outcome::Appended(offset) => Ok(offset),
                Outcome::Refused(Refusal::UnknownPartition) => Err(not_ready(&topic)),
                Outcome::Refused(Refusal::OutOfSequence { expected }) => {
                    out_of_sequence(format!("a producer's batch is out of order: its sequence should be {expected}"))
                }
                Outcome::Refused(Refusal::StaleProducerEpoch) => {
                    out_of_sequence("a producer has been replaced".to_owned())
                }
                other => Err(unexpected(other)),
            }
        }))
    }
}

//! The simulated clients. Each runs until the faults end, and records the responses that it gets.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::FutureExt;
use futures::future::try_join_all;
use logmill_catalog::{Catalog, Change, Topic};
use logmill_engine::Broker;
use logmill_log::compression::{SNAPPY, compress};
use logmill_service::RequestContext;
use logmill_types::batch::{Batch, BatchBuilder, NewRecord, Sequence};
use logmill_types::{Bounds, Error, ErrorKind, Offset, PartitionId, ProducerId, RequestId, Result};
use tokio::time::sleep;

use crate::history::{Fate, Verdict, Write, ensure, text};
use crate::job::{self, COPY, INPUT, JOURNAL, OUTPUT, RECENT, TABLE};
use crate::world::World;

pub(crate) const KEYS: u64 = 7;
const TRIES_PER_BATCH: u32 = 12;

/// A batch, and the positions of its records in the history.
pub(crate) struct Sent {
    pub batch: Batch,
    pub writes: Range<usize>,
}

/// Accepts an error that an injected fault explains, and fails the run for any other.
pub(crate) fn excuse(error: &Error) -> Verdict {
    // A simulated node keeps running briefly after a power cut, when a real one would not have answered.
    let has_no_power = error.kind() == ErrorKind::Storage && error.message().ends_with("the power is off");
    let is_explained = error.is_retriable() || error.kind() == ErrorKind::DiskFull || has_no_power;
    ensure(is_explained, || format!("a client was told: {error}"))
}

impl World {
    pub async fn run_clients(&self) -> Verdict {
        let catalog = loop {
            match self.define().await? {
                Some(catalog) => break catalog,
                None if self.is_ending.get() => return Ok(()),
                None => {}
            }
        };
        let topic = |name| catalog.topics[name].clone();
        let (input, table, recent, copy) = (topic(INPUT), topic(TABLE), topic(RECENT), topic(COPY));
        let clients = [
            self.transact("teller-1", [&input, &table]).boxed_local(),
            self.transact("teller-2", [&input, &table]).boxed_local(),
            self.update([&table, &table, &recent]).boxed_local(),
            self.take_part(&input, &copy).boxed_local(),
            self.take_part(&input, &copy).boxed_local(),
            self.produce(&input).boxed_local(),
            self.produce(&input).boxed_local(),
            self.insert(&input).boxed_local(),
            self.consume().boxed_local(),
            self.administer().boxed_local(),
        ];
        try_join_all(clients).await.map(drop)
    }

    pub async fn at_any_node<T>(
        &self,
        pause_ms: u64,
        work: impl AsyncFnOnce(&RequestContext) -> Result<T>,
    ) -> Verdict<Option<T>> {
        sleep(self.random.millis(1..pause_ms)).await;
        let Some((process, context)) = self.any_serving() else { return Ok(None) };
        process.request(work(&context).boxed_local()).await.map(Some).or_else(|error| excuse(&error).map(|()| None))
    }

    /// Creates the topics and the jobs. Repeated calls create each only once.
    pub async fn define(&self) -> Verdict<Option<Arc<Catalog>>> {
        let define = async |context: &RequestContext| {
            for (request, change) in (1..).zip(job::definitions()) {
                context.change(RequestId(request), change).await?;
            }
            context.cluster().fresh_catalog().await
        };
        self.at_any_node(100, define).await
    }

    /// Builds a batch. Its records count as failed until they are sent.
    pub fn new_batch(&self, producer: u64, partition: PartitionId, sequence: Option<Sequence>) -> Sent {
        let (mut builder, writes) = (BatchBuilder::default(), &mut self.history.borrow_mut().writes);
        let numbers = writes.len()..writes.len() + self.random.within(1..4) as usize;
        for number in numbers.clone() {
            let (key, value) = (format!("key-{}", self.random.within(0..KEYS)), format!("value-{number}"));
            builder.push(&NewRecord { key: Some(key.as_bytes()), value: Some(value.as_bytes()), ..Default::default() });
            writes.push(Write { producer, partition, value, fate: Fate::Failed });
        }
        let codec = if self.random.one_in(3) { SNAPPY } else { 0 };
        Sent { batch: compress(builder.finish(sequence), codec), writes: numbers }
    }

    pub fn note_answer(&self, sent: &Sent, answer: &Result<Offset>) {
        for (place, write) in (0..).zip(&mut self.history.borrow_mut().writes[sent.writes.clone()]) {
            match answer {
                Ok(first) => {
                    write.fate = Fate::Stored(first + place);
                    self.note_end(write.partition, first + place + 1);
                }
                Err(error) if error.kind() == ErrorKind::UnknownOutcome => write.fate = Fate::Unknown,
                Err(_) => {}
            }
        }
    }

    fn note_end(&self, partition: PartitionId, end: Offset) {
        self.known_ends.borrow_mut().entry(partition).and_modify(|known| *known = end.max(*known)).or_insert(end);
    }

    pub fn any_partition(&self, topic: &Topic) -> PartitionId {
        topic.partition(self.random.within(0..topic.partition_count().into()) as u32)
    }

    /// Produces as the Rust client does: several batches in flight, retried until they are answered or it gives up.
    async fn produce(&self, input: &Topic) -> Verdict {
        while !self.is_ending.get() {
            let Some(id) = self.at_any_node(100, async |context| context.new_producer().await).await? else { continue };
            let mut sequences = BTreeMap::new();
            while !self.is_ending.get() && self.produce_some(input, id, &mut sequences).await? {}
        }
        Ok(())
    }

    async fn produce_some(
        &self,
        input: &Topic,
        id: ProducerId,
        sequences: &mut BTreeMap<PartitionId, i32>,
    ) -> Verdict<bool> {
        let (partition, mut unanswered) = (self.any_partition(input), VecDeque::new());
        let next = sequences.entry(partition).or_default();
        for _ in 0..self.random.within(1..4) {
            let sent = self.new_batch(id.0 as u64, partition, Some(Sequence { producer: id, epoch: 0, first: *next }));
            *next += sent.batch.offset_count() as i32;
            unanswered.push_back(sent);
        }
        for _ in 0..TRIES_PER_BATCH {
            sleep(self.random.millis(1..300)).await;
            let shard = input.placement[partition.index as usize];
            let leader = self.any_serving().and_then(|(_, asked)| asked.cluster().view().leader(shard));
            let Some((process, context)) = leader.and_then(|leader| self.serving(leader)) else { continue };
            let mut pending = Vec::new();
            for sent in &unanswered {
                let submit = async {
                    let permit = context.service.topics.admission.admit(0).await;
                    Ok(context.submit(partition, sent.batch.clone(), permit).await?.0)
                };
                if pending.push_mut(process.request(submit.boxed_local()).await).is_err() {
                    break;
                }
            }
            let mut answers = Vec::new();
            for (sent, pending) in unanswered.iter().zip(pending) {
                self.note_answer(sent, answers.push_mut(process.request(async { pending?.await }.boxed_local()).await));
            }
            // Now and then an answer is lost on its way.
            let answered = answers.iter().take_while(|answer| answer.is_ok() && !self.random.one_in(20)).count();
            answers.iter().find_map(|answer| answer.as_ref().err()).map_or(Ok(()), excuse)?;
            unanswered.drain(..answered);
            if unanswered.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Produces as an INSERT does: one attempt, at any node.
    async fn insert(&self, input: &Topic) -> Verdict {
        while !self.is_ending.get() {
            sleep(self.random.millis(1..600)).await;
            let (partition, Some((process, context))) = (self.any_partition(input), self.any_serving()) else {
                continue;
            };
            let sent = self.new_batch(self.random.any(), partition, None);
            let repeats = self.switch.repeated_calls.load(Ordering::Relaxed);
            let mut answer = process.request(context.append(partition, sent.batch.clone())).await;
            answer.as_ref().err().map_or(Ok(()), excuse)?;
            if self.switch.repeated_calls.load(Ordering::Relaxed) != repeats {
                // The network repeated a call, which real QUIC never does. A late copy may be stored despite an error.
                answer = answer.map_err(|error| error.with_kind(ErrorKind::UnknownOutcome));
            }
            self.note_answer(&sent, &answer);
        }
        Ok(())
    }

    async fn consume(&self) -> Verdict {
        while !self.is_ending.get() {
            let name = if self.random.one_in(2) { INPUT } else { OUTPUT };
            let read = async |context: &RequestContext| {
                let known = self.known_ends.borrow().clone();
                let topic = context.cluster().fresh_catalog().await?.topic(name)?.clone();
                for ((id, _), Bounds { end, .. }) in topic.partitions().zip(context.bounds(&topic).await?) {
                    if let Some(known) = known.get(&id).filter(|known| **known > end) {
                        return Err(Error::internal(format!("{id:?} ends at {end}, after it had reached {known}")));
                    }
                    self.note_end(id, end);
                    let from =
                        if self.random.one_in(4) { self.random.within(0..end + 1) } else { end.saturating_sub(1) };
                    for stored in context.read(id, from, 512).await? {
                        let records = stored.batch.records().flatten();
                        let reads = records.map(|record| (id, record.offset, text(record.value)));
                        self.history.borrow_mut().reads.extend(reads);
                    }
                }
                Ok(())
            };
            self.at_any_node(600, read).await?;
        }
        Ok(())
    }

    /// Pauses and resumes jobs, and makes shards create and delete partitions.
    async fn administer(&self) -> Verdict {
        for round in (0..).take_while(|_| !self.is_ending.get()) {
            let job = if self.random.one_in(2) { job::NAME } else { JOURNAL };
            let name = || job.to_owned();
            let scratch = format!("scratch-{round}");
            let changes = match self.random.one_in(2) {
                true => [Change::PauseJob { name: name() }, Change::ResumeJob { name: name(), skip: false }],
                false => [job::create_topic(&scratch, 2, &[]), Change::DeleteTopic { name: scratch }],
            };
            for change in changes {
                sleep(self.random.millis(0..3000)).await;
                let request = RequestId(self.random.any());
                let send = async |context: &RequestContext| context.change(request, change.clone()).await;
                while !self.is_ending.get() && self.at_any_node(300, send).await?.is_none() {}
            }
        }
        Ok(())
    }
}

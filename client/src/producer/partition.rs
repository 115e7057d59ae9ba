//! One partition of a producer: its queue of batches, and the task that sends them on a stream of their own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use logmill_types::batch::{BatchBuilder, NewRecord, Sequence, sequence_after};
use logmill_types::limits::MAX_BATCHES_IN_FLIGHT;
use logmill_types::{Error, ErrorKind, PartitionId, Result};
use logmill_wire::{Reply, Request};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{Outcome, Shared};
use crate::retry::RetryPolicy;
use crate::stream::{Stream, unexpected};

/// A partial batch is sent only while fewer than this many batches are in flight. Otherwise it keeps filling.
const MAX_IN_FLIGHT_FOR_PARTIAL: usize = 2;

pub(super) struct PartitionSender {
    queue: Arc<Queue>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Queue {
    state: Mutex<QueueState>,
    has_new_batch: Notify,
}

#[derive(Default)]
struct QueueState {
    waiting: VecDeque<Waiting>,
    last_outcome: Option<Outcome>,
    is_closed: bool,
}

#[derive(Default)]
struct Waiting {
    builder: BatchBuilder,
    /// The bytes of the producer's buffer that this batch's records occupy.
    buffer_bytes: usize,
    outcome: Outcome,
}

impl PartitionSender {
    pub fn start(shared: Arc<Shared>, index: u32, runtime: &tokio::runtime::Handle) -> Self {
        let queue = Arc::new(Queue::default());
        let sender = Sender {
            partition: PartitionId { topic: shared.destination.topic, index },
            retry_policy: shared.link.client.retry_policy(),
            queue: queue.clone(),
            in_flight: VecDeque::new(),
            in_doubt: 0,
            failure: Error::new(ErrorKind::UnknownOutcome, "the producer was dropped"),
            next_sequence: 0,
            shared,
        };
        Self { queue, _task: AbortOnDropHandle::new(runtime.spawn(sender.run())) }
    }

    /// Queues a record. Returns its batch's outcome and its index in that batch, or `None` if the sender has failed.
    pub fn push(&self, record: &NewRecord<'_>, size: usize, batch_bytes: usize) -> Option<(Outcome, u32)> {
        let mut state = self.queue.state.lock();
        if state.is_closed {
            return None;
        }
        let is_new = state.waiting.back().is_none_or(|last| !last.builder.has_room(record, batch_bytes));
        if is_new {
            let batch = Waiting::default();
            state.last_outcome = Some(batch.outcome.clone());
            state.waiting.push_back(batch);
        }
        let batch = state.waiting.back_mut()?;
        let pushed = (batch.outcome.clone(), batch.builder.count());
        batch.builder.push(record);
        batch.buffer_bytes += size;
        drop(state);
        if is_new {
            self.queue.has_new_batch.notify_one();
        }
        Some(pushed)
    }

    pub fn last_outcome(&self) -> Option<Outcome> {
        self.queue.state.lock().last_outcome.clone()
    }
}

struct InFlight {
    frame: Bytes,
    count: u32,
    buffer_bytes: usize,
    outcome: Outcome,
}

struct Sender {
    shared: Arc<Shared>,
    queue: Arc<Queue>,
    partition: PartitionId,
    retry_policy: RetryPolicy,
    in_flight: VecDeque<InFlight>,
    /// How many of the in-flight batches an earlier try may have stored.
    in_doubt: usize,
    next_sequence: i32,
    /// The error that unacknowledged batches receive when the sender ends.
    failure: Error,
}

impl Sender {
    async fn run(mut self) {
        loop {
            let Err(error) = self.send_on_new_stream().await;
            if error.kind() == ErrorKind::UnknownOutcome {
                self.in_doubt = self.in_flight.len();
            }
            if let Err(error) = self.shared.link.after_failure(&mut self.retry_policy, error).await {
                // An earlier try may have stored the batches even if the last was refused, unless the topic is gone.
                let is_unknown = self.in_doubt > 0 && error.kind() != ErrorKind::NotFound;
                self.failure = if is_unknown { error.with_kind(ErrorKind::UnknownOutcome) } else { error };
                self.shared.failure.get_or_init(|| self.failure.clone());
                return self.shared.free_bytes.close();
            }
        }
    }

    /// Opens a stream and first resends the unacknowledged batches. The shard deduplicates them by sequence number.
    async fn send_on_new_stream(&mut self) -> Result<std::convert::Infallible> {
        let shard = self.shared.destination.shards[self.partition.index as usize];
        let mut stream = self.retry_policy.within(self.shared.link.open(Some(shard))).await?;
        for frame in self.in_flight.iter().map(|batch| batch.frame.clone()).collect::<Vec<_>>() {
            self.retry_policy.within(stream.send(frame)).await?;
        }
        loop {
            while let Some(frame) = self.take_batch() {
                self.retry_policy.within(stream.send(frame)).await?;
            }
            self.wait(&mut stream).await?;
        }
    }

    fn take_batch(&mut self) -> Option<Bytes> {
        let Waiting { builder, buffer_bytes, outcome } = {
            let waiting = &mut self.queue.state.lock().waiting;
            let limit = if waiting.len() > 1 { MAX_BATCHES_IN_FLIGHT } else { MAX_IN_FLIGHT_FOR_PARTIAL };
            waiting.pop_front_if(|_| self.in_flight.len() < limit)?
        };
        if self.in_flight.is_empty() {
            self.retry_policy.note_progress();
        }
        let (count, first) = (builder.count(), self.next_sequence);
        self.next_sequence = sequence_after(first, count);
        let batch = builder.finish(Some(Sequence { producer: self.shared.id, epoch: 0, first }));
        let frame = Bytes::from(logmill_wire::encode_frame(&Request::Append { partition: self.partition, batch }));
        self.in_flight.push_back(InFlight { frame: frame.clone(), count, buffer_bytes, outcome });
        Some(frame)
    }

    /// Waits for a new batch or an acknowledgement.
    async fn wait(&mut self, stream: &mut Stream) -> Result<()> {
        let reply = tokio::select! {
            biased;
            reply = self.retry_policy.within(stream.receive()), if !self.in_flight.is_empty() => reply?,
            () = self.queue.has_new_batch.notified() => return Ok(()),
        };
        let (Reply::Offset(offset), Some(batch)) = (&reply, self.in_flight.front()) else {
            return Err(unexpected(&reply));
        };
        self.shared.acknowledged.fetch_add(batch.count.into(), Ordering::Relaxed);
        self.shared.free_bytes.add_permits(batch.buffer_bytes);
        let _ = batch.outcome.set(Ok(*offset));
        self.in_flight.pop_front();
        self.in_doubt = self.in_doubt.saturating_sub(1);
        self.retry_policy.note_progress();
        Ok(())
    }
}

/// Fails all outstanding batches, so that no caller is left waiting however the task ends.
impl Drop for Sender {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        state.is_closed = true;
        let waiting = state.waiting.drain(..).map(|batch| batch.outcome);
        for outcome in self.in_flight.drain(..).map(|batch| batch.outcome).chain(waiting) {
            let _ = outcome.set(Err(self.failure.clone()));
        }
    }
}

//! The data of a processor's task that survives when the instance of its code is replaced.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use logmill_processor::interface::{Description, Event, NO_TIME, Role};
use logmill_runtime::StepBuilder;
use logmill_types::partitioner::key_hash;
use logmill_types::time::{END, LOADED, Millis, UNTIMED};
use logmill_types::{Result, ShardId};

use crate::call::Pending;
use crate::keys::{Notes, WAITING};
use crate::store::{Store, Sweeper};
use crate::timers::TimerQueue;

/// A step ends after this long, however slow the processor is, so the thread is soon free for other work.
pub(crate) const STEP_TIME: Duration = Duration::from_millis(25);

/// A message must be consumed whole, so after this long its remaining events are queued in the state.
pub(crate) const MESSAGE_TIME: Duration = Duration::from_millis(75);

pub(crate) const MESSAGE_BYTES: usize = 256 << 10;

/// The queues of waiting events, by priority. Table and broadcast events go before stream events.
pub(crate) const QUEUES: [u8; 2] = [0, STREAM_QUEUE];

pub(crate) const STREAM_QUEUE: u8 = 1;

/// Everything that outlives an instance of the processor.
#[derive(Default)]
pub(crate) struct Task {
    pub description: Description,
    pub store: Store,
    pub notes: Notes,
    pub sweeper: Sweeper,
    /// The event-time timers, then the processing-time timers.
    pub timers: [TimerQueue; 2],
    /// For each of `QUEUES`, a lower bound on the storage key of its first event, or `None` if it is empty.
    pub waiting: [Option<Vec<u8>>; 2],
    pub watermark: Millis,
    pub metrics: BTreeSet<String>,
    pub pending: Pending,
    /// Events forwarded to keys that this task owns, which the processor has not yet taken.
    pub forwarded: VecDeque<Vec<u8>>,
    pub draws: u64,
    /// The current second and the number of lines logged in it, for rate limiting.
    pub logged: (Millis, u32),
    pub outgoing: BTreeMap<ShardId, Vec<u8>>,
    pub began: Option<Instant>,
}

impl Task {
    pub fn role(&self, event: &Event) -> Role {
        self.description.inputs.get(event.input as usize).map_or(Role::Stream, |input| input.role)
    }

    pub fn shown_watermark(&self) -> Millis {
        if self.watermark <= LOADED || self.watermark == UNTIMED { NO_TIME } else { self.watermark }
    }

    pub fn has_run_for(&self, time: Duration) -> bool {
        self.began.is_some_and(|began| began.elapsed() >= time)
    }

    pub fn should_end_step(&self, step: &StepBuilder) -> bool {
        self.has_run_for(STEP_TIME) || step.is_full(self.bytes())
    }

    pub fn bytes(&self) -> usize {
        self.store.dirty_bytes + self.outgoing.values().map(Vec::len).sum::<usize>()
    }

    /// The queue that has an event which may be taken now.
    pub fn ready_queue(&self) -> Option<u8> {
        let is_ready = |queue: &u8| self.waiting[usize::from(*queue)].is_some();
        QUEUES.into_iter().find(is_ready).filter(|queue| *queue != STREAM_QUEUE || self.notes.is_loaded)
    }

    /// Queues an event in the state unless it can be processed now. Returns whether it was queued.
    pub fn make_wait(&mut self, event: &Event, step: &StepBuilder) -> Result<bool> {
        let queue = if self.role(event) == Role::Stream { STREAM_QUEUE } else { QUEUES[0] };
        let is_behind = self.waiting[..=usize::from(queue)].iter().any(Option::is_some);
        let is_early = queue == STREAM_QUEUE && !self.notes.is_loaded;
        if !is_behind && !is_early && !self.has_run_for(MESSAGE_TIME) && !step.is_overfull(self.bytes()) {
            return Ok(false);
        }
        self.notes.serial += 1;
        let (shard, hash) = (step.shard().0.to_be_bytes(), event.key.map_or(0, key_hash).to_be_bytes());
        let (place, mut bytes) =
            ([&[WAITING, queue][..], &self.notes.serial.to_be_bytes(), &shard, &hash].concat(), vec![]);
        event.encode(&mut bytes);
        self.store.add(&step.state, &place, bytes.into())?;
        self.store.keep();
        self.waiting[usize::from(queue)].get_or_insert(place);
        Ok(true)
    }

    pub fn send(&mut self, receiver: ShardId, event: &Event, step: &mut StepBuilder) {
        let message = self.outgoing.entry(receiver).or_default();
        event.encode(message);
        if message.len() >= MESSAGE_BYTES {
            step.send(receiver, std::mem::take(message).into());
        }
    }

    /// The times up to which event-time and processing-time timers are due.
    pub fn due_until(&self, now: Millis) -> [Option<Millis>; 2] {
        match self.watermark {
            END => [Some(END); 2],
            // Only tables and broadcasts hold the watermark, so there is no event time.
            UNTIMED => [None, Some(now)],
            watermark => [(watermark > LOADED).then(|| watermark - 1), Some(now)],
        }
    }
}

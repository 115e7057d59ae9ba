//! The data of a processor's task that survives when the instance of its code is replaced.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use logmill_processor::interface::{Description, Event, NO_TIME, Role};
use logmill_runtime::{State, StepBuilder};
use logmill_types::partitioner::key_hash;
use logmill_types::time::{BEGINNING, END, LOADED, Millis, UNTIMED};
use logmill_types::{Result, ShardId};
use rustix::time::{ClockId, clock_gettime};

use crate::call::Pending;
use crate::state::keys::{Notes, WAITING};
use crate::state::{ProcessorState, Sweeper};

/// A step ends after this long, however slow the processor is, so the thread is soon free for other work.
pub(crate) const STEP_TIME: Duration = Duration::from_millis(25);

/// A message must be consumed whole, so after this long its remaining events are queued in the state.
pub(crate) const MESSAGE_TIME: Duration = Duration::from_millis(75);

pub(crate) const MESSAGE_BYTES: usize = 256 << 10;

/// The queues of waiting events, by priority. Table and broadcast events go before stream events.
pub(crate) const QUEUES: [u8; 2] = [0, STREAM_QUEUE];

pub(crate) const STREAM_QUEUE: u8 = 1;

/// The clock is read for each event. The coarse one is several times faster, and at most a few milliseconds behind.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::MonotonicCoarse;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

#[inline]
fn clock() -> Duration {
    Duration::try_from(clock_gettime(CLOCK)).unwrap_or_default()
}

/// Everything that outlives an instance of the processor.
pub(crate) struct Task {
    pub description: Description,
    pub state: ProcessorState,
    pub notes: Notes,
    pub sweeper: Sweeper,
    /// For each of `QUEUES`, a lower bound on the state key of its first event, or `None` if it is empty.
    pub waiting: [Option<Vec<u8>>; 2],
    pub watermark: Millis,
    pub pending: Pending,
    /// Events forwarded to keys that this task owns, which the processor has not yet taken.
    pub forwarded: VecDeque<Vec<u8>>,
    pub draws: u64,
    /// The current second and the number of lines logged in it, for rate limiting.
    pub logged: (Millis, u32),
    pub outgoing: BTreeMap<ShardId, Vec<u8>>,
    /// When the task's current stretch of work began, by `clock`.
    pub began: Option<Duration>,
}

impl Task {
    /// Creates a task without state. The pipeline gives it the stored state when it opens.
    pub fn new(description: Description, notes: Notes) -> Result<Self> {
        Ok(Self {
            description,
            state: ProcessorState::open(&State::empty())?,
            notes,
            sweeper: Sweeper::default(),
            waiting: [None, None],
            watermark: BEGINNING,
            pending: Pending::default(),
            forwarded: VecDeque::new(),
            draws: RandomState::new().hash_one(0),
            logged: (0, 0),
            outgoing: BTreeMap::new(),
            began: None,
        })
    }

    /// Starts the time that `has_run_for` measures, unless it is running.
    pub fn begin(&mut self) {
        self.began.get_or_insert_with(clock);
    }

    pub fn role(&self, event: &Event) -> Role {
        self.description.inputs.get(event.input as usize).map_or(Role::Stream, |input| input.role)
    }

    pub fn shown_watermark(&self) -> Millis {
        if self.watermark <= LOADED || self.watermark == UNTIMED { NO_TIME } else { self.watermark }
    }

    pub fn has_run_for(&self, time: Duration) -> bool {
        self.began.is_some_and(|began| clock() >= began + time)
    }

    pub fn should_end_step(&self, step: &StepBuilder) -> bool {
        self.has_run_for(STEP_TIME) || step.is_full(self.bytes())
    }

    pub fn bytes(&self) -> usize {
        self.state.held_bytes() + self.outgoing.values().map(Vec::len).sum::<usize>()
    }

    /// The queue that has an event which may be taken now.
    pub fn ready_queue(&self) -> Option<u8> {
        let is_ready = |queue: &u8| self.waiting[usize::from(*queue)].is_some();
        QUEUES.into_iter().find(is_ready).filter(|queue| *queue != STREAM_QUEUE || self.notes.is_loaded)
    }

    /// Queues an event in the state unless it can be processed now. Returns whether it was queued.
    pub fn make_wait(&mut self, event: &Event, step: &mut StepBuilder) -> bool {
        let queue = if self.role(event) == Role::Stream { STREAM_QUEUE } else { QUEUES[0] };
        let is_behind = self.waiting[..=usize::from(queue)].iter().any(Option::is_some);
        let is_early = queue == STREAM_QUEUE && !self.notes.is_loaded;
        if !is_behind && !is_early && !self.has_run_for(MESSAGE_TIME) && !step.is_overfull(self.bytes()) {
            return false;
        }
        self.notes.serial += 1;
        let (shard, hash) = (step.shard().0.to_be_bytes(), event.key.map_or(0, key_hash).to_be_bytes());
        let (state_key, mut bytes) =
            ([&[WAITING, queue][..], &self.notes.serial.to_be_bytes(), &shard, &hash].concat(), vec![]);
        event.encode(&mut bytes);
        step.state.put(state_key.clone().into(), bytes.into(), None);
        self.waiting[usize::from(queue)].get_or_insert(state_key);
        true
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

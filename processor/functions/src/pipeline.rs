//! One task of a processor's job.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use logmill_processor::interface::{Description, Event, NO_TIME, Role};
use logmill_proto::partitioner::key_hash;
use logmill_proto::time::{BEGINNING, END, LOADED, Millis, UNTIMED};
use logmill_proto::{Error, Result, ShardId, codec};
use logmill_runtime::{
    Effects, EventTimeRules, Gate, IdleRules, InputRecord, InputRole, InputRules, NO_ROOM, Pipeline, Rules, Stop,
    Timers,
};

use crate::call::{Call, Feed, Pending};
use crate::code::{Instance, Launcher};
use crate::keys::{self, METRIC, NOTES, Notes, WAITING};
use crate::plan::{Options, Plan, check_description};
use crate::store::{Store, Sweeper};
use crate::timers::TimerQueue;

/// A step ends after this long, however slow the processor is, so the thread is soon free for other work.
const STEP_TIME: Duration = Duration::from_millis(25);

/// A message cannot be taken in part, so after this long the rest of it waits in the state.
const MESSAGE_TIME: Duration = Duration::from_millis(75);
const MESSAGE_BYTES: usize = 256 << 10;

/// The events of tables and broadcasts go before those of streams.
pub(crate) const QUEUES: [u8; 2] = [0, STREAM_QUEUE];
pub(crate) const STREAM_QUEUE: u8 = 1;

/// All that outlasts an instance.
pub(crate) struct Task {
    pub description: Description,
    pub store: Store,
    pub notes: Notes,
    pub sweeper: Sweeper,
    /// Event time's, and the clock's.
    pub timers: [TimerQueue; 2],
    /// For each of [`QUEUES`], where its first event is at the earliest. `None` if it is empty.
    pub waiting: [Option<Vec<u8>>; 2],
    pub watermark: Millis,
    pub metrics: BTreeSet<String>,
    pub pending: Pending,
    /// Forwarded to keys of this task's, and not yet taken.
    pub forwarded: VecDeque<Vec<u8>>,
    pub draws: u64,
    /// A second, and how many lines were logged in it.
    pub logged: (Millis, u32),
    outgoing: BTreeMap<ShardId, Vec<u8>>,
    began: Option<Instant>,
}

impl Task {
    pub fn role(&self, event: &Event) -> Role {
        self.description.inputs.get(event.input as usize).map_or(Role::Stream, |input| input.role)
    }

    pub fn shown_watermark(&self) -> Millis {
        if self.watermark <= LOADED || self.watermark == UNTIMED { NO_TIME } else { self.watermark }
    }

    fn has_run_for(&self, time: Duration) -> bool {
        self.began.is_some_and(|began| began.elapsed() >= time)
    }

    pub fn should_end_step(&self, effects: &Effects) -> bool {
        self.has_run_for(STEP_TIME) || effects.is_full(self.bytes())
    }

    fn bytes(&self) -> usize {
        self.store.dirty_bytes + self.outgoing.values().map(Vec::len).sum::<usize>()
    }

    /// The queue that has an event which may be taken now.
    pub fn ready_queue(&self) -> Option<u8> {
        let is_ready = |queue: &u8| self.waiting[usize::from(*queue)].is_some();
        QUEUES.into_iter().find(is_ready).filter(|queue| *queue != STREAM_QUEUE || self.notes.is_loaded)
    }

    /// Puts an event in the state, unless it can be processed now. Returns whether it did.
    pub fn make_wait(&mut self, event: &Event, effects: &Effects) -> Result<bool> {
        let queue = if self.role(event) == Role::Stream { STREAM_QUEUE } else { QUEUES[0] };
        let is_behind = self.waiting[..=usize::from(queue)].iter().any(Option::is_some);
        let is_early = queue == STREAM_QUEUE && !self.notes.is_loaded;
        if !is_behind && !is_early && !self.has_run_for(MESSAGE_TIME) && !effects.is_overfull(self.bytes()) {
            return Ok(false);
        }
        self.notes.serial += 1;
        let (shard, hash) = (effects.shard().0.to_be_bytes(), event.key.map_or(0, key_hash).to_be_bytes());
        let (place, mut bytes) =
            ([&[WAITING, queue][..], &self.notes.serial.to_be_bytes(), &shard, &hash].concat(), vec![]);
        event.encode(&mut bytes);
        self.store.add(&effects.state, &place, bytes.into())?;
        self.store.keep();
        self.waiting[usize::from(queue)].get_or_insert(place);
        Ok(true)
    }

    pub fn send(&mut self, receiver: ShardId, event: &Event, effects: &mut Effects) {
        let message = self.outgoing.entry(receiver).or_default();
        event.encode(message);
        if message.len() >= MESSAGE_BYTES {
            effects.send(receiver, std::mem::take(message).into());
        }
    }

    /// The last time at which a timer of each kind is due.
    pub fn due_until(&self, now: Millis) -> [Option<Millis>; 2] {
        match self.watermark {
            END => [Some(END); 2],
            // Only tables and broadcasts hold it.
            UNTIMED => [None, Some(now)],
            watermark => [(watermark > LOADED).then(|| watermark - 1), Some(now)],
        }
    }
}

pub(crate) struct FunctionPipeline {
    launcher: Launcher,
    instance: Option<Box<dyn Instance>>,
    options: Options,
    follows_watermark: bool,
    task: Task,
    stored_notes: Notes,
}

impl FunctionPipeline {
    pub fn new(launcher: Launcher, plan: Plan) -> Self {
        let notes = Notes { is_loaded: !plan.preloads(), ..Notes::default() };
        let (store, sweeper, waiting, metrics, pending, forwarded, logged, outgoing) = Default::default();
        Self {
            launcher,
            instance: None,
            options: plan.options,
            follows_watermark: plan.is_timed() || plan.preloads(),
            stored_notes: notes,
            task: Task {
                description: plan.description,
                timers: [false, true].map(TimerQueue::new),
                watermark: BEGINNING,
                draws: RandomState::new().hash_one(0),
                began: None,
                notes,
                store,
                sweeper,
                waiting,
                metrics,
                pending,
                forwarded,
                logged,
                outgoing,
            },
        }
    }

    /// Has the processor take all that `feed` gives. An instance that fails is replaced, and the next goes on.
    fn run(&mut self, feed: Feed<'_, '_, '_>, effects: &mut Effects) -> Result<(), Stop> {
        self.task.began.get_or_insert_with(Instant::now);
        let mut call = Call::new(&mut self.task, effects, feed);
        while call.has_more()? {
            let mut instance = match self.instance.take() {
                Some(instance) => instance,
                None => launch(&self.launcher, &mut call.task.description)?,
            };
            let outcome = instance.run(&mut call);
            self.instance = Some(instance).filter(|instance| outcome.is_ok() && !instance.is_bloated());
            call.end_run(outcome)?;
        }
        Ok(())
    }
}

/// A program that embeds the processor may have changed it. Its state is found by name, and may differ.
fn launch(launcher: &Launcher, known: &mut Description) -> Result<Box<dyn Instance>> {
    let (instance, description) = launcher.launch()?;
    check_description(&description).map_err(Error::invalid)?;
    if (&description.inputs, &description.side_outputs) != (&known.inputs, &known.side_outputs) {
        return Err(Error::invalid("the processor has other inputs or outputs now, so run `logmill job replace`"));
    }
    *known = description;
    Ok(instance)
}

impl Pipeline for FunctionPipeline {
    fn rules(&self) -> Rules {
        let Options { idle_timeout: timeout, idle_advance: advance, fail_on_error, .. } = self.options;
        let is_timed = self.task.description.inputs.iter().any(|input| input.watermark_delay_ms.is_some());
        let watermark = self.follows_watermark.then_some(IdleRules { timeout: timeout.filter(|_| is_timed), advance });
        Rules { watermark, shuffle: Some(0), fail_on_error, records_per_call: usize::MAX }
    }

    fn input_rules(&self, input: usize) -> InputRules {
        let (input, Options { max_future, idle_timeout, .. }) = (&self.task.description.inputs[input], self.options);
        let late_after = (!input.windowed).then_some(0);
        let rules = |delay| EventTimeRules { delay, max_future, idle_timeout, late_after, from_view: false };
        let role = match (input.role, input.watermark_delay_ms) {
            (Role::Stream, Some(_)) => InputRole::Timed,
            (Role::Stream, None) => InputRole::Untimed,
            _ => InputRole::Preloaded,
        };
        InputRules { event_time: input.watermark_delay_ms.map(rules), role, names_schemas: false }
    }

    fn open(&mut self, effects: &mut Effects) -> Result<(), Stop> {
        let task = &mut self.task;
        if let Some(notes) = effects.state.get(&[NOTES])? {
            let notes = codec::decode(&notes).map_err(|cause| Error::internal(format!("its state: {cause}")))?;
            (task.notes, self.stored_notes) = (notes, notes);
        }
        if task.notes.expires {
            task.sweeper.note(effects.now());
        }
        for queue in QUEUES {
            let first = effects.state.scan(&[WAITING, queue], &[WAITING, queue + 1], 1)?.pop();
            task.waiting[usize::from(queue)] = first.map(|(place, _)| place.into());
        }
        let metrics = effects.state.scan(&[METRIC], &keys::end_of(&[METRIC]), 1024)?;
        task.metrics = metrics.iter().map(|(place, _)| String::from_utf8_lossy(&place[1..]).into()).collect();
        Ok(())
    }

    fn takes(&self, input: usize) -> bool {
        let task = &self.task;
        task.ready_queue().is_none() && (task.notes.is_loaded || task.description.inputs[input].role != Role::Stream)
    }

    fn process(&mut self, records: &[InputRecord<'_>], gate: &mut Gate<'_>, effects: &mut Effects) -> Result<(), Stop> {
        self.run(Feed::records(records, gate), effects)
    }

    fn receive(&mut self, message: &[u8], effects: &mut Effects) -> Result<(), Stop> {
        self.run(Feed::Message(message), effects)
    }

    fn cached_bytes(&self) -> usize {
        self.task.store.cached_bytes()
    }

    fn clear_cache(&mut self) {
        self.task.store = Default::default();
    }

    fn held_bytes(&self) -> usize {
        let is_busy = self.task.has_run_for(STEP_TIME) || self.task.ready_queue().is_some();
        if is_busy { NO_ROOM } else { self.task.bytes() }
    }

    fn close_step(&mut self, watermark: Millis, effects: &mut Effects) -> Result<Timers, Stop> {
        self.task.watermark = watermark;
        self.task.notes.is_loaded |= watermark != BEGINNING;
        self.task.began = None;
        self.run(Feed::Due { has_begun: false }, effects)?;

        let (task, now) = (&mut self.task, effects.now());
        task.began = None;
        task.sweeper.sweep(&mut task.store, &mut effects.state, now)?;
        task.notes.expires = task.sweeper.wake_at.is_some();
        if std::mem::replace(&mut self.stored_notes, task.notes) != task.notes {
            task.store.put(&effects.state, &[NOTES], Some(codec::encode(&task.notes).into()))?;
        }
        let cache_bytes = effects.cache_bytes();
        task.store.close_step(&mut effects.state, cache_bytes);
        for (receiver, message) in std::mem::take(&mut task.outgoing).into_iter().filter(|(_, it)| !it.is_empty()) {
            effects.send(receiver, message.into());
        }

        let mut firsts = task.timers.iter().map(|timers| timers.first).zip(task.due_until(now));
        let is_waiting = task.waiting.iter().any(Option::is_some);
        let is_timer_due = !is_waiting && firsts.any(|(first, until)| first.is_some() && first <= until);
        let next_timer = task.timers[0].first.filter(|_| watermark != UNTIMED);
        Ok(Timers {
            next_output_at: match task.ready_queue() {
                Some(_) => Some(BEGINNING),
                None if is_waiting => Some(LOADED),
                None => next_timer.map(|time| time.max(LOADED).saturating_add(1)),
            },
            more_due: is_timer_due || task.ready_queue().is_some(),
            wake_at: task.timers[1].first.filter(|_| !is_waiting).into_iter().chain(task.sweeper.wake_at).min(),
            ..Timers::default()
        })
    }
}

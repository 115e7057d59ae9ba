//! The task loop.
//!
//! Step size adapts to load, and no timer waits for a batch to fill. A lightly loaded task commits each record at once.
//! With two steps in flight it waits, and then takes everything that has arrived. An idle task is offered batches
//! before they are committed, and its speculative step is then written in the same log entry as the batch.

mod memory;
mod reading;
mod views;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryFutureExt};
use logmill_engine::host::{BackfillPermit, BoundedRead, Offer, Pending, Pressure, Seat, TaskHost};
use logmill_engine::{Stop, TaskSpec};
use logmill_types::limits::MAX_ENTRY_BYTES;
use logmill_types::memory::Reservation;
use logmill_types::step::{EdgeFetch, Step, TaskSummary, ViewWatermark, WatermarkStatus};
use logmill_types::time::{BEGINNING, END, Millis};
use logmill_types::units::format_size;
use logmill_types::{EdgeId, Error, ErrorKind, Offset, TaskEpoch};
use tokio::time::Instant;

use self::memory::StepMemory;
use crate::inputs::{Input, Inputs};
use crate::peers::Peer;
use crate::watermarks::Idleness;
use crate::{InputRole, Pipeline, Rules, State, StepBuilder};

/// One step is on its way to the disk while the next is built.
const MAX_STEPS_IN_FLIGHT: usize = 2;

/// A task that waits for a timer looks at the clock this often, since the clock may be set forward.
const CLOCK_RECHECK: Duration = Duration::from_secs(5);

enum Event {
    Appended(usize),
    Fetched(usize, (EdgeFetch, Option<Reservation>)),
    /// An input's index, a watermark from its upstream view, and the offset from which that watermark applies.
    Promised(usize, (ViewWatermark, Offset)),
    Processed(Millis),
    Room(Reservation),
    Applied,
}

struct Task {
    host: Arc<dyn TaskHost>,
    pipeline: Box<dyn Pipeline>,
    rules: Rules,
    epoch: TaskEpoch,
    next_step: u64,
    step_builder: StepBuilder,
    inputs: Inputs,
    peers: Vec<Peer>,
    /// The peers whose fetch has come back, in order of arrival.
    answered: VecDeque<usize>,
    idleness: Option<Idleness>,
    wake_at: Option<Instant>,
    /// Whether a timer, a watermark or unfinished work needs a step even if there is no input.
    is_step_due: bool,
    events: FuturesUnordered<Pending<Event>>,
    /// For each step in flight, the edge positions and the memory to release once it is applied.
    in_flight: VecDeque<(Vec<(EdgeId, u64)>, Reservation)>,
    memory: StepMemory,
    logged_summary: TaskSummary,
    passed_on: ViewWatermark,
    /// Whether the task is waiting for an `Event::Processed`.
    awaits_processed: bool,
    /// Prefetches by input index, each with the offset at which it starts.
    reads_ahead: BTreeMap<usize, (Offset, Pending<BoundedRead>)>,
    /// Whether the last read was large and left more to read.
    has_backlog: bool,
    /// Held from one backlog read until the next read, or until the step is built.
    backfill_permit: Option<BackfillPermit>,
    /// Set when a record fails the job. The step with the earlier records is still committed.
    failure: Option<Stop>,
}

/// Starts a new epoch, and runs it until the task has finished or must stop. Dropping the future is safe.
pub async fn run(
    host: Arc<dyn TaskHost>,
    spec: TaskSpec,
    pipeline: Result<Box<dyn Pipeline>, Error>,
) -> Result<(), Stop> {
    let pipeline = pipeline?;
    let (epoch, progress) = host.start().await?;
    if progress.summary.finished {
        return Ok(());
    }
    let (rules, is_held) = (pipeline.rules(), spec.job.hold.is_some());
    let state = State::new(host.clone(), progress.summary.state_bytes);
    let mut task = Task {
        passed_on: ViewWatermark::decode(state.get(ViewWatermark::STATE_KEY)?)?,
        inputs: Inputs::new(&spec, &progress, &*pipeline),
        peers: rules.shuffle.map(|operator| Peer::all(&spec, operator, &progress)).unwrap_or_default(),
        step_builder: StepBuilder::new(Arc::new(spec), state, progress.summary.clone(), rules.fail_on_error),
        idleness: rules.watermark.filter(|_| !is_held).and_then(Idleness::new),
        logged_summary: progress.summary,
        next_step: 0,
        answered: VecDeque::new(),
        wake_at: None,
        is_step_due: true,
        events: FuturesUnordered::new(),
        in_flight: VecDeque::new(),
        memory: StepMemory::new(host.step_memory(), host.cache_share()),
        reads_ahead: BTreeMap::new(),
        has_backlog: false,
        awaits_processed: false,
        backfill_permit: None,
        failure: None,
        host,
        pipeline,
        rules,
        epoch,
    };
    task.open()?;
    task.run().await
}

impl Task {
    fn open(&mut self) -> Result<(), Stop> {
        for at in 0..self.inputs.all.len() {
            let input = &mut self.inputs.all[at];
            if input.rules.role == InputRole::Preloaded && self.logged_summary.status.watermark == BEGINNING {
                input.preload_to = Some(self.host.bounds(input.origin.id())?.stable);
            }
            self.schedule_input(at)?;
            self.watch_view(at);
        }
        for at in 0..self.peers.len() {
            self.host.release_edge(self.peers[at].edge, self.peers[at].position);
            self.fetch_from(at);
        }
        (self.step_builder.now, self.step_builder.registry) = (self.host.now(), self.host.registry());
        self.host.note_work(self.logged_summary.counts.read, &[]);
        self.pipeline.open(&mut self.step_builder)
    }

    async fn run(&mut self) -> Result<(), Stop> {
        while !self.logged_summary.finished && self.failure.is_none() {
            self.handle_ready_events()?;
            if self.in_flight.len() >= MAX_STEPS_IN_FLIGHT {
                self.wait_for_event().await?;
                continue;
            }
            let pressure = self.host.pressure();
            let steps = pressure <= Pressure::Edge && self.has_work(pressure) && self.reserve_step();
            if steps {
                self.step(pressure).await?;
            }
            self.memory.release();
            if pressure != Pressure::None {
                self.reads_ahead.clear();
            }
            if steps && self.has_work(pressure) {
                tokio::task::yield_now().await;
            } else if !self.logged_summary.finished && self.failure.is_none() {
                self.wait_for_work(pressure).await?;
            }
        }
        while !self.in_flight.is_empty() {
            self.wait_for_event().await?;
            self.memory.release();
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    fn has_work(&self, pressure: Pressure) -> bool {
        let may_read = pressure == Pressure::None;
        self.is_step_due || !self.answered.is_empty() || may_read && self.inputs.has_readable(&*self.pipeline)
    }

    fn handle_ready_events(&mut self) -> Result<(), Stop> {
        while let Some(Some(event)) = self.events.next().now_or_never() {
            self.handle(event?)?;
        }
        Ok(())
    }

    async fn wait_for_event(&mut self) -> Result<(), Stop> {
        let Some(event) = self.events.next().await else { return std::future::pending().await };
        self.handle(event?)
    }

    async fn wait_for_work(&mut self, pressure: Pressure) -> Result<(), Stop> {
        let (host, wake_at) = (self.host.clone(), self.wake_at);
        let may_ride = pressure == Pressure::None && self.in_flight.len() < MAX_STEPS_IN_FLIGHT;
        let (has_cache, cache_is_wanted) = (self.memory.cache.bytes() > 0, self.memory.cache_is_wanted());
        let offer = tokio::select! {
            biased;
            offer = async { host.next_offer().await }, if may_ride => offer,
            handled = self.wait_for_event() => return handled,
            changed = async { host.pressure_changed(pressure).await }, if pressure != Pressure::None => return Ok(changed?),
            Some(()) = async { tokio::time::sleep_until(wake_at?).await; Some(()) } => {
                (self.wake_at, self.is_step_due) = (None, true);
                return Ok(());
            }
            () = cache_is_wanted, if has_cache => {
                self.clear_cache();
                return Ok(());
            }
        };
        // An uncommitted batch must not fail the job. If the batch does commit, the next epoch hits the same error.
        self.ride(offer).await.map_err(|stop| match stop {
            Stop::Failed(failure) => Stop::Interrupted(Error::unavailable(failure.reason)),
            interrupted => interrupted,
        })
    }

    /// Builds a speculative step from a batch that is about to be proposed, if that batch is the next to read.
    async fn ride(&mut self, Offer { partition, stored, seat }: Offer) -> Result<(), Stop> {
        let is_next = |input: &Input| {
            (input.origin.id(), input.progress.position, input.limit())
                == (partition, stored.batch.base_offset(), Offset::MAX)
        };
        let Some(at) = self.inputs.all.iter().position(is_next) else { return Ok(()) };
        let batches = [stored];
        let records = self.unread_records(at, &batches)?;
        if !self.pipeline.takes(self.inputs.all[at].origin.input) || self.lacks_schema(at, &records) {
            return Ok(());
        }
        self.step_builder.now = self.host.now();
        self.inputs.all[at].wake();
        self.process(at, &records, &batches)?;
        self.failure.take().map_or(Ok(()), Err)?;
        let input = &mut self.inputs.all[at];
        input.at_end_since = (input.progress.position == batches[0].batch.end_offset()).then(Instant::now);
        self.end_step(Some(seat)).await
    }

    fn handle(&mut self, event: Event) -> Result<(), Stop> {
        self.is_step_due |= matches!(event, Event::Promised(..) | Event::Processed(_));
        match event {
            Event::Appended(at) => self.note_append(at)?,
            Event::Fetched(at, (fetched, room)) => {
                self.peers[at].accept(fetched, room);
                self.answered.push_back(at);
            }
            Event::Promised(at, promised) => self.inputs.all[at].promised = Some(promised),
            Event::Processed(time) => (self.step_builder.processed_before, self.awaits_processed) = (time, false),
            Event::Room(room) => self.memory.grant(room),
            Event::Applied => {
                self.step_builder.state.forget_oldest_step();
                for (edge, position) in self.in_flight.pop_front().into_iter().flat_map(|(received, _)| received) {
                    self.host.release_edge(edge, position);
                }
            }
        }
        Ok(())
    }

    fn fetch_from(&mut self, at: usize) {
        let peer = &self.peers[at];
        let fetch = self.host.fetch_edge(peer.edge, peer.position, peer.status);
        self.events.push(fetch.map_ok(move |fetched| Event::Fetched(at, fetched)).boxed());
    }

    fn is_full(&self) -> bool {
        self.step_builder.is_full(self.pipeline.held_bytes())
    }

    /// Builds one step from all that is waiting, and proposes it if it changes anything.
    async fn step(&mut self, pressure: Pressure) -> Result<(), Stop> {
        self.step_builder.now = self.host.now();
        // Rows from other tasks come first and are taken under any edge pressure, so tasks cannot block each other.
        self.receive()?;
        if pressure == Pressure::None {
            self.read_inputs().await?;
        }
        self.end_step(None).await
    }

    /// Closes and proposes the step.
    async fn end_step(&mut self, seat: Option<Seat>) -> Result<(), Stop> {
        // A partition that received a record during the reads must not be marked idle.
        self.handle_ready_events()?;
        self.follow_views();
        let others = self.peers.iter().map(|peer| peer.status).reduce(WatermarkStatus::merge);
        self.wake_at = self.idleness.as_mut().and_then(|idle| idle.update(Instant::now(), &mut self.inputs, others));
        let status = self.inputs.watermark_status();
        let watermark = others.into_iter().fold(status, WatermarkStatus::merge).watermark;
        let timers = self.pipeline.close_step(watermark, &mut self.step_builder)?;
        self.step_builder.cache_bytes = self.memory.cache.report(self.pipeline.cached_bytes());
        timers.passed_on.into_iter().for_each(|reached| self.pass_on(reached));
        if let Some(oldest) = timers.oldest_deletion.filter(|oldest| *oldest >= self.step_builder.processed_before)
            && !std::mem::replace(&mut self.awaits_processed, true)
        {
            self.events.push(self.host.processed_before(oldest).map_ok(Event::Processed).boxed());
        }
        let sleep = |at: Millis| Duration::from_millis(at.saturating_sub(self.step_builder.now).max(0) as u64);
        let by_clock = timers.wake_at.map(|at| Instant::now() + sleep(at).min(CLOCK_RECHECK));
        self.wake_at = self.wake_at.into_iter().chain(by_clock).min();

        let summary = &mut self.step_builder.summary;
        summary.status = status;
        summary.state_bytes = self.step_builder.state.total_bytes();
        summary.next_output_at = timers.next_output_at;
        summary.finished = watermark == END && !timers.more_due && !timers.awaits_rows;
        (self.backfill_permit, self.is_step_due) = (None, timers.more_due);
        self.host.note_work(summary.counts.read, self.pipeline.work_done());
        self.propose(seat).await
    }

    fn receive(&mut self) -> Result<(), Stop> {
        while !self.is_full()
            && let Some(&at) = self.answered.front()
        {
            match self.peers[at].next_message() {
                Some(message) => self.pipeline.receive(&message, &mut self.step_builder)?,
                None => {
                    self.answered.pop_front();
                    self.fetch_from(at);
                }
            }
        }
        Ok(())
    }

    async fn propose(&mut self, seat: Option<Seat>) -> Result<(), Stop> {
        let inputs = self.inputs.take_changes();
        let received: Vec<_> = self.peers.iter_mut().filter_map(Peer::take_change).collect();
        let step_builder = &mut self.step_builder;
        // Nothing changed, so skip the step. A peer's watermark that fires no timer thus costs no commit.
        if inputs.is_empty()
            && received.is_empty()
            && step_builder.is_empty()
            && step_builder.summary == self.logged_summary
        {
            return Ok(());
        }
        let (operator, sender) = (self.rules.shuffle.unwrap_or_default(), step_builder.spec.shard);
        let sent = step_builder.sent.drain(..).map(|(receiver, rows)| (EdgeId { operator, sender, receiver }, rows));
        let step = Step {
            sent: sent.collect(),
            job: step_builder.spec.job.id,
            epoch: self.epoch,
            number: self.next_step,
            summary: step_builder.summary.clone(),
            state: step_builder.state.close_step()?,
            outputs: step_builder.take_outputs(),
            received: received.clone(),
            inputs,
        };
        let size = step.size();
        check_step_size(size)?;
        self.logged_summary = step.summary.clone();
        self.next_step += 1;
        self.in_flight.push_back((received, self.memory.for_proposal(size)));
        let queued = match seat {
            Some(seat) => seat(step),
            None => self.host.propose(step),
        };
        let applied = queued.await?;
        self.events.push(applied.map_ok(|()| Event::Applied).boxed());
        Ok(())
    }
}

fn check_step_size(bytes: usize) -> Result<(), Error> {
    if bytes <= MAX_ENTRY_BYTES {
        return Ok(());
    }
    let problem = format!("a step's results are over {}", format_size(MAX_ENTRY_BYTES as u64));
    Err(Error::new(ErrorKind::TooLarge, problem).with_help("have each record or timer make less state and output"))
}

#[cfg(test)]
#[test]
fn a_step_past_its_limit_is_an_error_that_fails_the_job() {
    assert!(check_step_size(512 << 20).is_ok());
    let error = check_step_size((512 << 20) + 1).unwrap_err();
    assert!(!error.is_retriable() && error.message().contains("over 512"), "{error}");
}

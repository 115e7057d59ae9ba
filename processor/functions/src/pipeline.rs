//! The `Pipeline` that runs one task of a processor's job.

use std::iter::zip;
use std::time::Instant;

use logmill_engine::Stop;
use logmill_processor::interface::{Description, Role};
use logmill_runtime::store::TimerQueue;
use logmill_runtime::{
    EventTimeRules, IdleRules, InputRecord, InputRole, InputRules, LatenessFilter, NO_ROOM, Pipeline, Rules,
    StepBuilder, Timers,
};
use logmill_types::time::{BEGINNING, LOADED, Millis, UNTIMED};
use logmill_types::{Error, Result, codec};

use crate::call::task::{QUEUES, STEP_TIME, Task};
use crate::call::{Call, Feed};
use crate::code::Instance;
use crate::launcher::Launcher;
use crate::plan::{Options, Plan, check_description};
use crate::state::ProcessorState;
use crate::state::format5::Conversion;
use crate::state::keys::{NOTES, Notes, WAITING};

/// The size of a step that converts state. Every task has room for it, however little memory it has.
const CONVERTED_BYTES: usize = 256 << 10;

pub(crate) struct FunctionPipeline {
    launcher: Launcher,
    instance: Option<Box<dyn Instance>>,
    options: Options,
    follows_watermark: bool,
    task: Task,
    stored_notes: Notes,
    /// Present while the state has entries of an earlier format. The task does nothing else until they are converted.
    conversion: Option<Conversion>,
}

impl FunctionPipeline {
    pub fn new(launcher: Launcher, plan: Plan) -> Result<Self> {
        let notes = Notes { is_loaded: !plan.preloads(), ..Notes::default() };
        Ok(Self {
            launcher,
            instance: None,
            options: plan.options,
            follows_watermark: plan.is_timed() || plan.preloads(),
            stored_notes: notes,
            conversion: None,
            task: Task::new(plan.description, notes)?,
        })
    }

    /// Whether there is work that must come before any new input.
    fn has_earlier_work(&self) -> bool {
        self.conversion.is_some() || self.task.ready_queue().is_some()
    }

    /// Fills a step with a part of the conversion, if one is under way. Returns whether it did.
    fn convert(&mut self, step: &mut StepBuilder) -> Result<bool> {
        let Some(conversion) = self.conversion.take() else { return Ok(false) };
        let (state, began) = (&mut self.task.state, Instant::now());
        let should_stop = |bytes| bytes >= CONVERTED_BYTES || began.elapsed() >= STEP_TIME;
        self.conversion = conversion.advance(state, &mut step.state, should_stop)?;
        state.save(&mut step.state);
        state.trim(step.cache_bytes());
        Ok(true)
    }

    /// Runs the processor on every event of `feed`. An instance that fails is replaced, and the new one continues.
    fn run(&mut self, feed: Feed<'_, '_, '_>, step: &mut StepBuilder) -> Result<(), Stop> {
        self.task.begin();
        let mut call = Call::new(&mut self.task, step, feed);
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

/// Starts an instance. A rebuilt native processor may declare different state, but not different inputs or outputs.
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

    fn open(&mut self, step: &mut StepBuilder) -> Result<(), Stop> {
        let task = &mut self.task;
        if let Some(notes) = step.state.get(&[NOTES])? {
            let notes = codec::decode(&notes).map_err(|cause| Error::internal(format!("its state: {cause}")))?;
            (task.notes, self.stored_notes) = (notes, notes);
        }
        if task.notes.expires {
            task.sweeper.note(step.now());
        }
        for queue in QUEUES {
            let first = step.state.scan(&[WAITING, queue], &[WAITING, queue + 1], 1)?.pop();
            task.waiting[usize::from(queue)] = first.map(|(state_key, _)| state_key.into());
        }
        task.state = ProcessorState::open(&step.state)?;
        self.conversion = Conversion::find(&step.state)?;
        Ok(())
    }

    fn takes(&self, input: usize) -> bool {
        let task = &self.task;
        !self.has_earlier_work() && (task.notes.is_loaded || task.description.inputs[input].role != Role::Stream)
    }

    fn process(
        &mut self,
        records: &[InputRecord<'_>],
        lateness: &mut LatenessFilter<'_>,
        step: &mut StepBuilder,
    ) -> Result<(), Stop> {
        self.run(Feed::Records { records, given: 0, before: lateness.progress(), lateness }, step)
    }

    fn receive(&mut self, message: &[u8], step: &mut StepBuilder) -> Result<(), Stop> {
        self.run(Feed::Message(message), step)
    }

    fn cached_bytes(&self) -> usize {
        self.task.state.cached_bytes()
    }

    fn clear_cache(&mut self) {
        self.task.state.trim(0);
    }

    fn held_bytes(&self) -> usize {
        let is_busy = self.task.has_run_for(STEP_TIME) || self.has_earlier_work();
        if is_busy { NO_ROOM } else { self.task.bytes() }
    }

    fn close_step(&mut self, watermark: Millis, step: &mut StepBuilder) -> Result<Timers, Stop> {
        if self.convert(step)? {
            return Ok(Timers { next_output_at: Some(BEGINNING), more_due: true, ..Timers::default() });
        }
        self.task.watermark = watermark;
        self.task.notes.is_loaded |= watermark != BEGINNING;
        self.task.began = None;
        self.run(Feed::Due { has_begun: false }, step)?;

        let (task, now) = (&mut self.task, step.now());
        task.began = None;
        task.sweeper.sweep(&mut task.state.entries, &mut step.state, now)?;
        task.notes.expires = task.sweeper.wake_at.is_some();
        if std::mem::replace(&mut self.stored_notes, task.notes) != task.notes {
            let old_size = step.state.get(&[NOTES])?.map(|old| old.len());
            step.state.put(vec![NOTES].into(), codec::encode(&task.notes).into(), old_size);
        }
        task.state.save(&mut step.state);
        task.state.trim(step.cache_bytes());
        task.pending.shrink();
        for (receiver, message) in std::mem::take(&mut task.outgoing).into_iter().filter(|(_, it)| !it.is_empty()) {
            step.send(receiver, message.into());
        }

        let firsts = task.state.timers.each_ref().map(TimerQueue::next);
        let is_waiting = task.waiting.iter().any(Option::is_some);
        let is_timer_due =
            !is_waiting && zip(firsts, task.due_until(now)).any(|(first, until)| first.is_some() && first <= until);
        let next_timer = firsts[0].filter(|_| watermark != UNTIMED);
        Ok(Timers {
            next_output_at: match task.ready_queue() {
                Some(_) => Some(BEGINNING),
                None if is_waiting => Some(LOADED),
                None => next_timer.map(|time| time.max(LOADED).saturating_add(1)),
            },
            more_due: is_timer_due || task.ready_queue().is_some(),
            wake_at: firsts[1].filter(|_| !is_waiting).into_iter().chain(task.sweeper.wake_at).min(),
            ..Timers::default()
        })
    }
}

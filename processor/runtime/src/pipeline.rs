//! The `Pipeline` trait, through which the runtime drives a job's operators.

use logmill_engine::Stop;
use logmill_engine::host::OperatorWork;
use logmill_types::Result;
use logmill_types::step::ViewWatermark;
use logmill_types::time::Millis;

use crate::{InputRecord, InputRole, InputRules, LatenessFilter, Rules, StepBuilder};

/// A pipeline returns this from `Pipeline::held_bytes` to force the current step to end.
pub const NO_ROOM: usize = usize::MAX / 4;

/// All operators of a job, for one task. After any error it is dropped, and a new one starts from committed state.
pub trait Pipeline: Send {
    fn rules(&self) -> Rules;

    /// Returns the rules for the job input at this index.
    fn input_rules(&self, _input: usize) -> InputRules {
        InputRules { event_time: None, role: InputRole::Untimed, names_schemas: false }
    }

    /// Called once, before any input.
    fn open(&mut self, step_builder: &mut StepBuilder) -> Result<(), Stop>;

    /// Whether the pipeline is ready for records of this input. The answer changes only during its other methods.
    fn takes(&self, _input: usize) -> bool {
        true
    }

    /// Processes consecutive records of one partition. The pipeline must pass at least the first to `lateness`, in
    /// order, and use only those admitted. Records that it did not pass are offered again.
    fn process(
        &mut self,
        records: &[InputRecord<'_>],
        lateness: &mut LatenessFilter<'_>,
        step_builder: &mut StepBuilder,
    ) -> Result<(), Stop>;

    /// Takes a message that another task sent with [`StepBuilder::send`].
    fn receive(&mut self, message: &[u8], step_builder: &mut StepBuilder) -> Result<(), Stop>;

    /// Estimates how many bytes `close_step` would add to the step.
    fn held_bytes(&self) -> usize;

    /// Estimates how many bytes of decoded state the pipeline caches between steps.
    fn cached_bytes(&self) -> usize {
        0
    }

    /// What each operator has done so far, in the order of `Migrator::operators`.
    fn work_done(&self) -> &[OperatorWork] {
        &[]
    }

    /// Drops the cached state. The runtime calls this only between steps.
    fn clear_cache(&mut self) {}

    /// Flushes all buffered work into `step_builder`, and fires the timers up to `watermark` while the step has room.
    fn close_step(&mut self, watermark: Millis, step_builder: &mut StepBuilder) -> Result<Timers, Stop>;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Timers {
    /// The lowest watermark at which the pipeline will emit more output.
    pub next_output_at: Option<Millis>,
    /// Whether some due timers did not fit in the step.
    pub more_due: bool,
    /// Rows may still come from a later stage of another task, even if all input has ended.
    pub awaits_rows: bool,
    /// The wall-clock time at which the pipeline has work to do even without input.
    pub wake_at: Option<Millis>,
    /// The watermark to publish to the jobs that read this job's output.
    pub passed_on: Option<ViewWatermark>,
    /// When the oldest remembered deletion was stored. It can be forgotten once `processed_before` passes that time.
    pub oldest_deletion: Option<Millis>,
}

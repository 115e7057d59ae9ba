//! What the runtime asks of a job's own code.

use logmill_engine::Stop;
use logmill_types::Result;
use logmill_types::registry::Registry;
use logmill_types::step::ViewWatermark;
use logmill_types::time::Millis;

use crate::{Encoder, InputRecord, InputRole, InputRules, LatenessFilter, Rules, StepBuilder};

/// As [`Pipeline::held_bytes`], it ends the step.
pub const NO_ROOM: usize = usize::MAX / 4;

/// Every stage of a job, for one task. It is dropped after any error, and a new one starts from committed state.
pub trait Pipeline: Send {
    fn rules(&self) -> Rules;

    /// For the job's input at this position.
    fn input_rules(&self, _input: usize) -> InputRules {
        InputRules { event_time: None, role: InputRole::Untimed, names_schemas: false }
    }

    /// `None` if its results are stored as it writes them.
    fn encoder(&self, _: &Registry) -> Result<Option<Box<dyn Encoder>>> {
        Ok(None)
    }

    /// Called once, before any input.
    fn open(&mut self, step_builder: &mut StepBuilder) -> Result<(), Stop>;

    /// Whether it is ready for records of the input at this position. That changes only in its other calls.
    fn takes(&self, _input: usize) -> bool {
        true
    }

    /// Takes consecutive records of one partition. It shows at least the first to `lateness`, in order, and uses only those
    /// admitted. The rest are offered again.
    fn process(
        &mut self,
        records: &[InputRecord<'_>],
        lateness: &mut LatenessFilter<'_>,
        step_builder: &mut StepBuilder,
    ) -> Result<(), Stop>;

    /// Takes a message that another task sent with [`StepBuilder::send`].
    fn receive(&mut self, message: &[u8], step_builder: &mut StepBuilder) -> Result<(), Stop>;

    /// About how much [`Pipeline::close_step`] would add to the step.
    fn held_bytes(&self) -> usize;

    /// About how much decoded state it keeps from step to step.
    fn cached_bytes(&self) -> usize {
        0
    }

    /// Drops that. It is called only between two steps.
    fn clear_cache(&mut self) {}

    /// Puts all that it holds into `step_builder`, and fires the timers up to `watermark` while the step has room.
    fn close_step(&mut self, watermark: Millis, step_builder: &mut StepBuilder) -> Result<Timers, Stop>;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Timers {
    /// The least watermark that releases output.
    pub next_output_at: Option<Millis>,
    /// Some were due, and did not fit in the step.
    pub more_due: bool,
    /// Rows may still come from a later stage of another task, even if all input has ended.
    pub awaits_rows: bool,
    /// When, by the clock, there is work to do without any input.
    pub wake_at: Option<Millis>,
    /// For the jobs that read its output.
    pub passed_on: Option<ViewWatermark>,
    /// When the oldest deletion that it remembers was stored. [`StepBuilder::processed_before`] says when that can go.
    pub oldest_deletion: Option<Millis>,
}

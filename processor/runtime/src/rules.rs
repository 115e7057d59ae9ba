//! How a pipeline wants the runtime to treat its inputs and its watermark.

use logmill_types::time::Millis;

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// Present if output waits for the job's watermark.
    pub watermark: Option<IdleRules>,
    /// The id of the operator that receives rows from other tasks, if there is one.
    pub shuffle: Option<u32>,
    /// A bad record stops the job instead of being rejected.
    pub fail_on_error: bool,
    /// The most records to give [`Pipeline::process`] at once, so that a step cannot far outgrow its limit.
    pub records_per_call: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct InputRules {
    pub event_time: Option<EventTimeRules>,
    pub role: InputRole,
    /// Whether records may need registry schemas. If so, `StepBuilder::registry` has every such schema that exists.
    pub names_schemas: bool,
}

/// How an input affects the job's watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputRole {
    Timed,
    Untimed,
    /// The watermark does not start to move until this input is read up to the end it had when the task began.
    Preloaded,
}

#[derive(Clone, Copy, Debug)]
pub struct EventTimeRules {
    pub delay: Millis,
    pub max_future: Millis,
    /// How long until a silent partition counts as idle. With `None`, it holds the watermark back indefinitely.
    pub idle_timeout: Option<Millis>,
    /// If present, a record is late when its time plus this is before its partition's watermark.
    pub late_after: Option<Millis>,
    /// Whether the input is a view that publishes its own watermark. If so, its records do not move the watermark.
    pub from_view: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct IdleRules {
    /// The longest idle timeout among the inputs, if any has one.
    pub timeout: Option<Millis>,
    /// Whether the wall clock advances the watermark while all inputs are idle.
    pub advance: bool,
}

impl IdleRules {
    /// The timeout suggested to users whose output is stalled, and used by `idle_advance` for an input without one.
    pub const USUAL_TIMEOUT: Millis = 10_000;
}

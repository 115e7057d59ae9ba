//! How a pipeline wants the runtime to treat its inputs and its watermark.

use logmill_types::time::Millis;

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// Present if output waits for the job's watermark.
    pub watermark: Option<IdleRules>,
    /// The id of the operator that takes rows from other tasks, if one does.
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
    /// Its records may need schemas from the registry, which [`StepBuilder::registry`] then has if they exist.
    pub names_schemas: bool,
}

/// What an input means for the job's watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputRole {
    Timed,
    Untimed,
    /// It keeps the watermark from first moving until it has been read as far as it went when the task began.
    Preloaded,
}

#[derive(Clone, Copy, Debug)]
pub struct EventTimeRules {
    pub delay: Millis,
    pub max_future: Millis,
    /// `None` if a partition is never left out of the watermark.
    pub idle_timeout: Option<Millis>,
    /// If present, a record is late when its time plus this is before its partition's watermark.
    pub late_after: Option<Millis>,
    /// The input is a view that passes its watermark on, so its records move none.
    pub from_view: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct IdleRules {
    /// The longest of the inputs', if any has one.
    pub timeout: Option<Millis>,
    /// The clock moves the watermark while all input is silent.
    pub advance: bool,
}

impl IdleRules {
    /// It is suggested to a user whose output waits, and `idle_advance` takes it for an input that has none.
    pub const USUAL_TIMEOUT: Millis = 10_000;
}

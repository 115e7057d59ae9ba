//! The options that decide what a job writes, and when.

use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

use super::Start;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Emit {
    /// Emits a result at the window's end, and again at each correction.
    #[default]
    Close,
    /// Emits a result at each change.
    Update,
    /// Emits a result once, after the grace period.
    Final,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JobOptions {
    pub start: Start,
    pub grace: Millis,
    pub emit: Emit,
    pub idle_advance: bool,
    pub fail_on_error: bool,
    /// Windows that end at or before this time had already been dropped when a job replacement extended `grace`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed_until: Option<Millis>,
}

impl JobOptions {
    /// The watermark from which a record is late for the window that has this end.
    pub fn late_at(&self, end: Millis) -> Millis {
        if Some(end) <= self.closed_until { end } else { end + self.grace }
    }

    /// Whether a window is written. One that begins before the job's start time may lack records, so it is not.
    pub fn writes_window(&self, start: Millis) -> bool {
        match self.start {
            Start::Earliest => true,
            Start::Latest(time) | Start::At(time) => start >= time,
        }
    }
}

pub(crate) fn is_written_once(options: &JobOptions) -> bool {
    options.emit == Emit::Final || options.emit == Emit::Close && options.grace == 0
}

//! Runs one task of a job: gives a [`Pipeline`] its input, state and watermarks, and collects its steps.
//!
//! The runtime knows nothing of Raft or of SQL. It reaches its shard through a `TaskHost`.

mod courier;
mod effects;
mod gate;
mod inputs;
mod peers;
mod pipeline;
mod state;
mod task;
mod watermarks;

pub use courier::{Courier, Stretch};
pub use effects::{Effects, Source};
pub use gate::{Gate, Timing};
pub use pipeline::{
    Encoder, EventTimeRules, IdleRules, InputRecord, InputRole, InputRules, JobEngine, NO_ROOM, Pipeline, Rules, Stop,
    TaskSpec, Timers,
};
pub use state::State;
pub use task::run;

//! Runs one task of a job: gives a [`Pipeline`] its input, state and watermarks, and collects its steps.
//!
//! The runtime knows nothing of Raft or of SQL. It reaches its shard through a `TaskHost`.

pub mod cell;
mod inputs;
mod lateness;
mod peers;
mod pipeline;
mod rules;
mod sink_task;
mod state;
mod step_builder;
pub mod store;
mod task;
mod watermarks;

pub use lateness::{InputRecord, LatenessFilter, Timing};
pub use pipeline::{NO_ROOM, Pipeline, Timers};
pub use rules::{EventTimeRules, IdleRules, InputRole, InputRules, Rules};
pub use sink_task::{RecordRange, SinkTask};
pub use state::State;
pub use step_builder::{Source, StepBuilder};
pub use task::run;

//! The traits between the broker and the engines that run queries and jobs.
//!
//! Both sides import this crate, so neither imports the other. The binary gives a node its engines.

mod caller;
pub mod connection;
pub mod host;
mod job;
pub mod migration;
mod query;
pub mod tables;

pub use caller::Caller;
pub use job::{JobEngine, Stop, TaskSpec};
pub use query::{Broker, Deployed, Deployer, Period, QueryEngine, SqlReplies};

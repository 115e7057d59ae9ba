//! Runs a cluster's real code on simulated disks, clocks and a simulated network, on one thread and in simulated time.
//! A seed fixes everything that happens, so it replays a failure.
//!
//! [`history`] checks what clients were told against what the replicas hold. Tests of real processes use it too.

mod clients;
mod ending;
mod engine;
mod faults;
mod groups;
pub mod history;
mod job;
mod machine;
mod network;
mod operations;
mod random;
mod replicas;
mod seeds;
mod sql;
mod table;
mod transactions;
mod world;

pub use seeds::{Scenario, Summary, run_seed, run_seeds};

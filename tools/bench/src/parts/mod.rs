//! The parts of the benchmark, one module for each measurement.

pub mod changes;
pub mod compare;
pub mod failover;
pub mod footprint;
pub mod formats;
pub mod functions;
pub mod groups;
pub mod hot_key;
pub mod limits;
pub mod lone_event;
pub mod memory;
pub mod neighbours;
pub mod recovery;
pub mod scale;
pub mod serving;
pub mod sink;
pub mod sql;
pub mod steadiness;
pub mod tpch;
pub mod transport;

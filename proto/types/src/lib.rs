//! The data that all parts of Logmill share: ids, time, errors, record batches and steps.
//!
//! Nothing here does I/O. This crate is internal, and programs use `logmill-client` instead.

pub mod access;
pub mod backoff;
pub mod batch;
pub mod changes;
pub mod codec;
pub mod cpu_cache;
mod error;
pub mod groups;
pub mod headers;
mod ids;
pub mod jobs;
pub mod limits;
pub mod memory;
pub mod names;
pub mod partitioner;
pub mod registry;
pub mod routes;
pub mod spill;
pub mod stamps;
pub mod statements;
pub mod step;
pub mod storage;
pub mod time;
pub mod topic_config;
pub mod transactions;
pub mod units;
pub mod varint;

pub use error::{Error, ErrorCode, ErrorKind, Result};
pub use ids::*;

/// The messages of the gRPC administration service, generated from `admin.proto`.
pub mod admin {
    include!(concat!(env!("OUT_DIR"), "/logmill.admin.v1.rs"));
}

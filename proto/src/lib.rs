//! What the parts of Logmill say to each other: ids, errors, records, steps, catalog entries and wire messages.
//!
//! Only [`wire`] touches a socket. This crate is internal: programs use `logmill-client`.

pub mod access;
pub mod batch;
pub mod catalog;
pub mod codec;
mod denial;
pub mod engine;
mod error;
pub mod groups;
pub mod headers;
pub mod host;
mod ids;
pub mod limits;
pub mod memory;
pub mod migration;
pub mod nodes;
pub mod operation;
pub mod partitioner;
pub mod registry;
pub mod spill;
pub mod stamps;
pub mod statements;
pub mod step;
pub mod storage;
pub mod time;
pub mod topic_config;
pub mod transactions;
pub mod transfer;
pub mod units;
pub mod wire;

pub use denial::Denial;
pub use error::{Error, ErrorKind, NO_QUORUM, Result};
pub use ids::*;

/// The gRPC administration service, generated from `admin.proto`.
pub mod admin {
    tonic::include_proto!("logmill.admin.v1");
}

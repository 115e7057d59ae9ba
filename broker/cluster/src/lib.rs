//! A node's Raft groups: one for each shard and one for the catalog, over one write-ahead log.
//!
//! A single node is a group of one, so every write takes the path that it would take in a cluster. openraft's types
//! stay inside this crate, and none of them is stored.

mod catalog;
mod checkpoints;
mod cluster;
mod group;
mod identity;
mod lifecycle;
mod raft;

pub use catalog::CatalogState;
pub use cluster::{Cluster, ClusterOptions, Env};
pub use group::{Group, Term};
pub use identity::{DEFAULT_SHARDS, MAX_SHARDS};
pub use lifecycle::Lifecycle;

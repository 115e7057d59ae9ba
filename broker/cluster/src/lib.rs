//! A node's Raft groups: one for each shard and one for the catalog, over one write-ahead log.
//!
//! A single node is a group of one, so every write takes the path that it would take in a cluster. openraft's types
//! stay inside this crate, and none of them is stored or sent.

mod admission;
mod catalog;
mod checkpoints;
mod clock;
mod cluster;
mod directory;
mod env;
mod group;
mod health;
mod keyring;
mod lead;
mod lifecycle;
mod local;
mod log;
pub mod network;
mod options;
mod peers;
mod protocol;
mod raft;
mod recovery;
mod replica;
mod replicas;
mod routing;
mod scrub;
mod serve;
mod slow_work;
mod spill;
mod status;
mod steward;
mod version;

pub use catalog::CatalogState;
pub use cluster::Cluster;
pub use directory::{Directory, Mark};
pub use env::{Env, Job, SystemThreads, Threads};
pub use group::Group;
pub use keyring::SecretKey;
pub use lead::Lead;
pub use lifecycle::Lifecycle;
pub use log::LogWriter;
pub use options::{ClusterOptions, DEFAULT_SHARDS, Entrance, MAX_SHARDS};
pub use routing::Leader;
pub use serve::Question;
pub use slow_work::SlowWork;
pub use spill::SPILL_FOLDER;
pub use status::{DiskSpace, View};
pub use version::CLUSTER_VERSION;

//! A node's Raft groups: one for each shard and one for the catalog, over one write-ahead log.
//!
//! A single node is a group of one, so every write takes the path that it would take in a cluster. openraft's types
//! stay inside this crate, and none of them is stored or sent.

mod bootstrap;
mod catalog;
mod checkpoints;
mod clock;
mod cluster;
mod directory;
mod env;
mod group;
mod health;
pub mod inline;
mod keyring;
mod leadership;
mod lifecycle;
mod local;
mod log;
mod log_writer;
pub mod network;
mod options;
mod partitions;
mod peers;
mod propagation;
mod proposals;
mod protocol;
mod purge;
mod raft;
mod rebalancer;
mod recovery;
mod replica;
mod replicas;
mod routing;
mod rpc;
mod scrub;
mod secret_key;
mod secrets;
mod serve;
mod slow_work;
mod spill;
mod status;
pub mod testing;
mod upgrade;
mod version;

pub use cluster::Cluster;
pub use directory::{Directory, Mark};
pub use env::{BlockingWork, Env, SystemThreads, Threads};
pub use group::Group;
pub use leadership::Leadership;
pub use lifecycle::Lifecycle;
pub use log_writer::LogWriter;
pub use options::{Bootstrap, ClusterOptions, DEFAULT_SHARDS, MAX_SHARDS, SPILL_FOLDER};
pub use partitions::topic_deleted;
pub use protocol::IncomingRpc;
pub use routing::Leader;
pub use rpc::{LeaderRpc, Propose, RETRY_PAUSE, RpcName, RpcServer, RpcService, retry_until_done};
pub use secret_key::SecretKey;
pub use slow_work::SlowWork;
pub use status::{DiskSpace, View};
pub use version::CLUSTER_VERSION;

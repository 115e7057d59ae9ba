//! A node: the service, the host that runs its jobs' tasks, and the QUIC and gRPC gateways in front of them.

mod budget;
mod core;
mod endpoint;
mod grpc;
mod network;
mod node;
mod quic;
mod tasks;

pub use logmill_cluster::Entrance;

pub use self::budget::{DEFAULT_MEMORY_BYTES, MemoryBudget};
pub use self::core::{Core, Engines};
pub use self::node::{Node, NodeOptions};

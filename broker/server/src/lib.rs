//! A node: the service, the host that runs its jobs' tasks, and the QUIC, gRPC, HTTP and Kafka gateways in front of them.

mod budget;
mod certificates;
mod core;
mod crashes;
mod data_dir;
mod endpoint;
mod grpc;
mod http;
mod kafka;
mod network;
mod node;
mod open_files;
mod quic;
mod registry;
mod revocations;
mod tasks;
mod tcp;

pub use logmill_cluster::{CLUSTER_VERSION, Entrance, SecretKey};
pub use logmill_kafka::TopicDefaults;

pub use self::budget::{DEFAULT_MEMORY_BYTES, MemoryBudget};
pub use self::certificates::{REVOCATIONS_FILE, TlsFiles};
pub use self::core::{Core, Engines};
pub use self::kafka::KafkaListen;
pub use self::node::{Node, NodeOptions};
pub use logmill_cluster::SPILL_FOLDER;

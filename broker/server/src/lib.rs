//! A node on a real machine: it opens the data directory and the ports, and starts the service and its gateways.

mod budget;
mod data_dir;
mod endpoint;
mod network;
mod node;
mod open_files;

pub use logmill_cluster::{Bootstrap, CLUSTER_VERSION, SPILL_FOLDER, SecretKey};
pub use logmill_gateways::certificates::{REVOCATIONS_FILE, TlsFiles};
pub use logmill_gateways::listen::Listen;
pub use logmill_kafka::TopicDefaults;

pub use self::budget::{DEFAULT_MEMORY_BYTES, MemoryBudget};
pub use self::node::{Node, NodeOptions};

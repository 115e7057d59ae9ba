//! One replica of a shard: the commands in its log, how each is applied, and the state that results.
//!
//! Apply is a pure function of the shard's state and the entry. It reads no clock, no limit of this node and no
//! catalog. A refusal that every replica would make is an [`Outcome`]. A fault of this node alone is an error, and
//! must stop the replica.

mod checkpoint;
pub mod commands;
mod coordination;
mod env;
mod index;
mod keys;
mod model;
mod partition;
mod producers;
mod queue;
mod reads;
mod shard;
mod snapshot;
pub mod store;
mod upkeep;

pub use checkpoint::Checkpoint;
pub use checkpoint::parts::{Contents, Part, Prefix, Snapshot};
pub use commands::{Command, Outcome, Proposal, Refusal};
pub use env::ShardEnv;
pub use index::IndexStore;
pub use model::{CleanerState, Compacted, LogPosition, OngoingTransaction, RaftState, TaskSetting};
pub use partition::{IndexHead, IndexList, Partition};
pub use producers::ProducerView;
pub use queue::{QueueSpan, message_cost};
pub use reads::{EdgeRead, Holdings, PartitionView, TaskView};
pub use shard::{Entry, Shard, discard};
pub use snapshot::Receiver;
pub use upkeep::Upkeep;

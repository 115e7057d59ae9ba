//! Identifiers. None is ever reused.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id!(NodeId(u64));
id!(
    /// Identifies a shard, which is one Raft group.
    ShardId(u32)
);
id!(TopicId(u64));
id!(JobId(u64));
id!(ProducerId(i64));
id!(
    /// The log index of the entry that started a task.
    TaskEpoch(u64)
);
id!(
    /// Counts the changes made to the catalog.
    CatalogVersion(u64)
);
id!(
    /// A random id that a client chooses, so that a retried change is applied only once. Zero means no id.
    RequestId(u64)
);

impl ShardId {
    /// The Raft group that holds the catalog. It has no partitions.
    pub const CATALOG: Self = Self(u32::MAX);
}

/// A record's position in its partition.
pub type Offset = u64;

/// The start offset, last stable offset and end offset of a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// Earlier records have been deleted.
    pub start: Offset,
    /// Where the oldest open transaction begins, or else the end. Readers of committed records stop here.
    pub stable: Offset,
    pub end: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: u32,
}

/// Identifies an edge: a queue of rows from one task of a job to another, stored on the sender's shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EdgeId {
    /// The id, in the job's plan, of the operator that the rows are for.
    pub operator: u32,
    pub sender: ShardId,
    pub receiver: ShardId,
}

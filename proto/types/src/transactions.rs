//! The messages between a producer and its transaction coordinator.

use serde::{Deserialize, Serialize};

use crate::time::Millis;
use crate::{PartitionId, ProducerId};

/// What the ids of the transactions that SQL statements commit begin with.
pub const SQL_TRANSACTION_PREFIX: &str = "_logmill.sql-";

/// The longest transaction timeout, and so the longest that one can block readers. Flink asks for an hour.
pub const MAX_TIMEOUT: Millis = 24 * 3_600_000;

/// A producer id and one of its epochs. A later epoch fences the earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    pub producer: ProducerId,
    pub number: i16,
}

/// A transactional id, and the producer epoch that claims to hold it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Writer {
    pub id: String,
    pub epoch: Epoch,
}

/// What a transaction can write to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Participant {
    Partition(PartitionId),
    Group(String),
}

/// A request to take over a transactional id, which aborts any open transaction of that id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InitProducerId {
    pub id: String,
    pub timeout: Millis,
    /// The producer's current epoch, if it wants a new one only while it still holds the id.
    pub held: Option<Epoch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndTxn {
    pub writer: Writer,
    pub commit: bool,
    /// Whether to bump the epoch, so that no delayed write from this transaction can enter the next one.
    pub renews_epoch: bool,
}

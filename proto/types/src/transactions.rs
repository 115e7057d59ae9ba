//! What a producer and its transaction's coordinator say to each other.

use serde::{Deserialize, Serialize};

use crate::time::Millis;
use crate::{PartitionId, ProducerId};

/// Flink asks for an hour. An open transaction holds up the readers of its partitions for at most this long.
pub const MAX_TIMEOUT: Millis = 24 * 3_600_000;

/// One epoch of a producer. A later one fences it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    pub producer: ProducerId,
    pub number: i16,
}

/// A producer that claims to hold a transactional id.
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

/// Takes a transactional id, and aborts any transaction that it has open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InitProducerId {
    pub id: String,
    pub timeout: Millis,
    /// Set by a producer that wants a new epoch only if it still holds the id.
    pub held: Option<Epoch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndTxn {
    pub writer: Writer,
    pub commit: bool,
    /// Starts a new epoch, so that nothing delayed from this transaction can get into the next.
    pub renews_epoch: bool,
}

//! Memory for records on their way to consumers.
//!
//! A consumer that stops reading must hold up nobody. So small replies have an account of their own, a wait for room is
//! short, and a reply that is not being taken gives up its room as soon as somebody else needs that.

use std::time::Duration;

use logmill_types::memory::{Account, MemoryPool, Reservation};
use tokio::time::{sleep, timeout};

/// A socket takes this much at once.
const SMALL_REPLY_BYTES: usize = 64 << 10;

/// A consumer that finds no room in this time is told to ask again, which one that has stalled never does.
const ROOM_TIMEOUT: Duration = Duration::from_secs(1);
const STALLED_AFTER: Duration = Duration::from_millis(500);

pub struct ReplyMemory {
    small: Account,
    large: Account,
}

impl ReplyMemory {
    pub fn new(pool: &MemoryPool) -> Self {
        let account = |name, divisor| pool.account(name, pool.capacity() / divisor);
        Self { small: account("small_replies", 16), large: account("large_replies", 4) }
    }

    /// Room for a reply of `wanted` bytes, or for fewer if memory is short, but for at least `least`. `None` if there
    /// is none for now.
    pub async fn reserve(&self, wanted: usize, least: usize) -> Option<ReplyRoom> {
        let Self { small, large } = self;
        // Half stays free for the batches that cannot be sent in less.
        let bytes = if large.can_spare(wanted + large.ceiling() / 2) { wanted } else { wanted.min(SMALL_REPLY_BYTES) };
        let bytes = bytes.max(least);
        let account = if bytes <= SMALL_REPLY_BYTES { small } else { large };
        timeout(ROOM_TIMEOUT, account.reserve(bytes)).await.ok().map(ReplyRoom)
    }
}

/// The memory of one reply, until it is dropped.
pub struct ReplyRoom(Reservation);

impl ReplyRoom {
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    pub fn resize(&mut self, bytes: usize) {
        self.0.resize(bytes);
    }

    /// Runs one write of the reply. `None` if the consumer has stalled while another waits for the room.
    pub async fn unless_stalled<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        let evicted = async {
            sleep(STALLED_AFTER).await;
            self.0.contended().await;
        };
        tokio::select! {
            biased;
            written = write => Some(written),
            () = evicted => None,
        }
    }
}

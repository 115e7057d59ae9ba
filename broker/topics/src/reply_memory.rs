//! Memory accounting for fetch replies that are being sent to consumers.
//!
//! A consumer that stops reading must not block others. So small replies have their own account, waits for memory are
//! short, and a stalled reply gives up its memory as soon as another reply needs it.

use std::time::Duration;

use logmill_types::memory::{Account, MemoryPool, Reservation};
use tokio::time::{sleep, timeout};

/// The largest reply that counts as small. A socket accepts this much in one write.
const SMALL_REPLY_BYTES: usize = 64 << 10;

/// A consumer that gets no memory within this time is told to retry, which a stalled consumer never does.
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

    /// Reserves `wanted` bytes for a reply, or fewer if memory is short, but never fewer than `least`. Returns `None`
    /// if no memory becomes free within `ROOM_TIMEOUT`.
    pub async fn reserve(&self, wanted: usize, least: usize) -> Option<ReplyRoom> {
        let Self { small, large } = self;
        // Half of the large account stays free for batches that are too big for a small reply.
        let bytes = if large.can_spare(wanted + large.ceiling() / 2) { wanted } else { wanted.min(SMALL_REPLY_BYTES) };
        let bytes = bytes.max(least);
        let account = if bytes <= SMALL_REPLY_BYTES { small } else { large };
        timeout(ROOM_TIMEOUT, account.reserve(bytes)).await.ok().map(ReplyRoom)
    }
}

/// The memory reservation of one reply. Dropping it releases the memory.
pub struct ReplyRoom(Reservation);

impl ReplyRoom {
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    pub fn resize(&mut self, bytes: usize) {
        self.0.resize(bytes);
    }

    /// Runs one write of the reply. Returns `None` if the consumer stalls while another reply waits for memory.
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

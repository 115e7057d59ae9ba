//! The flow control windows and stream limits of a QUIC connection.

use std::sync::Arc;

use logmill_types::limits::MAX_PARTITIONS_PER_TOPIC;
use quinn::{Connection, RecvStream, SendStream};

/// This exceeds what a producer keeps unacknowledged, so streams that wait for memory cannot starve one that has it.
pub const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;

pub const MAX_STREAMS: u32 = MAX_PARTITIONS_PER_TOPIC + 16;

/// The initial stream limit. QUIC keeps memory for each allowed stream, so the limit grows only with use.
pub const FIRST_STREAMS: u32 = 64;

/// Raises an authenticated connection's window and stream limit to the normal values.
pub fn welcome(connection: &Connection) {
    connection.set_receive_window(CONNECTION_WINDOW_BYTES.into());
    connection.set_max_concurrent_bi_streams(FIRST_STREAMS.into());
}

/// Accepts a connection's streams, and doubles their limit whenever half of it is in use.
pub struct StreamAcceptor<'a> {
    connection: &'a Connection,
    /// Each open stream holds a reference.
    open: Arc<()>,
    limit: u32,
    max: u32,
}

impl<'a> StreamAcceptor<'a> {
    /// `limit` is the connection's initial stream limit.
    pub fn new(connection: &'a Connection, limit: u32, max: u32) -> Self {
        Self { connection, open: Arc::default(), limit, max }
    }

    /// Returns `None` once the connection has closed. The stream counts as open while the third value is held.
    pub async fn next(&mut self) -> Option<(SendStream, RecvStream, Arc<()>)> {
        let (send, receive) = self.connection.accept_bi().await.ok()?;
        if Arc::strong_count(&self.open) as u32 > self.limit / 2 && self.limit < self.max {
            self.limit = self.max.min(2 * self.limit);
            self.connection.set_max_concurrent_bi_streams(self.limit.into());
        }
        Some((send, receive, self.open.clone()))
    }
}

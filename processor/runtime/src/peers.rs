//! Tracks the messages and watermarks that a task has fetched from the job's other tasks.

use std::collections::VecDeque;

use bytes::Bytes;
use logmill_engine::TaskSpec;
use logmill_types::EdgeId;
use logmill_types::memory::Reservation;
use logmill_types::step::{EdgeFetch, TaskProgress, WatermarkStatus};

pub(crate) struct Peer {
    pub edge: EdgeId,
    /// How many messages have been given to the pipeline.
    pub position: u64,
    /// The sender's watermark status as of those messages.
    pub status: WatermarkStatus,
    inbox: VecDeque<Bytes>,
    /// Memory reserved for a large message. It is held until a step takes that message.
    room: Option<Reservation>,
    /// This status takes effect once the inbox is empty, so that a watermark never overtakes rows.
    status_after_inbox: Option<WatermarkStatus>,
    logged_position: u64,
}

impl Peer {
    pub fn all(spec: &TaskSpec, operator: u32, progress: &TaskProgress) -> Vec<Self> {
        let peer = |sender| {
            let edge = EdgeId { operator, sender, receiver: spec.shard };
            let position = progress.received.get(&edge).copied().unwrap_or(0);
            let (status, inbox) = (WatermarkStatus::default(), VecDeque::new());
            Self { edge, position, status, inbox, room: None, status_after_inbox: None, logged_position: position }
        };
        spec.other_tasks().into_iter().map(peer).collect()
    }

    pub fn accept(&mut self, fetched: EdgeFetch, room: Option<Reservation>) {
        (self.inbox, self.status_after_inbox, self.room) = (fetched.messages.into(), fetched.status, room);
    }

    pub fn fetched_bytes(&self) -> usize {
        self.inbox.iter().map(Bytes::len).sum()
    }

    /// Takes the next message. `None` means that `status` is up to date and the task should fetch again.
    pub fn next_message(&mut self) -> Option<Bytes> {
        let message = self.inbox.pop_front();
        self.room = None;
        match message {
            Some(_) => self.position += 1,
            None => self.status = self.status_after_inbox.take().unwrap_or(self.status),
        }
        message
    }

    pub fn take_change(&mut self) -> Option<(EdgeId, u64)> {
        (std::mem::replace(&mut self.logged_position, self.position) != self.position)
            .then_some((self.edge, self.position))
    }
}

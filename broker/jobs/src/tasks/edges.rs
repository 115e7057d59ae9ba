//! The requests with which a task fetches shuffled rows from another shard's task, and lets the sender delete them.

use std::collections::VecDeque;

use bytes::Bytes;
use logmill_cluster::network::TrafficClass;
use logmill_cluster::{LeaderRpc, Leadership};
use logmill_shard::{Command, EdgeRead, message_cost};
use logmill_types::step::WatermarkStatus;
use logmill_types::{EdgeId, Error, JobId, Result};
use serde::{Deserialize, Serialize};

use crate::TaskRunner;

/// A task reserves memory before it fetches a message that is larger than this.
pub(crate) const FETCH_BYTES: usize = 256 << 10;

/// A release costs a log entry, so it is sent only once it frees one part in this many of a full edge.
const RELEASES_PER_EDGE: u64 = 64;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FetchEdge {
    pub job: JobId,
    pub edge: EdgeId,
    pub from: u64,
    pub seen: WatermarkStatus,
    pub max_bytes: usize,
}

impl LeaderRpc for FetchEdge {
    type Answer = EdgeRead;
    const TRAFFIC_CLASS: TrafficClass = TrafficClass::Bulk;

    async fn answer(self, _: &TaskRunner, leadership: &Leadership) -> Result<Self::Answer> {
        let Self { job, edge, from, seen, max_bytes } = self;
        let fetched = leadership.shard().fetch_edge(job, edge, from, seen, max_bytes).await;
        match fetched.map_err(|error| leadership.unreadable(error))? {
            EdgeRead::NoTask => Err(Error::unavailable("the sender has no such task")),
            fetched => Ok(fetched),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReleaseEdge {
    pub job: JobId,
    pub edge: EdgeId,
    pub position: u64,
}

impl LeaderRpc for ReleaseEdge {
    type Answer = ();

    async fn answer(self, _: &TaskRunner, leadership: &Leadership) -> Result<()> {
        let Self { job, edge, position } = self;
        if leadership.shard().edge_start(job, edge).is_some_and(|start| start < position) {
            leadership.propose(Command::ReleaseEdge { job, edge, position }).await?;
        }
        Ok(())
    }
}

/// Tracks the messages that a task has fetched from one edge and that the sender still holds.
pub(crate) struct Unreleased {
    /// The receiver has committed the messages before this position.
    committed: u64,
    committed_bytes: u64,
    /// The cost in bytes of each message from `committed` on.
    costs: VecDeque<u64>,
}

impl Unreleased {
    pub fn starting_at(position: u64) -> Self {
        Self { committed: position, committed_bytes: 0, costs: VecDeque::new() }
    }

    pub fn note_fetched(&mut self, messages: &[Bytes]) {
        self.costs.extend(messages.iter().map(|message| message_cost(message)));
    }

    /// Records the newly committed position, and returns whether a release is due.
    pub fn note_committed(&mut self, position: u64, full_edge_bytes: u64) -> bool {
        let count = position.saturating_sub(std::mem::replace(&mut self.committed, position)) as usize;
        self.committed_bytes += self.costs.drain(..count.min(self.costs.len())).sum::<u64>();
        let is_due = self.committed_bytes * RELEASES_PER_EDGE >= full_edge_bytes;
        if is_due {
            self.committed_bytes = 0;
        }
        is_due
    }
}

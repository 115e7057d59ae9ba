//! How a task takes rows from another shard's task, and lets the sender drop them.

use std::collections::VecDeque;

use bytes::Bytes;
use logmill_cluster::Lead;
use logmill_cluster::network::Lane;
use logmill_proto::step::Signal;
use logmill_proto::{EdgeId, Error, JobId, Result};
use logmill_shard::{Command, EdgeRead, message_cost};
use serde::{Deserialize, Serialize};

use crate::Service;
use crate::questions::Question;

/// A task reserves memory before it fetches a message that is larger than this.
pub(crate) const FETCH_BYTES: usize = 256 << 10;

/// A release is a log entry of its own, so it waits until it frees this share of a full edge.
const RELEASES_PER_EDGE: u64 = 64;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FetchEdge {
    pub job: JobId,
    pub edge: EdgeId,
    pub from: u64,
    pub seen: Signal,
    pub max_bytes: usize,
}

impl Question for FetchEdge {
    type Answer = EdgeRead;
    const LANE: Lane = Lane::Bulk;

    async fn answer(self, _: &Service, lead: &Lead) -> Result<Self::Answer> {
        let Self { job, edge, from, seen, max_bytes } = self;
        match lead.shard().fetch_edge(job, edge, from, seen, max_bytes).await.map_err(|error| lead.unreadable(error))? {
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

impl Question for ReleaseEdge {
    type Answer = ();

    async fn answer(self, _: &Service, lead: &Lead) -> Result<()> {
        let Self { job, edge, position } = self;
        if lead.shard().edge_start(job, edge).is_some_and(|start| start < position) {
            lead.propose(Command::ReleaseEdge { job, edge, position }).await?;
        }
        Ok(())
    }
}

/// What a task has fetched from one edge, and its sender still holds.
pub(crate) struct Unreleased {
    /// The messages before this are committed at the receiver.
    committed: u64,
    committed_bytes: u64,
    /// Of each message from `committed` on.
    costs: VecDeque<u64>,
}

impl Unreleased {
    pub fn starting_at(position: u64) -> Self {
        Self { committed: position, committed_bytes: 0, costs: VecDeque::new() }
    }

    pub fn note_fetched(&mut self, messages: &[Bytes]) {
        self.costs.extend(messages.iter().map(|message| message_cost(message)));
    }

    /// Returns whether it is time for a release.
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

//! The proposals of one leadership that have no outcome yet.
//!
//! Apply completes a proposal itself. So its memory is released, and whoever depends on it is told, even if the
//! proposer has gone or is busy. A leader without a quorum applies nothing, so the leadership's end drops them all.

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_log::latency;
use logmill_shard::Outcome;
use openraft::raft::ClientWriteResult;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::raft::Types;

type Completion = Box<dyn FnOnce(Outcome) + Send>;

#[derive(Default)]
pub(crate) struct Proposals(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    /// Each proposal by its number, with the time at which it was made.
    completions: BTreeMap<u64, (Instant, Completion)>,
    next_number: u64,
    has_ended: bool,
}

impl Proposals {
    /// Returns the responder that calls `completion` once the entry is applied, or `None` if the leadership has ended.
    /// If the outcome will never be known, `completion` is dropped instead.
    pub fn add(self: &Arc<Self>, completion: Completion) -> Option<Responder<ClientWriteResult<Types>>> {
        let mut waiting = Some(self.0.lock()).filter(|waiting| !waiting.has_ended)?;
        let number = waiting.next_number;
        waiting.next_number += 1;
        waiting.completions.insert(number, (Instant::now(), completion));
        // Even "forward to the leader" can come back for an entry that did commit, so an error tells nothing.
        Some(Responder { proposals: self.clone(), number, outcome: |result| Some(result.ok()?.data) })
    }

    pub fn end(&self) {
        let ended = std::mem::replace(&mut *self.0.lock(), Waiting { has_ended: true, ..Waiting::default() });
        drop(ended);
    }

    fn take(&self, number: u64) -> Option<(Instant, Completion)> {
        self.0.lock().completions.remove(&number)
    }
}

pub(crate) struct Responder<T> {
    proposals: Arc<Proposals>,
    number: u64,
    outcome: fn(T) -> Option<Outcome>,
}

impl<T: 'static> openraft::raft::responder::Responder<Types, T> for Responder<T> {
    fn on_complete(self, result: T) {
        if let Some(((began, completion), outcome)) = self.proposals.take(self.number).zip((self.outcome)(result)) {
            latency::COMMITS.observe(began.elapsed().as_secs_f64());
            completion(outcome);
        }
    }
}

impl<T> Drop for Responder<T> {
    fn drop(&mut self) {
        self.proposals.take(self.number);
    }
}

//! Moves the state of a job that has one stage. Each entry belongs to one key, and so is a piece as it is.

use bytes::Bytes;
use logmill_engine::migration::{Entry, StateMover};
use logmill_types::Result;

use super::{aggregate, latest};
use crate::plan::{Body, JobPlan};

pub(crate) struct WholeEntries {
    place: fn(&[u8]) -> Option<u32>,
}

impl WholeEntries {
    pub fn of(plan: &JobPlan) -> Self {
        Self { place: if matches!(plan.body, Body::Aggregate(_)) { aggregate::place } else { latest::place } }
    }
}

impl StateMover for WholeEntries {
    fn split(&mut self, _: usize, entry: Option<Entry>, pieces: &mut Vec<Entry>) -> Result<()> {
        pieces.extend(entry);
        Ok(())
    }

    /// Only the cursor of written windows is in several tasks. All have written every window that is due.
    fn merge(&self, _: &[u8], one: Bytes, other: Bytes) -> Bytes {
        one.max(other)
    }

    fn place(&self, key: &[u8]) -> Result<Option<u32>> {
        Ok((self.place)(key))
    }

    fn join(&mut self, task: usize, piece: Option<Entry>, entries: &mut Vec<Entry>) -> Result<()> {
        self.split(task, piece, entries)
    }
}

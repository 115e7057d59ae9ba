//! The input partitions on a task's shard, and which of them to read next.

use std::collections::BTreeSet;

use logmill_proto::step::{InputProgress, Signal, TaskProgress};
use logmill_proto::time::{BEGINNING, END, Millis};
use logmill_proto::{Offset, PartitionId};
use tokio::time::Instant;

use crate::TaskSpec;
use crate::effects::Origin;

pub(crate) struct Input {
    pub origin: Origin,
    pub progress: InputProgress,
    pub stop: Option<Offset>,
    /// When it was last found to have no unread record, unless one has come since.
    pub at_end_since: Option<Instant>,
    /// As the last proposed step left it.
    logged: Option<InputProgress>,
}

impl Input {
    /// A record has come.
    pub fn wake(&mut self) {
        (self.at_end_since, self.progress.quiet) = (None, false);
    }

    pub fn has_stopped(&self) -> bool {
        self.stop.is_some_and(|stop| self.progress.position >= stop)
    }
}

pub(crate) struct Inputs {
    pub all: Vec<Input>,
    /// Those with unread records, by watermark and then by how long they have waited.
    readable: BTreeSet<(Millis, u64, usize)>,
    turns: u64,
    follows_watermark: bool,
}

impl Inputs {
    pub fn new(spec: &TaskSpec, progress: &TaskProgress, follows_watermark: bool) -> Self {
        let mut all = Vec::new();
        for (input, topic) in spec.job.inputs.iter().zip(&spec.inputs) {
            for ((id, _), start) in topic.partitions().zip(&input.start).filter(|((_, shard), _)| *shard == spec.shard)
            {
                let logged = progress.inputs.get(&id).copied();
                // A partition that was added must not take the watermark back, and so reopen closed windows.
                let new =
                    InputProgress { floor: progress.summary.signal.watermark, ..InputProgress::starting_at(*start) };
                all.push(Input {
                    origin: Origin { topic: topic.clone(), index: id.index },
                    progress: logged.unwrap_or(new),
                    stop: input.stop.as_ref().and_then(|stop| stop.get(id.index as usize).copied()),
                    at_end_since: None,
                    logged,
                });
            }
        }
        Self { all, readable: BTreeSet::new(), turns: 0, follows_watermark }
    }

    pub fn mark_readable(&mut self, at: usize) {
        let input = &mut self.all[at];
        input.wake();
        self.turns += 1;
        // Reading the partition that is furthest behind lets windows close, so a backfill keeps little state.
        let rank = if self.follows_watermark { input.progress.watermark() } else { BEGINNING };
        self.readable.insert((rank, self.turns, at));
    }

    pub fn has_readable(&self) -> bool {
        !self.readable.is_empty()
    }

    pub fn take_readable(&mut self) -> Option<usize> {
        self.readable.pop_first().map(|(.., at)| at)
    }

    /// What other tasks need to know. Unless output waits for the watermark, that is only whether the input has ended.
    pub fn signal(&self) -> Signal {
        let of = |InputProgress { from_records, floor, quiet, .. }| {
            let watermark = Millis::max(from_records, floor);
            Signal { watermark, least_active: if quiet { END } else { watermark }, greatest: from_records }
        };
        let signal = self.all.iter().map(|input| of(input.progress)).reduce(Signal::merge).unwrap_or_default();
        if self.follows_watermark || signal.watermark == END { signal } else { Signal::default() }
    }

    pub fn take_changes(&mut self) -> Vec<(PartitionId, InputProgress)> {
        let changed = self.all.iter_mut().filter_map(|input| {
            (input.logged.replace(input.progress) != Some(input.progress)).then(|| (input.origin.id(), input.progress))
        });
        changed.collect()
    }
}

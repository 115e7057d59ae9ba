//! The input partitions on a task's shard, and which of them to read next.

use std::collections::BTreeSet;

use logmill_catalog::{Hold, ReadTarget};
use logmill_engine::TaskSpec;
use logmill_types::step::{InputProgress, TaskProgress, ViewWatermark, WatermarkStatus};
use logmill_types::time::{BEGINNING, END, LOADED, Millis, UNTIMED};
use logmill_types::{Offset, PartitionId};
use tokio::time::Instant;

use crate::step_builder::Origin;
use crate::{InputRole, InputRules, Pipeline};

pub(crate) struct Input {
    pub origin: Origin,
    pub rules: InputRules,
    pub progress: InputProgress,
    pub stop: Option<Offset>,
    /// The position up to which the partition is read while the job is being drained.
    pub held: Option<ReadTarget>,
    /// When the task last found no unread record in the partition. The next record clears this.
    pub at_end_since: Option<Instant>,
    /// For a preloaded input, its end offset at task start. The watermark first moves once that is reached.
    pub preload_to: Option<Offset>,
    /// The watermark published by the upstream view, and the offset from which it applies.
    pub promised: Option<(ViewWatermark, Offset)>,
    /// The progress recorded in the last proposed step.
    logged: Option<InputProgress>,
}

impl Input {
    /// Marks the partition as active because a record has arrived.
    pub fn wake(&mut self) {
        (self.at_end_since, self.progress.quiet) = (None, false);
    }

    fn is_loading(&self) -> bool {
        self.preload_to.is_some_and(|end| self.progress.position < end) && !self.has_stopped()
    }

    /// The offset at which reading stops (exclusive).
    pub fn limit(&self) -> Offset {
        self.stop.into_iter().chain(self.held.map(|held| held.position)).min().unwrap_or(Offset::MAX)
    }

    pub fn has_stopped(&self) -> bool {
        self.stop.is_some_and(|stop| self.progress.position >= stop)
    }
}

pub(crate) struct Inputs {
    pub all: Vec<Input>,
    /// The inputs with unread records, ordered by watermark and then by how long they have waited.
    readable: BTreeSet<(Millis, u64, usize)>,
    queue_sequence: u64,
    follows_watermark: bool,
    /// Whether any input of the job is preloaded, in this task or in another.
    preloads: bool,
}

impl Inputs {
    pub fn new(spec: &TaskSpec, progress: &TaskProgress, pipeline: &dyn Pipeline) -> Self {
        let (mut all, follows_watermark, mut preloads) = (Vec::new(), pipeline.rules().watermark.is_some(), false);
        let until = if let Some(Hold::Draining(until)) = &spec.job.hold { Some(until) } else { None };
        for (at, (input, topic)) in spec.job.inputs.iter().zip(&spec.inputs).enumerate() {
            let rules = pipeline.input_rules(at);
            preloads |= rules.role == InputRole::Preloaded;
            // A newly added partition must not move the watermark back, which would reopen closed windows.
            let is_untimed = follows_watermark && rules.role != InputRole::Timed;
            let floor = progress.summary.status.watermark.max(if is_untimed { UNTIMED } else { BEGINNING });
            for ((id, _), start) in topic.partitions().zip(&input.start).filter(|((_, shard), _)| *shard == spec.shard)
            {
                let logged = progress.inputs.get(&id).copied();
                let mut progress = logged.unwrap_or(InputProgress { floor, ..InputProgress::starting_at(*start) });
                // The table's idle timeout may have been removed since this progress was logged.
                progress.quiet &= rules.event_time.is_some_and(|time| time.idle_timeout.is_some());
                let here = ReadTarget { partition: id, position: progress.position, floor: BEGINNING };
                all.push(Input {
                    origin: Origin { input: at, topic: topic.clone(), index: id.index },
                    progress,
                    held: until.map(|until| until.iter().find(|stand| stand.partition == id).copied().unwrap_or(here)),
                    stop: input.stop.as_ref().and_then(|stop| stop.get(id.index as usize).copied()),
                    at_end_since: None,
                    preload_to: None,
                    promised: None,
                    rules,
                    logged,
                });
            }
        }
        Self { all, readable: BTreeSet::new(), queue_sequence: 0, follows_watermark, preloads }
    }

    pub fn mark_readable(&mut self, at: usize) {
        let input = &mut self.all[at];
        input.wake();
        self.queue_sequence += 1;
        // Reading the partition that is furthest behind lets windows close, so a backfill keeps little state.
        let is_timed = self.follows_watermark && input.rules.role == InputRole::Timed;
        let rank = if is_timed { input.progress.watermark().max(LOADED) } else { BEGINNING };
        self.readable.insert((rank, self.queue_sequence, at));
    }

    fn first_readable(&self, pipeline: &dyn Pipeline) -> Option<(Millis, u64, usize)> {
        self.readable.iter().copied().find(|(.., at)| pipeline.takes(self.all[*at].origin.input))
    }

    pub fn has_readable(&self, pipeline: &dyn Pipeline) -> bool {
        self.first_readable(pipeline).is_some()
    }

    pub fn take_readable(&mut self, pipeline: &dyn Pipeline) -> Option<usize> {
        self.readable.take(&self.first_readable(pipeline)?).map(|(.., at)| at)
    }

    /// The watermark status for other tasks. If output does not wait for the watermark, it only reports end of input.
    pub fn watermark_status(&self) -> WatermarkStatus {
        let of = |input: &Input| {
            let InputProgress { from_records, quiet, .. } = input.progress;
            let watermark = match input.progress.watermark() {
                _ if input.is_loading() => BEGINNING,
                watermark if self.preloads => watermark.max(LOADED),
                watermark => watermark,
            };
            match input.rules.role {
                InputRole::Timed => {
                    let least_active = if quiet { END } else { watermark };
                    WatermarkStatus { watermark, least_active, greatest: from_records }
                }
                _ => WatermarkStatus { watermark, least_active: END, greatest: BEGINNING },
            }
        };
        let without_input = WatermarkStatus { watermark: END, least_active: END, greatest: BEGINNING };
        let status = self.all.iter().map(of).fold(without_input, WatermarkStatus::merge);
        if self.follows_watermark || status.watermark == END { status } else { WatermarkStatus::default() }
    }

    pub fn take_changes(&mut self) -> Vec<(PartitionId, InputProgress)> {
        let changed = self.all.iter_mut().filter_map(|input| {
            (input.logged.replace(input.progress) != Some(input.progress)).then(|| (input.origin.id(), input.progress))
        });
        changed.collect()
    }
}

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
    /// How far it is read while the job is drained.
    pub held: Option<ReadTarget>,
    /// When it was last found to have no unread record, unless one has come since.
    pub at_end_since: Option<Instant>,
    /// Where it ended when the task began, if it is to be read that far before the watermark first moves.
    pub preload_to: Option<Offset>,
    /// The watermark that its view has passed on, and the position from which that holds.
    pub promised: Option<(ViewWatermark, Offset)>,
    /// As the last proposed step left it.
    logged: Option<InputProgress>,
}

impl Input {
    /// A record has come.
    pub fn wake(&mut self) {
        (self.at_end_since, self.progress.quiet) = (None, false);
    }

    fn is_loading(&self) -> bool {
        self.preload_to.is_some_and(|end| self.progress.position < end) && !self.has_stopped()
    }

    /// No record from here on is read.
    pub fn limit(&self) -> Offset {
        self.stop.into_iter().chain(self.held.map(|held| held.position)).min().unwrap_or(Offset::MAX)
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
    /// Some input of the job is preloaded, here or in another task.
    preloads: bool,
}

impl Inputs {
    pub fn new(spec: &TaskSpec, progress: &TaskProgress, pipeline: &dyn Pipeline) -> Self {
        let (mut all, follows_watermark, mut preloads) = (Vec::new(), pipeline.rules().watermark.is_some(), false);
        let until = if let Some(Hold::Draining(until)) = &spec.job.hold { Some(until) } else { None };
        for (at, (input, topic)) in spec.job.inputs.iter().zip(&spec.inputs).enumerate() {
            let rules = pipeline.input_rules(at);
            preloads |= rules.role == InputRole::Preloaded;
            // A partition that was added must not take the watermark back, and so reopen closed windows.
            let is_untimed = follows_watermark && rules.role != InputRole::Timed;
            let floor = progress.summary.signal.watermark.max(if is_untimed { UNTIMED } else { BEGINNING });
            for ((id, _), start) in topic.partitions().zip(&input.start).filter(|((_, shard), _)| *shard == spec.shard)
            {
                let logged = progress.inputs.get(&id).copied();
                let mut progress = logged.unwrap_or(InputProgress { floor, ..InputProgress::starting_at(*start) });
                // Its table may have lost its timeout since.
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
        Self { all, readable: BTreeSet::new(), turns: 0, follows_watermark, preloads }
    }

    pub fn mark_readable(&mut self, at: usize) {
        let input = &mut self.all[at];
        input.wake();
        self.turns += 1;
        // Reading the partition that is furthest behind lets windows close, so a backfill keeps little state.
        let is_timed = self.follows_watermark && input.rules.role == InputRole::Timed;
        let rank = if is_timed { input.progress.watermark().max(LOADED) } else { BEGINNING };
        self.readable.insert((rank, self.turns, at));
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

    /// What other tasks need to know. Unless output waits for the watermark, that is only whether the input has ended.
    pub fn signal(&self) -> WatermarkStatus {
        let of = |input: &Input| {
            let InputProgress { from_records, quiet, .. } = input.progress;
            let watermark = match input.progress.watermark() {
                _ if input.is_loading() => BEGINNING,
                watermark if self.preloads => watermark.max(LOADED),
                watermark => watermark,
            };
            match input.rules.role {
                InputRole::Timed => WatermarkStatus {
                    watermark,
                    least_active: if quiet { END } else { watermark },
                    greatest: from_records,
                },
                _ => WatermarkStatus { watermark, least_active: END, greatest: BEGINNING },
            }
        };
        let without_input = WatermarkStatus { watermark: END, least_active: END, greatest: BEGINNING };
        let signal = self.all.iter().map(of).fold(without_input, WatermarkStatus::merge);
        if self.follows_watermark || signal.watermark == END { signal } else { WatermarkStatus::default() }
    }

    pub fn take_changes(&mut self) -> Vec<(PartitionId, InputProgress)> {
        let changed = self.all.iter_mut().filter_map(|input| {
            (input.logged.replace(input.progress) != Some(input.progress)).then(|| (input.origin.id(), input.progress))
        });
        changed.collect()
    }
}

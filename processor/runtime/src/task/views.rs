//! Passes a view's watermarks to downstream jobs. Each applies from a given offset, so it never overtakes a row.

use bytes::Bytes;
use futures::{FutureExt, TryFutureExt};
use logmill_types::codec;
use logmill_types::step::ViewWatermark;

use super::{Event, Task};
use crate::InputRole;

impl Task {
    pub(super) fn pass_on(&mut self, reached: ViewWatermark) {
        if reached.next_at > self.passed_on.next_at {
            self.passed_on = reached;
            self.step_builder
                .state
                .put_uncounted(Bytes::from_static(ViewWatermark::STATE_KEY), codec::encode(&reached).into());
        }
    }

    /// Subscribes to the input's next watermark, if the input is a view whose watermark the job waits for.
    pub(super) fn watch_view(&mut self, at: usize) {
        let input = &self.inputs.all[at];
        let is_waited_for =
            self.rules.watermark.is_some() && input.rules.role == InputRole::Timed && input.held.is_none();
        if is_waited_for && input.rules.event_time.is_some_and(|rules| rules.from_view) {
            let promise = self.host.watch_view(input.origin.id(), input.progress.watermark());
            self.events.push(promise.map_ok(move |promised| Event::Promised(at, promised)).boxed());
        }
    }

    /// Applies each view's pending watermark once its input has been read up to that watermark's offset.
    pub(super) fn follow_views(&mut self) {
        for at in 0..self.inputs.all.len() {
            let input = &mut self.inputs.all[at];
            let Some((passed, _)) = input.promised.take_if(|(_, from)| *from <= input.progress.position) else {
                continue;
            };
            // Idle partitions of other inputs are raised to `from_records`, so it must never be a time not yet reached.
            input.progress.from_records = input.progress.from_records.max(passed.reached);
            input.progress.floor = input.progress.floor.max(passed.watermark);
            self.watch_view(at);
        }
    }
}

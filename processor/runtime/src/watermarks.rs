//! Stops an idle (quiet) partition from holding back the job's watermark for ever.
//!
//! An idle partition is not dropped from the minimum. Instead its watermark is raised to the greatest watermark that
//! any partition had `idle_timeout` ago, but never past an active partition. Lateness therefore still depends only on a
//! partition's own watermark. A load that reaches every partition within the timeout loses no records, however long the
//! silence before it.

use std::collections::VecDeque;
use std::time::Duration;

use logmill_types::step::WatermarkStatus;
use logmill_types::time::{BEGINNING, END, Millis};
use tokio::time::Instant;

use crate::inputs::Inputs;
use crate::{IdleRules, InputRole};

/// How many samples of the greatest watermark are kept per timeout period.
const SAMPLES: u32 = 16;

/// How often the clock moves the watermark under `idle_advance`. Each move is a step.
const ADVANCE_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Idleness {
    timeout: Duration,
    advance: bool,
    /// Samples of the greatest watermark, each with the instant at which it becomes one timeout old.
    ripening: VecDeque<(Instant, Millis)>,
    ripe: Millis,
    /// When every partition of the job was first seen to be idle, and this task's watermark at that moment.
    silent_since: Option<(Instant, Millis)>,
}

impl Idleness {
    pub fn new(rules: IdleRules) -> Option<Self> {
        let timeout = Duration::from_millis(rules.timeout? as u64);
        Some(Self { timeout, advance: rules.advance, ripening: VecDeque::new(), ripe: BEGINNING, silent_since: None })
    }

    /// Marks inputs as idle and raises their watermarks. `others` is the merged status of the other tasks, if any.
    /// Returns when to call again if nothing else happens.
    pub fn update(&mut self, now: Instant, inputs: &mut Inputs, others: Option<WatermarkStatus>) -> Option<Instant> {
        let mut wake_ups = Vec::new();
        for input in inputs.all.iter_mut().filter(|input| !input.progress.quiet) {
            let rules = input.rules.event_time.filter(|_| input.rules.role == InputRole::Timed);
            let timeout = rules.and_then(|rules| rules.idle_timeout);
            let quiet_at =
                input.at_end_since.zip(timeout).map(|(since, timeout)| since + Duration::from_millis(timeout as u64));
            input.progress.quiet = quiet_at.is_some_and(|at| at <= now);
            wake_ups.extend(quiet_at.filter(|at| *at > now));
        }
        let job = others.into_iter().fold(inputs.watermark_status(), WatermarkStatus::merge);
        self.remember(now, job.greatest);

        let mut target = self.ripe.min(job.least_active);
        let is_silent = job.least_active == END && job.greatest != BEGINNING;
        self.silent_since =
            self.silent_since.or_else(|| Some((now, inputs.watermark_status().watermark))).filter(|_| is_silent);
        if let Some((since, reached)) = self.silent_since.filter(|_| self.advance) {
            let interval = ADVANCE_INTERVAL.min(self.timeout).max(Duration::from_millis(100));
            // Advance in whole intervals. Otherwise each step would wake the other tasks to make another.
            let silence = interval * (now - since).div_duration_f64(interval) as u32;
            // The clock may already have moved the watermark further, before a restart or a late record.
            let start = job.greatest.saturating_add(self.timeout.as_millis() as Millis).max(reached);
            target = start.saturating_add(silence.as_millis() as Millis);
            wake_ups.push(since + silence + interval);
        }
        for input in inputs.all.iter_mut().filter(|input| input.progress.quiet) {
            if target > input.progress.watermark() {
                input.progress.floor = target;
            }
            wake_ups.extend(self.ripening.front().map(|(at, _)| *at));
        }
        wake_ups.into_iter().min()
    }

    fn remember(&mut self, now: Instant, greatest: Millis) {
        let ripe_at = now + self.timeout;
        match self.ripening.back_mut() {
            Some((_, last)) if *last >= greatest => {}
            Some((at, last)) if *at >= ripe_at => *last = greatest,
            _ if greatest > self.ripe => self.ripening.push_back((ripe_at + self.timeout / SAMPLES, greatest)),
            _ => {}
        }
        while let Some((_, watermark)) = self.ripening.pop_front_if(|(at, _)| *at <= now) {
            self.ripe = watermark;
        }
    }
}

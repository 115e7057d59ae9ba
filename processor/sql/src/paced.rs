//! Keeps steps short in a job that calls user-defined functions.

use std::time::{Duration, Instant};

use logmill_engine::Stop;
use logmill_runtime::{InputRecord, InputRules, LatenessFilter, Pipeline, Rules, StepBuilder, Timers};
use logmill_types::Result;
use logmill_types::time::Millis;

use crate::user_functions::ROWS_PER_CALL;

const STEP_TIME: Duration = Duration::from_millis(25);

/// Wraps a pipeline that calls user-defined functions. It takes few records at a time and limits each step's duration.
pub(crate) struct Paced {
    inner: Box<dyn Pipeline>,
    began: Option<Instant>,
}

impl Paced {
    pub fn new(inner: Box<dyn Pipeline>) -> Self {
        Self { inner, began: None }
    }
}

impl Pipeline for Paced {
    fn rules(&self) -> Rules {
        let rules = self.inner.rules();
        Rules { records_per_call: rules.records_per_call.min(ROWS_PER_CALL), ..rules }
    }

    fn input_rules(&self, input: usize) -> InputRules {
        self.inner.input_rules(input)
    }

    fn open(&mut self, step: &mut StepBuilder) -> Result<(), Stop> {
        self.inner.open(step)
    }

    fn process(
        &mut self,
        records: &[InputRecord<'_>],
        lateness: &mut LatenessFilter<'_>,
        step: &mut StepBuilder,
    ) -> Result<(), Stop> {
        self.began.get_or_insert_with(Instant::now);
        self.inner.process(records, lateness, step)
    }

    fn receive(&mut self, message: &[u8], step: &mut StepBuilder) -> Result<(), Stop> {
        self.began.get_or_insert_with(Instant::now);
        self.inner.receive(message, step)
    }

    fn cached_bytes(&self) -> usize {
        self.inner.cached_bytes()
    }

    fn clear_cache(&mut self) {
        self.inner.clear_cache();
    }

    fn held_bytes(&self) -> usize {
        if self.began.is_some_and(|began| began.elapsed() > STEP_TIME) {
            logmill_runtime::NO_ROOM
        } else {
            self.inner.held_bytes()
        }
    }

    fn close_step(&mut self, watermark: Millis, step: &mut StepBuilder) -> Result<Timers, Stop> {
        self.began = None;
        self.inner.close_step(watermark, step)
    }
}

//! The streaming operators. A job's pipeline is a source and then one operator that writes.

mod aggregate;
mod append;
mod calc;
mod latest;
mod source;
mod strings;

use logmill_proto::time::Millis;
use logmill_proto::{Error, Result, codec};
use logmill_runtime::{Effects, EventTimeRules, Gate, IdleRules, InputRecord, Pipeline, Rules, Stop, Timers};
use serde::de::DeserializeOwned;

use self::source::{Rows, SourceReader};
use crate::functions::StepClock;
use crate::plan::{Body, JobPlan};

/// Enough to hide the cost of a call into Arrow, and few enough for the columns to stay in the processor's cache.
const ROWS_PER_CALL: usize = 4096;

/// What a job does with the rows that pass its filters. The methods are those of [`Pipeline`].
trait Operator: Send {
    fn open(&mut self, _: &mut Effects) -> Result<(), Stop> {
        Ok(())
    }

    fn process(&mut self, rows: Rows<'_>, gate: &mut Gate<'_>, effects: &mut Effects) -> Result<(), Stop>;

    fn receive(&mut self, _: &[u8], _: &mut Effects) -> Result<(), Stop> {
        Err(Error::internal("an operator without a shuffle was sent rows").into())
    }

    fn held_bytes(&self) -> usize {
        0
    }

    fn close_step(&mut self, _: Millis, _: &mut Effects) -> Result<Timers, Stop> {
        Ok(Timers::default())
    }
}

pub(crate) struct SqlPipeline {
    rules: Rules,
    clock: StepClock,
    source: SourceReader,
    operator: Box<dyn Operator>,
}

impl SqlPipeline {
    pub fn new(plan: &JobPlan) -> Result<Self> {
        let clock = StepClock::default();
        let (values, operator, shuffle): (_, Box<dyn Operator>, _) = match &plan.body {
            Body::Append { values, key } => (values.clone(), Box::new(append::Append::new(plan, key)), None),
            Body::Latest { id, key, values } => {
                (values.clone(), Box::new(latest::Latest::new(plan, *id, key)?), Some(*id))
            }
            Body::Aggregate(body) => {
                (body.inputs(), Box::new(aggregate::Aggregation::new(plan, body, &clock)?), Some(body.id))
            }
        };
        let event_time = plan.source.event_time.as_ref();
        let idle =
            IdleRules { timeout: event_time.and_then(|time| time.idle_timeout), advance: plan.options.idle_advance };
        let rules = Rules {
            event_time: event_time.map(|time| EventTimeRules { delay: time.delay, max_future: time.max_future }),
            watermark: plan.follows_watermark().then_some(idle),
            shuffle,
            fail_on_error: plan.options.fail_on_error,
            records_per_call: (ROWS_PER_CALL / plan.source.window.map_or(1, |window| window.per_record())).max(1),
        };
        Ok(Self { source: SourceReader::new(plan, &values, &clock)?, rules, clock, operator })
    }
}

impl Pipeline for SqlPipeline {
    fn rules(&self) -> Rules {
        self.rules
    }

    fn open(&mut self, effects: &mut Effects) -> Result<(), Stop> {
        self.operator.open(effects)
    }

    fn process(&mut self, records: &[InputRecord<'_>], gate: &mut Gate<'_>, effects: &mut Effects) -> Result<(), Stop> {
        self.clock.set(effects.now());
        self.operator.process(self.source.read(records)?, gate, effects)
    }

    fn receive(&mut self, message: &[u8], effects: &mut Effects) -> Result<(), Stop> {
        self.operator.receive(message, effects)
    }

    fn held_bytes(&self) -> usize {
        self.operator.held_bytes()
    }

    fn close_step(&mut self, watermark: Millis, effects: &mut Effects) -> Result<Timers, Stop> {
        self.clock.set(effects.now());
        self.operator.close_step(watermark, effects)
    }
}

/// Reads what an operator stored, or sent to another task.
fn decode_own<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    codec::decode(bytes).map_err(|cause| Error::internal(format!("the job's state cannot be read: {cause}")))
}

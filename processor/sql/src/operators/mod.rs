//! The pipeline of a job that has one stage: a source and then one operator that writes. It keeps rows in Arrow's
//! columns throughout. Any other job runs as a [`crate::flow::Flow`], which shares the source and the expressions.

mod aggregate;
mod append;
mod calc;
mod latest;
mod moving;
mod source;
mod strings;

use logmill_proto::registry::Registry;
use logmill_proto::time::{Millis, shifted};
use logmill_proto::{Error, Result, codec};
use logmill_runtime::{
    Effects, Encoder, Gate, IdleRules, InputRecord, InputRole, InputRules, Pipeline, Rules, Stop, Timers,
};
use serde::Deserialize;

pub(crate) use self::aggregate::exact_result;
pub(crate) use self::calc::{Calc, Calculated, MAX_TEXT_BYTES, strict_cast, text_bytes, too_much_text};
pub(crate) use self::moving::WholeEntries;
pub(crate) use self::source::{SourceReader, SourceRows};
pub(crate) use self::strings::Strings;
use crate::functions::StepClock;
use crate::plan::{Body, JobPlan, Source};
use crate::table::Encoding;
use crate::window::ViewTime;

/// Enough to hide the cost of a call into Arrow, and few enough for the columns to stay in the processor's cache.
const ROWS_PER_CALL: usize = 4096;

/// A record of a few bytes takes room in every column, so wide rows are taken fewer at a time.
const VALUES_PER_CALL: usize = 128 << 10;

/// `width` is the most columns that the job's rows have anywhere.
pub(crate) fn records_per_call(source: &Source, width: usize) -> usize {
    let rows = ROWS_PER_CALL.min(VALUES_PER_CALL / width.max(source.columns.len()).max(1));
    (rows / source.window.map_or(1, |window| window.per_record())).max(1)
}

/// What a job does with the rows that pass its filters. The methods are those of [`Pipeline`].
trait Operator: Send {
    fn open(&mut self, _: &mut Effects) -> Result<(), Stop> {
        Ok(())
    }

    fn process(&mut self, rows: SourceRows<'_>, gate: &mut Gate<'_>, effects: &mut Effects) -> Result<(), Stop>;

    fn receive(&mut self, _: &[u8], _: &mut Effects) -> Result<(), Stop> {
        Err(Error::internal("an operator without a shuffle was sent rows").into())
    }

    fn held_bytes(&self) -> usize {
        0
    }

    fn cached_bytes(&self) -> usize {
        0
    }

    fn clear_cache(&mut self) {}

    fn close_step(&mut self, _: Millis, _: &mut Effects) -> Result<Timers, Stop> {
        Ok(Timers::default())
    }
}

pub(crate) struct SqlPipeline {
    rules: Rules,
    input: InputRules,
    clock: StepClock,
    source: SourceReader,
    operator: Box<dyn Operator>,
    view_time: Option<ViewTime>,
    grace: Millis,
    encoding: Option<Encoding>,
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
            watermark: plan.follows_watermark().then_some(idle),
            shuffle,
            fail_on_error: plan.options.fail_on_error,
            records_per_call: records_per_call(&plan.source, values.len()),
        };
        let input = InputRules {
            event_time: event_time.map(|time| time.rules(None)),
            role: InputRole::Timed,
            names_schemas: plan.source.reading.layout.names_schemas(),
        };
        let source = SourceReader::new(&plan.source, plan.options, &plan.filters, &values, &clock)?;
        let view_time = if let Body::Aggregate(body) = &plan.body { body.view_time } else { None };
        Ok(Self {
            source,
            rules,
            input,
            clock,
            operator,
            view_time,
            grace: plan.options.grace,
            encoding: plan.encoding.clone(),
        })
    }
}

impl Pipeline for SqlPipeline {
    fn rules(&self) -> Rules {
        self.rules
    }

    fn input_rules(&self, _: usize) -> InputRules {
        self.input
    }

    fn encoder(&self, registry: &Registry) -> Result<Option<Box<dyn Encoder>>> {
        Encoding::for_results(self.encoding.as_ref(), registry)
    }

    fn open(&mut self, effects: &mut Effects) -> Result<(), Stop> {
        self.operator.open(effects)
    }

    fn process(&mut self, records: &[InputRecord<'_>], gate: &mut Gate<'_>, effects: &mut Effects) -> Result<(), Stop> {
        self.clock.set(effects.now());
        self.operator.process(self.source.read(records, gate.partition(), effects.registry())?, gate, effects)
    }

    fn receive(&mut self, message: &[u8], effects: &mut Effects) -> Result<(), Stop> {
        self.operator.receive(message, effects)
    }

    fn held_bytes(&self) -> usize {
        self.operator.held_bytes()
    }

    fn cached_bytes(&self) -> usize {
        self.operator.cached_bytes()
    }

    fn clear_cache(&mut self) {
        self.operator.clear_cache();
    }

    fn close_step(&mut self, watermark: Millis, effects: &mut Effects) -> Result<Timers, Stop> {
        self.clock.set(effects.now());
        let timers = self.operator.close_step(watermark, effects)?;
        let view_time = self.view_time.filter(|_| !timers.more_due);
        Ok(Timers {
            passed_on: view_time.and_then(|time| time.watermark(shifted(watermark, -self.grace), self.grace)),
            ..timers
        })
    }
}

/// Reads what an operator stored, or sent to another task.
pub(crate) fn decode_own<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    codec::decode(bytes).map_err(|cause| Error::internal(format!("the job's state cannot be read: {cause}")))
}

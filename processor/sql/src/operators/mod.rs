//! The pipeline of a job that has one stage: a source and then one operator that writes. It keeps rows in Arrow's
//! columns throughout. Any other job runs as a [`crate::flow::Flow`], which shares the source and the expressions.

mod aggregate;
mod append;
mod latest;
mod moving;
mod source;
mod strings;

use logmill_engine::Stop;
use logmill_runtime::{
    Encoder, IdleRules, InputRecord, InputRole, InputRules, LatenessFilter, Pipeline, Rules, StepBuilder, Timers,
};
use logmill_types::registry::Registry;
use logmill_types::time::{Millis, shifted};
use logmill_types::{Error, Result};

pub(crate) use self::aggregate::exact_result;
pub(crate) use self::moving::WholeEntries;
pub(crate) use self::source::{SourceReader, SourceRows};
pub(crate) use self::strings::Strings;
use crate::functions::StepClock;
use crate::plan::{Body, JobPlan, records_per_call};
use crate::table::Encoding;
use crate::window::ViewTime;

/// What a job does with the rows that pass its filters. The methods are those of [`Pipeline`].
trait Operator: Send {
    fn open(&mut self, _: &mut StepBuilder) -> Result<(), Stop> {
        Ok(())
    }

    fn process(
        &mut self,
        rows: SourceRows<'_>,
        lateness: &mut LatenessFilter<'_>,
        step: &mut StepBuilder,
    ) -> Result<(), Stop>;

    fn receive(&mut self, _: &[u8], _: &mut StepBuilder) -> Result<(), Stop> {
        Err(Error::internal("an operator without a shuffle was sent rows").into())
    }

    fn held_bytes(&self) -> usize {
        0
    }

    fn cached_bytes(&self) -> usize {
        0
    }

    fn clear_cache(&mut self) {}

    fn close_step(&mut self, _: Millis, _: &mut StepBuilder) -> Result<Timers, Stop> {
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

    fn open(&mut self, step: &mut StepBuilder) -> Result<(), Stop> {
        self.operator.open(step)
    }

    fn process(
        &mut self,
        records: &[InputRecord<'_>],
        lateness: &mut LatenessFilter<'_>,
        step: &mut StepBuilder,
    ) -> Result<(), Stop> {
        self.clock.set(step.now());
        self.operator.process(self.source.read(records, lateness.partition(), step.registry())?, lateness, step)
    }

    fn receive(&mut self, message: &[u8], step: &mut StepBuilder) -> Result<(), Stop> {
        self.operator.receive(message, step)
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

    fn close_step(&mut self, watermark: Millis, step: &mut StepBuilder) -> Result<Timers, Stop> {
        self.clock.set(step.now());
        let timers = self.operator.close_step(watermark, step)?;
        let view_time = self.view_time.filter(|_| !timers.more_due);
        Ok(Timers {
            passed_on: view_time.and_then(|time| time.watermark(shifted(watermark, -self.grace), self.grace)),
            ..timers
        })
    }
}

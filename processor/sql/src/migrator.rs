//! What operations on a job ask of this engine.

use std::sync::Arc;

use logmill_formats::Format;
use logmill_proto::Result;
use logmill_proto::catalog::{Catalog, Job, Program};
use logmill_proto::migration::{FieldCheck, Migrator, Router, StateMover};
use logmill_proto::operation::{Cut, Replacement, Takeover};
use logmill_proto::registry::SchemaId;
use logmill_proto::time::is_time;

use crate::flow::GraphMover;
use crate::operators::WholeEntries;
use crate::plan::Plan;
use crate::plan::change::{self, Spread};
use crate::table::SourceCheck;
use crate::table::{BoundTable, TableDef};
use crate::{ENGINE_NAME, SqlEngine};

impl Migrator for SqlEngine {
    fn name(&self) -> &'static str {
        ENGINE_NAME
    }

    fn mover(&self, program: &Program) -> Result<Box<dyn StateMover>> {
        Ok(match Plan::decode(&program.plan)? {
            Plan::OneStage(plan) => Box::new(WholeEntries::of(&plan)),
            Plan::Graph(graph) => Box::new(GraphMover::of(&graph)),
        })
    }

    fn router(&self, routing: &str) -> Result<Arc<dyn Router>> {
        Spread::decode(routing)?.router()
    }

    fn replace(&self, catalog: &Catalog, job: &Job, replacement: &Replacement, cut: &Cut) -> Result<Program> {
        if let Some(view) = &replacement.view {
            let old = BoundTable::new(catalog.table(&job.name)?.clone())?;
            change::check_readers(catalog, &old, &TableDef::decode(&job.name, view)?)?;
        }
        let (old, mut plan) = (*Plan::decode(&job.program.plan)?.options(), Plan::decode(&replacement.program.plan)?);
        let watermark = cut.summary.signal.watermark;
        if plan.options().grace > old.grace && is_time(watermark) {
            plan.options_mut().closed_until = old.closed_until.max(Some(watermark.saturating_sub(old.grace)));
        }
        Ok(Program { plan: plan.encode(), ..replacement.program.clone() })
    }

    fn take_over(&self, catalog: &Catalog, outgoing: &Job, incoming: &Job, view: Option<&str>) -> Result<Takeover> {
        change::take_over(catalog, outgoing, &Plan::decode(&incoming.program.plan)?, view)
    }

    fn changed_meaning(&self, program: &Program) -> Option<String> {
        crate::plan::changed_meaning(program)
    }

    fn inputs_without_idle_timeout(&self, catalog: &Catalog, job: &Job) -> Result<Vec<(String, String)>> {
        let found = Plan::of(job)?.inputs_without_idle_timeout(catalog)?.into_iter();
        Ok(found.filter_map(|(input, statement)| Some((job.inputs.get(input)?.topic.clone(), statement))).collect())
    }

    fn field_checks(&self, program: &Program) -> Result<Vec<(usize, Box<dyn FieldCheck>)>> {
        let check = |(input, source)| Ok((input, Box::new(SourceCheck::new(source)?) as Box<dyn FieldCheck>));
        Plan::decode(&program.plan)?.sources_by_input().into_iter().map(check).collect()
    }

    /// A record that is read names its own, so only those that rows are written with count.
    fn schemas(&self, program: &Program) -> Result<Vec<SchemaId>> {
        let plan = Plan::decode(&program.plan)?;
        let layouts = plan.encoding().into_iter().map(|encoding| &encoding.reading.layout);
        let formats = layouts.flat_map(|layout| layout.key.iter().chain([&layout.value]));
        Ok(formats.filter_map(Format::framing).filter_map(|framing| framing.schema).collect())
    }
}

//! Implements the parts of job operations that depend on the SQL engine.

use std::sync::Arc;

use logmill_catalog::operation::{Cut, Replacement, Takeover};
use logmill_catalog::{Catalog, Job, Program};
use logmill_engine::migration::{FieldCheck, Migrator, Operator, Router, StateMover};
use logmill_formats::Format;
use logmill_types::Result;
use logmill_types::jobs::EngineKind;
use logmill_types::registry::SchemaId;
use logmill_types::time::is_time;

use crate::SqlEngine;
use crate::evolution::{self, Spread};
use crate::flow::{Mover, state_ranges};
use crate::plan::{Plan, Scan};
use crate::table::{BoundTable, SourceCheck, TableDef};

impl Migrator for SqlEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Sql
    }

    fn mover(&self, program: &Program) -> Result<Box<dyn StateMover>> {
        Ok(Box::new(Mover::of(Plan::decode(&program.plan)?)))
    }

    fn router(&self, routing: &str) -> Result<Arc<dyn Router>> {
        Spread::decode(routing)?.router()
    }

    fn replace(&self, catalog: &Catalog, job: &Job, replacement: &Replacement, cut: &Cut) -> Result<Program> {
        if let Some(view) = &replacement.view {
            let old = BoundTable::new(catalog.table(&job.name)?.clone())?;
            evolution::check_readers(catalog, &old, &TableDef::decode(&job.name, view)?)?;
        }
        let (old, mut plan) = (Plan::decode(&job.program.plan)?.options, Plan::decode(&replacement.program.plan)?);
        let watermark = cut.summary.status.watermark;
        if plan.options.grace > old.grace && is_time(watermark) {
            plan.options.closed_until = old.closed_until.max(Some(watermark.saturating_sub(old.grace)));
        }
        Ok(Program { plan: plan.encode(), ..replacement.program.clone() })
    }

    fn take_over(&self, catalog: &Catalog, outgoing: &Job, incoming: &Job, view: Option<&str>) -> Result<Takeover> {
        evolution::take_over(catalog, outgoing, &Plan::decode(&incoming.program.plan)?, view)
    }

    fn operators(&self, program: &Program) -> Result<Vec<Operator>> {
        let plan = Plan::decode(&program.plan)?;
        (0..plan.nodes.len())
            .map(|id| Ok(Operator { name: plan.operator_name(id)?, state: state_ranges(&plan, id) }))
            .collect()
    }

    fn changed_meaning(&self, program: &Program) -> Option<String> {
        crate::evolution::changed_meaning(program)
    }

    fn inputs_without_idle_timeout(&self, catalog: &Catalog, job: &Job) -> Result<Vec<(String, String)>> {
        let found = Plan::of(job)?.inputs_without_idle_timeout(catalog)?.into_iter();
        Ok(found.filter_map(|(input, statement)| Some((job.inputs.get(input)?.topic.clone(), statement))).collect())
    }

    fn field_checks(&self, program: &Program) -> Result<Vec<(usize, Box<dyn FieldCheck>)>> {
        let check = |Scan { input, source, .. }: &Scan| {
            let check = SourceCheck::new(&source.table, &source.reading, &source.columns)?;
            Ok((*input, Box::new(check) as Box<dyn FieldCheck>))
        };
        Plan::decode(&program.plan)?.scans().map(check).collect()
    }

    /// An input record names its own schema, so only the schemas used for writing are listed.
    fn schemas(&self, program: &Program) -> Result<Vec<SchemaId>> {
        let plan = Plan::decode(&program.plan)?;
        let layouts = plan.encoding.iter().map(|encoding| &encoding.reading.layout);
        let formats = layouts.flat_map(|layout| layout.key.iter().chain([&layout.value]));
        Ok(formats.filter_map(Format::framing).filter_map(|framing| framing.schema).collect())
    }
}

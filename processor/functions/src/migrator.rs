//! Lets job operations, such as rescale and replace, and state queries work on a processor's state.

use std::sync::Arc;

use logmill_catalog::operation::{Cut, Replacement, Rows, Takeover};
use logmill_catalog::{Catalog, Job, Program};
use logmill_engine::migration::{Migrator, Router, StateLayout, StateMover};
use logmill_types::jobs::EngineKind;
use logmill_types::registry::SchemaId;
use logmill_types::{Error, Result};

use crate::FunctionEngine;
use crate::plan::Plan;
use crate::state::{ProcessorLayout, ProcessorMover};

impl Migrator for FunctionEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Function
    }

    fn mover(&self, program: &Program) -> Result<Box<dyn StateMover>> {
        Plan::decode(&program.plan).map(|_| Box::new(ProcessorMover::default()) as _)
    }

    fn router(&self, _: &str) -> Result<Arc<dyn Router>> {
        Err(Error::internal("a processor's output has no routing"))
    }

    fn replace(&self, _: &Catalog, _: &Job, replacement: &Replacement, _: &Cut) -> Result<Program> {
        Ok(replacement.program.clone())
    }

    fn take_over(&self, _: &Catalog, _: &Job, _: &Job, _: Option<&str>) -> Result<Takeover> {
        Ok(Takeover { view: None, rows: Rows::Stay, if_rewritten: None, needs_each_record: false })
    }

    fn schemas(&self, _: &Program) -> Result<Vec<SchemaId>> {
        Ok(Vec::new())
    }

    fn state_layout(&self) -> Option<&dyn StateLayout> {
        Some(&ProcessorLayout)
    }
}

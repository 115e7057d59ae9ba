//! The engines that the binary has given this node.

use std::sync::Arc;

use logmill_catalog::Program;
use logmill_engine::JobEngine;
use logmill_types::{Error, Result};

#[derive(Clone)]
pub struct JobEngines(pub Vec<Arc<dyn JobEngine>>);

impl JobEngines {
    pub(crate) fn get(&self, program: &Program) -> Result<&Arc<dyn JobEngine>> {
        let found = self.0.iter().find(|engine| engine.kind() == program.engine);
        found.ok_or_else(|| Error::invalid(format!("this node has no `{}` engine", program.engine)))
    }
}

//! The catalog's rules for Wasm modules, and for the functions that SQL calls.

use std::collections::BTreeSet;
use std::sync::Arc;

use logmill_types::limits::MAX_BYTES_OF_ALL_MODULES;
use logmill_types::names::fold_case;
use logmill_types::units::format_size;
use logmill_types::{Error, ErrorKind, Result};

use super::{Draft, already_exists, changed_meanwhile, check_name, conflict};
use crate::Function;
use crate::operation::Goal;

impl Draft {
    pub(super) fn create_function(&mut self, function: Function) -> Result<()> {
        check_name("function", &function.name)?;
        if let Ok(existing) = self.catalog.function(&function.name) {
            return Err(already_exists("function", &existing.name));
        }
        self.catalog.functions.insert(fold_case(&function.name), Arc::new(function));
        Ok(())
    }

    pub(super) fn drop_function(&mut self, name: &str) -> Result<()> {
        let name = fold_case(&self.catalog.function(name)?.name);
        let mut jobs = self.catalog.jobs.values();
        if let Some(job) = jobs.find(|job| job.program.requirements.functions.contains(&name)) {
            let problem = format!("function `{name}` cannot be dropped: job `{}` calls it", job.name);
            return Err(conflict(problem, "drop that first"));
        }
        self.catalog.functions.remove(&name);
        Ok(())
    }

    /// Removes unreferenced modules. It fails if a referenced module is missing or the total size is over the limit.
    pub(super) fn settle_modules(&mut self) -> Result<()> {
        let catalog = &self.catalog;
        let replacements = catalog.operations_under_way().filter_map(|operation| match &operation.goal {
            Goal::Replace(replacement) => Some(&replacement.program),
            _ => None,
        });
        let programs = catalog.jobs.values().map(|job| &job.program).chain(replacements);
        let of_functions = catalog.functions.values().map(|function| &function.module);
        let named: BTreeSet<_> =
            programs.flat_map(|it| &it.requirements.modules).chain(of_functions).cloned().collect();
        self.catalog.modules.retain(|digest, _| named.contains(digest));
        if self.catalog.modules.len() < named.len() {
            return Err(changed_meanwhile());
        }
        if self.catalog.modules.values().map(|module| module.len()).sum::<usize>() > MAX_BYTES_OF_ALL_MODULES {
            let problem = format!("all Wasm modules would be over {}", format_size(MAX_BYTES_OF_ALL_MODULES as u64));
            return Err(Error::new(ErrorKind::TooLarge, problem)
                .with_help("build with --release and `strip = true`, or delete a job or a function"));
        }
        Ok(())
    }
}

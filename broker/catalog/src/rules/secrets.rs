//! The catalog's rules for secrets.

use std::sync::Arc;

use logmill_types::Result;
use logmill_types::names::fold_case;

use super::{Draft, already_exists, check_name, conflict};
use crate::{Job, Secret};

fn uses(job: &Job, secret: &str) -> bool {
    job.program.requirements.secrets.iter().any(|used| fold_case(used) == fold_case(secret))
}

impl Draft {
    pub(super) fn set_secret(&mut self, secret: Secret, replaces: bool) -> Result<()> {
        check_name("secret", &secret.name)?;
        if let Some(existing) = self.catalog.secret(&secret.name).ok().filter(|_| !replaces) {
            return Err(already_exists("secret", &existing.name));
        }
        // Restart the tasks of the jobs that use the secret, so that they get the new value.
        for job in self.catalog.jobs.values_mut().filter(|job| uses(job, &secret.name)) {
            Arc::make_mut(job).revision = self.catalog.version;
        }
        self.catalog.secrets.insert(fold_case(&secret.name), Arc::new(secret));
        Ok(())
    }

    pub(super) fn drop_secret(&mut self, name: &str) -> Result<()> {
        self.catalog.secret(name)?;
        if let Some(job) = self.catalog.jobs.values().find(|job| uses(job, name)) {
            let problem = format!("secret `{name}` cannot be dropped: sink `{}` uses it", job.name);
            return Err(conflict(problem, "drop that first, or write CREATE OR REPLACE SECRET"));
        }
        self.catalog.secrets.remove(&fold_case(name));
        Ok(())
    }
}

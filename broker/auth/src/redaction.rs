//! Removes record values and job names from error messages when the user is not allowed to see them.

use logmill_catalog::{Catalog, Job, JobState};
use logmill_types::Error;
use logmill_types::access::{Action, Resource};

use crate::Principal;

pub const HIDDEN_REASON: &str =
    "the reason may quote a record, so it is shown only to a user who may read the job's input";

impl Principal {
    pub fn reads_input_of(&self, job: &Job) -> bool {
        job.inputs.iter().all(|input| self.may(Action::Read, Resource::Topic, &input.topic))
    }

    /// Whether `name` is a job that the user may not see. A view is visible if the user may describe its topic.
    fn is_hidden(&self, catalog: &Catalog, name: &str) -> bool {
        let Ok(job) = catalog.job(name) else { return false };
        let sees = |resource| self.may(Action::Describe, resource, &job.name);
        !(sees(Resource::Job) || catalog.topics.contains_key(&job.name) && sees(Resource::Topic))
    }

    /// Redacts the names of jobs that the user may not see, and the failure reasons of jobs whose input they may not
    /// read. A name that appears in `request` is kept, because hiding it would reveal that the job exists.
    pub fn conceal(&self, error: Error, request: &str) -> Error {
        if self.limited_user().is_none() {
            return error;
        }
        let (catalog, mut message, mut help) =
            (self.authorizer.backend.catalog(), error.message().to_owned(), error.help());
        for job in catalog.jobs.values() {
            if let JobState::Failed(failure) = &job.state
                && !self.reads_input_of(job)
                && !failure.is_lost_right
            {
                message = message.replace(&failure.reason, HIDDEN_REASON);
            }
        }
        let words = |text: &str| -> Vec<String> {
            text.split(|it: char| !it.is_ascii_alphanumeric() && !"._-".contains(it)).map(str::to_lowercase).collect()
        };
        let given = words(request);
        let quoted = error.message().split('`').skip(1).step_by(2);
        for name in quoted.filter(|name| !given.contains(&name.to_lowercase()) && self.is_hidden(&catalog, name)) {
            message = message.replace(&format!("`{name}`"), "(hidden from this user)");
            help = Some("ask an administrator, who can see that job");
        }
        let help = help.map(str::to_owned);
        help.into_iter().fold(error.with_message(message), Error::with_help)
    }
}

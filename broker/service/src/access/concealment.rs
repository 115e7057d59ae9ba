//! Keeps out of a message the values and the names that its reader has no right to.

use logmill_proto::Error;
use logmill_proto::access::{Action, Resource};
use logmill_proto::admin::JobInfo;
use logmill_proto::catalog::{Catalog, Job, JobState};

use super::Actor;

const HIDDEN_REASON: &str = "the reason may quote a record, so it is shown only to a user who may read the job's input";

/// Such a reason quotes no record, and the job's owner needs it just when they may not read the input.
fn is_a_lost_right(catalog: &Catalog, job: &Job, reason: &str) -> bool {
    catalog.check_rights_of(job).is_err_and(|refusal| refusal.message() == reason)
}

impl Actor {
    pub(super) fn reads_input_of(&self, job: &Job) -> bool {
        job.inputs.iter().all(|input| self.may(Action::Read, Resource::Topic, &input.topic))
    }

    pub(super) fn without_values(&self, job: &Job, mut info: JobInfo) -> JobInfo {
        if !self.reads_input_of(job) {
            let catalog = self.service.catalog();
            let error = info.error.as_mut().filter(|reason| !is_a_lost_right(&catalog, job, reason));
            [info.last_rejected.as_mut(), error].into_iter().flatten().for_each(|it| HIDDEN_REASON.clone_into(it));
            // A warning can name the fields of a record.
            info.warnings = self.service.rebuild_warning(job).into_iter().collect();
            if info.waiting_on.as_deref() == Some("sink") {
                info.explanation = format!("It waits for its destination, and tries again by itself: {HIDDEN_REASON}.");
            }
        }
        info
    }

    /// The name of a view that the user can see as a topic is no secret.
    fn is_hidden(&self, catalog: &Catalog, name: &str) -> bool {
        let Ok(job) = catalog.job(name) else { return false };
        let sees = |resource| self.may(Action::Describe, resource, &job.name);
        !(sees(Resource::Job) || catalog.topics.contains_key(&job.name) && sees(Resource::Topic))
    }

    /// The error without the name of any job that the user may not see, and without why a job has failed unless they
    /// may read its input. A name that they gave in `request` stays, or its absence would tell that the job exists.
    pub fn conceal(&self, error: Error, request: &str) -> Error {
        if self.limited_user().is_none() {
            return error;
        }
        let (catalog, mut message, mut help) = (self.service.catalog(), error.message().to_owned(), error.help());
        for job in catalog.jobs.values() {
            if let JobState::Failed(failure) = &job.state
                && !self.reads_input_of(job)
                && !is_a_lost_right(&catalog, job, &failure.reason)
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

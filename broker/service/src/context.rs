//! The per-connection context through which gateways call the service.

use std::ops::Deref;
use std::sync::Arc;

use logmill_auth::{HIDDEN_REASON, Principal};
use logmill_catalog::{Job, JobState};
use logmill_cluster::Cluster;
use logmill_types::access::{Action, Resource};
use logmill_types::admin::JobInfo;
use logmill_types::jobs::WaitReason;
use logmill_types::{PartitionId, Result};

use crate::Service;

/// The service together with the caller's identity. It dereferences to the caller's [`Principal`].
#[derive(Clone)]
pub struct RequestContext {
    pub service: Arc<Service>,
    pub principal: Principal,
}

impl Deref for RequestContext {
    type Target = Principal;

    fn deref(&self) -> &Principal {
        &self.principal
    }
}

impl RequestContext {
    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.service.cluster
    }

    /// Logs in as the common name of a certificate that TLS has verified, if there is one.
    pub fn with_certificate(self, user: Option<&str>) -> Self {
        Self { principal: self.principal.with_certificate(user), ..self }
    }

    /// Returns the context of the same connection after it has logged in as `principal`.
    pub fn logged_in_as(&self, principal: Principal) -> Self {
        Self { service: self.service.clone(), principal }
    }

    /// Checks an action on the partition's topic. An unknown topic gives the error that the request itself would.
    pub fn require_on_partition(&self, action: Action, partition: PartitionId) -> Result<()> {
        if !self.service.authorizer.is_secure() {
            return Ok(());
        }
        self.require_login()?;
        self.require(action, Resource::Topic, &self.cluster().route(partition)?.0.name)
    }

    pub(crate) fn without_values(&self, job: &Job, mut info: JobInfo) -> JobInfo {
        if !self.reads_input_of(job) {
            let is_lost_right = matches!(&job.state, JobState::Failed(failure) if failure.is_lost_right);
            let error = info.error.as_mut().filter(|_| !is_lost_right);
            [info.last_rejected.as_mut(), error].into_iter().flatten().for_each(|it| HIDDEN_REASON.clone_into(it));
            // Other warnings are dropped, because they can name the fields of a record.
            info.warnings = self.service.jobs.monitor.rebuild_warning(job).into_iter().collect();
            if info.wait_reason() == Some(WaitReason::Sink) {
                info.explanation = format!("It waits for its destination, and tries again by itself: {HIDDEN_REASON}.");
            }
        }
        info
    }
}

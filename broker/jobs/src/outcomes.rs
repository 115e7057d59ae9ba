//! Waits for an operation to reach a stage or to end. Any node can wait, since the stages are in the catalog.

use std::sync::Arc;
use std::time::Duration;

use logmill_catalog::operation::{Operation, Stage};
use logmill_cluster::Cluster;
use logmill_types::{Error, ErrorKind, RequestId, Result};

/// A caller that waits for an operation gets progress this often, which shows that the cluster still has a quorum.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) fn forgotten() -> Error {
    Error::new(ErrorKind::NotFound, "the operation ended long ago").with_help("see `logmill job history`")
}

/// Waits for an operation to end, and returns its report. `progress` is called periodically with its status.
pub async fn await_outcome(cluster: &Cluster, id: RequestId, progress: impl Fn(String)) -> Result<String> {
    let operation = await_stage(cluster, id, |stage| matches!(stage, Stage::Ended(_)), progress).await?;
    cluster.await_effect(operation.revision).await?;
    if let Stage::Ended(outcome) = &operation.stage { outcome.clone() } else { Err(forgotten()) }
}

pub async fn await_stage(
    cluster: &Cluster,
    id: RequestId,
    is_wanted: fn(&Stage) -> bool,
    progress: impl Fn(String),
) -> Result<Arc<Operation>> {
    let mut changes = cluster.watch_catalog();
    loop {
        changes.mark_unchanged();
        let help = "the operation goes on by itself, and `logmill job show` says how it stands";
        let catalog = cluster.fresh_catalog().await.map_err(|error| error.with_help(help))?;
        let operation = catalog.operations.get(&id).ok_or_else(forgotten)?;
        if is_wanted(&operation.stage) {
            return Ok(operation.clone());
        }
        progress(operation.describe());
        let _ = tokio::time::timeout(REPORT_INTERVAL, changes.changed()).await;
    }
}

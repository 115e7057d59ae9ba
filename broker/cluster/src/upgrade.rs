//! Checks other nodes' versions, and upgrades a data directory once no node runs an earlier release.

use std::time::Duration;

use futures::future::join_all;
use logmill_types::Result;
use tokio::time::timeout;

use crate::network::{Network, TrafficClass};
use crate::protocol::Opening;
use crate::version::another_release;
use crate::{CLUSTER_VERSION, Directory, Env};

/// A node that has not answered in this time is taken to have stopped.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// Whether the node at `address` has this node's version. It fails if that node does not answer.
async fn has_own_version(network: &dyn Network, address: &str) -> Result<bool> {
    let mut pipe = network.connect(address, TrafficClass::Control).await?;
    Opening::CheckVersion.send(&mut pipe).await?;
    match pipe.receiver.receive::<Result<()>>().await? {
        // The request did not reach that node intact, so the error says nothing about its version.
        Err(error) if error.is_retriable() => Err(error),
        answer => Ok(answer.is_ok()),
    }
}

/// Whether the node at `address` has another cluster version. It is false if the node does not answer.
pub(crate) async fn runs_another_release(network: &dyn Network, address: &str) -> bool {
    matches!(timeout(ANSWER_TIMEOUT, has_own_version(network, address)).await, Ok(Ok(false)))
}

/// Fails unless the node at `address` answers, and has this node's version.
pub(crate) async fn check_node(env: &Env, address: &str) -> Result<()> {
    if has_own_version(&*env.network, address).await? { Ok(()) } else { Err(another_release()) }
}

/// Gives a directory of an earlier release this node's version. It changes nothing, and fails, while another node of
/// the cluster still runs an earlier release.
pub(crate) async fn upgrade_directory(env: &Env, directory: &Directory) -> Result<()> {
    if !directory.needs_upgrade()? {
        return Ok(());
    }
    let ask = |(node, address): (_, String)| async move {
        if runs_another_release(&*env.network, &address).await {
            let cause = format!("the data directory was left as it is, because node {node} is up at {address}");
            return Err(another_release().context(cause));
        }
        Ok(())
    };
    let others = directory.read(|identity| identity.addresses.clone());
    join_all(others.into_iter().map(ask)).await.into_iter().collect::<Result<()>>()?;
    tracing::info!("upgrading the data directory to cluster version {CLUSTER_VERSION}");
    Ok(directory.upgrade()?)
}

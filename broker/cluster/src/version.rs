//! The cluster version, which covers the data directory and all that nodes send each other.
//!
//! Nodes of different versions never work together. Each pipe begins with the caller's version, and a node refuses any
//! but its own. So an upgrade to a new version stops all nodes first.

use std::time::Duration;

use futures::future::join_all;
use logmill_proto::wire::decode_message;
use logmill_proto::{Error, Result, codec};
use tokio::time::timeout;

use crate::network::{Lane, Network, Pipe};
use crate::protocol::Opening;
use crate::{Directory, Env};

/// Raise it in the first change since a release to anything that nodes store or send each other.
pub const CLUSTER_VERSION: u32 = 6;

/// A data directory opens if it has this version or a later one.
pub(crate) const OLDEST_RELEASED_VERSION: u32 = 5;

/// A node that has not answered in this time is taken to have stopped.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

const UPGRADE_HELP: &str =
    "all nodes must run one release. To upgrade, stop them all, and then start each with the new one";

impl Opening {
    pub(crate) async fn send(self, pipe: &mut Pipe) -> Result<()> {
        pipe.sender.send(&(CLUSTER_VERSION, self)).await
    }

    /// Fails if the caller has another version.
    pub(crate) async fn receive(pipe: &mut Pipe) -> Result<Self> {
        let frame = pipe.receiver.receive_frame().await?;
        if !frame.starts_with(&codec::encode(&CLUSTER_VERSION)) {
            let problem = format!("it runs another release, with cluster version {CLUSTER_VERSION}");
            return Err(Error::invalid(problem).with_help(UPGRADE_HELP));
        }
        decode_message::<(u32, Self)>(&frame).map(|(_, opening)| opening)
    }
}

/// Whether the node at `address` has this node's version. It fails if that node does not answer.
async fn has_own_version(network: &dyn Network, address: &str) -> Result<bool> {
    let mut pipe = network.connect(address, Lane::Control).await?;
    Opening::CheckVersion.send(&mut pipe).await?;
    match pipe.receiver.receive::<Result<()>>().await? {
        // The question did not reach that node whole, so its answer says nothing of its version.
        Err(error) if error.is_retriable() => Err(error),
        answer => Ok(answer.is_ok()),
    }
}

/// It is false for a node that does not answer.
pub(crate) async fn runs_another_release(network: &dyn Network, address: &str) -> bool {
    matches!(timeout(ANSWER_TIMEOUT, has_own_version(network, address)).await, Ok(Ok(false)))
}

pub(crate) fn another_release() -> Error {
    let problem = format!("it runs another release than this node, whose cluster version is {CLUSTER_VERSION}");
    Error::invalid(problem).with_help(UPGRADE_HELP)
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

//! The cluster version, which covers the data directory and all that nodes send each other.
//!
//! Nodes of different versions never work together. Each pipe begins with the caller's version, and a node refuses any
//! but its own. So an upgrade to a new version stops all nodes first.

use logmill_types::Error;

/// Raise this with the first change after a release to anything that nodes store or send each other.
pub const CLUSTER_VERSION: u32 = 6;

/// A data directory opens if it has this version or a later one.
pub(crate) const OLDEST_RELEASED_VERSION: u32 = 5;

pub(crate) const UPGRADE_HELP: &str =
    "all nodes must run one release. To upgrade, stop them all, and then start each with the new one";

pub(crate) fn another_release() -> Error {
    let problem = format!("it runs another release than this node, whose cluster version is {CLUSTER_VERSION}");
    Error::invalid(problem).with_help(UPGRADE_HELP)
}

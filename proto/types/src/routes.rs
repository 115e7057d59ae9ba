//! The addresses of nodes, and which node leads each shard.

use serde::{Deserialize, Serialize};

use crate::units::excerpt;
use crate::{Error, NodeId, Result};

/// One node's view of the cluster, which clients use to route their requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routes {
    /// The node that sent these routes.
    pub node: NodeId,
    pub addresses: Vec<(NodeId, String)>,
    /// The leader of each shard, if it is known, indexed by shard id.
    pub leaders: Vec<Option<NodeId>>,
}

/// Fails unless the text has the form `HOST:PORT`.
pub fn check_address(address: &str) -> Result<String> {
    let (host, port) = address.rsplit_once(':').unwrap_or_default();
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-:[]".contains(&byte);
    if (1..=255).contains(&host.len()) && host.bytes().all(is_plain) && port.parse::<u16>().is_ok() {
        return Ok(address.to_owned());
    }
    Err(Error::invalid(format!("`{}` is not a server's address", excerpt(address)))
        .with_help("write HOST:PORT, such as 127.0.0.1:7450"))
}

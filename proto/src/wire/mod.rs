//! The data protocol, over QUIC.
//!
//! A client opens a stream and sends [`Request`] frames. It gets one `Result<Reply, Error>` frame for each, in order,
//! or a series for a subscription. After an error the server reads no more of that stream, so nothing overtakes a
//! batch that was refused. Nor does it after a subscription or a login. A frame is a little-endian `u32` length, then a
//! message in [`codec`]'s form.
//!
//! A request for a partition goes to the node that leads its shard, which [`Request::WatchRoutes`] tells.

mod connect;
pub mod tls;
pub mod transport;

use std::time::Duration;

pub use connect::{AnyCertificate, connect, connect_by_name};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::groups::{Admission, Assigned, Commit, GroupOffsets, Join, Membership, Sync};
use crate::limits::MAX_FRAME_BYTES;
use crate::time::Millis;
use crate::transactions::{Claim, Decision, Epoch};
use crate::units::excerpt;
use crate::{Error, ErrorKind, NodeId, Offset, PartitionId, ProducerId, Result, codec};

pub const ALPN: &[u8] = b"logmill/1";

/// What nodes speak to each other, on the same port.
pub const PEER_ALPN: &[u8] = b"logmill-peer/1";

/// A node that has sent no routes for several times this long is not answering.
pub const ROUTES_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    NewProducer,
    Append {
        partition: PartitionId,
        batch: Batch,
    },
    /// Sends the batches from the one that holds `from`, as they commit, in replies of about `max_bytes`. They are
    /// uncompressed, and hold nothing aborted. An empty one stands for offsets that have no record to show.
    Subscribe {
        partition: PartitionId,
        from: Offset,
        until: Option<Offset>,
        max_bytes: u32,
    },
    /// Finds the first record whose timestamp is at or after `time`, or else the end.
    OffsetAt {
        partition: PartitionId,
        time: Millis,
    },
    /// Sends the routes at once, at each change, and every [`ROUTES_INTERVAL`].
    WatchRoutes,
    /// An append that first adds its partition to the transaction, if it is not in it yet.
    AppendInTransaction {
        id: String,
        partition: PartitionId,
        batch: Batch,
    },
    /// Any node takes it to the coordinator.
    Coordinate(Box<Coordination>),
    /// Makes the connection a user's, for the streams that are opened after its reply.
    Login {
        user: String,
        password: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Coordination {
    Claim(Claim),
    Decide(Decision),
    Join(Join),
    Sync(Sync),
    Heartbeat(Membership),
    Leave(Membership),
    Offsets { group: String },
    Commit(Commit),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Producer(ProducerId),
    /// Where an appended batch starts, or the offset that was asked for.
    Offset(Offset),
    Batches(Vec<Batch>),
    Routes(Routes),
    Done,
    Epoch(Epoch),
    Admission(Admission),
    Assigned(Assigned),
    GroupOffsets(GroupOffsets),
}

/// Where requests go, as one node sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routes {
    /// The node that answers.
    pub node: NodeId,
    pub addresses: Vec<(NodeId, String)>,
    /// For each shard.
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

pub fn encode_frame<T: Serialize>(message: &T) -> Vec<u8> {
    let mut frame = codec::encode_onto(message, vec![0; 4]);
    let length = (frame.len() - 4) as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    frame
}

/// The length of the message that follows `prefix`.
pub fn frame_length(prefix: [u8; 4]) -> Result<usize> {
    match u32::from_le_bytes(prefix) as usize {
        length @ ..=MAX_FRAME_BYTES => Ok(length),
        length => Err(Error::new(
            ErrorKind::TooLarge,
            format!("a message of {length} bytes is over the limit of {MAX_FRAME_BYTES}"),
        )),
    }
}

pub fn decode_message<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    codec::decode(bytes).map_err(|cause| {
        Error::invalid(format!("a message cannot be read: {cause}"))
            .with_help("check that the server is no older than the client")
    })
}

/// The gRPC status for `error`, with the whole error in its details.
pub fn to_status(error: Error) -> tonic::Status {
    crate::error::to_status(error)
}

/// The error that a server sent, or an unknown outcome if the status comes from the transport.
pub fn from_status(status: tonic::Status) -> Error {
    crate::error::from_status(&status)
}

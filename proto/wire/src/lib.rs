//! The data protocol, over QUIC.
//!
//! A client opens a stream and sends [`Request`] frames. It gets one `Result<Reply, Error>` frame for each, in order,
//! or a series for a subscription. The server stops reading a stream after an error, so no batch can overtake one that
//! was refused. It also stops after a subscription or a login. A frame is a little-endian `u32` length, followed by a
//! message encoded with [`codec`].
//!
//! A request for a partition must go to the leader of its shard. [`Request::WatchRoutes`] reports the leaders.

mod cache;
mod connect;
mod frames;
pub mod grpc;
pub mod tls;
pub mod transport;

use std::time::Duration;

pub use connect::{AnyCertificate, connect, connect_by_name};
use logmill_types::batch::Batch;
use logmill_types::groups::{Assigned, Commit, GroupOffsets, Join, JoinResult, Membership, Sync};
use logmill_types::routes::Routes;
use logmill_types::time::Millis;
use logmill_types::transactions::{EndTxn, Epoch, InitProducerId};
use logmill_types::{Offset, PartitionId, ProducerId};
use serde::{Deserialize, Serialize};

pub use self::cache::ConnectionCache;
pub use self::frames::{FrameError, FrameReader, encode_frame};

pub const ALPN: &[u8] = b"logmill/1";

/// The ALPN id of the protocol between nodes, which shares its port with the client protocol.
pub const PEER_ALPN: &[u8] = b"logmill-peer/1";

/// How often a node sends its routes. A node that misses several intervals is considered unresponsive.
pub const ROUTES_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    NewProducer,
    Append {
        partition: PartitionId,
        batch: Batch,
    },
    /// Streams batches as they commit, starting with the one that holds `from`, in replies of about `max_bytes`. They
    /// are uncompressed, and have no aborted records. An empty batch covers offsets that have no visible record.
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
    /// A group or transaction request. Any node accepts it, and forwards it to the coordinator.
    Coordinate(Box<Coordination>),
    /// Authenticates the connection. The login applies to the streams that are opened after its reply.
    Login {
        user: String,
        password: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Coordination {
    InitProducerId(InitProducerId),
    EndTxn(EndTxn),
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
    JoinResult(JoinResult),
    Assigned(Assigned),
    GroupOffsets(GroupOffsets),
}

//! What a request is answered with, beside its own contents.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use logmill_proto::access::{Action, Resource};
use logmill_proto::catalog::Catalog;
use logmill_proto::{PartitionId, ShardId};
use logmill_service::{Actor, Isolation, Service};
use parking_lot::Mutex;

use crate::codes::{self, Answer};
use crate::memory::{Memory, Room};
use crate::sasl::Sasl;

/// Producers and consumers go on without the catalog's quorum, so their requests do not wait long for it.
const CATALOG_PATIENCE: Duration = Duration::from_millis(500);

/// One connection.
pub(crate) struct Session {
    pub actor: Mutex<Actor>,
    pub sasl: Mutex<Sasl>,
    pub memory: Arc<Memory>,
    pub peer: SocketAddr,
    pub local: SocketAddr,
    /// For each partition, the earliest sequence that was refused since a batch was last stored.
    pub refused: Mutex<HashMap<PartitionId, i32>>,
}

pub(crate) struct Call {
    pub session: Arc<Session>,
    pub actor: Actor,
    pub version: i16,
    pub correlation_id: i32,
    pub client: String,
    /// For a large request, while it is in memory.
    pub request_room: Option<Room>,
    /// Held until the response is sent.
    pub response_room: Option<Room>,
}

pub(crate) fn text(text: impl Into<String>) -> StrBytes {
    StrBytes::from_string(text.into())
}

pub(crate) fn isolation(level: i8) -> Isolation {
    if level == 0 { Isolation::Uncommitted } else { Isolation::Committed }
}

impl Call {
    /// It checks no rights.
    pub fn service(&self) -> &Arc<Service> {
        self.actor.service()
    }

    pub fn require(&self, action: Action, resource: Resource, name: &str) -> Answer<()> {
        self.actor.require(action, resource, name).map_err(codes::of_admin)
    }

    /// One who lacks the right does not learn whether it exists.
    pub fn partition(&self, action: Action, catalog: &Catalog, topic: &str, index: i32) -> Answer<PartitionId> {
        self.require(action, Resource::Topic, topic)?;
        let found = catalog.topics.get(topic).zip(u32::try_from(index).ok());
        let found = found.filter(|(topic, index)| *index < topic.partition_count());
        Ok(found.map(|(topic, index)| topic.partition(index)).ok_or(ResponseError::UnknownTopicOrPartition)?)
    }

    /// With every change that was acknowledged before the call, or else as this node last heard it and `false`.
    pub async fn newest_catalog(&self) -> (Arc<Catalog>, bool) {
        let has_leader = self.service().cluster().view().leader(ShardId::CATALOG).is_some();
        let is_fresh = has_leader
            && matches!(tokio::time::timeout(CATALOG_PATIENCE, self.service().fresh_catalog()).await, Ok(Ok(_)));
        (self.service().catalog(), is_fresh)
    }

    /// This node's own, unless it lacks one of the topics.
    pub async fn catalog_with<'a>(&self, topics: impl IntoIterator<Item = &'a str>) -> Arc<Catalog> {
        let own = self.service().catalog();
        let has_all = topics.into_iter().all(|topic| own.topics.contains_key(topic));
        if has_all { own } else { self.newest_catalog().await.0 }
    }

    /// A partition that this node leads, in the epoch that the client believes in if it names one.
    pub fn led_partition(
        &self,
        action: Action,
        catalog: &Catalog,
        topic: &str,
        index: i32,
        epoch: i32,
    ) -> Answer<PartitionId> {
        let id = self.partition(action, catalog, topic, index)?;
        let own = self.service().leader_epoch(id).map_err(codes::of_partition)?;
        match u32::try_from(epoch) {
            Ok(earlier) if earlier < own => Err(ResponseError::FencedLeaderEpoch.into()),
            Ok(later) if later > own => Err(ResponseError::UnknownLeaderEpoch.into()),
            _ => Ok(id),
        }
    }

    /// Runs a call about a group or a transactional id, if this node coordinates it.
    pub async fn coordinate<T>(&self, name: &str, work: impl Future<Output = logmill_proto::Result<T>>) -> Answer<T> {
        self.service().cluster().lead(self.service().coordinator(name)).map_err(codes::of_coordinator)?;
        work.await.map_err(codes::of_coordinator)
    }
}

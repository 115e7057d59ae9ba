//! The connection state and helpers that every request handler uses.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, InvalidRequest};
use logmill_auth::{Hash, Scram};
use logmill_catalog::{Catalog, Change};
use logmill_engine::Broker;
use logmill_service::{RequestContext, Service};
use logmill_topics::Isolation;
use logmill_types::access::{Action, Resource};
use logmill_types::memory::Reservation;
use logmill_types::{PartitionId, RequestId, ShardId};
use parking_lot::Mutex;

use crate::codes::{self, Answer, Refusal};
use crate::memory::Memory;

/// Producers and consumers work without a catalog quorum, so their requests wait only this long for one.
const CATALOG_TIMEOUT: Duration = Duration::from_millis(500);

/// The state of one client connection.
pub(crate) struct Session {
    pub context: Mutex<RequestContext>,
    pub sasl: Mutex<Sasl>,
    pub memory: Arc<Memory>,
    pub defaults: TopicDefaults,
    /// Whether SASL tokens arrive without a request header, as they do after a version 0 handshake.
    pub has_bare_tokens: AtomicBool,
    /// Whether the last fetch response had a throttle time.
    pub was_throttled: AtomicBool,
    pub peer: SocketAddr,
    pub local: SocketAddr,
    /// For each partition, the lowest sequence number that was rejected since a batch was last stored.
    pub refused: Mutex<HashMap<PartitionId, i32>>,
}

pub(crate) struct Call {
    pub session: Arc<Session>,
    pub context: RequestContext,
    pub version: i16,
    pub correlation_id: i32,
    pub client: String,
    /// The memory reserved for a large request while it is being handled.
    pub request_room: Option<Reservation>,
}

/// This node's copy of the catalog.
pub(crate) struct Known {
    pub catalog: Arc<Catalog>,
    /// Whether the copy has every change that was acknowledged before the request.
    pub is_fresh: bool,
}

impl Known {
    /// Replaces an unknown-topic error with `retry` unless the catalog is fresh, since a stale one may lack the topic.
    pub fn unless_behind(&self, refusal: Refusal, retry: ResponseError) -> Refusal {
        let is_absent = matches!(refusal.error, ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId);
        if is_absent && !self.is_fresh { retry.into() } else { refusal }
    }
}

fn find_partition(catalog: &Catalog, topic: &str, index: i32) -> Option<PartitionId> {
    let (topic, index) = (catalog.topics.get(topic)?, u32::try_from(index).ok()?);
    (index < topic.partition_count()).then(|| topic.partition(index))
}

/// Lists the partitions that a request's `topics` name, for `Call::catalog_with`.
macro_rules! named_partitions {
    ($topics:expr, $name:ident, $partitions:ident $(, $index:tt)?) => {{
        let mut named = Vec::new();
        for topic in &$topics {
            for partition in &topic.$partitions {
                named.push((topic.$name.as_str(), (*partition)$(.$index)?));
            }
        }
        named
    }};
}
pub(crate) use named_partitions;

pub(crate) fn isolation(level: i8) -> Isolation {
    if level == 0 { Isolation::Uncommitted } else { Isolation::Committed }
}

impl Call {
    /// Returns the service. Calls made directly on it skip authorization.
    pub fn service(&self) -> &Arc<Service> {
        &self.context.service
    }

    pub fn require(&self, action: Action, resource: Resource, name: &str) -> Answer<()> {
        self.context.require(action, resource, name).map_err(codes::of_admin)
    }

    /// Returns the client's address, as Kafka writes it in the description of a group.
    pub fn host(&self) -> String {
        format!("/{}", self.session.peer.ip().to_canonical())
    }

    /// Returns the value for a response's `throttle_time_ms`.
    pub fn throttle_millis(&self) -> i32 {
        self.context.throttle_time().as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX)
    }

    /// Resolves a partition. Authorization comes first, so an unauthorized client cannot tell whether it exists.
    pub fn partition(&self, action: Action, known: &Known, topic: &str, index: i32) -> Answer<PartitionId> {
        self.require(action, Resource::Topic, topic)?;
        let found = find_partition(&known.catalog, topic, index).ok_or(ResponseError::UnknownTopicOrPartition.into());
        found.map_err(|refusal| known.unless_behind(refusal, ResponseError::NotLeaderOrFollower))
    }

    /// Like `partition`, but for a coordinator request, whose client does not expect `NOT_LEADER_OR_FOLLOWER`.
    pub fn coordinated_partition(&self, action: Action, known: &Known, topic: &str, index: i32) -> Answer<PartitionId> {
        self.partition(action, known, topic, index).map_err(|refusal| {
            refusal.replace(ResponseError::NotLeaderOrFollower, ResponseError::CoordinatorLoadInProgress)
        })
    }

    pub fn own_catalog(&self) -> Known {
        Known { catalog: self.service().cluster.catalog(), is_fresh: false }
    }

    /// Returns a fresh catalog if the catalog's leader answers in time, or else this node's copy.
    pub async fn newest_catalog(&self) -> Known {
        let has_leader = self.service().cluster.view().leader(ShardId::CATALOG).is_some();
        let is_fresh = has_leader
            && matches!(tokio::time::timeout(CATALOG_TIMEOUT, self.service().cluster.fresh_catalog()).await, Ok(Ok(_)));
        Known { is_fresh, ..self.own_catalog() }
    }

    /// Returns this node's copy of the catalog, and tries to refresh it only if it lacks one of the partitions.
    pub async fn catalog_with(&self, partitions: Vec<(&str, i32)>) -> Known {
        let own = self.own_catalog();
        let has_all = partitions.into_iter().all(|(topic, index)| find_partition(&own.catalog, topic, index).is_some());
        if has_all { own } else { self.newest_catalog().await }
    }

    /// Resolves a partition that this node leads, and checks the client's leader epoch if it sent one.
    pub fn led_partition(
        &self,
        action: Action,
        known: &Known,
        topic: &str,
        index: i32,
        epoch: i32,
    ) -> Answer<PartitionId> {
        let id = self.partition(action, known, topic, index)?;
        let own = self.service().cluster.leader_epoch(id).map_err(codes::of_partition)?;
        match u32::try_from(epoch) {
            Ok(earlier) if earlier < own => Err(ResponseError::FencedLeaderEpoch.into()),
            Ok(later) if later > own => Err(ResponseError::UnknownLeaderEpoch.into()),
            _ => Ok(id),
        }
    }

    /// Runs `work` for a group or a transactional id, or fails if this node is not its coordinator.
    pub async fn coordinate<T>(&self, name: &str, work: impl Future<Output = logmill_types::Result<T>>) -> Answer<T> {
        self.service().cluster.leadership(self.service().cluster.coordinator(name)).map_err(codes::of_coordinator)?;
        work.await.map_err(codes::of_coordinator)
    }
}

#[derive(Default)]
pub(crate) enum Sasl {
    #[default]
    NotBegun,
    /// The client has chosen a mechanism: SCRAM with this hash, or PLAIN if it is `None`.
    Chosen(Option<Hash>),
    Challenged(Box<Scram>),
    /// The exchange is over. A connection gets only one attempt.
    Ended,
}

/// Kafka's `num.partitions` and `auto.create.topics.enable`.
#[derive(Clone, Copy, Debug)]
pub struct TopicDefaults {
    pub partitions: u32,
    pub creates_on_first_use: bool,
}

/// Applies a change, or only validates it if `only_checks` is set. `invalid` is the error code for an invalid change.
pub(crate) async fn change(call: &Call, change: Change, only_checks: bool, invalid: ResponseError) -> Answer<()> {
    let changed = match only_checks {
        true => call.context.try_change(change).await,
        false => call.context.change(RequestId::default(), change).await,
    };
    changed.map_err(|error| codes::of_admin(error).replace(InvalidRequest, invalid))
}

//! What a request is answered with, beside its own contents.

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

/// Producers and consumers go on without the catalog's quorum, so their requests do not wait long for it.
const CATALOG_TIMEOUT: Duration = Duration::from_millis(500);

/// One connection.
pub(crate) struct Session {
    pub context: Mutex<RequestContext>,
    pub sasl: Mutex<Sasl>,
    pub memory: Arc<Memory>,
    pub defaults: TopicDefaults,
    /// After a handshake of version 0, the login's tokens come without a header.
    pub has_bare_tokens: AtomicBool,
    /// Its last fetch was answered with a time to wait.
    pub was_throttled: AtomicBool,
    pub peer: SocketAddr,
    pub local: SocketAddr,
    /// For each partition, the earliest sequence that was refused since a batch was last stored.
    pub refused: Mutex<HashMap<PartitionId, i32>>,
}

pub(crate) struct Call {
    pub session: Arc<Session>,
    pub context: RequestContext,
    pub version: i16,
    pub correlation_id: i32,
    pub client: String,
    /// For a large request, while it is in memory.
    pub request_room: Option<Reservation>,
}

/// A catalog as this node has it.
pub(crate) struct Known {
    pub catalog: Arc<Catalog>,
    /// Whether it has every change that was acknowledged before the request.
    pub is_fresh: bool,
}

impl Known {
    /// Only a fresh catalog can say that a topic does not exist. Otherwise the client is told to `retry`.
    pub fn unless_behind(&self, refusal: Refusal, retry: ResponseError) -> Refusal {
        let is_absent = matches!(refusal.error, ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId);
        if is_absent && !self.is_fresh { retry.into() } else { refusal }
    }
}

fn find_partition(catalog: &Catalog, topic: &str, index: i32) -> Option<PartitionId> {
    let (topic, index) = (catalog.topics.get(topic)?, u32::try_from(index).ok()?);
    (index < topic.partition_count()).then(|| topic.partition(index))
}

/// The partitions that a request's `topics` name, for [`Call::catalog_with`].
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
    /// It checks no rights.
    pub fn service(&self) -> &Arc<Service> {
        &self.context.service
    }

    pub fn require(&self, action: Action, resource: Resource, name: &str) -> Answer<()> {
        self.context.require(action, resource, name).map_err(codes::of_admin)
    }

    /// For a response's `throttle_time_ms`.
    pub fn throttle_millis(&self) -> i32 {
        self.context.throttle_time().as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX)
    }

    /// One who lacks the right does not learn whether it exists.
    pub fn partition(&self, action: Action, known: &Known, topic: &str, index: i32) -> Answer<PartitionId> {
        self.require(action, Resource::Topic, topic)?;
        let found = find_partition(&known.catalog, topic, index).ok_or(ResponseError::UnknownTopicOrPartition.into());
        found.map_err(|refusal| known.unless_behind(refusal, ResponseError::NotLeaderOrFollower))
    }

    /// For a request that goes to a coordinator, whose clients look for no partition's leader.
    pub fn coordinated_partition(&self, action: Action, known: &Known, topic: &str, index: i32) -> Answer<PartitionId> {
        self.partition(action, known, topic, index).map_err(|refusal| {
            refusal.replace(ResponseError::NotLeaderOrFollower, ResponseError::CoordinatorLoadInProgress)
        })
    }

    pub fn own_catalog(&self) -> Known {
        Known { catalog: self.service().cluster.catalog(), is_fresh: false }
    }

    /// A fresh one if the catalog's leader answers soon, or else this node's own.
    pub async fn newest_catalog(&self) -> Known {
        let has_leader = self.service().cluster.view().leader(ShardId::CATALOG).is_some();
        let is_fresh = has_leader
            && matches!(tokio::time::timeout(CATALOG_TIMEOUT, self.service().cluster.fresh_catalog()).await, Ok(Ok(_)));
        Known { is_fresh, ..self.own_catalog() }
    }

    /// This node's own, unless it lacks one of the partitions.
    pub async fn catalog_with(&self, partitions: Vec<(&str, i32)>) -> Known {
        let own = self.own_catalog();
        let has_all = partitions.into_iter().all(|(topic, index)| find_partition(&own.catalog, topic, index).is_some());
        if has_all { own } else { self.newest_catalog().await }
    }

    /// A partition that this node leads, in the epoch that the client believes in if it names one.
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

    /// Runs a call about a group or a transactional id, if this node coordinates it.
    pub async fn coordinate<T>(&self, name: &str, work: impl Future<Output = logmill_types::Result<T>>) -> Answer<T> {
        self.service().cluster.leadership(self.service().cluster.coordinator(name)).map_err(codes::of_coordinator)?;
        work.await.map_err(codes::of_coordinator)
    }
}

#[derive(Default)]
pub(crate) enum Sasl {
    #[default]
    NotBegun,
    /// `None` is PLAIN.
    Chosen(Option<Hash>),
    Challenged(Box<Scram>),
    /// A connection has one try.
    Ended,
}

/// Kafka's `num.partitions` and `auto.create.topics.enable`.
#[derive(Clone, Copy, Debug)]
pub struct TopicDefaults {
    pub partitions: u32,
    pub creates_on_first_use: bool,
}

/// Makes a change, or with `only_checks` says whether it could. `invalid` is the code for one that is wrong in itself.
pub(crate) async fn change(call: &Call, change: Change, only_checks: bool, invalid: ResponseError) -> Answer<()> {
    let changed = match only_checks {
        true => call.context.try_change(change).await,
        false => call.context.change(RequestId::default(), change).await,
    };
    changed.map_err(|error| codes::of_admin(error).replace(InvalidRequest, invalid))
}

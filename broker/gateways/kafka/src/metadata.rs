//! The discovery APIs, which tell clients the brokers, the partition leaders and the coordinators.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use logmill_catalog::nodes::Role;
use logmill_catalog::{Catalog, Change, Topic};
use logmill_engine::Broker;
use logmill_types::TopicId;
use logmill_types::access::{Action, CLUSTER, Resource};
use logmill_types::{ErrorKind, NodeId, RequestId, ShardId};
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use crate::acls::authorized_operations;
use crate::call::Call;
use crate::codes::{Answer, code, text};
use crate::handler::Handle;

/// The most topics that one request auto-creates. The client retries for the rest.
const MAX_CREATIONS_PER_REQUEST: usize = 100;

/// The wait for a coordinator is longer than an election, and shorter than a client's request timeout.
const COORDINATOR_WAIT: Duration = Duration::from_secs(5);

const NO_NODE: BrokerId = BrokerId(-1);

fn broker_id(node: NodeId) -> BrokerId {
    BrokerId(node.0 as i32)
}

pub(crate) fn topic_uuid(call: &Call, topic: TopicId) -> Uuid {
    Uuid::from_u64_pair(call.service().cluster.id(), topic.0)
}

pub(crate) fn topic_by_id<'a>(call: &Call, catalog: &'a Catalog, id: Uuid) -> Answer<&'a Topic> {
    let topic = catalog.topics.values().find(|topic| topic_uuid(call, topic.id) == id).ok_or(UnknownTopicId)?;
    call.require(Action::Describe, Resource::Topic, &topic.name).map(|()| &**topic)
}

/// The cluster as this node sees it.
struct Nodes<'a> {
    call: &'a Call,
    brokers: BTreeMap<NodeId, MetadataResponseBroker>,
}

impl<'a> Nodes<'a> {
    fn new(call: &'a Call, catalog: &Catalog) -> Self {
        let (cluster, mut brokers) = (&call.service().cluster, BTreeMap::new());
        // A node that is cut off lists all nodes, so that its clients can still find the others.
        let is_cut_off = cluster.view().leader(ShardId::CATALOG).is_none();
        for node in catalog.nodes.values().filter(|node| node.role != Role::Removed) {
            let listed = cluster.kafka_address(node.id).filter(|_| is_cut_off || cluster.view().is_up(node.id));
            let Some((host, port)) = listed.as_ref().and_then(|address| address.rsplit_once(':')) else { continue };
            let host = match host.trim_matches(['[', ']']) {
                any if any.parse::<IpAddr>().is_ok_and(|any| any.is_unspecified()) => {
                    call.session.local.ip().to_canonical().to_string()
                }
                host => host.to_owned(),
            };
            let (node_id, port, rack) = (broker_id(node.id), port.parse().unwrap_or(0), node.rack.as_ref().map(text));
            brokers.insert(node.id, message!(MetadataResponseBroker { node_id, host: text(host), port, rack }));
        }
        Self { call, brokers }
    }

    fn leader(&self, shard: ShardId) -> Option<&MetadataResponseBroker> {
        self.brokers.get(&self.call.service().cluster.view().leader(shard)?)
    }

    /// Returns the catalog's leader, or else this node. Any node accepts controller requests.
    fn controller(&self) -> BrokerId {
        self.leader(ShardId::CATALOG).map_or(broker_id(self.call.service().cluster.node()), |leader| leader.node_id)
    }

    fn cluster_id(&self) -> StrBytes {
        text(format!("logmill-{:016x}", self.call.service().cluster.id()))
    }

    /// Returns the metadata that all partitions of a shard share.
    fn shard(&self, shard: ShardId) -> MetadataResponsePartition {
        let view = self.call.service().cluster.view().clone();
        let leader = view.leader(shard).filter(|leader| self.brokers.contains_key(leader));
        let voters = |chosen: &dyn Fn(NodeId, bool) -> bool| {
            let voters = view.voters(shard).into_iter().filter(|(node, in_sync)| chosen(*node, *in_sync));
            voters.map(|(node, _)| broker_id(node)).collect()
        };
        message!(MetadataResponsePartition {
            error_code: if leader.is_some() { 0 } else { LeaderNotAvailable.code() },
            leader_id: leader.map_or(NO_NODE, broker_id),
            // Without a leader, the term may be a candidate's, and clients would then reject any lower epoch.
            leader_epoch: leader.map_or(-1, |_| view.term(shard) as i32),
            replica_nodes: voters(&|_, _| true),
            isr_nodes: voters(&|_, in_sync| in_sync),
            offline_replicas: voters(&|node, _| !view.is_up(node)),
        })
    }
}

async fn create_missing(call: &Call, mut missing: Vec<String>) -> BTreeMap<String, Answer<()>> {
    let (mut outcomes, partitions) = (BTreeMap::new(), call.session.defaults.partitions);
    missing.truncate(MAX_CREATIONS_PER_REQUEST);
    for name in missing {
        let change = Change::CreateTopic { name: name.clone(), partitions, config: BTreeMap::new() };
        let created = call.context.change(RequestId::default(), change).await.map_err(|error| match error.kind() {
            ErrorKind::Invalid => InvalidTopicException.into(),
            ErrorKind::TooLarge => PolicyViolation.into(),
            ErrorKind::Forbidden => TopicAuthorizationFailed.into(),
            _ => LeaderNotAvailable.into(),
        });
        outcomes.insert(name, created);
    }
    outcomes
}

impl Handle for MetadataRequest {
    async fn handle(self, call: &mut Call) -> MetadataResponse {
        let asked = self.topics.filter(|topics| call.version > 0 || !topics.is_empty());
        let asked: Option<BTreeSet<_>> =
            asked.map(|topics| topics.into_iter().map(|topic| (topic.name, topic.topic_id)).collect());
        let known = match asked.as_ref().is_some_and(BTreeSet::is_empty) {
            true => call.own_catalog(),
            false => call.newest_catalog().await,
        };
        let mut catalog = known.catalog.clone();
        let may_create = known.is_fresh && self.allow_auto_topic_creation && call.session.defaults.creates_on_first_use;
        let names =
            asked.iter().flatten().filter(|(_, id)| may_create && id.is_nil()).filter_map(|(name, _)| name.as_ref());
        let is_shown = |name: &str| call.context.may(Action::Describe, Resource::Topic, name);
        let missing = names.filter(|name| is_shown(name) && !catalog.topics.contains_key(name.as_str()));
        let missing = missing.map(|name| name.to_string()).collect();
        let created = create_missing(call, missing).await;
        if !created.is_empty() {
            catalog = call.newest_catalog().await.catalog;
        }

        let nodes = Nodes::new(call, &catalog);
        let shards: Vec<_> = call.service().cluster.all_shards().into_iter().map(|shard| nodes.shard(shard)).collect();
        let describe = |topic: &Topic| {
            let partitions = topic
                .partitions()
                .map(|(id, shard)| shards[shard.0 as usize].clone().with_partition_index(id.index as i32));
            let (name, topic_id) = (Some(text(&topic.name).into()), topic_uuid(call, topic.id));
            let allowed =
                authorized_operations(call, self.include_topic_authorized_operations, Resource::Topic, &topic.name);
            message!(MetadataResponseTopic { name, topic_id, partitions: partitions.collect() })
                .with_topic_authorized_operations(allowed)
        };
        let mut described = BTreeSet::new();
        let look_up = |(name, topic_id): (Option<TopicName>, Uuid)| {
            let found = match name.as_ref().filter(|_| topic_id.is_nil()) {
                None => topic_by_id(call, &catalog, topic_id),
                Some(name) if let Err(refusal) = call.require(Action::Describe, Resource::Topic, name) => Err(refusal),
                Some(name) => match (catalog.topics.get(name.as_str()), created.get(name.as_str())) {
                    (Some(topic), _) => Ok(&**topic),
                    (None, Some(Err(refusal))) => Err(refusal.clone()),
                    (None, _) if may_create => Err(LeaderNotAvailable.into()),
                    (None, _) => Err(UnknownTopicOrPartition.into()),
                },
            };
            let found = found.map_err(|refusal| known.unless_behind(refusal, LeaderNotAvailable));
            let name = name.or_else(|| (call.version < 12).then(TopicName::default));
            match found {
                Ok(topic) => described.insert(topic.id).then(|| describe(topic)),
                Err(_) => Some(message!(MetadataResponseTopic { error_code: code(&found), name, topic_id })),
            }
        };
        let topics = match asked {
            Some(asked) => asked.into_iter().filter_map(look_up).collect(),
            None => {
                catalog.topics.values().filter(|topic| is_shown(&topic.name)).map(|topic| describe(topic)).collect()
            }
        };
        let (cluster_id, controller_id) = (Some(nodes.cluster_id()), nodes.controller());
        let cluster_authorized_operations =
            authorized_operations(call, self.include_cluster_authorized_operations, Resource::Cluster, CLUSTER);
        let brokers = nodes.brokers.into_values().collect();
        message!(MetadataResponse { brokers, cluster_id, controller_id, topics, cluster_authorized_operations })
    }
}

impl Handle for DescribeClusterRequest {
    async fn handle(self, call: &mut Call) -> DescribeClusterResponse {
        const BROKERS: i8 = 1;
        if self.endpoint_type != BROKERS {
            return message!(DescribeClusterResponse { error_code: MismatchedEndpointType.code() });
        }
        let nodes = Nodes::new(call, &call.service().cluster.catalog());
        let (cluster_id, controller_id) = (nodes.cluster_id(), nodes.controller());
        let brokers =
            nodes.brokers.into_values().map(|MetadataResponseBroker { node_id, host, port, rack, .. }| {
                message!(DescribeClusterBroker { broker_id: node_id, host, port, rack })
            });
        let allowed =
            authorized_operations(call, self.include_cluster_authorized_operations, Resource::Cluster, CLUSTER);
        message!(DescribeClusterResponse { cluster_id, controller_id, brokers: brokers.collect() })
            .with_cluster_authorized_operations(allowed)
    }
}

/// Waits for the shards to have leaders, because franz-go fails a transaction's records if there is no coordinator.
async fn nodes_after_election<'a>(call: &'a Call, shards: &BTreeSet<ShardId>) -> Nodes<'a> {
    let (mut view, deadline) = (call.service().cluster.watch_view(), Instant::now() + COORDINATOR_WAIT);
    loop {
        let nodes = Nodes::new(call, &call.service().cluster.catalog());
        if shards.iter().all(|shard| nodes.leader(*shard).is_some())
            || !matches!(timeout_at(deadline, view.changed()).await, Ok(Ok(())))
        {
            return nodes;
        }
    }
}

impl Handle for FindCoordinatorRequest {
    async fn handle(self, call: &mut Call) -> FindCoordinatorResponse {
        let keys = if call.version >= 4 { &self.coordinator_keys[..] } else { std::slice::from_ref(&self.key) };
        let resource = if self.key_type == 0 { Resource::Group } else { Resource::TransactionalId };
        let is_valid = matches!(self.key_type, 0 | 1);
        let allowed = keys.iter().filter(|key| is_valid && call.context.may(Action::Describe, resource, key));
        let shards = allowed.map(|key| call.service().cluster.coordinator(key)).collect();
        let nodes = nodes_after_election(call, &shards).await;
        let refused =
            |key: StrBytes, error_code: i16| message!(Coordinator { key, node_id: NO_NODE, port: -1, error_code });
        let find = |key: StrBytes| match nodes.leader(call.service().cluster.coordinator(&key)).cloned() {
            _ if !is_valid => refused(key, InvalidRequest.code()),
            _ if let Err(refusal) = call.require(Action::Describe, resource, &key) => {
                refused(key, refusal.error.code())
            }
            Some(MetadataResponseBroker { node_id, host, port, .. }) => {
                message!(Coordinator { key, node_id, host, port })
            }
            None => refused(key, CoordinatorNotAvailable.code()),
        };
        if call.version >= 4 {
            return message!(FindCoordinatorResponse {
                coordinators: self.coordinator_keys.into_iter().map(find).collect()
            });
        }
        let Coordinator { node_id, host, port, error_code, .. } = find(self.key);
        message!(FindCoordinatorResponse { node_id, host, port, error_code, error_message: None })
    }
}

//! Lists and describes consumer groups for operators.

use std::collections::BTreeMap;

use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_shard::commands::ConsumerGroupState;
use logmill_types::admin::{GroupInfo, GroupMember, GroupPartition};
use logmill_types::groups::{GroupMetadata, MemberMetadata, consumer};
use logmill_types::units::excerpt;
use logmill_types::{Error, ErrorKind, Result, ShardId};
use serde::{Deserialize, Serialize};

use crate::GroupCoordinator;
use crate::errors::coordinator;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupState {
    Empty,
    /// The group is waiting for its members to join. Kafka calls this `PreparingRebalance`.
    Joining,
    /// The group is waiting for its leader's assignments. Kafka calls this `CompletingRebalance`.
    Assigning,
    Stable,
    /// In the consumer protocol, some member does not have its target yet.
    Reconciling,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupView {
    pub state: GroupState,
    pub group_metadata: GroupMetadata,
    /// The state of a group that uses the consumer protocol. A group without members counts as a classic one.
    pub consumer: Option<ConsumerGroupState>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupSummary {
    pub name: String,
    pub protocol_type: String,
    pub state: GroupState,
    pub is_classic: bool,
}

impl From<GroupView> for GroupSummary {
    fn from(GroupView { state, group_metadata, consumer }: GroupView) -> Self {
        Self {
            name: group_metadata.group,
            protocol_type: group_metadata.protocol_type,
            state,
            is_classic: consumer.is_none(),
        }
    }
}

pub(super) fn no_such_group(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("group `{}` does not exist", excerpt(name)))
        .with_help("`logmill group list` shows the groups")
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DescribeGroup(pub(super) String);

impl LeaderRpc for DescribeGroup {
    type Answer = Option<GroupView>;

    async fn answer(self, service: &GroupCoordinator, leadership: &Leadership) -> Result<Self::Answer> {
        leadership.confirm().await?;
        let view = service.view_group(leadership, &self.0).await?;
        let is_saved =
            leadership.shard().group_metadata(&self.0).map_err(|error| leadership.unreadable(error))?.is_some();
        Ok((is_saved || view.state != GroupState::Empty).then_some(view))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListGroups;

impl LeaderRpc for ListGroups {
    type Answer = Vec<GroupSummary>;

    async fn answer(self, service: &GroupCoordinator, leadership: &Leadership) -> Result<Self::Answer> {
        leadership.confirm().await?;
        let summarize = |group_metadata: GroupMetadata| {
            let state = if group_metadata.members.is_empty() { GroupState::Empty } else { GroupState::Stable };
            Some((group_metadata.group.clone(), GroupView { state, group_metadata, consumer: None }.into()))
        };
        let shard = leadership.shard().clone();
        let saved = service.cluster.env().blocking(move || shard.pick_groups(summarize)).await;
        let mut groups = BTreeMap::from_iter(saved.map_err(|error| leadership.unreadable(error))?);
        let mut running = service.tasks.names();
        running.retain(|name| service.cluster.coordinator(name) == leadership.shard().id());
        for name in running {
            let view = service.view_group(leadership, &name).await?;
            groups.extend((view.state != GroupState::Empty).then(|| (name, view.into())));
        }
        Ok(groups.into_values().collect())
    }
}

impl GroupCoordinator {
    async fn view_group(&self, leadership: &Leadership, name: &str) -> Result<GroupView> {
        self.in_group(leadership, name, |group, _, reply| group.answer(reply, Ok(group.view()))).await
    }

    /// Returns a group's state and members, or `None` if the group does not exist.
    pub async fn describe_group(&self, name: &str) -> Result<Option<GroupView>> {
        self.ask(coordinator(&self.cluster, name)?, DescribeGroup(name.to_owned())).await
    }

    /// Lists the groups that these shards coordinate, sorted by name.
    pub async fn groups(&self, shards: Vec<ShardId>) -> Result<Vec<GroupSummary>> {
        let mut groups = self.ask_each(shards, ListGroups).await?;
        groups.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(groups)
    }

    /// Describes a group, including the committed offset and the lag of each partition.
    pub async fn group_info(&self, name: &str) -> Result<GroupInfo> {
        let GroupView { state, group_metadata, .. } =
            self.describe_group(name).await?.ok_or_else(|| no_such_group(name))?;
        let (offsets, known) = (self.group_offsets(name).await?, self.cluster.fresh_catalog_state().await?);
        let mut topics = BTreeMap::<String, BTreeMap<u32, GroupPartition>>::new();
        for (id, at) in offsets.committed {
            if let Some(topic) = known.topics_by_id.get(&id.topic) {
                topics.entry(topic.name.clone()).or_default().entry(id.index).or_default().offset =
                    at.offset.try_into().ok();
            }
        }
        for (profile, assignment) in
            group_metadata.members.iter().filter(|_| group_metadata.protocol_type == consumer::PROTOCOL_TYPE)
        {
            for (topic, indexes) in consumer::decode_assignment(assignment).unwrap_or_default() {
                let count = known.catalog.topics.get(&topic).map_or(0, |topic| topic.partition_count());
                for index in indexes.into_iter().filter(|index| *index < count) {
                    topics.entry(topic.clone()).or_default().entry(index).or_default().member =
                        Some(profile.id.clone());
                }
            }
        }

        let mut partitions = Vec::new();
        for (topic, rows) in topics {
            let all = self.reader.bounds(known.catalog.topic(&topic)?).await?;
            partitions.extend(rows.into_iter().filter_map(|(partition, row)| {
                let bounds = all.get(partition as usize)?;
                let lag = bounds.end.saturating_sub(row.offset.unwrap_or(0).max(bounds.start));
                Some(GroupPartition { topic: topic.clone(), partition, end_offset: bounds.end, lag, ..row })
            }));
        }
        let state = match state {
            GroupState::Empty => "empty",
            GroupState::Joining | GroupState::Assigning | GroupState::Reconciling => "rebalancing",
            GroupState::Stable => "stable",
        };
        let member =
            |(MemberMetadata { id, instance, client, host, .. }, _)| GroupMember { id, instance, client, host };
        let members = group_metadata.members.into_iter().map(member).collect();
        Ok(GroupInfo { name: group_metadata.group, state: state.to_owned(), members, partitions })
    }
}

//! What operators are shown of groups.

use std::collections::BTreeMap;

use logmill_cluster::Lead;
use logmill_proto::admin::{GroupInfo, GroupMember, GroupPartition};
use logmill_proto::engine::Broker;
use logmill_proto::groups::{Profile, Roster, consumer};
use logmill_proto::units::excerpt;
use logmill_proto::{Error, ErrorKind, Result, ShardId};
use serde::{Deserialize, Serialize};

use crate::Service;
use crate::questions::Question;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Empty,
    /// It waits for its members to join the next generation.
    Joining,
    /// It waits for its leader's assignments.
    Assigning,
    Stable,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupView {
    pub stage: Stage,
    pub roster: Roster,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupSummary {
    pub name: String,
    pub protocol_type: String,
    pub stage: Stage,
}

impl From<GroupView> for GroupSummary {
    fn from(GroupView { stage, roster }: GroupView) -> Self {
        Self { name: roster.group, protocol_type: roster.protocol_type, stage }
    }
}

pub(super) fn no_such_group(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("group `{}` does not exist", excerpt(name)))
        .with_help("`logmill group list` shows the groups")
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DescribeGroup(pub(super) String);

impl Question for DescribeGroup {
    type Answer = Option<GroupView>;

    async fn answer(self, service: &Service, lead: &Lead) -> Result<Self::Answer> {
        lead.confirm().await?;
        let view = service.view_group(lead, &self.0).await?;
        let is_saved = lead.shard().roster(&self.0).map_err(|error| lead.unreadable(error))?.is_some();
        Ok((is_saved || view.stage != Stage::Empty).then_some(view))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListGroups;

impl Question for ListGroups {
    type Answer = Vec<GroupSummary>;

    async fn answer(self, service: &Service, lead: &Lead) -> Result<Self::Answer> {
        lead.confirm().await?;
        let summarize = |roster: Roster| {
            let stage = if roster.members.is_empty() { Stage::Empty } else { Stage::Stable };
            Some((roster.group.clone(), GroupView { stage, roster }.into()))
        };
        let shard = lead.shard().clone();
        let saved = service.cluster.env().blocking(move || shard.pick_rosters(summarize)).await;
        let mut groups = BTreeMap::from_iter(saved.map_err(|error| lead.unreadable(error))?);
        for name in
            service.coordinators.names().into_iter().filter(|name| service.coordinator(name) == lead.shard().id())
        {
            let view = service.view_group(lead, &name).await?;
            groups.extend((view.stage != Stage::Empty).then(|| (name, view.into())));
        }
        Ok(groups.into_values().collect())
    }
}

impl Service {
    async fn view_group(&self, lead: &Lead, name: &str) -> Result<GroupView> {
        self.in_group(lead, name, |group, _, reply| group.answer(reply, Ok(group.view()))).await
    }

    /// `None` if there is no such group.
    pub async fn describe_group(&self, name: &str) -> Result<Option<GroupView>> {
        self.ask_coordinator(name, DescribeGroup(name.to_owned())).await
    }

    /// Those that these shards coordinate, in order of name.
    pub async fn groups(&self, shards: Vec<ShardId>) -> Result<Vec<GroupSummary>> {
        let mut groups = self.ask_each(shards, ListGroups).await?;
        groups.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(groups)
    }

    /// With the lag of each partition.
    pub async fn group_info(&self, name: &str) -> Result<GroupInfo> {
        let GroupView { stage, roster } = self.describe_group(name).await?.ok_or_else(|| no_such_group(name))?;
        let (offsets, known) = (self.group_offsets(name).await?, self.cluster.fresh_catalog().await?);
        let mut topics = BTreeMap::<String, BTreeMap<u32, GroupPartition>>::new();
        for (id, at) in offsets.committed {
            if let Some(topic) = known.topics_by_id.get(&id.topic) {
                topics.entry(topic.name.clone()).or_default().entry(id.index).or_default().offset =
                    at.offset.try_into().ok();
            }
        }
        for (profile, assignment) in roster.members.iter().filter(|_| roster.protocol_type == consumer::PROTOCOL_TYPE) {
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
            let all = self.bounds(known.catalog.topic(&topic)?).await?;
            partitions.extend(rows.into_iter().filter_map(|(partition, row)| {
                let bounds = all.get(partition as usize)?;
                let lag = bounds.end.saturating_sub(row.offset.unwrap_or(0).max(bounds.start));
                Some(GroupPartition { topic: topic.clone(), partition, end_offset: bounds.end, lag, ..row })
            }));
        }
        let state = match stage {
            Stage::Empty => "empty",
            Stage::Joining | Stage::Assigning => "rebalancing",
            Stage::Stable => "stable",
        };
        let member = |(Profile { id, instance, client, host, .. }, _)| GroupMember { id, instance, client, host };
        let members = roster.members.into_iter().map(member).collect();
        Ok(GroupInfo { name: roster.group, state: state.to_owned(), members, partitions })
    }
}

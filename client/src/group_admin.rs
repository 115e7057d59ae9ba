//! Admin calls that describe, reset and delete consumer groups.

use logmill_types::Result;
use logmill_types::admin::{self as wire, Empty, NameRequest};
use serde::Serialize;

use crate::{Client, Position};

/// One consumer group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupInfo {
    /// The group's name, which is case-sensitive.
    pub name: String,
    /// `empty`, `rebalancing` or `stable`.
    pub state: String,
    /// The total lag over all of the group's partitions.
    pub lag: u64,
    /// The members, with the group's leader first.
    pub members: Vec<GroupMember>,
    /// The partitions that have a committed offset or are assigned to a member.
    pub partitions: Vec<GroupPartition>,
}

/// One consumer in a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupMember {
    /// The member id that the coordinator assigned.
    pub id: String,
    /// The instance id of a static member.
    pub instance: Option<String>,
    /// The client id.
    pub client: String,
    /// Where a Kafka client connected from.
    pub host: String,
}

/// How far a group has got in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupPartition {
    /// The topic's name.
    pub topic: String,
    /// The partition's number, from 0.
    pub partition: u32,
    /// The committed offset, if there is one. It is the next offset to read.
    pub offset: Option<u64>,
    /// The offset after the partition's last record.
    pub end_offset: u64,
    /// How many offsets are left to read. Transaction markers occupy offsets too.
    pub lag: u64,
    /// The id of the member that the partition is assigned to.
    pub member: Option<String>,
}

fn describe(wire::GroupInfo { name, state, members, partitions }: wire::GroupInfo) -> GroupInfo {
    let member = |wire::GroupMember { id, instance, client, host }| GroupMember { id, instance, client, host };
    let place = |wire::GroupPartition { topic, partition, offset, end_offset, lag, member }| GroupPartition {
        topic,
        partition,
        offset,
        end_offset,
        lag,
        member,
    };
    let (lag, members) =
        (partitions.iter().map(|partition| partition.lag).sum(), members.into_iter().map(member).collect());
    GroupInfo { name, state, lag, members, partitions: partitions.into_iter().map(place).collect() }
}

impl Client {
    /// Every group, in order of name.
    pub async fn groups(&self) -> Result<Vec<GroupInfo>> {
        let list = self.call(Empty {}, |mut admin, request| async move { admin.list_groups(request).await }).await?;
        Ok(list.groups.into_iter().map(describe).collect())
    }

    /// Describes a group. Fails with [`NotFound`](crate::ErrorKind::NotFound) if there is no such group.
    pub async fn group(&self, name: &str) -> Result<GroupInfo> {
        let request = NameRequest { name: name.to_owned() };
        self.call(request, |mut admin, request| async move { admin.get_group(request).await }).await.map(describe)
    }

    /// Sets a group's offsets in one partition of each topic, or in all. The group may be new, and must have no
    /// members.
    pub async fn reset_group(&self, name: &str, topics: &[&str], partition: Option<u32>, to: Position) -> Result<()> {
        let mut request = wire::ResetGroupRequest { name: name.to_owned(), offsets: Vec::new() };
        for topic in topics {
            request.offsets.extend(self.offsets_at(topic, partition, to).await?);
        }
        self.call(request, |mut admin, request| async move { admin.reset_group(request).await }).await.map(drop)
    }

    /// Deletes a group that has no members, with its offsets.
    pub async fn delete_group(&self, name: &str) -> Result<()> {
        let request = NameRequest { name: name.to_owned() };
        self.call(request, |mut admin, request| async move { admin.delete_group(request).await }).await.map(drop)
    }
}

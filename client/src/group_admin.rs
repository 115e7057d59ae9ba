//! Looking at, resetting and deleting consumer groups.

use logmill_types::Result;
use logmill_types::admin::{self as wire, Empty, NameRequest};
use serde::Serialize;

use crate::{Client, Position};

/// One consumer group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Letter case matters.
    pub name: String,
    /// `empty`, `rebalancing` or `stable`.
    pub state: String,
    /// Over all of its partitions.
    pub lag: u64,
    /// Its leader is the first.
    pub members: Vec<GroupMember>,
    /// Those that it has an offset for, or that a member is assigned.
    pub partitions: Vec<GroupPartition>,
}

/// One consumer in a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupMember {
    /// What the group calls it.
    pub id: String,
    /// A static member's own name.
    pub instance: Option<String>,
    /// What its client calls itself.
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
    /// From 0.
    pub partition: u32,
    /// The next to read, if one has been committed.
    pub offset: Option<u64>,
    /// The offset after the partition's last record.
    pub end_offset: u64,
    /// How many offsets are left to read. The end of a transaction takes one too.
    pub lag: u64,
    /// The id of the member that has it.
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

    /// Fails with [`NotFound`](crate::ErrorKind::NotFound) if there is no such group.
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

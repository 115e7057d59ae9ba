//! Creating, changing, trimming and deleting topics.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use logmill_types::Result;
use logmill_types::admin::{self as wire, Empty, NameRequest};

use crate::admin::{change, new_request_id};
use crate::consumer::chosen_partitions;
use crate::link::Link;
use crate::{Client, Position, TopicInfo, info};

/// A topic to create.
#[derive(Clone, Debug)]
pub struct NewTopic {
    name: String,
    partitions: u32,
    config: BTreeMap<String, String>,
}

impl NewTopic {
    /// Describes a topic with one partition and unlimited retention.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), partitions: 1, config: BTreeMap::new() }
    }

    /// Sets the number of partitions.
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions, ..self }
    }

    /// Adds a setting, under Kafka's name.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.config.insert(name.into(), value.into());
        self
    }
}

/// What to change about a topic.
#[derive(Clone, Debug)]
pub struct TopicChange(wire::AlterTopicRequest);

impl TopicChange {
    /// Starts an empty change to the named topic.
    pub fn new(name: impl Into<String>) -> Self {
        Self(wire::AlterTopicRequest { name: name.into(), ..Default::default() })
    }

    /// Raises the number of partitions to `partitions`. Producers that are created afterwards may hash a key to a
    /// different partition.
    pub fn partitions(mut self, partitions: u32) -> Self {
        self.0.partitions = Some(partitions);
        self
    }

    /// Changes a setting, under Kafka's name.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.config.insert(name.into(), value.into());
        self
    }

    /// Resets a setting to its default.
    pub fn unset(mut self, name: impl Into<String>) -> Self {
        self.0.unset.push(name.into());
        self
    }
}

impl Client {
    /// Creates a topic. Fails with [`AlreadyExists`](crate::ErrorKind::AlreadyExists) if the name is taken.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<()> {
        let NewTopic { name, partitions, config } = topic;
        let request = wire::CreateTopicRequest { name, partitions, config, request_id: new_request_id() };
        self.call(request, |mut admin, request| async move { admin.create_topic(request).await }).await.map(drop)
    }

    /// Deletes a topic and its records, unless a job uses it.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        self.call(change(name), |mut admin, request| async move { admin.delete_topic(request).await }).await.map(drop)
    }

    /// Every topic, in order of name.
    pub async fn topics(&self) -> Result<Vec<TopicInfo>> {
        let list = self.call(Empty {}, |mut admin, request| async move { admin.list_topics(request).await }).await?;
        Ok(list.topics.into_iter().map(info::topic).collect())
    }

    /// Describes a topic. Fails with [`NotFound`](crate::ErrorKind::NotFound) if there is no such topic.
    pub async fn topic(&self, name: &str) -> Result<TopicInfo> {
        self.find_topic(name).await.map(info::topic)
    }

    /// The definitions of the tables over a topic, in a form that only the command line reads.
    #[doc(hidden)]
    pub async fn table_definitions(&self, topic: &str) -> Result<Vec<String>> {
        Ok(self.find_topic(topic).await?.table_definitions)
    }

    pub(crate) async fn find_topic(&self, name: &str) -> Result<wire::TopicInfo> {
        let request = NameRequest { name: name.to_owned() };
        self.call(request, |mut admin, request| async move { admin.get_topic(request).await }).await
    }

    /// Applies a change atomically.
    pub async fn alter_topic(&self, change: TopicChange) -> Result<()> {
        let request = wire::AlterTopicRequest { request_id: new_request_id(), ..change.0 };
        self.call(request, |mut admin, request| async move { admin.alter_topic(request).await }).await.map(drop)
    }

    /// Deletes the records before a position, in one partition or in all. It is refused for a partition where a job has
    /// yet to read them.
    pub async fn trim_topic(&self, name: &str, partition: Option<u32>, before: Position) -> Result<()> {
        let request = wire::TrimTopicRequest { starts: self.offsets_at(name, partition, before).await? };
        self.call(request, |mut admin, request| async move { admin.trim_topic(request).await }).await.map(drop)
    }

    /// Resolves `position` in one partition or in all, clamped to each partition's range.
    pub(crate) async fn offsets_at(
        &self,
        topic: &str,
        partition: Option<u32>,
        position: Position,
    ) -> Result<Vec<wire::PartitionOffset>> {
        let (topic, link) = (self.find_topic(topic).await?, Link::new(self.clone()));
        let find = async |info: &wire::PartitionInfo| {
            let offset = position.resolve(&link, topic.id, info).await?.clamp(info.start_offset, info.end_offset);
            Ok(wire::PartitionOffset { topic_id: topic.id, partition: info.id, offset })
        };
        try_join_all(chosen_partitions(&topic, partition)?.into_iter().map(&find).collect::<Vec<_>>()).await
    }
}

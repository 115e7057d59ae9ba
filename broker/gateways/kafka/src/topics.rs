//! Creating and deleting topics, and adding partitions.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::*;
use logmill_catalog::Change;
use logmill_types::access::{Action, Resource};
use logmill_types::limits::MAX_PARTITIONS_PER_TOPIC;
use logmill_types::topic_config::{self, Config, SETTINGS};
use uuid::Uuid;

use crate::call::{Call, change};
use crate::codes::{self, Answer, Refusal, code, reason, text};
use crate::configs::source;
use crate::handler::Handle;
use crate::metadata::{topic_by_id, topic_uuid};

fn no_assignments() -> Refusal {
    Refusal::new(InvalidReplicaAssignment, "replicas are placed by the cluster; give only the number of partitions")
}

async fn create(call: &Call, topic: &CreatableTopic, only_checks: bool) -> Answer<CreatableTopicResult> {
    let partitions = match topic.num_partitions {
        _ if !topic.assignments.is_empty() => return Err(no_assignments()),
        _ if topic.replication_factor < 1 && topic.replication_factor != -1 => {
            return Err(InvalidReplicationFactor.into());
        }
        -1 => call.session.defaults.partitions,
        count if (1..=MAX_PARTITIONS_PER_TOPIC as i32).contains(&count) => count as u32,
        _ => return Err(Refusal::new(InvalidPartitions, format!("give from 1 to {MAX_PARTITIONS_PER_TOPIC}"))),
    };
    let given = topic.configs.iter();
    let config: Config =
        given.map(|it| (it.name.to_string(), it.value.clone().unwrap_or_default().to_string())).collect();
    topic_config::check(&config).map_err(|error| Refusal::explained(InvalidConfig, &error))?;
    let creation = Change::CreateTopic { name: topic.name.to_string(), partitions, config: config.clone() };
    change(call, creation, only_checks, InvalidTopicException).await?;

    let catalog = call.newest_catalog().await.catalog;
    // A validate-only request can name any number of topics, so it gets back only the settings that it gave.
    let configs = SETTINGS.iter().filter(|setting| !only_checks || config.contains_key(setting.name)).map(|setting| {
        let (name, value) = (setting.name.into(), Some(text(setting.of(&config))));
        message!(CreatableTopicConfigs { name, value, config_source: source(setting, &config) })
    });
    Ok(message!(CreatableTopicResult {
        topic_id: catalog.topics.get(topic.name.as_str()).map(|topic| topic_uuid(call, topic.id)).unwrap_or_default(),
        num_partitions: partitions as i32,
        replication_factor: catalog.replicas.first().map_or(1, Vec::len) as i16,
        configs: Some(configs.collect()),
    }))
}

impl Handle for CreateTopicsRequest {
    async fn handle(self, call: &mut Call) -> CreateTopicsResponse {
        let mut topics = Vec::new();
        for topic in self.topics {
            let created = create(call, &topic, self.validate_only).await;
            let (error_code, error_message) = (code(&created), reason(&created));
            let result = created.unwrap_or_default().with_name(topic.name);
            topics.push(result.with_error_code(error_code).with_error_message(error_message));
        }
        message!(CreateTopicsResponse { topics })
    }
}

async fn delete(call: &Call, name: Option<TopicName>, id: Uuid) -> DeletableTopicResult {
    let name = match name {
        Some(name) => Ok(name),
        None => {
            let known = call.newest_catalog().await;
            let name = topic_by_id(call, &known.catalog, id).map(|topic| text(&topic.name).into());
            name.map_err(|refusal| known.unless_behind(refusal, RequestTimedOut))
        }
    };
    let deleting =
        async { change(call, Change::DeleteTopic { name: name.clone()?.to_string() }, false, InvalidRequest).await };
    let deleted = deleting.await;
    let (error_code, error_message) = (code(&deleted), reason(&deleted));
    message!(DeletableTopicResult { name: name.ok(), topic_id: id, error_code, error_message })
}

impl Handle for DeleteTopicsRequest {
    async fn handle(self, call: &mut Call) -> DeleteTopicsResponse {
        let mut asked: Vec<_> = self.topics.into_iter().map(|topic| (topic.name, topic.topic_id)).collect();
        asked.extend(self.topic_names.into_iter().map(|name| (Some(name), Uuid::nil())));
        let mut responses = Vec::new();
        for (name, id) in asked {
            responses.push(delete(call, name, id).await);
        }
        message!(DeleteTopicsResponse { responses })
    }
}

async fn grow(call: &Call, topic: &CreatePartitionsTopic, only_checks: bool) -> Answer<()> {
    call.require(Action::Alter, Resource::Topic, &topic.name)?;
    let catalog = call.service().cluster.fresh_catalog().await.map_err(codes::of_admin)?;
    let has = catalog.topic(&topic.name).map_err(codes::of_admin)?.partition_count();
    if topic.assignments.as_ref().is_some_and(|assignments| !assignments.is_empty()) {
        return Err(no_assignments());
    }
    if topic.count <= has as i32 {
        return Err(Refusal::new(InvalidPartitions, format!("the topic already has {has} partitions")));
    }
    let (name, partitions) = (topic.name.to_string(), Some(topic.count as u32));
    change(call, Change::AlterTopic { name, partitions, config: BTreeMap::new() }, only_checks, InvalidPartitions).await
}

impl Handle for CreatePartitionsRequest {
    async fn handle(self, call: &mut Call) -> CreatePartitionsResponse {
        let mut results = Vec::new();
        for topic in self.topics {
            let grown = grow(call, &topic, self.validate_only).await;
            let (error_code, error_message) = (code(&grown), reason(&grown));
            results.push(message!(CreatePartitionsTopicResult { name: topic.name, error_code, error_message }));
        }
        message!(CreatePartitionsResponse { results })
    }
}

//! Checks a batch from a client against its topic's settings for size, timestamps and schemas.

use std::sync::Arc;

use logmill_catalog::Topic;
use logmill_cluster::Cluster;
use logmill_log::compression;
use logmill_schemas::Schemas;
use logmill_types::batch::Batch;
use logmill_types::registry::{Registry, SchemaKind, unframe};
use logmill_types::topic_config::{
    KEY_VALIDATION, Setting, TIMESTAMP_AHEAD, TIMESTAMP_BEHIND, TIMESTAMP_DISTANCE, TIMESTAMP_TYPE, VALUE_VALIDATION,
};
use logmill_types::units::shorten_reason;
use logmill_types::{Error, ErrorCode, ErrorKind, Result};
use parking_lot::Mutex;

use crate::SchemaRegistry;

/// Checks the batches that clients send.
pub struct BatchValidator {
    cluster: Arc<Cluster>,
    registry: Arc<SchemaRegistry>,
    schemas: Mutex<Schemas>,
}

impl BatchValidator {
    pub fn new(cluster: Arc<Cluster>, registry: Arc<SchemaRegistry>) -> Self {
        Self { schemas: Mutex::default(), cluster, registry }
    }

    /// Returns the batch in the form that its topic stores. One invalid record fails the whole batch.
    pub async fn validate(&self, topic: &Topic, batch: Batch) -> Result<Batch> {
        let batch = self.accept(topic, batch)?;
        self.enforce_schemas(topic, &batch).await.map(|()| batch)
    }

    fn accept(&self, topic: &Topic, batch: Batch) -> Result<Batch> {
        if let Some(job) = &topic.owner {
            return Err(Error::new(ErrorKind::Conflict, format!("only job `{job}` writes to topic `{}`", topic.name))
                .with_help("write to the job's input, or to another topic"));
        }
        let (size, limit) = (batch.size() as u64, topic.max_batch_bytes());
        if size > limit {
            let problem = format!("a batch of {size} bytes is over the limit of topic `{}`, {limit}", topic.name);
            return Err(Error::new(ErrorKind::TooLarge, problem).with_help("send smaller records"));
        }
        let batch = compression::accept(batch)?;
        let is_stamped = TIMESTAMP_TYPE.of(&topic.config) == "LogAppendTime";
        if is_stamped {
            return Ok(batch.with_max_timestamp(self.cluster.now(), true));
        }
        self.check_timestamps(topic, &batch).map(|()| batch)
    }

    fn check_timestamps(&self, topic: &Topic, batch: &Batch) -> Result<()> {
        let limit = |setting: &Setting| {
            let given = [setting, &TIMESTAMP_DISTANCE].into_iter().find(|it| topic.config.contains_key(it.name));
            given?.limit(&topic.config).filter(|limit| *limit < i64::MAX as u64)
        };
        let (ahead, behind) = (limit(&TIMESTAMP_AHEAD), limit(&TIMESTAMP_BEHIND));
        if ahead.or(behind).is_none() {
            return Ok(());
        }
        let now = self.cluster.now();
        let allowed = now.saturating_sub_unsigned(behind.unwrap_or(u64::MAX))
            ..=now.saturating_add_unsigned(ahead.unwrap_or(u64::MAX));
        // In Kafka, -1 means that the record has no timestamp.
        let fits = |timestamp| timestamp == -1 || allowed.contains(&timestamp);
        let all_fit = compression::plain(batch)?.records().flatten().all(|record| fits(record.timestamp));
        if all_fit { Ok(()) } else { Err(ErrorCode::BadTimestamp.into()) }
    }

    /// Checks keys and values against the topic's schemas. The batch must have passed `accept`, so it is readable.
    async fn enforce_schemas(&self, topic: &Topic, batch: &Batch) -> Result<()> {
        let enforced = [KEY_VALIDATION, VALUE_VALIDATION].map(|setting| setting.is_on(&topic.config));
        if enforced == [false; 2] {
            return Ok(());
        }
        let batch = compression::plain(batch)?;
        let check = |registry: &Registry| {
            let subjects = ["key", "value"].map(|part| (part, format!("{}-{part}", topic.name)));
            for (record, number) in batch.records().zip(1..) {
                let record = record?;
                for ((bytes, (part, subject)), _) in
                    [record.key, record.value].iter().zip(&subjects).zip(enforced).filter(|it| it.1)
                {
                    bytes.map_or(Ok(()), |bytes| self.check_part(registry, subject, bytes)).map_err(|reason| {
                        let (count, reason) = (batch.record_count(), shorten_reason(&reason));
                        let problem = format!("the {part} of record {number} in a batch of {count}: {reason}");
                        Error::invalid(format!("topic `{}` enforces its schema, and refuses {problem}", topic.name))
                            .with_help(format!(
                                "none of the batch was stored. `logmill schema` shows and registers `{subject}`"
                            ))
                    })?;
                }
            }
            Ok(())
        };
        self.registry.find_in_registry(check).await.map_err(Error::without_effect)?
    }

    fn check_part(&self, registry: &Registry, subject: &str, bytes: &[u8]) -> Result<(), String> {
        let latest = registry.latest(subject).ok_or_else(|| format!("subject `{subject}` has no schema"))?;
        let is_listed = |id| registry.subjects[subject].live().any(|version| version.id == id);
        let (id, body) = match unframe(bytes) {
            Some((id, _)) if !is_listed(id) => return Err(format!("its schema, {id}, is not in subject `{subject}`")),
            Some(framed) => framed,
            None if registry.schemas.get(&latest.id).is_some_and(|it| it.kind == SchemaKind::Json) => {
                (latest.id, bytes)
            }
            None => return Err("it does not name its schema, as `logmill produce --schema` has it do".to_owned()),
        };
        let schema = self.schemas.lock().get(registry, id)?;
        Ok(schema.validate(body)?)
    }
}

//! A topic that enforces its schema refuses a batch with any record that does not follow it.

use logmill_log::compression;
use logmill_proto::batch::Batch;
use logmill_proto::catalog::Topic;
use logmill_proto::registry::{Registry, SchemaKind, unframe};
use logmill_proto::topic_config::{KEY_VALIDATION, VALUE_VALIDATION};
use logmill_proto::units::shorten_reason;
use logmill_proto::{Error, Result};

use crate::Service;

impl Service {
    /// The batch has been accepted, so its records can be read.
    pub(crate) async fn enforce_schemas(&self, topic: &Topic, batch: &Batch) -> Result<()> {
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
        self.find_in_registry(check).await.map_err(Error::without_effect)?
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

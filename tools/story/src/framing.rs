//! Converts between JSON and records that are framed with a schema id.

use logmill_engine::Broker;
use logmill_schemas::{Schemas, Writer};
use logmill_service::RequestContext;
use logmill_text::json::Token;
use logmill_types::batch::{Batch, BatchBuilder, NewRecord};
use logmill_types::registry::{Registry, unframe};
use logmill_types::{Error, Result};

fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::invalid(cause.to_string())
}

/// Encodes a batch of JSON records. A key or value stays as it is if its subject has no schema.
pub(crate) fn encode(registry: &Registry, topic: &str, batch: &Batch) -> Result<Batch> {
    let encoded = |part: &str, json: &[u8]| -> Result<Vec<u8>> {
        let Some(latest) = registry.latest(&format!("{topic}-{part}")) else { return Ok(json.to_vec()) };
        let (schema, mut bytes) = (Schemas::default().get(registry, latest.id).map_err(invalid)?, Vec::new());
        let writer = Writer::new(latest.id, schema, None, Default::default()).map_err(invalid)?;
        let token = Token::parse(json).ok_or_else(|| invalid(format!("a {part} is not JSON")))?;
        writer.write(&token, &mut bytes).map_err(invalid)?;
        Ok(bytes)
    };
    let mut builder = BatchBuilder::default();
    for record in batch.records() {
        let record = record?;
        let key = record.key.map(|key| encoded("key", key)).transpose()?;
        let value = record.value.map(|value| encoded("value", value)).transpose()?;
        let (key, value) = (key.as_deref(), value.as_deref());
        builder.push(&NewRecord { timestamp: record.timestamp, key, value, headers: &[] });
    }
    Ok(builder.finish(None))
}

pub(crate) async fn decode(context: &RequestContext, topic: &str) -> Result<Vec<String>> {
    let (registry, topic) = (context.cluster().registry(), context.cluster().catalog().topic(topic)?.clone());
    let show = |bytes: &[u8]| match unframe(bytes).zip(Schemas::default().to_json(&registry, bytes).ok()) {
        Some(((id, _), json)) => format!("#{id} {}", String::from_utf8_lossy(&json)),
        None => String::from_utf8_lossy(bytes).into_owned(),
    };
    let (mut lines, mut next) = (Vec::new(), context.bounds(&topic).await?.first().map_or(0, |bounds| bounds.start));
    while let batches @ [.., last] = &Broker::read(context, topic.partition(0), next, 1 << 20).await?[..] {
        for record in batches.iter().flat_map(|stored| stored.batch.records()) {
            let record = record?;
            let key = record.key.map(|key| show(key) + " => ").unwrap_or_default();
            lines.push(key + &record.value.map_or("null".to_owned(), show));
        }
        next = last.batch.end_offset();
    }
    Ok(lines)
}

//! Records that name a schema, to and from JSON.

use logmill_proto::Result;
use logmill_proto::batch::{Batch, BatchBuilder, NewRecord};
use logmill_proto::engine::Broker;
use logmill_proto::registry::{Registry, unframe};
use logmill_schemas::{Schemas, Writer};
use logmill_service::Service;
use logmill_text::json::Token;

/// A key or a value stays as it is if its subject has no schema.
pub fn encode(registry: &Registry, topic: &str, batch: &Batch) -> Batch {
    let encoded = |part: &str, json: &[u8]| {
        let Some(latest) = registry.latest(&format!("{topic}-{part}")) else { return json.to_vec() };
        let (schema, mut bytes) = (Schemas::default().get(registry, latest.id).unwrap(), Vec::new());
        let writer = Writer::new(latest.id, schema, None, Default::default()).unwrap();
        writer.write(&Token::parse(json).unwrap(), &mut bytes).unwrap();
        bytes
    };
    let mut builder = BatchBuilder::default();
    for record in batch.records().map(Result::unwrap) {
        let (key, value) =
            (record.key.map(|key| encoded("key", key)), record.value.map(|value| encoded("value", value)));
        builder.push(&NewRecord {
            timestamp: record.timestamp,
            key: key.as_deref(),
            value: value.as_deref(),
            headers: &[],
        });
    }
    builder.finish(None)
}

pub async fn decode(service: &Service, topic: &str) -> Result<Vec<String>> {
    let (registry, partition) = (service.registry(), service.catalog().topic(topic)?.partition(0));
    let show = |bytes: &[u8]| match unframe(bytes) {
        Some((id, _)) => {
            format!("#{id} {}", str::from_utf8(&Schemas::default().to_json(&registry, bytes).unwrap()).unwrap())
        }
        None => String::from_utf8_lossy(bytes).into_owned(),
    };
    let (mut lines, mut next) = (Vec::new(), 0);
    while let batches @ [.., last] = &Broker::read(service, partition, next, 1 << 20).await?[..] {
        for record in batches.iter().flat_map(|stored| stored.batch.records()).map(Result::unwrap) {
            let key = record.key.map(|key| show(key) + " => ").unwrap_or_default();
            lines.push(key + &record.value.map_or("null".to_owned(), show));
        }
        next = last.batch.end_offset();
    }
    Ok(lines)
}

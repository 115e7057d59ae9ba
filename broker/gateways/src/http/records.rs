//! Reads a page of a partition's committed records, for the console's record browser and live tail.

use std::time::Duration;

use logmill_engine::Broker;
use logmill_service::RequestContext;
use logmill_types::access::{Action, Resource};
use logmill_types::batch::RecordRef;
use logmill_types::{Error, ErrorKind, Offset, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

const MAX_RECORDS: u64 = 500;
const MAX_WAIT_MS: u64 = 5000;

/// A key, a value or a header is truncated to this size. `logmill consume` prints them in full.
const SHOWN_BYTES: usize = 4 << 10;
const SHOWN_HEADERS: usize = 32;

const READ_BYTES: usize = 256 << 10;

/// A page ends early once it has this much text, or after this many reads, which may return only aborted records.
const PAGE_BYTES: usize = 2 << 20;
const READS_PER_PAGE: usize = 500;

/// The live tail polls, because another node may lead the partition. A person does not notice the delay.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
pub(super) struct Wanted {
    topic: String,
    #[serde(default)]
    partition: u32,
    /// The first offset to read. `None` selects the last page.
    offset: Option<Offset>,
    max: Option<u64>,
    #[serde(default)]
    wait_ms: u64,
}

/// Returns a record as JSON, with the size of its text.
fn show(record: RecordRef<'_>) -> (Value, usize) {
    let (mut is_binary, mut is_cut, mut size) = (false, record.headers().count() > SHOWN_HEADERS, 0);
    let mut text = |bytes: &[u8]| {
        let shown = &bytes[..bytes.len().min(SHOWN_BYTES)];
        is_binary |= std::str::from_utf8(bytes).is_err();
        is_cut |= shown.len() < bytes.len();
        size += shown.len();
        String::from_utf8_lossy(shown).into_owned()
    };
    let (key, value, headers) = (record.key.map(&mut text), record.value.map(&mut text), record.headers().flatten());
    let headers: Vec<_> =
        headers.take(SHOWN_HEADERS).map(|(name, value)| (text(name.as_bytes()), value.map(&mut text))).collect();
    let shown = json!({
        "offset": record.offset, "timestamp": record.timestamp, "key": key, "value": value, "headers": headers,
        "binary": is_binary, "truncated": is_cut,
    });
    (shown, size)
}

pub(super) async fn read(
    context: &RequestContext,
    Wanted { topic, partition, offset, max, wait_ms }: Wanted,
) -> Result<Value> {
    context.require(Action::Read, Resource::Topic, &topic)?;
    let topic = context.service.cluster.fresh_catalog().await?.topic(&topic)?.clone();
    let absent = || Error::new(ErrorKind::NotFound, format!("topic `{}` has no partition {partition}", topic.name));
    let measure = async || context.bounds(&topic).await?.get(partition as usize).copied().ok_or_else(absent);
    let (max, mut bounds) = (max.unwrap_or(MAX_RECORDS).clamp(1, MAX_RECORDS), measure().await?);
    let mut next = offset.unwrap_or(bounds.stable.saturating_sub(max)).min(bounds.stable);
    let deadline = Instant::now() + Duration::from_millis(wait_ms.min(MAX_WAIT_MS));
    while next >= bounds.stable && Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
        bounds = measure().await?;
    }

    let (mut records, mut bytes) = (Vec::new(), 0);
    next = next.max(bounds.start);
    'page: for _ in 0..READS_PER_PAGE {
        if next >= bounds.stable {
            break;
        }
        for stored in context.read(topic.partition(partition), next, READ_BYTES).await? {
            let from = next;
            for record in stored.batch.records().flatten().filter(|record| record.offset >= from) {
                if records.len() as u64 == max || bytes > PAGE_BYTES {
                    next = record.offset;
                    break 'page;
                }
                let (shown, size) = show(record);
                records.push(shown);
                bytes += size;
            }
            next = next.max(stored.batch.end_offset());
        }
    }
    let end = bounds.stable.max(next);
    Ok(json!({ "records": records, "next_offset": next, "start_offset": bounds.start, "end_offset": end }))
}

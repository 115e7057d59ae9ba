//! Reads a page of a partition's committed records, for the console's record browser and live tail.

use std::sync::Arc;
use std::time::Duration;

use logmill_engine::Broker;
use logmill_schemas::Schemas;
use logmill_service::RequestContext;
use logmill_types::access::{Action, Resource};
use logmill_types::batch::RecordRef;
use logmill_types::registry::{Registry, unframe};
use logmill_types::time::Millis;
use logmill_types::units::shorten_reason;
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

/// A record is decoded whole before it is truncated, so a page also ends once this much JSON has been decoded.
const PAGE_DECODED_BYTES: usize = 64 << 20;

/// The live tail polls, because another node may lead the partition. A person does not notice the delay.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
pub(super) struct Wanted {
    topic: String,
    #[serde(default)]
    partition: u32,
    /// The first offset to read. `None` selects the last page.
    offset: Option<Offset>,
    /// Starts at the first record whose timestamp is this or later, in place of `offset`.
    time: Option<Millis>,
    max: Option<u64>,
    #[serde(default)]
    wait_ms: u64,
}

/// Turns the records of one page into JSON, and counts what that has cost.
struct Printer {
    registry: Arc<Registry>,
    schemas: Schemas,
    shown_bytes: usize,
    decoded_bytes: usize,
}

/// Returns the bytes as text, unless they are binary. Short Avro and Protobuf records are often valid UTF-8.
fn as_text(bytes: &[u8]) -> Option<&str> {
    let is_binary = |byte: &u8| byte.is_ascii_control() && !matches!(*byte, b'\t' | b'\n' | b'\r' | 0x1b);
    std::str::from_utf8(bytes).ok().filter(|_| !bytes.iter().any(is_binary))
}

/// Returns as much of the text as is shown, without cutting a character in two.
fn shown_part(text: &str) -> &str {
    let end = (0..=text.len().min(SHOWN_BYTES)).rev().find(|end| text.is_char_boundary(*end));
    &text[..end.unwrap_or(0)]
}

impl Printer {
    fn is_full(&self) -> bool {
        self.shown_bytes > PAGE_BYTES || self.decoded_bytes > PAGE_DECODED_BYTES
    }

    /// Shows bytes as text if they are text, and otherwise in hexadecimal.
    fn plain(&mut self, bytes: &[u8], problem: Option<String>) -> Value {
        if let Some(text) = as_text(bytes) {
            return self.text("text", text);
        }
        let pairs: Vec<String> = bytes.iter().take(SHOWN_BYTES / 3).map(|byte| format!("{byte:02x}")).collect();
        let (text, truncated) = (pairs.join(" "), pairs.len() < bytes.len());
        self.shown_bytes += text.len();
        json!({ "form": "hex", "text": text, "truncated": truncated, "problem": problem })
    }

    fn text(&mut self, form: &str, text: &str) -> Value {
        let shown = shown_part(text);
        let truncated = shown.len() < text.len();
        self.shown_bytes += shown.len();
        json!({ "form": form, "text": shown, "truncated": truncated, "problem": null })
    }

    /// Shows a key or a value. One that names a schema becomes the JSON that `logmill consume` prints.
    fn decoded(&mut self, bytes: &[u8]) -> Value {
        let Some((id, body)) = unframe(bytes) else { return self.plain(bytes, None) };
        let mut decoded = Vec::new();
        let outcome: Result<(), String> = match self.schemas.get(&self.registry, id) {
            Ok(schema) => schema.to_json(body, &mut decoded).map_err(String::from),
            Err(reason) => Err(reason),
        };
        self.decoded_bytes += decoded.len();
        match outcome {
            Ok(()) => self.text("json", &String::from_utf8_lossy(&decoded)),
            Err(reason) => self.plain(bytes, Some(shorten_reason(&reason))),
        }
    }

    fn record(&mut self, record: RecordRef<'_>) -> Value {
        let key = record.key.map(|bytes| self.decoded(bytes));
        let value = record.value.map(|bytes| self.decoded(bytes));
        let mut headers = Vec::new();
        for (name, bytes) in record.headers().flatten().take(SHOWN_HEADERS) {
            let name = shown_part(name);
            self.shown_bytes += name.len();
            headers.push((name, bytes.map(|bytes| self.plain(bytes, None))));
        }
        let more_headers = record.headers().count() > SHOWN_HEADERS;
        json!({
            "offset": record.offset, "timestamp": record.timestamp, "key": key, "value": value, "headers": headers,
            "more_headers": more_headers,
        })
    }
}

pub(super) async fn read(
    context: &RequestContext,
    Wanted { topic, partition, offset, time, max, wait_ms }: Wanted,
) -> Result<Value> {
    context.require(Action::Read, Resource::Topic, &topic)?;
    let topic = context.service.cluster.fresh_catalog().await?.topic(&topic)?.clone();
    let absent = || Error::new(ErrorKind::NotFound, format!("topic `{}` has no partition {partition}", topic.name));
    let measure = async || context.bounds(&topic).await?.get(partition as usize).copied().ok_or_else(absent);
    let (max, mut bounds) = (max.unwrap_or(MAX_RECORDS).clamp(1, MAX_RECORDS), measure().await?);
    let offset = match time {
        Some(time) => {
            let found = context.offset_at(topic.partition(partition), time).await?;
            // The record may be newer than the first measurement.
            bounds = measure().await?;
            Some(found)
        }
        None => offset,
    };
    let mut next = offset.unwrap_or(bounds.stable.saturating_sub(max)).min(bounds.stable);
    let deadline = Instant::now() + Duration::from_millis(wait_ms.min(MAX_WAIT_MS));
    while next >= bounds.stable && Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
        bounds = measure().await?;
    }

    // As in a query, the right to read the topic is enough to have its records decoded.
    let registry = context.service.cluster.fresh_registry().await?;
    let mut printer = Printer { registry, schemas: Schemas::default(), shown_bytes: 0, decoded_bytes: 0 };
    let mut records = Vec::new();
    next = next.max(bounds.start);
    'page: for _ in 0..READS_PER_PAGE {
        if next >= bounds.stable {
            break;
        }
        for stored in context.read(topic.partition(partition), next, READ_BYTES).await? {
            let from = next;
            for record in stored.batch.records().flatten().filter(|record| record.offset >= from) {
                if records.len() as u64 == max || printer.is_full() {
                    next = record.offset;
                    break 'page;
                }
                records.push(printer.record(record));
            }
            next = next.max(stored.batch.end_offset());
        }
    }
    let end = bounds.stable.max(next);
    Ok(json!({ "records": records, "next_offset": next, "start_offset": bounds.start, "end_offset": end }))
}

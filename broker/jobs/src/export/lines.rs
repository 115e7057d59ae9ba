//! Writes records as JSON Lines, and reads them back into batches that keep the original offsets.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use logmill_types::Offset;
use logmill_types::batch::{Batch, BatchBuilder, NewRecord, RecordRef, StoredBatch};
use logmill_types::time::Millis;
use serde::{Deserialize, Serialize};

/// Readers fetch whole batches, so a batch stays within the size of one fetch.
const BATCH_BYTES: usize = 512 << 10;

/// The most offsets that one batch may span. Offset deltas must fit in 31 bits.
const MAX_SPAN: u64 = 1 << 30;

/// A key or value, as text if it is UTF-8 and otherwise as Base64 in the second field.
type Parts<'a> = (Option<Cow<'a, str>>, Option<String>);

#[derive(Serialize, Deserialize)]
struct Line<'a> {
    offset: Offset,
    timestamp: Millis,
    stored_at: Millis,
    #[serde(borrow)]
    key: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key_base64: Option<String>,
    value: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
    headers: Vec<Header<'a>>,
}

#[derive(Serialize, Deserialize)]
struct Header<'a> {
    name: Cow<'a, str>,
    value: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
}

fn split(bytes: Option<&[u8]>) -> Parts<'_> {
    match bytes.map(str::from_utf8).transpose() {
        Ok(text) => (text.map(Cow::Borrowed), None),
        Err(_) => (None, bytes.map(|bytes| BASE64_STANDARD.encode(bytes))),
    }
}

fn join((text, encoded): Parts<'_>) -> Result<Option<Vec<u8>>, String> {
    let decoded = encoded.map(|encoded| BASE64_STANDARD.decode(encoded)).transpose();
    Ok(decoded.map_err(|cause| cause.to_string())?.or(text.map(|text| text.into_owned().into_bytes())))
}

pub(super) fn write(out: &mut Vec<u8>, record: &RecordRef<'_>, stored_at: Millis) {
    let ((key, key_base64), (value, value_base64)) = (split(record.key), split(record.value));
    let headers = record.headers().flatten().map(|(name, value)| {
        let (value, value_base64) = split(value);
        Header { name: name.into(), value, value_base64 }
    });
    let (offset, timestamp, headers) = (record.offset, record.timestamp, headers.collect());
    let line = Line { offset, timestamp, stored_at, key, key_base64, value, value_base64, headers };
    serde_json::to_writer(&mut *out, &line).expect("a line has only text keys");
    out.push(b'\n');
}

/// Rebuilds batches from exported records, covering every offset from a starting point without holes.
pub(super) struct Rebuilt {
    batches: Vec<StoredBatch>,
    /// The batch being built, with its base offset.
    open: Option<(Offset, BatchBuilder)>,
    next: Offset,
    stored_at: Millis,
}

impl Rebuilt {
    pub fn from(next: Offset, stored_at: Millis) -> Self {
        Self { batches: Vec::new(), open: None, next, stored_at }
    }

    /// Closes the open batch, and fills the offsets up to `end` with empty batches.
    pub fn reach(&mut self, end: Offset) {
        let closed = self.open.take().map(|(base, builder)| builder.finish(None).placed(base, 0));
        let gaps =
            (self.next..end).step_by(MAX_SPAN as usize).map(|from| Batch::gap(from..end.min(from + MAX_SPAN), 0));
        self.batches
            .extend(closed.into_iter().chain(gaps).map(|batch| StoredBatch { batch, stored_at: self.stored_at }));
        self.next = self.next.max(end);
    }

    /// Adds a file's records, skipping those before the next expected offset. It fails on one at or past `end`.
    pub fn read(&mut self, file: &[u8], end: Offset) -> Result<(), String> {
        let first = self.next;
        for line in serde_json::Deserializer::from_slice(file).into_iter::<Line>() {
            let line = line.map_err(|cause| cause.to_string())?;
            if line.offset < first {
                self.stored_at = self.stored_at.max(line.stored_at);
                continue;
            } else if !(self.next..end).contains(&line.offset) {
                return Err(format!("offset {} is out of order", line.offset));
            }
            let (key, value) = (join((line.key, line.key_base64))?, join((line.value, line.value_base64))?);
            let headers = line.headers.into_iter().map(|it| Ok((it.name, join((it.value, it.value_base64))?)));
            let headers = headers.collect::<Result<Vec<_>, String>>()?;
            let headers: Vec<_> = headers.iter().map(|(name, value)| (&**name, value.as_deref())).collect();
            let (key, value) = (key.as_deref(), value.as_deref());
            let record = NewRecord { timestamp: line.timestamp, key, value, headers: &headers };
            let goes_on = self.open.as_ref().is_some_and(|(base, builder)| {
                line.stored_at <= self.stored_at
                    && line.offset - base < MAX_SPAN
                    && builder.has_room(&record, BATCH_BYTES)
            });
            if !goes_on {
                self.reach(self.next);
                self.stored_at = self.stored_at.max(line.stored_at);
                self.reach(line.offset);
            }
            let (_, builder) = self.open.get_or_insert_with(|| (line.offset, BatchBuilder::default()));
            builder.skip((line.offset - self.next) as u32);
            builder.push(&record);
            self.next = line.offset + 1;
        }
        self.reach(self.next);
        Ok(())
    }

    pub fn take(&mut self) -> Vec<StoredBatch> {
        std::mem::take(&mut self.batches)
    }
}

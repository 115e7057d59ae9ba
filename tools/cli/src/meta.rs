//! A whole record as one JSON object: what `consume --meta` prints and `produce --meta` reads.

use std::borrow::Cow;
use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use logmill_client::{NewRecord, Record};
use logmill_types::units::{excerpt, parse_time};
use serde_json::value::RawValue;

use crate::object::{Object, text};

const BINARY: &str = "_base64";

/// Prints a record. `decoded` is its key and value as JSON, if they have a schema id. The raw bytes are printed too.
pub fn write(out: &mut impl Write, record: &Record<'_>, decoded: [Option<&[u8]>; 2]) -> io::Result<()> {
    let (partition, offset, timestamp) = (record.partition(), record.offset(), record.timestamp());
    write!(out, r#"{{"partition":{partition},"offset":{offset},"timestamp":{timestamp},"#)?;
    // Always print `key`: scripts index records by it, and a view writes a binary key for NULL.
    if record.key().is_some_and(|key| str::from_utf8(key).is_err()) {
        write_field(out, "key", None).and_then(|()| out.write_all(b","))?;
    }
    write_field(out, "key", record.key())?;
    let is_binary = |(_, value): &(_, Option<&[u8]>)| value.is_some_and(|value| str::from_utf8(value).is_err());
    let (binary, plain): (Vec<_>, Vec<_>) = record.headers().partition(is_binary);
    write_headers(out, "", &plain)?;
    if !binary.is_empty() {
        write_headers(out, BINARY, &binary)?;
    }
    out.write_all(b",")?;
    write_field(out, "value", record.value())?;
    for (name, json) in
        ["key_json", "value_json"].into_iter().zip(decoded).filter_map(|(name, json)| Some((name, json?)))
    {
        write!(out, r#","{name}":"#).and_then(|()| out.write_all(json))?;
    }
    out.write_all(b"}")
}

fn write_bytes(out: &mut impl Write, bytes: Option<&[u8]>) -> io::Result<()> {
    let text =
        bytes.map(|bytes| str::from_utf8(bytes).map_or_else(|_| BASE64_STANDARD.encode(bytes).into(), Cow::from));
    Ok(serde_json::to_writer(out, &text)?)
}

fn write_field(out: &mut impl Write, name: &str, bytes: Option<&[u8]>) -> io::Result<()> {
    let suffix = if bytes.is_some_and(|bytes| str::from_utf8(bytes).is_err()) { BINARY } else { "" };
    write!(out, r#""{name}{suffix}":"#)?;
    write_bytes(out, bytes)
}

fn write_headers(out: &mut impl Write, suffix: &str, headers: &[(&str, Option<&[u8]>)]) -> io::Result<()> {
    write!(out, r#","headers{suffix}":{{"#)?;
    for (at, (name, value)) in headers.iter().enumerate() {
        out.write_all(if at == 0 { b"" } else { b"," })?;
        serde_json::to_writer(&mut *out, name)?;
        out.write_all(b":")?;
        write_bytes(out, *value)?;
    }
    out.write_all(b"}")
}

#[derive(Default)]
pub struct MetaRecord<'a> {
    pub partition: Option<u32>,
    timestamp: Option<i64>,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Cow<'a, str>, Option<Vec<u8>>)>,
}

impl<'a> MetaRecord<'a> {
    pub fn parse(json: &'a str) -> Result<Self, String> {
        let (mut record, mut has_value) = (Self::default(), false);
        for (name, value) in Object::parse(json).ok_or("it is not a JSON object")?.0 {
            let wrong = |what: &str| format!("`{name}` is not {what}");
            let (field, is_binary) = name.strip_suffix(BINARY).map_or((&*name, false), |field| (field, true));
            let bytes = |value: &RawValue| {
                let decode = |text: Cow<'_, str>| match is_binary {
                    true => BASE64_STANDARD.decode(&*text).map_err(|_| wrong("base64")),
                    false => Ok(text.into_owned().into_bytes()),
                };
                text(value).map(decode).transpose()
            };
            has_value |= field == "value";
            let Some(given) = text(value) else { continue };
            match field {
                "offset" | "key_json" | "value_json" => {}
                "partition" => record.partition = Some(given.parse().map_err(|_| wrong("a partition's number"))?),
                "timestamp" => {
                    let time = given.parse().or_else(|_| parse_time(&given, 0));
                    record.timestamp = Some(time.map_err(|_| wrong("milliseconds since 1970, or RFC 3339"))?);
                }
                "key" => record.key = bytes(value)?,
                "value" => record.value = bytes(value)?,
                "headers" => {
                    for (name, value) in Object::parse(value.get()).ok_or_else(|| wrong("an object"))?.0 {
                        record.headers.push((name, bytes(value)?));
                    }
                }
                _ => {
                    let name = excerpt(&name);
                    return Err(format!("`{name}` is not one of partition, timestamp, key, headers and value"));
                }
            }
        }
        if has_value { Ok(record) } else { Err("it has no `value`. Write \"value\":null for a tombstone".to_owned()) }
    }

    /// Builds the record without a partition, which the caller chooses.
    pub fn to_record(&self) -> NewRecord<'_> {
        let record = self.value.as_deref().map_or_else(NewRecord::tombstone, NewRecord::new);
        let record = self.key.iter().fold(record, |record, key| record.key(key));
        let record = self.timestamp.into_iter().fold(record, NewRecord::timestamp);
        self.headers.iter().fold(record, |record, (name, value)| record.header(name, value.as_deref()))
    }
}

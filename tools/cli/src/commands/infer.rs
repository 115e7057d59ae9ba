//! The `logmill infer` command.

use std::path::{Path, PathBuf};

use logmill_client::{Client, ConsumerOptions, Error, Result};
use logmill_formats::{Column, ColumnType, Format, columns_of, connect_payload, with_event_types};
use logmill_schemas::Shape;
use logmill_text::DateOrder;
use logmill_text::json::{self, Kind, Member};
use logmill_types::registry::unframe;
use logmill_types::units::counted;
use serde_json::json;

use crate::failure::Outcome;
use crate::inference::{Needs, Seen};
use crate::input::{self, at_line};
use crate::output::{Output, harmless, note, print};
use crate::schemas::FetchedSchemas;

/// The size limit of a sample, which is held in memory.
const MAX_SAMPLE_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The topic to sample, which also names the table
    topic: String,

    /// Sample this file instead, as `produce` would read it. With `-`, stdin is read
    file: Option<PathBuf>,

    /// How many records to look at
    #[arg(long, default_value_t = 10_000, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    sample: u64,

    #[command(flatten)]
    input: input::Options,
}

#[derive(Default)]
struct Sample {
    seen: Seen,
    records: u64,
    bytes: usize,
    /// Whether the sample has Debezium change events.
    has_events: bool,
    /// The `schema` from the envelope of one sampled record.
    envelope: Option<Vec<u8>>,
    /// The field names in the key of one sampled record.
    key: Vec<String>,
    /// The columns from the schema registry, with the format that they need.
    declared: Option<(Vec<Column>, &'static str)>,
    /// The name of the Protobuf message.
    message: Option<String>,
}

/// An object's members, out of Kafka Connect's envelope if it has one.
fn payload(json: &[u8]) -> Option<Vec<Member<'_>>> {
    let members = json::members(json, true)?;
    let inner =
        json::find(&members, "payload").filter(|_| members.len() == 2 && json::find(&members, "schema").is_some());
    inner.and_then(|inner| json::members(inner.text, true)).or(Some(members))
}

fn is_change_event(members: &[Member<'_>]) -> bool {
    let has_row = ["before", "after"].iter().any(|name| json::find(members, name).is_some());
    json::find(members, "op")
        .is_some_and(|op| matches!(op.text, b"c" | b"r" | b"u" | b"d") && has_row || op.text == b"t")
}

async fn is_compacted(client: &Client, topic: &str) -> Result<bool> {
    Ok(client.topic(topic).await?.config.get("cleanup.policy").is_some_and(|policy| policy.contains("compact")))
}

impl Sample {
    fn wants_more(&self, most: u64) -> bool {
        self.records < most && self.bytes < MAX_SAMPLE_BYTES
    }

    /// Adds a value to the sample, and returns whether it is a JSON object.
    fn add(&mut self, value: &[u8]) -> bool {
        let Some(members) = json::members(value, true) else { return false };
        let event = payload(value).filter(|members| is_change_event(members));
        self.has_events |= event.is_some();
        let enveloped = connect_payload(value).map(|payload| json::members(payload.text, true).unwrap_or_default());
        if (event.is_some() || enveloped.is_some()) && self.envelope.is_none() {
            self.envelope =
                json::find(&members, "schema").filter(|it| it.kind == Kind::Nested).map(|it| it.text.to_vec());
        }
        let row = match event.as_ref().map(|event| json::find(event, "after").filter(|it| it.kind == Kind::Nested)) {
            Some(after) => after.and_then(|after| json::members(after.text, true)).unwrap_or_default(),
            None => enveloped.unwrap_or(members),
        };
        self.seen.add_row(&row, 0);
        (self.records, self.bytes) = (self.records + 1, self.bytes + value.len());
        true
    }

    fn read_file(&mut self, path: &Path, args: &Args) -> Result<()> {
        let path = Some(path).filter(|path| path.as_os_str() != "-");
        let mut values = input::open(input::source(path)?, args.input.for_file(path))?;
        while self.wants_more(args.sample)
            && let Some((value, line)) = values.next()?
        {
            if !self.add(value) {
                return Err(at_line(line, "it is not a JSON object, so it has no columns"));
            }
        }
        Ok(())
    }

    async fn read_topic(&mut self, client: &Client, args: &Args) -> Result<()> {
        let (mut schemas, mut newest, mut others) = (FetchedSchemas::new(client), None, 0);
        let mut has_tombstones = false;
        let mut consumer = client.consumer(&args.topic, ConsumerOptions::default()).await?;
        while self.wants_more(args.sample.saturating_sub(others))
            && let Some(fetched) = consumer.next().await?
        {
            has_tombstones |= fetched.records().any(|record| record.value().is_none());
            for (record, value) in fetched.records().filter_map(|record| Some((record, record.value()?))) {
                if !self.wants_more(args.sample) {
                    break;
                }
                let decoded = schemas.json(Some(value)).await?.and_then(Result::ok);
                let framed = decoded
                    .as_ref()
                    .and(unframe(value))
                    .filter(|(id, _)| newest.as_ref().is_none_or(|(last, _)| id > last));
                newest = framed.map(|(id, body)| (id, body.to_vec())).or(newest);
                others += u64::from(!self.add(decoded.as_deref().unwrap_or(value)));
                if self.has_events && self.key.is_empty() {
                    let decoded = schemas.json(record.key()).await?.and_then(Result::ok);
                    let members = decoded.as_deref().or(record.key()).and_then(payload).unwrap_or_default();
                    self.key = members.iter().filter_map(|(name, _)| Some(name.to_str()?.into_owned())).collect();
                }
            }
        }
        if !self.has_events && (has_tombstones || is_compacted(client, &args.topic).await?) {
            note(
                "warning: later records seem to replace or delete earlier ones. If so, add a PRIMARY KEY, and any key_format",
            );
        }
        if others > 0 {
            let others = counted(others, "record");
            note(format_args!("warning: left out {others} whose value is no JSON object or record with fields"));
        }
        let Some((id, body)) = newest else { return Ok(()) };
        let schema = schemas.schema(id).await?;
        self.message = schema.message_of(&body).map(str::to_owned);
        let row = match schema.shape(self.message.as_deref()) {
            Ok(Shape::Row(fields)) if self.has_events => {
                fields.into_iter().find(|(name, _)| name == "after").map(|it| it.1)
            }
            shape => shape.ok().filter(|shape| matches!(shape, Shape::Row(_))),
        };
        let columns = row.map_or_else(|| Ok(self.seen.table(&mut Needs::default())), |row| columns_of(&row, ""));
        let format = if self.has_events { "debezium-avro-confluent" } else { Format::name_for(schema.kind()) };
        self.declared = Some((columns.map_err(|why| Error::invalid(format!("schema {id}: {why}")))?, format));
        Ok(())
    }
}

/// Quotes an identifier. It always does so, since any plain word may be a keyword.
fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn type_text(kind: &ColumnType) -> String {
    match kind {
        ColumnType::Array(item) => format!("ARRAY<{}>", type_text(item)),
        ColumnType::Map(key, value) => format!("MAP<{key}, {}>", type_text(value)),
        ColumnType::Row(fields) => format!("ROW<{}>", fields.iter().map(column_text).collect::<Vec<_>>().join(", ")),
        plain => plain.to_string(),
    }
}

fn column_text(column: &Column) -> String {
    format!("{} {}", quoted(&column.name), type_text(&column.kind))
}

pub async fn run(client: &Client, output: Output, args: Args) -> Outcome {
    let (mut sample, mut needs) = (Sample::default(), Needs::default());
    match &args.file {
        Some(path) => sample.read_file(path, &args)?,
        None => sample.read_topic(client, &args).await?,
    }
    let plain = if sample.has_events { "debezium-json" } else { "json" };
    let (columns, format) = sample.declared.take().unwrap_or_else(|| (sample.seen.table(&mut needs), plain));
    let columns =
        sample.envelope.iter().fold(columns, |columns, schema| with_event_types(&columns, schema, sample.has_events));
    if columns.is_empty() {
        let help = "only JSON objects and records with a schema name their columns. For a topic of CSV, declare them";
        return Err(Error::invalid("the sample has no record with a field").with_help(help).into());
    }
    let mut lines: Vec<_> = columns.iter().map(column_text).collect();
    if sample.has_events {
        if sample.key.is_empty() {
            needs.doubts.push((columns[0].name.clone(), "is only a guess at the primary key"));
            sample.key.push(columns[0].name.clone());
        }
        let key: Vec<_> = sample.key.iter().map(|it| quoted(it)).collect();
        lines.push(format!("PRIMARY KEY ({}) NOT ENFORCED", key.join(", ")));
    }
    if format == "debezium-json" && sample.envelope.is_none() {
        note(
            "warning: Debezium writes dates and times as numbers, and decimals in base64. Give such columns their real types",
        );
    }
    let order = DateOrder::NAMED.iter().find(|(_, order)| Some(*order) == needs.date_order);
    let options = [
        (format != "json").then(|| format!("format = '{format}'")),
        sample.message.map(|name| format!("message = '{name}'")),
        order.map(|(name, _)| format!("date_order = '{name}'")),
        needs.decimal_separator.map(|separator| format!("decimal_separator = '{}'", char::from(separator))),
    ];
    let options: Vec<_> = options.into_iter().flatten().collect();
    let with = if options.is_empty() { String::new() } else { format!(" WITH ({})", options.join(", ")) };
    let statement = format!("CREATE TABLE {} (\n  {}\n){with};", quoted(&args.topic), lines.join(",\n  "));
    needs.doubts.iter().for_each(|(name, doubt)| note(harmless(&format!("warning: `{name}` {doubt}"))));
    note(format_args!("from {}", counted(sample.records, "record")));
    output.result(&json!({ "statement": statement, "records": sample.records }), || print(harmless(&statement)))
}

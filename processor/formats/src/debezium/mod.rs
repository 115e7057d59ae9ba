//! Decodes Debezium change events into row writes and deletes.
//!
//! Each event replaces the row of its key, so `before` is needed only for deletes, and a duplicate event is harmless.

mod avro;
mod infinity;
mod meaning;
mod values;

use logmill_text::json::{self, Kind, Member, Token};
use logmill_types::registry::Registry;
use logmill_types::units::excerpt;

use self::avro::AvroEvents;
use self::meaning::Meaning;
use self::values::{Reading, is_placeholder};
use crate::{Column, Conventions, EventNotes, Format};

const NOT_AN_EVENT: &str = "it is not a change event with `op`, `before` and `after`: a plain row needs another format";

/// The fields that hold the connector's event timestamp, finest first, each with its unit in nanoseconds.
const TIMES: [(&str, i64); 3] = [("ts_ns", 1), ("ts_us", 1000), ("ts_ms", 1_000_000)];

/// The effect of one event. A row is a JSON object of the requested columns.
pub(crate) enum Change {
    Write(Vec<u8>),
    /// A delete, with the deleted row if the event gives it.
    Delete(Option<Vec<u8>>),
}

pub(crate) struct Events {
    columns: Vec<Column>,
    primary_key: Vec<String>,
    reads_before: bool,
    reading: Reading,
    avro: Option<AvroEvents>,
    /// The field meanings for events without a schema.
    guessed: Meaning,
    /// A cache of the last event's schema text and the row meaning derived from it.
    described: (Vec<u8>, Meaning),
}

/// Refines column types from an envelope's `schema`, which describes a change event if `is_event`, or else a row.
pub fn with_event_types(columns: &[Column], schema: &[u8], is_event: bool) -> Vec<Column> {
    Meaning::of_schema(schema, is_event.then_some("after")).refine_all(columns)
}

fn object<'a>(token: Option<Token<'a>>) -> Option<Vec<Member<'a>>> {
    json::members(token.filter(|token| token.kind == Kind::Nested)?.text, true)
}

/// Cheaply tests for a Kafka Connect envelope. Most other records fail at their third byte.
#[inline]
pub(crate) fn may_be_envelope(json: &[u8]) -> bool {
    let first = json.trim_ascii_start().get(1..).unwrap_or_default().trim_ascii_start();
    first.starts_with(b"\"schema\"") || first.starts_with(b"\"payload\"")
}

/// Returns the payload if the JSON is a Kafka Connect envelope whose schema has a type or is null.
pub fn connect_payload(json: &[u8]) -> Option<Token<'_>> {
    let members = may_be_envelope(json).then(|| json::members(json, true))?.filter(|members| members.len() == 2)?;
    let schema = json::find(&members, "schema")?;
    let is_schema = schema.kind == Kind::Null || json::find(&object(Some(schema))?, "type").is_some();
    json::find(&members, "payload").filter(|_| is_schema)
}

impl Events {
    /// Creates a reader for a Debezium format. Returns `None` for any other format.
    pub fn new(format: &Format, columns: &[Column], conventions: Conventions) -> Option<Box<Self>> {
        let Format::Debezium { avro, decimals, primary_key, source, reads_before } = format.clone() else {
            return None;
        };
        let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        // Of an Avro event's `before`, only the key's columns are read.
        let primary_key = if reads_before { names.clone() } else { primary_key };
        let guessed = if avro.is_some() { Meaning::Plain } else { Meaning::of_columns(columns, source.as_ref()) };
        let guessed = guessed.for_columns(columns);
        let avro = avro.map(|framing| AvroEvents::new(framing, names, primary_key.clone()));
        let (reading, described) = (Reading { conventions, decimals }, (Vec::new(), Meaning::Plain));
        Some(Box::new(Self { guessed, avro, columns: columns.to_vec(), reading, described, primary_key, reads_before }))
    }

    /// Creates a reader for plain rows in Kafka Connect's envelope.
    pub fn of_envelopes(columns: &[Column], conventions: Conventions) -> Box<Self> {
        let (reading, described) = (Reading { conventions, decimals: None }, (Vec::new(), Meaning::Plain));
        let columns = columns.to_vec();
        Box::new(Self {
            columns,
            primary_key: Vec::new(),
            reading,
            avro: None,
            guessed: Meaning::Plain,
            described,
            reads_before: false,
        })
    }

    /// Unwraps an envelope's row. The outer `None` means that it is not an envelope, and the inner a null payload.
    pub fn enveloped_row(&mut self, json: &[u8]) -> Option<Result<Option<Vec<u8>>, String>> {
        let payload = connect_payload(json)?;
        Some(match (self.open(json, None), &self.columns[..]) {
            (Some((members, is_described)), _) => members.map(|members| self.row(&members, is_described)).transpose(),
            (None, [only]) => {
                let mut value = Vec::new();
                let written = self.reading.write(&payload, &self.described.1, &mut value).map_err(String::from);
                written.map(|()| Token::parse(&value).map(|value| json::object_of(&only.name, value)))
            }
            (None, _) => Err("the payload of its envelope is not an object".to_owned()),
        })
    }

    /// Returns the payload's members, or `None` for a null payload, and whether a schema describes it.
    fn open<'a>(&mut self, json: &'a [u8], row_field: Option<&str>) -> Option<(Option<Vec<Member<'a>>>, bool)> {
        let members = json::members(json, true)?;
        let (Some(schema), Some(payload), 2) =
            (json::find(&members, "schema"), json::find(&members, "payload"), members.len())
        else {
            return Some((Some(members), false));
        };
        if schema.text != self.described.0 {
            let meaning = match Meaning::of_schema(schema.text, row_field) {
                row @ Meaning::Row(_) => row.for_columns(&self.columns),
                value => value,
            };
            self.described = (schema.text.to_vec(), meaning);
        }
        let is_null = payload.kind == Kind::Null;
        Some((if is_null { None } else { Some(object(Some(payload))?) }, schema.kind != Kind::Null))
    }

    fn row(&self, members: &[Member<'_>], is_described: bool) -> Result<Vec<u8>, String> {
        let (meaning, mut row) = (if is_described { &self.described.1 } else { &self.guessed }, Vec::new());
        self.reading.write_row(members, self.columns.iter().map(|column| column.name.as_str()), meaning, &mut row)?;
        Ok(row)
    }

    pub fn columns(&self) -> (&[Column], Conventions) {
        (&self.columns, self.reading.conventions)
    }

    /// Decodes an event. A delete's `before` is read only if wanted, since its non-key fields may hold anything.
    /// Without `notes`, which come with the record's index, a truncation or an omitted value is refused.
    pub fn change(
        &mut self,
        value: &[u8],
        wants_before: bool,
        mut notes: Option<(usize, &mut EventNotes)>,
        registry: &Registry,
    ) -> Result<Change, String> {
        let json = self.avro.as_mut().map(|avro| avro.json(value, registry)).transpose()?;
        let (event, is_described) = self.open(json.as_deref().unwrap_or(value), Some("after")).ok_or(NOT_AN_EVENT)?;
        let Some(event) = event else { return Ok(Change::Delete(None)) };
        let [before, after] = ["before", "after"].map(|name| object(json::find(&event, name)));
        if self.reads_before {
            return before
                .map_or(Ok(Change::Delete(None)), |before| self.row(&before, is_described).map(Change::Write));
        }
        if let Some((at, notes)) = &mut notes {
            let time =
                |(name, unit): (&str, i64)| json::find(&event, name)?.to_str()?.parse::<i64>().ok()?.checked_mul(unit);
            notes.made_at[*at] = TIMES.into_iter().find_map(time).unwrap_or(0);
        }
        let lacks_schema = json::find(&event, "payload").map(|_| "its envelope has a `payload` and no `schema`");
        match json::find(&event, "op").ok_or(lacks_schema.unwrap_or(NOT_AN_EVENT))?.text {
            b"c" | b"r" | b"u" => {
                let mut after = after.ok_or("its `after` is not a row")?;
                before.iter().try_for_each(|before| self.require_same_key(before, &after))?;
                if let Some((at, notes)) = notes {
                    let is_left_out =
                        |name: &&String| json::find_field(&after, name).is_some_and(|it| is_placeholder(it.text));
                    let unchanged = self.columns.iter().map(|column| &column.name).filter(is_left_out);
                    notes.unchanged.extend(unchanged.map(|name| (at, name.clone())));
                    after.retain(|(_, value)| !is_placeholder(value.text));
                }
                self.row(&after, is_described).map(Change::Write)
            }
            b"d" => {
                let before = before.filter(|_| wants_before).map(|before| self.row(&before, is_described));
                before.transpose().map(Change::Delete)
            }
            b"t" => {
                let (at, notes) = notes.ok_or("it truncates the table: make a view of the table, and read that")?;
                notes.truncations.push(at);
                Ok(Change::Delete(None))
            }
            other => Err(format!("its `op` is `{}`, which changes no row", excerpt(&String::from_utf8_lossy(other)))),
        }
    }

    /// Refuses an update that changes the key. Debezium sends a change of the source's key as a delete and an insert.
    fn require_same_key(&self, before: &[Member<'_>], after: &[Member<'_>]) -> Result<(), String> {
        let differs = |name: &&String| {
            let old = json::find(before, name).filter(|old| old.kind != Kind::Null);
            old.zip(json::find(after, name)).is_some_and(|(old, new)| old.text != new.text)
        };
        self.primary_key.iter().find(differs).map_or(Ok(()), |name| {
            Err(format!("it changes `{name}`, which is in the PRIMARY KEY: declare the key that the source table has"))
        })
    }

    /// Converts a record's key to a row object. Returns `None` if the key is not a JSON object.
    pub fn key(&mut self, key: &[u8]) -> Option<Result<Vec<u8>, String>> {
        let (members, is_described) = self.open(key, None)?;
        Some(self.row(&members?, is_described))
    }
}

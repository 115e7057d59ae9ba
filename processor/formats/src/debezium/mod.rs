//! Debezium's change events, as the rows that they write and delete.
//!
//! Each replaces the row of its key, so `before` is needed only to delete, and an event that comes twice does no harm.

mod avro;
mod values;

use logmill_proto::registry::Registry;
use logmill_proto::units::excerpt;
use logmill_text::json::{self, Kind, Member, Token};

use self::avro::AvroEvents;
use self::values::{Meaning, Reading};
use crate::{Column, Conventions, Format};

const NOT_AN_EVENT: &str = "it is not a change event with `op`, `before` and `after`: a plain row needs another format";

/// Each row is a JSON object of the columns that were asked for.
pub(crate) enum Change {
    Write(Vec<u8>),
    /// With the row, if the event gives it.
    Delete(Option<Vec<u8>>),
}

pub(crate) struct Events {
    columns: Vec<Column>,
    primary_key: Vec<String>,
    reading: Reading,
    avro: Option<AvroEvents>,
    /// For events without a schema.
    guessed: Meaning,
    /// The text of the last event's schema, and what it says of a row.
    described: (Vec<u8>, Meaning),
}

/// Gives columns the dates, times and decimals that the `schema` of an event's envelope says they are.
pub fn with_event_types(columns: &[Column], schema: &[u8]) -> Vec<Column> {
    Meaning::of_schema(schema, Some("after")).refine_all(columns)
}

fn object<'a>(token: Option<Token<'a>>) -> Option<Vec<Member<'a>>> {
    json::members(token.filter(|token| token.kind == Kind::Nested)?.text, true)
}

impl Events {
    /// `None` for any other format.
    pub fn new(format: &Format, columns: &[Column], conventions: Conventions) -> Option<Box<Self>> {
        let Format::Debezium { avro, decimals, primary_key } = format.clone() else { return None };
        let names = columns.iter().map(|column| column.name.clone()).collect();
        Some(Box::new(Self {
            guessed: if avro.is_some() { Meaning::Plain } else { Meaning::of_columns(columns) },
            avro: avro.map(|framing| AvroEvents::new(framing, names, primary_key.clone())),
            columns: columns.to_vec(),
            reading: Reading { conventions, decimals },
            described: (Vec::new(), Meaning::Plain),
            primary_key,
        }))
    }

    /// The members of the payload, which may be null, and whether a schema describes it.
    fn open<'a>(&mut self, json: &'a [u8], row_field: Option<&str>) -> Option<(Option<Vec<Member<'a>>>, bool)> {
        let members = json::members(json, true)?;
        let (Some(schema), Some(payload), 2) =
            (json::find(&members, "schema"), json::find(&members, "payload"), members.len())
        else {
            return Some((Some(members), false));
        };
        if schema.text != self.described.0 {
            self.described = (schema.text.to_vec(), Meaning::of_schema(schema.text, row_field));
        }
        let is_null = payload.kind == Kind::Null;
        Some((if is_null { None } else { Some(object(Some(payload))?) }, schema.kind != Kind::Null))
    }

    fn row(&self, members: &[Member<'_>], is_described: bool) -> Result<Vec<u8>, String> {
        let (meaning, mut row) = (if is_described { &self.described.1 } else { &self.guessed }, Vec::new());
        self.reading.write_row(members, self.columns.iter().map(|column| column.name.as_str()), meaning, &mut row)?;
        Ok(row)
    }

    /// A delete's `before` is read only if it is wanted, since its other fields may hold anything.
    pub fn change(&mut self, value: &[u8], wants_before: bool, registry: &Registry) -> Result<Change, String> {
        let json = self.avro.as_mut().map(|avro| avro.json(value, registry)).transpose()?;
        let (event, is_described) = self.open(json.as_deref().unwrap_or(value), Some("after")).ok_or(NOT_AN_EVENT)?;
        let Some(event) = event else { return Ok(Change::Delete(None)) };
        let [before, after] = ["before", "after"].map(|name| object(json::find(&event, name)));
        match json::find(&event, "op").ok_or(NOT_AN_EVENT)?.text {
            b"c" | b"r" | b"u" => {
                let after = after.ok_or("its `after` is not a row")?;
                before.iter().try_for_each(|before| self.require_same_key(before, &after))?;
                self.row(&after, is_described).map(Change::Write)
            }
            b"d" => {
                let before = before.filter(|_| wants_before).map(|before| self.row(&before, is_described));
                before.transpose().map(Change::Delete)
            }
            b"t" => Err("it truncates the table, which a table of keys cannot follow: load the topic anew".to_owned()),
            other => Err(format!("its `op` is `{}`, which changes no row", excerpt(&String::from_utf8_lossy(other)))),
        }
    }

    /// Debezium sends a change of the source's own key as a delete and an insert.
    fn require_same_key(&self, before: &[Member<'_>], after: &[Member<'_>]) -> Result<(), String> {
        let differs = |name: &&String| {
            let old = json::find(before, name).filter(|old| old.kind != Kind::Null);
            old.zip(json::find(after, name)).is_some_and(|(old, new)| old.text != new.text)
        };
        self.primary_key.iter().find(differs).map_or(Ok(()), |name| {
            Err(format!("it changes `{name}`, which is in the PRIMARY KEY: declare the key that the source table has"))
        })
    }

    /// A record's key as an object. `None` if it is not a JSON object.
    pub fn key(&mut self, key: &[u8]) -> Option<Result<Vec<u8>, String>> {
        let (members, is_described) = self.open(key, None)?;
        Some(self.row(&members?, is_described))
    }
}

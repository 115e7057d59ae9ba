//! The values and the keys of records to Arrow columns, in whichever format their table has.

use logmill_proto::registry::{Registry, SchemaKind, unframe};
use logmill_schemas::{Fault, Schemas};
use logmill_text::json::{self as text, Token};

use crate::debezium::{Change, Events};
use crate::rows::Rows;
use crate::{Column, Conventions, Decoded, Format, KeyWriter, Layout, csv, framed, json};

pub struct ValueDecoder(Reader);

enum Reader {
    Json(json::Decoder),
    Csv(csv::Decoder),
    Framed(framed::Decoder),
    Debezium { events: Box<Events>, rows: json::Decoder, wants_before: bool },
}

/// Decodes objects, of which some could not be made.
fn decode_objects(decoder: &mut json::Decoder, objects: Vec<Result<Option<Vec<u8>>, String>>) -> Decoded {
    let mut decoded = decoder.decode(objects.iter().map(|object| object.as_ref().ok()?.as_deref()));
    decoded.refused.extend(objects.into_iter().enumerate().filter_map(|(row, object)| Some((row, object.err()?))));
    decoded.refused.sort();
    decoded
}

impl ValueDecoder {
    pub fn new(format: &Format, columns: Vec<Column>, conventions: Conventions) -> Self {
        Self(match format {
            _ if let Some(events) = Events::new(format, &columns, conventions) => {
                Reader::Debezium { events, rows: json::Decoder::new(columns, conventions), wants_before: false }
            }
            Format::Csv { delimiter, fields } => {
                Reader::Csv(csv::Decoder::new(Rows::new(columns, conventions), *delimiter, fields))
            }
            Format::Framed(framing) if framing.kind != SchemaKind::Json => {
                Reader::Framed(framed::Decoder::new(Rows::new(columns, conventions), framing.clone()))
            }
            _ => Reader::Json(json::Decoder::new(columns, conventions)),
        })
    }

    /// Has it give the row that a change event deletes. Only an event without that row then counts among the deletes.
    pub fn with_deleted_rows(mut self) -> Self {
        if let Reader::Debezium { wants_before, .. } = &mut self.0 {
            *wants_before = true;
        }
        self
    }

    pub fn decode<'a>(
        &mut self,
        values: impl ExactSizeIterator<Item = Option<&'a [u8]>> + Clone,
        registry: &Registry,
    ) -> Decoded {
        match &mut self.0 {
            Reader::Json(decoder) => decoder.decode(values),
            Reader::Csv(decoder) => decoder.decode(values),
            Reader::Framed(decoder) => decoder.decode(values, registry),
            Reader::Debezium { events, rows, wants_before } => {
                let mut deletes = Vec::new();
                let row = |(at, value): (usize, Option<&[u8]>)| {
                    Ok(match value.map(|value| events.change(value, *wants_before, registry)).transpose()? {
                        Some(Change::Write(row) | Change::Delete(Some(row))) => Some(row),
                        absent => {
                            deletes.extend(absent.map(|_| at));
                            None
                        }
                    })
                };
                let decoded = decode_objects(rows, values.enumerate().map(row).collect());
                Decoded { deletes, ..decoded }
            }
        }
    }
}

pub struct KeyDecoder {
    /// Of all the key's columns, though fewer may be decoded.
    names: Vec<String>,
    format: Option<Format>,
    /// Without a format of its own, a key is taken for what it looks like.
    may_name_schema: bool,
    events: Option<Box<Events>>,
    schemas: Schemas,
    rows: json::Decoder,
}

impl KeyDecoder {
    pub fn new(layout: &Layout, key: &[Column], wanted: Vec<Column>, conventions: Conventions) -> Self {
        // Logmill writes a key's number in one way for all tables.
        let conventions = Conventions { decimal_separator: None, ..conventions };
        Self {
            names: key.iter().map(|column| column.name.clone()).collect(),
            format: layout.key.clone(),
            may_name_schema: layout.value.framing().is_some(),
            events: Events::new(&layout.value, key, conventions),
            schemas: Schemas::default(),
            rows: json::Decoder::new(wanted, conventions),
        }
    }

    pub fn decode<'a>(&mut self, keys: impl Iterator<Item = Option<&'a [u8]>>, registry: &Registry) -> Decoded {
        let objects = keys.map(|key| key.map(|key| self.object(key, registry)).transpose()).collect();
        let mut decoded = decode_objects(&mut self.rows, objects);
        decoded.refused.iter_mut().for_each(|(_, reason)| reason.insert_str(0, "its key: "));
        decoded
    }

    fn object(&mut self, key: &[u8], registry: &Registry) -> Result<Vec<u8>, String> {
        let json = match &self.format {
            Some(Format::Csv { delimiter, fields }) => return csv::to_object(key, *delimiter, fields),
            Some(Format::Framed(_)) => self.schemas.to_json(registry, key)?,
            None if self.may_name_schema && unframe(key).is_some() => self.schemas.to_json(registry, key)?,
            _ if let Some(object) = self.events.as_mut().and_then(|events| events.key(key)) => object?,
            Some(_) => key.to_vec(),
            None => return Ok(KeyWriter::as_object(&self.names, key)),
        };
        let Some(members) = text::members(&json, true) else {
            let (Some(value), [name]) = (Token::parse(&json), &self.names[..]) else {
                return Err("it is not an object".to_owned());
            };
            return Ok(text::object_of(name, value));
        };
        match self.names.iter().find(|name| text::find(&members, name).is_none()) {
            Some(name) => Err(Fault::new("is not among its fields").in_field(name).into()),
            None => Ok(json),
        }
    }
}

//! Decodes the values and keys of records into Arrow columns, in their table's format.

use std::borrow::Cow;

use arrow::array::Array;
use logmill_schemas::{Fault, Schemas};
use logmill_text::json::{self as text, Token};
use logmill_types::registry::{Registry, SchemaKind, unframe};

use crate::debezium::{Change, Events, may_be_envelope};
use crate::key::{NULL_KEY, is_object_of_column};
use crate::rows::Rows;
use crate::{Column, Conventions, Decoded, EventNotes, FieldNames, Format, KeyWriter, Layout, csv, framed, json};

pub struct ValueDecoder(Reader);

enum Reader {
    Json { rows: json::Decoder, envelopes: Option<Box<Events>> },
    Csv(csv::Decoder),
    Framed(framed::Decoder),
    Debezium { events: Box<Events>, rows: json::Decoder, wants_before: bool, takes_notes: bool },
}

/// Decodes JSON objects. An `Err` entry becomes a refused row with that reason.
fn decode_objects(decoder: &mut json::Decoder, objects: Vec<Result<Option<impl AsRef<[u8]>>, String>>) -> Decoded {
    let mut decoded = decoder.decode(objects.iter().map(|object| Some(object.as_ref().ok()?.as_ref()?.as_ref())));
    decoded.refused.extend(objects.into_iter().enumerate().filter_map(|(row, object)| Some((row, object.err()?))));
    decoded.refused.sort();
    decoded
}

impl ValueDecoder {
    pub fn new(format: &Format, columns: Vec<Column>, conventions: Conventions, names: Option<&FieldNames>) -> Self {
        Self(match format {
            _ if let Some(events) = Events::new(format, &columns, conventions) => {
                let rows = json::Decoder::new(columns, conventions);
                Reader::Debezium { events, rows, wants_before: false, takes_notes: false }
            }
            Format::Csv { delimiter, fields } => {
                Reader::Csv(csv::Decoder::new(Rows::new(columns, conventions), *delimiter, fields))
            }
            Format::Framed(framing) if framing.kind != SchemaKind::Json => Reader::Framed(framed::Decoder::new(
                Rows::new(columns, conventions).with_names(names.cloned()),
                framing.clone(),
            )),
            _ => {
                let envelopes =
                    names.filter(|names| names.opens_envelope()).map(|_| Events::of_envelopes(&columns, conventions));
                Reader::Json { envelopes, rows: json::Decoder::new(columns, conventions).with_names(names.cloned()) }
            }
        })
    }

    /// Lists the columns that are matched by name, each with whether any record so far has had a field for it.
    pub fn fields_found(&self) -> Vec<(&Column, bool)> {
        match &self.0 {
            Reader::Json { rows, .. } | Reader::Debezium { rows, .. } => rows.fields_found(),
            Reader::Framed(decoder) => decoder.fields_found(),
            Reader::Csv(_) => Vec::new(),
        }
    }

    /// Makes the decoder return the row that a change event deletes. Only events without one are then in `deletes`.
    pub fn with_deleted_rows(mut self) -> Self {
        if let Reader::Debezium { wants_before, .. } = &mut self.0 {
            *wants_before = true;
        }
        self
    }

    /// Makes the decoder report truncations and omitted values in [`EventNotes`], instead of refusing those events.
    pub fn with_event_notes(mut self) -> Self {
        if let Reader::Debezium { events, rows, takes_notes, .. } = &mut self.0 {
            let (columns, conventions) = events.columns();
            let optional = columns.iter().map(|column| Column { required: false, ..column.clone() });
            (*rows, *takes_notes) = (json::Decoder::new(optional.collect(), conventions), true);
        }
        self
    }

    pub fn decode<'a>(
        &mut self,
        values: impl ExactSizeIterator<Item = Option<&'a [u8]>> + Clone,
        registry: &Registry,
    ) -> Decoded {
        match &mut self.0 {
            Reader::Json { rows, envelopes: Some(envelopes) } if values.clone().flatten().any(may_be_envelope) => {
                let mut deletes = Vec::new();
                let row = |(at, value): (usize, Option<&'a [u8]>)| match value
                    .and_then(|value| envelopes.enveloped_row(value))
                {
                    Some(Ok(row)) => {
                        deletes.extend(row.is_none().then_some(at));
                        Ok(row.map(Cow::Owned))
                    }
                    Some(Err(reason)) => Err(reason),
                    None => Ok(value.map(Cow::Borrowed)),
                };
                let decoded = decode_objects(rows, values.enumerate().map(row).collect());
                Decoded { deletes, ..decoded }
            }
            Reader::Json { rows, .. } => rows.decode(values),
            Reader::Csv(decoder) => decoder.decode(values),
            Reader::Framed(decoder) => decoder.decode(values, registry),
            Reader::Debezium { events, rows, wants_before, takes_notes } => {
                let (mut deletes, mut notes, mut written) = (Vec::new(), EventNotes::default(), Vec::new());
                notes.made_at.resize(if *takes_notes { values.len() } else { 0 }, 0);
                let row = |(at, value): (usize, Option<&[u8]>)| {
                    let notes = takes_notes.then_some((at, &mut notes));
                    Ok(match value.map(|value| events.change(value, *wants_before, notes, registry)).transpose()? {
                        Some(Change::Write(row) | Change::Delete(Some(row))) => {
                            written.extend(takes_notes.then_some(at));
                            Some(row)
                        }
                        absent => {
                            deletes.extend(absent.map(|_| at));
                            None
                        }
                    })
                };
                let decoded = decode_objects(rows, values.enumerate().map(row).collect());
                let mut decoded = Decoded { deletes, events: notes, ..decoded };
                refuse_missing(&mut decoded, events.columns().0, &written);
                decoded
            }
        }
    }
}

/// Refuses each of `records` that lacks a required column, unless its update left that column unchanged.
fn refuse_missing(decoded: &mut Decoded, columns: &[Column], records: &[usize]) {
    for (column, values) in columns.iter().zip(decoded.rows.columns()).filter(|(column, _)| column.required) {
        let is_missing =
            |at: &&usize| values.is_null(**at) && decoded.events.unchanged_in(**at).all(|name| name != column.name);
        let reason = format!("`{}` is missing or null", column.name);
        decoded.refused.extend(records.iter().filter(is_missing).map(|at| (*at, reason.clone())));
    }
    decoded.refused.sort_by_key(|(at, _)| *at);
    decoded.refused.dedup_by_key(|(at, _)| *at);
}

pub struct KeyDecoder {
    /// The names of all the key's columns, although fewer may be decoded.
    names: Vec<String>,
    format: Option<Format>,
    /// Whether a key without a declared format may be registry-framed. Its first bytes then decide.
    may_name_schema: bool,
    events: Option<Box<Events>>,
    /// Present unless a job wrote the keys. Other producers may wrap a key in an envelope or a one-field object.
    envelopes: Option<Box<Events>>,
    schemas: Schemas,
    rows: json::Decoder,
}

impl KeyDecoder {
    pub fn new(
        layout: &Layout,
        key: &[Column],
        wanted: Vec<Column>,
        conventions: Conventions,
        names: Option<&FieldNames>,
    ) -> Self {
        // Logmill writes numbers in keys the same way for all tables, whatever their `decimal_separator`.
        let conventions = Conventions { decimal_separator: None, ..conventions };
        let is_flat = key.iter().all(|column| !column.kind.is_nested());
        Self {
            names: key.iter().map(|column| column.name.clone()).collect(),
            format: layout.key.clone(),
            may_name_schema: layout.value.framing().is_some(),
            events: Events::new(&layout.value, key, conventions),
            envelopes: names.filter(|_| is_flat).map(|_| Events::of_envelopes(key, conventions)),
            schemas: Schemas::default(),
            rows: json::Decoder::new(wanted, conventions).with_names(names.cloned()),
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
            _ if let Some(object) = self.envelopes.as_mut().and_then(|envelopes| envelopes.enveloped_row(key)) => {
                object?.ok_or("the payload of its envelope is null")?
            }
            Some(_) => key.to_vec(),
            None if self.envelopes.is_some() && is_object_of_column(&self.names, key) => key.to_vec(),
            None if key != [NULL_KEY] && str::from_utf8(key).is_err() => return Err("it is not UTF-8".to_owned()),
            None => return Ok(KeyWriter::as_object(&self.names, key)),
        };
        let Some(members) = text::members(&json, true) else {
            let (Some(value), [name]) = (Token::parse(&json), &self.names[..]) else {
                return Err("it is not an object".to_owned());
            };
            return Ok(text::object_of(name, value));
        };
        match self.names.iter().find(|name| text::find_field(&members, name).is_none()) {
            Some(name) => Err(Fault::new("is not among its fields").in_field(name).into()),
            None => Ok(json),
        }
    }
}

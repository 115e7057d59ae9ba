//! Encodes rows and keys in their table's format, from Logmill's internal JSON rows and text keys.

use logmill_schemas::{Schemas, Shape, Writer};
use logmill_text::json::{self, Kind, Member, Token};
use logmill_types::limits::MAX_PART_BYTES;
use logmill_types::registry::{Registry, unframe};

use crate::debezium::connect_payload;
use crate::key::is_object_of_column;
use crate::{Column, ColumnType, Conventions, Format, KeyWriter, Layout, csv};

pub struct Encoder {
    pub(crate) value: Part,
    key: Option<Part>,
    key_names: Vec<String>,
    /// Whether the key is a single column whose text is a JSON value as it stands, without quotes.
    key_is_bare: bool,
    /// Whether a key is written as an object if a table would read its text as another key.
    escapes_keys: bool,
    pub(crate) key_fields: Vec<String>,
    pub(crate) only_in_key: Vec<String>,
    pub(crate) conventions: Conventions,
}

pub(crate) enum Part {
    Json,
    Csv(u8, Vec<String>),
    /// A registry-framed format. Its schema may describe a single value instead of a record.
    Framed {
        writer: Writer,
        is_record: bool,
    },
}

impl Part {
    fn new(format: &Format, conventions: Conventions, registry: &Registry) -> Result<Self, String> {
        Ok(match format {
            Format::Json => Self::Json,
            Format::Csv { delimiter, fields } => Self::Csv(*delimiter, fields.clone()),
            Format::Framed(framing) => {
                let (id, message) = (framing.schema.ok_or("it has no schema")?, framing.message.as_deref());
                let schema = Schemas::default().get(registry, id)?;
                let is_record = schema.shape(message).map_or(true, |shape| matches!(shape, Shape::Row(_)));
                Self::Framed { writer: Writer::new(id, schema, message, conventions)?, is_record }
            }
            Format::Debezium { .. } => return Err("change events can only be read".to_owned()),
        })
    }

    fn write(&self, object: &[u8], conventions: &Conventions) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::with_capacity(object.len());
        match self {
            Self::Json => bytes.extend_from_slice(object),
            Self::Csv(delimiter, names) => csv::write(&members(object)?, *delimiter, names, conventions, &mut bytes),
            Self::Framed { writer, .. } => writer.write(&Token { kind: Kind::Nested, text: object }, &mut bytes)?,
        }
        match bytes.len() {
            ..=MAX_PART_BYTES => Ok(bytes),
            size => Err(format!("its result has {size} bytes, and the limit is {MAX_PART_BYTES}")),
        }
    }
}

fn members(object: &[u8]) -> Result<Vec<Member<'_>>, String> {
    json::members(object, true).ok_or_else(|| "it is not an object".to_owned())
}

pub(crate) fn is_among(names: &[String], name: &str) -> bool {
    names.iter().any(|own| json::is_like(own, name))
}

/// Keeps the object's members that are in `names` if `among` is true, and the other members if it is false.
fn select(object: &[u8], names: &[String], among: bool) -> Result<Vec<u8>, String> {
    let is_named = |name: &Token<'_>| name.to_str().is_some_and(|name| is_among(names, &name));
    let mut selected = Vec::with_capacity(object.len());
    json::write_members(&mut selected, members(object)?.into_iter().filter(|(name, _)| is_named(name) == among));
    Ok(selected)
}

impl Encoder {
    /// Creates an encoder. Every `Framing` in the layout must have its `schema` set.
    pub fn new(layout: &Layout, key: &[Column], conventions: Conventions, registry: &Registry) -> Result<Self, String> {
        let only_in_key = layout.key_fields.iter().filter(|column| layout.is_only_in_key(column));
        Ok(Self {
            value: Part::new(&layout.value, conventions, registry)?,
            key: layout.key.as_ref().map(|format| Part::new(format, conventions, registry)).transpose()?,
            key_names: key.iter().map(|column| column.name.clone()).collect(),
            key_is_bare: matches!(key, [Column { kind, .. }] if kind.is_number() || kind.is_nested() || *kind == ColumnType::Boolean),
            escapes_keys: false,
            key_fields: layout.key_fields.iter().map(|column| column.name.clone()).collect(),
            only_in_key: only_in_key.map(|column| column.name.clone()).collect(),
            conventions,
        })
    }

    /// A table also takes a key from an object, an envelope or a framed record, and a string can look like those.
    pub fn escaping_keys(self, escapes_keys: bool) -> Self {
        Self { escapes_keys, ..self }
    }

    fn would_be_misread(&self, key: &[u8]) -> bool {
        let is_framed = matches!(self.value, Part::Framed { .. }) && unframe(key).is_some();
        is_framed || is_object_of_column(&self.key_names, key) || connect_payload(key).is_some()
    }

    pub fn value(&self, row: &[u8]) -> Result<Vec<u8>, String> {
        if self.only_in_key.is_empty() {
            return self.value.write(row, &self.conventions);
        }
        self.value.write(&select(row, &self.only_in_key, false)?, &self.conventions)
    }

    /// Encodes the key from `text` if the table has a primary key, and otherwise from the row's `key_fields`.
    pub fn key(&self, text: Option<&[u8]>, row: Option<&[u8]>) -> Result<Option<Vec<u8>>, String> {
        let object = match (text, row) {
            (Some(text), _) if self.key.is_none() && self.escapes_keys && self.would_be_misread(text) => {
                return Ok(Some(KeyWriter::as_object(&self.key_names, text)));
            }
            (Some(text), _) if self.key.is_none() => return Ok(Some(text.to_vec())),
            (Some(text), _) => self.key_object(text),
            (None, Some(row)) if !self.key_fields.is_empty() => select(row, &self.key_fields, true)?,
            (None, _) => return Ok(None),
        };
        let lone = match members(&object)?[..] {
            [(_, value)] => Some(value),
            _ => None,
        };
        let key = match (&self.key, lone) {
            (None, Some(value)) => {
                Ok(value.to_str().filter(|_| value.kind != Kind::Null).map(|it| it.as_bytes().into()))
            }
            (None, None) => Ok(Some(object)),
            (Some(Part::Framed { writer, is_record: false }), Some(value)) => {
                let mut bytes = Vec::new();
                writer.write(&value, &mut bytes).map(|()| Some(bytes)).map_err(String::from)
            }
            (Some(part), _) => part.write(&object, &Conventions::default()).map(Some),
        };
        key.map_err(|reason| format!("its key: {reason}"))
    }

    fn key_object(&self, text: &[u8]) -> Vec<u8> {
        let [name] = &self.key_names[..] else { return text.to_vec() };
        match Token::parse(text) {
            _ if str::from_utf8(text).is_err() => json::object_of(name, Token::NULL),
            Some(value) if self.key_is_bare => json::object_of(name, value),
            _ => KeyWriter::as_object(&self.key_names, text),
        }
    }
}

//! A schema of any kind, compiled with all that it refers to.

use std::panic::catch_unwind;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use logmill_text::Conventions;
use logmill_text::json::Token;
use logmill_types::registry::{Reference, Registry, SchemaId, SchemaKind, StoredSchema, write_frame};
use logmill_types::units::format_size;
use serde_json::Value;

use crate::limits::{MAX_BYTES_WITH_IMPORTS, MAX_IMPORTS, MAX_SCHEMA_BYTES};
use crate::source::Source;
use crate::{Cells, Container, Datum, Fault, Malformed, Record, Shape, avro, json, protobuf};

pub struct Schema(Compiled);

enum Compiled {
    Avro(avro::Schema),
    Protobuf(protobuf::Schema),
    Json(Box<json::Schema>),
}

/// Each reference's name and schema, in dependency order.
type Imports<'a> = Vec<(&'a str, &'a StoredSchema)>;

fn gather<'a>(
    references: &'a [Reference],
    registry: &'a Registry,
    depth: usize,
    all: &mut Imports<'a>,
) -> Result<(), String> {
    for Reference { name, id, .. } in references {
        let schema = registry.schemas.get(id).ok_or_else(|| format!("it refers to schema {id}, which is missing"))?;
        if all.iter().any(|(known, same)| known == name && std::ptr::eq(*same, &**schema)) {
            continue;
        }
        if all.len() + depth >= MAX_IMPORTS {
            return Err(format!("it refers to more than {MAX_IMPORTS} schemas"));
        }
        gather(&schema.references, registry, depth + 1, all)?;
        all.push((name, schema));
    }
    Ok(())
}

fn parse_json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|cause| format!("it is not valid JSON: {cause}"))
}

impl Schema {
    /// Compiles a schema, and also returns the form in which the registry stores it.
    pub fn compile(
        kind: SchemaKind,
        text: &str,
        references: Vec<Reference>,
        registry: &Registry,
    ) -> Result<(Self, StoredSchema), String> {
        let (text, mut imports) = (text.trim_start_matches('\u{feff}'), Vec::new());
        gather(&references, registry, 0, &mut imports)?;
        let imported: usize = imports.iter().map(|(_, import)| import.text.len()).sum();
        if text.len() > MAX_SCHEMA_BYTES || text.len() + imported > MAX_BYTES_WITH_IMPORTS {
            let [own, all] = [MAX_SCHEMA_BYTES, MAX_BYTES_WITH_IMPORTS].map(|bytes| format_size(bytes as u64));
            return Err(format!("it is over {own}, or over {all} with what it refers to"));
        }
        if let Some((name, import)) = imports.iter().find(|(_, import)| import.kind != kind) {
            return Err(format!("its reference `{name}` is of type {}", import.kind));
        }
        let (compiled, text, normal) = match kind {
            SchemaKind::Avro => compile_avro(text, &imports)?,
            // The library can panic on a bad descriptor. One that gets past our checks is refused, and stops nothing.
            SchemaKind::Protobuf => {
                catch_unwind(|| compile_protobuf(text, &imports)).map_err(|_| "it has broken the compiler")??
            }
            SchemaKind::Json => compile_json(text, &imports)?,
        };
        let mut named: Vec<_> = references.iter().map(|it| (&it.name, &it.subject, it.version, it.id)).collect();
        named.sort();
        let identity = serde_json::json!([kind.to_string(), normal, named]).to_string();
        let fingerprint = blake3::hash(identity.as_bytes()).to_hex()[..32].to_owned();
        Ok((Self(compiled), StoredSchema { kind, text, references, fingerprint }))
    }

    pub fn of(stored: &StoredSchema, registry: &Registry) -> Result<Self, String> {
        Ok(Self::compile(stored.kind, &stored.text, stored.references.clone(), registry)?.0)
    }

    pub fn kind(&self) -> SchemaKind {
        match self.0 {
            Compiled::Avro(_) => SchemaKind::Avro,
            Compiled::Protobuf(_) => SchemaKind::Protobuf,
            Compiled::Json(_) => SchemaKind::Json,
        }
    }

    /// The base64 of a Protobuf schema's descriptor, which clients other than Java's ask for.
    pub fn serialized(&self) -> Option<String> {
        let Compiled::Protobuf(schema) = &self.0 else { return None };
        Some(BASE64_STANDARD.encode(schema.descriptor_for_clients()))
    }

    /// Returns the positions of a Protobuf file's messages, if another layout of the file could give different ones.
    pub(crate) fn positions(&self) -> Option<Vec<Vec<u32>>> {
        if let Compiled::Protobuf(schema) = &self.0 { schema.positions() } else { None }
    }

    /// Decodes `body`, the bytes after the schema id. A JSON Schema body is returned as text.
    #[inline]
    pub fn read<'a>(&'a self, body: &'a [u8]) -> Result<Datum<'a>, Malformed> {
        match &self.0 {
            Compiled::Avro(schema) => schema.read(body),
            Compiled::Protobuf(schema) => schema.read(body),
            Compiled::Json(_) => Ok(Datum::Text(body)),
        }
    }

    /// Appends a body as JSON.
    pub fn to_json(&self, body: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        if self.kind() != SchemaKind::Json {
            return self.read(body)?.write_json(out);
        }
        let value = Token::parse(body).ok_or_else(|| Fault::new("is not valid JSON"))?;
        let start = out.len();
        value.write(out);
        // Line breaks can only be between values here. Replace them, since they would split a line of output.
        out[start..].iter_mut().filter(|byte| b"\r\n".contains(byte)).for_each(|byte| *byte = b' ');
        Ok(())
    }

    /// Checks a whole record body against the schema.
    pub fn validate(&self, body: &[u8]) -> Result<(), Fault> {
        match &self.0 {
            Compiled::Json(schema) => schema.validate(body),
            _ => self.to_json(body, &mut Vec::with_capacity(4 * body.len())),
        }
    }

    /// Returns the records' shape. `message` selects a Protobuf message, and defaults to the first.
    pub fn shape(&self, message: Option<&str>) -> Result<Shape, Fault> {
        match &self.0 {
            Compiled::Avro(schema) => schema.shape(),
            Compiled::Protobuf(schema) => schema.shape(schema.find(message)?.0),
            Compiled::Json(schema) => schema.shape(),
        }
    }

    /// The full name of the Protobuf message that [`Schema::shape`] would take.
    pub fn message_name(&self, message: Option<&str>) -> Option<&str> {
        let Compiled::Protobuf(schema) = &self.0 else { return None };
        Some(&schema.record(schema.find(message).ok()?.0).name)
    }

    /// Returns the full name of the Protobuf message that `body` holds.
    pub fn message_of<'a>(&'a self, body: &'a [u8]) -> Option<&'a str> {
        let (Compiled::Protobuf(_), Ok(Datum::Nested(nested))) = (&self.0, self.read(body)) else { return None };
        if let Container::Record(record) = nested.container() { Some(&record.name) } else { None }
    }

    /// Returns this schema's version of a record type from a writer's schema.
    pub fn counterpart(&self, written: &Record) -> Option<&Record> {
        match &self.0 {
            Compiled::Avro(schema) => schema.counterpart(&written.name),
            Compiled::Protobuf(schema) => schema.counterpart(&written.name),
            Compiled::Json(_) => None,
        }
    }

    /// Returns the reasons why this schema cannot read the records of `writer`.
    pub fn cannot_read(&self, writer: &Self) -> Vec<Fault> {
        match (&self.0, &writer.0) {
            (Compiled::Avro(reader), Compiled::Avro(writer)) => reader.cannot_read(writer),
            (Compiled::Protobuf(reader), Compiled::Protobuf(writer)) => reader.cannot_read(writer),
            (Compiled::Json(reader), Compiled::Json(writer)) => reader.cannot_read(writer),
            _ => vec![Fault::new(format!("is written as {}, and read as {}", writer.kind(), self.kind()))],
        }
    }
}

/// A compiled schema, the text to store, and the normalized form that equal schemas share.
type Forms = (Compiled, String, String);

fn compile_avro(text: &str, imports: &Imports<'_>) -> Result<Forms, String> {
    let first_of_each =
        imports.iter().enumerate().filter(|(at, (_, own))| imports[..*at].iter().all(|it| it.1 != *own));
    let mut imports = first_of_each.map(|(_, (_, import))| parse_json(&import.text)).collect::<Result<Vec<_>, _>>()?;
    let mut json = parse_json(text)?;
    let compact = json.to_string();
    Ok((Compiled::Avro(avro::Schema::parse(&mut json, &mut imports)?), compact, json.to_string()))
}

fn compile_json(text: &str, imports: &Imports<'_>) -> Result<Forms, String> {
    let imports = imports.iter().map(|(name, import)| Ok(((*name).to_owned(), parse_json(&import.text)?)));
    let mut json = parse_json(text)?;
    let (schema, compact) =
        (json::Schema::parse(json.clone(), imports.collect::<Result<_, String>>()?)?, json.to_string());
    json.sort_all_objects();
    Ok((Compiled::Json(schema.into()), compact, json.to_string()))
}

fn compile_protobuf(text: &str, imports: &Imports<'_>) -> Result<Forms, String> {
    let imports: Vec<_> = imports.iter().map(|(name, import)| (*name, import.text.as_str())).collect();
    let file = protobuf::compile(text, &imports)?;
    // Base64 has no semicolon, and text with a field has.
    let is_text = text.contains(';');
    let (schema, printed) = (protobuf::Schema::new(&file, is_text)?, protobuf::print(&file, false));
    // A descriptor is kept as text, for people to read, if that text means the same.
    let means_the_same = |readable: &String| {
        let again = || protobuf::compile(readable, &imports).ok().and_then(|file| protobuf::print(&file, false));
        readable.len() <= MAX_SCHEMA_BYTES && again() == printed
    };
    let readable = if is_text || printed.is_none() { None } else { protobuf::print(&file, true) };
    let kept = readable.filter(means_the_same).unwrap_or_else(|| text.to_owned());
    let normal = printed.unwrap_or_else(|| BASE64_STANDARD.encode(&schema.descriptor));
    Ok((Compiled::Protobuf(schema), kept, normal))
}

/// Encodes values as records that start with their schema's id.
pub struct Writer {
    id: SchemaId,
    schema: Arc<Schema>,
    /// For Protobuf, the message to write and the positions that lead to it.
    message: (u32, Vec<u32>),
    conventions: Conventions,
}

impl Writer {
    pub fn new(
        id: SchemaId,
        schema: Arc<Schema>,
        message: Option<&str>,
        conventions: Conventions,
    ) -> Result<Self, Fault> {
        let message = if let Compiled::Protobuf(file) = &schema.0 { file.find(message)? } else { Default::default() };
        Ok(Self { id, schema, message, conventions })
    }

    /// Appends the encoded record to `out`. After a failure, `out` may hold part of it.
    pub fn write(&self, value: &Token<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.write_source(&Source::Json(*value), out)
    }

    /// Does what [`Self::write`] does with the JSON of one row of `column`. Only a fault's wording may differ.
    pub fn write_cell(&self, column: &dyn Cells, row: usize, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.write_source(&Source::of(column, row), out)
    }

    fn write_source(&self, value: &Source<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        write_frame(out, self.id);
        match &self.schema.0 {
            Compiled::Avro(schema) => schema.write(value, &self.conventions, out),
            Compiled::Protobuf(schema) => schema.write(&self.message, value, &self.conventions, out),
            Compiled::Json(schema) => {
                let start = out.len();
                value.write_json(out)?;
                schema.validate(&out[start..])
            }
        }
    }
}

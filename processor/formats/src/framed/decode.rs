//! Decodes Avro and Protobuf into Arrow columns. Each record is read with its writer's schema.

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_schemas::{Container, Datum, Fault, Nested, Origin, Record, Schema, Schemas};
use logmill_text::json::{Kind, Token, is_like};
use logmill_types::registry::{Registry, SchemaId, unframe};

use super::Lineage;
use crate::column::ColumnBuilder;
use crate::names::column_for;
use crate::rows::{Context, Rows};
use crate::{Column, ColumnType, Decoded, FieldNames, Format, Framing, json};

/// Beyond this many cached bindings, the cache is cleared and refilled on demand.
const MAX_BOUND_RECORDS: usize = 1024;

pub(crate) struct Decoder {
    rows: Rows,
    framing: Framing,
    schemas: Schemas,
    bindings: Bindings,
}

/// A cache of which writer field each column reads.
#[derive(Default)]
struct Bindings {
    lineage: Lineage,
    /// Indexes into `origins`, by record and column-list address. Holding the schema stops address reuse.
    starts: BTreeMap<(usize, usize), (usize, Arc<Schema>)>,
    origins: Vec<Origin>,
}

struct Converter<'a> {
    writer: &'a Arc<Schema>,
    bindings: &'a mut Bindings,
    context: &'a mut Context,
}

impl Decoder {
    pub fn new(rows: Rows, framing: Framing) -> Self {
        Self { rows, framing, schemas: Schemas::default(), bindings: Bindings::default() }
    }

    /// Reports which columns have a field in any schema that was read since the registry last changed.
    pub fn fields_found(&self) -> Vec<(&Column, bool)> {
        let (columns, Bindings { starts, origins, .. }) = (&self.rows.columns, &self.bindings);
        let own = starts.iter().filter(|((_, list), _)| *list == columns.as_ptr() as usize);
        let is_found = |at: usize| own.clone().any(|(_, (start, _))| !matches!(origins[start + at], Origin::Absent));
        columns.iter().enumerate().map(|(at, column)| (column, is_found(at))).collect()
    }

    fn writer(&mut self, registry: &Registry, id: SchemaId) -> Result<Arc<Schema>, String> {
        let schema = self.schemas.get(registry, id)?;
        if schema.kind() == self.framing.kind {
            return Ok(schema);
        }
        Err(format!("its schema, {id}, is for a table with format = '{}'", Format::name_for(schema.kind())))
    }

    pub fn decode<'a>(
        &mut self,
        records: impl ExactSizeIterator<Item = Option<&'a [u8]>> + Clone,
        registry: &Registry,
    ) -> Decoded {
        let Bindings { lineage, starts, origins } = &mut self.bindings;
        if lineage.refresh(&self.framing, &mut self.schemas, registry) || starts.len() > MAX_BOUND_RECORDS {
            (*starts, *origins) = Default::default();
        }
        let (mut writers, mut last) = (BTreeMap::new(), None);
        for (id, _) in records.clone().filter_map(|record| unframe(record?)) {
            if last.replace(id) != Some(id) {
                writers.entry(id).or_insert_with(|| self.writer(registry, id));
            }
        }

        let (columns, bindings, mut values) = (&self.rows.columns, &mut self.bindings, Vec::new());
        let message = self.framing.message.as_deref();
        self.rows.build(records, |record, builders, context| {
            let (id, body) = unframe(record).ok_or_else(|| unframed(record))?;
            let writer = writers[&id].as_ref().map_err(String::clone)?;
            match writer.read(body).map_err(Fault::from)? {
                Datum::Nested(nested) if let Container::Record(record) = nested.container() => {
                    if let Some(own) = message.filter(|own| !record.is_named(own)) {
                        return Err(format!("it is a message `{}`, and the table's `message` is `{own}`", record.name));
                    }
                    nested.fields(&mut values).map_err(Fault::from)?;
                    Ok(Converter { writer, bindings, context }.row(record, &values, columns, builders)?)
                }
                _ => Err(format!("its schema, {id}, is not of a record with fields")),
            }
        })
    }
}

#[cold]
fn unframed(record: &[u8]) -> String {
    let hint = if record.trim_ascii_start().starts_with(b"{") { ": it looks like format = 'json'" } else { "" };
    format!("it does not begin with a zero byte and the id of a schema{hint}")
}

/// Binds an unbound column to a field with a similar name, and unbinds a similar field that belongs to another column.
fn match_loosely(origins: &mut [Origin], record: &Record, columns: &[Column], names: &FieldNames) {
    let owner = |field: usize| column_for(&record.fields[field].name, columns, Some(names)).map(|(at, _)| at);
    for (at, origin) in origins.iter_mut().enumerate() {
        match *origin {
            Origin::Field(field)
                if is_like(&record.fields[field].name, &columns[at].name) && owner(field) != Some(at) =>
            {
                *origin = Origin::Absent
            }
            Origin::Absent => {
                *origin = (0..record.fields.len())
                    .find(|field| owner(*field) == Some(at))
                    .map_or(Origin::Absent, Origin::Field)
            }
            _ => {}
        }
    }
}

impl Converter<'_> {
    #[inline]
    fn bind(&mut self, record: &Record, columns: &[Column]) -> usize {
        let Bindings { lineage, starts, origins } = &mut *self.bindings;
        let key = (std::ptr::from_ref(record) as usize, columns.as_ptr() as usize);
        let bound = starts.entry(key).or_insert_with(|| {
            let start = origins.len();
            origins.extend(lineage.origins(record, columns.iter().map(|column| column.name.as_str())));
            if let Some(names) = &self.context.names {
                match_loosely(&mut origins[start..], record, columns, names);
            }
            (start, self.writer.clone())
        });
        bound.0
    }

    #[inline]
    fn row(
        &mut self,
        record: &Record,
        values: &[Datum<'_>],
        columns: &[Column],
        builders: &mut [ColumnBuilder],
    ) -> Result<(), Fault> {
        let start = self.bind(record, columns);
        for ((column, builder), at) in columns.iter().zip(builders).zip(start..) {
            let converted = match &self.bindings.origins[at] {
                &Origin::Field(field) => self.value(&values[field], column.required, builder),
                &Origin::Recast(field) => match &values[field] {
                    Datum::Nested(nested) if builder.kind().is_nested() => self.nested(nested, Datum::recast, builder),
                    datum => self.value(&datum.recast(), column.required, builder),
                },
                Origin::Default(text) => {
                    self.context.count_text(text).map_err(|fault| fault.in_field(&column.name))?;
                    json::convert(&Token::parse(text).unwrap_or(Token::NULL), column.required, builder, self.context)
                }
                Origin::BadDefault(fault) => Err(fault.clone()),
                Origin::Absent => self.value(&Datum::Null, column.required, builder),
            };
            converted.map_err(|fault| fault.in_field(&column.name))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn value(&mut self, datum: &Datum<'_>, required: bool, builder: &mut ColumnBuilder) -> Result<(), Fault> {
        match datum {
            Datum::Null if required => return Err(Fault::missing()),
            Datum::Null => builder.push_null(),
            &Datum::Text(text) => {
                self.context.count_text(text)?;
                // A string holds a JSON column's text, and is not itself a JSON string.
                let kind = if matches!(builder.kind(), ColumnType::Json) { Kind::Plain } else { Kind::String };
                json::convert(&Token { kind, text }, required, builder, self.context)?;
            }
            Datum::Nested(nested) if builder.kind().is_nested() => self.nested(nested, |item| item, builder)?,
            _ if builder.push_binary(datum) => {}
            _ => self.by_text(datum, builder)?,
        }
        Ok(())
    }

    /// Converts a value through its text, so that a type mismatch is accepted or refused exactly as in JSON.
    #[inline(never)]
    fn by_text(&mut self, datum: &Datum<'_>, builder: &mut ColumnBuilder) -> Result<(), Fault> {
        let mut text = Vec::new();
        datum.write_text(&mut text)?;
        self.context.count_text(&text)?;
        let token =
            Token { kind: if matches!(datum, Datum::Nested(_)) { Kind::Nested } else { Kind::Plain }, text: &text };
        // Refuse raw bytes here, because their base64 may happen to be all digits and parse as a number.
        if matches!(datum, Datum::Bytes(_)) && !matches!(builder.kind(), ColumnType::String | ColumnType::Bytes) {
            return Err(Fault::of(&token, format!("is bytes with no logical type, and not {}", builder.kind())));
        }
        json::convert(&token, false, builder, self.context)
    }

    #[inline(never)]
    fn nested<'a>(
        &mut self,
        nested: &Nested<'a>,
        read_item: impl Fn(Datum<'a>) -> Datum<'a>,
        builder: &mut ColumnBuilder,
    ) -> Result<(), Fault> {
        match (builder.kind(), nested.container()) {
            (ColumnType::Row(_), Container::Record(record)) => {
                let mut values = Vec::with_capacity(record.fields.len());
                nested.fields(&mut values)?;
                builder.push_nested(|kind, parts| match kind {
                    ColumnType::Row(fields) => self.row(record, &values, fields, parts),
                    _ => Ok(()),
                })
            }
            (ColumnType::Array(_), Container::Array) | (ColumnType::Map(..), Container::Map) => {
                builder.push_nested(|_, parts| {
                    nested.items(|key, value| {
                        self.context.count_item(parts)?;
                        let mut each = [(read_item(value), false), (key, true)].into_iter().zip(parts.iter_mut().rev());
                        each.try_for_each(|((datum, required), part)| self.value(&datum, required, part))
                    })
                })
            }
            _ => self.by_text(&Datum::Nested(*nested), builder),
        }
    }
}

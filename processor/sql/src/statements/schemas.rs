//! Derives a table's columns from the schema registry, and finds or registers a schema for the rows written to it.

use logmill_formats::{Column, Format, Framing, Layout, columns_of, generate_schema};
use logmill_schemas::registry::{Candidate, Offer};
use logmill_schemas::{Schemas, Shape};
use logmill_types::names::fold_case;
use logmill_types::registry::{Registry, SchemaId, SchemaKind};
use logmill_types::{Error, Result};

use crate::session::Session;
use crate::syntax::{Declared, MAX_COLUMNS, TableBody};
use crate::table::{Encoding, TableDef, find_column};

pub(super) fn shape(registry: &Registry, framing: &Framing, id: SchemaId) -> Result<Shape> {
    let shape = Schemas::default().get(registry, id).and_then(|schema| Ok(schema.shape(framing.message.as_deref())?));
    shape.map_err(|reason| unusable(framing, &reason))
}

fn unusable(framing: &Framing, reason: &str) -> Error {
    Error::invalid(format!("the schema of subject `{}`: {reason}", framing.subject))
}

fn latest_shape(registry: &Registry, framing: &Framing) -> Result<Shape> {
    let id = framing.schema.ok_or_else(|| {
        Error::invalid(format!("it has no columns, and subject `{}` has no schema to give them", framing.subject))
            .with_help("declare the columns, name another `subject`, or run `logmill schema register`")
    })?;
    shape(registry, framing, id)
}

/// Takes the columns of a table that declares no fields from its schemas. Returns the names of its `key_fields`.
pub(super) fn take_columns(
    body: &mut TableBody,
    layout: &mut Layout,
    topic: &str,
    registry: &Registry,
) -> Result<Vec<String>> {
    let declares_fields = body.columns.iter().any(|(_, declared)| matches!(declared, Declared::Field(_)));
    let Some(framing) = layout.value.framing().filter(|_| !declares_fields) else { return Ok(Vec::new()) };
    let is_event = matches!(layout.value, Format::Debezium { .. });
    let row = match latest_shape(registry, framing)? {
        Shape::Row(fields) if is_event => fields.into_iter().find(|(name, _)| name == "after").map(|(_, row)| row),
        row => Some(row),
    };
    let lack = if is_event { "it has no row in `after`" } else { "it is not a record with fields" };
    let row = row
        .filter(|row| matches!(row, Shape::Row(_)))
        .ok_or_else(|| unusable(framing, lack).with_help("declare the columns, if its records have fields"))?;
    let mut columns = columns_of(&row, "").map_err(|reason| unusable(framing, &reason))?;

    // Debezium registers a key schema next to the value schema, whether or not the table declares one.
    let subject = format!("{topic}-key");
    let beside = Framing { schema: registry.latest(&subject).map(|it| it.id), subject, ..framing.clone() };
    let key = layout.key.as_ref().and_then(Format::framing).or(is_event.then_some(&beside));
    let (mut key_fields, mut of_key) = (Vec::new(), Vec::new());
    if let Some(key) = key.filter(|key| key.schema.is_some()) {
        let lone_name = if let [only] = &body.primary_key[..] { only } else { "key" };
        of_key = columns_of(&latest_shape(registry, key)?, lone_name).map_err(|reason| unusable(key, &reason))?;
        key_fields = of_key.iter().map(|column| column.name.clone()).collect();
    }
    if is_event && body.primary_key.is_empty() {
        body.primary_key.clone_from(&key_fields);
    }
    let clashes =
        |column: &&Column| find_column(&columns, &column.name).is_ok_and(|at| columns[at].kind != column.kind);
    if let Some(Column { name, .. }) = of_key.iter().find(clashes).filter(|_| !is_event) {
        let problem = format!("it has a field `{name}`, and so has the key's, with another type");
        return Err(unusable(framing, &problem).with_help("declare the columns, with key_fields for those of the key"));
    }
    of_key.retain(|column| find_column(&columns, &column.name).is_err());
    if is_event || of_key.is_empty() && !body.primary_key.is_empty() {
        key_fields.clear();
    }
    let in_both = key_fields.iter().filter_map(|name| Some(columns[find_column(&columns, name).ok()?].name.clone()));
    layout.in_both = in_both.collect();
    columns.splice(..0, of_key);

    if let Some((name, _)) = body.columns.iter().find(|(name, _)| find_column(&columns, name).is_ok()) {
        return Err(unusable(framing, &format!("it has a field `{name}`, which the table declares too")));
    }
    if columns.len() + body.columns.len() > MAX_COLUMNS {
        let problem = format!("it has more fields than the {MAX_COLUMNS} columns that a table can have");
        return Err(unusable(framing, &problem).with_help("declare the columns that you need"));
    }
    // The file's other messages have other fields, and would be read as NULL.
    if let Format::Framed(Framing { schema: Some(id), message, .. }) = &mut layout.value {
        let schema = Schemas::default().get(registry, *id).map_err(Error::invalid)?;
        *message = schema.message_name(message.as_deref()).map(str::to_owned);
    }
    body.columns.splice(..0, columns.into_iter().map(|column| (column.name.clone(), Declared::Field(column))));
    Ok(key_fields)
}

/// Returns a table's encoding, after registering a schema for each part that needs one.
pub(super) async fn encoding(session: &Session, name: &str, def: &TableDef, is_view: bool) -> Result<Option<Encoding>> {
    let Some(mut encoding) = Encoding::of(def) else { return Ok(None) };
    let Layout { value, key, .. } = &mut encoding.reading.layout;
    let mut of_value = def.stored_columns();
    of_value.retain(|column| !def.reading.layout.is_only_in_key(column));
    let parts = [(Some(value), of_value, name.to_owned()), (key.as_mut(), encoding.key.clone(), format!("{name}_key"))];
    for (format, columns, record) in parts {
        match format {
            Some(Format::Framed(framing)) => {
                framing.schema = Some(schema(session, framing, &record, &columns, is_view).await?)
            }
            Some(Format::Debezium { .. }) => {
                return Err(Error::invalid(format!("`{name}` holds change events, which can only be read"))
                    .with_help("write to a table that has a PRIMARY KEY and another format"));
            }
            _ => {}
        }
    }
    Ok(Some(encoding))
}

/// Picks the table's schema or the subject's latest if it has a field for each column, or else derives one from them.
async fn schema(
    session: &Session,
    framing: &Framing,
    name: &str,
    columns: &[Column],
    is_view: bool,
) -> Result<SchemaId> {
    let (registry, subject) = (&session.catalog.registry, &framing.subject);
    let live: Vec<_> =
        registry.subjects.get(subject).iter().flat_map(|it| it.live()).map(|version| version.id).collect();
    for id in framing.schema.iter().filter(|own| live.contains(own)).chain(live.last()).filter(|_| !is_view) {
        let has_each = match shape(registry, framing, *id)? {
            Shape::Row(fields) => {
                columns.iter().all(|it| fields.iter().any(|(own, _)| fold_case(own) == fold_case(&it.name)))
            }
            _ => columns.len() == 1 || framing.kind == SchemaKind::Json,
        };
        if has_each {
            return Ok(*id);
        }
    }
    let text = generate_schema(framing.kind, framing.message.as_deref().unwrap_or(name), columns)
        .map_err(|reason| Error::invalid(reason).with_help("give the column another name or type"))?;
    let other_subject = format!("register a schema that has them, or run `logmill schema delete {subject}`");
    // Fields are numbered by position, which could give an old number a new meaning that no rule would notice.
    if framing.kind == SchemaKind::Protobuf && !live.is_empty() {
        let known = Candidate::new(registry, &Offer::new(framing.kind, text))?.find(registry, subject, false);
        let lacks = |_| unusable(framing, "it does not have these columns").with_help(other_subject);
        return known.map(|version| version.id).map_err(lacks);
    }
    let registered = session.broker.register_schema(subject, framing.kind, text).await;
    registered.map_err(|error| error.context("no schema can be registered for its columns"))
}

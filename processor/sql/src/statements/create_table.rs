//! Runs CREATE TABLE.

use logmill_catalog::{Change, Table};
use logmill_formats::{ColumnType, DateOrder, EpochUnit, Format, Layout};
use logmill_types::access::{Action, Resource};
use logmill_types::time::Millis;
use logmill_types::units::{excerpt, parse_duration};
use logmill_types::{Error, Result};

use super::derived::{computed_texts, resolve_columns};
use super::{layout, schemas, set_options};
use crate::session::Session;
use crate::syntax::{CreateTable, Options, TableBody};
use crate::table::{EventTime, Reading, RecordDecoder, TableDef, TableKey, find_column};

pub(super) const DEFAULT_MAX_FUTURE: Millis = 15 * 60_000;

const OPTIONS: [&str; 8] =
    ["partitions", "topic", "timezone", "epoch_unit", "date_order", "decimal_separator", "idle_timeout", "max_future"];

/// The options that ALTER TABLE can set, beside the topic's settings.
pub(super) const ALTERABLE: [&str; 5] = ["partitions", "idle_timeout", "comment", "owner", "labels"];

pub(super) fn partitions(options: &Options) -> Result<Option<u32>> {
    options.parsed("partitions", |text| {
        text.parse().map_err(|_| Error::invalid(format!("`{}` is not a number of partitions", excerpt(text))))
    })
}

/// Returns the change that creates the table, with its topic's settings and its annotations.
pub(super) fn change(session: &Session, create: &CreateTable) -> Result<Change> {
    let (table, options) = (table(session, create)?, &create.options);
    let settings = set_options::alter_topic(session, &table.topic, &options.without(|name| name == "partitions"))?;
    let own = set_options::annotate(session, &table.name, None, options)?;
    let mut changes = vec![Change::CreateTable { table, partitions: partitions(options)? }];
    changes.extend(settings.into_iter().chain(own));
    for (column, comment) in &create.body.comments {
        changes.extend(set_options::comment(session, &create.name, column, comment)?);
    }
    Ok(Change::All(changes))
}

pub(super) fn table(session: &Session, CreateTable { name, body, options, .. }: &CreateTable) -> Result<Table> {
    let known = [&OPTIONS[..], &set_options::ANNOTATIONS, &layout::VIEW_OPTIONS, &layout::TABLE_OPTIONS].concat();
    options.without(set_options::is_topic_setting).allow_only(&known)?;
    let mut body = body.clone();
    let existing = || session.catalog.topic_in_any_case(name).map(|topic| topic.name.as_str());
    let topic = options.text("topic").or_else(existing).unwrap_or(name).to_owned();
    let mut layout = layout::formats(options, &topic, &session.catalog.registry)?;
    // The table's columns, and errors about them, would reveal a schema's contents, so check the permission.
    let is_event = matches!(layout.value, Format::Debezium { .. }) && layout.value.framing().is_some();
    let framings = layout.key.iter().chain([&layout.value]).filter_map(Format::framing);
    for subject in framings.map(|framing| framing.subject.clone()).chain(is_event.then(|| format!("{topic}-key"))) {
        if session.catalog.registry.latest(&subject).is_some() {
            session.broker.require(Action::Read, Resource::Schema, &subject)?;
        }
    }
    let of_key = schemas::take_columns(&mut body, &mut layout, &topic, &session.catalog.registry)?;
    let key_fields: Vec<_> = options
        .text("key_fields")
        .map_or_else(|| of_key.iter().map(String::as_str).collect(), |it| it.split(',').collect());
    let mut def = definition(session, body, layout, options)?;
    let (stored, primary_key) = (def.stored_columns(), def.key.as_ref().map_or(&[][..], |key| &key.columns));
    def.reading.layout.key_fields =
        layout::key_fields(&key_fields, &stored, primary_key).map_err(|error| error.context("the key's fields"))?;
    layout::complete(&mut def.reading.layout, &stored, primary_key)?;
    def.owns_topic = session.is_in_transaction && session.catalog.topic(&topic).is_err();
    Ok(Table { name: name.to_owned(), topic, is_view: false, definition: def.encode(), indexes: Vec::new() })
}

/// Parses the `idle_timeout` option. `None` means `'never'`, which is the default.
pub(super) fn idle_timeout(options: &Options) -> Result<Option<Millis>> {
    let timeout = |text: &str| {
        (!text.is_empty() && !text.eq_ignore_ascii_case("never")).then(|| parse_duration(text)).transpose()
    };
    Ok(options.parsed("idle_timeout", timeout)?.flatten())
}

fn definition(
    session: &Session,
    TableBody { columns, primary_key, watermark, .. }: TableBody,
    layout: Layout,
    options: &Options,
) -> Result<TableDef> {
    if columns.is_empty() {
        return Err(Error::invalid("it has no columns").with_help("declare them, or have `logmill infer` propose them"));
    }
    let computed = computed_texts(&columns).collect();
    let (columns, derived) = resolve_columns(session, columns)?;
    let reading = Reading {
        derived,
        field_names: None,
        follows_events: false,
        layout,
        date_order: options.choice("date_order", &DateOrder::NAMED)?,
        decimal_separator: options.choice("decimal_separator", &[(".", b'.'), (",", b',')])?,
        timezone: options.text("timezone").map(str::to_owned),
        epoch_unit: options.choice("epoch_unit", &EpochUnit::ALL.map(|unit| (unit.name(), unit)))?,
    };
    RecordDecoder::new(&reading, columns.clone())?;

    let mut key_columns = Vec::new();
    for name in &primary_key {
        let column = &columns[find_column(&columns, name).map_err(|error| error.context("PRIMARY KEY"))?];
        if key_columns.contains(column) {
            return Err(Error::invalid(format!("`{name}` is in the primary key twice")));
        }
        if reading.derivation(column).is_some() {
            return Err(Error::invalid(format!(
                "`{name}` cannot be in the primary key, since a record that deletes a row would not have it"
            ))
            .with_help("use fields of the record's value"));
        }
        if column.kind.contains(|kind| matches!(kind, ColumnType::Json | ColumnType::Interval)) {
            return Err(Error::invalid(format!(
                "`{name}` cannot be in the primary key, since one {} can be written in several ways",
                column.kind
            )));
        }
        key_columns.push(column.clone());
    }
    let key = (!key_columns.is_empty()).then(|| TableKey {
        selected_as: key_columns.iter().map(|column| Some(column.name.clone())).collect(),
        columns: key_columns,
        from_record: false,
        rows_change: true,
    });

    let Some((name, delay)) = watermark else {
        return match ["idle_timeout", "max_future"].into_iter().find(|option| options.text(option).is_some()) {
            Some(option) => Err(Error::invalid(format!("option `{option}` has no effect without a watermark"))
                .with_help("add WATERMARK FOR a column, or leave the option out")),
            None => Ok(TableDef { columns, key, event_time: None, reading, computed, ..TableDef::default() }),
        };
    };
    let column = &columns[find_column(&columns, &name).map_err(|error| error.context("WATERMARK"))?];
    if !matches!(column.kind, ColumnType::Timestamp { .. }) {
        return Err(Error::invalid(format!("a watermark needs a TIMESTAMP, and `{name}` is {}", column.kind))
            .with_help("declare the column as TIMESTAMP. It can be read from text, or from a number since 1970"));
    }
    let idle_timeout = idle_timeout(options)?;
    let max_future = options.parsed("max_future", parse_duration)?.unwrap_or(DEFAULT_MAX_FUTURE);
    let event_time = EventTime { column: column.name.clone(), delay, idle_timeout, max_future, from_view: false };
    Ok(TableDef { columns, key, event_time: Some(event_time), reading, computed, ..TableDef::default() })
}

//! Runs SHOW CREATE, which gives the statements that would make a table, a view, a job or a sink as it is now.

use logmill_catalog::{Annotation, Index, Table};
use logmill_formats::{Column, ColumnType, DateOrder, DecimalHandling, Format};
use logmill_types::access::{Action, Resource};
use logmill_types::admin::SqlReply;
use logmill_types::jobs::EngineKind;
use logmill_types::units::format_duration;
use logmill_types::{Error, Result};

use super::create_table::DEFAULT_MAX_FUTURE;
use super::text_rows;
use crate::plan::explain::{self, list};
use crate::session::Session;
use crate::syntax::{Definition, Kind, Options, quote_name, quote_text};
use crate::table::{Derivation, Metadata, TableDef};

fn type_text(kind: &ColumnType) -> String {
    match kind {
        ColumnType::Array(item) => format!("ARRAY<{}>", type_text(item)),
        ColumnType::Map(key, value) => format!("MAP<{key}, {}>", type_text(value)),
        ColumnType::Row(fields) => format!("ROW<{}>", list(fields.iter().map(field_text))),
        plain => plain.to_string(),
    }
}

fn field_text(Column { name, kind, required }: &Column) -> String {
    format!("{} {}{}", quote_name(name), type_text(kind), if *required { " NOT NULL" } else { "" })
}

pub(super) fn column_text(def: &TableDef, column: &Column) -> Result<String> {
    let name = quote_name(&column.name);
    Ok(match (def.computed.get(&column.name), def.reading.derivation(column)) {
        (Some(written), _) => format!("{name} AS {written}"),
        // The first release did not keep the text of a computed column.
        (_, Some(Derivation::Computed { expr, over })) => format!("{name} AS {}", explain::show(expr, over)?),
        (_, Some(Derivation::Metadata(metadata))) => {
            let from = Metadata::NAMED.iter().find(|(_, it)| it == metadata).map_or("", |(name, _)| name);
            format!("{} METADATA FROM '{from}'", field_text(column))
        }
        (_, None) => field_text(column),
    })
}

/// Returns the table's PRIMARY KEY and WATERMARK clauses.
pub(super) fn constraints(def: &TableDef) -> Vec<String> {
    let key =
        def.key.iter().map(|key| format!("PRIMARY KEY ({})", list(key.columns.iter().map(|it| quote_name(&it.name)))));
    let watermark = def.event_time.iter().map(|time| {
        let (column, units) = (quote_name(&time.column), [("HOUR", 3_600_000), ("MINUTE", 60_000), ("SECOND", 1000)]);
        let delay = match units.into_iter().find(|(_, length)| time.delay % length == 0) {
            _ if time.delay == 0 => String::new(),
            Some((unit, length)) => format!(" - INTERVAL '{}' {unit}", time.delay / length),
            None => format!(" - INTERVAL '{}.{:03}' SECOND", time.delay / 1000, time.delay % 1000),
        };
        format!("WATERMARK FOR {column} AS {column}{delay}")
    });
    key.chain(watermark).collect()
}

/// Returns the options that say how the table reads its topic, without those that have their default.
pub(super) fn reading_options(def: &TableDef, topic: &str) -> Options {
    let (reading, layout, mut options) = (&def.reading, &def.reading.layout, Options::default());
    let mut set = |name: &str, value: Option<String>| options.set(name, &value.unwrap_or_default());
    set("format", (layout.value != Format::Json).then(|| layout.value.name().to_owned()));
    set("key_format", layout.key.as_ref().map(|key| key.name().to_owned()));
    set("key_fields", Some(layout.key_fields.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ")));
    for (format, option, part) in
        [(Some(&layout.value), "subject", "value"), (layout.key.as_ref(), "key_subject", "key")]
    {
        let subject = format.and_then(Format::framing).map(|framing| framing.subject.clone());
        set(option, subject.filter(|subject| *subject != format!("{topic}-{part}")));
        if let Some(Format::Csv { delimiter, .. }) = format
            && *delimiter != b','
        {
            set("delimiter", Some(if *delimiter == b'\t' { "tab".to_owned() } else { char::from(*delimiter).into() }));
        }
    }
    set("message", layout.value.framing().and_then(|framing| framing.message.clone()));
    if let Format::Debezium { decimals, source, .. } = &layout.value {
        let handling = |it| if it == DecimalHandling::String { "string" } else { "precise" };
        set("decimal_handling", decimals.map(|it| handling(it).to_owned()));
        set(
            "source_scales",
            source.as_ref().map(|it| list(it.scales.iter().map(|(name, scale)| format!("{name}={scale}")))),
        );
        set(
            "source_units",
            source.as_ref().map(|it| list(it.units.iter().map(|(name, unit)| format!("{name}={}", unit.name())))),
        );
    }
    set("timezone", reading.timezone.clone());
    set("epoch_unit", reading.epoch_unit.map(|unit| unit.name().to_owned()));
    let order = DateOrder::NAMED.into_iter().find(|(_, order)| Some(*order) == reading.date_order);
    set("date_order", order.map(|(name, _)| name.to_owned()));
    set("decimal_separator", reading.decimal_separator.map(|byte| char::from(byte).into()));
    let max_future = def.event_time.as_ref().map(|time| time.max_future).filter(|it| *it != DEFAULT_MAX_FUTURE);
    set("max_future", max_future.map(format_duration));
    options
}

/// Returns the settings that a table's or a view's topic has been given, if the user may see them.
pub(super) fn own_settings(session: &Session, table: &Table) -> Options {
    let may_show = session.broker.may(Action::DescribeConfigs, Resource::Topic, &table.topic);
    let config = session.catalog.topic(&table.topic).into_iter().filter(|_| may_show).flat_map(|it| it.config.clone());
    config.filter(|(name, value)| !table.is_view || (&name[..], &value[..]) != ("cleanup.policy", "compact")).collect()
}

fn create_table(session: &Session, name: &str) -> Result<String> {
    let table = session.table(name)?;
    let (def, topic) = (&table.def, &table.entry.topic);
    let mut lines = def.columns.iter().map(|column| column_text(def, column)).collect::<Result<Vec<_>>>()?;
    lines.extend(constraints(def));
    let mut options = reading_options(def, topic);
    options.set("topic", if topic == name { "" } else { topic });
    let timeout = def.event_time.as_ref().and_then(|time| time.idle_timeout);
    options.set("idle_timeout", &timeout.map(format_duration).unwrap_or_default());
    if let Ok(topic) = session.catalog.topic(topic) {
        options.set("partitions", &topic.partition_count().to_string());
    }
    own_settings(session, &table.entry).iter().for_each(|(setting, value)| options.set(setting, value));
    let options = if options.is_empty() { String::new() } else { format!(" WITH {options}") };
    Ok(format!("CREATE TABLE {} (\n  {}\n){options}", quote_name(name), lines.join(",\n  ")))
}

fn annotating(kind: Kind, name: &str, column: Option<&str>, annotation: &Annotation) -> impl Iterator<Item = String> {
    let (phrase, name, mut options) = (kind.phrase(), quote_name(name), Options::default());
    options.set("owner", &annotation.owner);
    options.set("labels", &list(&annotation.labels));
    let (commented, altered) = match column.map(quote_name) {
        Some(column) => (format!("COLUMN {name}.{column}"), format!("{phrase} {name} ALTER COLUMN {column}")),
        None => (format!("{phrase} {name}"), format!("{phrase} {name}")),
    };
    let comment = format!("COMMENT ON {commented} IS {}", quote_text(&annotation.comment));
    let all =
        [(annotation.comment.is_empty(), comment), (options.is_empty(), format!("ALTER {altered} SET {options}"))];
    all.into_iter().filter_map(|(is_empty, statement)| (!is_empty).then_some(statement))
}

fn job_statement(session: &Session, name: &str) -> Result<String> {
    let job = session.job(name)?;
    if !matches!(job.program.engine, EngineKind::Sql | EngineKind::Sink) {
        return Err(Error::invalid(format!("`{name}` is a processor, which no statement has created"))
            .with_help(format!("see `logmill job show {name}`")));
    }
    let source =
        session.engine.sinks.as_deref().filter(|_| job.is_sink()).map_or(job.program.source.clone(), |sinks| {
            logmill_engine::migration::Migrator::redact(sinks, &job.program.source)
        });
    Ok(Definition { name: job.name.clone(), ..Definition::parse(&source)? }.statement(false))
}

pub(super) fn run(session: &Session, asked: Kind, name: &str) -> Result<SqlReply> {
    let catalog = &session.catalog;
    if matches!(asked, Kind::Job | Kind::Sink) {
        return Ok(text_rows(["statement"], [[job_statement(session, name)?]]));
    }
    let (kind, name, mut statements) = if let Some(view) = catalog.view(name) {
        session.broker.require(Action::Describe, Resource::Topic, &view.name)?;
        (Kind::View, view.name.clone(), vec![view.source.clone()])
    } else {
        let table = session.table(name)?.entry;
        let (kind, first) = match table.is_view {
            true => (Kind::MaterializedView, job_statement(session, name)?),
            false => (Kind::Table, create_table(session, &table.name)?),
        };
        let (name, mut statements) = (quote_name(&table.name), vec![first]);
        let settings = own_settings(session, &table).without(|_| !table.is_view);
        statements.extend((!settings.is_empty()).then(|| format!("ALTER MATERIALIZED VIEW {name} SET {settings}")));
        statements.extend(table.indexes.iter().map(|Index { name: index, columns }| {
            format!("CREATE INDEX {} ON {name} ({})", quote_name(index), list(columns.iter().map(|it| quote_name(it))))
        }));
        (kind, table.name.clone(), statements)
    };
    if let Some(all) = catalog.annotations.get(&logmill_types::names::fold_case(&name)) {
        statements.extend(annotating(kind, &name, None, &all.own));
        statements.extend(all.columns.iter().flat_map(|(column, it)| annotating(kind, &name, Some(column), it)));
    }
    Ok(text_rows(["statement"], statements.into_iter().map(|statement| [statement])))
}

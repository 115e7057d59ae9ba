//! Parses the options that say how rows are encoded in records.

use logmill_formats::{Column, ColumnType, DecimalHandling, EpochUnit, Format, Framing, Layout, SourceTypes};
use logmill_types::registry::{Registry, SchemaKind};
use logmill_types::units::excerpt;
use logmill_types::{Error, Result};

use crate::syntax::Options;
use crate::table::find_column;

/// The layout options that views accept as well as tables.
pub(super) const VIEW_OPTIONS: [&str; 3] = ["format", "key_format", "delimiter"];
pub(super) const TABLE_OPTIONS: [&str; 7] =
    ["key_fields", "subject", "key_subject", "message", "decimal_handling", "source_scales", "source_units"];

fn delimiter(text: &str) -> Result<u8> {
    let wrong = || Error::invalid(format!("it cannot be '{}'", excerpt(text))).with_help("use ',', ';', '|' or 'tab'");
    logmill_text::csv::delimiter_named(text).ok_or_else(wrong)
}

/// Reads an option such as `'price=2, rate=4'`.
fn by_column<T>(options: &Options, name: &str, example: &str, read: fn(&str) -> Option<T>) -> Result<Vec<(String, T)>> {
    let item = |item: &str| {
        let pair =
            item.rsplit_once('=').and_then(|(column, value)| Some((column.trim().to_owned(), read(value.trim())?)));
        pair.ok_or_else(|| {
            Error::invalid(format!("`{}` cannot be read", excerpt(item))).with_help(format!("write it as '{example}'"))
        })
    };
    Ok(options.parsed(name, |text| text.split(',').map(item).collect())?.unwrap_or_default())
}

fn source_types(options: &Options) -> Result<SourceTypes> {
    let scale = |text: &str| text.parse().ok().filter(|scale| (-38..=38).contains(scale));
    let unit = |text: &str| EpochUnit::ALL.into_iter().find(|unit| unit.name() == text);
    Ok(SourceTypes {
        scales: by_column(options, "source_scales", "price=2, rate=4", scale)?,
        units: by_column(options, "source_units", "founded=ms, opens=us", unit)?,
    })
}

/// Whether a column, or a field nested in one, has this name and holds values of a type that `fits`.
fn has_field(columns: &[Column], name: &str, fits: fn(&ColumnType) -> bool) -> bool {
    columns.iter().any(|column| {
        let mut kind = &column.kind;
        while let ColumnType::Array(item) = kind {
            kind = item;
        }
        match kind {
            ColumnType::Row(fields) => has_field(fields, name, fits),
            kind => fits(kind) && column.name.eq_ignore_ascii_case(name),
        }
    })
}

fn check_source_types(source: &SourceTypes, columns: &[Column]) -> Result<()> {
    let is_time = |kind: &ColumnType| matches!(kind, ColumnType::Time | ColumnType::Timestamp { .. });
    if let Some((name, _)) = source.scales.iter().find(|(name, _)| !has_field(columns, name, ColumnType::is_number)) {
        return Err(Error::invalid(format!("option `source_scales` names `{name}`, which is no column of numbers")));
    }
    if let Some((name, _)) = source.units.iter().find(|(name, _)| !has_field(columns, name, is_time)) {
        return Err(Error::invalid(format!("option `source_units` names `{name}`, which is no TIME or TIMESTAMP")));
    }
    Ok(())
}

/// Parses the format of one part of a record. `part` is "key" or "value".
fn format(options: &Options, part: &str, topic: &str, registry: &Registry) -> Result<Option<Format>> {
    let option = |name: &str| if part == "key" { format!("key_{name}") } else { name.to_owned() };
    let framing = |kind| {
        let subject = options.text(&option("subject")).map_or_else(|| format!("{topic}-{part}"), str::to_owned);
        let schema = registry.latest(&subject).map(|version| version.id);
        if let Some(other) = schema.and_then(|id| registry.schemas.get(&id)).filter(|stored| stored.kind != kind) {
            return Err(Error::invalid(format!("subject `{subject}` has a schema of type {}", other.kind))
                .with_help(format!("write {} = '{}'", option("format"), Format::name_for(other.kind))));
        }
        Ok(Framing { kind, subject, message: options.text(&option("message")).map(str::to_owned), schema })
    };
    let debezium = |avro| {
        let choices = [("precise", DecimalHandling::Precise), ("string", DecimalHandling::String)];
        let decimals = options.choice("decimal_handling", &choices)?;
        let source = Some(source_types(options)?);
        Ok::<_, Error>(Format::Debezium { avro, decimals, primary_key: Vec::new(), source, reads_before: false })
    };
    let names = Format::NAMES.into_iter().filter(|name| part == "value" || !name.starts_with("debezium"));
    let Some(name) = options.choice(&option("format"), &names.map(|name| (name, name)).collect::<Vec<_>>())? else {
        return Ok(None);
    };
    Ok(Some(match name {
        "csv" => Format::Csv { delimiter: options.parsed("delimiter", delimiter)?.unwrap_or(b','), fields: Vec::new() },
        "avro-confluent" => Format::Framed(framing(SchemaKind::Avro)?),
        "protobuf" => Format::Framed(framing(SchemaKind::Protobuf)?),
        "json-confluent" => Format::Framed(framing(SchemaKind::Json)?),
        "debezium-json" => debezium(None)?,
        "debezium-avro-confluent" => debezium(Some(framing(SchemaKind::Avro)?))?,
        _ => Format::Json,
    }))
}

/// Parses the key and value formats. `complete` adds their columns later.
pub(super) fn formats(options: &Options, topic: &str, registry: &Registry) -> Result<Layout> {
    let value = format(options, "value", topic, registry)?.unwrap_or_default();
    let key = format(options, "key", topic, registry)?;
    let needs_scales =
        matches!(value, Format::Debezium { avro: None, decimals: None | Some(DecimalHandling::Precise), .. });
    let uses = [
        ("delimiter", key.iter().chain([&value]).any(|format| matches!(format, Format::Csv { .. }))),
        ("subject", value.framing().is_some()),
        ("key_subject", key.as_ref().is_some_and(|key| key.framing().is_some())),
        ("message", value.framing().is_some_and(|framing| framing.kind == SchemaKind::Protobuf)),
        ("decimal_handling", matches!(value, Format::Debezium { avro: None, .. })),
        ("source_scales", needs_scales),
        ("source_units", matches!(value, Format::Debezium { avro: None, .. })),
        ("key_fields", !matches!(value, Format::Debezium { .. })),
    ];
    match uses.into_iter().find(|(option, is_used)| !is_used && options.text(option).is_some()) {
        Some((option, _)) => {
            Err(Error::invalid(format!("option `{option}` has no effect with format = '{}'", value.name()))
                .with_help("name the format that it belongs to, or leave it out"))
        }
        None => Ok(Layout { value, key, ..Layout::default() }),
    }
}

pub(super) fn key_fields(names: &[&str], stored: &[Column], primary_key: &[Column]) -> Result<Vec<Column>> {
    let mut positions = names.iter().map(|name| find_column(stored, name.trim())).collect::<Result<Vec<_>>>()?;
    positions.dedup();
    let fields: Vec<_> = positions.into_iter().map(|at| stored[at].clone()).collect();
    let is_primary = fields.len() == primary_key.len() && primary_key.iter().all(|column| fields.contains(column));
    if fields.is_empty() || primary_key.is_empty() {
        return Ok(fields);
    }
    let differs = || Error::invalid("they are not the columns of the primary key, by which a record deletes its row");
    is_primary.then(|| primary_key.to_vec()).ok_or_else(differs)
}

/// Adds to the formats the columns that the records hold.
pub(super) fn complete(layout: &mut Layout, stored: &[Column], primary_key: &[Column]) -> Result<()> {
    let names = |columns: &[Column]| columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>();
    let key = names(if primary_key.is_empty() { &layout.key_fields } else { primary_key });
    let of_value = stored.iter().filter(|column| !layout.is_only_in_key(column)).map(|it| it.name.clone()).collect();
    match &mut layout.value {
        Format::Csv { fields, .. } => *fields = of_value,
        Format::Debezium { .. } if primary_key.is_empty() => {
            return Err(Error::invalid("change events need a primary key, to say which row each one changes")
                .with_help("add PRIMARY KEY (…) NOT ENFORCED, with the key of the source's table"));
        }
        Format::Debezium { primary_key, source, .. } => {
            source.iter().try_for_each(|source| check_source_types(source, stored))?;
            primary_key.clone_from(&key);
        }
        _ => {}
    }
    match &mut layout.key {
        Some(_) if key.is_empty() => {
            Err(Error::invalid("option `key_format` has no effect, since no column is in the key")
                .with_help("give a table a PRIMARY KEY or key_fields, or leave the option out"))
        }
        Some(Format::Csv { fields, .. }) => {
            *fields = key;
            Ok(())
        }
        _ => Ok(()),
    }
}

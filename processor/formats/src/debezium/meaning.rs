//! The logical type of a change event's field, taken from the event's schema or else from the table's columns.

use logmill_text::EpochUnit::{self, Micros, Millis, Nanos};
use logmill_text::json::likeness;
use serde_json::Value;

use crate::{Column, ColumnType, SourceTypes};

#[derive(Clone)]
pub(super) enum Meaning {
    Plain,
    Double,
    Date,
    /// A time of day. Like `Local`, it has no unit unless a schema or the table gives one.
    Time(Option<EpochUnit>),
    Local(Option<EpochUnit>),
    /// A local timestamp as text. It ends in `Z` even though it is not UTC.
    IsoLocal,
    /// An instant as a number of milliseconds.
    Instant,
    /// An instant as text.
    Zoned,
    /// A duration as a number of microseconds.
    Duration,
    /// A string that holds a JSON text.
    Json,
    Decimal {
        scale: i32,
    },
    /// A number. If it arrives as a string, that is either its digits or a base64 decimal with this scale.
    Number {
        scale: Option<i32>,
    },
    Array(Box<Meaning>),
    Row(Vec<(String, Meaning)>),
}

fn stated<T: Copy>(all: &[(String, T)], name: &str) -> Option<T> {
    all.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| *value)
}

impl Meaning {
    /// Derives the meanings from the table's columns, for events without a schema.
    pub fn of_columns(columns: &[Column], source: Option<&SourceTypes>) -> Self {
        Self::Row(columns.iter().map(|it| (it.name.clone(), Self::of_type(&it.name, &it.kind, source))).collect())
    }

    fn of_type(name: &str, kind: &ColumnType, source: Option<&SourceTypes>) -> Self {
        let unit = source.and_then(|source| stated(&source.units, name));
        match kind {
            ColumnType::Date => Self::Date,
            ColumnType::Time => Self::Time(unit),
            ColumnType::Timestamp { .. } => Self::Local(unit),
            ColumnType::Array(item) => Self::Array(Self::of_type(name, item, source).into()),
            ColumnType::Row(fields) => Self::of_columns(fields, source),
            _ if let Some(scale) = source.and_then(|source| stated(&source.scales, name)) => Self::Decimal { scale },
            ColumnType::Decimal { scale, .. } if source.is_none() => Self::Number { scale: Some((*scale).into()) },
            other if other.is_number() => Self::Number { scale: None },
            _ => Self::Plain,
        }
    }

    /// Adds the meanings that a field has only when its column is of the matching type. A column of another type
    /// takes the field as it is written.
    pub fn for_columns(&self, columns: &[Column]) -> Self {
        Self::Row(columns.iter().map(|it| (it.name.clone(), self.of_field(&it.name).for_type(&it.kind))).collect())
    }

    fn for_type(&self, kind: &ColumnType) -> Self {
        match (self, kind) {
            (_, ColumnType::Interval) => Self::Duration,
            (Self::Plain | Self::Json, ColumnType::Json) => Self::Json,
            (Self::Plain, ColumnType::Timestamp { .. }) => Self::Zoned,
            (Self::Plain, ColumnType::Date) => Self::Date,
            (Self::Array(own), ColumnType::Array(item)) => Self::Array(own.for_type(item).into()),
            (Self::Plain, ColumnType::Array(item)) => Self::Array(self.for_type(item).into()),
            (_, ColumnType::Row(fields)) => self.for_columns(fields),
            (Self::Duration | Self::Json | Self::Zoned, _) if !matches!(kind, ColumnType::Timestamp { .. }) => {
                Self::Plain
            }
            _ => self.clone(),
        }
    }

    /// Derives the meaning of one field of a Kafka Connect schema, or of the whole schema for `None`.
    pub fn of_schema(text: &[u8], field: Option<&str>) -> Self {
        let schema: Value = serde_json::from_slice(text).unwrap_or_default();
        let named = |name| schema["fields"].as_array()?.iter().find(|it| it["field"] == name);
        field.map_or(Some(&schema), named).map_or(Self::Plain, Self::described_by)
    }

    fn described_by(schema: &Value) -> Self {
        let scale = schema["parameters"]["scale"].as_str().and_then(|scale| scale.parse().ok());
        match (schema["name"].as_str().unwrap_or_default(), schema["fields"].as_array()) {
            ("io.debezium.time.Date" | "io.debezium.time.IsoDate" | "org.apache.kafka.connect.data.Date", _) => {
                Self::Date
            }
            ("io.debezium.time.Time" | "org.apache.kafka.connect.data.Time", _) => Self::Time(Some(Millis)),
            ("io.debezium.time.ZonedTime" | "io.debezium.time.IsoTime", _) => Self::Time(None),
            ("io.debezium.time.IsoTimestamp", _) => Self::IsoLocal,
            ("io.debezium.time.ZonedTimestamp", _) => Self::Zoned,
            ("io.debezium.time.MicroDuration" | "io.debezium.time.Interval", _) => Self::Duration,
            ("io.debezium.data.Json", _) => Self::Json,
            ("io.debezium.time.MicroTime", _) => Self::Time(Some(Micros)),
            ("io.debezium.time.NanoTime", _) => Self::Time(Some(Nanos)),
            ("io.debezium.time.Timestamp", _) => Self::Local(Some(Millis)),
            ("io.debezium.time.MicroTimestamp", _) => Self::Local(Some(Micros)),
            ("io.debezium.time.NanoTimestamp", _) => Self::Local(Some(Nanos)),
            ("org.apache.kafka.connect.data.Timestamp", _) => Self::Instant,
            ("org.apache.kafka.connect.data.Decimal", _) => Self::Decimal { scale: scale.unwrap_or(0) },
            ("io.debezium.data.VariableScaleDecimal", _) => Self::Number { scale: None },
            (_, Some(fields)) => {
                let field =
                    |field: &Value| (field["field"].as_str().unwrap_or_default().to_owned(), Self::described_by(field));
                Self::Row(fields.iter().map(field).collect())
            }
            _ if schema["type"] == "double" || schema["type"] == "float" => Self::Double,
            _ if schema["type"] == "array" => Self::Array(Self::described_by(&schema["items"]).into()),
            _ => Self::Plain,
        }
    }

    /// Refines a column type inferred from raw values to the logical type that those values represent.
    pub fn refine(&self, kind: &ColumnType) -> ColumnType {
        match (self, kind) {
            (Self::Double, _) => ColumnType::Double,
            (Self::Date, _) => ColumnType::Date,
            (Self::Time(_), _) => ColumnType::Time,
            (Self::Local(unit), _) => ColumnType::Timestamp { digits: unit.unwrap_or(Micros).digits() },
            (Self::Instant, _) => ColumnType::Timestamp { digits: 3 },
            (Self::IsoLocal | Self::Zoned, _) => ColumnType::Timestamp { digits: 6 },
            (Self::Duration, _) => ColumnType::Interval,
            (Self::Json, _) => ColumnType::Json,
            (Self::Decimal { scale }, _) => ColumnType::Decimal { precision: 38, scale: (*scale).clamp(0, 38) as u8 },
            (Self::Number { .. }, _) => ColumnType::Decimal { precision: 38, scale: 20 },
            (Self::Array(item), ColumnType::Array(own)) => ColumnType::Array(item.refine(own).into()),
            (Self::Row(_), ColumnType::Row(fields)) => ColumnType::Row(self.refine_all(fields).into()),
            _ => kind.clone(),
        }
    }

    pub fn refine_all(&self, columns: &[Column]) -> Vec<Column> {
        columns
            .iter()
            .map(|column| Column::new(&column.name, self.of_field(&column.name).refine(&column.kind)))
            .collect()
    }

    pub fn of_field(&self, name: &str) -> &Self {
        let Self::Row(fields) = self else { return &Self::Plain };
        let nearest = fields
            .iter()
            .filter_map(|(own, meaning)| Some((likeness(own, name)?, meaning)))
            .max_by_key(|(near, _)| *near);
        nearest.map_or(&Self::Plain, |(_, meaning)| meaning)
    }
}

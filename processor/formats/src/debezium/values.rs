//! Kafka Connect's JSON has numbers for dates and base64 for decimals. Here they become what they stand for.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use logmill_schemas::{Datum, Fault};
use logmill_text::EpochUnit::{Micros, Millis, Nanos};
use logmill_text::json::{self, Kind, Member, Token, likeness};
use logmill_text::{EpochUnit, numbers, timestamps};
use serde_json::Value;

use crate::{Column, ColumnType, Conventions, DecimalHandling};

/// How what Debezium writes for a large value that an update left alone begins: as text, in base64, and in an array of
/// UUIDs or of numbers.
const PLACEHOLDERS: [&[u8]; 4] = [
    b"__debezium_unavailable_value",
    b"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    b"b68a35a7-17ad-35b3-af2a-ae46edb4545a",
    b"95,95,100,101,98,101,122,105,117,109,95,117,110,",
];

pub(super) fn is_placeholder(text: &[u8]) -> bool {
    if !text.starts_with(b"[") && !text.starts_with(b"{") {
        return PLACEHOLDERS.contains(&text);
    }
    let inside = text.iter().filter(|byte| !br#"[{\" "#.contains(byte));
    PLACEHOLDERS.iter().any(|known| inside.clone().take(known.len()).eq(*known))
}

pub(super) enum Meaning {
    Plain,
    Double,
    Date,
    /// These two lack their unit if no schema gives it.
    Time(Option<EpochUnit>),
    Local(Option<EpochUnit>),
    Instant,
    Decimal {
        scale: i32,
    },
    /// A string could be its digits, or the base64 of a decimal with this scale.
    Number {
        scale: Option<i32>,
    },
    Array(Box<Meaning>),
    Row(Vec<(String, Meaning)>),
}

impl Meaning {
    pub fn of_columns(columns: &[Column]) -> Self {
        Self::Row(columns.iter().map(|column| (column.name.clone(), Self::of_type(&column.kind))).collect())
    }

    fn of_type(kind: &ColumnType) -> Self {
        match kind {
            ColumnType::Date => Self::Date,
            ColumnType::Time => Self::Time(None),
            ColumnType::Timestamp { .. } => Self::Local(None),
            ColumnType::Decimal { scale, .. } => Self::Number { scale: Some((*scale).into()) },
            ColumnType::Array(item) => Self::Array(Self::of_type(item).into()),
            ColumnType::Row(fields) => Self::of_columns(fields),
            other if other.is_number() => Self::Number { scale: None },
            _ => Self::Plain,
        }
    }

    /// Of one field of the schema, or else of the whole.
    pub fn of_schema(text: &[u8], field: Option<&str>) -> Self {
        let schema: Value = serde_json::from_slice(text).unwrap_or_default();
        let named = |name| schema["fields"].as_array()?.iter().find(|it| it["field"] == name);
        field.map_or(Some(&schema), named).map_or(Self::Plain, Self::described_by)
    }

    fn described_by(schema: &Value) -> Self {
        let scale = schema["parameters"]["scale"].as_str().and_then(|scale| scale.parse().ok());
        match (schema["name"].as_str().unwrap_or_default(), schema["fields"].as_array()) {
            ("io.debezium.time.Date" | "org.apache.kafka.connect.data.Date", _) => Self::Date,
            ("io.debezium.time.Time" | "org.apache.kafka.connect.data.Time", _) => Self::Time(Some(Millis)),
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

    /// Gives a column that was inferred from such values the type of what they stand for.
    pub fn refine(&self, kind: &ColumnType) -> ColumnType {
        match (self, kind) {
            (Self::Double, _) => ColumnType::Double,
            (Self::Date, _) => ColumnType::Date,
            (Self::Time(_), _) => ColumnType::Time,
            (Self::Local(unit), _) => ColumnType::Timestamp { digits: unit.unwrap_or(Micros).digits() },
            (Self::Instant, _) => ColumnType::Timestamp { digits: 3 },
            (Self::Decimal { scale }, _) => ColumnType::Decimal { precision: 38, scale: (*scale).clamp(0, 38) as u8 },
            (Self::Number { .. }, _) => ColumnType::Decimal { precision: 38, scale: 10 },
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

    fn of_field(&self, name: &str) -> &Self {
        let Self::Row(fields) = self else { return &Self::Plain };
        let nearest = fields
            .iter()
            .filter_map(|(own, meaning)| Some((likeness(own, name)?, meaning)))
            .max_by_key(|(near, _)| *near);
        nearest.map_or(&Self::Plain, |(_, meaning)| meaning)
    }
}

pub(super) struct Reading {
    pub conventions: Conventions,
    pub decimals: Option<DecimalHandling>,
}

fn base64(token: &Token<'_>) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(&*token.to_str().filter(|text| token.is_string() && !text.is_empty())?).ok()
}

fn decimal(bytes: &[u8], scale: i32) -> Datum<'static> {
    let unscaled = numbers::from_signed_bytes(bytes);
    unscaled.map_or(Datum::Invalid("has more than 38 digits"), |unscaled| Datum::Decimal { unscaled, scale })
}

/// From `{"scale":2,"value":"MDk="}`.
fn variable_decimal(token: &Token<'_>) -> Option<Datum<'static>> {
    let members = json::members(token.text, true)?;
    Some(decimal(&base64(&json::find(&members, "value")?)?, json::find(&members, "scale")?.to_str()?.parse().ok()?))
}

impl Reading {
    pub fn write_row<'a>(
        &self,
        members: &[Member<'_>],
        names: impl Iterator<Item = &'a str>,
        meaning: &Meaning,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        out.push(b'{');
        for (at, (name, value)) in names.filter_map(|name| Some((name, json::find_field(members, name)?))).enumerate() {
            out.extend((at > 0).then_some(b','));
            json::write_string(out, name);
            out.push(b':');
            self.write(&value, meaning.of_field(name), out).map_err(|fault| fault.in_field(name))?;
        }
        out.push(b'}');
        Ok(())
    }

    pub fn write(&self, token: &Token<'_>, meaning: &Meaning, out: &mut Vec<u8>) -> Result<(), Fault> {
        let members = |of_object| json::members(token.text, of_object).filter(|_| token.kind == Kind::Nested);
        match meaning {
            _ if is_placeholder(token.text) => {
                return Err(Fault::new(
                    "is left out by the source: read it from a view of the table, or give the source REPLICA IDENTITY FULL",
                ));
            }
            Meaning::Row(fields) if let Some(members) = members(true) => {
                self.write_row(&members, fields.iter().map(|(name, _)| name.as_str()), meaning, out)?;
            }
            Meaning::Array(item) if let Some(items) = members(false) => {
                out.push(b'[');
                for ((_, value), number) in items.iter().zip(1..) {
                    out.extend((number > 1).then_some(b','));
                    self.write(value, item, out).map_err(|fault| fault.in_item(number))?;
                }
                out.push(b']');
            }
            _ => match self.datum(token, meaning).map_err(|problem| Fault::of(token, problem))? {
                Some(datum) => datum.write_json(out)?,
                None => token.write(out),
            },
        }
        Ok(())
    }

    /// `None` if it reads as it is written.
    fn datum(&self, token: &Token<'_>, meaning: &Meaning) -> Result<Option<Datum<'static>>, String> {
        let count = token.to_str().filter(|_| token.kind == Kind::Plain).and_then(|text| text.parse::<i64>().ok());
        Ok(match (meaning, count) {
            (Meaning::Date, Some(days)) => Some(Datum::Date(days)),
            (Meaning::Time(unit), Some(count)) => {
                // Debezium counts microseconds unless the source has fewer digits, and a day has no more milliseconds.
                let is_micros = count == 0 || (86_400_001..86_400_000_000).contains(&count);
                let unit = unit
                    .or(self.conventions.epoch_unit.filter(|unit| *unit != Millis || !is_micros))
                    .or(is_micros.then_some(Micros));
                Some(Datum::time(
                    count,
                    unit.ok_or("does not say its unit: set the table's epoch_unit to 'ms' or 'us'")?.nanos(),
                ))
            }
            (Meaning::Local(Some(unit)), Some(count)) => Some(Datum::Local(unit.instant(count))),
            // It would be taken for seconds, which Debezium never writes.
            (Meaning::Local(None), Some(0..10_000_000_000)) if self.conventions.epoch_unit.is_none() => {
                return Err("does not say its unit: set the table's epoch_unit to 'ms' or 'us'".to_owned());
            }
            (Meaning::Local(None), Some(_)) => {
                Some(Datum::Local(timestamps::parse_instant(token.text, &self.conventions)?))
            }
            (Meaning::Instant, Some(count)) => Some(Datum::Instant(Millis.instant(count))),
            (Meaning::Decimal { scale }, _) => base64(token).map(|bytes| decimal(&bytes, *scale)),
            // It is also valid base64.
            (Meaning::Number { scale: None }, _) if token.text == b"Infinity" => None,
            (Meaning::Number { .. }, _) if token.kind == Kind::Nested => variable_decimal(token),
            (Meaning::Number { scale }, _) if let Some(bytes) = base64(token) => match (self.decimals, scale) {
                (Some(DecimalHandling::String), _) => None,
                (Some(DecimalHandling::Precise), Some(scale)) => Some(decimal(&bytes, *scale)),
                (Some(DecimalHandling::Precise), None) => {
                    return Err(
                        "is a decimal in base64: declare its column as DECIMAL, with the source's scale".to_owned()
                    );
                }
                (None, _) => {
                    return Err(
                        "may be a decimal in base64: set the table's decimal_handling to 'precise' or 'string', \
                        as the connector's decimal.handling.mode is"
                            .to_owned(),
                    );
                }
            },
            _ => None,
        })
    }
}

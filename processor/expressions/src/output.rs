//! Values as text and as JSON, in the forms that PostgreSQL writes.

use std::borrow::Cow;

use chrono::Datelike;
use logmill_text::intervals::clock_text;
use logmill_text::json::write_string;

use crate::Value;
use crate::calendar::{DAY, civil, counted_year};
use crate::error::Result;
use crate::float_text::float_text;

pub(crate) fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

/// Formats the date, then `rest`, and then ` BC` if the year is before 1.
fn dated(nanos: i128, rest: &str) -> Result<String> {
    let date = civil(nanos)?;
    let (year, era) = (counted_year(date.year()).abs(), if date.year() <= 0 { " BC" } else { "" });
    Ok(format!("{year:04}-{:02}-{:02}{rest}{era}", date.month(), date.day()))
}

pub(crate) fn timestamp_text(nanos: i128, separator: char, zone: &str) -> Result<String> {
    dated(nanos, &format!("{separator}{}{zone}", clock_text(nanos.rem_euclid(DAY) as u64)))
}

fn array_item(item: &Value<'_>) -> Result<String> {
    let text = item.to_text()?;
    let is_special = |it: char| "{},\"\\".contains(it) || matches!(it, ' ' | '\t'..='\r');
    Ok(match item {
        Value::Null => "NULL".to_owned(),
        Value::Array(_) => text.into_owned(),
        _ if text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(is_special) => {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
        }
        _ => text.into_owned(),
    })
}

fn row_field(field: &Value<'_>) -> Result<String> {
    let text = field.to_text()?;
    let is_special = |it: char| "(),\"\\".contains(it) || matches!(it, ' ' | '\t'..='\r');
    Ok(match !field.is_null() && text.is_empty() || text.contains(is_special) {
        true => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\"\"")),
        false => text.into_owned(),
    })
}

pub(crate) fn json_string(text: &str) -> String {
    let mut json = Vec::new();
    write_string(&mut json, text);
    String::from_utf8_lossy(&json).into_owned()
}

pub(crate) fn json_member(name: &str, value: &Value<'_>) -> Result<String> {
    Ok(format!("{}:{}", json_string(name), value.to_json()?))
}

pub(crate) fn listed(opener: char, items: impl Iterator<Item = Result<String>>, closer: char) -> Result<String> {
    Ok(format!("{opener}{}{closer}", items.collect::<Result<Vec<_>>>()?.join(",")))
}

impl Value<'_> {
    /// Formats the value as text. NULL is empty, and a boolean is `t` or `f`.
    pub fn to_text(&self) -> Result<Cow<'_, str>> {
        Ok(Cow::Owned(match self {
            Self::Null | Self::Text(_) | Self::Json(_) => return Ok(self.text().into()),
            Self::Boolean(value) => return Ok(if *value { "t" } else { "f" }.into()),
            Self::Integer(value) => value.to_string(),
            Self::Float(value) => float_text(*value, 6),
            Self::Double(value) => float_text(*value, 15),
            Self::Decimal(value) => value.to_string(),
            Self::Bytes(bytes) => format!("\\x{}", hex(bytes)),
            Self::Uuid(bytes) => uuid::Uuid::from_bytes(*bytes).to_string(),
            Self::Date(_) => dated(self.timestamp(), "")?,
            Self::Time(nanos) => clock_text(*nanos as u64),
            Self::Timestamp(nanos) => timestamp_text(*nanos, ' ', "+00")?,
            Self::Interval(value) => value.to_string(),
            Self::Array(items) => listed('{', items.iter().map(array_item), '}')?,
            Self::Row(_, fields) => listed('(', fields.iter().map(row_field), ')')?,
            Self::Map(_) => self.to_json()?,
        }))
    }

    pub(crate) fn to_json(&self) -> Result<String> {
        Ok(match self {
            Self::Null => "null".to_owned(),
            Self::Boolean(value) => value.to_string(),
            Self::Integer(_) | Self::Decimal(_) | Self::Json(_) => self.to_text()?.into_owned(),
            Self::Float(_) | Self::Double(_) if self.double().is_finite() => self.to_text()?.into_owned(),
            Self::Timestamp(nanos) => json_string(&timestamp_text(*nanos, 'T', "+00:00")?),
            Self::Array(items) => listed('[', items.iter().map(Self::to_json), ']')?,
            Self::Map(entries) => listed('{', entries.iter().map(|(key, it)| json_member(&key.to_text()?, it)), '}')?,
            Self::Row(fields, values) => {
                listed('{', fields.iter().zip(values).map(|(field, it)| json_member(&field.name, it)), '}')?
            }
            _ => json_string(&self.to_text()?),
        })
    }
}

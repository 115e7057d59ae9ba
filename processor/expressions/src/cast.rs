//! Implements CAST. It also fits each function's result to its type, so no result ever wraps or is truncated.

use logmill_formats::{ColumnType, Conventions};
use logmill_text::intervals::{Interval, NANOS_PER_DAY, Unit};
use logmill_text::json::{Token, write_compact};
use logmill_text::{numbers, timestamps};

use crate::calendar::{self, DAY, DAYS, SECOND, divide, time_of_day};
use crate::error::{Error, Result};
use crate::{Decimal, Value};

/// PostgreSQL rounds a timestamp away from the start of the year 2000.
const ROUNDING_ORIGIN: i128 = 946_684_800 * SECOND;

pub fn can_cast(from: &ColumnType, to: &ColumnType) -> bool {
    use ColumnType::*;
    match (from, to) {
        (Array(from), Array(to)) => can_cast(from, to),
        (String, Array(item)) => !item.is_nested(),
        (Map(from_key, from), Map(to_key, to)) => can_cast(from_key, to_key) && can_cast(from, to),
        (Row(from), Row(to)) => {
            from.len() == to.len() && from.iter().zip(to.iter()).all(|(from, to)| can_cast(&from.kind, &to.kind))
        }
        (_, String) | (Time, Interval) | (Interval, Time) => true,
        (Date, Timestamp { .. }) | (Timestamp { .. }, Timestamp { .. } | Date | Time) => true,
        (String, _) => !to.is_nested(),
        (Boolean, other) | (other, Boolean) if other.is_integer() => true,
        (Json, other) if other.is_number() || *other == Boolean => true,
        _ => from == to || from.is_number() && to.is_number(),
    }
}

/// Recognizes the commonest values that `cast` would return unchanged.
#[inline(always)]
pub(crate) fn needs_no_cast(value: &Value<'_>, to: &ColumnType) -> bool {
    use ColumnType as To;
    match (value, to) {
        (Value::Null, _) | (Value::Text(_), To::String) | (Value::Boolean(_), To::Boolean) => true,
        (Value::Integer(_), To::BigInt) | (Value::Double(_), To::Double) => true,
        (Value::Integer(value), To::Int) => i32::try_from(*value).is_ok(),
        (Value::Decimal(value), To::Decimal { precision, scale }) => value.scale == *scale && value.fits(*precision),
        _ => false,
    }
}

/// Casts a value. Its type and `to` must pass `can_cast`.
pub(crate) fn cast<'a>(value: Value<'a>, to: &'a ColumnType) -> Result<Value<'a>> {
    use ColumnType as To;
    Ok(match (value, to) {
        (same @ Value::Null, _)
        | (same @ Value::Text(_), To::String)
        | (same @ Value::Json(_), To::Json)
        | (same @ Value::Boolean(_), To::Boolean)
        | (same @ Value::Integer(_), To::BigInt)
        | (same @ Value::Double(_), To::Double)
        | (same @ Value::Time(_), To::Time)
        | (same @ (Value::Bytes(_) | Value::Uuid(_)), To::Bytes | To::Uuid) => same,
        (Value::Boolean(value), To::String) => value.to_string().into(),
        (other, To::String) => other.to_text()?.into_owned().into(),
        (Value::Text(text), _) => cast(parse(&text, to)?, to)?,
        (Value::Json(json), _) if json == "null" => Value::Null,
        (Value::Json(json), To::Boolean) => json.parse::<bool>().map_err(|_| Error::unreadable(&json, to))?.into(),
        (Value::Json(json), _) if to.is_float() => parse(&json, to)?,
        (Value::Json(json), _) => cast(Decimal::parse(&json).ok_or_else(|| Error::unreadable(&json, to))?.into(), to)?,
        (number, To::Boolean) => (number.integer() != 0).into(),
        (number, To::TinyInt | To::SmallInt | To::Int | To::BigInt) => to_integer(&number, to)?,
        (number, To::Float) => to_float(&number)?,
        (number, To::Double) => number.double().into(),
        (number, To::Decimal { precision, scale }) => {
            to_decimal(&number, *scale).filter(|it| it.fits(*precision)).ok_or_else(|| Error::too_large(to))?.into()
        }
        (time, To::Date) => calendar::date_value(divide(time.timestamp(), NANOS_PER_DAY).0)?,
        (Value::Timestamp(nanos), To::Time) => Value::Time(time_of_day(nanos)),
        (time, To::Time) => Value::Time(time.interval().nanos.rem_euclid(NANOS_PER_DAY)),
        (time, To::Timestamp { digits }) => Value::Timestamp(to_timestamp(time.timestamp(), *digits)?),
        (time, To::Interval) => time.interval().into(),
        (Value::Array(items), To::Array(kind)) => {
            items.into_iter().map(|item| cast(item, kind)).collect::<Result<_>>()?
        }
        (Value::Map(entries), To::Map(key_kind, kind)) => Value::Map(
            entries.into_iter().map(|(key, it)| Ok((cast(key, key_kind)?, cast(it, kind)?))).collect::<Result<_>>()?,
        ),
        (Value::Row(_, values), To::Row(fields)) => {
            let values = values.into_iter().zip(fields.iter()).map(|(value, field)| cast(value, &field.kind));
            Value::Row(fields, values.collect::<Result<_>>()?)
        }
        (other, _) => return Err(Error::unreadable(&other.to_text()?, to)),
    })
}

/// A decimal is rounded half away from zero, and a float to the even neighbour.
fn to_integer(number: &Value<'_>, to: &ColumnType) -> Result<Value<'static>> {
    let wide = match number {
        Value::Boolean(value) => Some(i128::from(*value)),
        Value::Float(_) | Value::Double(_) => {
            Some(number.double()).filter(|it| !it.is_nan()).map(|it| it.round_ties_even() as i128)
        }
        exact => exact.decimal().rescaled(0).map(|it| it.unscaled),
    };
    let bound: i128 = match to {
        ColumnType::TinyInt => 1 << 7,
        ColumnType::SmallInt => 1 << 15,
        ColumnType::Int => 1 << 31,
        _ => 1 << 63,
    };
    let fitting = wide.filter(|wide| (-bound..bound).contains(wide));
    fitting.map(|wide| Value::Integer(wide as i64)).ok_or_else(|| Error::too_large(to))
}

fn to_float(number: &Value<'_>) -> Result<Value<'static>> {
    let wide = number.double();
    let narrow = if let Value::Integer(whole) = number { *whole as f32 } else { wide as f32 };
    let is_lost = narrow.is_infinite() && wide.is_finite() || narrow == 0.0 && wide != 0.0;
    if is_lost { Err(Error::out_of_range("a FLOAT")) } else { Ok(Value::Float(narrow)) }
}

/// Converts a number to a decimal. A float contributes only its reliable digits, so `0.1 + 0.2` becomes 0.3.
fn to_decimal(number: &Value<'_>, scale: u8) -> Option<Decimal> {
    match number {
        Value::Float(value) => Decimal::parse_rounded(&format!("{value:.5e}"), scale),
        Value::Double(value) => Decimal::parse_rounded(&format!("{value:.14e}"), scale),
        exact => exact.decimal().rescaled(scale),
    }
}

fn to_timestamp(nanos: i128, digits: u8) -> Result<i128> {
    let (unit, since) = (10i64.pow((9 - digits).into()), nanos - ROUNDING_ORIGIN);
    let rounded =
        since.signum() * divide(since.abs() + i128::from(unit / 2), unit).0 * i128::from(unit) + ROUNDING_ORIGIN;
    if digits > 6 && i64::try_from(rounded).is_err() {
        return Err(Error::new("a timestamp with more than 6 digits of a second must be in the years 1678 to 2261"));
    }
    let range = i128::from(DAYS.start) * DAY..i128::from(DAYS.end) * DAY;
    range.contains(&rounded).then_some(rounded).ok_or_else(calendar::out_of_range)
}

/// Parses text as a value of type `to`. The caller must still fit the result to that type's range and precision.
pub(crate) fn parse(whole: &str, to: &ColumnType) -> Result<Value<'static>> {
    let text = whole.trim_ascii();
    let value = match to {
        ColumnType::String => Some(whole.to_owned().into()),
        ColumnType::Boolean => parse_boolean(&text.to_ascii_lowercase()).map(Value::from),
        ColumnType::TinyInt | ColumnType::SmallInt | ColumnType::Int | ColumnType::BigInt => {
            text.parse().ok().map(Value::Integer)
        }
        ColumnType::Float | ColumnType::Double => parse_float(text, to),
        ColumnType::Decimal { scale, .. } => Decimal::parse_rounded(text, *scale).map(Value::from),
        ColumnType::Json => Token::parse(text.as_bytes()).map(|_| compact_json(text.as_bytes())),
        ColumnType::Bytes => parse_bytes(whole).map(Value::from),
        ColumnType::Uuid => uuid::Uuid::try_parse(text).ok().map(|uuid| Value::Uuid(uuid.into_bytes())),
        ColumnType::Interval => Interval::parse(text, Unit::SECOND).map(Value::from),
        ColumnType::Timestamp { .. } => parse_instant(text).map(Value::Timestamp),
        // A time and a zone after a date are checked, and then left out.
        ColumnType::Date => parse_instant(text)
            .map(|whole| text.get(..10).and_then(parse_instant).unwrap_or(whole))
            .map(Value::Timestamp),
        ColumnType::Time => timestamps::parse_time_of_day(text.as_bytes()).ok().map(Value::Time),
        ColumnType::Array(_) => parse_array(text),
        ColumnType::Map(..) | ColumnType::Row(_) => None,
    };
    value.ok_or_else(|| Error::unreadable(whole, to))
}

pub(crate) fn compact_json(json: &[u8]) -> Value<'static> {
    let mut compact = Vec::with_capacity(json.len());
    write_compact(&mut compact, json);
    Value::Json(String::from_utf8_lossy(&compact).into_owned().into())
}

fn parse_boolean(text: &str) -> Option<bool> {
    let begins = |words: [&str; 3]| !text.is_empty() && words.iter().any(|word| word.starts_with(text));
    let (yes, no) = (begins(["true", "yes", "on"]) || text == "1", begins(["false", "no", "off"]) || text == "0");
    (yes != no).then_some(yes)
}

fn parse_float(text: &str, to: &ColumnType) -> Option<Value<'static>> {
    let value = numbers::float(text.as_bytes(), *to == ColumnType::Float, to).ok()?;
    let is_too_small = value == 0.0 && text.split(['e', 'E']).next()?.contains(|digit| ('1'..='9').contains(&digit));
    (!is_too_small).then_some(if *to == ColumnType::Float { Value::Float(value as f32) } else { Value::Double(value) })
}

/// Parses a timestamp. Unlike a table, SQL does not read a number as an epoch time. Eight digits are a date.
fn parse_instant(text: &str) -> Option<i128> {
    let parse = |text: &str| timestamps::parse_instant(text.as_bytes(), &Conventions::default()).ok();
    let (seconds, nanos) = match text.parse::<f64>() {
        Ok(_) if text.len() == 8 => parse(&format!("{}-{}-{}", &text[..4], &text[4..6], &text[6..]))?,
        Ok(_) => return None,
        Err(_) => parse(text)?,
    };
    Some(i128::from(seconds) * SECOND + i128::from(nanos))
}

pub(crate) fn parse_hex(text: &str) -> Option<Vec<u8>> {
    let digits = text.chars().filter(|it| !it.is_ascii_whitespace()).map(|it| it.to_digit(16));
    let digits = digits.collect::<Option<Vec<_>>>()?;
    digits.chunks(2).map(|pair| Some((pair[0] * 16 + pair.get(1)?) as u8)).collect()
}

/// Parses `\x` followed by hex digits, or text in which `\\` and `\ooo` stand for bytes.
pub(crate) fn parse_bytes(text: &str) -> Option<Vec<u8>> {
    if let Some(digits) = text.strip_prefix("\\x") {
        return parse_hex(digits);
    }
    let (mut bytes, mut rest) = (Vec::new(), text);
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend_from_slice(plain.as_bytes());
        let length = if escape.starts_with('\\') { 1 } else { 3 };
        bytes.push(if length == 1 { b'\\' } else { u8::from_str_radix(escape.get(..3)?, 8).ok()? });
        rest = &escape[length..];
    }
    Some([&bytes, rest.as_bytes()].concat())
}

/// Parses `{a,"b c",NULL}` as an array of text.
fn parse_array(text: &str) -> Option<Value<'static>> {
    let (mut rest, mut items) = (text.strip_prefix('{')?.strip_suffix('}')?.trim_ascii_start(), Vec::new());
    while !rest.is_empty() {
        if !items.is_empty() {
            rest = rest.strip_prefix(',')?.trim_ascii_start();
        }
        if let Some(quoted) = rest.strip_prefix('"') {
            let (mut item, mut chars) = (String::new(), quoted.chars());
            loop {
                match chars.next()? {
                    '"' => break,
                    '\\' => item.push(chars.next()?),
                    plain => item.push(plain),
                }
            }
            items.push(item.into());
            rest = chars.as_str().trim_ascii_start();
        } else {
            let (item, after) = parse_unquoted_item(rest)?;
            items.push(item.into());
            rest = after;
        }
    }
    Some(Value::Array(items))
}

/// Returns an array's item, or `None` for NULL, and the text after it. A backslash makes the next character plain.
fn parse_unquoted_item(text: &str) -> Option<(Option<String>, &str)> {
    let (mut item, mut chars, mut escaped_length) = (String::new(), text.chars(), 0);
    while !chars.as_str().starts_with(',') {
        match chars.next() {
            None => break,
            Some('{' | '}' | '"') => return None,
            Some('\\') => {
                item.push(chars.next()?);
                escaped_length = item.len();
            }
            Some(plain) => item.push(plain),
        }
    }
    item.truncate(item.trim_ascii_end().len().max(escaped_length));
    let is_null = escaped_length == 0 && item.eq_ignore_ascii_case("null");
    (!item.is_empty()).then(|| ((!is_null).then_some(item), chars.as_str()))
}

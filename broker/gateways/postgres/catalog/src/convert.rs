//! Casts, and values to and from their text.

use logmill_engine::connection::SqlValue;
use logmill_types::Result;

use crate::Oid;
use crate::catalog::Catalog;
use crate::error::{bad_value, unsupported};
use crate::types::*;
use crate::value::Value;

/// Reads a value. The catalog is needed only for an object's name.
pub fn parse(text: &str, kind: Oid, catalog: Option<&Catalog>) -> Result<Value> {
    let invalid = || bad_value(format_args!("invalid input syntax for type {}: \"{text}\"", format_type(kind, -1)));
    match (kind, element_of(kind)) {
        (CHAR, _) => Ok(text.chars().take(1).collect::<String>().into()),
        _ if is_string(kind) || kind == UNKNOWN => Ok(text.into()),
        (BOOL, _) => match text.trim().to_ascii_lowercase().as_str() {
            "t" | "true" | "y" | "yes" | "on" | "1" => Ok(true.into()),
            "f" | "false" | "n" | "no" | "off" | "0" => Ok(false.into()),
            _ => Err(invalid()),
        },
        _ if is_number(kind) => match (text.trim().parse(), catalog) {
            (Ok(number), _) => number_of(number, kind),
            (_, Some(catalog)) if is_object_name(kind) => Ok(catalog.object_named(text, kind)?.into()),
            _ if matches!(kind, NUMERIC | FLOAT4 | FLOAT8) => Err(unsupported(format_args!("the number {text}"))),
            _ => Err(invalid()),
        },
        (INT2VECTOR | OIDVECTOR, Some(element)) => {
            Ok(Value::Vector(text.split_whitespace().map(|item| parse(item, element, None)).collect::<Result<_>>()?))
        }
        (_, Some(element)) => {
            let items = array_items(text).ok_or_else(invalid)?.into_iter();
            let items = items.map(|item| item.map_or(Ok(Value::Null), |item| parse(&item, element, catalog)));
            Ok(Value::Array(items.collect::<Result<_>>()?))
        }
        _ => Err(unsupported(format_args!("a value of type {}", format_type(kind, -1)))),
    }
}

/// Splits the text of an array of one dimension, such as `{a,"b c",NULL}`.
fn array_items(text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let mut items = Vec::new();
    while !rest.is_empty() {
        if let Some(quoted) = rest.strip_prefix('"') {
            let (mut item, mut chars) = (String::new(), quoted.chars());
            loop {
                match chars.next()? {
                    '"' => break,
                    '\\' => item.push(chars.next()?),
                    other => item.push(other),
                }
            }
            items.push(Some(item));
            rest = chars.as_str().trim_start();
        } else {
            let (item, after) = rest.split_at(rest.find([',', '{', '}', '"', '\\']).unwrap_or(rest.len()));
            let item = Some(item.trim_end()).filter(|item| !item.is_empty())?;
            items.push((!item.eq_ignore_ascii_case("null")).then(|| item.to_owned()));
            rest = after;
        }
        if !rest.is_empty() {
            rest = Some(rest.strip_prefix(',')?.trim_start()).filter(|rest| !rest.is_empty())?;
        }
    }
    Some(items)
}

/// Checks that a number fits a type. A float must be small enough to be exact, and to be written without an exponent.
pub fn number_of(number: i64, kind: Oid) -> Result<Value> {
    let fits = match kind {
        INT2 => i16::try_from(number).is_ok(),
        INT4 => i32::try_from(number).is_ok(),
        INT8 | NUMERIC => true,
        FLOAT4 => number.unsigned_abs() < 10_u64.pow(6),
        FLOAT8 => number.unsigned_abs() < 10_u64.pow(15),
        _ => Oid::try_from(number).is_ok(),
    };
    if !fits {
        return Err(bad_value(format_args!("{number} is out of range for type {}", format_type(kind, -1))));
    }
    Ok(number.into())
}

/// Writes a value as PostgreSQL does. NULL is the empty string.
pub fn format(value: &Value, kind: Oid, catalog: &Catalog) -> Result<String> {
    Ok(match (value, element_of(kind)) {
        (Value::Null, _) => String::new(),
        (Value::Text(text), _) => text.to_string(),
        (Value::Boolean(value), _) => if *value { "t" } else { "f" }.to_owned(),
        (Value::Integer(number), _) if is_number(kind) => {
            let name = Oid::try_from(*number).ok().and_then(|oid| catalog.name_of(oid, kind));
            name.unwrap_or_else(|| number.to_string())
        }
        (Value::Array(items) | Value::Vector(items), Some(element)) => {
            let texts = items.iter().map(|item| match item {
                Value::Null => Ok("NULL".to_owned()),
                item => format(item, element, catalog).map(quote_item),
            });
            let texts = texts.collect::<Result<Vec<_>>>()?;
            match value {
                _ if matches!(kind, INT2VECTOR | OIDVECTOR) => texts.join(" "),
                Value::Vector(_) if !items.is_empty() => format!("[0:{}]={{{}}}", items.len() - 1, texts.join(",")),
                _ => format!("{{{}}}", texts.join(",")),
            }
        }
        _ => return Err(unsupported("a timestamp or a record as text")),
    })
}

fn quote_item(item: String) -> String {
    let is_special = |c: char| c.is_ascii_whitespace() || matches!(c, '{' | '}' | ',' | '"' | '\\');
    if item.is_empty() || item.eq_ignore_ascii_case("null") || item.contains(is_special) {
        return format!("\"{}\"", item.replace('\\', "\\\\").replace('"', "\\\""));
    }
    item
}

pub fn can_cast(from: Oid, to: Oid) -> bool {
    match (element_of(from), element_of(to)) {
        _ if from == to || from == UNKNOWN || is_string(from) || is_string(to) => true,
        (Some(from), Some(element)) => array_of(element) == Some(to) && can_cast(from, element),
        _ => is_number(from) && is_number(to) || matches!((from, to), (BOOL, INT4) | (INT4, BOOL)),
    }
}

/// Makes a cast that [`can_cast`] allows.
pub fn cast(value: &Value, from: Oid, to: Oid, catalog: &Catalog) -> Result<Value> {
    match value {
        Value::Null => Ok(Value::Null),
        _ if from == to => Ok(value.clone()),
        Value::Text(text) => parse(text, to, Some(catalog)),
        Value::Boolean(value) if to == INT4 => Ok(i32::from(*value).into()),
        Value::Boolean(value) => parse(&value.to_string(), to, None),
        _ if is_string(to) => parse(&format(value, from, catalog)?, to, None),
        Value::Integer(number) if to == BOOL => Ok((*number != 0).into()),
        Value::Integer(number) => number_of(*number, to),
        Value::Array(items) | Value::Vector(items) => {
            let (from, to) = (element_of(from).unwrap_or(from), element_of(to).unwrap_or(to));
            let items = items.iter().map(|item| cast(item, from, to, catalog)).collect::<Result<_>>()?;
            Ok(if value.first_subscript() == 0 { Value::Vector(items) } else { Value::Array(items) })
        }
    }
}

/// Converts a value of a query's result for the gateway.
pub fn to_sql_value(value: &Value, kind: Oid, catalog: &Catalog) -> Result<SqlValue> {
    Ok(match (value, kind) {
        (Value::Null, _) => SqlValue::Null,
        (Value::Boolean(value), _) => SqlValue::Boolean(*value),
        (Value::Integer(number), INT2 | INT4 | INT8 | OID | XID) => SqlValue::Integer(*number),
        (Value::Integer(number), FLOAT4) => SqlValue::Float(*number as f32),
        (Value::Integer(number), FLOAT8) => SqlValue::Double(*number as f64),
        (Value::Integer(number), NUMERIC) => SqlValue::Decimal { unscaled: (*number).into(), scale: 0 },
        (Value::Integer(micros), TIMESTAMPTZ) => SqlValue::Timestamp(i128::from(*micros) * 1_000),
        (Value::Array(items) | Value::Vector(items), _) if !matches!(kind, INT2VECTOR | OIDVECTOR) => {
            let element = element_of(kind).unwrap_or(kind);
            SqlValue::Array(items.iter().map(|item| to_sql_value(item, element, catalog)).collect::<Result<_>>()?)
        }
        _ => SqlValue::Text(format(value, kind, catalog)?),
    })
}

//! Functions on strings. They follow the collation "C", in which only ASCII letters have a case.

use std::fmt::Write;

use logmill_types::Result;

use super::{Call, Function, function};
use crate::Oid;
use crate::convert::format;
use crate::error::{bad_value, unsupported};
use crate::limits::check_value_size;
use crate::names::quote;
use crate::types::*;
use crate::value::Value;

pub static FUNCTIONS: &[Function] = &[
    function("textcat", &[TEXT, TEXT], TEXT, concat),
    function("concat", &[ANY], TEXT, concat).variadic().taking_nulls(),
    function("format", &[TEXT, ANY], TEXT, format_template).optional(1).variadic().taking_nulls(),
    function("lower", &[TEXT], TEXT, |call| Ok(call.text(0).to_ascii_lowercase().into())),
    function("upper", &[TEXT], TEXT, |call| Ok(call.text(0).to_ascii_uppercase().into())),
    function("length", &[TEXT], INT4, |call| Ok(call.text(0).chars().count().into())),
    function("quote_ident", &[TEXT], TEXT, |call| Ok(quote(call.text(0)).into())),
    function("quote_literal", &[TEXT], TEXT, |call| Ok(quote_literal(call.text(0)).into())),
    function("starts_with", &[TEXT, TEXT], BOOL, |call| Ok(call.text(0).starts_with(call.text(1)).into())),
    function("strpos", &[TEXT, TEXT], INT4, |call| {
        let text = call.text(0);
        Ok(text.find(call.text(1)).map_or(0, |offset| text[..offset].chars().count() + 1).into())
    }),
    function("left", &[TEXT, INT4], TEXT, |call| {
        let (text, count) = (call.text(0), call.integer(1));
        Ok(characters(text, 0, if count < 0 { text.chars().count() as i64 + count } else { count }))
    }),
    function("substring", &[TEXT, INT4, INT4], TEXT, substring).optional(1),
    function("substr", &[TEXT, INT4, INT4], TEXT, substring).optional(1),
    function("btrim", &[TEXT, TEXT], TEXT, |call| Ok(call.text(0).trim_matches(trimmed(call)).into())).optional(1),
    function("ltrim", &[TEXT, TEXT], TEXT, |call| Ok(call.text(0).trim_start_matches(trimmed(call)).into()))
        .optional(1),
    function("rtrim", &[TEXT, TEXT], TEXT, |call| Ok(call.text(0).trim_end_matches(trimmed(call)).into())).optional(1),
    function("replace", &[TEXT, TEXT, TEXT], TEXT, |call| {
        let (text, from, to) = (call.text(0), call.text(1), call.text(2));
        if from.is_empty() {
            return Ok(text.into());
        }
        check_value_size(text.len() + text.matches(from).count().saturating_mul(to.len()))?;
        Ok(text.replace(from, to).into())
    }),
    function("split_part", &[TEXT, TEXT, INT4], TEXT, split_part),
    function("json_build_object", &[ANY], JSON, json_object).optional(1).variadic().taking_nulls(),
];

fn concat(call: &Call) -> Result<Value> {
    let texts = call.arguments.iter().zip(call.kinds).map(|(value, kind)| format(value, *kind, call.catalog));
    Ok(texts.collect::<Result<String>>()?.into())
}

/// Returns the characters from `start` up to `end`, counted from 0.
fn characters(text: &str, start: i64, end: i64) -> Value {
    text.chars().take(end.max(0) as usize).skip(start.max(0) as usize).collect::<String>().into()
}

fn substring(call: &Call) -> Result<Value> {
    let start = call.integer(1) - 1;
    match call.value(2).integer() {
        Some(..0) => Err(bad_value("a substring's length cannot be negative")),
        length => Ok(characters(call.text(0), start, length.map_or(i64::MAX, |length| start + length))),
    }
}

/// Returns a test for the characters that a call trims.
fn trimmed(call: &Call) -> impl Fn(char) -> bool {
    let mut characters: Vec<char> = call.value(1).text().unwrap_or(" ").chars().collect();
    characters.sort_unstable();
    move |character| characters.binary_search(&character).is_ok()
}

fn split_part(call: &Call) -> Result<Value> {
    let (text, separator, position) = (call.text(0), call.text(1), call.integer(2));
    if position == 0 {
        return Err(bad_value("the position of a field cannot be zero"));
    }
    if separator.is_empty() {
        return Ok(if position.abs() == 1 { text } else { "" }.into());
    }
    let index = if position > 0 { position - 1 } else { text.split(separator).count() as i64 + position };
    Ok(usize::try_from(index).ok().and_then(|index| text.split(separator).nth(index)).unwrap_or_default().into())
}

fn quote_literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\'', "''").replace('\\', "\\\\"))
}

fn format_template(call: &Call) -> Result<Value> {
    let Some(template) = call.value(0).text() else { return Ok(Value::Null) };
    let mut arguments = call.arguments.iter().zip(call.kinds).skip(1);
    let (mut result, mut chars) = (String::new(), template.chars());
    while let Some(character) = chars.next() {
        let specifier = if character == '%' { chars.next() } else { Some('%') };
        if specifier == Some('%') {
            result.push(character);
            continue;
        }
        let (value, kind) = arguments.next().ok_or_else(|| bad_value("too few arguments for format()"))?;
        let text = format(value, *kind, call.catalog)?;
        result += &match (specifier, value) {
            (Some('s'), _) => text,
            (Some('I'), Value::Null) => return Err(bad_value("NULL cannot be formatted as a name")),
            (Some('I'), _) => quote(&text),
            (Some('L'), Value::Null) => "NULL".to_owned(),
            (Some('L'), _) => quote_literal(&text),
            _ => return Err(unsupported("a format other than %s, %I and %L")),
        };
    }
    Ok(result.into())
}

fn json_object(call: &Call) -> Result<Value> {
    let mut fields = Vec::new();
    for (pair, kinds) in call.arguments.chunks(2).zip(call.kinds.chunks(2)) {
        if pair.len() < 2 || pair[0].is_null() {
            return Err(bad_value("json_build_object takes pairs of a key that is not NULL and a value"));
        }
        let key = json_string(&format(&pair[0], kinds[0], call.catalog)?);
        fields.push(format!("{key} : {}", json(&pair[1], kinds[1], call)?));
    }
    Ok(format!("{{{}}}", fields.join(", ")).into())
}

fn json(value: &Value, kind: Oid, call: &Call) -> Result<String> {
    Ok(match (value, element_of(kind)) {
        (Value::Null, _) => "null".to_owned(),
        (Value::Boolean(value), _) => value.to_string(),
        (_, Some(element)) => {
            let items = value.items().iter().map(|item| json(item, element, call));
            format!("[{}]", items.collect::<Result<Vec<_>>>()?.join(","))
        }
        _ if matches!(kind, JSON | INT2 | INT4 | INT8 | NUMERIC | FLOAT4 | FLOAT8) => {
            format(value, kind, call.catalog)?
        }
        _ => json_string(&format(value, kind, call.catalog)?),
    })
}

fn json_string(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(character.escape_default()),
            ..' ' => _ = write!(quoted, "\\u{:04x}", u32::from(character)),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

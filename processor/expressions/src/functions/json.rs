//! Implements the JSON functions. Each function that reads JSON also accepts it as text.

use logmill_text::json::{Kind, Token};

use super::json_path::{Path, elements, member, object_members};
use crate::Value;
use crate::cast::compact_json;
use crate::error::{Error, Result};
use crate::function::{Arguments, Library};
use crate::output::{json_member, listed};

pub(super) fn add_to(library: &mut Library) {
    library.add("->(json, string) -> json", |a| Ok(as_json(member(&document(a)?, a.text(1)))));
    library.add("->(json, int) -> json", |a| Ok(as_json(element(&document(a)?, a[1].integer()))));
    library.add("->>(json, string) -> string", |a| as_text(member(&document(a)?, a.text(1))));
    library.add("->>(json, int) -> string", |a| as_text(element(&document(a)?, a[1].integer())));
    library.add("#>(json, string[]) -> json", |a| Ok(as_json(follow(document(a)?, a[1].items()))));
    library.add("#>>(json, string[]) -> string", |a| as_text(follow(document(a)?, a[1].items())));
    library.add("json_extract_path(json, string...) -> json", |a| Ok(as_json(follow(document(a)?, &a[1..]))));
    library.add("json_extract_path_text(json, string...) -> string", |a| as_text(follow(document(a)?, &a[1..])));
    library.add("json_typeof(json) -> string", |a| Ok(type_name(&document(a)?).into()));
    library.add("json_array_length(json) -> int", |a| Ok(array(a)?.len().into()));
    library.add("elements of(json) -> json[]", |a| Ok(array(a)?.into_iter().map(|it| as_json(Some(it))).collect()));
    library.add("texts of(json) -> string[]", |a| array(a)?.into_iter().map(|it| as_text(Some(it))).collect());
    library.add("keys of(json) -> string[]", |a| {
        let members = object_members(&document(a)?).ok_or_else(|| Error::new("the JSON is not an object"))?;
        members.into_iter().map(|(name, _)| as_text(Some(name))).collect()
    });
    library.add("json type(json) -> string", |a| {
        Ok(Token::parse(a[0].bytes()).map_or("invalid", |it| type_name(&it)).into())
    });

    // The three standard functions give NULL or false for invalid JSON. The binder adds ON EMPTY and ON ERROR.
    library.add("json_exists(json, path) -> boolean", |a| Ok(find(a)?.is_some_and(|found| !found.is_empty()).into()));
    library.add("json_value(json, path) -> string", |a| as_text(only(a)?.filter(|it| it.kind != Kind::Nested)));
    library.add("json_query(json, path) -> json", |a| Ok(as_json(only(a)?)));
    library.add("json matches(json, path) -> json", |a| {
        let all = |found: Vec<_>| found.into_iter().map(|it| as_json(Some(it))).collect::<Value<'_>>().to_json();
        Ok(find(a)?.filter(|found| !found.is_empty()).map(all).transpose()?.map(|json| Value::Json(json.into())).into())
    });
    library.add("json outcome(json, path) -> string", |a| {
        Ok(match find(a)?.as_deref() {
            None => "error",
            Some([]) => "empty",
            Some([one]) if one.kind == Kind::Nested => "nested",
            Some([one]) if one.kind == Kind::Null => "null",
            Some([_]) => "scalar",
            Some(_) => "several",
        }
        .into())
    });

    library.add("to_json(any) -> json", |a| Ok(Value::Json(a[0].to_json()?.into())));
    library.add("json_build_array(any?...) -> json", |a| json_array(a.iter())).taking_nulls();
    library.add("json_array(any?...) -> json", |a| json_array(a.iter().filter(|it| !it.is_null()))).taking_nulls();
    library.add("json_build_object(any?...) -> json", |a| json_object(a, true)).taking_nulls();
    library.add("json_object without nulls(any?...) -> json", |a| json_object(a, false)).taking_nulls();
}

fn document(a: Arguments<'_>) -> Result<Token<'_>> {
    Token::parse(a.text(0).as_bytes()).ok_or_else(|| Error::unreadable(a.text(0), "JSON"))
}

fn array(a: Arguments<'_>) -> Result<Vec<Token<'_>>> {
    elements(&document(a)?).ok_or_else(|| Error::new("the JSON is not an array"))
}

fn as_json(value: Option<Token<'_>>) -> Value<'static> {
    let mut json = Vec::new();
    value.map(|value| value.write(&mut json)).map_or(Value::Null, |()| compact_json(&json))
}

fn as_text(value: Option<Token<'_>>) -> Result<Value<'_>> {
    let text = |value: Token<'_>| {
        value.to_str().map(|text| text.into_owned()).ok_or_else(|| Error::new("a JSON string is not valid Unicode"))
    };
    Ok(value.filter(|value| value.kind != Kind::Null).map(text).transpose()?.into())
}

/// A negative position counts from the end.
fn element<'a>(value: &Token<'a>, position: i64) -> Option<Token<'a>> {
    let items = elements(value)?;
    items.get(usize::try_from(if position < 0 { position + items.len() as i64 } else { position }).ok()?).copied()
}

fn follow<'a>(document: Token<'a>, steps: &[Value<'_>]) -> Option<Token<'a>> {
    steps.iter().try_fold(document, |value, step| {
        let name = (!step.is_null()).then(|| step.text())?;
        member(&value, name).or_else(|| element(&value, name.parse().ok()?))
    })
}

fn type_name(value: &Token<'_>) -> &'static str {
    match value.text.first() {
        _ if value.is_string() => "string",
        _ if value.kind == Kind::Null => "null",
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b't' | b'f') => "boolean",
        _ => "number",
    }
}

fn find(a: Arguments<'_>) -> Result<Option<Vec<Token<'_>>>> {
    Ok(Path::parse(a.text(1))?.find(a.text(0)))
}

fn only(a: Arguments<'_>) -> Result<Option<Token<'_>>> {
    Ok(find(a)?.filter(|found| found.len() == 1).map(|found| found[0]))
}

fn json_array<'a>(items: impl Iterator<Item = &'a Value<'a>>) -> Result<Value<'static>> {
    Ok(Value::Json(listed('[', items.map(Value::to_json), ']')?.into()))
}

fn json_object(a: Arguments<'_>, keeps_nulls: bool) -> Result<Value<'_>> {
    let (pairs, rest) = a.values.as_chunks::<2>();
    if !rest.is_empty()
        || pairs.iter().any(|[key, _]| {
            matches!(key, Value::Null | Value::Array(_) | Value::Map(_) | Value::Row(..) | Value::Json(_))
        })
    {
        return Err(Error::new("an object needs a value for each key, and keys that are neither NULL nor nested"));
    }
    let member = |[key, value]: &[Value<'_>; 2]| match key {
        Value::Boolean(key) => json_member(&key.to_string(), value),
        _ => json_member(&key.to_text()?, value),
    };
    Ok(Value::Json(
        listed('{', pairs.iter().filter(|[_, value]| keeps_nulls || !value.is_null()).map(member), '}')?.into(),
    ))
}

//! Implements the string functions. Positions count characters, starting from 1.

use logmill_formats::ColumnType;
use memchr::{memchr_iter, memmem};

use super::check_text_size;
use crate::Value;
use crate::error::{Error, Result};
use crate::function::{Arguments, Library};
use crate::prepared::{Constants, Prepared, prepared};

pub(super) fn add_to(library: &mut Library) {
    library.add("length(string) -> int", |a| Ok(length(a.text(0)).into()));
    library.add("octet_length(string) -> int", |a| Ok(a.text(0).len().into()));
    library.add("bit_length(string) -> int", |a| Ok((a.text(0).len() * 8).into()));
    library.add("ascii(string) -> int", |a| Ok(a.text(0).chars().next().map_or(0, u32::from).into()));
    library.add("chr(int) -> string", |a| {
        let character = a[0].integer().try_into().ok().filter(|code| *code != 0).and_then(char::from_u32);
        character.map(|it| it.to_string().into()).ok_or_else(|| Error::new("no character has that code"))
    });
    library.add("initcap(string) -> string", initcap);
    library.add("reverse(string) -> string", |a| Ok(a.text(0).chars().rev().collect::<String>().into()));
    library.add("starts_with(string, string) -> boolean", |a| Ok(a.text(0).starts_with(a.text(1)).into()));
    library.add("strpos(string, string) -> int", |a| Ok(position(a.text(0), a.text(1), 1).into()));
    library
        .add("locate(string, string, int?) -> int", |a| Ok(position(a.text(1), a.text(0), a.integer_or(2, 1)).into()));

    library.add("substr(string, int, int?) -> string", part);
    library.add("substring(string, int, int?) -> string", part);
    library.add("left(string, int) -> string", |a| Ok(cut(a.text(0), a[1].integer()).0.into()));
    library.add("right(string, int) -> string", |a| {
        Ok(if a[1].integer() == 0 { "" } else { cut(a.text(0), a[1].integer().saturating_neg()).1 }.into())
    });
    library.add("overlay(string, string, int, int?) -> string", |a| {
        let (start, count) = (a[2].integer(), a.integer_or(3, length(a.text(1))));
        let head = substring(a.text(0), 1, Some(start.saturating_sub(1)))?;
        Ok([head, a.text(1), substring(a.text(0), start.saturating_add(count), None)?].concat().into())
    });
    library.add("ltrim(string, string?) -> string", |a| Ok(a.text(0).trim_start_matches(trimmed(a)).into()));
    library.add("rtrim(string, string?) -> string", |a| Ok(a.text(0).trim_end_matches(trimmed(a)).into()));
    library.add("btrim(string, string?) -> string", |a| Ok(a.text(0).trim_matches(trimmed(a)).into()));
    library.add("lpad(string, int, string?) -> string", |a| padded(a).map(|(text, fill)| (fill + text).into()));
    library
        .add("rpad(string, int, string?) -> string", |a| padded(a).map(|(text, fill)| [text, &fill].concat().into()));
    library.add("repeat(string, int) -> string", |a| {
        let count = a[1].integer().max(0) as usize;
        check_text_size(a.text(0).len().saturating_mul(count)).map(|()| a.text(0).repeat(count).into())
    });
    library
        .add("replace(string, string, string) -> string", |a| match a.text(1) {
            "" => Ok(a.text(0).into()),
            old => check_text_size(a.text(0).matches(old).count() * a.text(2).len())
                .map(|()| a.text(0).replace(old, a.text(2)).into()),
        })
        .prepared_by(prepare_replace);
    library.add("translate(string, string, string) -> string", |a| {
        let translated =
            |it| a.text(1).chars().position(|old| old == it).map_or(Some(it), |at| a.text(2).chars().nth(at));
        Ok(a.text(0).chars().filter_map(translated).collect::<String>().into())
    });

    library.add("concat(any...) -> string", |a| joined(a.values, "")).taking_nulls();
    library
        .add("concat_ws(string, any...) -> string", |a| {
            if a[0].is_null() { Ok(Value::Null) } else { joined(&a[1..], a.text(0)) }
        })
        .taking_nulls();
    library.add("array_to_string(T[], string, string?) -> string", array_to_string).taking_nulls();
    library.add("split_part(string, string, int) -> string", split_part);
    library.add("string_to_array(string, string, string?) -> string[]", string_to_array).taking_nulls();
    library.add("split(string, string) -> string[]", |a| match a.text(1) {
        "" => Ok(characters(a.text(0)).collect()),
        separator => Ok(a.text(0).split(separator).collect()),
    });
    library.add("split_index(string, string, int) -> string", |a| {
        let index = usize::try_from(a[2].integer()).ok().filter(|_| !a.text(0).is_empty() && !a.text(1).is_empty());
        Ok(index.and_then(|index| nth_part(a.text(0), a.text(1), index)).into())
    });
    library.add("to_hex(int) -> string", |a| Ok(format!("{:x}", a[0].integer()).into()));
    library.add("to_hex of int(int) -> string", |a| Ok(format!("{:x}", a[0].integer() as i32).into()));
    library.add("bin(int) -> string", |a| Ok(format!("{:b}", a[0].integer()).into()));
    library.add("quote_literal(any) -> string", |a| Ok(literal(&a[0])?.into()));
    library
        .add("quote_nullable(any) -> string", |a| {
            Ok(if a[0].is_null() { "NULL".to_owned() } else { literal(&a[0])? }.into())
        })
        .taking_nulls();
}

fn literal(value: &crate::Value<'_>) -> crate::error::Result<String> {
    let text = crate::cast::cast(value.clone(), &ColumnType::String)?.text().replace('\'', "''");
    Ok(if text.contains('\\') { format!("E'{}'", text.replace('\\', "\\\\")) } else { format!("'{text}'") })
}

fn length(text: &str) -> i64 {
    (if text.is_ascii() { text.len() } else { text.chars().count() }) as i64
}

/// Returns the part at this index, counting from 0. The separator must not be empty.
fn nth_part<'a>(text: &'a str, separator: &str, index: usize) -> Option<&'a str> {
    // Setting up a substring search costs more than a whole search for one character.
    let [byte] = *separator.as_bytes() else { return text.split(separator).nth(index) };
    let mut ends = memchr_iter(byte, text.as_bytes());
    let start = if index == 0 { 0 } else { ends.nth(index - 1)? + 1 };
    text.get(start..ends.next().unwrap_or(text.len()))
}

fn prepare_replace(constants: Constants<'_>) -> Option<Prepared<'_>> {
    let old = constants.text(1).filter(|old| !old.is_empty())?;
    let finder = memmem::Finder::new(old);
    prepared(move |a, result| {
        let (text, new, mut copied) = (a.text(0), a.text(2), 0);
        for (start, count) in finder.find_iter(text.as_bytes()).zip(1..) {
            check_text_size(count * new.len())?;
            result.extend([&text[copied..start], new]);
            copied = start + old.len();
        }
        if copied == 0 {
            return Ok(text.into());
        }
        result.push_str(&text[copied..]);
        Ok(result.as_str().into())
    })
}

fn characters(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(|_| true)
}

/// Splits `text` after `count` characters. A negative count is measured from the end.
pub(super) fn cut(text: &str, count: i64) -> (&str, &str) {
    // In ASCII, each character is one byte.
    if let Ok(count) = usize::try_from(count)
        && let Some(start) = text.get(..count.min(text.len())).filter(|start| start.is_ascii())
    {
        return text.split_at(start.len());
    }
    let mut starts = text.char_indices().map(|(at, _)| at);
    text.split_at(match usize::try_from(count) {
        Ok(count) => starts.nth(count).unwrap_or(text.len()),
        Err(_) => starts.nth_back(!count as usize).unwrap_or(0),
    })
}

/// Converts a 1-based start and length to items to skip and to take. Positions below 1 use up length but hold nothing.
pub(super) fn extent(start: i64, count: Option<i64>) -> Result<(i64, i64)> {
    if count.is_some_and(|count| count < 0) {
        return Err(Error::new("a substring cannot have a negative length"));
    }
    let (end, first) = (count.map_or(i64::MAX, |count| start.saturating_add(count)), start.max(1));
    Ok((first - 1, end.max(first) - first))
}

fn substring(text: &str, start: i64, count: Option<i64>) -> Result<&str> {
    extent(start, count).map(|(before, count)| cut(cut(text, before).1, count).0)
}

fn part(a: Arguments<'_>) -> Result<Value<'_>> {
    Ok(substring(a.text(0), a[1].integer(), a.get(2).map(Value::integer))?.into())
}

fn position(text: &str, wanted: &str, from: i64) -> i64 {
    let (before, rest) = cut(text, from.max(1) - 1);
    rest.find(wanted).map_or(0, |at| length(&text[..before.len() + at]) + 1)
}

fn trimmed(a: Arguments<'_>) -> impl Fn(char) -> bool {
    move |character| a.text_or(1, " ").contains(character)
}

/// Returns the text truncated to the wanted length, and the padding that fills the rest.
fn padded(a: Arguments<'_>) -> Result<(&str, String)> {
    let wanted = a[1].integer().max(0);
    check_text_size(wanted as usize)?;
    let text = cut(a.text(0), wanted).0;
    Ok((text, a.text_or(2, " ").chars().cycle().take((wanted - length(text)) as usize).collect()))
}

fn initcap(a: Arguments<'_>) -> Result<Value<'_>> {
    let (mut result, mut in_word) = (String::new(), false);
    for character in a.text(0).chars() {
        if in_word {
            result.extend(character.to_lowercase())
        } else {
            result.extend(character.to_uppercase())
        }
        in_word = character.is_alphanumeric();
    }
    Ok(result.into())
}

/// Joins the values with `separator`, and skips NULLs.
fn joined(values: &[Value<'_>], separator: &str) -> Result<Value<'static>> {
    let (mut texts, mut bytes) = (Vec::new(), 0);
    for value in values.iter().filter(|value| !value.is_null()) {
        bytes += texts.push_mut(value.to_text()?).len() + separator.len();
        check_text_size(bytes)?;
    }
    Ok(texts.join(separator).into())
}

fn array_to_string(a: Arguments<'_>) -> Result<Value<'_>> {
    if a[0].is_null() || a[1].is_null() {
        return Ok(Value::Null);
    }
    let shown = a[0].items().iter().map(|item| a.get(2).filter(|_| item.is_null()).unwrap_or(item).clone());
    joined(&shown.collect::<Vec<_>>(), a.text(1))
}

fn split_part(a: Arguments<'_>) -> Result<Value<'_>> {
    let (text, separator) = (a.text(0), a.text(1));
    let part = match a[2].integer() {
        0 => return Err(Error::new("the parts of a string count from 1, or back from -1")),
        number if separator.is_empty() => Some(text).filter(|_| number.unsigned_abs() == 1),
        number @ 1.. => nth_part(text, separator, number as usize - 1),
        number => text.split(separator).collect::<Vec<_>>().into_iter().nth_back(!number as usize),
    };
    Ok(part.unwrap_or_default().into())
}

fn string_to_array(a: Arguments<'_>) -> Result<Value<'_>> {
    let (text, null) = (a.text(0), a.get(2).filter(|it| !it.is_null()).map(Value::text));
    let parts: Vec<_> = match a.text(1) {
        _ if a[0].is_null() => return Ok(Value::Null),
        _ if text.is_empty() || a[1].is_null() => characters(text).collect(),
        "" => vec![text],
        separator => text.split(separator).collect(),
    };
    Ok(parts.into_iter().map(|part| Some(part).filter(|part| Some(*part) != null)).collect())
}

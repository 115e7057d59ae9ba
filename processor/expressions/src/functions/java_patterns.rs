//! Formats and parses dates with Java patterns, such as `yyyy-MM-dd`, and strftime patterns, such as `%Y-%m-%d`.

use std::borrow::Cow;
use std::fmt::Write;

use chrono::format::{Item, Parsed, StrftimeItems};
use logmill_formats::ColumnType;

use super::strftime::Pattern;
use crate::Value;
use crate::calendar::{SECOND, civil, nanos_of};
use crate::error::{Error, Result, quoted};
use crate::function::{Arguments, Library};
use crate::prepared::{Prepared, prepared};

const DEFAULT_PATTERN: &str = "%Y-%m-%d %H:%M:%S";

const FIELDS: [(&str, &str); 28] = [
    ("yyyy", "%Y"),
    ("yy", "%y"),
    ("MMMM", "%B"),
    ("MMM", "%b"),
    ("MM", "%m"),
    ("M", "%-m"),
    ("dd", "%d"),
    ("d", "%-d"),
    ("DDD", "%j"),
    ("D", "%-j"),
    ("HH", "%H"),
    ("H", "%-H"),
    ("hh", "%I"),
    ("h", "%-I"),
    ("mm", "%M"),
    ("m", "%-M"),
    ("ss", "%S"),
    ("s", "%-S"),
    ("SSS", "%3f"),
    ("SSSSSS", "%6f"),
    ("SSSSSSSSS", "%9f"),
    ("a", "%p"),
    ("EEEE", "%A"),
    ("EEE", "%a"),
    ("EE", "%a"),
    ("E", "%a"),
    ("Z", "%z"),
    ("xxx", "%:z"),
];

pub(super) fn add_to(library: &mut Library) {
    library
        .add("date_format(timestamp, format) -> string", |a| format(a[0].timestamp(), a.text(1)))
        .prepared_by(|constants| prepare_format(constants.text(1)?, |a| Ok(a[0].timestamp())));
    library
        .add("date_format(string, format) -> string", |a| format(standard(a.text(0))?, a.text(1)))
        .prepared_by(|constants| prepare_format(constants.text(1)?, |a| standard(a.text(0))));
    library
        .add("from_unixtime(int, format?) -> string", |a| {
            format(i128::from(a[0].integer()) * SECOND, a.text_or(1, DEFAULT_PATTERN))
        })
        .prepared_by(|constants| {
            prepare_format(constants.text_or(1, DEFAULT_PATTERN)?, |a| Ok(i128::from(a[0].integer()) * SECOND))
        });
    library.add("unix_timestamp(timestamp) -> bigint", |a| Ok(seconds(a[0].timestamp())));
    library.add("unix_timestamp(string) -> bigint", |a| standard(a.text(0)).map(seconds));
    library
        .add("unix_timestamp(string, format) -> bigint", |a| parse(a.text(0), a.text(1)).map(seconds))
        .prepared_by(|constants| prepare_parse(constants.text(1)?, seconds));
}

pub(super) fn standard(text: &str) -> Result<i128> {
    Ok(crate::cast::parse(text, &ColumnType::Timestamp { digits: 6 })?.timestamp())
}

fn seconds(nanos: i128) -> Value<'static> {
    Value::Integer(nanos.div_euclid(SECOND) as i64)
}

pub(super) fn is_strftime(pattern: &str) -> bool {
    pattern.split('%').skip(1).any(|rest| rest.starts_with(|next: char| next.is_ascii_alphabetic() || next == '-'))
}

/// Whether the pattern uses Java's case-sensitive spelling of year and month, or `HH:mm`. PostgreSQL's ignore case.
pub(super) fn is_java(pattern: &str) -> bool {
    let has_its_case = pattern.contains("yy") && pattern.contains('M') || pattern.contains("HH:mm");
    has_its_case && !pattern.contains(|it: char| it.is_ascii_digit()) && to_strftime(pattern).is_ok()
}

fn to_strftime(pattern: &str) -> Result<Cow<'_, str>> {
    if is_strftime(pattern) {
        return Ok(pattern.into());
    }
    let (mut translated, mut is_quoted, mut rest) = (String::new(), false, pattern);
    while let Some(first) = rest.chars().next() {
        let run;
        (run, rest) = rest.split_at(rest.len() - rest.trim_start_matches(first).len());
        match FIELDS.iter().find(|(java, _)| *java == run) {
            _ if first == '\'' => {
                translated += &run[..run.len() / 2];
                is_quoted ^= run.len() % 2 == 1;
            }
            _ if is_quoted || !first.is_ascii_alphabetic() => translated += &run.replace('%', "%%"),
            Some((_, strftime)) => translated += strftime,
            None => {
                let help = "Use yyyy, MM, dd, HH, mm, ss and SSS, or a strftime pattern such as '%Y-%m-%d'";
                return Err(Error::misuse(format!("`{run}` in a date pattern is not supported. {help}")));
            }
        }
    }
    Ok(translated.into())
}

fn invalid(pattern: &str) -> Error {
    Error::misuse(format!("{} is not a date pattern", quoted(pattern)))
}

pub(super) fn format(nanos: i128, pattern: &str) -> Result<Value<'static>> {
    let mut text = String::new();
    write!(text, "{}", civil(nanos)?.and_utc().format(&to_strftime(pattern)?)).map_err(|_| invalid(pattern))?;
    Ok(text.into())
}

/// Prepares `format` for the time that `nanos` takes from each row's arguments.
pub(super) fn prepare_format<'c>(
    pattern: &'c str,
    nanos: impl Fn(Arguments<'_>) -> Result<i128> + 'c,
) -> Option<Prepared<'c>> {
    let parsed = Pattern::new(&to_strftime(pattern).ok()?)?;
    prepared(move |a, text| {
        parsed.write(civil(nanos(a)?)?, text).map_err(|_| invalid(pattern))?;
        Ok(text.as_str().into())
    })
}

/// Parses text with a Java pattern. A field that the pattern lacks takes its lowest value.
pub(super) fn parse(text: &str, pattern: &str) -> Result<i128> {
    parse_items(text, pattern, &StrftimeItems::new(&to_strftime(pattern)?).parse().map_err(|_| invalid(pattern))?)
}

/// Prepares `parse` for each row's first argument. `value` makes the result from the nanoseconds.
pub(super) fn prepare_parse(pattern: &str, value: fn(i128) -> Value<'static>) -> Option<Prepared<'_>> {
    let items = StrftimeItems::new(&to_strftime(pattern).ok()?).parse_to_owned().ok()?;
    prepared(move |a, _| Ok(value(parse_items(a.text(0), pattern, &items)?)))
}

fn parse_items(text: &str, pattern: &str, items: &[Item<'_>]) -> Result<i128> {
    let mut fields = Parsed::new();
    let unreadable = |_| Error::unreadable(text, format!("a time in the pattern {}", quoted(pattern)));
    chrono::format::parse(&mut fields, text, items.iter()).map_err(unreadable)?;
    if fields.timestamp().is_none() {
        // Setting a field fails, and changes nothing, if the text has given it another value.
        let _ = (fields.set_hour12(12), fields.set_ampm(false), fields.set_minute(0), fields.set_second(0));
        if fields.to_naive_date().is_err() {
            let _ = (fields.set_month(1), fields.set_day(1));
        }
        if fields.year().or(fields.year_mod_100()).or(fields.isoyear()).is_none() {
            let _ = fields.set_year(1970);
        }
    }
    let offset = fields.offset().unwrap_or(0);
    Ok(nanos_of(fields.to_naive_datetime_with_offset(offset).map_err(unreadable)?) - i128::from(offset) * SECOND)
}

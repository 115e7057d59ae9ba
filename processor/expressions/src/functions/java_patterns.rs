//! Formats and parses dates with Java patterns, such as `yyyy-MM-dd`, and strftime patterns, such as `%Y-%m-%d`.

use std::borrow::Cow;
use std::fmt::Write;

use chrono::format::{Parsed, StrftimeItems};
use logmill_formats::ColumnType;

use crate::Value;
use crate::calendar::{SECOND, civil, nanos_of};
use crate::error::{Error, Result, quoted};
use crate::function::Library;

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
    library.add("date_format(timestamp, format) -> string", |a| format(a[0].timestamp(), a.text(1)));
    library.add("date_format(string, format) -> string", |a| format(standard(a.text(0))?, a.text(1)));
    library.add("from_unixtime(int, format?) -> string", |a| {
        format(i128::from(a[0].integer()) * SECOND, a.text_or(1, DEFAULT_PATTERN))
    });
    library.add("unix_timestamp(timestamp) -> bigint", |a| Ok(seconds(a[0].timestamp())));
    library.add("unix_timestamp(string) -> bigint", |a| standard(a.text(0)).map(seconds));
    library.add("unix_timestamp(string, format) -> bigint", |a| parse(a.text(0), a.text(1)).map(seconds));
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

/// Parses text with a Java pattern. A field that the pattern lacks takes its lowest value.
pub(super) fn parse(text: &str, pattern: &str) -> Result<i128> {
    let (strftime, mut fields) = (to_strftime(pattern)?, Parsed::new());
    let items = StrftimeItems::new(&strftime).parse().map_err(|_| invalid(pattern))?;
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

//! The settings that a session has. Each accepts only the values with which Logmill behaves as PostgreSQL would.

use logmill_pg_catalog::SERVER_VERSION;
use logmill_types::units::excerpt;

use crate::failure::{Failure, Outcome, state};

#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// It can be shown, and not set.
    Fixed,
    /// It can be set only to the value that it starts with.
    Unchanged,
    Boolean,
    /// It takes one of these words.
    OneOf(&'static [&'static str]),
    Milliseconds,
    ApplicationName,
    Encoding,
    DateStyle,
    TimeZone,
    SearchPath,
}

pub(super) struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    /// Whether the client is told its value at the start, and of each change.
    pub is_reported: bool,
    rule: Rule,
}

const fn reported(name: &'static str, default: &'static str, rule: Rule) -> Setting {
    Setting { name, default, is_reported: true, rule }
}

const fn quiet(name: &'static str, default: &'static str, rule: Rule) -> Setting {
    Setting { name, default, is_reported: false, rule }
}

/// PostgreSQL, too, treats READ UNCOMMITTED as READ COMMITTED.
const ISOLATION: Rule = Rule::OneOf(&["read committed", "read uncommitted"]);

const LEVELS: &[&str] = &["debug5", "debug4", "debug3", "debug2", "debug1", "log", "notice", "warning", "error"];

/// `jit`, `lock_timeout`, `row_security` and `synchronous_commit` take any value, since Logmill's behaviour fits each.
pub(super) const SETTINGS: &[Setting] = &[
    reported("application_name", "", Rule::ApplicationName),
    quiet("bytea_output", "hex", Rule::Unchanged),
    reported("client_encoding", "UTF8", Rule::Encoding),
    quiet("client_min_messages", "notice", Rule::OneOf(LEVELS)),
    reported("DateStyle", "ISO, MDY", Rule::DateStyle),
    quiet("default_transaction_deferrable", "off", Rule::Boolean),
    quiet("default_transaction_isolation", "read committed", ISOLATION),
    reported("default_transaction_read_only", "off", Rule::Boolean),
    quiet("extra_float_digits", "1", Rule::OneOf(&["1", "2", "3"])),
    quiet("idle_in_transaction_session_timeout", "0", Rule::Unchanged),
    quiet("idle_session_timeout", "0", Rule::Unchanged),
    reported("in_hot_standby", "off", Rule::Fixed),
    reported("integer_datetimes", "on", Rule::Fixed),
    reported("IntervalStyle", "postgres", Rule::Unchanged),
    reported("is_superuser", "off", Rule::Fixed),
    quiet("jit", "off", Rule::Boolean),
    quiet("lc_collate", "C", Rule::Fixed),
    quiet("lc_ctype", "C.UTF-8", Rule::Fixed),
    quiet("lock_timeout", "0", Rule::Milliseconds),
    quiet("max_identifier_length", "249", Rule::Fixed),
    quiet("max_index_keys", "32", Rule::Fixed),
    quiet("role", "none", Rule::Unchanged),
    quiet("row_security", "on", Rule::Boolean),
    quiet("search_path", "\"$user\", public", Rule::SearchPath),
    reported("server_encoding", "UTF8", Rule::Fixed),
    reported("server_version", SERVER_VERSION, Rule::Fixed),
    quiet("server_version_num", "150000", Rule::Fixed),
    reported("session_authorization", "", Rule::Unchanged),
    reported("standard_conforming_strings", "on", Rule::Unchanged),
    quiet("statement_timeout", "0", Rule::Milliseconds),
    quiet("synchronous_commit", "on", Rule::OneOf(&["on", "off", "local", "remote_write"])),
    reported("TimeZone", "UTC", Rule::TimeZone),
    quiet("transaction_deferrable", "off", Rule::Boolean),
    quiet("transaction_isolation", "read committed", ISOLATION),
    quiet("transaction_read_only", "off", Rule::Boolean),
];

const MAX_VALUE_BYTES: usize = 1000;

/// PostgreSQL cuts `application_name` to this many bytes.
const MAX_APPLICATION_NAME_BYTES: usize = 63;

const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1)];

pub(crate) fn parse_boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "on" | "true" | "t" | "yes" | "y" | "1" => Some(true),
        "off" | "false" | "f" | "no" | "n" | "0" => Some(false),
        _ => None,
    }
}

/// Returns PostgreSQL's name for an encoding that needs no conversion. Punctuation in the name does not count.
pub(crate) fn encoding_named(name: &str) -> Option<&'static str> {
    match name.replace(|it: char| !it.is_ascii_alphanumeric(), "").to_ascii_uppercase().as_str() {
        "UTF8" | "UNICODE" => Some("UTF8"),
        "SQLASCII" => Some("SQL_ASCII"),
        _ => None,
    }
}

/// Parses a duration such as `5s`. A number alone is in milliseconds.
pub(super) fn parse_milliseconds(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|it: char| it.is_ascii_alphabetic()).unwrap_or(text.len()));
    let (_, size) = UNITS.into_iter().find(|(name, _)| *name == unit.trim() || unit.is_empty() && *name == "ms")?;
    let millis = (number.trim().parse::<f64>().ok()? * size as f64).round();
    (0.0..=f64::from(i32::MAX)).contains(&millis).then_some(millis as u64)
}

fn format_milliseconds(millis: u64) -> String {
    let unit = UNITS.into_iter().find(|(_, size)| millis > 0 && millis.is_multiple_of(*size));
    unit.map_or_else(|| "0".to_owned(), |(name, size)| format!("{}{name}", millis / size))
}

fn is_utc(zone: &str) -> bool {
    let names = ["utc", "uct", "gmt", "z", "zulu", "universal", "greenwich"];
    let zone = zone.strip_prefix("etc/").unwrap_or(zone);
    let offset = ["utc", "gmt"].into_iter().find_map(|name| zone.strip_prefix(name)).unwrap_or(zone);
    names.contains(&zone) || offset.contains('0') && offset.chars().all(|it| "+-0:".contains(it))
}

impl Setting {
    /// Returns the value as SHOW gives it, if the setting can have it. `initial` is its value at the session's start.
    pub fn accept(&self, value: &str, initial: &str) -> Outcome<String> {
        let (name, lower) = (self.name, value.trim().to_ascii_lowercase());
        let mut items = lower.split(',').map(|item| item.trim().trim_matches('"'));
        let on_or_off = parse_boolean(&lower).map(|is_on| if is_on { "on" } else { "off" });
        let (accepted, hint) = match self.rule {
            Rule::Fixed => {
                return Err(Failure::new(state::CANT_CHANGE_RUNTIME_PARAM, format!("`{name}` cannot be changed")));
            }
            Rule::ApplicationName => {
                let printable = value.bytes().map(|it| if (32..127).contains(&it) { char::from(it) } else { '?' });
                return Ok(printable.take(MAX_APPLICATION_NAME_BYTES).collect());
            }
            _ if value.len() > MAX_VALUE_BYTES => (None, format!("use at most {MAX_VALUE_BYTES} bytes")),
            Rule::Unchanged => {
                let is_zero = initial == "0" && parse_milliseconds(&lower) == Some(0);
                let is_same = value.eq_ignore_ascii_case(initial) || on_or_off == Some(initial) || is_zero;
                (is_same.then(|| initial.to_owned()), format!("it is always `{initial}`"))
            }
            Rule::Boolean => (on_or_off.map(str::to_owned), "use `on` or `off`".to_owned()),
            Rule::OneOf(words) => {
                (words.contains(&lower.as_str()).then(|| lower.clone()), format!("use `{}`", words.join("` or `")))
            }
            Rule::Milliseconds => {
                (parse_milliseconds(&lower).map(format_milliseconds), "use a duration such as `30s`, or 0".to_owned())
            }
            Rule::Encoding => (encoding_named(value).map(str::to_owned), "use `UTF8`".to_owned()),
            Rule::DateStyle => {
                let is_usual = items.all(|item| ["iso", "mdy", "us"].contains(&item));
                (is_usual.then(|| self.default.to_owned()), format!("it is always `{}`", self.default))
            }
            Rule::TimeZone => {
                let hint = "a session is always in UTC. Convert a value with AT TIME ZONE";
                (is_utc(&lower).then(|| self.default.to_owned()), hint.to_owned())
            }
            Rule::SearchPath => {
                let hint = "all tables are in `public`, so the path must have it";
                (items.any(|item| item == "public").then(|| value.to_owned()), hint.to_owned())
            }
        };
        accepted.ok_or_else(|| {
            let is_malformed = matches!(self.rule, Rule::Boolean | Rule::Milliseconds);
            let state = if is_malformed { state::INVALID_PARAMETER_VALUE } else { state::FEATURE_NOT_SUPPORTED };
            Failure::new(state, format!("`{name}` cannot be `{}`", excerpt(value))).with_hint(hint)
        })
    }
}

//! Parses and formats human-readable durations and sizes.

use chrono::DateTime;

use crate::time::Millis;
use crate::{Error, Result};

const DAY: Millis = 86_400_000;

/// The longest duration, 100 years. It is short enough that sums of times and durations cannot overflow.
pub const MAX_DURATION: Millis = 36_500 * DAY;

/// Truncates a user's text to 60 characters, for quoting in a message.
pub fn excerpt(text: &str) -> String {
    crate::error::shorten(text, 60)
}

fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_ascii_lowercase()))
}

/// Truncates a reason, which may quote a huge value, so that it fits in a record header.
pub fn shorten_reason(reason: &str) -> String {
    crate::error::shorten(reason, 400)
}

/// Reads `500ms`, `30s`, `20m`, `2h`, `7d`, `2 hours` or `0`.
pub fn parse_duration(text: &str) -> Result<Millis> {
    let millis = number_and_unit(text).and_then(|(number, unit)| {
        let unit = match unit.as_str() {
            "" if number == 0.0 => 0,
            "ms" | "millisecond" | "milliseconds" => 1,
            "s" | "sec" | "secs" | "second" | "seconds" => 1000,
            "m" | "min" | "mins" | "minute" | "minutes" => 60_000,
            "h" | "hour" | "hours" => 3_600_000,
            "d" | "day" | "days" => DAY,
            "w" | "week" | "weeks" => 7 * DAY,
            _ => return None,
        };
        Some((number * unit as f64).round() as Millis)
    });
    millis.filter(|millis| *millis <= MAX_DURATION).ok_or_else(|| {
        Error::invalid(format!("`{}` is not a duration of up to 100 years", excerpt(text)))
            .with_help("write a number and a unit, such as 500ms, 30s, 20m, 2h, 7d or '2 hours'")
    })
}

/// Formats a duration exactly, in the largest unit up to days that divides it. [`parse_duration`] reads the result.
pub fn format_duration(millis: Millis) -> String {
    let units = [(DAY, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    match units.into_iter().find(|(size, _)| millis % size == 0) {
        _ if millis == 0 => "0s".to_owned(),
        Some((size, name)) => format!("{}{name}", millis / size),
        None => format!("{millis}ms"),
    }
}

/// Reads `512MiB`, `10GB` or a number of bytes.
pub fn parse_size(text: &str) -> Result<u64> {
    let bytes = number_and_unit(text).and_then(|(number, unit)| {
        let unit: u64 = match unit.as_str() {
            "" | "b" => 1,
            "kb" => 1000,
            "mb" => 1_000_000,
            "gb" => 1_000_000_000,
            "tb" => 1_000_000_000_000,
            "k" | "kib" => 1 << 10,
            "m" | "mib" => 1 << 20,
            "g" | "gib" => 1 << 30,
            "t" | "tib" => 1 << 40,
            _ => return None,
        };
        Some((number * unit as f64) as u64)
    });
    bytes.filter(|bytes| *bytes < 1 << 60).ok_or_else(|| {
        Error::invalid(format!("`{}` is not a size", excerpt(text)))
            .with_help("write a number and a unit, such as 512MiB or 10GB")
    })
}

pub fn format_size(bytes: u64) -> String {
    let units = [(1u64 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|(size, _)| bytes >= *size) {
        Some((size, name)) if bytes.is_multiple_of(size) => format!("{} {name}", bytes / size),
        Some((size, name)) => format!("{:.1} {name}", bytes as f64 / size as f64),
        None => format!("{bytes} B"),
    }
}

/// Formats a count with its noun, such as `1 record` or `2 records`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Reads RFC 3339, or a duration before `now` such as `-2h`.
pub fn parse_time(text: &str, now: Millis) -> Result<Millis> {
    if let Some(ago) = text.strip_prefix('-') {
        return Ok(now - parse_duration(ago)?);
    }
    DateTime::parse_from_rfc3339(text).map(|time| time.timestamp_millis()).map_err(|_| {
        Error::invalid(format!("`{}` is not a time", excerpt(text)))
            .with_help("write RFC 3339, such as 2024-03-10T14:00:00Z, or a time ago, such as -2h")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_in_each_spelling_and_written_back() {
        for (text, millis, shortest) in [
            ("500ms", 500, "500ms"),
            ("30s", 30_000, "30s"),
            ("1.5 Minutes", 90_000, "90s"),
            ("2 hours", 7_200_000, "2h"),
            ("7d", 7 * DAY, "7d"),
            ("0", 0, "0s"),
        ] {
            assert_eq!(parse_duration(text), Ok(millis));
            assert_eq!(format_duration(millis), shortest);
        }
        for wrong in ["", "5", "-1s", "1 fortnight", "1e400s", "99999999999d", "1..2s"] {
            assert!(parse_duration(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn sizes_tell_decimal_units_from_binary() {
        assert_eq!(parse_size("512MiB"), Ok(512 << 20));
        assert_eq!(parse_size("10GB"), Ok(10_000_000_000));
        assert!(parse_size("lots").is_err());
        assert_eq!(format_size(1536), "1.5 KiB");
    }
}

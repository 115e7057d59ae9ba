//! Writes values in PostgreSQL's text form, as a session in UTC with the default settings has it.

use std::fmt::{self, LowerExp};
use std::io::Write;

use chrono::{DateTime, Datelike};
use logmill_engine::connection::SqlValue;
use logmill_text::intervals::{Interval, NANOS_PER_DAY, clock_text};
use logmill_text::timestamps::SECONDS_PER_DAY;

use super::{Scalar, Type, numeric, time_out_of_range};
use crate::failure::Outcome;

fn put(out: &mut Vec<u8>, text: fmt::Arguments<'_>) {
    out.write_fmt(text).expect("a Vec takes any write");
}

/// Appends a value. Times are cut to a multiple of `step` nanoseconds.
pub(super) fn write(out: &mut Vec<u8>, kind: Type, value: &SqlValue, step: i64) -> Outcome {
    match &*kind.coerce(value) {
        SqlValue::Null => out.extend_from_slice(b"NULL"),
        SqlValue::Boolean(it) => out.push(if *it { b't' } else { b'f' }),
        SqlValue::Integer(it) => put(out, format_args!("{it}")),
        SqlValue::Float(it) => write_float(out, *it, 6),
        SqlValue::Double(it) => write_float(out, *it, 15),
        SqlValue::Decimal { unscaled, scale } => numeric::write_text(out, *unscaled, *scale, kind.modifier),
        SqlValue::Text(it) => out.extend_from_slice(it.as_bytes()),
        SqlValue::Bytes(it) => {
            out.extend_from_slice(b"\\x");
            write_hex(out, it);
        }
        SqlValue::Uuid(it) => {
            write_hex(out, &it[..4]);
            for part in [&it[4..6], &it[6..8], &it[8..10], &it[10..]] {
                out.push(b'-');
                write_hex(out, part);
            }
        }
        SqlValue::Date(days) => write_date(out, (*days).into(), format_args!(""))?,
        SqlValue::Time(nanos) => out.extend_from_slice(clock_text((nanos - nanos % step).unsigned_abs()).as_bytes()),
        SqlValue::Timestamp(nanos) => {
            let days = nanos.div_euclid(NANOS_PER_DAY.into()).try_into().map_err(|_| time_out_of_range())?;
            let of_day = nanos.rem_euclid(NANOS_PER_DAY.into()) as i64;
            let zone = if kind.scalar == Scalar::Timestamp { "" } else { "+00" };
            write_date(out, days, format_args!(" {}{zone}", clock_text((of_day - of_day % step) as u64)))?;
        }
        SqlValue::Interval { months, days, nanos } => {
            put(out, format_args!("{}", Interval { months: *months, days: *days, nanos: nanos - nanos % step }));
        }
        SqlValue::Array(items) => {
            let mut text = Vec::new();
            out.push(b'{');
            for (at, item) in items.iter().enumerate() {
                out.extend((at > 0).then_some(b','));
                text.clear();
                write(&mut text, kind.of_elements(), item, step)?;
                match item {
                    SqlValue::Null | SqlValue::Array(_) => out.extend_from_slice(&text),
                    _ => write_element(out, &text),
                }
            }
            out.push(b'}');
        }
    }
    Ok(())
}

/// Appends the text of an array's element, in quotes if it could be misread without them.
pub(super) fn write_element(out: &mut Vec<u8>, text: &[u8]) {
    let is_special = |byte: &u8| b"{},\"\\ \t\n\r\x0b\x0c".contains(byte);
    if !text.is_empty() && !text.eq_ignore_ascii_case(b"NULL") && !text.iter().any(is_special) {
        return out.extend_from_slice(text);
    }
    out.push(b'"');
    for byte in text {
        out.extend(b"\"\\".contains(byte).then_some(b'\\'));
        out.push(*byte);
    }
    out.push(b'"');
}

fn write_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend(bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|it| b"0123456789abcdef"[usize::from(it)]));
}

/// Appends a date, then `time`, and then the era if the date is before the year 1.
fn write_date(out: &mut Vec<u8>, days: i64, time: fmt::Arguments<'_>) -> Outcome {
    let midnight = days.checked_mul(SECONDS_PER_DAY).and_then(|seconds| DateTime::from_timestamp(seconds, 0));
    let date = midnight.ok_or_else(time_out_of_range)?.date_naive();
    let (is_common_era, year) = date.year_ce();
    let era = if is_common_era { "" } else { " BC" };
    put(out, format_args!("{year:04}-{:02}-{:02}{time}{era}", date.month(), date.day()));
    Ok(())
}

/// Appends the fewest digits that read back as the same number. From `10^limit` on, it has an exponent.
fn write_float<T: Copy + Into<f64> + LowerExp + fmt::Display>(out: &mut Vec<u8>, value: T, limit: i32) {
    let start = out.len();
    match value.into() {
        nan if nan.is_nan() => return out.extend_from_slice(b"NaN"),
        f64::INFINITY => return out.extend_from_slice(b"Infinity"),
        f64::NEG_INFINITY => return out.extend_from_slice(b"-Infinity"),
        _ => put(out, format_args!("{value:e}")),
    }
    let end = out.iter().rposition(|byte| *byte == b'e').unwrap_or(start);
    let exponent: i32 = str::from_utf8(&out[end + 1..]).ok().and_then(|it| it.parse().ok()).unwrap_or_default();
    if (-4..limit).contains(&exponent) {
        out.truncate(start);
        put(out, format_args!("{value}"));
    } else {
        out.truncate(end);
        put(out, format_args!("e{exponent:+03}"));
    }
}

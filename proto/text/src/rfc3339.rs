//! Reads and writes the usual form of a timestamp, `2024-03-10T14:00:00.123Z`, a word at a time.

use chrono_tz::Tz;

use crate::conventions::{Conventions, Instant, NANOS_PER_SECOND};
use crate::digits::{self, POWERS, ZEROS, append_first, over_nine, spread, word_at};
use crate::timestamps::{SECONDS_PER_DAY, WRITABLE_SECONDS};

/// The arithmetic counts years from March, so that a leap day ends its year, and from the year -400, so that no number
/// is negative. This is how many days that origin lies before 1970.
const DAYS_BEFORE_1970: i64 = 719_468 + DAYS_IN_400_YEARS as i64;
const DAYS_IN_400_YEARS: u32 = 146_097;
const DAYS_IN_4_YEARS: u32 = 1461;

/// Converts a date of the years 0 to 9999 to days since 1970. Returns `None` if the date does not exist.
#[inline(always)]
fn days_of(year: u32, month: u32, day: u32) -> Option<i64> {
    const LENGTHS: [u8; 13] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let is_leap = || year.is_multiple_of(if year.is_multiple_of(100) { 400 } else { 4 });
    if day.wrapping_sub(1) >= u32::from(*LENGTHS.get(month as usize)?) && !((month, day) == (2, 29) && is_leap()) {
        return None;
    }
    let (years, months) = if month > 2 { (year + 400, month - 3) } else { (year + 399, month + 9) };
    let days = years * 365 + years / 4 - years / 100 + years / 400 + (153 * months + 2) / 5 + day - 1;
    Some(i64::from(days) - DAYS_BEFORE_1970)
}

/// Converts days since 1970 to a year, month and day. Returns `None` outside the years 0 to 9999.
#[inline]
pub fn date_parts(days: i64) -> Option<[u32; 3]> {
    if !(WRITABLE_SECONDS.start / SECONDS_PER_DAY..WRITABLE_SECONDS.end / SECONDS_PER_DAY).contains(&days) {
        return None;
    }
    // Counting quarters of days makes all centuries equally long, and then all years.
    let quarters = 4 * (days + DAYS_BEFORE_1970) as u32 + 3;
    let (centuries, quarters) = (quarters / DAYS_IN_400_YEARS, (quarters % DAYS_IN_400_YEARS) | 3);
    let (years, day_of_year) = (100 * centuries + quarters / DAYS_IN_4_YEARS, quarters % DAYS_IN_4_YEARS / 4);
    let months = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * months + 2) / 5 + 1;
    Some(if months < 10 { [years - 400, months + 3, day] } else { [years - 399, months - 9, day] })
}

/// Matches a word with a pattern in which `0` stands for any digit. Each byte of the result is the two-digit number
/// that starts at its position.
#[inline(always)]
fn pairs(word: u64, pattern: &[u8; 8]) -> Option<[u32; 8]> {
    let separators = u64::from_le_bytes(pattern.map(|byte| if byte == b'0' { 0 } else { 0xff }));
    let digits = word ^ u64::from_le_bytes(*pattern);
    (over_nine(digits) | digits & separators == 0).then(|| (digits * 10 + (digits >> 8)).to_le_bytes().map(u32::from))
}

/// Parses a timestamp that has seconds and no numeric offset. Without a `Z`, the zone must be UTC.
/// Returns `None` for any other text, whether or not that is a timestamp.
#[inline]
pub fn parse_usual(text: &[u8], conventions: &Conventions) -> Option<Instant> {
    if !matches!(text.first_chunk::<19>()?[10], b'T' | b' ') {
        return None;
    }
    let [century, ..] = pairs(word_at(text, 0), b"0000-00-")?;
    let [year, _, _, month, _, _, day, _] = pairs(word_at(text, 2), b"00-00-00")?;
    let [hour, _, _, minute, _, _, second, _] = pairs(word_at(text, 11), b"00:00:00")?;
    let (mut nanos, mut end) = (0, 19);
    if text.get(end) == Some(&b'.') {
        let word = word_at(text, 20);
        let count = Some(digits::count(word)).filter(|count| *count > 0)?;
        (nanos, end) = (digits::value(word, count) * POWERS[8 - count] * 10, 20 + count);
        if let Some(ninth @ b'0'..=b'9') = text.get(end) {
            (nanos, end) = (nanos + u64::from(ninth - b'0'), end + 1);
        }
    }
    let is_placed = matches!((text.get(end..)?, conventions.zone), ([b'Z'], _) | ([], Tz::UTC));
    if !is_placed || hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    let days = days_of(century * 100 + year, month, day)?;
    Some((days * SECONDS_PER_DAY + i64::from(hour * 3600 + minute * 60 + second), nanos as u32))
}

/// Returns three numbers below 100 as a word of text, with `separator` between them.
#[inline(always)]
fn three_pairs([first, second, third]: [u32; 3], separator: u8) -> u64 {
    let numbers = u64::from(first) | u64::from(second) << 24 | u64::from(third) << 48;
    let tens = ((numbers * 103) >> 10) & 0x000f_0000_0f00_000f;
    tens | (numbers - tens * 10) << 8 | u64::from_le_bytes([b'0', b'0', separator, b'0', b'0', separator, b'0', b'0'])
}

#[inline(always)]
pub fn write_date(out: &mut Vec<u8>, days: i64) -> Option<()> {
    let [year, month, day] = date_parts(days)?;
    out.extend_from_slice(&[year / 1000, year / 100 % 10].map(|digit| b'0' + digit as u8));
    out.extend_from_slice(&three_pairs([year % 100, month, day], b'-').to_le_bytes());
    Some(())
}

/// Writes `HH:MM:SS`, followed by a fraction of 3, 6 or 9 digits unless the fraction is zero.
#[inline]
pub fn write_time_of_day(out: &mut Vec<u8>, nanos_of_day: i64) {
    let (seconds, nanos) = (nanos_of_day / NANOS_PER_SECOND, nanos_of_day % NANOS_PER_SECOND);
    write_clock(out, seconds as u32, nanos as u32 % NANOS_PER_SECOND as u32);
}

#[inline(always)]
fn write_clock(out: &mut Vec<u8>, seconds: u32, nanos: u32) {
    out.extend_from_slice(&three_pairs([seconds / 3600 % 100, seconds / 60 % 60, seconds % 60], b':').to_le_bytes());
    if nanos != 0 {
        let (first, rest) = (b'0' + (nanos / 100_000_000 % 10) as u8, spread(nanos % 100_000_000));
        let count = 2 + 3 * usize::from(rest >> 16 != 0) + 3 * usize::from(rest >> 40 != 0);
        out.extend_from_slice(&[b'.', first]);
        append_first(out, &(rest | ZEROS).to_le_bytes(), count);
    }
}

pub fn write_local(out: &mut Vec<u8>, (seconds, nanos): Instant) -> Option<()> {
    write_date(out, seconds.div_euclid(SECONDS_PER_DAY))?;
    out.push(b'T');
    write_clock(out, seconds.rem_euclid(SECONDS_PER_DAY) as u32, nanos);
    Some(())
}

/// Splits a count of units since 1970 into seconds and nanoseconds. The usual units are divided by as constants, which
/// is several times faster.
#[inline(always)]
pub fn instant_of(value: i64, units_per_second: i64) -> Instant {
    let split = |units: i64| (value.div_euclid(units), (value.rem_euclid(units) * (NANOS_PER_SECOND / units)) as u32);
    match units_per_second {
        1000 => split(1000),
        1_000_000 => split(1_000_000),
        NANOS_PER_SECOND => split(NANOS_PER_SECOND),
        other => split(other),
    }
}

#[inline]
pub fn write_instant(out: &mut Vec<u8>, value: i64, units_per_second: i64) -> Option<()> {
    write_local(out, instant_of(value, units_per_second))?;
    out.push(b'Z');
    Some(())
}

//! Rewrites less common date and time formats in the form of RFC 3339.

use std::borrow::Cow;

use chrono::Month;
use chrono_tz::Tz;

use crate::DateOrder;

/// The input limit. It is longer than any timestamp with the longest zone name.
const MAX_BYTES: usize = 100;

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Parses a numeric date. Returns its year, month and day, and the text that follows.
fn date(text: &str, order: Option<DateOrder>) -> Result<Option<([&str; 3], &str)>, String> {
    let (first, rest) = split_digits(text);
    if first.len() == 8 && rest.starts_with('T') {
        return Ok(Some(([&first[..4], &first[4..6], &first[6..]], rest)));
    }
    let others = rest.chars().next().filter(|separator| "/.-".contains(*separator)).and_then(|separator| {
        let (second, rest) = split_digits(&rest[1..]);
        let (third, rest) = split_digits(rest.strip_prefix(separator)?);
        Some((second, third, rest))
    });
    let Some((second, third, rest)) = others else { return Ok(None) };
    match ([first.len(), second.len(), third.len()], order) {
        ([4, 1..=2, 1..=2], _) => Ok(Some(([first, second, third], rest))),
        ([1..=2, 1..=2, 4], Some(DateOrder::DayFirst)) => Ok(Some(([third, second, first], rest))),
        ([1..=2, 1..=2, 4], Some(DateOrder::MonthFirst)) => Ok(Some(([third, first, second], rest))),
        ([1..=2, 1..=2, 4], None) => {
            Err("may have its day or its month first: set the table's date_order to 'dmy' or 'mdy'".to_owned())
        }
        ([1..=2, 1..=2, 2], _) => Err("does not say its century: write the year with four digits".to_owned()),
        _ => Ok(None),
    }
}

const MONTH_NUMBERS: [&str; 12] = ["01", "02", "03", "04", "05", "06", "07", "08", "09", "10", "11", "12"];

/// Like `date`, but for `4 Mar 2024`, `04-Mar-2024`, `March 4, 2024` or `Mon, 04 Mar 2024`.
fn named_date(text: &str) -> Option<([&str; 3], &str)> {
    let text = text
        .split_once(", ")
        .filter(|(day, _)| day.len() == 3 && day.chars().all(char::is_alphabetic))
        .map_or(text, |it| it.1);
    let mut words = text.splitn(3, [' ', '-']).map(|word| word.trim_end_matches([',', '.']));
    let (first, second, (year, rest)) = (words.next()?, words.next()?, split_digits(words.next()?));
    let (day, name) = if first.starts_with(char::is_numeric) { (first, second) } else { (second, first) };
    let is_named = |month: Month| month.name().get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
    let (_, month) = (1u8..).zip(MONTH_NUMBERS).find(|(at, _)| Month::try_from(*at).is_ok_and(is_named))?;
    (year.len() == 4 && name.len() >= 3 && day.len() <= 2).then_some(([year, month, day], rest))
}

/// Rewrites `210500` as `21:05:00`. Use it only after a date, since the digits could otherwise be an epoch count.
fn compact_clock(text: &str) -> Option<String> {
    let (digits, rest) = split_digits(text);
    (digits.len() == 6).then(|| format!("{}:{}:{}{rest}", &digits[..2], &digits[2..4], &digits[4..]))
}

/// Rewrites a time such as `9:05 PM` in 24-hour form. A UTC offset that follows is kept.
pub(crate) fn clock(text: &str) -> Option<String> {
    let (hour, rest) = split_digits(text);
    let (hour, rest) = (hour.parse::<u8>().ok()?, rest.to_ascii_uppercase());
    let half = [("AM", 0), ("PM", 12)].into_iter().find_map(|(mark, hours)| Some((rest.split_once(mark)?, hours)));
    Some(match half {
        Some(((minutes, offset), hours)) if (1..=12).contains(&hour) => {
            format!("{:02}{}{offset}", hour % 12 + hours, minutes.trim_end())
        }
        _ => format!("{hour:02}{rest}"),
    })
}

/// Splits `Europe/Paris`, `[Europe/Paris]` or `GMT` off the end. Ambiguous abbreviations such as `EST` are left.
fn split_zone(text: &str) -> (&str, Option<Tz>) {
    let named = text.trim_end_matches(']').rsplit_once([' ', '[']).and_then(|(rest, name)| {
        let is_certain = name.contains('/') || ["UTC", "GMT"].contains(&name);
        Some((rest.trim_end(), Some(name.parse().ok().filter(|_| is_certain)?)))
    });
    named.unwrap_or((text, None))
}

/// Returns the text in RFC 3339 form, with any zone that it names, or `None` if it does not begin with a date.
pub(crate) fn standard(text: &[u8], order: Option<DateOrder>) -> Result<Option<(String, Option<Tz>)>, String> {
    let Some(text) = str::from_utf8(text).ok().filter(|text| text.len() <= MAX_BYTES) else { return Ok(None) };
    let Some(([year, month, day], rest)) = date(text, order)?.or_else(|| named_date(text)) else { return Ok(None) };
    let (rest, zone) = split_zone(rest);
    let time = match rest {
        "" => Some("00:00".to_owned()),
        rest => rest
            .strip_prefix(['T', 't', ' ', ','])
            .and_then(|rest| compact_clock(rest).or_else(|| clock(rest.trim_start()))),
    };
    Ok(time.map(|time| (format!("{year}-{month:0>2}-{day:0>2}T{time}"), zone)))
}

/// Returns a name with its ASCII letters in lower case. It is copied only if that changes it.
#[inline]
pub fn ascii_lowercase(name: &str) -> Cow<'_, str> {
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) { name.to_ascii_lowercase().into() } else { name.into() }
}

//! `to_char`, `to_date` and `to_timestamp`, with PostgreSQL's patterns such as `YYYY-MM-DD HH24:MI`.

use std::fmt::Write;

use chrono::{Datelike, Month, NaiveDate, NaiveDateTime, Weekday};
use logmill_text::intervals::{Interval, NANOS_PER_HOUR, NANOS_PER_MINUTE};

use super::date_parts::JULIAN_1970;
use super::java_patterns::{self, is_java, is_strftime};
use crate::Value;
use crate::calendar::{DAY, SECOND, civil, counted_year, midnight, time_of_day};
use crate::error::{Error, Result, quoted};
use crate::function::{Arguments, Library};
use crate::prepared::{Constants, Prepared, prepared};

const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
const ROMAN: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

/// The pattern keywords and their default widths. A keyword comes before any shorter one that is its prefix.
const KEYWORDS: [(&str, usize); 54] = [
    ("A.D.", 0),
    ("A.M.", 0),
    ("AD", 0),
    ("AM", 0),
    ("B.C.", 0),
    ("BC", 0),
    ("CC", 2),
    ("DAY", 9),
    ("DDD", 3),
    ("DD", 2),
    ("DY", 0),
    ("D", 1),
    ("FF1", 1),
    ("FF2", 2),
    ("FF3", 3),
    ("FF4", 4),
    ("FF5", 5),
    ("FF6", 6),
    ("HH24", 2),
    ("HH12", 2),
    ("HH", 2),
    ("IDDD", 3),
    ("ID", 1),
    ("IW", 2),
    ("IYYY", 4),
    ("IYY", 3),
    ("IY", 2),
    ("I", 1),
    ("J", 1),
    ("MI", 2),
    ("MM", 2),
    ("MONTH", 9),
    ("MON", 0),
    ("MS", 3),
    ("OF", 0),
    ("P.M.", 0),
    ("PM", 0),
    ("Q", 1),
    ("RM", 4),
    ("SSSSS", 1),
    ("SSSS", 1),
    ("SS", 2),
    ("TZH", 0),
    ("TZM", 2),
    ("TZ", 0),
    ("US", 6),
    ("WW", 2),
    ("W", 1),
    ("Y,YYY", 0),
    ("YYYY", 4),
    ("YYY", 3),
    ("YY", 2),
    ("Y", 1),
    ("FX", 0),
];

pub(super) fn add_to(library: &mut Library) {
    library
        .add("to_char(timestamp, format) -> string", |a| match a.text(1) {
            pattern if is_strftime(pattern) => java_patterns::format(a[0].timestamp(), pattern),
            pattern => format(pattern, &Subject::of_timestamp(a[0].timestamp())?),
        })
        .prepared_by(prepare_format);
    library.add("to_char(interval, format) -> string", |a| {
        format(a.text(1), &Subject { parts: a[0].interval(), date: None })
    });
    library.add("to_timestamp(string, format) -> timestamp", parse).prepared_by(prepare_parse);
    library.add("to_date(string, format) -> date", parse).prepared_by(prepare_parse);
}

fn month_names() -> impl Iterator<Item = &'static str> {
    (1..=12u8).flat_map(Month::try_from).map(|month| month.name())
}

struct Field<'a> {
    keyword: &'static str,
    width: usize,
    /// The keyword as the pattern spells it. A month or day name is output in the same letter case.
    written: &'a str,
    /// Whether the keyword has the prefix `FM`.
    is_unpadded: bool,
    /// The keyword's ordinal suffix, `TH` or `th`, if it has one.
    ordinal: Option<&'a str>,
}

enum Item<'a> {
    Field(Field<'a>),
    Character(char),
}

/// Whether `text` starts with the keyword, either all in one letter case or as a capitalised name such as `Month`.
fn starts_with(text: &str, keyword: &str) -> bool {
    text.get(..keyword.len()).filter(|start| start.eq_ignore_ascii_case(keyword)).is_some_and(|start| {
        start == keyword
            || !start.contains(|it: char| it.is_ascii_uppercase())
            || ["Day", "Dy", "Month", "Mon"].contains(&start)
    })
}

fn items(mut pattern: &str) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    while !pattern.is_empty() {
        let is_unpadded = starts_with(pattern, "FM") || starts_with(pattern, "TM");
        pattern = &pattern[if is_unpadded { 2 } else { 0 }..];
        if let Some((keyword, width)) = KEYWORDS.into_iter().find(|(keyword, _)| starts_with(pattern, keyword)) {
            let (written, rest) = pattern.split_at(keyword.len());
            let ordinal = starts_with(rest, "TH").then(|| &rest[..2]);
            items.push(Item::Field(Field { keyword, width, written, is_unpadded, ordinal }));
            pattern = &rest[ordinal.map_or(0, str::len)..];
            continue;
        }
        let mut characters = pattern.chars();
        match characters.next() {
            Some('"') => {
                while let Some(next) = characters.next().filter(|next| *next != '"') {
                    items.extend(if next == '\\' { characters.next() } else { Some(next) }.map(Item::Character));
                }
            }
            Some('\\') if pattern.starts_with("\\\"") => items.extend(characters.next().map(Item::Character)),
            other => items.extend(other.map(Item::Character)),
        }
        pattern = characters.as_str();
    }
    items
}

/// The value that is being formatted. An interval has no date.
struct Subject {
    parts: Interval,
    date: Option<NaiveDateTime>,
}

impl Subject {
    fn of_timestamp(nanos: i128) -> Result<Self> {
        let parts = Interval { nanos: time_of_day(nanos), ..Interval::default() };
        Ok(Self { parts, date: Some(civil(nanos)?) })
    }

    fn number(&self, Field { keyword, width, .. }: &Field<'_>) -> Option<i64> {
        let (Interval { months, days, nanos }, date) = (self.parts, self.date);
        let last_digits = |year: i64| if *width < 4 { year % 10i64.pow(*width as u32) } else { year };
        let year = date.map_or((months / 12).into(), |date| counted_year(date.year()).abs());
        Some(match *keyword {
            "HH24" => nanos / NANOS_PER_HOUR,
            "HH" | "HH12" => Some(nanos / NANOS_PER_HOUR % 12).filter(|hour| *hour != 0).unwrap_or(12),
            "MI" => nanos / NANOS_PER_MINUTE % 60,
            "SS" => nanos / SECOND as i64 % 60,
            "SSSS" | "SSSSS" => nanos / SECOND as i64,
            "MS" | "US" | "FF1" | "FF2" | "FF3" | "FF4" | "FF5" | "FF6" => {
                nanos % SECOND as i64 / 10i64.pow(9 - *width as u32)
            }
            "YYYY" | "YYY" | "YY" | "Y" => last_digits(year),
            "MM" => date.map_or((months % 12).into(), |date| date.month().into()),
            "DD" => date.map_or(days.into(), |date| date.day().into()),
            "DDD" => date?.ordinal().into(),
            "D" => date?.weekday().number_from_sunday().into(),
            "ID" => date?.weekday().number_from_monday().into(),
            "IDDD" => (date?.iso_week().week0() * 7 + date?.weekday().number_from_monday()).into(),
            "IW" => date?.iso_week().week().into(),
            "IYYY" | "IYY" | "IY" | "I" => last_digits(counted_year(date?.iso_week().year()).abs()),
            "WW" => (date?.ordinal0() / 7 + 1).into(),
            "W" => (date?.day0() / 7 + 1).into(),
            "Q" => date?.quarter().into(),
            "CC" => counted_year((date?.year() - 1).div_euclid(100) + 1),
            "J" => (midnight(date?.date()) / DAY + JULIAN_1970) as i64,
            "TZM" => 0,
            _ => return None,
        })
    }

    fn word(&self, keyword: &str) -> Option<String> {
        let (is_morning, date) = (self.parts.nanos / NANOS_PER_HOUR % 24 < 12, self.date);
        let (month, weekday) =
            (|| Some(date?.month0() as usize), || Some(date?.weekday().num_days_from_sunday() as usize));
        let word = match keyword {
            "AM" | "PM" => ["PM", "AM"][usize::from(is_morning)],
            "A.M." | "P.M." => ["P.M.", "A.M."][usize::from(is_morning)],
            "AD" | "BC" => ["BC", "AD"][usize::from(date?.year() > 0)],
            "A.D." | "B.C." => ["B.C.", "A.D."][usize::from(date?.year() > 0)],
            "MONTH" => month_names().nth(month()?)?,
            "MON" => &month_names().nth(month()?)?[..3],
            "RM" => ROMAN[month()?],
            "DAY" => WEEKDAYS[weekday()?],
            "DY" => &WEEKDAYS[weekday()?][..3],
            "TZ" => date.map(|_| "UTC")?,
            "TZH" | "OF" => date.map(|_| "+00")?,
            "FX" => "",
            "Y,YYY" => return date.map(|date| format!("{},{:03}", date.year() / 1000, date.year() % 1000)),
            _ => return None,
        };
        Some(word.to_owned())
    }
}

fn in_case_of(written: &str, word: &str) -> String {
    match (written.contains(|it: char| it.is_ascii_uppercase()), written.contains(|it: char| it.is_ascii_lowercase())) {
        (true, true) => word.to_owned(),
        (true, false) => word.to_ascii_uppercase(),
        (false, _) => word.to_ascii_lowercase(),
    }
}

fn format(pattern: &str, subject: &Subject) -> Result<Value<'static>> {
    let mut text = String::new();
    write(&items(pattern), subject, &mut text)?;
    Ok(Some(text).filter(|_| !pattern.is_empty()).into())
}

fn prepare_format(constants: Constants<'_>) -> Option<Prepared<'_>> {
    let pattern = constants.text(1).filter(|pattern| !pattern.is_empty())?;
    if is_strftime(pattern) {
        return java_patterns::prepare_format(pattern, |a| Ok(a[0].timestamp()));
    }
    let items = items(pattern);
    prepared(move |a, text| {
        write(&items, &Subject::of_timestamp(a[0].timestamp())?, text)?;
        Ok(text.as_str().into())
    })
}

fn write(items: &[Item<'_>], subject: &Subject, text: &mut String) -> Result<()> {
    for item in items {
        let field = match item {
            Item::Field(field) => field,
            Item::Character(character) => {
                text.push(*character);
                continue;
            }
        };
        let is_fraction = ["MS", "US"].contains(&field.keyword) || field.keyword.starts_with("FF");
        let width = if field.is_unpadded && !is_fraction { 0 } else { field.width };
        if let Some(number) = subject.number(field) {
            let width =
                if number < 0 && width > 0 && field.keyword != "DD" && !is_fraction { width + 1 } else { width };
            let last = if (11..=13).contains(&(number.abs() % 100)) { 0 } else { number.abs() % 10 };
            let suffix =
                field.ordinal.map(|th| in_case_of(th, ["th", "st", "nd", "rd"].get(last as usize).unwrap_or(&"th")));
            write!(text, "{number:0width$}{}", suffix.unwrap_or_default()).expect("a String takes any write");
        } else {
            let word = subject
                .word(field.keyword)
                .ok_or_else(|| Error::misuse(format!("an interval has no `{}`", field.written)))?;
            write!(text, "{:width$}", in_case_of(field.written, &word)).expect("a String takes any write");
        }
    }
    Ok(())
}

fn parse(a: Arguments<'_>) -> Result<Value<'_>> {
    let (text, pattern) = (a.text(0), a.text(1));
    if is_strftime(pattern) || is_java(pattern) {
        return java_patterns::parse(text, pattern).map(Value::Timestamp);
    }
    parse_items(text, pattern, &readable_items(pattern)?)
}

fn prepare_parse(constants: Constants<'_>) -> Option<Prepared<'_>> {
    let pattern = constants.text(1)?;
    if is_strftime(pattern) || is_java(pattern) {
        return java_patterns::prepare_parse(pattern, Value::Timestamp);
    }
    let items = readable_items(pattern).ok()?;
    prepared(move |a, _| parse_items(a.text(0), pattern, &items))
}

fn readable_items(pattern: &str) -> Result<Vec<Item<'_>>> {
    let items = items(pattern);
    let fields = items.iter().filter_map(|item| if let Item::Field(field) = item { Some(field) } else { None });
    if let Some(field) = fields.into_iter().find(|field| slot(field.keyword).is_none()) {
        return Err(Error::misuse(format!("`{}` can be written by to_char, but not read", field.written)));
    }
    Ok(items)
}

fn parse_items(text: &str, pattern: &str, items: &[Item<'_>]) -> Result<Value<'static>> {
    let time = read(text, items).and_then(|fields| instant(&fields));
    time.map(Value::Timestamp)
        .ok_or_else(|| Error::unreadable(text, format!("a time in the pattern {}", quoted(pattern))))
}

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Year,
    Month,
    Day,
    DayOfYear,
    Hour,
    HalfDayHour,
    IsAfternoon,
    Minute,
    Second,
    SecondOfDay,
    Nanos,
    IsoYear,
    IsoWeek,
    IsoDay,
    ZoneMinutes,
    ZoneHours,
    ZoneSign,
    Unused,
}

type Fields = [Option<i64>; Slot::Unused as usize + 1];

fn slot(keyword: &str) -> Option<Slot> {
    Some(match keyword {
        "YYYY" | "YY" => Slot::Year,
        "MM" | "MON" | "MONTH" => Slot::Month,
        "DD" => Slot::Day,
        "DDD" => Slot::DayOfYear,
        "HH24" => Slot::Hour,
        "HH" | "HH12" => Slot::HalfDayHour,
        "AM" | "PM" | "A.M." | "P.M." => Slot::IsAfternoon,
        "MI" => Slot::Minute,
        "SS" => Slot::Second,
        "SSSS" | "SSSSS" => Slot::SecondOfDay,
        "MS" | "US" | "FF1" | "FF2" | "FF3" | "FF4" | "FF5" | "FF6" => Slot::Nanos,
        "IYYY" => Slot::IsoYear,
        "IW" => Slot::IsoWeek,
        "ID" => Slot::IsoDay,
        "TZH" => Slot::ZoneHours,
        "TZM" => Slot::ZoneMinutes,
        "DAY" | "DY" | "Q" | "D" => Slot::Unused,
        _ => return None,
    })
}

/// Takes the first of the names that the text begins with, and gives its position.
fn take_name<'a>(text: &mut &str, mut names: impl Iterator<Item = &'a str>) -> Option<i64> {
    let position = names.position(|name| {
        let found = text.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
        *text = &text[if found { name.len() } else { 0 }..];
        found
    });
    position.map(|at| at as i64)
}

/// Consumes one field. A number directly followed by another is limited to its width. Any other takes all digits.
fn take_field(text: &mut &str, field: &Field<'_>, is_followed: bool) -> Option<i64> {
    let most =
        if is_followed && !field.is_unpadded { field.width.max(if field.keyword == "TZH" { 2 } else { 1 }) } else { 9 };
    let length = text.bytes().take(most).take_while(u8::is_ascii_digit).count();
    let number = match field.keyword {
        "MONTH" => return Some(take_name(text, month_names())? + 1),
        "MON" => return Some(take_name(text, month_names().map(|name| &name[..3]))? + 1),
        "DAY" => return take_name(text, WEEKDAYS.into_iter()),
        "DY" => return take_name(text, WEEKDAYS.iter().map(|name| &name[..3])),
        "AM" | "PM" => return take_name(text, ["AM", "PM"].into_iter()),
        "A.M." | "P.M." => return take_name(text, ["A.M.", "P.M."].into_iter()),
        _ => text[..length].parse::<i64>().ok()?,
    };
    *text = text.get(length + field.ordinal.map_or(0, str::len)..)?;
    Some(match slot(field.keyword)? {
        Slot::Year if field.keyword == "YY" && length < 3 => number + if number < 70 { 2000 } else { 1900 },
        Slot::Nanos => number * 10i64.pow(9 - length as u32),
        _ => number,
    })
}

/// Parses text with a pattern. Separators need not match, but all of the text must be consumed.
fn read(mut text: &str, items: &[Item<'_>]) -> Option<Fields> {
    let (mut fields, is_separator) = (Fields::default(), |it: char| !it.is_alphanumeric());
    for (at, item) in items.iter().enumerate() {
        text = text.trim_ascii_start();
        let next = items.get(at + 1);
        let is_before_zone = matches!(next, Some(Item::Field(Field { keyword: "TZH", .. })));
        match item {
            _ if text.is_empty() => break,
            Item::Character(_) if is_before_zone && text.starts_with(['+', '-']) => {}
            Item::Character(own) if is_separator(*own) => text = text.strip_prefix(is_separator).unwrap_or(text),
            Item::Character(_) => text = &text[text.ceil_char_boundary(1)..],
            Item::Field(field) => {
                if field.keyword == "TZH" {
                    fields[Slot::ZoneSign as usize] = Some(if text.starts_with('-') { -1 } else { 1 });
                    text = text.strip_prefix(['+', '-']).unwrap_or(text);
                }
                let (slot, value) =
                    (slot(field.keyword)?, take_field(&mut text, field, matches!(next, Some(Item::Field(_))))?);
                if fields[slot as usize].replace(value).is_some_and(|other| other != value) && slot != Slot::Unused {
                    return None;
                }
            }
        }
    }
    text.trim_ascii().is_empty().then_some(fields)
}

fn instant(fields: &Fields) -> Option<i128> {
    let given = |slot: Slot| fields[slot as usize];
    let within =
        |slot: Slot, first: i64, last: i64| Some(given(slot).unwrap_or(first)).filter(|it| (first..=last).contains(it));
    let year = given(Slot::Year).unwrap_or(0) as i32;
    let date = match (given(Slot::IsoYear), given(Slot::DayOfYear)) {
        (Some(year), _) => {
            let weekday = Weekday::try_from(within(Slot::IsoDay, 1, 7)? as u8 - 1).ok()?;
            NaiveDate::from_isoywd_opt(year as i32, within(Slot::IsoWeek, 1, 53)? as u32, weekday)
        }
        _ if given(Slot::IsoWeek).or(given(Slot::IsoDay)).is_some() => None,
        (_, Some(day)) => NaiveDate::from_yo_opt(year, day as u32),
        _ => NaiveDate::from_ymd_opt(year, within(Slot::Month, 1, 12)? as u32, within(Slot::Day, 1, 31)? as u32),
    };
    let hour = match (given(Slot::HalfDayHour), given(Slot::IsAfternoon)) {
        (None, None) => within(Slot::Hour, 0, 23)?,
        (hour, half) => {
            hour.or(given(Slot::Hour)).filter(|hour| (1..=12).contains(hour))? % 12 + 12 * half.unwrap_or(0)
        }
    };
    let zone =
        given(Slot::ZoneSign).unwrap_or(1) * (within(Slot::ZoneHours, 0, 15)? * 60 + within(Slot::ZoneMinutes, 0, 59)?);
    let minutes = hour * 60 + within(Slot::Minute, 0, 59)? - zone;
    let seconds = minutes * 60 + within(Slot::Second, 0, 59)? + within(Slot::SecondOfDay, 0, 86_399)?;
    Some(midnight(date?) + i128::from(seconds) * SECOND + i128::from(given(Slot::Nanos).unwrap_or(0)))
}

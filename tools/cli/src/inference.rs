//! Infers the narrowest type that holds every value of a sample.

use std::collections::BTreeSet;

use logmill_formats::{Column, ColumnType};
use logmill_text::json::{Kind, Member, Token, is_like, members};
use logmill_text::timestamps::{parse_date, parse_instant, parse_time_of_day};
use logmill_text::{Conventions, DateOrder, numbers};

/// The most fields that a table or a ROW can have.
const MAX_FIELDS: usize = 1000;

/// What has been seen in one field.
#[derive(Default)]
pub struct Seen {
    /// Each value that is not nested, and whether it was a string.
    values: Vec<(String, bool)>,
    fields: Option<Vec<(String, Seen)>>,
    items: Option<Box<Seen>>,
}

/// Settings that a table needs for its columns to have their types.
#[derive(Default)]
pub struct Needs {
    pub date_order: Option<DateOrder>,
    pub decimal_separator: Option<u8>,
    /// Each column that the sample leaves in doubt, and what to do about it.
    pub doubts: Vec<(String, &'static str)>,
}

impl Seen {
    pub fn add_row(&mut self, row: &[Member<'_>], depth: usize) {
        let fields = self.fields.get_or_insert_default();
        for (name, value) in row.iter().filter_map(|(name, value)| Some((name.to_str()?, value))) {
            match fields.iter().position(|(known, _)| is_like(known, &name)) {
                Some(at) => fields[at].1.add(value, depth + 1),
                None if fields.len() < MAX_FIELDS && !name.is_empty() => {
                    fields.push_mut((name.into_owned(), Self::default())).1.add(value, depth + 1);
                }
                None => {}
            }
        }
    }

    fn add(&mut self, value: &Token<'_>, depth: usize) {
        let nested = |of_object| members(value.text, of_object).filter(|_| depth <= ColumnType::MAX_DEPTH);
        match value.kind {
            Kind::Null => {}
            Kind::Nested if let Some(row) = nested(true) => self.add_row(&row, depth),
            Kind::Nested if let Some(items) = nested(false) => {
                let seen = self.items.get_or_insert_default();
                items.iter().for_each(|(_, item)| seen.add(item, depth + 1));
            }
            _ => self.values.push((value.to_str().unwrap_or_default().trim().to_owned(), value.is_string())),
        }
    }

    /// Infers the columns in two passes, because a setting that one column needs also affects those before it.
    pub fn table(&self, needs: &mut Needs) -> Vec<Column> {
        self.columns(needs);
        needs.doubts.clear();
        self.columns(needs)
    }

    fn columns(&self, needs: &mut Needs) -> Vec<Column> {
        self.fields.iter().flatten().map(|(name, seen)| Column::new(name, seen.kind(name, needs))).collect()
    }

    fn kind(&self, name: &str, needs: &mut Needs) -> ColumnType {
        match (&self.values[..], &self.fields, &self.items) {
            ([], Some(fields), None) if !fields.is_empty() => ColumnType::Row(self.columns(needs).into()),
            ([], None, Some(items)) => ColumnType::Array(items.kind(name, needs).into()),
            ([_, ..], None, None) => self.scalar(name, needs).unwrap_or(ColumnType::String),
            _ => ColumnType::String,
        }
    }

    fn all(&self, holds: impl Fn(&[u8]) -> bool) -> bool {
        self.values.iter().all(|(text, _)| holds(text.as_bytes()))
    }

    fn scalar(&self, name: &str, needs: &mut Needs) -> Option<ColumnType> {
        if self.all(|text| text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false")) {
            return Some(ColumnType::Boolean);
        }
        if let Some(plain) = self.number(None) {
            let has_point = self.values.iter().any(|(text, is_string)| *is_string && text.contains('.'));
            if needs.decimal_separator == Some(b',') && has_point {
                needs.doubts.push((name.to_owned(), "has a point where other columns have a comma, so it stays text"));
                return None;
            }
            let is_grouped = |text: &[u8]| numbers::ungrouped(text, b',').is_some();
            let is_text = self.values.iter().all(|(_, is_string)| *is_string);
            if needs.decimal_separator.is_none() && is_text && has_point && self.all(is_grouped) {
                let advice = "is read with a decimal point. If that groups digits, set decimal_separator = ','";
                needs.doubts.push((name.to_owned(), advice));
            }
            let is_time =
                plain == ColumnType::BigInt && self.all(|it| parse_instant(it, &Conventions::default()).is_ok());
            let name = name.to_lowercase();
            let is_named_so =
                ["time", "_at", "date", "ts"].iter().any(|part| name.ends_with(part)) || name.contains("timestamp");
            return Some(if is_time && is_named_so { time(self.digits()) } else { plain });
        }
        let numbers =
            b".,".map(|it| Some((it, self.number(Some(it)).filter(|_| needs.decimal_separator.unwrap_or(it) == it)?)));
        let dates = DateOrder::NAMED
            .map(|(_, it)| Some((it, self.moment(Some(it)).filter(|_| needs.date_order.unwrap_or(it) == it)?)));
        let mut doubt = |advice| needs.doubts.push((name.to_owned(), advice));
        match (self.moment(None), numbers, dates) {
            (Some(plain), ..) => return Some(plain),
            (_, [Some(_), Some(_)], _) => doubt("is a number only with decimal_separator = '.' or ','"),
            (.., [Some(_), Some(_)]) => doubt("is a date only with date_order = 'dmy' or 'mdy'"),
            (_, [Some((separator, kind)), _] | [_, Some((separator, kind))], _) => {
                needs.decimal_separator = Some(separator);
                return Some(kind);
            }
            (.., [Some((order, kind)), _] | [_, Some((order, kind))]) => {
                needs.date_order = Some(order);
                return Some(kind);
            }
            _ => {}
        }
        None
    }

    /// Returns the number of fractional-second digits, if the values are read as epoch times.
    fn digits(&self) -> usize {
        self.values.iter().map(|(text, _)| text.len().saturating_sub(10)).max().unwrap_or(0)
    }

    /// Infers a numeric type. A leading zero or plus sign marks a code, which a number would not preserve.
    fn number(&self, separator: Option<u8>) -> Option<ColumnType> {
        let (mut whole, mut scales, mut has_exponent, mut fits_bigint) = (0, BTreeSet::new(), false, true);
        let mut significant = 0;
        for (text, is_string) in &self.values {
            if text.starts_with('+') {
                return None;
            }
            let text = match separator.filter(|_| *is_string) {
                Some(separator) => numbers::ungrouped(text.as_bytes(), separator)?,
                None => text.as_bytes().to_vec(),
            };
            numbers::float(&text, false, &"").ok()?;
            let digits = text.strip_prefix(b"-").unwrap_or(&text);
            if !matches!(digits, [b'1'..=b'9', ..] | [b'0'] | [b'0', b'.' | b'e' | b'E', ..]) {
                return None;
            }
            let point = digits.iter().position(|byte| *byte == b'.').unwrap_or(digits.len());
            has_exponent |= digits.iter().any(u8::is_ascii_alphabetic);
            fits_bigint &= str::from_utf8(&text).is_ok_and(|text| text.parse::<i64>().is_ok());
            significant =
                significant.max(digits.iter().filter(|it| **it != b'.').skip_while(|it| **it == b'0').count());
            whole = whole.max(point);
            scales.insert((digits.len() - point).saturating_sub(1));
        }
        let scale = *scales.last()?;
        // A fixed scale of 2 to 4 suggests money, and digits beyond a DOUBLE's precision were meant to be kept.
        let is_exact = scale == 0 || scales.len() == 1 && (2..=4).contains(&scale) || significant > 17;
        Some(match is_exact && !has_exponent {
            true if fits_bigint => ColumnType::BigInt,
            true if whole + scale > 38 => return None,
            true => ColumnType::Decimal { precision: if whole + scale > 12 { 38 } else { 18 }, scale: scale as u8 },
            false => ColumnType::Double,
        })
    }

    fn moment(&self, date_order: Option<DateOrder>) -> Option<ColumnType> {
        let conventions = Conventions { date_order, ..Conventions::default() };
        let is_number = |text: &[u8]| numbers::float(text, false, &"").is_ok();
        if self.values.iter().any(|(text, _)| is_number(text.as_bytes())) {
            return None;
        }
        if self.all(|text| !text.contains(&b':') && parse_date(text, &conventions).is_ok()) {
            return Some(ColumnType::Date);
        }
        if self.all(|text| parse_time_of_day(text).is_ok()) {
            return Some(ColumnType::Time);
        }
        let nanos =
            self.values.iter().map(|(text, _)| parse_instant(text.as_bytes(), &conventions).ok().map(|it| it.1));
        let needs_nine = nanos.collect::<Option<Vec<_>>>()?.iter().any(|nanos| nanos % 1000 != 0);
        Some(time(if needs_nine { 9 } else { 6 }))
    }
}

fn time(digits: usize) -> ColumnType {
    ColumnType::Timestamp { digits: if digits > 6 { 9 } else { 6 } }
}

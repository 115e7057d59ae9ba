//! Converts values for binary fields. Nothing is wrapped or rounded to fit, except fractions of a second.
//!
//! A cell of the field's own type is taken as it is. Any other value is converted from the text of its JSON.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use logmill_text::json::{Kind, Token};
use logmill_text::timestamps::{self, Instant};
use logmill_text::{Conventions, numbers};

use crate::source::Source;
use crate::{Cell, Fault};

pub(crate) const INT: RangeInclusive<i128> = i32::MIN as i128..=i32::MAX as i128;
pub(crate) const LONG: RangeInclusive<i128> = i64::MIN as i128..=i64::MAX as i128;

/// Reads the text of a value that is not nested.
fn read<T>(value: &Source<'_>, parse: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T, Fault> {
    value.with_token(|token| parse(text_of(token)?.trim_ascii().as_bytes()).map_err(|why| Fault::of(token, why)))
}

pub(crate) fn text_of<'a>(token: &Token<'a>) -> Result<Cow<'a, str>, Fault> {
    if token.kind == Kind::Null {
        return Err(Fault::missing());
    }
    token.to_str().ok_or_else(|| Fault::of(token, "is not valid Unicode"))
}

/// Returns the text of any value but NULL. The text of a nested value is its JSON.
#[inline]
pub(crate) fn text<'a>(value: &Source<'a>) -> Result<Cow<'a, str>, Fault> {
    match value {
        Source::Cell(Cell::Text(text), ..) => Ok(Cow::Borrowed(text)),
        Source::Json(token) => text_of(token),
        _ => value.with_token(|token| Ok(text_of(token)?.into_owned().into())),
    }
}

pub(crate) fn boolean(value: &Source<'_>) -> Result<bool, Fault> {
    if let Source::Cell(Cell::Boolean(value), ..) = value {
        return Ok(*value);
    }
    read(value, |text| match &text.to_ascii_lowercase()[..] {
        b"true" | b"1" => Ok(true),
        b"false" | b"0" => Ok(false),
        _ => Err("is not true or false".to_owned()),
    })
}

#[inline]
pub(crate) fn integer(value: &Source<'_>, range: RangeInclusive<i128>, kind: &str) -> Result<i128, Fault> {
    match *value {
        Source::Cell(Cell::Integer(value), ..) if range.contains(&value.into()) => Ok(value.into()),
        _ => read(value, |text| {
            let small = numbers::small_integer(text);
            let value = small.map_or_else(|| numbers::exact(text, 0, &kind), |small| Ok(small.into()))?;
            if range.contains(&value) { Ok(value) } else { Err(format!("does not fit {kind}")) }
        }),
    }
}

pub(crate) fn float(value: &Source<'_>, is_single: bool) -> Result<f64, Fault> {
    match *value {
        Source::Cell(Cell::Float(value), ..) if is_single => Ok(value.into()),
        Source::Cell(Cell::Double(value), ..) if !is_single => Ok(value),
        _ => read(value, |text| numbers::float(text, is_single, &if is_single { "a float" } else { "a double" })),
    }
}

pub(crate) fn decimal(value: &Source<'_>, precision: u64, scale: u64) -> Result<i128, Fault> {
    let fits = |value: i128| u64::from(value.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1)) <= precision;
    if let Source::Cell(Cell::Decimal { unscaled, scale: own }, ..) = *value
        && u64::from(own) == scale
        && fits(unscaled)
    {
        return Ok(unscaled);
    }
    let kind = format_args!("decimal({precision},{scale})");
    read(value, |text| {
        let value = numbers::exact(text, scale.try_into().unwrap_or(u8::MAX), &kind)?;
        if fits(value) && scale <= 255 { Ok(value) } else { Err(format!("does not fit {kind}")) }
    })
}

/// Reads a decimal with the scale that its text has. Returns the unscaled value and that scale.
pub(crate) fn any_decimal(value: &Source<'_>) -> Result<(i128, u8), Fault> {
    read(value, |text| {
        let fraction = text.iter().skip_while(|byte| **byte != b'.').skip(1).take_while(|byte| byte.is_ascii_digit());
        let exact = |scale| Ok((numbers::exact(text, scale, &"a decimal")?, scale));
        let scales = fraction.count().min(38) as u8..38;
        scales.map(exact).find(Result::is_ok).unwrap_or_else(|| exact(38))
    })
}

pub(crate) fn bytes<'a>(value: &Source<'a>) -> Result<Cow<'a, [u8]>, Fault> {
    if let Source::Cell(Cell::Bytes(bytes), ..) = value {
        return Ok(Cow::Borrowed(bytes));
    }
    let decode = |text: &[u8]| BASE64_STANDARD.decode(text).map_err(|_| "is not base64, as bytes must be".to_owned());
    read(value, decode).map(Cow::Owned)
}

/// Returns days since 1970.
pub(crate) fn date(value: &Source<'_>, conventions: &Conventions) -> Result<i32, Fault> {
    match value {
        Source::Cell(Cell::Date(days), ..) => Ok(*days),
        _ => read(value, |text| timestamps::parse_date(text, conventions)),
    }
}

/// Returns nanoseconds since midnight.
pub(crate) fn time(value: &Source<'_>) -> Result<i64, Fault> {
    match value {
        Source::Cell(Cell::Time(nanos), ..) => Ok(*nanos),
        _ => read(value, timestamps::parse_time_of_day),
    }
}

#[inline]
pub(crate) fn instant(value: &Source<'_>, conventions: &Conventions) -> Result<Instant, Fault> {
    match value {
        Source::Cell(Cell::Instant(instant), ..) => Ok(*instant),
        _ => read(value, |text| timestamps::parse_instant(text, conventions)),
    }
}

//! Converts JSON values for binary fields. Nothing is wrapped or rounded to fit, except fractions of a second.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use logmill_text::json::{Kind, Member, Token, members};
use logmill_text::numbers;

use crate::Fault;

pub(crate) const INT: RangeInclusive<i128> = i32::MIN as i128..=i32::MAX as i128;
pub(crate) const LONG: RangeInclusive<i128> = i64::MIN as i128..=i64::MAX as i128;

/// Reads the text of a value that is not nested.
pub(crate) fn read<T>(token: &Token<'_>, parse: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T, Fault> {
    parse(text(token)?.trim_ascii().as_bytes()).map_err(|problem| Fault::of(token, problem))
}

/// Returns the text of any value but NULL. The text of a nested value is its JSON.
pub(crate) fn text<'a>(token: &Token<'a>) -> Result<Cow<'a, str>, Fault> {
    if token.kind == Kind::Null {
        return Err(Fault::missing());
    }
    token.to_str().ok_or_else(|| Fault::of(token, "is not valid Unicode"))
}

pub(crate) fn boolean(token: &Token<'_>) -> Result<bool, Fault> {
    read(token, |text| match &text.to_ascii_lowercase()[..] {
        b"true" | b"1" => Ok(true),
        b"false" | b"0" => Ok(false),
        _ => Err("is not true or false".to_owned()),
    })
}

pub(crate) fn integer(token: &Token<'_>, range: RangeInclusive<i128>, kind: &str) -> Result<i128, Fault> {
    read(token, |text| {
        let value =
            numbers::small_integer(text).map_or_else(|| numbers::exact(text, 0, &kind), |small| Ok(small.into()))?;
        if range.contains(&value) { Ok(value) } else { Err(format!("does not fit {kind}")) }
    })
}

pub(crate) fn float(token: &Token<'_>, is_single: bool) -> Result<f64, Fault> {
    read(token, |text| numbers::float(text, is_single, &if is_single { "a float" } else { "a double" }))
}

pub(crate) fn decimal(token: &Token<'_>, precision: u64, scale: u64) -> Result<i128, Fault> {
    let kind = format_args!("decimal({precision},{scale})");
    read(token, |text| {
        let value = numbers::exact(text, scale.try_into().unwrap_or(u8::MAX), &kind)?;
        let digits = value.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1);
        if u64::from(digits) <= precision && scale <= 255 { Ok(value) } else { Err(format!("does not fit {kind}")) }
    })
}

/// Reads a decimal with the scale that its text has. Returns the unscaled value and that scale.
pub(crate) fn any_decimal(token: &Token<'_>) -> Result<(i128, u8), Fault> {
    read(token, |text| {
        let fraction = text.iter().skip_while(|byte| **byte != b'.').skip(1).take_while(|byte| byte.is_ascii_digit());
        let exact = |scale| Ok((numbers::exact(text, scale, &"a decimal")?, scale));
        let scales = fraction.count().min(38) as u8..38;
        scales.map(exact).find(Result::is_ok).unwrap_or_else(|| exact(38))
    })
}

pub(crate) fn bytes(token: &Token<'_>) -> Result<Vec<u8>, Fault> {
    read(token, |text| BASE64_STANDARD.decode(text).map_err(|_| "is not base64, as bytes must be".to_owned()))
}

/// Gives `write` the members of an object or an array, which may also come as its JSON in a string.
pub(crate) fn with_members<T>(
    token: &Token<'_>,
    of_object: bool,
    write: impl FnOnce(&[Member<'_>]) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let wrong = || Fault::of(token, if of_object { "is not an object" } else { "is not an array" });
    write(&members(text(token)?.as_bytes(), of_object).ok_or_else(wrong)?)
}

//! Converts between decimal text and exact numbers, without going through floating point.

use std::fmt::Display;

use crate::digits::{self, ZEROS, append_first};

/// A decimal number that has been multiplied by a power of ten and truncated to an integer.
#[derive(Debug, PartialEq, Eq)]
pub struct Scaled {
    /// The scaled value, rounded towards zero.
    pub value: i128,
    /// Whether the rounding dropped only zeros.
    pub exact: bool,
    pub negative: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum NumberError {
    NotANumber,
    TooLarge,
}

fn sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

fn leading_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Parses an integer of up to 18 digits, which cannot overflow. This is the fast path for the common case.
#[inline]
pub fn small_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = sign(text);
    if digits.is_empty() || digits.len() > 18 {
        return None;
    }
    let value =
        digits.iter().try_fold(0, |value, byte| byte.is_ascii_digit().then(|| value * 10 + i64::from(byte - b'0')))?;
    Some(if negative { -value } else { value })
}

/// Parses a number such as `-12.5e3`, and multiplies it by `10^scale`.
pub fn scaled(text: &[u8], scale: i64) -> Result<Scaled, NumberError> {
    let (negative, rest) = sign(text);
    let (whole, rest) = leading_digits(rest);
    let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), leading_digits);
    let exponent = match rest {
        _ if whole.is_empty() && fraction.is_empty() => None,
        [] => Some(0),
        [b'e' | b'E', exponent @ ..] => small_integer(exponent),
        _ => None,
    };
    let point = whole.len() as i64 + exponent.ok_or(NumberError::NotANumber)? + scale;

    let (mut value, mut exact, mut position) = (0i128, true, 0);
    for digit in whole.iter().chain(fraction).map(|byte| i128::from(byte - b'0')) {
        if position < point {
            value = value.checked_mul(10).and_then(|value| value.checked_add(digit)).ok_or(NumberError::TooLarge)?;
        } else {
            exact &= digit == 0;
        }
        position += 1;
    }
    if value != 0 && point > position {
        let factor = u32::try_from(point - position).ok().and_then(|zeros| 10i128.checked_pow(zeros));
        value = factor.and_then(|factor| value.checked_mul(factor)).ok_or(NumberError::TooLarge)?;
    }
    Ok(Scaled { value: if negative { -value } else { value }, exact, negative })
}

/// Parses a number and multiplies it by `10^scale`. The result must be whole. `kind` names the type in errors.
pub fn exact(text: &[u8], scale: u8, kind: &dyn Display) -> Result<i128, String> {
    match scaled(text, scale.into()) {
        Ok(number) if number.exact => Ok(number.value),
        Ok(_) => Err(format!("has more digits after the point than {kind} holds")),
        Err(NumberError::TooLarge) => Err(format!("does not fit {kind}")),
        Err(NumberError::NotANumber) => Err(not_a_number(text, kind)),
    }
}

/// Parses a floating-point number, and rounds it to 32 bits if `is_single` is set.
pub fn float(text: &[u8], is_single: bool, kind: &dyn Display) -> Result<f64, String> {
    let parsed = str::from_utf8(text)
        .ok()
        .and_then(|text| if is_single { text.parse::<f32>().ok().map(f64::from) } else { text.parse().ok() });
    match parsed {
        // Infinity is accepted only when it is spelled out, not when a number overflows.
        Some(value) if value.is_infinite() && text.iter().any(u8::is_ascii_digit) => {
            Err(format!("does not fit {kind}"))
        }
        Some(value) => Ok(value),
        None => Err(not_a_number(text, kind)),
    }
}

#[cold]
fn not_a_number(text: &[u8], kind: &dyn Display) -> String {
    let settings = b".,".iter().filter(|separator| ungrouped(text, **separator).is_some());
    let settings: Vec<_> = settings.map(|separator| format!("'{}'", char::from(*separator))).collect();
    match settings.join(" or ").as_str() {
        "" => format!("is not a number, as {kind} needs"),
        settings => format!("is not a number as it stands: set the table's decimal_separator to {settings}"),
    }
}

/// Rewrites `1.234,5` or `1 234,5` as `1234.5`. Returns `None` unless it is a number with any groups in threes.
pub fn ungrouped(text: &[u8], decimal_separator: u8) -> Option<Vec<u8>> {
    let (negative, unsigned) = sign(text);
    let unsigned = str::from_utf8(unsigned).ok()?;
    let (whole, fraction) = unsigned.split_once(char::from(decimal_separator)).unwrap_or((unsigned, ""));
    let mut groups = whole.split(['.', ',', ' ', '\'', '\u{a0}', '\u{202f}', '\u{2019}']);
    let first = groups.next()?;
    let is_grouped = first.len() < whole.len();
    if is_grouped && (!(1..=3).contains(&first.len()) || first.starts_with('0')) {
        return None;
    }
    let digits = groups.try_fold(first.to_owned(), |digits, group| (group.len() == 3).then(|| digits + group))?;
    let exponent_at = fraction.find(['e', 'E']).unwrap_or(fraction.len());
    let mut all = digits.bytes().chain(fraction[..exponent_at].bytes()).peekable();
    let (minus, point) = (if negative { "-" } else { "" }, if fraction.is_empty() { "" } else { "." });
    (all.peek().is_some() && all.all(|byte| byte.is_ascii_digit()))
        .then(|| format!("{minus}{digits}{point}{fraction}").into_bytes())
}

#[inline(always)]
pub fn write_integer(out: &mut Vec<u8>, value: i64) {
    match value {
        0..100_000_000 => write_up_to_eight_digits(out, value as u32),
        _ => write_long_integer(out, value),
    }
}

#[inline(always)]
fn write_up_to_eight_digits(out: &mut Vec<u8>, value: u32) {
    let digits = digits::spread(value);
    // The last digit is written even if it is zero.
    let zeros = (digits | 1 << 56).trailing_zeros() as usize / 8;
    append_first(out, &((digits | ZEROS) >> (8 * zeros)).to_le_bytes(), 8 - zeros);
}

fn write_long_integer(out: &mut Vec<u8>, value: i64) {
    const WORD: u64 = 100_000_000;
    let magnitude = value.unsigned_abs();
    let words = [magnitude / WORD / WORD, magnitude / WORD % WORD, magnitude % WORD];
    let first = usize::from(magnitude < WORD * WORD) + usize::from(magnitude < WORD);
    out.extend((value < 0).then_some(b'-'));
    write_up_to_eight_digits(out, words[first] as u32);
    for word in &words[first + 1..] {
        out.extend_from_slice(&(digits::spread(*word as u32) | ZEROS).to_le_bytes());
    }
}

/// Writes `unscaled` times `10^-scale`.
pub fn write_decimal(out: &mut Vec<u8>, unscaled: i128, scale: i32) {
    match (u64::try_from(unscaled.unsigned_abs()).ok().filter(|small| *small <= i64::MAX as u64), scale) {
        (Some(magnitude), 1..=8) => {
            let (scale, unit) = (scale as usize, digits::POWERS[scale as usize]);
            out.extend((unscaled < 0).then_some(b'-'));
            write_integer(out, (magnitude / unit) as i64);
            out.push(b'.');
            let fraction = digits::spread((magnitude % unit) as u32) | ZEROS;
            append_first(out, &(fraction >> (8 * (8 - scale))).to_le_bytes(), scale);
        }
        _ => write_digits(out, unscaled < 0, itoa::Buffer::new().format(unscaled.unsigned_abs()).as_bytes(), scale),
    }
}

/// Like `write_decimal`, but for two's complement bytes that are too long for [`from_signed_bytes`].
pub fn write_wide_decimal(out: &mut Vec<u8>, bytes: &[u8], scale: i32) {
    let (is_negative, mut digits) = (bytes.first().is_some_and(|first| *first >= 0x80), Vec::<u8>::new());
    // The magnitude of a negative number is its inverted bits plus one.
    let steps = bytes.iter().map(|byte| (256, u32::from(if is_negative { !byte } else { *byte })));
    for (factor, mut carry) in steps.chain([(1, is_negative.into())]) {
        for digit in &mut digits {
            let sum = u32::from(*digit) * factor + carry;
            (*digit, carry) = ((sum % 10) as u8, sum / 10);
        }
        while carry > 0 {
            digits.push((carry % 10) as u8);
            carry /= 10;
        }
    }
    write_digits(out, is_negative, &digits.iter().rev().map(|digit| b'0' + digit).collect::<Vec<_>>(), scale);
}

fn write_digits(out: &mut Vec<u8>, is_negative: bool, digits: &[u8], scale: i32) {
    const MAX_PLAIN_SCALE: i32 = 100;
    out.extend(is_negative.then_some(b'-'));
    if !(1..=MAX_PLAIN_SCALE).contains(&scale) {
        out.extend_from_slice(digits);
        out.extend((scale != 0).then(|| format!("e{}", -i64::from(scale))).iter().flat_map(|text| text.bytes()));
        return;
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale as usize));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    out.extend(std::iter::repeat_n(b'0', scale as usize - fraction.len()));
    out.extend_from_slice(fraction);
}

/// Writes a float. NaN and the infinities are spelled out, so a caller that writes JSON must quote them.
pub fn write_float<T: Into<f64> + serde::Serialize + Copy>(out: &mut Vec<u8>, value: T) {
    match value.into() {
        finite if finite.is_finite() => serde_json::to_writer(out, &value).expect("a Vec takes any write"),
        nan if nan.is_nan() => out.extend_from_slice(b"NaN"),
        infinite => out.extend_from_slice(if infinite < 0.0 { b"-Infinity" } else { b"Infinity" }),
    }
}

/// Decodes big-endian two's complement, as Avro and Kafka Connect store decimals. Returns `None` on overflow.
pub fn from_signed_bytes(bytes: &[u8]) -> Option<i128> {
    let start = if bytes.first().is_some_and(|first| *first >= 0x80) { -1 } else { 0 };
    bytes.iter().try_fold(start, |value: i128, byte| value.checked_mul(256)?.checked_add((*byte).into()))
}

/// Encodes a value as big-endian two's complement, in as few bytes as possible.
pub fn to_signed_bytes(value: i128) -> Vec<u8> {
    let spare_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() } - 1;
    value.to_be_bytes()[spare_bits as usize / 8..].to_vec()
}

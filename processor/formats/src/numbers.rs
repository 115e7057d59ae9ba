//! Decimal text to exact numbers, with no detour through floating point.

/// A number times a power of ten, as a whole number.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Scaled {
    /// Rounded towards zero.
    pub value: i128,
    /// No digit but zeros was dropped.
    pub exact: bool,
    pub negative: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum NumberError {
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

/// The common case: up to 18 digits, which cannot overflow.
#[inline]
pub(crate) fn small_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = sign(text);
    if digits.is_empty() || digits.len() > 18 {
        return None;
    }
    let value =
        digits.iter().try_fold(0, |value, byte| byte.is_ascii_digit().then(|| value * 10 + i64::from(byte - b'0')))?;
    Some(if negative { -value } else { value })
}

/// Reads `-12.5e3` and the like, times `10^scale`.
pub(crate) fn scaled(text: &[u8], scale: i64) -> Result<Scaled, NumberError> {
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

//! Formats a float as PostgreSQL does: with the shortest digits that parse back to the same number.
//!
//! Rust's own shortest digits differ in two rare cases. PostgreSQL takes the even one of two candidates that are
//! equally near, and it never takes digits that lie exactly between two floats.

use std::fmt::{Display, LowerExp};
use std::str::FromStr;

/// Splits a number such as `-1.25e3` into its digits, their count and its exponent.
fn parts(scientific: &str) -> Option<(u64, usize, i32)> {
    let (mantissa, exponent) = scientific.split_once('e')?;
    let digits = mantissa.replace(['-', '.'], "");
    Some((digits.parse().ok()?, digits.len(), exponent.parse().ok()?))
}

/// Whether numbers just above and just below these digits read back as the value.
fn is_well_inside<T: FromStr + PartialEq>(scientific: &str, value: &T) -> bool {
    let Some((digits, count, exponent)) = parts(scientific) else { return false };
    let (sign, exponent) = (if scientific.starts_with('-') { "-" } else { "" }, exponent - count as i32 - 19);
    let neighbours = [(digits, "00000000000000000001"), (digits - 1, "99999999999999999999")];
    neighbours
        .iter()
        .all(|(digits, rest)| format!("{sign}{digits}{rest}e{exponent}").parse().is_ok_and(|it: T| it == *value))
}

/// Formats a float whose type has `sure_digits` reliable digits. With more before the point, it uses an exponent.
pub(crate) fn float_text<T: Display + LowerExp + FromStr + PartialEq>(value: T, sure_digits: usize) -> String {
    let shortest = format!("{value:e}");
    let Some((_, count, exponent)) = parts(&shortest) else { return shortest.replace("inf", "Infinity") };
    let is_plain = (-4..sure_digits as i32).contains(&exponent);
    if is_plain && count <= sure_digits {
        return value.to_string();
    }
    let rounded = |count: usize| format!("{value:.0$e}", count - 1);
    let mut choices = [rounded(count), shortest.clone()].into_iter().chain((count + 1..=17).map(rounded));
    let chosen = choices.find(|choice| is_well_inside(choice, &value)).unwrap_or_else(|| shortest.clone());
    match (chosen.split_once('e'), parts(&chosen)) {
        (Some((digits, _)), Some((.., exponent))) if !is_plain => format!("{digits}e{exponent:+03}"),
        (_, Some((_, count, exponent))) if chosen != shortest => {
            format!("{value:.0$}", (count as i32 - 1 - exponent).max(0) as usize)
        }
        _ => value.to_string(),
    }
}

//! PostgreSQL's `numeric`. Its binary form is a header, and then digits in base 10,000.

use logmill_engine::connection::SqlType;
use logmill_text::numbers::write_decimal;

use crate::messages::Reader;

const NEGATIVE: u16 = 0x4000;
const MAX_SCALE: u16 = 0x3fff;

/// The most digits of the engine's decimals.
const MAX_PRECISION: i64 = 38;

/// Values of up to this many digits share one type, and so one plan. It leaves room for their products.
const USUAL_PRECISION: i64 = 18;

/// Appends a decimal, with zeros up to the scale that the column's `modifier` gives.
pub(super) fn write_text(out: &mut Vec<u8>, unscaled: i128, scale: u8, modifier: i32) {
    write_decimal(out, unscaled, scale.into());
    let wanted = if modifier >= 4 { (modifier - 4) as u8 } else { 0 };
    out.extend((scale == 0 && wanted > 0).then_some(b'.'));
    out.extend(std::iter::repeat_n(b'0', wanted.saturating_sub(scale).into()));
}

pub(super) fn write_binary(out: &mut Vec<u8>, unscaled: i128, scale: u8, modifier: i32) {
    let mut text = Vec::with_capacity(48);
    write_text(&mut text, unscaled, scale, modifier);
    let mut parts = text.strip_prefix(b"-").unwrap_or(&text).split(|byte| *byte == b'.');
    let (whole, fraction) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let number = |digits: &[u8]| digits.iter().fold(0, |number, digit| number * 10 + u16::from(digit & 15));
    let fractional = fraction.chunks(4).map(|digits| number(digits) * 10u16.pow(4 - digits.len() as u32));
    let groups: Vec<_> = whole.rchunks(4).rev().map(number).chain(fractional).collect();
    let (groups, weight) = match (groups.iter().position(|it| *it != 0), groups.iter().rposition(|it| *it != 0)) {
        (Some(first), Some(last)) => (&groups[first..=last], whole.len().div_ceil(4) as i16 - 1 - first as i16),
        _ => (&[][..], 0),
    };
    let header = [groups.len() as u16, weight as u16, if unscaled < 0 { NEGATIVE } else { 0 }, fraction.len() as u16];
    out.extend(header.iter().chain(groups).flat_map(|word| word.to_be_bytes()));
}

/// Converts the binary form to text. Returns `None` if it is malformed.
pub(super) fn read_binary(out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
    let mut reader = Reader(bytes);
    let (count, weight, sign, scale) = (reader.u16()?, i32::from(reader.u16()? as i16), reader.u16()?, reader.u16()?);
    let groups: Vec<_> = (0..count).map(|_| reader.u16().filter(|group| *group < 10_000)).collect::<Option<_>>()?;
    let name: &[u8] = match sign {
        _ if !reader.0.is_empty() || scale > MAX_SCALE => return None,
        0 => b"",
        NEGATIVE => b"-",
        0xc000 => b"NaN",
        0xd000 => b"Infinity",
        0xf000 => b"-Infinity",
        _ => return None,
    };
    out.extend_from_slice(name);
    if sign > NEGATIVE {
        return Some(());
    }
    let digits_at = |power: i32| {
        let group = usize::try_from(weight - power).ok().and_then(|at| groups.get(at)).copied().unwrap_or_default();
        [1000, 100, 10, 1].map(|unit| b'0' + (group / unit % 10) as u8)
    };
    let start = out.len();
    out.extend((0..=weight).rev().flat_map(digits_at).skip_while(|digit| *digit == b'0'));
    out.extend((out.len() == start).then_some(b'0'));
    out.extend((scale > 0).then_some(b'.'));
    out.extend((1..).flat_map(|place| digits_at(-place)).take(scale.into()));
    Some(())
}

/// Returns a decimal type that holds the number in `text` exactly, or each number if it is an array.
///
/// Beyond 38 digits, the fraction gives way to the whole part.
pub(crate) fn decimal_for(text: &str) -> SqlType {
    let (mut whole, mut scale) = (0, 0);
    for number in text.split(['{', '}', ',', '"', ' ']) {
        let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let exponent = i64::from(exponent.parse::<i32>().unwrap_or_default());
        let (before, after) = digits.split_once('.').unwrap_or((digits, ""));
        whole = whole.max(before.trim_start_matches(['+', '-', '0']).len() as i64 + exponent);
        scale = scale.max(after.len() as i64 - exponent);
    }
    let precision = if whole + scale <= USUAL_PRECISION { USUAL_PRECISION } else { MAX_PRECISION };
    SqlType::Decimal { precision: precision as u8, scale: scale.min(precision - whole).max(0) as u8 }
}

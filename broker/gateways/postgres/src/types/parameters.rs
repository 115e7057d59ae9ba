//! Turns a client's values, in either format, into the text that the engine takes.

use logmill_engine::connection::SqlValue;
use logmill_types::units::format_size;

use super::{DAYS_BEFORE_2000, Format, NANOS_BEFORE_2000, Scalar, Type, numeric, text, time_out_of_range};
use crate::failure::{Failure, Outcome, state, utf8};
use crate::messages::Reader;
use crate::socket::MAX_MESSAGE_BYTES;

/// The most text that one message or row may become. A binary `numeric` of ten bytes can have 131,072 digits.
pub(crate) const MAX_TEXT_BYTES: usize = 3 * MAX_MESSAGE_BYTES;

pub(crate) fn too_much_text() -> Failure {
    Failure::too_large(format!("the values take over {} as text", format_size(MAX_TEXT_BYTES as u64)))
        .with_hint("send fewer at a time")
}

pub(crate) fn read_value(kind: Type, bytes: &[u8], format: Format) -> Outcome<String> {
    if format != Format::Binary {
        return Ok(without_unused_parts(kind, utf8(bytes)?).to_owned());
    }
    let mut out = Vec::new();
    read_binary(&mut out, kind, bytes)?;
    String::from_utf8(out).or_else(|invalid| utf8(invalid.as_bytes()).map(str::to_owned))
}

/// Drops what PostgreSQL ignores after a date or a time of day. pgjdbc adds an offset to both, and node-postgres sends
/// a whole timestamp for a date.
fn without_unused_parts(kind: Type, text: &str) -> &str {
    let end = match (kind.scalar, kind.element) {
        (Scalar::Date, None) if text.get(4..5) == Some("-") => text.find([' ', 'T']),
        (Scalar::Time, None) if text.get(2..3) == Some(":") => text.find(['+', '-']),
        _ => None,
    };
    let is_clock_and_offset =
        |end: &usize| text[*end..].bytes().all(|it| it.is_ascii_digit() || b" TZ:.+-".contains(&it));
    end.filter(is_clock_and_offset).map_or(text, |end| text[..end].trim_end())
}

fn malformed(kind: Type) -> Failure {
    Failure::new(
        state::INVALID_BINARY_REPRESENTATION,
        format!("it is no binary value of the type with id {}", kind.oid),
    )
    .with_hint("send it as that type, or as text")
}

fn exactly<const N: usize>(kind: Type, bytes: &[u8]) -> Outcome<[u8; N]> {
    bytes.try_into().map_err(|_| malformed(kind))
}

fn read_binary(out: &mut Vec<u8>, kind: Type, bytes: &[u8]) -> Outcome {
    if kind.element.is_some() {
        out.push(b'{');
        read_elements(out, kind.of_elements(), bytes, b',')?;
        out.push(b'}');
        return Ok(());
    }
    let infinity = |is_negative| SqlValue::Text(if is_negative { "-infinity" } else { "infinity" }.to_owned());
    let nanos = |micros: [u8; 8]| i64::from_be_bytes(micros).checked_mul(1000).ok_or_else(time_out_of_range);
    let value = match kind.scalar {
        Scalar::Bool => SqlValue::Boolean(exactly(kind, bytes)? != [0]),
        Scalar::Int2 => SqlValue::Integer(i16::from_be_bytes(exactly(kind, bytes)?).into()),
        Scalar::Int4 => SqlValue::Integer(i32::from_be_bytes(exactly(kind, bytes)?).into()),
        Scalar::Int8 => SqlValue::Integer(i64::from_be_bytes(exactly(kind, bytes)?)),
        Scalar::Oid | Scalar::Reference(_) => SqlValue::Integer(u32::from_be_bytes(exactly(kind, bytes)?).into()),
        Scalar::Float4 => SqlValue::Float(f32::from_be_bytes(exactly(kind, bytes)?)),
        Scalar::Float8 => SqlValue::Double(f64::from_be_bytes(exactly(kind, bytes)?)),
        Scalar::Numeric => return numeric::read_binary(out, bytes).ok_or_else(|| malformed(kind)),
        Scalar::Text | Scalar::Json | Scalar::Jsonb | Scalar::Char => {
            out.extend_from_slice(match (kind.scalar, bytes) {
                (Scalar::Char, [0]) => &[],
                (Scalar::Jsonb, [1, text @ ..]) | (Scalar::Char, text @ [_]) | (Scalar::Text | Scalar::Json, text) => {
                    text
                }
                _ => return Err(malformed(kind)),
            });
            return Ok(());
        }
        Scalar::Bytea => SqlValue::Bytes(bytes.to_vec()),
        Scalar::Uuid => SqlValue::Uuid(exactly(kind, bytes)?),
        Scalar::Date => match i32::from_be_bytes(exactly(kind, bytes)?) {
            days @ (i32::MIN | i32::MAX) => infinity(days < 0),
            days => SqlValue::Date(days.saturating_add(DAYS_BEFORE_2000)),
        },
        Scalar::Time => match nanos(exactly(kind, bytes)?)? {
            nanos @ 0..=86_400_000_000_000 => SqlValue::Time(nanos),
            _ => return Err(time_out_of_range()),
        },
        Scalar::Timestamp | Scalar::TimestampTz => match i64::from_be_bytes(exactly(kind, bytes)?) {
            micros @ (i64::MIN | i64::MAX) => infinity(micros < 0),
            micros => SqlValue::Timestamp(i128::from(micros) * 1000 + NANOS_BEFORE_2000),
        },
        Scalar::Interval => {
            let mut parts = Reader(bytes);
            let (Some(micros), Some(days), Some(months), []) = (parts.array(), parts.i32(), parts.i32(), parts.0)
            else {
                return Err(malformed(kind));
            };
            SqlValue::Interval { months, days, nanos: nanos(micros)? }
        }
        Scalar::Vector(element) => return read_elements(out, Type::new(element), bytes, b' '),
    };
    text::write(out, kind, &value, 1)
}

/// Appends the elements of a binary array. Its first index is ignored, since the engine's arrays all begin at 1.
fn read_elements(out: &mut Vec<u8>, element: Type, bytes: &[u8], separator: u8) -> Outcome {
    let (mut reader, wrong, mut item) = (Reader(bytes), || malformed(element), Vec::new());
    let mut word = || reader.i32().ok_or_else(wrong);
    let (dimensions, _has_null, oid) = (word()?, word()?, word()?);
    let count = match dimensions {
        _ if Type::known(oid as u32).map(|it| (it.scalar, it.element)) != Some((element.scalar, None)) => {
            return Err(wrong());
        }
        0 => 0,
        1 => u32::try_from((word()?, word()?).0).map_err(|_| wrong())?,
        2.. => return Err(Failure::unsupported("an array can have only one dimension").with_hint("send it as JSON")),
        _ => return Err(wrong()),
    };
    for at in 0..count {
        out.extend((at > 0).then_some(separator));
        match reader.value().ok_or_else(wrong)? {
            None => out.extend_from_slice(b"NULL"),
            Some(bytes) => {
                item.clear();
                read_binary(&mut item, element, bytes)?;
                text::write_element(out, &item);
            }
        }
        if out.len() > MAX_TEXT_BYTES {
            return Err(too_much_text());
        }
    }
    if reader.0.is_empty() { Ok(()) } else { Err(wrong()) }
}

//! Decodes Protobuf's wire format into values.

use logmill_text::timestamps::{self, NANOS_PER_SECOND};
use logmill_types::varint;

use super::{DELIMITED, EIGHT_BYTES, FOUR_BYTES, Field, Kind, Label, Meaning, Schema, VARINT};
use crate::binary::{Cursor, TOO_DEEP};
use crate::datum::{EachItem, Nesting};
use crate::limits::MAX_DEPTH;
use crate::{Datum, Fault, Malformed, Nested};

const OTHER_TYPE: &str = "is written as another type than its schema gives it";

/// A value as the wire has it: a number, or else bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Raw<'a> {
    number: u64,
    bytes: &'a [u8],
}

#[inline(always)]
fn raw<'a>(input: &mut Cursor<'a>, wire_type: u8) -> Result<Raw<'a>, Malformed> {
    let number = match wire_type {
        VARINT => input.varint()?,
        EIGHT_BYTES => u64::from_le_bytes(input.array()?),
        FOUR_BYTES => u32::from_le_bytes(input.array()?).into(),
        DELIMITED => return input.varint().and_then(|length| input.take(length)).map(|bytes| Raw { number: 0, bytes }),
        _ => return Err(Malformed("is not Protobuf, or has a group")),
    };
    Ok(Raw { number, bytes: &[] })
}

/// A field's number, its wire type and its value.
#[inline(always)]
pub(super) fn entry<'a>(input: &mut Cursor<'a>) -> Result<(u32, u8, Raw<'a>), Malformed> {
    let tag = input.varint()?;
    let number = u32::try_from(tag >> 3).ok().filter(|number| *number > 0).ok_or(Malformed("is not Protobuf"))?;
    Ok((number, tag as u8 & 7, raw(input, tag as u8 & 7)?))
}

impl Schema {
    /// Reads a record's body, which begins with the positions that lead to its message in the file.
    #[inline]
    pub fn read<'a>(&'a self, body: &'a [u8]) -> Result<Datum<'a>, Malformed> {
        let mut input = Cursor(body);
        let message = self.locate(&mut input)?;
        Ok(Datum::Nested(Nested { of: Nesting::Message(self, message), bytes: input.0, depth: 0 }))
    }

    #[inline]
    pub(super) fn zero(&self, kind: Kind) -> Datum<'_> {
        self.value(kind, Raw::default(), 0)
    }

    pub fn fields<'a>(&'a self, id: u32, of: &Nested<'a>, values: &mut Vec<Datum<'a>>) -> Result<(), Malformed> {
        if usize::from(of.depth) >= MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        let (fields, depth, mut input) = (&self.message(id).fields, of.depth + 1, Cursor(of.bytes));
        let repeated =
            |at: usize, bytes| Datum::Nested(Nested { of: Nesting::Repeated(self, id, at as u16), bytes, depth });
        let absent = |at: usize| match fields[at].label {
            Label::Implicit => self.zero(fields[at].kind),
            Label::Optional => Datum::Null,
            Label::Required => Datum::Invalid("is required, and is missing"),
            Label::Repeated | Label::Map => repeated(at, &[]),
        };
        while !input.0.is_empty() {
            let start = input;
            let (number, wire_type, raw) = entry(&mut input)?;
            // Fields mostly come in order, so the next is the first that has no value yet.
            let at = match fields.get(values.len()) {
                Some(next) if next.number == number => values.len(),
                _ if let Ok(at) = fields.binary_search_by_key(&number, |field| field.number) => at,
                _ => continue,
            };
            let (field, earlier) = (&fields[at], values.get(at));
            let value = match (field.label, earlier) {
                // A repeated field's bytes run from its first item to its last, and include any fields between them.
                (Label::Repeated | Label::Map, Some(Datum::Nested(earlier))) if !earlier.bytes.is_empty() => {
                    let from = earlier.bytes.as_ptr() as usize - of.bytes.as_ptr() as usize;
                    repeated(at, input.since(Cursor(&of.bytes[from..])))
                }
                (Label::Repeated | Label::Map, _) => repeated(at, input.since(start)),
                _ if wire_type != field.kind.wire_type() => Datum::Invalid(OTHER_TYPE),
                (_, Some(earlier)) if is_second_part(field, earlier) => Datum::Invalid("comes in several parts"),
                _ => self.value(field.kind, raw, depth),
            };
            if field.oneof.is_some() {
                let rivals = fields.iter().zip(&mut *values).filter(|(other, _)| other.oneof == field.oneof);
                rivals.for_each(|(_, value)| *value = Datum::Null);
            }
            if at < values.len() {
                values[at] = value;
            } else {
                values.extend((values.len()..at).map(absent));
                values.push(value);
            }
        }
        values.extend((values.len()..fields.len()).map(absent));
        Ok(())
    }

    pub fn items<'a>(&'a self, id: u32, at: u16, of: &Nested<'a>, each: EachItem<'a, '_>) -> Result<(), Fault> {
        let (field, mut input, mut parts) = (&self.message(id).fields[usize::from(at)], Cursor(of.bytes), Vec::new());
        while !input.0.is_empty() {
            let (number, wire_type, found) = entry(&mut input)?;
            match (field.label, field.kind) {
                _ if number != field.number => {}
                (Label::Map, Kind::Message(entry)) if wire_type == DELIMITED => {
                    parts.clear();
                    self.fields(entry, &Nested { bytes: found.bytes, ..*of }, &mut parts)?;
                    each(parts[0], parts[1])?;
                }
                (_, kind) if wire_type == kind.wire_type() => each(Datum::Null, self.value(kind, found, of.depth))?,
                (_, kind) if wire_type == DELIMITED => {
                    let mut packed = Cursor(found.bytes);
                    while !packed.0.is_empty() {
                        each(Datum::Null, self.value(kind, raw(&mut packed, kind.wire_type())?, of.depth))?;
                    }
                }
                _ => return Err(Fault::new(OTHER_TYPE)),
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn value<'a>(&'a self, kind: Kind, Raw { number, bytes }: Raw<'a>, depth: u8) -> Datum<'a> {
        // An oversized value is reported as invalid, where other parsers would drop its upper bits.
        let within =
            |fits: bool, value| if fits { Datum::Integer(value) } else { Datum::Invalid("has more than 32 bits") };
        match kind {
            // Some writers encode a negative `int32` in only 32 bits.
            Kind::Int32 => within(i32::try_from(number as i64).is_ok() || number >> 32 == 0, (number as i32).into()),
            Kind::Sfixed32 => Datum::Integer((number as i32).into()),
            Kind::Uint32 | Kind::Fixed32 => within(number >> 32 == 0, number as i64),
            Kind::Sint32 => within(number >> 32 == 0, varint::unzigzag(number)),
            Kind::Int64 | Kind::Sfixed64 => Datum::Integer(number as i64),
            Kind::Sint64 => Datum::Integer(varint::unzigzag(number)),
            Kind::Uint64 | Kind::Fixed64 => {
                number.try_into().map_or(Datum::Decimal { unscaled: number.into(), scale: 0 }, Datum::Integer)
            }
            Kind::Bool => Datum::Boolean(number != 0),
            Kind::Float => Datum::Float(f32::from_bits(number as u32)),
            Kind::Double => Datum::Double(f64::from_bits(number)),
            Kind::String => Datum::Text(bytes),
            Kind::Bytes => Datum::Bytes(bytes),
            Kind::Enum(id) => {
                let named = self.enums[id as usize].iter().find(|(known, _)| *known == number as i32);
                named.map_or(Datum::Integer((number as i32).into()), |(_, name)| Datum::Text(name.as_bytes()))
            }
            Kind::Message(id) if self.message(id).meaning == Meaning::Plain => {
                Datum::Nested(Nested { of: Nesting::Message(self, id), bytes, depth })
            }
            Kind::Message(id) => {
                self.well_known(id, bytes).unwrap_or_else(|Malformed(problem)| Datum::Invalid(problem))
            }
        }
    }

    #[inline(never)]
    fn well_known<'a>(&'a self, id: u32, bytes: &'a [u8]) -> Result<Datum<'a>, Malformed> {
        let (message, mut input, mut parts) = (self.message(id), Cursor(bytes), [Raw::default(); 4]);
        while !input.0.is_empty() {
            let (number, wire_type, raw) = entry(&mut input)?;
            match message.fields.get(number as usize - 1) {
                Some(field) if field.kind.wire_type() == wire_type => parts[number as usize - 1] = raw,
                Some(_) => return Err(Malformed(OTHER_TYPE)),
                None => {}
            }
        }
        let numbers = parts.map(|part| part.number);
        Ok(match (message.meaning, numbers) {
            (Meaning::Timestamp, [seconds, nanos @ ..1_000_000_000, ..]) => {
                Datum::Instant((seconds as i64, nanos as u32))
            }
            (Meaning::Timestamp, _) => Datum::Invalid("has nanos that are not a part of a second"),
            (Meaning::Date, [year @ 1..10_000, month @ ..13, day @ ..32, _])
                if let Some(days) = timestamps::days(year as i32, month as u32, day as u32) =>
            {
                Datum::Date(days)
            }
            (Meaning::Date, _) => Datum::Invalid("is not a whole date"),
            (Meaning::TimeOfDay, [hours @ ..24, minutes @ ..60, seconds @ ..60, nanos @ ..1_000_000_000]) => {
                Datum::Time((hours * 3600 + minutes * 60 + seconds) as i64 * NANOS_PER_SECOND + nanos as i64)
            }
            (Meaning::TimeOfDay, _) => Datum::Invalid("is not a time of day"),
            (Meaning::Decimal, [_, _, scale, _]) => Datum::decimal(parts[0].bytes, scale as i32),
            (Meaning::Wrapper | Meaning::Plain, _) => self.value(message.fields[0].kind, parts[0], 0),
        })
    }
}

/// Whether a message field occurs a second time. Protobuf would merge the two, but no serializer relies on that.
fn is_second_part(field: &Field, earlier: &Datum<'_>) -> bool {
    let is_absent =
        matches!(earlier, Datum::Null) || field.label == Label::Required && matches!(earlier, Datum::Invalid(_));
    matches!(field.kind, Kind::Message(_)) && !is_absent
}

//! One value of a binary record, and its JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use logmill_text::json::write_string;
use logmill_text::numbers;
use logmill_text::timestamps::{self, Instant, NANOS_PER_SECOND, SECONDS_PER_DAY};

use crate::limits::MAX_JSON_BYTES;
use crate::{Fault, Malformed, Record, avro, protobuf};

/// Limits a decimal's size, because converting it to digits takes quadratic time.
const MAX_DECIMAL_BYTES: usize = 416;

#[derive(Clone, Copy)]
pub enum Datum<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    Decimal {
        unscaled: i128,
        scale: i32,
    },
    /// A decimal of more than 38 digits: its unscaled bytes and its scale.
    WideDecimal(&'a [u8], i32),
    /// A string that has not been checked for valid UTF-8 yet.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Uuid(&'a [u8; 16]),
    /// Days since 1970.
    Date(i64),
    /// Nanoseconds since midnight, within the day.
    Time(i64),
    Instant(Instant),
    /// A wall-clock time, in a time zone that the record does not give.
    Local(Instant),
    Nested(Nested<'a>),
    /// A value that cannot be read, with the reason. It fails only a query that uses it.
    Invalid(&'static str),
}

/// A record, array or map. Its contents are decoded on demand.
#[derive(Clone, Copy)]
pub struct Nested<'a> {
    pub(crate) of: Nesting<'a>,
    pub(crate) bytes: &'a [u8],
    pub(crate) depth: u8,
}

#[derive(Clone, Copy)]
pub(crate) enum Nesting<'a> {
    Avro(&'a avro::Schema, avro::TypeId),
    /// A record in a union of several records. Its JSON is tagged with its name, as in Avro's JSON encoding.
    Branch(&'a avro::Schema, avro::TypeId),
    Message(&'a protobuf::Schema, u32),
    /// A repeated or map field of a message. Its bytes may also hold other fields.
    Repeated(&'a protobuf::Schema, u32, u16),
}

pub enum Container<'a> {
    Record(&'a Record),
    Array,
    Map,
}

/// A callback for each item. It takes the map key, or NULL in an array, and the value.
pub(crate) type EachItem<'a, 'f> = &'f mut dyn FnMut(Datum<'a>, Datum<'a>) -> Result<(), Fault>;

impl<'a> Nested<'a> {
    #[inline]
    pub fn container(&self) -> Container<'a> {
        match self.of {
            Nesting::Avro(schema, id) | Nesting::Branch(schema, id) => schema.container(id),
            Nesting::Message(schema, message) => Container::Record(schema.record(message)),
            Nesting::Repeated(schema, message, field) => schema.container(message, field),
        }
    }

    /// Fills `values` with one for each field of a record.
    #[inline]
    pub fn fields(&self, values: &mut Vec<Datum<'a>>) -> Result<(), Malformed> {
        values.clear();
        match self.of {
            Nesting::Avro(schema, id) | Nesting::Branch(schema, id) => schema.fields(id, self, values),
            Nesting::Message(schema, message) => schema.fields(message, self, values),
            Nesting::Repeated(..) => Ok(()),
        }
    }

    /// Calls `each` for every item of an array or a map. The item's number is added to the path of any fault.
    pub fn items(&self, mut each: impl FnMut(Datum<'a>, Datum<'a>) -> Result<(), Fault>) -> Result<(), Fault> {
        let mut number = 0;
        let mut counting = |key, value| {
            number += 1;
            each(key, value).map_err(|fault| fault.in_item(number))
        };
        match self.of {
            Nesting::Avro(schema, id) | Nesting::Branch(schema, id) => schema.items(id, self, &mut counting),
            Nesting::Repeated(schema, message, field) => schema.items(message, field, self, &mut counting),
            Nesting::Message(..) => Ok(()),
        }
    }

    fn write_json(&self, out: &mut Vec<u8>) -> Result<(), Fault> {
        let container = self.container();
        if let (Nesting::Branch(schema, id), Container::Record(record)) = (self.of, &container) {
            out.push(b'{');
            write_string(out, &record.name);
            out.push(b':');
            return Self { of: Nesting::Avro(schema, id), ..*self }.write_json(out).map(|()| out.push(b'}'));
        }
        let [opener, closer] = if matches!(container, Container::Array) { *b"[]" } else { *b"{}" };
        out.push(opener);
        let start = out.len();
        let mut write = |name: Datum<'_>, value: Datum<'_>| {
            if out.len() > MAX_JSON_BYTES {
                return Err(Fault::new("makes more than 64 MiB of JSON"));
            }
            out.extend((out.len() > start).then_some(b','));
            if opener == b'{' {
                name.write_string(out)?;
                out.push(b':');
            }
            value.write_json(out)
        };
        if let Container::Record(record) = container {
            let mut values = Vec::with_capacity(record.fields.len());
            self.fields(&mut values)?;
            for (field, value) in record.fields.iter().zip(values) {
                write(Datum::Text(field.name.as_bytes()), value).map_err(|fault| fault.in_field(&field.name))?;
            }
        } else {
            self.items(write)?;
        }
        out.push(closer);
        Ok(())
    }
}

fn utf8(text: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(text).map_err(|_| Fault::new("is not UTF-8"))
}

impl<'a> Datum<'a> {
    /// Makes a decimal from the two's complement bytes of its unscaled value.
    pub fn decimal(bytes: &'a [u8], scale: i32) -> Self {
        match numbers::from_signed_bytes(bytes) {
            Some(unscaled) => Self::Decimal { unscaled, scale },
            None if bytes.len() <= MAX_DECIMAL_BYTES => Self::WideDecimal(bytes, scale),
            None => Self::Invalid("has more than 1,000 digits"),
        }
    }

    /// Turns a string into bytes, and bytes into a string.
    pub fn recast(self) -> Self {
        match self {
            Self::Text(text) => Self::Bytes(text),
            Self::Bytes(bytes) => Self::Text(bytes),
            other => other,
        }
    }

    /// Makes a time of day from `count` units of `nanos` nanoseconds each.
    pub fn time(count: i64, nanos: i64) -> Self {
        let nanos = count.checked_mul(nanos).filter(|nanos| (0..=SECONDS_PER_DAY * NANOS_PER_SECOND).contains(nanos));
        nanos.map_or(Self::Invalid("is not a time of day"), Self::Time)
    }

    /// Appends the text of a value that is not NULL, without quotes or escapes.
    pub fn write_text(&self, out: &mut Vec<u8>) -> Result<(), Fault> {
        let in_years = |written: Option<()>| written.ok_or_else(|| Fault::new("is outside the years 0 to 9999"));
        match *self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Boolean(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
            Self::Integer(value) => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
            Self::Float(value) => numbers::write_float(out, value),
            Self::Double(value) => numbers::write_float(out, value),
            Self::Decimal { unscaled, scale } => numbers::write_decimal(out, unscaled, scale),
            Self::WideDecimal(bytes, scale) => numbers::write_wide_decimal(out, bytes, scale),
            Self::Text(text) => out.extend_from_slice(utf8(text)?.as_bytes()),
            Self::Bytes(bytes) => out.extend_from_slice(BASE64_STANDARD.encode(bytes).as_bytes()),
            Self::Uuid(bytes) => {
                let hex = format!("{:032x}", u128::from_be_bytes(*bytes));
                out.extend([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-").bytes());
            }
            Self::Date(days) => in_years(timestamps::write_date(out, days))?,
            Self::Time(nanos) => timestamps::write_time_of_day(out, nanos),
            Self::Instant(instant) => in_years(timestamps::write_local(out, instant).map(|()| out.push(b'Z')))?,
            Self::Local(instant) => in_years(timestamps::write_local(out, instant))?,
            Self::Nested(nested) => nested.write_json(out)?,
            Self::Invalid(problem) => return Err(Fault::new(problem)),
        }
        Ok(())
    }

    fn write_string(&self, out: &mut Vec<u8>) -> Result<(), Fault> {
        if let Self::Text(text) = self {
            return utf8(text).map(|text| write_string(out, text));
        }
        out.push(b'"');
        self.write_text(out).map(|()| out.push(b'"'))
    }

    pub fn write_json(&self, out: &mut Vec<u8>) -> Result<(), Fault> {
        let is_bare = match self {
            Self::Null
            | Self::Boolean(_)
            | Self::Integer(_)
            | Self::Decimal { .. }
            | Self::WideDecimal(..)
            | Self::Nested(_) => true,
            Self::Float(value) => value.is_finite(),
            Self::Double(value) => value.is_finite(),
            _ => false,
        };
        if is_bare { self.write_text(out) } else { self.write_string(out) }
    }
}

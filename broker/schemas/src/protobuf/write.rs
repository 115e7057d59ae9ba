//! Encodes JSON in Protobuf's wire format.

use logmill_text::Conventions;
use logmill_text::json::{self, Token};
use logmill_text::numbers::to_signed_bytes;
use logmill_text::timestamps::{self, NANOS_PER_SECOND};
use logmill_types::varint;

use super::{DELIMITED, Field, Kind, Label, Meaning, Schema};
use crate::Fault;
use crate::binary::TOO_DEEP;
use crate::limits::MAX_DEPTH;
use crate::scalars::{self, INT, LONG};

struct Writer<'a> {
    schema: &'a Schema,
    conventions: &'a Conventions,
    out: &'a mut Vec<u8>,
}

impl Schema {
    /// Writes `path`, the positions that lead to the message, and then the message itself.
    pub fn write(
        &self,
        (message, path): &(u32, Vec<u32>),
        value: &Token<'_>,
        conventions: &Conventions,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let path = if path == &[0] { &[] } else { &path[..] };
        varint::write_signed(out, path.len() as i64);
        path.iter().for_each(|at| varint::write_signed(out, (*at).into()));
        Writer { schema: self, conventions, out }.message(*message, value, 0)
    }
}

impl Writer<'_> {
    fn tag(&mut self, number: u32, wire_type: u8) {
        varint::write(self.out, u64::from(number) << 3 | u64::from(wire_type));
    }

    /// Puts the length of what `write` appends in front of it.
    fn delimited(&mut self, write: impl FnOnce(&mut Self) -> Result<(), Fault>) -> Result<(), Fault> {
        let start = self.out.len();
        write(self)?;
        let end = self.out.len();
        varint::write(self.out, (end - start) as u64);
        let prefix = self.out.len() - end;
        self.out[start..].rotate_right(prefix);
        Ok(())
    }

    fn bytes(&mut self, bytes: &[u8]) {
        varint::write(self.out, bytes.len() as u64);
        self.out.extend_from_slice(bytes);
    }

    fn message(&mut self, id: u32, token: &Token<'_>, depth: usize) -> Result<(), Fault> {
        let message = self.schema.message(id);
        scalars::with_members(token, true, |members| {
            let mut chosen = Vec::new();
            for (at, value) in message.record.arrange(members)?.into_iter().enumerate() {
                let field = &message.fields[at];
                let written = match value {
                    _ if depth >= MAX_DEPTH => Err(TOO_DEEP.into()),
                    None if field.label != Label::Required => Ok(()),
                    None => Err(Fault::missing()),
                    Some(Token { kind: json::Kind::Null, .. }) => match field.label {
                        // An omitted field would be read back as zero, not as NULL.
                        Label::Implicit => Err(Fault::new("is NULL, and its field is not `optional`")),
                        Label::Required => Err(Fault::missing()),
                        _ => Ok(()),
                    },
                    Some(_) if let Some(oneof) = field.oneof.as_ref().filter(|oneof| chosen.contains(oneof)) => {
                        Err(Fault::new(format!("has a value, and so has another field of the oneof `{oneof}`")))
                    }
                    Some(value) => {
                        chosen.extend(&field.oneof);
                        self.field(field, &value, depth + 1)
                    }
                };
                written.map_err(|fault| fault.in_field(&message.record.fields[at].name))?;
            }
            Ok(())
        })
    }

    fn field(&mut self, field: &Field, token: &Token<'_>, depth: usize) -> Result<(), Fault> {
        if !matches!(field.label, Label::Repeated | Label::Map) {
            return self.single(field, token, depth);
        }
        scalars::with_members(token, field.label == Label::Map, |members| {
            members.iter().zip(1..).try_for_each(|((key, value), number)| {
                let written = match (field.label, field.kind) {
                    (Label::Map, Kind::Message(entry)) => {
                        self.tag(field.number, DELIMITED);
                        let mut parts = self.schema.message(entry).fields.iter().zip([key, value]);
                        self.delimited(|writer| parts.try_for_each(|(part, token)| writer.single(part, token, depth)))
                    }
                    _ => self.single(field, value, depth),
                };
                written.map_err(|fault| fault.in_item(number))
            })
        })
    }

    fn single(&mut self, field: &Field, token: &Token<'_>, depth: usize) -> Result<(), Fault> {
        let integer = || match field.kind {
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 | Kind::Enum(_) => scalars::integer(token, INT, "an int32"),
            Kind::Uint32 | Kind::Fixed32 => scalars::integer(token, 0..=u32::MAX.into(), "a uint32"),
            Kind::Uint64 | Kind::Fixed64 => scalars::integer(token, 0..=u64::MAX.into(), "a uint64"),
            _ => scalars::integer(token, LONG, "an int64"),
        };
        self.tag(field.number, field.kind.wire_type());
        match field.kind {
            Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64 => varint::write(self.out, integer()? as u64),
            Kind::Sint32 | Kind::Sint64 => varint::write_signed(self.out, integer()? as i64),
            Kind::Fixed32 | Kind::Sfixed32 => self.out.extend((integer()? as u32).to_le_bytes()),
            Kind::Fixed64 | Kind::Sfixed64 => self.out.extend((integer()? as u64).to_le_bytes()),
            Kind::Bool => self.out.push(scalars::boolean(token)?.into()),
            Kind::Float => self.out.extend((scalars::float(token, true)? as f32).to_le_bytes()),
            Kind::Double => self.out.extend(scalars::float(token, false)?.to_le_bytes()),
            Kind::String => self.bytes(scalars::text(token)?.as_bytes()),
            Kind::Bytes => self.bytes(&scalars::bytes(token)?),
            Kind::Enum(id) => {
                let text = scalars::text(token)?;
                let named = self.schema.enums[id as usize].iter().find(|(_, name)| *name == text);
                let number = named.map(|(number, _)| i128::from(*number)).or_else(|| integer().ok());
                varint::write(self.out, number.ok_or_else(|| Fault::of(token, "is not a value of its enum"))? as u64);
            }
            Kind::Message(id) => self.delimited(|writer| writer.inner(id, field, token, depth))?,
        }
        Ok(())
    }

    /// Writes the integer fields of a well-known message, numbered from `first`.
    fn numbers(&mut self, first: u32, values: &[i64]) {
        for (number, value) in (first..).zip(values).filter(|(_, value)| **value != 0) {
            self.tag(number, super::VARINT);
            varint::write(self.out, *value as u64);
        }
    }

    fn inner(&mut self, id: u32, field: &Field, token: &Token<'_>, depth: usize) -> Result<(), Fault> {
        let (message, conventions) = (self.schema.message(id), self.conventions);
        match message.meaning {
            Meaning::Plain => self.message(id, token, depth)?,
            Meaning::Wrapper => self.single(&message.fields[0], token, depth)?,
            Meaning::Timestamp => {
                let (seconds, nanos) = scalars::read(token, |text| timestamps::parse_instant(text, conventions))?;
                self.numbers(1, &[seconds, nanos.into()]);
            }
            Meaning::Date => {
                let days = scalars::read(token, |text| timestamps::parse_date(text, conventions))?;
                let parts = timestamps::date_parts(days.into()).filter(|[year, ..]| *year > 0);
                self.numbers(1, &parts.ok_or_else(|| Fault::of(token, "is before the year 1"))?.map(i64::from));
            }
            Meaning::TimeOfDay => {
                let nanos = scalars::read(token, timestamps::parse_time_of_day)?;
                let seconds = nanos / NANOS_PER_SECOND;
                self.numbers(1, &[seconds / 3600, seconds / 60 % 60, seconds % 60, nanos % NANOS_PER_SECOND]);
            }
            Meaning::Decimal => {
                let (unscaled, scale) = match field.digits {
                    Some((precision, scale)) => (scalars::decimal(token, precision, scale)?, scale as u8),
                    None => scalars::any_decimal(token)?,
                };
                self.tag(1, DELIMITED);
                self.bytes(&to_signed_bytes(unscaled));
                let precision = unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) + 1;
                self.numbers(2, &[precision.into(), scale.into()]);
            }
        }
        Ok(())
    }
}

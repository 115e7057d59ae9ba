//! Encodes values in Protobuf's wire format.

use logmill_text::Conventions;
use logmill_text::numbers::to_signed_bytes;
use logmill_text::timestamps::{self, NANOS_PER_SECOND};
use logmill_types::varint;

use super::{DELIMITED, Field, Kind, Label, Meaning, Schema};
use crate::Fault;
use crate::binary::TOO_DEEP;
use crate::limits::MAX_DEPTH;
use crate::scalars::{self, INT, LONG};
use crate::source::Source;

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
        value: &Source<'_>,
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
        // Most lengths take one byte, which is left free for them.
        self.out.push(0);
        let start = self.out.len();
        write(self)?;
        match self.out.len() - start {
            length @ ..0x80 => self.out[start - 1] = length as u8,
            length => {
                self.out[start - 1] = length as u8 | 0x80;
                varint::write(self.out, length as u64 >> 7);
                let more = self.out.len() - start - length;
                self.out[start..].rotate_right(more);
            }
        }
        Ok(())
    }

    fn bytes(&mut self, bytes: &[u8]) {
        varint::write_bytes(self.out, bytes);
    }

    fn message(&mut self, id: u32, value: &Source<'_>, depth: usize) -> Result<(), Fault> {
        let message = self.schema.message(id);
        value.with_fields(&message.record, |fields| {
            let mut chosen = Vec::new();
            for (at, field) in message.fields.iter().enumerate() {
                let written = match &fields.get(at) {
                    _ if depth >= MAX_DEPTH => Err(TOO_DEEP.into()),
                    None if field.label != Label::Required => Ok(()),
                    None => Err(Fault::missing()),
                    Some(value) if value.is_null() => match field.label {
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
                        self.field(field, value, depth + 1)
                    }
                };
                written.map_err(|fault| fault.in_field(&message.record.fields[at].name))?;
            }
            Ok(())
        })
    }

    fn field(&mut self, field: &Field, value: &Source<'_>, depth: usize) -> Result<(), Fault> {
        if !matches!(field.label, Label::Repeated | Label::Map) {
            return self.single(field, value, depth);
        }
        value.with_items(field.label == Label::Map, |items| {
            (0..items.count()).try_for_each(|at| {
                let value = items.value(at);
                let written = match (field.label, field.kind) {
                    (Label::Map, Kind::Message(entry)) => {
                        self.tag(field.number, DELIMITED);
                        let mut parts = self.schema.message(entry).fields.iter().zip([items.key(at), value]);
                        self.delimited(|writer| parts.try_for_each(|(part, value)| writer.single(part, &value, depth)))
                    }
                    _ => self.single(field, &value, depth),
                };
                written.map_err(|fault| fault.in_item(at + 1))
            })
        })
    }

    fn single(&mut self, field: &Field, value: &Source<'_>, depth: usize) -> Result<(), Fault> {
        let integer = || match field.kind {
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 | Kind::Enum(_) => scalars::integer(value, INT, "an int32"),
            Kind::Uint32 | Kind::Fixed32 => scalars::integer(value, 0..=u32::MAX.into(), "a uint32"),
            Kind::Uint64 | Kind::Fixed64 => scalars::integer(value, 0..=u64::MAX.into(), "a uint64"),
            _ => scalars::integer(value, LONG, "an int64"),
        };
        self.tag(field.number, field.kind.wire_type());
        match field.kind {
            Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64 => varint::write(self.out, integer()? as u64),
            Kind::Sint32 | Kind::Sint64 => varint::write_signed(self.out, integer()? as i64),
            Kind::Fixed32 | Kind::Sfixed32 => self.out.extend((integer()? as u32).to_le_bytes()),
            Kind::Fixed64 | Kind::Sfixed64 => self.out.extend((integer()? as u64).to_le_bytes()),
            Kind::Bool => self.out.push(scalars::boolean(value)?.into()),
            Kind::Float => self.out.extend((scalars::float(value, true)? as f32).to_le_bytes()),
            Kind::Double => self.out.extend(scalars::float(value, false)?.to_le_bytes()),
            Kind::String => self.bytes(scalars::text(value)?.as_bytes()),
            Kind::Bytes => self.bytes(&scalars::bytes(value)?),
            Kind::Enum(id) => {
                let text = scalars::text(value)?;
                let named = self.schema.enums[id as usize].iter().find(|(_, name)| *name == text);
                let number = named.map(|(number, _)| i128::from(*number)).or_else(|| integer().ok());
                varint::write(self.out, number.ok_or_else(|| value.fault("is not a value of its enum"))? as u64);
            }
            Kind::Message(id) => self.delimited(|writer| writer.inner(id, field, value, depth))?,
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

    fn inner(&mut self, id: u32, field: &Field, value: &Source<'_>, depth: usize) -> Result<(), Fault> {
        let (message, conventions) = (self.schema.message(id), self.conventions);
        match message.meaning {
            Meaning::Plain => self.message(id, value, depth)?,
            Meaning::Wrapper => self.single(&message.fields[0], value, depth)?,
            Meaning::Timestamp => {
                let (seconds, nanos) = scalars::instant(value, conventions)?;
                self.numbers(1, &[seconds, nanos.into()]);
            }
            Meaning::Date => {
                let days = scalars::date(value, conventions)?;
                let parts = timestamps::date_parts(days.into()).filter(|[year, ..]| *year > 0);
                self.numbers(1, &parts.ok_or_else(|| value.fault("is before the year 1"))?.map(i64::from));
            }
            Meaning::TimeOfDay => {
                let nanos = scalars::time(value)?;
                let seconds = nanos / NANOS_PER_SECOND;
                self.numbers(1, &[seconds / 3600, seconds / 60 % 60, seconds % 60, nanos % NANOS_PER_SECOND]);
            }
            Meaning::Decimal => {
                let (unscaled, scale) = match field.digits {
                    Some((precision, scale)) => (scalars::decimal(value, precision, scale)?, scale as u8),
                    None => scalars::any_decimal(value)?,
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

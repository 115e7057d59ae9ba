//! Decodes Avro's binary encoding into values.

use super::{Meaning, Schema, Type, TypeId};
use crate::binary::{Cursor, TOO_DEEP};
use crate::datum::{EachItem, Nesting};
use crate::limits::MAX_DEPTH;
use crate::{Datum, Fault, Malformed, Nested};

/// Limits the values in a record. A `null` or an empty record takes no bytes, so a few bytes could encode billions.
const VALUES_PER_BYTE: usize = 8;
const SPARE_VALUES: usize = 4096;

struct Reader<'a> {
    schema: &'a Schema,
    input: Cursor<'a>,
    values_left: usize,
}

impl Schema {
    /// Reads the root value. A record is checked only when its fields are read.
    #[inline]
    pub fn read<'a>(&'a self, bytes: &'a [u8]) -> Result<Datum<'a>, Malformed> {
        match self.get(self.root) {
            Type::Record(of) if !of.is_decimal => {
                Ok(Datum::Nested(Nested { of: Nesting::Avro(self, self.root), bytes, depth: 0 }))
            }
            _ => self.read_as(self.root, bytes),
        }
    }

    pub(super) fn read_as<'a>(&'a self, id: TypeId, bytes: &'a [u8]) -> Result<Datum<'a>, Malformed> {
        let mut reader = Reader::new(self, bytes);
        let datum = reader.value(id, 0)?;
        reader.finish().map(|()| datum)
    }

    pub fn fields<'a>(&'a self, id: TypeId, of: &Nested<'a>, values: &mut Vec<Datum<'a>>) -> Result<(), Malformed> {
        let (Type::Record(record), mut reader) = (self.get(id), Reader::new(self, of.bytes)) else { return Ok(()) };
        for field in &record.types {
            values.push(reader.value(*field, of.depth)?);
        }
        reader.finish()
    }

    pub fn items<'a>(&'a self, id: TypeId, of: &Nested<'a>, each: EachItem<'a, '_>) -> Result<(), Fault> {
        let (Type::Array(item) | Type::Map(item)) = self.get(id) else { return Ok(()) };
        let is_map = matches!(self.get(id), Type::Map(_));
        Reader::new(self, of.bytes).blocks(|reader| {
            let key = if is_map { Datum::Text(reader.bytes()?) } else { Datum::Null };
            each(key, reader.value(*item, of.depth)?)
        })
    }
}

#[inline]
fn number<'a>(value: i64, meaning: Meaning) -> Datum<'a> {
    match meaning {
        Meaning::Date => Datum::Date(value),
        Meaning::Time(unit) => Datum::time(value, unit.nanos()),
        Meaning::Instant(unit) => Datum::Instant(unit.instant(value)),
        Meaning::Local(unit) => Datum::Local(unit.instant(value)),
        _ => Datum::Integer(value),
    }
}

impl<'a> Reader<'a> {
    #[inline]
    fn new(schema: &'a Schema, bytes: &'a [u8]) -> Self {
        Self { schema, input: Cursor(bytes), values_left: bytes.len() * VALUES_PER_BYTE + SPARE_VALUES }
    }

    #[inline]
    fn finish(&self) -> Result<(), Malformed> {
        if self.input.0.is_empty() { Ok(()) } else { Err(Malformed("goes on after its schema ends")) }
    }

    #[inline]
    fn int(&mut self) -> Result<i32, Malformed> {
        self.input.signed()?.try_into().map_err(|_| Malformed("has an int of more than 32 bits"))
    }

    #[inline]
    fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.input.signed()?;
        self.input.take(length as u64)
    }

    #[inline]
    fn choice<T>(&mut self, among: &'a [T]) -> Result<&'a T, Malformed> {
        let at = usize::try_from(self.input.signed()?).ok();
        at.and_then(|at| among.get(at)).ok_or(Malformed("has a branch or a symbol that its schema lacks"))
    }

    fn binary(&self, bytes: &'a [u8], meaning: Meaning) -> Result<Datum<'a>, Malformed> {
        Ok(match meaning {
            Meaning::Decimal { scale, .. } => Datum::decimal(bytes, scale),
            Meaning::AnyDecimal => {
                let mut inside = Self::new(self.schema, bytes);
                Datum::decimal(inside.bytes()?, inside.int()?)
            }
            Meaning::Uuid if let Ok(bytes) = bytes.try_into() => Datum::Uuid(bytes),
            _ => Datum::Bytes(bytes),
        })
    }

    /// Reads one value. `depth` is the depth of the value that contains it.
    #[inline(always)]
    fn value(&mut self, mut id: TypeId, depth: u8) -> Result<Datum<'a>, Malformed> {
        let given = id;
        if let Type::Union(branches) = self.schema.get(id) {
            id = *self.choice(branches)?;
        }
        Ok(match self.schema.get(id) {
            Type::Null => Datum::Null,
            Type::Boolean => match self.input.array()? {
                [byte @ 0..=1] => Datum::Boolean(byte == 1),
                _ => return Err(Malformed("has a boolean that is neither 0 nor 1")),
            },
            Type::Int(meaning) => number(self.int()?.into(), *meaning),
            Type::Long(meaning) => number(self.input.signed()?, *meaning),
            Type::Float => Datum::Float(f32::from_le_bytes(self.input.array()?)),
            Type::Double => Datum::Double(f64::from_le_bytes(self.input.array()?)),
            Type::String(_) => Datum::Text(self.bytes()?),
            Type::Bytes(meaning) => self.bytes().and_then(|bytes| self.binary(bytes, *meaning))?,
            Type::Fixed { size, meaning, .. } => {
                self.input.take(*size).and_then(|bytes| self.binary(bytes, *meaning))?
            }
            Type::Enum { symbols, .. } => Datum::Text(self.choice(symbols)?.as_bytes()),
            _ => self.nested(id, given, depth + 1)?,
        })
    }

    /// Skips through a nested value to find its end. `given` is its own type, or the union that it is a branch of.
    #[inline(never)]
    fn nested(&mut self, id: TypeId, given: TypeId, depth: u8) -> Result<Datum<'a>, Malformed> {
        if usize::from(depth) >= MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        let start = self.input;
        match self.schema.get(id) {
            Type::Record(of) if of.is_decimal => {
                let scale = self.int()?;
                return Ok(Datum::decimal(self.bytes()?, scale));
            }
            Type::Record(of) => of.types.iter().try_for_each(|field| self.skip(*field, depth))?,
            Type::Array(item) => self.blocks(|reader| reader.skip(*item, depth))?,
            Type::Map(item) => self.blocks(|reader| reader.bytes().and_then(|_| reader.skip(*item, depth)))?,
            _ => {}
        }
        let is_branch = matches!(self.schema.get(given), Type::Union(all) if self.schema.has_several_records(all));
        let of = if is_branch { Nesting::Branch(self.schema, id) } else { Nesting::Avro(self.schema, id) };
        Ok(Datum::Nested(Nested { of, bytes: self.input.since(start), depth }))
    }

    fn skip(&mut self, id: TypeId, depth: u8) -> Result<(), Malformed> {
        self.values_left = self.values_left.checked_sub(1).ok_or(Malformed("has far more values than bytes"))?;
        self.value(id, depth).map(drop)
    }

    fn blocks<E: From<Malformed>>(&mut self, mut item: impl FnMut(&mut Self) -> Result<(), E>) -> Result<(), E> {
        loop {
            let count = self.input.signed()?;
            match count {
                0 => return Ok(()),
                // A negative count is followed by the block's size in bytes.
                ..0 => _ = self.input.signed()?,
                _ => {}
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }
}

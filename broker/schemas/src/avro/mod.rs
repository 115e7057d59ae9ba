//! Avro, by version 1.12 of its specification, with the logical types that Kafka Connect and Debezium name.

mod compatibility;
mod defaults;
mod parse;
mod read;
mod write;

use logmill_text::EpochUnit;

use crate::shape::Walk;
use crate::{Container, Fault, Record, Shape};

pub(crate) type TypeId = u32;

pub(crate) struct Schema {
    types: Vec<Type>,
    root: TypeId,
}

enum Type {
    Null,
    Boolean,
    Int(Meaning),
    Long(Meaning),
    Float,
    Double,
    Bytes(Meaning),
    String(Meaning),
    Fixed { name: Name, size: u64, meaning: Meaning },
    Enum { name: Name, symbols: Vec<String>, has_default: bool },
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Box<RecordType>),
}

#[derive(Default)]
struct RecordType {
    name: Name,
    record: Record,
    types: Vec<TypeId>,
    /// Each field's default, encoded, or else what is wrong with it, as in "its default, 1, is not of its type".
    defaults: Vec<Option<Result<Vec<u8>, String>>>,
    /// Whether this is Debezium's `VariableScaleDecimal`, a record of a scale and an unscaled value.
    is_decimal: bool,
}

#[derive(Clone, Default)]
struct Name {
    full: String,
    aliases: Vec<String>,
}

/// A logical type.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Meaning {
    Plain,
    Date,
    Time(EpochUnit),
    Instant(EpochUnit),
    Local(EpochUnit),
    Decimal {
        precision: u64,
        scale: i32,
    },
    /// A decimal in which each value has its own scale.
    AnyDecimal,
    Uuid,
    /// A timestamp with its offset, as text.
    ZonedText,
}

fn short_name(full: &str) -> &str {
    full.rsplit('.').next().unwrap_or(full)
}

impl Name {
    /// Whether a reader's type with this name matches a writer's type named `written`.
    fn takes(&self, written: &str) -> bool {
        short_name(&self.full) == short_name(written) || self.aliases.iter().any(|alias| alias == written)
    }
}

impl Type {
    fn name(&self) -> Option<&Name> {
        match self {
            Self::Fixed { name, .. } | Self::Enum { name, .. } => Some(name),
            Self::Record(record) => Some(&record.name),
            _ => None,
        }
    }

    /// The name that identifies the type in a union. No two branches of a union have the same label.
    fn label(&self) -> &str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int(_) => "int",
            Self::Long(_) => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Bytes(_) => "bytes",
            Self::String(_) => "string",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            named => named.name().map_or("", |name| &name.full),
        }
    }
}

impl Schema {
    #[inline]
    fn get(&self, id: TypeId) -> &Type {
        &self.types[id as usize]
    }

    #[inline]
    pub fn container(&self, id: TypeId) -> Container<'_> {
        match self.get(id) {
            Type::Record(record) => Container::Record(&record.record),
            Type::Map(_) => Container::Map,
            _ => Container::Array,
        }
    }

    fn has_several_records(&self, branches: &[TypeId]) -> bool {
        branches.iter().filter(|branch| matches!(self.get(**branch), Type::Record(_))).nth(1).is_some()
    }

    /// Returns the record of this schema that matches a writer's record named `written`.
    pub fn counterpart(&self, written: &str) -> Option<&Record> {
        let records =
            self.types.iter().filter_map(|it| if let Type::Record(record) = it { Some(record) } else { None });
        let exact = records.clone().find(|record| record.name.full == written);
        let mut alike = records.filter(|record| record.name.takes(written));
        exact.or_else(|| alike.next().filter(|_| alike.next().is_none())).map(|record| &record.record)
    }

    pub fn shape(&self) -> Result<Shape, Fault> {
        self.shape_of(self.root, &mut Walk::default())
    }

    fn shape_of(&self, id: TypeId, walk: &mut Walk) -> Result<Shape, Fault> {
        let meant = |meaning: &Meaning, plain| match *meaning {
            Meaning::Plain | Meaning::Uuid => plain,
            Meaning::Date => Shape::Date,
            Meaning::Time(_) => Shape::Time,
            Meaning::Instant(unit) | Meaning::Local(unit) => Shape::Timestamp { digits: unit.digits() },
            Meaning::Decimal { precision, scale } => Shape::decimal(precision, scale as u64),
            Meaning::AnyDecimal => Shape::ANY_DECIMAL,
            Meaning::ZonedText => Shape::Timestamp { digits: 6 },
        };
        let inner = |walk: &mut Walk, id| self.shape_of(id, walk).map(Box::new);
        Ok(match self.get(id) {
            Type::Boolean => Shape::Boolean,
            Type::Int(meaning) => meant(meaning, Shape::Int),
            Type::Long(meaning) => meant(meaning, Shape::BigInt),
            Type::Float => Shape::Float,
            Type::Double => Shape::Double,
            Type::Bytes(meaning) | Type::String(meaning) | Type::Fixed { meaning, .. } => meant(meaning, Shape::String),
            Type::Null | Type::Enum { .. } => Shape::String,
            Type::Array(item) => walk.enter(id as usize, |walk| inner(walk, *item).map(Shape::Array))?,
            Type::Map(value) => {
                walk.enter(id as usize, |walk| Ok(Shape::Map(Shape::String.into(), inner(walk, *value)?)))?
            }
            Type::Union(branches) => {
                let mut others = branches.iter().filter(|branch| !matches!(self.get(**branch), Type::Null));
                match (others.next(), others.next()) {
                    (Some(only), None) => self.shape_of(*only, walk)?,
                    _ => Shape::String,
                }
            }
            Type::Record(record) if record.is_decimal => Shape::ANY_DECIMAL,
            Type::Record(record) => {
                walk.row(id as usize, &record.record, |walk, at| self.shape_of(record.types[at], walk))?
            }
        })
    }
}

//! Protobuf, in the syntaxes proto2 and proto3.

mod compatibility;
mod compile;
mod messages;
mod positions;
mod print;
mod read;
mod write;

pub(crate) use self::compile::compile;
pub(crate) use self::print::print;
use crate::shape::Walk;
use crate::{Container, Fault, Record, Shape};

pub(crate) struct Schema {
    /// All messages, including those of the imports.
    messages: Vec<Message>,
    /// For each enum, the number and name of each value. The first value is the default.
    enums: Vec<Vec<(i32, String)>>,
    /// The file's own top-level messages, which a record names by position.
    top_level: Vec<u32>,
    /// Whether a map comes before a nested message. If so, serializers disagree about that message's position.
    counts_differ: bool,
    /// The file as a `FileDescriptorProto`.
    pub descriptor: Vec<u8>,
}

struct Message {
    record: Record,
    /// The fields, in order of field number.
    fields: Vec<Field>,
    /// The messages declared inside this one, including the entries of its maps.
    inner: Vec<u32>,
    role: Role,
    meaning: Meaning,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Message,
    /// The entry of a map, which the schema declares as a message with the option `map_entry`.
    DeclaredEntry,
    /// The entry of a `map<>`.
    ImpliedEntry,
}

struct Field {
    number: u32,
    kind: Kind,
    label: Label,
    /// The name of the oneof that it is in.
    oneof: Option<String>,
    /// The precision and scale that Confluent's `field_meta` gives a decimal.
    digits: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Label {
    /// The field is not written when it is zero, so it is never NULL.
    Implicit,
    Optional,
    Required,
    Repeated,
    Map,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Bool,
    Float,
    Double,
    String,
    Bytes,
    Enum(u32),
    Message(u32),
}

/// What a well-known message stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Meaning {
    Plain,
    /// A wrapper such as `Int32Value`. It stands for its only field, which can therefore be NULL.
    Wrapper,
    Timestamp,
    Date,
    TimeOfDay,
    Decimal,
}

const VARINT: u8 = 0;
const EIGHT_BYTES: u8 = 1;
const DELIMITED: u8 = 2;
const FOUR_BYTES: u8 = 5;

impl Kind {
    #[inline]
    fn wire_type(self) -> u8 {
        match self {
            Self::Fixed64 | Self::Sfixed64 | Self::Double => EIGHT_BYTES,
            Self::Fixed32 | Self::Sfixed32 | Self::Float => FOUR_BYTES,
            Self::String | Self::Bytes | Self::Message(_) => DELIMITED,
            _ => VARINT,
        }
    }
}

impl Schema {
    #[inline]
    fn message(&self, id: u32) -> &Message {
        &self.messages[id as usize]
    }

    #[inline]
    pub fn record(&self, message: u32) -> &Record {
        &self.message(message).record
    }

    pub fn container(&self, message: u32, field: u16) -> Container<'_> {
        let label = self.message(message).fields[usize::from(field)].label;
        if label == Label::Map { Container::Map } else { Container::Array }
    }

    pub fn counterpart(&self, written: &str) -> Option<&Record> {
        self.messages.iter().map(|message| &message.record).find(|record| record.name == written)
    }

    /// Finds a message and its positions by name, with or without the package. Without a name, it takes the first.
    pub fn find(&self, name: Option<&str>) -> Result<(u32, Vec<u32>), Fault> {
        let found = self.declared().into_iter().find(|(id, _)| name.is_none_or(|name| self.record(*id).is_named(name)));
        found.ok_or_else(|| {
            Fault::new(name.map_or("has no message".to_owned(), |name| format!("has no message `{name}`")))
        })
    }

    pub fn shape(&self, message: u32) -> Result<Shape, Fault> {
        self.row(message, &mut Walk::default())
    }

    fn row(&self, id: u32, walk: &mut Walk) -> Result<Shape, Fault> {
        let Message { record, fields, .. } = self.message(id);
        walk.row(id as usize, record, |walk, at| {
            let field = &fields[at];
            let unique = std::ptr::from_ref(field) as usize;
            match (field.label, field.kind) {
                (Label::Map, Kind::Message(entry)) if let [key, value] = &self.message(entry).fields[..] => walk
                    .enter(unique, |walk| {
                        Ok(Shape::Map(self.single(key, walk)?.into(), self.single(value, walk)?.into()))
                    }),
                (Label::Repeated, _) => walk.enter(unique, |walk| Ok(Shape::Array(self.single(field, walk)?.into()))),
                _ => self.single(field, walk),
            }
        })
    }

    fn single(&self, field: &Field, walk: &mut Walk) -> Result<Shape, Fault> {
        Ok(match field.kind {
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Shape::Int,
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => Shape::BigInt,
            Kind::Uint64 | Kind::Fixed64 => Shape::decimal(20, 0),
            Kind::Bool => Shape::Boolean,
            Kind::Float => Shape::Float,
            Kind::Double => Shape::Double,
            Kind::String | Kind::Bytes | Kind::Enum(_) => Shape::String,
            Kind::Message(id) => match self.message(id).meaning {
                Meaning::Plain => self.row(id, walk)?,
                Meaning::Wrapper => self.single(&self.message(id).fields[0], walk)?,
                Meaning::Timestamp => Shape::Timestamp { digits: 9 },
                Meaning::Date => Shape::Date,
                Meaning::TimeOfDay => Shape::Time,
                Meaning::Decimal => field.digits.map_or(Shape::ANY_DECIMAL, |(all, scale)| Shape::decimal(all, scale)),
            },
        })
    }
}

//! Builds the tables for reading and writing records from a descriptor.

use std::collections::{HashMap, HashSet};

use protox::prost::Message as _;
use protox::prost_reflect::{self as reflect, FieldDescriptor, FileDescriptor, MapKey, MessageDescriptor};

use super::{Field, Kind, Label, Meaning, Message, Role, Schema};
use crate::Record;
use crate::limits::MAX_FIELDS;

/// The position of each message and each enum, by its full name.
struct Positions(HashMap<String, u32>);

impl Schema {
    pub fn new(file: &FileDescriptor, is_text: bool) -> Result<Self, String> {
        let pool = file.parent_pool();
        let messages = pool.all_messages().map(|message| message.full_name().to_owned()).zip(0..);
        let positions =
            Positions(messages.chain(pool.all_enums().map(|it| it.full_name().to_owned()).zip(0..)).collect());
        let values = |of: reflect::EnumDescriptor| {
            of.enum_descriptor_proto().value.iter().map(|value| (value.number(), value.name().to_owned())).collect()
        };
        // The parser records a location for each part of the text. An entry that `map<>` implies has none.
        let locations = file.file_descriptor_proto().source_code_info.iter().flat_map(|info| &info.location);
        let in_text: HashSet<_> = locations.map(|location| &location.path[..]).collect();
        let role = |message: &MessageDescriptor| match message.is_map_entry() && message.parent_message().is_some() {
            false => Role::Message,
            true if is_text && !in_text.contains(message.path()) => Role::ImpliedEntry,
            true => Role::DeclaredEntry,
        };
        let messages = pool.all_messages().map(|it| positions.message(&it, role(&it))).collect::<Result<_, _>>()?;
        let enums = pool.all_enums().map(values).collect();
        let top_level = file.messages().map(|message| positions.0[message.full_name()]).collect();
        let mut schema = Self { messages, enums, top_level, counts_differ: false, descriptor: without_comments(file) };
        schema.counts_differ = schema.positions().is_some();
        for id in 0..schema.messages.len() {
            let zero = |field: &Field| {
                let mut json = Vec::new();
                match field.label {
                    Label::Implicit => schema.zero(field.kind).write_json(&mut json).ok().map(|()| json),
                    Label::Repeated => Some(b"[]".into()),
                    Label::Map => Some(b"{}".into()),
                    _ => None,
                }
            };
            let zeros: Vec<_> = schema.messages[id].fields.iter().map(zero).collect();
            for (field, zero) in schema.messages[id].record.fields.iter_mut().zip(zeros) {
                field.default = zero.map(Ok);
            }
        }
        Ok(schema)
    }
}

fn without_comments(file: &FileDescriptor) -> Vec<u8> {
    let (whole, kind) = (file.encode_to_vec(), reflect::ReflectMessage::descriptor(file.file_descriptor_proto()));
    let Ok(mut descriptor) = reflect::DynamicMessage::decode(kind, &whole[..]) else { return whole };
    descriptor.clear_field_by_name("source_code_info");
    descriptor.encode_to_vec()
}

fn meaning(name: &str, fields: &[Field]) -> Meaning {
    let numbered =
        fields.iter().zip(1..).all(|(field, number)| field.number == number && field.label == Label::Implicit);
    let kinds: Vec<_> = fields.iter().map(|field| field.kind).collect();
    match (name, &kinds[..]) {
        _ if !numbered => Meaning::Plain,
        ("google.protobuf.Timestamp", [Kind::Int64, Kind::Int32]) => Meaning::Timestamp,
        ("google.type.Date", [Kind::Int32, Kind::Int32, Kind::Int32]) => Meaning::Date,
        ("google.type.TimeOfDay", [Kind::Int32, Kind::Int32, Kind::Int32, Kind::Int32]) => Meaning::TimeOfDay,
        ("confluent.type.Decimal", [Kind::Bytes, Kind::Uint32, Kind::Int32]) => Meaning::Decimal,
        (_, [_]) if name.starts_with("google.protobuf.") && name.ends_with("Value") => Meaning::Wrapper,
        _ => Meaning::Plain,
    }
}

fn digits(field: &FieldDescriptor) -> Option<(u64, u64)> {
    let options = field.options();
    let (_, meta) = options.extensions().find(|(extension, _)| extension.full_name() == "confluent.field_meta")?;
    let parameters = meta.as_message()?.get_field_by_name("params")?;
    let number = |name: &str| parameters.as_map()?.get(&MapKey::String(name.to_owned()))?.as_str()?.parse().ok();
    Some((number("precision").unwrap_or(38), number("scale")?))
}

impl Positions {
    fn message(&self, message: &MessageDescriptor, role: Role) -> Result<Message, String> {
        let name = message.full_name();
        if message.fields().len() > MAX_FIELDS {
            return Err(format!("message `{name}` has more than {MAX_FIELDS} fields"));
        }
        let fields = message.fields().map(|field| self.field(&field)).collect::<Result<Vec<_>, _>>()?;
        if message.is_map_entry() && !fields.iter().map(|field| field.number).eq([1, 2]) {
            return Err(format!("`{name}` is not a key and a value, as the entry of a map must be"));
        }
        let named = |field: FieldDescriptor| crate::Field {
            name: field.name().to_owned(),
            number: Some(field.number()),
            holds_bytes: [reflect::Kind::String, reflect::Kind::Bytes]
                .contains(&field.kind())
                .then(|| field.kind() == reflect::Kind::Bytes),
            ..Default::default()
        };
        let record = Record { name: name.to_owned(), fields: message.fields().map(named).collect() };
        let inner = message.child_messages().map(|inner| self.0[inner.full_name()]).collect();
        Ok(Message { record, inner, role, meaning: meaning(name, &fields), fields })
    }

    fn field(&self, field: &FieldDescriptor) -> Result<Field, String> {
        let kind = match field.kind() {
            _ if field.is_group() => {
                return Err(format!("`{}` is a group: declare it as a message", field.full_name()));
            }
            reflect::Kind::Double => Kind::Double,
            reflect::Kind::Float => Kind::Float,
            reflect::Kind::Int32 => Kind::Int32,
            reflect::Kind::Int64 => Kind::Int64,
            reflect::Kind::Uint32 => Kind::Uint32,
            reflect::Kind::Uint64 => Kind::Uint64,
            reflect::Kind::Sint32 => Kind::Sint32,
            reflect::Kind::Sint64 => Kind::Sint64,
            reflect::Kind::Fixed32 => Kind::Fixed32,
            reflect::Kind::Fixed64 => Kind::Fixed64,
            reflect::Kind::Sfixed32 => Kind::Sfixed32,
            reflect::Kind::Sfixed64 => Kind::Sfixed64,
            reflect::Kind::Bool => Kind::Bool,
            reflect::Kind::String => Kind::String,
            reflect::Kind::Bytes => Kind::Bytes,
            reflect::Kind::Message(message) => Kind::Message(self.0[message.full_name()]),
            reflect::Kind::Enum(values) => Kind::Enum(self.0[values.full_name()]),
        };
        let is_in_entry = field.parent_message().is_map_entry() && !matches!(kind, Kind::Message(_));
        let label = match field {
            _ if field.is_map() => Label::Map,
            _ if field.is_list() => Label::Repeated,
            _ if field.is_required() => Label::Required,
            _ if field.supports_presence() && !is_in_entry => Label::Optional,
            _ => Label::Implicit,
        };
        let oneof = field.containing_oneof().filter(|oneof| !oneof.is_synthetic());
        let oneof = oneof.map(|it| it.name().to_owned());
        Ok(Field { number: field.number(), kind, label, oneof, digits: digits(field) })
    }
}

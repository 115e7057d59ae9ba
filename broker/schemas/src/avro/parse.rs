//! Parses an Avro schema's JSON into its types.

use std::collections::{HashMap, HashSet};

use logmill_text::EpochUnit::{Micros, Millis, Nanos};
use logmill_types::units::excerpt;
use serde_json::{Map, Value};

use super::{Meaning, Name, RecordType, Schema, Type, TypeId, short_name};
use crate::limits::MAX_FIELDS;
use crate::{Field, Record};

type Object = Map<String, Value>;

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    named: HashMap<String, TypeId>,
    /// Each default, with its record and field position. Defaults are encoded once all types are complete.
    defaults: Vec<(TypeId, usize, Value)>,
}

impl Schema {
    /// Parses a schema. Each import may use those before it. `json` is normalized, so equal schemas end up equal.
    pub fn parse(json: &mut Value, imports: &mut [Value]) -> Result<Self, String> {
        let mut parser = Parser::default();
        imports.iter_mut().try_for_each(|import| parser.any(import, "").map(drop))?;
        let root = parser.any(json, "")?;
        json.sort_all_objects();
        let mut schema = Self { types: parser.types, root };
        schema.set_defaults(&parser.defaults);
        Ok(schema)
    }
}

fn check_name(name: &str) -> Result<(), String> {
    let is_legal = |letter: char| letter.is_alphanumeric() || letter == '_';
    if name.chars().all(is_legal) && name.starts_with(|first: char| !first.is_numeric()) {
        return Ok(());
    }
    Err(format!("`{}` is not a name, which has only letters, digits and `_`, and no digit first", excerpt(name)))
}

fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.strip_prefix('.').unwrap_or(name).to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

fn text<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str()
}

fn texts(object: &Object, key: &str) -> Option<Vec<String>> {
    object.get(key)?.as_array()?.iter().map(|item| item.as_str().map(str::to_owned)).collect()
}

/// Finds the logical type. As the specification says, one that is unknown or does not fit is ignored.
fn meaning(object: &Object, kind: &str) -> Meaning {
    let connect = text(object, "connect.name").and_then(|name| name.strip_prefix("io.debezium.time."));
    let number = |key| object.get(key).and_then(|value| value.as_u64().or_else(|| value.as_str()?.parse().ok()));
    match (text(object, "logicalType").or(connect).unwrap_or_default(), kind) {
        ("date" | "Date", "int") => Meaning::Date,
        ("time-millis" | "Time", "int") => Meaning::Time(Millis),
        ("time-micros" | "MicroTime", "long") => Meaning::Time(Micros),
        ("NanoTime", "long") => Meaning::Time(Nanos),
        ("timestamp-millis", "long") => Meaning::Instant(Millis),
        ("timestamp-micros", "long") => Meaning::Instant(Micros),
        ("timestamp-nanos", "long") => Meaning::Instant(Nanos),
        ("local-timestamp-millis" | "Timestamp", "long") => Meaning::Local(Millis),
        ("local-timestamp-micros" | "MicroTimestamp", "long") => Meaning::Local(Micros),
        ("local-timestamp-nanos" | "NanoTimestamp", "long") => Meaning::Local(Nanos),
        ("ZonedTimestamp", "string") => Meaning::ZonedText,
        ("uuid", "fixed") if number("size") == Some(16) => Meaning::Uuid,
        ("big-decimal", "bytes") => Meaning::AnyDecimal,
        ("decimal", "bytes" | "fixed")
            if let Some(precision @ 1..) = number("precision")
                && let Ok(scale) = number("scale").unwrap_or(0).try_into() =>
        {
            Meaning::Decimal { precision, scale }
        }
        _ => Meaning::Plain,
    }
}

fn primitive(name: &str, meaning: Meaning) -> Option<Type> {
    Some(match name {
        "null" => Type::Null,
        "boolean" => Type::Boolean,
        "int" => Type::Int(meaning),
        "long" => Type::Long(meaning),
        "float" => Type::Float,
        "double" => Type::Double,
        "bytes" => Type::Bytes(meaning),
        "string" => Type::String(meaning),
        _ => return None,
    })
}

impl Parser {
    fn add(&mut self, new: Type) -> TypeId {
        self.types.push(new);
        self.types.len() as TypeId - 1
    }

    fn any(&mut self, json: &mut Value, namespace: &str) -> Result<TypeId, String> {
        match json {
            Value::String(name) if let Some(plain) = primitive(name, Meaning::Plain) => Ok(self.add(plain)),
            Value::String(name) => {
                let found = [qualify(name, namespace), name.clone()].into_iter().find(|it| self.named.contains_key(it));
                *name = found
                    .ok_or_else(|| format!("the type `{}` is not defined, here or in a reference", excerpt(name)))?;
                Ok(self.named[name])
            }
            Value::Array(branches) => self.union(branches, namespace),
            Value::Object(object) if object.len() == 1 && object.contains_key("type") => {
                *json = object["type"].take();
                self.any(json, namespace)
            }
            Value::Object(object) => self.complex(object, namespace),
            other => Err(format!("`{}` is not a type", excerpt(&other.to_string()))),
        }
    }

    fn holds_bytes(&self, id: TypeId) -> Option<bool> {
        match &self.types[id as usize] {
            Type::Bytes(Meaning::Plain) => Some(true),
            Type::String(_) => Some(false),
            Type::Array(item) => self.holds_bytes(*item),
            Type::Union(branches) => {
                let mut each = branches.iter().filter_map(|branch| self.holds_bytes(*branch));
                each.next().filter(|_| each.next().is_none())
            }
            _ => None,
        }
    }

    fn part(&mut self, object: &mut Object, key: &str, namespace: &str) -> Result<TypeId, String> {
        self.any(object.get_mut(key).ok_or_else(|| format!("`{key}` is missing"))?, namespace)
    }

    fn union(&mut self, branches: &mut [Value], namespace: &str) -> Result<TypeId, String> {
        let ids = branches.iter_mut().map(|branch| self.any(branch, namespace)).collect::<Result<Vec<_>, _>>()?;
        let mut labels = HashSet::new();
        for branch in ids.iter().map(|id| &self.types[*id as usize]) {
            if matches!(branch, Type::Union(_)) || !labels.insert(branch.label()) {
                return Err(format!("a union cannot have another `{}`", branch.label()));
            }
        }
        Ok(self.add(Type::Union(ids)))
    }

    fn complex(&mut self, object: &mut Object, namespace: &str) -> Result<TypeId, String> {
        let kind = text(object, "type").unwrap_or_default().to_owned();
        let new = match kind.as_str() {
            "record" | "error" | "enum" | "fixed" => return self.named_type(object, &kind, namespace),
            "array" => Type::Array(self.part(object, "items", namespace)?),
            "map" => Type::Map(self.part(object, "values", namespace)?),
            other if let Some(plain) = primitive(other, meaning(object, other)) => plain,
            _ => return self.part(object, "type", namespace),
        };
        Ok(self.add(new))
    }

    fn named_type(&mut self, object: &mut Object, kind: &str, outer: &str) -> Result<TypeId, String> {
        let given = text(object, "name").ok_or_else(|| format!("a type of kind `{kind}` has no `name`"))?;
        let full = qualify(given, text(object, "namespace").unwrap_or(outer));
        check_name(short_name(&full))?;
        let namespace = full.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let aliases = texts(object, "aliases").unwrap_or_default();
        let name =
            Name { aliases: aliases.iter().map(|alias| qualify(alias, namespace)).collect(), full: full.clone() };
        object.shift_remove("namespace");
        object.insert("name".to_owned(), full.as_str().into());

        let id = self.add(Type::Record(Box::new(RecordType { name: name.clone(), ..Default::default() })));
        if self.named.insert(full.clone(), id).is_some() {
            return Err(format!("the type `{}` is defined twice", excerpt(&full)));
        }
        self.types[id as usize] = match kind {
            "fixed" => {
                let size = object.get("size").and_then(Value::as_u64).filter(|size| *size <= i32::MAX as u64);
                let size = size.ok_or_else(|| format!("`{}` has no `size`", excerpt(&full)))?;
                Type::Fixed { name, size, meaning: meaning(object, kind) }
            }
            "enum" => enumeration(object, name)?,
            _ => Type::Record(Box::new(self.record(object, id, name, namespace)?)),
        };
        Ok(id)
    }

    fn record(&mut self, object: &mut Object, id: TypeId, name: Name, namespace: &str) -> Result<RecordType, String> {
        let shown = excerpt(&name.full);
        let given = object.get_mut("fields").and_then(Value::as_array_mut).filter(|given| given.len() <= MAX_FIELDS);
        let given = given.ok_or_else(|| format!("record `{shown}` needs a list of at most {MAX_FIELDS} `fields`"))?;
        let (mut fields, mut types, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        for field in given {
            let unnamed = || format!("a field of `{shown}` has no `name`");
            let field = field.as_object_mut().ok_or_else(unnamed)?;
            let name = text(field, "name").ok_or_else(unnamed)?.to_owned();
            check_name(&name)?;
            if !names.insert(name.clone()) {
                return Err(format!("record `{shown}` has the field `{}` twice", excerpt(&name)));
            }
            types
                .push(self.part(field, "type", namespace).map_err(|why| format!("field `{}`: {why}", excerpt(&name)))?);
            self.defaults.extend(field.get("default").map(|default| (id, fields.len(), default.clone())));
            let (aliases, holds_bytes) =
                (texts(field, "aliases").unwrap_or_default(), self.holds_bytes(types[fields.len()]));
            fields.push(Field { name, aliases, holds_bytes, ..Default::default() });
        }
        let labels = types.iter().map(|id| self.types[*id as usize].label());
        let is_decimal = name.full == "io.debezium.data.VariableScaleDecimal" && labels.eq(["int", "bytes"]);
        let (defaults, record) = (vec![None; fields.len()], Record { name: name.full.clone(), fields });
        Ok(RecordType { name, record, types, defaults, is_decimal })
    }
}

fn enumeration(object: &Object, name: Name) -> Result<Type, String> {
    let wrong = |what: &str| format!("enum `{}` {what}", excerpt(&name.full));
    let symbols = texts(object, "symbols").ok_or_else(|| wrong("has no list of `symbols`"))?;
    symbols.iter().try_for_each(|symbol| check_name(symbol))?;
    if symbols.iter().collect::<HashSet<_>>().len() < symbols.len() {
        return Err(wrong("has a symbol twice"));
    }
    let default = text(object, "default");
    if default.is_some_and(|default| symbols.iter().all(|symbol| symbol != default)) {
        return Err(wrong("has a default that is not one of its symbols"));
    }
    Ok(Type::Enum { has_default: default.is_some(), name, symbols })
}

//! Generates a schema from a table's columns, for a subject that has none.

use logmill_types::registry::SchemaKind;
use serde_json::{Value, json};

use crate::{Column, ColumnType};

/// Generates the schema's text. An error says which column the schema type cannot represent.
pub fn generate_schema(kind: SchemaKind, name: &str, columns: &[Column]) -> Result<String, String> {
    let name: String = name.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }).collect();
    let name = if is_identifier(&name) { name } else { format!("_{name}") };
    Ok(match kind {
        SchemaKind::Avro => avro_record(&format!("logmill.{name}"), columns)?.to_string(),
        SchemaKind::Json => {
            let mut schema = json_object(columns);
            (schema["$schema"], schema["title"]) = ("http://json-schema.org/draft-07/schema#".into(), name.into());
            schema.to_string()
        }
        SchemaKind::Protobuf => {
            let message = protobuf_message(&name, columns, "")?;
            let used = PROTOBUF_IMPORTS.iter().filter(|(name, _)| message.contains(name));
            let imports: String = used.map(|(_, file)| format!("import \"{file}.proto\";\n")).collect();
            format!("syntax = \"proto3\";\n{imports}{message}")
        }
    })
}

fn is_identifier(name: &str) -> bool {
    let is_legal = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    name.chars().all(is_legal) && name.starts_with(|first: char| !first.is_ascii_digit())
}

fn field_name(column: &Column) -> Result<&str, String> {
    let illegal =
        || format!("`{}` cannot be a field's name, which has only ASCII letters, digits and `_`", column.name);
    is_identifier(&column.name).then_some(column.name.as_str()).ok_or_else(illegal)
}

/// Builds an Avro record whose full name is `name`. Nested records use that name as their namespace.
fn avro_record(name: &str, columns: &[Column]) -> Result<Value, String> {
    let field = |column: &Column| {
        let kind = avro_type(&column.kind, &format!("{name}.{}_row", field_name(column)?))?;
        Ok(match column.required {
            true => json!({ "name": column.name, "type": kind }),
            false => json!({ "name": column.name, "type": ["null", kind], "default": null }),
        })
    };
    let fields = columns.iter().map(field).collect::<Result<Vec<_>, String>>()?;
    Ok(json!({ "type": "record", "name": name, "fields": fields }))
}

fn avro_type(kind: &ColumnType, name: &str) -> Result<Value, String> {
    let logical = |base: &str, logical: &str| json!({ "type": base, "logicalType": logical });
    Ok(match kind {
        ColumnType::Boolean => "boolean".into(),
        ColumnType::TinyInt | ColumnType::SmallInt | ColumnType::Int => "int".into(),
        ColumnType::BigInt => "long".into(),
        ColumnType::Float => "float".into(),
        ColumnType::Double => "double".into(),
        ColumnType::Decimal { precision, scale } => {
            json!({ "type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale })
        }
        ColumnType::String | ColumnType::Interval => "string".into(),
        ColumnType::Bytes => "bytes".into(),
        ColumnType::Uuid => logical("string", "uuid"),
        ColumnType::Json => return Err("Avro has no type for JSON: CAST the column to STRING".to_owned()),
        ColumnType::Date => logical("int", "date"),
        ColumnType::Time => logical("long", "time-micros"),
        ColumnType::Timestamp { digits: 0..=3 } => logical("long", "timestamp-millis"),
        ColumnType::Timestamp { digits: 4..=6 } => logical("long", "timestamp-micros"),
        ColumnType::Timestamp { .. } => logical("long", "timestamp-nanos"),
        ColumnType::Array(item) => json!({ "type": "array", "items": ["null", avro_type(item, name)?] }),
        ColumnType::Map(_, value) => json!({ "type": "map", "values": ["null", avro_type(value, name)?] }),
        ColumnType::Row(fields) => avro_record(name, fields)?,
    })
}

/// Builds a closed JSON Schema object, since only then is adding a column a compatible change.
fn json_object(columns: &[Column]) -> Value {
    let properties = columns.iter().map(|column| (&column.name, json_type(&column.kind, column.required)));
    let required: Vec<_> = columns.iter().filter(|column| column.required).map(|column| &column.name).collect();
    json!({ "type": "object", "properties": Value::from_iter(properties), "required": required, "additionalProperties": false })
}

fn json_type(kind: &ColumnType, required: bool) -> Value {
    let mut schema = match kind {
        ColumnType::Boolean => json!({ "type": "boolean" }),
        ColumnType::TinyInt | ColumnType::SmallInt | ColumnType::Int | ColumnType::BigInt => {
            json!({ "type": "integer" })
        }
        ColumnType::Float | ColumnType::Double | ColumnType::Decimal { .. } => json!({ "type": "number" }),
        ColumnType::String | ColumnType::Time | ColumnType::Bytes | ColumnType::Interval => json!({ "type": "string" }),
        ColumnType::Uuid => json!({ "type": "string", "format": "uuid" }),
        ColumnType::Json => return json!({}),
        ColumnType::Date => json!({ "type": "string", "format": "date" }),
        ColumnType::Timestamp { .. } => json!({ "type": "string", "format": "date-time" }),
        ColumnType::Array(item) => json!({ "type": "array", "items": json_type(item, false) }),
        ColumnType::Map(_, value) => json!({ "type": "object", "additionalProperties": json_type(value, false) }),
        ColumnType::Row(fields) => json_object(fields),
    };
    if !required {
        schema["type"] = json!([schema["type"], "null"]);
    }
    schema
}

const PROTOBUF_IMPORTS: [(&str, &str); 5] = [
    ("confluent.field_meta", "confluent/meta"),
    (".confluent.type.Decimal", "confluent/type/decimal"),
    (".google.protobuf.Timestamp", "google/protobuf/timestamp"),
    (".google.type.Date", "google/type/date"),
    (".google.type.TimeOfDay", "google/type/timeofday"),
];

fn protobuf_message(name: &str, columns: &[Column], indent: &str) -> Result<String, String> {
    let (mut text, inner) = (format!("{indent}message {name} {{\n"), format!("{indent}  "));
    for (column, number) in columns.iter().zip(1..) {
        let (name, row_name) = (field_name(column)?, format!("Row{number}"));
        let unfit = || format!("`{name}` is {}, which Protobuf has no type for", column.kind);
        let named = |kind| protobuf_type(kind, &row_name).ok_or_else(unfit);
        let (head, item) = match &column.kind {
            ColumnType::Array(item) => (format!("repeated {}", named(item)?), &**item),
            ColumnType::Map(key, value) => {
                let key = named(key).ok().filter(|key| ["bool", "int32", "int64"].contains(key)).unwrap_or("string");
                (format!("map<{key}, {}>", named(value)?), &**value)
            }
            kind => (format!("optional {}", named(kind)?), kind),
        };
        let options = match item {
            ColumnType::Decimal { precision, scale } => format!(
                " [(confluent.field_meta) = {{ params: [{{ key: \"precision\", value: \"{precision}\" }}, \
                 {{ key: \"scale\", value: \"{scale}\" }}] }}]"
            ),
            _ => String::new(),
        };
        text += &format!("{inner}{head} {name} = {number}{options};\n");
        if let ColumnType::Row(fields) = item {
            text += &protobuf_message(&row_name, fields, &inner)?;
        }
    }
    Ok(format!("{text}{indent}}}\n"))
}

fn protobuf_type<'a>(kind: &ColumnType, row_name: &'a str) -> Option<&'a str> {
    Some(match kind {
        ColumnType::Boolean => "bool",
        ColumnType::TinyInt | ColumnType::SmallInt | ColumnType::Int => "int32",
        ColumnType::BigInt => "int64",
        ColumnType::Float => "float",
        ColumnType::Double => "double",
        ColumnType::Decimal { .. } => ".confluent.type.Decimal",
        ColumnType::String | ColumnType::Interval | ColumnType::Uuid => "string",
        ColumnType::Bytes => "bytes",
        ColumnType::Date => ".google.type.Date",
        ColumnType::Time => ".google.type.TimeOfDay",
        ColumnType::Timestamp { .. } => ".google.protobuf.Timestamp",
        ColumnType::Row(_) => row_name,
        ColumnType::Array(_) | ColumnType::Map(..) | ColumnType::Json => return None,
    })
}

//! Compiles a schema's text, or the base64 of its descriptor, into a checked descriptor. It reads no files.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use protox::Compiler;
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::prost::Message;
use protox::prost_reflect::prost_types::FileDescriptorProto;
use protox::prost_reflect::{FileDescriptor, ReflectMessage, Value};

/// The name that Confluent's clients give a schema's own file.
const MAIN: &str = "default";

/// Limits nesting, because the parser recurses into each bracket and into each part of a dotted name.
const MAX_BRACKET_DEPTH: usize = 48;

/// The files that Confluent's clients import without a reference, apart from `google/protobuf`.
const BUILT_IN: &[(&str, &str)] = &[
    ("confluent/type/decimal", "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"),
    ("confluent/types/decimal", r#"import public "confluent/type/decimal.proto";"#),
    (
        "confluent/meta",
        r#"import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4; }
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    ("google/type/date", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    (
        "google/type/timeofday",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    ("google/type/money", "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }"),
    ("google/type/latlng", "message LatLng { double latitude = 1; double longitude = 2; }"),
    ("google/type/fraction", "message Fraction { int64 numerator = 1; int64 denominator = 2; }"),
    ("google/type/decimal", "message Decimal { string value = 1; }"),
    (
        "google/type/datetime",
        r#"import "google/protobuf/duration.proto";
        message DateTime {
          int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5; int32 seconds = 6;
          int32 nanos = 7; oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; }
        }
        message TimeZone { string id = 1; string version = 2; }"#,
    ),
];

/// More built-in files. Nothing relies on their fields, so a reference of the same name takes precedence.
const REPLACEABLE: &[(&str, &str)] = &[
    ("confluent/type/variant", "message Variant { bytes metadata = 1; bytes value = 2; }"),
    (
        "google/type/calendar_period",
        "enum CalendarPeriod {
          CALENDAR_PERIOD_UNSPECIFIED = 0; DAY = 1; WEEK = 2; FORTNIGHT = 3; MONTH = 4; QUARTER = 5; HALF = 6; YEAR = 7;
        }",
    ),
    (
        "google/type/color",
        r#"import "google/protobuf/wrappers.proto";
        message Color { float red = 1; float green = 2; float blue = 3; google.protobuf.FloatValue alpha = 4; }"#,
    ),
    (
        "google/type/dayofweek",
        "enum DayOfWeek {
          DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3; THURSDAY = 4; FRIDAY = 5; SATURDAY = 6;
          SUNDAY = 7;
        }",
    ),
    (
        "google/type/expr",
        "message Expr { string expression = 1; string title = 2; string description = 3; string location = 4; }",
    ),
    (
        "google/type/interval",
        r#"import "google/protobuf/timestamp.proto";
        message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }"#,
    ),
    ("google/type/localized_text", "message LocalizedText { string text = 1; string language_code = 2; }"),
    (
        "google/type/month",
        "enum Month {
          MONTH_UNSPECIFIED = 0; JANUARY = 1; FEBRUARY = 2; MARCH = 3; APRIL = 4; MAY = 5; JUNE = 6; JULY = 7;
          AUGUST = 8; SEPTEMBER = 9; OCTOBER = 10; NOVEMBER = 11; DECEMBER = 12;
        }",
    ),
    (
        "google/type/phone_number",
        "message PhoneNumber {
          message ShortCode { string region_code = 1; string number = 2; }
          oneof kind { string e164_number = 1; ShortCode short_code = 2; } string extension = 3;
        }",
    ),
    (
        "google/type/postal_address",
        "message PostalAddress {
          int32 revision = 1; string region_code = 2; string language_code = 3; string postal_code = 4;
          string sorting_code = 5; string administrative_area = 6; string locality = 7; string sublocality = 8;
          repeated string address_lines = 9; repeated string recipients = 10; string organization = 11;
        }",
    ),
    ("google/type/quaternion", "message Quaternion { double x = 1; double y = 2; double z = 3; double w = 4; }"),
];

struct Files(HashMap<String, File>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        // Clients register the well-known files too. The built-in ones win, since their fields are read by position.
        let stem = name.strip_suffix(".proto");
        let replaceable = if self.0.contains_key(name) { &[] } else { REPLACEABLE };
        if let Some((stem, body)) = BUILT_IN.iter().chain(replaceable).find(|(known, _)| Some(*known) == stem) {
            let package = stem.rsplit_once('/').map_or("", |(folder, _)| folder).replace('/', ".");
            return File::from_source(name, &format!("syntax = \"proto3\"; package {package}; {body}"));
        }
        GoogleFileResolver::new().open_file(name).or_else(|missing| self.0.get(name).cloned().ok_or(missing))
    }
}

/// The greatest number of brackets that are open at once, or of dots in one name, outside strings and comments.
fn bracket_depth(text: &str) -> usize {
    let (mut rest, mut depth, mut dots, mut deepest) = (text.as_bytes(), 0usize, 0, 0);
    while let Some(byte) = rest.split_off_first() {
        match (byte, rest.first()) {
            (b'{' | b'[' | b'<' | b'(', _) => depth += 1,
            (b'}' | b']' | b'>' | b')', _) => depth = depth.saturating_sub(1),
            (b'.', _) => dots += 1,
            (b';' | b'=' | b',' | b':', _) => dots = 0,
            (b'/', Some(b'/')) => rest = &rest[rest.iter().position(|byte| *byte == b'\n').unwrap_or(rest.len())..],
            (b'/', Some(b'*')) => {
                rest = &rest[rest[1..].windows(2).position(|pair| pair == b"*/").map_or(rest.len(), |at| at + 3)..];
            }
            (b'"' | b'\'', _) => {
                while let Some(inside) = rest.split_off_first().filter(|inside| ![*byte, b'\n'].contains(inside)) {
                    rest = &rest[usize::from(*inside == b'\\').min(rest.len())..];
                }
            }
            _ => {}
        }
        deepest = deepest.max(depth).max(dots);
    }
    deepest
}

/// Whether a descriptor looks like `protoc` output: no uninterpreted option, and no name with very many parts.
fn is_as_compiled(value: &Value) -> bool {
    match value {
        Value::Message(message) => message.fields().all(|(field, value)| match field.name() {
            "uninterpreted_option" => false,
            "syntax" => ["proto2", "proto3"].map(Some).contains(&value.as_str()),
            "source_code_info" | "default_value" => true,
            _ => is_as_compiled(value),
        }),
        Value::List(items) => items.iter().all(is_as_compiled),
        Value::String(name) => name.matches('.').count() <= MAX_BRACKET_DEPTH,
        _ => true,
    }
}

fn explain(error: &protox::Error) -> String {
    // The debug form has the line and the column.
    let hint = if error.is_file_not_found() { ", among the schema's references" } else { "" };
    let text = format!("{error:?}{hint}");
    text.strip_prefix(MAIN).map_or(text.clone(), |rest| format!("at {}", rest.trim_start_matches(':')))
}

fn file(name: &str, text: &str) -> Result<File, String> {
    let Ok(mut descriptor) = BASE64_STANDARD.decode(text.trim()) else {
        if bracket_depth(text) > MAX_BRACKET_DEPTH {
            return Err(format!("its brackets or names are nested more than {MAX_BRACKET_DEPTH} deep"));
        }
        return File::from_source(name, text).map_err(|error| explain(&error));
    };
    // Append the name, since a later value replaces the first. Re-encoding would drop options that our types lack.
    descriptor.extend(FileDescriptorProto { name: Some(name.to_owned()), ..Default::default() }.encode_to_vec());
    let file = File::decode_file_descriptor_proto(&descriptor[..]).ok();
    let file = file.filter(|file| is_as_compiled(&Value::Message(file.file_descriptor_proto().transcode_to_dynamic())));
    file.ok_or_else(|| "it is neither .proto text nor a compiled descriptor of proto2 or proto3".to_owned())
}

/// Compiles a schema. Each import is given as a file name and that file's text.
pub(crate) fn compile(text: &str, imports: &[(&str, &str)]) -> Result<FileDescriptor, String> {
    let texts = imports.iter().copied().chain([(MAIN, text)]);
    let files = texts.map(|(name, text)| Ok((name.to_owned(), file(name, text)?))).collect::<Result<_, String>>()?;
    let mut compiler = Compiler::with_file_resolver(Files(files));
    compiler.open_file(MAIN).map_err(|error| explain(&error))?;
    compiler.descriptor_pool().get_file_by_name(MAIN).ok_or_else(|| "it is empty".to_owned())
}

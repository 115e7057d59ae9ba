//! The Protobuf files that need no reference. Their names are Confluent's list, and their fields those of googleapis.

use logmill_schemas::Schemas;
use logmill_schemas::registry::Offer;
use logmill_types::registry::Registry;
use logmill_types::registry::SchemaKind::Protobuf;

use crate::{add, compile, json_of, proto_message};

#[test]
fn every_file_that_confluent_knows_can_be_imported() {
    let folders = [
        ("confluent", "meta type/decimal type/variant"),
        ("google/type", "calendar_period color date datetime dayofweek decimal expr fraction interval latlng money"),
        ("google/type", "month phone_number postal_address quaternion timeofday"),
        (
            "google/protobuf",
            "any api descriptor duration empty field_mask source_context struct timestamp type wrappers",
        ),
    ];
    let mut text = proto_message("");
    for (folder, names) in folders {
        text.extend(names.split(' ').map(|name| format!(r#"import "{folder}/{name}.proto";"#)));
    }
    add(&mut Registry::default(), "s", Offer::new(Protobuf, text)).unwrap();
}

#[test]
fn their_fields_have_these_names_and_numbers() {
    let cases: [(&str, &str, &[u8], &str); 12] = [
        ("confluent/type/variant", "Variant", b"\x0a\x01\x01\x12\x01\0", r#"{"metadata":"AQ==","value":"AA=="}"#),
        (
            "google/type/calendar_period",
            "CalendarPeriod",
            b"\0\x01\x02\x03\x04\x05\x06\x07",
            r#""CALENDAR_PERIOD_UNSPECIFIED","DAY","WEEK","FORTNIGHT","MONTH","QUARTER","HALF","YEAR""#,
        ),
        (
            "google/type/dayofweek",
            "DayOfWeek",
            b"\x01\x02\x03\x04\x05\x06\x07",
            r#""MONDAY","TUESDAY","WEDNESDAY","THURSDAY","FRIDAY","SATURDAY","SUNDAY""#,
        ),
        ("google/type/month", "Month", b"\0\x01\x06\x0c", r#""MONTH_UNSPECIFIED","JANUARY","JUNE","DECEMBER""#),
        (
            "google/type/color",
            "Color",
            b"\x0d\0\0\0\x3f\x15\0\0\x80\x3e\x1d\0\0\x40\x3f\x22\x05\x0d\0\0\0\x3e",
            r#"{"red":0.5,"green":0.25,"blue":0.75,"alpha":0.125}"#,
        ),
        (
            "google/type/expr",
            "Expr",
            b"\x0a\x01e\x12\x01t\x1a\x01d\x22\x01l",
            r#"{"expression":"e","title":"t","description":"d","location":"l"}"#,
        ),
        (
            "google/type/interval",
            "Interval",
            b"\x0a\x02\x08\x01\x12\x02\x08\x02",
            r#"{"start_time":"1970-01-01T00:00:01Z","end_time":"1970-01-01T00:00:02Z"}"#,
        ),
        (
            "google/type/localized_text",
            "LocalizedText",
            b"\x0a\x03hei\x12\x02no",
            r#"{"text":"hei","language_code":"no"}"#,
        ),
        (
            "google/type/phone_number",
            "PhoneNumber",
            b"\x0a\x02+1\x1a\x017",
            r#"{"e164_number":"+1","short_code":null,"extension":"7"}"#,
        ),
        (
            "google/type/phone_number",
            "PhoneNumber",
            b"\x12\x07\x0a\x02NO\x12\x019",
            r#"{"e164_number":null,"short_code":{"region_code":"NO","number":"9"},"extension":""}"#,
        ),
        (
            "google/type/postal_address",
            "PostalAddress",
            b"\x08\x01\x12\x01b\x1a\x01c\x22\x01d\x2a\x01e\x32\x01f\x3a\x01g\x42\x01h\x4a\x01i\x52\x01j\x5a\x01k",
            concat!(
                r#"{"revision":1,"region_code":"b","language_code":"c","postal_code":"d","sorting_code":"e","#,
                r#""administrative_area":"f","locality":"g","sublocality":"h","address_lines":["i"],"#,
                r#""recipients":["j"],"organization":"k"}"#
            ),
        ),
        (
            "google/type/quaternion",
            "Quaternion",
            b"\x09\0\0\0\0\0\0\xe0\x3f\x11\0\0\0\0\0\0\xd0\x3f\x19\0\0\0\0\0\0\xe8\x3f\x21\0\0\0\0\0\0\xc0\x3f",
            r#"{"x":0.5,"y":0.25,"z":0.75,"w":0.125}"#,
        ),
    ];
    for (file, name, bytes, json) in cases {
        let package = file.rsplit_once('/').unwrap().0.replace('/', ".");
        let text = proto_message(&format!("repeated {package}.{name} a = 1;")) + &format!(r#"import "{file}.proto";"#);
        let body = [&[0, 0x0a, bytes.len() as u8], bytes].concat();
        assert_eq!(json_of(&compile(Protobuf, &text).unwrap(), &body), Ok(format!(r#"{{"a":[{json}]}}"#)));
    }
}

#[test]
fn a_schema_that_brings_its_own_copy_keeps_it() {
    let (registry, file) = (&mut Registry::default(), "google/type/color.proto");
    let own = r#"syntax = "proto3"; package google.type; message Color { string name = 1; }"#;
    add(registry, "color", Offer::new(Protobuf, own)).unwrap();
    let text = proto_message("google.type.Color a = 1;") + &format!("import {file:?};");
    let references = vec![(file.to_owned(), "color".to_owned(), None)];
    let id = add(registry, "s", Offer { references, ..Offer::new(Protobuf, text) }).unwrap().id;
    let schema = Schemas::default().get(registry, id).unwrap();
    assert_eq!(json_of(&schema, b"\0\x0a\x03\x0a\x01x").as_deref(), Ok(r#"{"a":{"name":"x"}}"#));
}

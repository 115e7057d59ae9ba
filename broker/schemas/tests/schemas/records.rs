//! Bodies whose bytes are worked out from the specifications, and those that no schema allows.

use logmill_types::registry::SchemaKind::{Avro, Json, Protobuf};

use crate::{avro_record, body_of, compile, json_of, proto_message};

fn logical(base: &str, name: &str) -> String {
    format!(r#"{{"type":"{base}","logicalType":"{name}"}}"#)
}

#[test]
fn avro_has_these_bytes() {
    let decimal = r#"{"type":"fixed","name":"D","size":3,"logicalType":"decimal","precision":6,"scale":2}"#;
    let uuid = r#"{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}"#;
    let record = avro_record(r#"{"name":"n","type":"int"}"#);
    let two_records = format!("[{record},{}]", record.replace('R', "S"));
    assert!(
        body_of(&compile(Avro, &two_records).unwrap(), r#"{"n":1}"#).unwrap_err().contains("does not name its record")
    );
    assert_eq!(body_of(&compile(Avro, r#"["string","long"]"#).unwrap(), r#"{"long":1}"#).unwrap(), b"\x02\x02");
    let wide =
        compile(Avro, r#"{"type":"fixed","name":"W","size":17,"logicalType":"decimal","precision":40,"scale":2}"#)
            .unwrap();
    assert_eq!(json_of(&wide, &[&[0xff], &[0; 16][..]].concat()).unwrap(), "-3402823669209384634633746074317682114.56");
    let cases: [(String, &[u8], &str); 16] = [
        (
            avro_record(r#"{"name":"a","type":"long"},{"name":"b","type":"string"}"#),
            b"\x36\x06foo",
            r#"{"a":27,"b":"foo"}"#,
        ),
        (r#"{"type":"array","items":"long"}"#.into(), b"\x04\x06\x36\x00", "[3,27]"),
        (r#"["null","string","int"]"#.into(), b"\x02\x027", r#""7""#),
        (r#"["null","string","int"]"#.into(), b"\x04\x0e", "7"),
        (r#""long""#.into(), b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "-9223372036854775808"),
        (r#"["float","double","long"]"#.into(), b"\x04\x82\x80\x80\x80\x80\x80\x80\x20", "9007199254740993"),
        (two_records, b"\x02\x02", r#"{"S":{"n":1}}"#),
        (r#""bytes""#.into(), b"\x04\xff\x00", r#""/wA=""#),
        (logical("long", "timestamp-millis"), b"\x01", r#""1969-12-31T23:59:59.999Z""#),
        (logical("long", "timestamp-micros"), b"\x02", r#""1970-01-01T00:00:00.000001Z""#),
        (logical("long", "local-timestamp-nanos"), b"\x02", r#""1970-01-01T00:00:00.000000001""#),
        (logical("int", "date"), b"\x01", r#""1969-12-31""#),
        (logical("int", "time-millis"), b"\xd0\x0f", r#""00:00:01""#),
        (logical("bytes", "big-decimal"), b"\x06\x02\x85\x06", "-0.123"),
        (decimal.into(), b"\xff\xff\x7f", "-1.29"),
        (uuid.into(), &[0x12; 16], r#""12121212-1212-1212-1212-121212121212""#),
    ];
    for (schema, body, json) in cases {
        let compiled = compile(Avro, &schema).unwrap();
        assert_eq!(json_of(&compiled, body).as_deref(), Ok(json), "{schema}");
        assert_eq!(body_of(&compiled, json).as_deref(), Ok(body), "{schema}");
    }
    let array = compile(Avro, r#"{"type":"array","items":"long"}"#).unwrap();
    assert_eq!(json_of(&array, b"\x01\x02\x06\x02\x36\x00").as_deref(), Ok("[3,27]"), "a block that gives its size");
}

#[test]
fn protobuf_has_these_bytes() {
    let cases: [(&str, &[u8], &str); 11] = [
        ("int32 a = 1;", b"\x08\x96\x01", r#"{"a":150}"#),
        ("int32 a = 1; string b = 2; optional int32 c = 3;", b"", r#"{"a":0,"b":"","c":null}"#),
        ("int32 a = 1; string b = 2;", b"\x12\x01x\x48\x07\x08\x01\x08\x02", r#"{"a":2,"b":"x"}"#),
        ("sint64 a = 1; sfixed32 b = 2;", b"\x08\x03\x15\xff\xff\xff\xff", r#"{"a":-2,"b":-1}"#),
        ("uint64 a = 1;", b"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", r#"{"a":18446744073709551615}"#),
        ("repeated int32 a = 1; int32 b = 2;", b"\x0a\x02\x01\x02\x10\x09\x08\x03", r#"{"a":[1,2,3],"b":9}"#),
        ("oneof o { int32 a = 1; string b = 2; }", b"\x12\x01x\x08\x00", r#"{"a":0,"b":null}"#),
        ("map<int32, M> a = 1;", b"\x0a\x04\x08\x07\x12\x00", r#"{"a":{"7":{"a":{}}}}"#),
        ("enum E { X = 0; Y = 1; } repeated E a = 1;", b"\x08\x01\x08\x05", r#"{"a":["Y",5]}"#),
        ("google.protobuf.Int64Value a = 1; google.protobuf.BoolValue b = 2;", b"\x0a\x00", r#"{"a":0,"b":null}"#),
        (
            "google.protobuf.Timestamp a = 1;",
            b"\x0a\x0d\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x10\x01",
            r#"{"a":"1969-12-31T23:59:59.000000001Z"}"#,
        ),
    ];
    for (fields, body, json) in cases {
        let imports = r#"import "google/protobuf/wrappers.proto"; import "google/protobuf/timestamp.proto";"#;
        let schema = compile(Protobuf, &(proto_message(fields) + imports)).unwrap();
        assert_eq!(json_of(&schema, &[b"\0", body].concat()).as_deref(), Ok(json), "{fields}");
        assert_eq!(json_of(&schema, &body_of(&schema, json).unwrap()).as_deref(), Ok(json), "{fields}");
    }
    let several =
        compile(Protobuf, &(proto_message("") + "message N { message O {} message P { bool p = 1; } }")).unwrap();
    assert_eq!(json_of(&several, b"\x04\x02\x02\x08\x01").as_deref(), Ok(r#"{"p":true}"#));
    assert_eq!(json_of(&several, b"\x02\x04"), Err("it names a message that its schema lacks".to_owned()));
}

#[test]
fn a_body_that_does_not_follow_its_schema_is_refused_quickly() {
    let list = avro_record(r#"{"name":"next","type":["null","R"]}"#);
    let deep = (0..200).fold(Vec::new(), |inner, _| {
        [&[0x0a, inner.len() as u8 | 0x80, (inner.len() >> 7) as u8], &inner[..]].concat()
    });
    let cases = [
        (Avro, r#""string""#.to_owned(), b"\x7e".to_vec(), "ends before its schema does"),
        (Avro, r#""int""#.into(), b"\x02\x02".into(), "goes on after its schema ends"),
        (Avro, r#""int""#.into(), b"\x80\x80\x80\x80\x10".into(), "more than 32 bits"),
        (Avro, r#"["null","int"]"#.into(), b"\x04".into(), "a branch or a symbol that its schema lacks"),
        (
            Avro,
            r#"{"type":"array","items":"null"}"#.into(),
            b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f\0".into(),
            "far more values",
        ),
        (Avro, list, vec![2; 1 << 20], "nested more than 128 deep"),
        (
            Avro,
            logical("long", "timestamp-millis"),
            b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f".into(),
            "outside the years",
        ),
        (Protobuf, proto_message("M m = 1;"), [vec![0], deep].concat(), "nested more than 128 deep"),
        (Protobuf, proto_message("string a = 1;"), b"\0\x08\x01".into(), "`a` is written as another type"),
        (Protobuf, proto_message("string a = 1;"), b"\0\x0a\x01\xff".into(), "`a` is not UTF-8"),
        (Protobuf, proto_message("int32 a = 1;"), b"\0\x08\x80\x80\x80\x80\x10".into(), "`a` has more than 32 bits"),
        (
            Json,
            r#"{"properties":{"a":{"items":{"maximum":1}}}}"#.into(),
            br#"{"a":[1,2]}"#.into(),
            "`a.1` breaks a rule",
        ),
        (
            Json,
            r##"{"allOf":[{"properties":{"a":{"$ref":"#"}}},{"properties":{"a":{"$ref":"#"}}}]}"##.into(),
            (r#"{"a":"#.repeat(60) + "1" + &"}".repeat(60)).into(),
            "too long to validate",
        ),
    ];
    for (kind, schema, body, reason) in cases {
        let refused = compile(kind, &schema).unwrap().validate(&body).unwrap_err().to_string();
        assert!(refused.contains(reason), "{schema}: {refused}");
    }
}

#[test]
fn a_value_is_never_changed_or_dropped_to_fit_its_field() {
    let money = r#"{"name":"a","type":{"type":"bytes","logicalType":"decimal","precision":4,"scale":2}}"#;
    for (kind, schema, json, reason) in [
        (
            Avro,
            avro_record(r#"{"name":"a","type":"int"}"#),
            r#"{"a":2147483648}"#,
            "`a`: 2147483648 does not fit an int",
        ),
        (Avro, avro_record(r#"{"name":"a","type":"int"}"#), r#"{"a":1,"b":2}"#, "`b` is not a field of `R`"),
        (Avro, avro_record(r#"{"name":"a","type":"int"}"#), "{}", "`a` is missing or null"),
        (Avro, avro_record(money), r#"{"a":100}"#, "does not fit decimal(4,2)"),
        (Avro, avro_record(money), r#"{"a":1.005}"#, "more digits after the point"),
        (Protobuf, proto_message("int32 a = 1;"), r#"{"a":null}"#, "`a` is NULL, and its field is not `optional`"),
        (Protobuf, proto_message("uint32 a = 1;"), r#"{"a":-1}"#, "does not fit a uint32"),
        (Protobuf, proto_message("repeated int32 a = 1;"), r#"{"a":[1,null]}"#, "`a[2]` is missing or null"),
        (Protobuf, proto_message("oneof o { int32 a = 1; int32 b = 2; }"), r#"{"a":1,"b":2}"#, "of the oneof `o`"),
    ] {
        let refused = body_of(&compile(kind, &schema).unwrap(), json).unwrap_err();
        assert!(refused.contains(reason), "{json}: {refused}");
    }
}

//! No schema's text makes a parser panic, take long, or reach outside.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use logmill_types::registry::SchemaKind::{Avro, Json, Protobuf};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::{avro_record, body_of, compile, json_of, proto_message};

const AVRO: &str = r#"{"type":"record","name":"n.R","fields":[{"name":"a","type":["null","R",{"type":"map","values":"int"}],"default":null},
    {"name":"b","type":{"type":"fixed","name":"F","size":2,"logicalType":"decimal","precision":4,"scale":1},"default":"00"},
    {"name":"c","aliases":["d"],"type":{"type":"array","items":{"type":"enum","name":"E","symbols":["X","Y"]}},"default":["Y"]}]}"#;
const PROTOBUF: &str = r#"syntax = "proto3"; import "google/type/date.proto";
    message R { optional R a = 1; map<int32, string> b = 2; enum E { X = 0; } repeated E c = 3; oneof o { google.type.Date d = 4; } }"#;
const JSON: &str = r##"{"type":"object","required":["b"],"properties":{"a":{"oneOf":[{"$ref":"#"},{"$ref":"#/definitions/n"}]},
    "b":{"type":["integer","null"],"minimum":1},"c":{"type":"array","items":{"enum":["X"]}}},"definitions":{"n":{"type":"null"}}}"##;

const WORDS: [&str; 22] = [
    "\"",
    ",",
    "{",
    "}",
    "[",
    "]",
    ";",
    "0",
    "9",
    "-1",
    "null",
    "R",
    "a",
    "int",
    "",
    "record",
    "#",
    "repeated",
    "map",
    "é",
    "/*",
    "99999999999",
];

#[test]
fn a_schema_past_a_limit_is_refused() {
    let file = std::env::temp_dir().join(format!("logmill-schema-{}.json", std::process::id()));
    std::fs::write(&file, "{}").unwrap();
    let level = |at: usize| {
        format!(r##""d{at}":{{"allOf":[{{"$ref":"#/definitions/d{0}"}},{{"$ref":"#/definitions/d{0}"}}]}},"##, at + 1)
    };
    let doubling = format!(r#"{{"definitions":{{{}"d14":{{}}}}}}"#, (0..14).map(level).collect::<String>());
    let fields: Vec<_> = (0..5000).map(|at| format!(r#"{{"name":"f{at}","type":"int"}}"#)).collect();
    for (kind, text, reason) in [
        (Avro, " ".repeat(2 << 20), "it is over 1 MiB"),
        (Avro, "[".repeat(100_000), "recursion limit"),
        (Avro, avro_record(&fields.join(",")), "at most 4096"),
        (Avro, avro_record(r#"{"name":"a","type":"Missing"}"#), "field `a`: the type `Missing` is not defined"),
        (Protobuf, "message M { /* } */ ".repeat(40_000), "nested more than 48 deep"),
        (Protobuf, proto_message("int32 a = 1;\nint32 b = 1;"), "at 2:11: "),
        (Protobuf, format!("import {:?};", file.strip_prefix("/").unwrap()), "not found"),
        (Protobuf, format!("option (a){} = 1;", ".b".repeat(100_000)), "nested more than 48 deep"),
        (Json, format!(r#"{{"$ref":"file://{}"}}"#, file.display()), "not among the schema's references"),
        (Json, r##"{"anyOf":[{"$ref":"#"}]}"##.to_owned(), "apply to one value"),
        (Json, doubling, "apply to one value"),
    ] {
        let refused = compile(kind, &text).err().unwrap_or_default();
        assert!(refused.contains(reason), "{reason}: {refused}");
    }
    std::fs::remove_file(file).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_schema_is_refused_or_works(
        (kind, whole) in select(&[(Avro, AVRO), (Protobuf, PROTOBUF), (Json, JSON)][..]),
        edits in prop::collection::vec((any::<Index>(), select(&WORDS[..])), 1..3),
        flips in prop::collection::vec(any::<(Index, u8)>(), 0..3),
        body in prop::collection::vec(0u8..20, 0..12),
    ) {
        let (original, mut words) = (compile(kind, whole).unwrap(), Vec::new());
        for piece in whole.split_inclusive(|letter: char| !letter.is_alphanumeric()) {
            words.extend(<[_; 2]>::from(piece.split_at(piece.len() - 1)).into_iter().filter(|word| !word.is_empty()));
        }
        edits.iter().for_each(|(at, word)| *at.get_mut(&mut words) = word);
        let text = match original.serialized().filter(|_| !flips.is_empty()) {
            None => words.concat(),
            Some(descriptor) => {
                let mut bytes = BASE64_STANDARD.decode(descriptor).unwrap();
                flips.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte % 32);
                BASE64_STANDARD.encode(bytes)
            }
        };
        let compiled = compile(kind, &text);
        prop_assert!(!compiled.as_ref().is_err_and(|reason| reason.contains("has broken")));
        if let Ok(schema) = compiled {
            prop_assert_eq!(schema.cannot_read(&schema), []);
            let _ = (schema.cannot_read(&original), original.cannot_read(&schema), schema.shape(None), schema.validate(&body));
            if let Ok(written) = body_of(&schema, r#"{"c":["X"]}"#) {
                prop_assert!(json_of(&schema, &written).is_ok_and(|json| json.contains('X')) || !text.contains("\"c\""));
            }
        }
    }
}

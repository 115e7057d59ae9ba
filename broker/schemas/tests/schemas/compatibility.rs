//! Each case is an old schema, a new one, and why the new cannot read the old and the old the new, if they cannot.

use logmill_types::registry::SchemaKind::{self, Avro, Json, Protobuf};

use crate::{avro_record, compile, proto_message};

fn check(kind: SchemaKind, wrap: impl Fn(&str) -> String, cases: &[[&str; 4]]) {
    for [old, new, backward, forward] in cases {
        let [old_schema, new_schema] = [old, new].map(|text| compile(kind, &wrap(text)).unwrap());
        assert!(
            old_schema.cannot_read(&old_schema).is_empty() && new_schema.cannot_read(&new_schema).is_empty(),
            "{old} {new}"
        );
        for (problems, wanted) in
            [(new_schema.cannot_read(&old_schema), backward), (old_schema.cannot_read(&new_schema), forward)]
        {
            let found = problems.first().map(ToString::to_string).unwrap_or_default();
            assert!(
                found.starts_with(wanted) && found.is_empty() == wanted.is_empty(),
                "{old} to {new}: `{found}`, not `{wanted}`"
            );
        }
    }
}

#[test]
fn avro() {
    let a = r#"{"name":"a","type":"int"}"#;
    let symbols = |rest: &str| format!(r#"{{"name":"e","type":{{"type":"enum","name":"E","symbols":["X"{rest}}}}}"#);
    let inner = |kind: &str| {
        let fields = format!(r#"[{{"name":"n","type":"{kind}"}},{{"name":"up","type":["null","R"]}}]"#);
        format!(r#"{{"name":"l","type":{{"type":"array","items":{{"type":"record","name":"I","fields":{fields}}}}}}}"#)
    };
    let cases = [
        ["", a, "`a` is not written, and has no default", ""],
        ["", r#"{"name":"a","type":["null","int"],"default":null}"#, "", ""],
        [a, r#"{"name":"a","type":"long"}"#, "", "`a` is written as long, and read as int"],
        [a, r#"{"name":"a","type":["null","double"]}"#, "", "`a` is written as"],
        [a, r#"{"name":"b","type":"int","aliases":["a"]}"#, "", "`a` is not written"],
        [a, r#"{"name":"a","type":["null","string"]}"#, "`a` can be int", "`a` is written as"],
        [&symbols("]"), &symbols(r#","Y"]"#), "", "`e` can be Y"],
        [&symbols(r#"],"default":"X""#), &symbols(r#","Y"]"#), "", ""],
        [&inner("string"), &inner("int"), "`l[].n` is written as string, and read as int", "`l[].n`"],
    ];
    check(Avro, avro_record, &cases);
}

#[test]
fn protobuf() {
    let cases = [
        ["int32 a = 1;", "int64 renamed = 1; string b = 2;", "", ""],
        ["int32 a = 1;", "sint32 a = 1;", "`M.a` is written as an int, bool or enum, and read as a sint", "`M.a`"],
        ["int32 a = 1;", "repeated int32 a = 1;", "`M.a` is repeated on one side only", "`M.a`"],
        ["map<string, int32> a = 1;", "map<string, int64> b = 1;", "", ""],
        ["map<string, int32> a = 1;", "map<string, string> a = 1;", "`M.a` is written as map<", "`M.a`"],
        ["int32 a = 1;", "oneof o { int32 a = 1; }", "", ""],
        ["int32 a = 1; int32 b = 2;", "oneof o { int32 a = 1; int32 b = 2; }", "`M.b` can be written along with", ""],
        [
            "oneof o { int32 a = 1; }",
            "oneof o { int32 a = 1; int32 b = 2; }",
            "",
            "`M.b` is missing from the reader's oneof",
        ],
        ["", "message I {}", "", "`M.I` is a message that the reader lacks"],
        [
            "message I { bool x = 1; } I i = 1;",
            "message I { float x = 1; } I i = 1;",
            "`M.I.x` is written as",
            "`M.I.x`",
        ],
    ];
    check(Protobuf, proto_message, &cases);
    let proto2 = |fields: &str| format!("message M {{ {fields} }}");
    check(Protobuf, proto2, &[["", "required int32 a = 1;", "`M.a` is required", "`M.a` is required"]]);
}

#[test]
fn json_schema() {
    let closed =
        |properties: &str| format!(r#"{{"type":"object","additionalProperties":false,"properties":{{{properties}}}}}"#);
    let [number, integer] = ["number", "integer"].map(|kind| closed(&format!(r#""a":{{"type":"{kind}"}}"#)));
    let tree =
        |kind: &str| closed(&format!(r##""v":{{"type":"{kind}"}},"below":{{"type":"array","items":{{"$ref":"#"}}}}"##));
    let cases = [
        [&closed(""), &integer, "", "`a` is written, and the reader's additionalProperties"],
        [
            r#"{"type":"object"}"#,
            r#"{"type":"object","properties":{"a":{"type":"string"}}}"#,
            "`a` may be written with any value",
            "",
        ],
        [&integer, &number, "", "`a` can be written as number"],
        [r#"{"type":"object"}"#, r#"{"type":"object","required":["a"]}"#, "`a` is required", ""],
        [r#"{"type":"string"}"#, r#"{"oneOf":[{"type":"null"},{"type":"string"}]}"#, "", "it can be written as null"],
        [r#"{"type":["string","null"]}"#, r#"{"anyOf":[{"type":"null"},{"type":"string"}]}"#, "", ""],
        [r#"{"enum":["x"]}"#, r#"{"enum":["x","y"]}"#, "", r#"it can be "y""#],
        [
            r#"{"type":"string","maxLength":5}"#,
            r#"{"type":"string","maxLength":9}"#,
            "",
            "it has a stricter `maxLength`",
        ],
        [
            r#"{"type":"integer","multipleOf":4}"#,
            r#"{"type":"integer","multipleOf":2}"#,
            "",
            "it has a stricter `multipleOf`",
        ],
        [
            r#"{"allOf":[{"type":"string"},{"minLength":1}]}"#,
            r#"{"type":"string"}"#,
            "",
            "it has a stricter `minLength`",
        ],
        [&tree("integer"), &tree("number"), "", "`v` can be written as number"],
    ];
    check(Json, str::to_owned, &cases);
}

#[test]
fn a_format_counts_where_it_is_checked() {
    let later = r#""$schema":"https://json-schema.org/draft/2020-12/schema""#;
    let (date, stricter) = (r#""format":"date""#, "it has a stricter `format`");
    let cases = [
        [r#""title":"t""#, date, stricter, ""],
        [r#""format":"email""#, date, stricter, stricter],
        [r#""title":"t""#, r#""format":"shoe-size""#, "", ""],
        [later, &format!("{later},{date}"), "", ""],
        [&format!("{later},{date}"), date, stricter, ""],
    ];
    let wrap = |rules: &str| format!(r#"{{"type":"string",{rules}}}"#);
    check(Json, wrap, &cases);
    for [old, new, backward, _] in cases {
        let takes = |rules| compile(Json, &wrap(rules)).unwrap().validate(br#""a@example.com""#).is_ok();
        assert_eq!(takes(old) && !takes(new), !backward.is_empty(), "{old} to {new}");
    }
}

#[test]
fn a_property_is_compared_by_every_rule_that_applies_to_it() {
    let (open, closed) = (r#""title":"t""#, r#""additionalProperties":false"#);
    let pattern = |kind: &str, rest: &str| format!(r#""patternProperties":{{"^x":{{"type":"{kind}"}}}},{rest}"#);
    let named = |name: &str, kind: &str| format!(r#""properties":{{"{name}":{{"type":"{kind}"}}}},{closed}"#);
    let (lost, stricter) = ("it may have properties that match `^x`", "it has stricter `patternProperties`");
    let strings = pattern("string", closed);
    let cases = [
        [&strings, closed, lost, ""],
        [&pattern("string", open), open, "", stricter],
        [&strings, r#""additionalProperties":{"type":"string"}"#, "", "it may have properties that the reader's"],
        [&strings, r#""additionalProperties":{"type":"integer"}"#, lost, stricter],
        [&pattern("integer", closed), &pattern("number", closed), "", stricter],
        [&strings, &pattern("string", &named("x1", "string")), "", ""],
        [&strings, &pattern("string", &named("x1", "integer")), "`x1` can be written as string", ""],
        [&strings, &pattern("string", &named("y", "integer")), "", "`y` is written, and the reader's"],
        [&named("x1", "string"), &strings, "", lost],
        [&named("x1", "integer"), &strings, "`x1` can be written as integer", "`x1` can be written as string"],
    ];
    check(Json, |rules| format!(r#"{{"type":"object",{rules}}}"#), &cases);
}

#[test]
fn a_rule_cannot_be_dropped_where_the_rest_is_closed() {
    let object = |rules: &str| format!(r#""type":"object","unevaluatedProperties":false,{rules}"#);
    let [none, one] = [r#""properties":{}"#, r#""properties":{"a":{}}"#];
    let in_part = |rules: &str| object(&format!(r#""allOf":[{{{rules}}}]"#));
    let cases: [[&str; 4]; 4] = [
        [&object(one), &object(none), "`a` is written, and the reader's", ""],
        [&object(r#""patternProperties":{"^x":{}}"#), &object(none), "it may have properties that match `^x`", ""],
        [&in_part(one), &in_part(none), "`a` is written, and the reader's unevaluatedProperties", ""],
        [
            r#""type":"array","prefixItems":[{"type":"string"}],"items":{"type":"integer"}"#,
            r#""type":"array","items":{"type":"integer"}"#,
            "it can be written as string",
            "it has a stricter `prefixItems`",
        ],
    ];
    check(Json, |rules| format!(r#"{{"$schema":"https://json-schema.org/draft/2020-12/schema",{rules}}}"#), &cases);
}

/// Confluent's check allows it too, with any default.
#[test]
fn a_property_may_become_required_if_its_default_fits() {
    let optional = r#""properties":{"a":{"type":"integer"}}"#;
    let required = |default: &str| format!(r#""required":["a"],"properties":{{"a":{{"type":"integer"{default}}}}}"#);
    let cases = [
        [optional, &required(r#","default":0"#), "", ""],
        [r#""properties":{}"#, &required(r#","default":0"#), "", "`a` is written"],
        [optional, &required(r#","default":null"#), "`a` is required", ""],
        [optional, &required(""), "`a` is required", ""],
    ];
    check(Json, |rules| format!(r#"{{"type":"object","additionalProperties":false,{rules}}}"#), &cases);
}

//! Avro's defaults. Which ones fit, and which branch they take, is as in Apache Avro's library for Java.

use logmill_schemas::registry::{Code, Offer, configure};
use logmill_schemas::{Origin, Record};
use logmill_types::registry::SchemaKind::Avro;
use logmill_types::registry::{Mode, Registry};

use crate::{add, avro_record, body_of, compile, decide, json_of};

fn with_default(kind: &str, default: &str) -> String {
    avro_record(&format!(r#"{{"name":"a","type":{kind},"default":{default}}}"#))
}

/// What the column `a` has for a record that was written without the field.
fn column(reader: &str) -> Result<String, String> {
    let (reader, written) = (compile(Avro, reader).unwrap(), Record { name: "R".to_owned(), fields: Vec::new() });
    match written.origin("a", reader.counterpart(&written), &[]) {
        Origin::Default(json) => Ok(json.try_into().unwrap()),
        Origin::BadDefault(fault) => Err(fault.in_field("a").to_string()),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_default_that_does_not_fit_is_a_fault_only_where_it_is_needed() {
    let inner = r#"{"type":"record","name":"I","fields":[{"name":"n","type":"int","default":"x"}]}"#;
    for (kind, default, value) in [
        (r#""string""#, "null", r#""x""#),
        (r#""int""#, r#""0""#, "1"),
        (r#""int""#, "2147483648", "1"),
        (r#""float""#, "1e+300", "1.5"),
        (r#""boolean""#, r#""false""#, "true"),
        (r#"["null","long"]"#, r#""null""#, "null"),
        (r#"{"type":"array","items":"int"}"#, r#""[]""#, "[1]"),
        (r#"{"type":"enum","name":"E","symbols":["X"]}"#, r#""Y""#, r#""X""#),
        (r#"{"type":"fixed","name":"F","size":3}"#, r#""""#, r#""AAAA""#),
        (r#"{"type":"record","name":"I","fields":[]}"#, "5", "{}"),
        (inner, "{}", r#"{"n":1}"#),
    ] {
        let (text, registry) = (with_default(kind, default), &mut Registry::default());
        let problem = format!("its default, {default}, is not of its type");
        add(registry, "first", Offer::new(Avro, &text)).unwrap();

        add(registry, "later", Offer::new(Avro, avro_record(""))).unwrap();
        let refusal = add(registry, "later", Offer::new(Avro, &text)).unwrap_err();
        assert_eq!(refusal.code, Code::Incompatible);
        assert!(refusal.message.contains(&format!("`a` is not written, and {problem}")), "{}", refusal.message);
        decide(registry, |it| configure(it, Some("later"), |settings| settings.mode = Some(Mode::Import))).unwrap();
        assert_eq!(add(registry, "later", Offer { id: Some(70), ..Offer::new(Avro, &text) }).unwrap().id, 70);

        let (schema, whole) = (compile(Avro, &text).unwrap(), format!(r#"{{"a":{value}}}"#));
        assert_eq!(schema.cannot_read(&schema), []);
        assert_eq!(json_of(&schema, &body_of(&schema, &whole).unwrap()), Ok(whole));
        let refused = body_of(&schema, "{}").unwrap_err();
        assert!(refused.starts_with(&format!("`a` is missing, and {problem}")), "{refused}");
        match column(&text) {
            Ok(json) => assert_eq!([default, &json], ["null"; 2]),
            Err(reason) => assert!(default != "null" && reason.contains(&problem), "{reason}"),
        }
    }
}

#[test]
fn a_default_takes_the_branch_of_its_own_kind() {
    for (kind, default, body) in [
        (r#"["double","string"]"#, r#""1.5""#, &b"\x02\x061.5"[..]),
        (r#"["null","float"]"#, r#""Infinity""#, b"\x02\0\0\x80\x7f"),
        (r#"["string","null"]"#, "null", b"\x02"),
        (r#"[{"type":"record","name":"I","fields":[]},"null"]"#, "null", b"\x02"),
    ] {
        let schema = compile(Avro, &with_default(kind, default)).unwrap();
        assert_eq!(body_of(&schema, "{}").as_deref(), Ok(body), "{kind}");
    }
}

#[test]
fn a_default_may_need_that_of_a_later_field() {
    let fields = r#"{"name":"a","type":{"type":"array","items":"R"},"default":[{"a":[]}]},
        {"name":"n","type":"int","default":7}"#;
    assert_eq!(column(&avro_record(fields)).as_deref(), Ok(r#"[{"a":[],"n":7}]"#));
}

#[test]
fn a_default_that_cannot_be_had_is_not_made_null() {
    let time = with_default(r#"{"type":"int","logicalType":"time-millis"}"#, "-1");
    assert!(column(&time).unwrap_err().contains("its default, -1, cannot be read, since it is not a time of day"));
    let long = with_default(r#"{"type":"array","items":"int"}"#, &format!("{:?}", [0; 5000]));
    assert!(column(&long).unwrap_err().contains("is too large"));
}

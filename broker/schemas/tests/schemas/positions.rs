//! How a record names a nested Protobuf message. The positions are those of Confluent's `toMessageIndexes`.

use std::sync::Arc;

use logmill_schemas::registry::{Candidate, Offer};
use logmill_schemas::{Schema, Schemas, Writer};
use logmill_text::json::Token;
use logmill_types::registry::Registry;
use logmill_types::registry::SchemaKind::Protobuf;

use crate::{add, compile, proto_message};

const NESTED: &str = "enum E { Z = 0; } message A { int32 a = 1; } message B { int32 b = 1; }";

fn with_map() -> String {
    proto_message(&format!("map<string, int32> m = 1; {NESTED}"))
}

/// The text that Java's serializer registers for a generated class.
fn with_entry() -> String {
    let entry = "message MEntry { option map_entry = true; string key = 1; int32 value = 2; }";
    proto_message(&format!("repeated .M.MEntry m = 1; {entry} {NESTED}"))
}

fn header(path: &[u8]) -> Vec<u8> {
    [&[path.len() as u8], path].concat().iter().map(|number| 2 * number).collect()
}

fn read(schema: &Schema, path: &[u8]) -> Option<String> {
    schema.message_of(&header(path)).map(str::to_owned)
}

fn check(schema: &Arc<Schema>, cases: &[(&str, &[u8])]) {
    for (name, path) in cases {
        assert_eq!(read(schema, path).as_deref(), Some(*name));
        let (writer, mut record) = (Writer::new(1, schema.clone(), Some(name), Default::default()), Vec::new());
        writer.unwrap().write(&Token::parse(b"{}").unwrap(), &mut record).unwrap();
        assert_eq!(record[5..], header(path), "{name}");
    }
}

#[test]
fn a_map_takes_no_position_at_any_depth() {
    check(&compile(Protobuf, &with_map()).unwrap(), &[("M.A", &[0, 0]), ("M.B", &[0, 1])]);
    let deep = "message N { map<int32, M> x = 1; message O {} map<int32, M> y = 2;
        message P { map<int32, M> z = 1; message Q {} message R {} } }";
    let schema = compile(Protobuf, &(proto_message("") + deep)).unwrap();
    check(&schema, &[("N.O", &[1, 0]), ("N.P", &[1, 1]), ("N.P.Q", &[1, 1, 0]), ("N.P.R", &[1, 1, 1])]);
}

#[test]
fn an_entry_that_is_declared_takes_one_and_keeps_it_in_the_registry() {
    let registry = &mut Registry::default();
    let declared = compile(Protobuf, &with_entry()).unwrap();
    // Python's and .NET's serializers register a descriptor, and count all of its messages.
    let descriptor = declared.serialized().unwrap();
    let id = add(registry, "s", Offer::new(Protobuf, &descriptor)).unwrap().id;
    assert!(registry.schemas[&id].text.contains("option map_entry = true;"), "{}", registry.schemas[&id].text);
    for schema in [declared, compile(Protobuf, &descriptor).unwrap(), Schemas::default().get(registry, id).unwrap()] {
        check(&schema, &[("M.A", &[0, 1]), ("M.B", &[0, 2])]);
        assert!(Writer::new(1, schema, Some("MEntry"), Default::default()).is_err());
    }
}

#[test]
fn the_descriptor_that_clients_fetch_has_the_positions_of_the_text() {
    let descriptor = compile(Protobuf, &with_map()).unwrap().serialized().unwrap();
    check(&compile(Protobuf, &descriptor).unwrap(), &[("M.A", &[0, 0]), ("M.B", &[0, 1])]);
}

#[test]
fn another_count_is_taken_only_where_the_right_one_finds_no_message() {
    let [implied, declared] = [with_map(), with_entry()].map(|text| compile(Protobuf, &text).unwrap());
    assert_eq!(read(&implied, &[0, 2]).as_deref(), Some("M.B"));
    assert_eq!(read(&declared, &[0, 0]).as_deref(), Some("M.A"));
    assert_eq!([read(&implied, &[0, 3]), read(&declared, &[0, 3]), read(&declared, &[0, 1, 0])], [None, None, None]);
}

#[test]
fn another_count_is_taken_where_the_fields_are_not_those_of_the_sibling() {
    let siblings = "map<string, int32> m = 1; message A { string a = 1; int32 n = 2; } message B { int32 b = 1; }";
    let schema = compile(Protobuf, &proto_message(siblings)).unwrap();
    // Go's serializer gives A the position that Java's gives B.
    let json = |fields: &[u8]| {
        let mut json = Vec::new();
        schema.to_json(&[&header(&[0, 1]), fields].concat(), &mut json).unwrap();
        String::from_utf8(json).unwrap()
    };
    assert_eq!(json(b"\x0a\x02hi"), r#"{"a":"hi","n":0}"#);
    assert_eq!(json(b"\x10\x07"), r#"{"a":"","n":7}"#);
    assert_eq!(json(b"\x08\x07"), r#"{"b":7}"#);
}

#[test]
fn layouts_that_count_differently_are_different_versions() {
    let registry = &mut Registry::default();
    let [implied, declared] = [with_map(), with_entry()].map(|text| Offer::new(Protobuf, text));
    let descriptor = Offer::new(Protobuf, compile(Protobuf, &with_entry()).unwrap().serialized().unwrap());
    let look_up = |registry: &Registry, offer| Candidate::new(registry, offer).unwrap().find(registry, "s", false);
    add(registry, "s", implied.clone()).unwrap();
    assert_eq!(look_up(registry, &declared).unwrap().id, 1);
    for (offer, id) in [(&declared, 2), (&descriptor, 2), (&implied, 1)] {
        assert_eq!(add(registry, "s", offer.clone()).unwrap().id, id);
        assert_eq!(add(registry, "other", offer.clone()).unwrap().id, id);
        assert_eq!(look_up(registry, offer).unwrap().id, id);
    }
}

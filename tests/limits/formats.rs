//! The limits on schemas, on the registry, and on what a small record can be made to grow into.

use std::sync::Arc;

use logmill_formats::{Column, ColumnType, Conventions, Format, Framing, ValueDecoder};
use logmill_schemas::registry::{Offer, delete_subject, register};
use logmill_schemas::{Schema, Shape};
use logmill_types::registry::SchemaKind::{self, Avro, Json, Protobuf};
use logmill_types::registry::{Registry, StoredSchema, Subject, Version};

const FULL: &str = "the registry is full: it holds 32 MiB and 50000 versions";

fn add(registry: &mut Registry, subject: &str, offer: Offer) -> Result<u32, String> {
    let (version, edit) = register(registry, subject, &offer).map_err(|refusal| refusal.message)?;
    edit.into_iter().for_each(|edit| assert!(registry.apply(edit)));
    Ok(version.id)
}

/// Puts in a subject and its schema without the work of registering them.
fn plant(registry: &mut Registry, subject: &str, text: String) {
    let id = registry.schemas.len() as u32 + 1;
    let schema = StoredSchema { kind: Json, text, references: Vec::new(), fingerprint: id.to_string() };
    registry.schemas.insert(id, schema.into());
    let versions = vec![Version { number: 1, id, is_deleted: false }];
    registry.subjects.insert(subject.to_owned(), Subject { versions, ..Default::default() }.into());
}

/// A JSON Schema of this many bytes.
fn padded(bytes: usize) -> String {
    format!(r#"{{"title":"{}"}}"#, "x".repeat(bytes - 12))
}

fn compile(kind: SchemaKind, text: &str) -> Schema {
    Schema::compile(kind, text, Vec::new(), &Registry::default()).unwrap().0
}

fn avro_record(field: &str) -> String {
    format!(r#"{{"type":"record","name":"R","fields":[{{"name":"a","type":{field}}}]}}"#)
}

/// An array of an enum with one long symbol, and a body with 1,000 items of a byte each.
fn symbols(bytes: usize) -> (String, Vec<u8>) {
    let items = format!(r#"{{"type":"enum","name":"E","symbols":["{}"]}}"#, "S".repeat(bytes));
    (avro_record(&format!(r#"{{"type":"array","items":{items}}}"#)), [&[0xd0, 0x0f][..], &[0; 1001]].concat())
}

fn rejection(format: &Format, kind: ColumnType, record: &[u8], registry: &Registry) -> Option<String> {
    let mut decoder = ValueDecoder::new(format, vec![Column::new("a", kind)], Conventions::default(), None);
    decoder.decode([Some(record)].into_iter(), registry).refused.pop().map(|(_, reason)| reason)
}

#[test]
fn a_schema_with_too_many_references_fields_or_links_or_too_long_a_subject_is_refused() {
    let registry = &mut Registry::default();
    plant(registry, "small", "{}".to_owned());
    plant(registry, "large", padded(1 << 20));
    let referring = |subject: &str, count: usize| Offer {
        references: (0..count).map(|at| (format!("r{at}"), subject.to_owned(), None)).collect(),
        ..Offer::new(Json, "{}")
    };
    add(registry, "most", referring("small", 256)).unwrap();
    add(registry, &"s".repeat(1000), Offer::new(Json, "{}")).unwrap();

    let fields: String = (1..=4097).map(|at| format!("int32 f{at} = {at};\n")).collect();
    let links: String = (0..32).map(|at| format!(r##""d{at}":{{"$ref":"#/definitions/d{}"}},"##, at + 1)).collect();
    for (offer, wanted) in [
        (referring("small", 257), "it can have 256 references"),
        (referring("most", 1), "it refers to more than 256 schemas"),
        (referring("large", 4), "over 4 MiB with what it refers to"),
        (Offer::new(Protobuf, format!("syntax = \"proto3\"; message M {{ {fields} }}")), "more than 4096 fields"),
        (Offer::new(Json, format!(r#"{{"definitions":{{{links}"d32":{{}}}}}}"#)), "over 32 one through another"),
    ] {
        let refusal = add(registry, "s", offer).expect_err(wanted);
        assert!(refusal.contains(wanted), "wanted `{wanted}`: {refusal}");
    }
    let refusal = add(registry, &"s".repeat(1001), Offer::new(Json, "{}")).unwrap_err();
    assert!(refusal.contains("1 to 1000 bytes"), "{refusal}");
}

#[test]
fn a_registry_that_is_full_of_bytes_stays_so_after_a_deletion() {
    let registry = &mut Registry::default();
    (0..32).for_each(|at| plant(registry, &format!("s{at}"), padded((1 << 20) - 1024)));
    add(registry, "small", Offer::new(Json, "{}")).unwrap();
    assert_eq!(add(registry, "large", Offer::new(Json, padded(32 << 10))).unwrap_err(), FULL);
    for is_permanent in [false, true] {
        let (_, edit) = delete_subject(registry, "s0", is_permanent).unwrap();
        assert!(registry.apply(edit.unwrap()));
    }
    assert_eq!(add(registry, "large", Offer::new(Json, padded(32 << 10))).unwrap_err(), FULL);
}

#[test]
fn the_registry_takes_its_last_version_and_refuses_the_next() {
    let registry = &mut Registry::default();
    plant(registry, "old", "{}".to_owned());
    let old = Arc::make_mut(registry.subjects.get_mut("old").unwrap());
    old.versions = (1..50_000).map(|number| Version { number, id: 1, is_deleted: false }).collect();
    add(registry, "last", Offer::new(Json, "{}")).unwrap();
    assert_eq!(add(registry, "next", Offer::new(Json, "{}")).unwrap_err(), FULL);
}

#[test]
fn the_part_of_a_schema_that_is_too_deep_for_a_column_is_a_string() {
    let arrays = (0..20).fold(r#""int""#.to_owned(), |items, _| format!(r#"{{"type":"array","items":{items}}}"#));
    let arrays_of_strings = (0..16).fold(Shape::String, |items, _| Shape::Array(items.into()));
    let shape = compile(Avro, &avro_record(&arrays)).shape(None).unwrap();
    assert_eq!(shape, Shape::Row(vec![("a".to_owned(), arrays_of_strings)]));
}

#[test]
fn a_record_that_makes_too_many_values_or_too_much_text_for_its_size_is_rejected() {
    let registry = &mut Registry::default();
    let wide = ColumnType::Row((0..1000).map(|at| Column::new(format!("f{at}"), ColumnType::Int)).collect());
    for (rows, wanted) in [(5, None), (6, Some("`a` makes far more values than its record has bytes"))] {
        let record = format!(r#"{{"a":[{}]}}"#, vec!["{}"; rows].join(","));
        let found = rejection(&Format::Json, ColumnType::Array(wide.clone().into()), record.as_bytes(), registry);
        assert_eq!(found.as_deref(), wanted);
    }
    // A record of 1,008 bytes may make 80,896.
    for (bytes, is_rejected) in [(80, false), (81, true)] {
        let ((schema, body), subject) = (symbols(bytes), format!("s{bytes}"));
        let id = add(registry, &subject, Offer::new(Avro, schema)).unwrap();
        let format = Format::Framed(Framing { kind: Avro, subject, message: None, schema: Some(id) });
        let record = [&[0][..], &id.to_be_bytes(), &body].concat();
        let found = rejection(&format, ColumnType::Array(ColumnType::String.into()), &record, registry);
        assert_eq!(
            found.as_ref().map(|it| it.contains("makes far more text")),
            is_rejected.then_some(true),
            "{found:?}"
        );
    }
}

#[test]
fn a_binary_record_that_makes_too_much_json_is_refused() {
    let (schema, body) = symbols(68_000);
    let refusal = compile(Avro, &schema).to_json(&body, &mut Vec::new()).unwrap_err().to_string();
    assert!(refusal.contains("makes more than 64 MiB of JSON"), "{refusal}");
}

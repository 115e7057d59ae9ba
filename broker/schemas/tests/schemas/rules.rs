//! Ids, versions, levels, references and deletion.

use logmill_schemas::registry::{Code, Offer, configure, delete_subject, delete_version, referrers};
use logmill_schemas::{Schema, Schemas};
use logmill_types::registry::SchemaKind::{Avro, Json, Protobuf};
use logmill_types::registry::{Compatibility, Mode, Registry, Version};

use crate::{add, avro_record, compile, decide, proto_message};

fn avro(fields: &str) -> Offer {
    Offer::new(Avro, avro_record(fields))
}

#[test]
fn a_schema_keeps_its_id_in_any_layout_and_any_subject() {
    let registry = &mut Registry::default();
    let text = r#"syntax = "proto3"; package p; import "confluent/meta.proto"; option java_package = "q";
        message M { // A comment.
          message A { reserved 4 to 6; reserved "gone"; } message B { enum E { Z = 0; } E e = 1; } map<string, A> by_name = 2;
          oneof o { int32 x = 1; B b = 5 [deprecated = true]; } optional double d = 3 [(confluent.field_meta) = { tags: ["t", "u"] }];
        }"#;
    let descriptor = compile(Protobuf, text).unwrap().serialized().unwrap();
    let spelled_out = r#"{ "fields": [{"type": {"type": "int"}, "name": "a"}], "name": "n.R", "type": "record" }"#;
    let same = [
        [
            Offer::new(Avro, r#"{"type":"record","namespace":"n","name":"R","fields":[{"name":"a","type":"int"}]}"#),
            Offer::new(Avro, spelled_out),
        ],
        [Offer::new(Protobuf, descriptor), Offer::new(Protobuf, text)],
        [
            Offer::new(Json, r#"{"type":"object","title":"t"}"#),
            Offer::new(Json, r#"{ "title": "t", "type": "object" }"#),
        ],
    ];
    for ([first, second], id) in same.into_iter().zip(1..) {
        let only = Ok(Version { number: 1, id, is_deleted: false });
        assert_eq!(add(registry, &format!("s{id}"), first), only);
        assert_eq!(add(registry, &format!("s{id}"), second.clone()), only);
        assert_eq!(add(registry, &format!("other{id}"), second), only);
    }
    assert!(
        registry.schemas[&2].text.contains("  map<string, .p.M.A> by_name = 2;\n"),
        "{}",
        registry.schemas[&2].text
    );
}

#[test]
fn each_level_compares_in_its_directions_and_as_far_back_as_it_says() {
    use Compatibility::*;
    let [optional, needed] = [r#"{"name":"a","type":"int","default":0}"#, r#"{"name":"a","type":"int"}"#];
    let histories = [["", "", needed], [needed, needed, ""], ["", optional, needed], [needed, optional, ""]];
    for (level, taken) in [
        (None, [true, true, true, true]),
        (Backward, [false, true, true, true]),
        (Forward, [true, false, true, true]),
        (Full, [false, false, true, true]),
        (BackwardTransitive, [false, true, false, true]),
        (ForwardTransitive, [true, false, true, false]),
        (FullTransitive, [false, false, false, false]),
    ] {
        let last_is_taken = |history: [&str; 3]| {
            let registry = &mut Registry::default();
            decide(registry, |it| configure(it, Some("s"), |settings| settings.compatibility = Some(level))).unwrap();
            let [first, second, last] = history.map(|fields| add(registry, "s", avro(fields)));
            first.and(second).unwrap();
            last.inspect_err(|refusal| assert!(refusal.code == Code::Incompatible && refusal.message.contains("`a`")))
                .is_ok()
        };
        assert_eq!(histories.map(last_is_taken), taken, "{level}");
    }
}

#[test]
fn a_referenced_version_cannot_be_deleted_and_a_removed_one_still_reads_its_records() {
    for (kind, name, inner, outer) in [
        (
            Avro,
            "n.I",
            r#"{"type":"enum","name":"n.I","symbols":["X"]}"#.to_owned(),
            avro_record(r#"{"name":"i","type":"n.I"}"#),
        ),
        (Protobuf, "dir/i.proto", "message I {}".to_owned(), proto_message("I i = 1;") + r#"import "dir/i.proto";"#),
        (Json, "i.json", r#"{"type":"string"}"#.to_owned(), r#"{"properties":{"i":{"$ref":"i.json"}}}"#.to_owned()),
    ] {
        let registry = &mut Registry::default();
        assert_eq!(add(registry, "outer", Offer::new(kind, &outer)).unwrap_err().code, Code::BadSchema);
        add(registry, "inner", Offer::new(kind, inner)).unwrap();
        let references = vec![(name.to_owned(), "inner".to_owned(), None)];
        add(registry, "outer", Offer { references, ..Offer::new(kind, outer) }).unwrap();
        assert_eq!(referrers(registry, "inner", 1), [2]);

        let mut delete =
            |subject, for_good| decide(registry, |it| delete_subject(it, subject, for_good)).map_err(|it| it.code);
        assert_eq!(delete("inner", false), Err(Code::IsReferenced));
        assert_eq!(delete("outer", true), Err(Code::SubjectIsNotDeleted));
        assert_eq!([delete("outer", false), delete("outer", false)], [Ok(vec![1]), Err(Code::SubjectIsDeleted)]);
        assert_eq!(
            [delete("outer", true), delete("inner", false), delete("inner", true)],
            [(); 3].map(|()| Ok(vec![1]))
        );
        assert!(registry.subjects.is_empty());
        assert!(Schemas::default().get(registry, 2).is_ok_and(|schema: std::sync::Arc<Schema>| schema.kind() == kind));
    }
}

#[test]
fn a_deleted_version_keeps_its_number_and_an_import_its_id() {
    let registry = &mut Registry::default();
    add(registry, "s", avro("")).unwrap();
    decide(registry, |it| delete_version(it, "s", None, false)).unwrap();
    assert_eq!(
        add(registry, "s", avro(r#"{"name":"a","type":"int"}"#)),
        Ok(Version { number: 2, id: 2, is_deleted: false })
    );

    let imported = Offer { id: Some(100), version: Some(7), ..Offer::new(Avro, r#""int""#) };
    assert_eq!(add(registry, "t", imported.clone()).unwrap_err().code, Code::NotPermitted);
    decide(registry, |it| configure(it, Some("t"), |settings| settings.mode = Some(Mode::Import))).unwrap();
    assert_eq!(
        add(registry, "t", Offer { id: Some(1), ..imported.clone() }).unwrap_err().message,
        "id 1 belongs to another schema"
    );
    assert_eq!(add(registry, "t", imported), Ok(Version { number: 7, id: 100, is_deleted: false }));
    assert_eq!(add(registry, "u", Offer::new(Avro, r#""long""#)).unwrap().id, 101);
}

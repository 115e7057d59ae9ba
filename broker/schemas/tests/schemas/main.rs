//! Schemas of each kind, through the registry's rules.

mod compatibility;
mod damage;
mod defaults;
mod imports;
mod positions;
mod records;
mod rules;

use std::sync::Arc;

use logmill_schemas::registry::{Decision, Offer, Refusal, register};
use logmill_schemas::{Schema, Writer};
use logmill_text::json::Token;
use logmill_types::registry::{Registry, SchemaKind, Version};

fn decide<T>(registry: &mut Registry, decide: impl FnOnce(&Registry) -> Decision<T>) -> Result<T, Refusal> {
    let (answer, edit) = decide(registry)?;
    edit.into_iter().for_each(|edit| assert!(registry.apply(edit)));
    Ok(answer)
}

fn add(registry: &mut Registry, subject: &str, offer: Offer) -> Result<Version, Refusal> {
    decide(registry, |registry| register(registry, subject, &offer))
}

fn compile(kind: SchemaKind, text: &str) -> Result<Arc<Schema>, String> {
    Ok(Schema::compile(kind, text, Vec::new(), &Registry::default())?.0.into())
}

fn avro_record(fields: &str) -> String {
    format!(r#"{{"type":"record","name":"R","fields":[{fields}]}}"#)
}

fn proto_message(fields: &str) -> String {
    format!("syntax = \"proto3\"; message M {{ {fields} }}")
}

fn json_of(schema: &Schema, body: &[u8]) -> Result<String, String> {
    let mut json = Vec::new();
    schema.to_json(body, &mut json)?;
    Ok(json.try_into().unwrap())
}

fn body_of(schema: &Arc<Schema>, json: &str) -> Result<Vec<u8>, String> {
    let mut record = Vec::new();
    Writer::new(1, schema.clone(), None, Default::default())?
        .write(&Token::parse(json.as_bytes()).unwrap(), &mut record)?;
    Ok(record.split_off(5))
}

//! Fetches schemas from the registry as records refer to them.

use std::collections::BTreeSet;
use std::sync::Arc;

use logmill_client::{Client, Error, ErrorKind, Result};
use logmill_schemas::{Schema, Schemas, Writer};
use logmill_text::json::Token;
use logmill_types::registry::{Reference, Registry, SchemaId, StoredSchema, unframe};

/// Lookups stop after this many unknown schema ids, since a binary record can look schema-framed by chance.
const MAX_UNKNOWN_IDS: usize = 100;

pub struct FetchedSchemas<'a> {
    client: &'a Client,
    registry: Registry,
    compiled: Schemas,
    unknown: BTreeSet<SchemaId>,
}

impl<'a> FetchedSchemas<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, registry: Registry::default(), compiled: Schemas::default(), unknown: BTreeSet::new() }
    }

    /// Fetches a schema and all the schemas that it refers to.
    pub async fn schema(&mut self, id: SchemaId) -> Result<Arc<Schema>> {
        let mut wanted = vec![id];
        while let Some(id) = wanted.pop() {
            if self.registry.schemas.contains_key(&id) {
                continue;
            }
            let info = self.client.schema_by_id(id).await?;
            wanted.extend(info.references.iter().map(|reference| reference.id));
            let references = info.references.into_iter();
            let references =
                references.map(|it| Reference { name: it.name, subject: it.subject, version: it.version, id: it.id });
            let (kind, references) = (info.kind.parse()?, references.collect());
            self.registry
                .schemas
                .insert(id, StoredSchema { kind, text: info.text, references, fingerprint: String::new() }.into());
        }
        self.compiled.get(&self.registry, id).map_err(Error::invalid)
    }

    /// Returns a writer for the latest version of a subject.
    pub async fn writer(&mut self, subject: &str, message: Option<&str>) -> Result<Writer> {
        let id = self.client.schema(subject, None).await?.id;
        let writer = Writer::new(id, self.schema(id).await?, message, Default::default());
        writer.map_err(|fault| Error::invalid(format!("the schema of subject `{subject}`: {fault}")))
    }

    /// Encodes `json` with the same schema and message type as the record `other`.
    pub fn encode_like(&mut self, other: &[u8], json: &[u8]) -> Result<Vec<u8>, String> {
        let (id, body) = unframe(other).ok_or("it names no schema")?;
        let (schema, mut encoded) = (self.compiled.get(&self.registry, id)?, Vec::new());
        let writer = Writer::new(id, schema.clone(), schema.message_of(body), Default::default())?;
        writer.write(&Token::parse(json).ok_or("it is not JSON")?, &mut encoded)?;
        Ok(encoded)
    }

    /// Decodes a key or value to JSON, or says why it cannot. Returns `None` if it has no schema id.
    #[inline]
    pub async fn json(&mut self, bytes: Option<&[u8]>) -> Result<Option<Result<Vec<u8>, String>>> {
        let Some((bytes, (id, _))) = bytes.and_then(|bytes| Some((bytes, unframe(bytes)?))) else { return Ok(None) };
        if self.registry.lacks(Some(bytes)) && self.unknown.len() < MAX_UNKNOWN_IDS && !self.unknown.contains(&id) {
            match Box::pin(self.schema(id)).await {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid) => {
                    _ = self.unknown.insert(id)
                }
                fetched => _ = fetched?,
            }
        }
        Ok(Some(self.compiled.to_json(&self.registry, bytes)))
    }
}

//! Schemas that have been compiled, by id.

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_types::registry::{Registry, SchemaId, unframe};

use crate::Schema;

/// A topic has a few schemas at a time. Past this much of their text, all are compiled again as they are needed.
const MAX_TEXT_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Schemas {
    /// Each with its fingerprint. After a cluster's recovery, an id that was lost can be given out again.
    compiled: BTreeMap<SchemaId, (String, Result<Arc<Schema>, String>)>,
    text_bytes: usize,
}

impl Schemas {
    /// On failure, says what is wrong with a record that names it.
    pub fn get(&mut self, registry: &Registry, id: SchemaId) -> Result<Arc<Schema>, String> {
        let stored = registry.schemas.get(&id).ok_or_else(|| format!("its schema, {id}, is not in the registry"))?;
        if let Some((_, known)) = self.compiled.get(&id).filter(|(known, _)| *known == stored.fingerprint) {
            return known.clone();
        }
        if self.text_bytes > MAX_TEXT_BYTES {
            *self = Self::default();
        }
        let compiled = Schema::of(stored, registry).map(Arc::new);
        let compiled = compiled.map_err(|cause| format!("its schema, {id}, cannot be compiled: {cause}"));
        self.text_bytes += stored.text.len();
        self.compiled.insert(id, (stored.fingerprint.clone(), compiled.clone()));
        compiled
    }

    /// A key or a value that names its schema, as JSON.
    pub fn to_json(&mut self, registry: &Registry, bytes: &[u8]) -> Result<Vec<u8>, String> {
        let (id, body) = unframe(bytes).ok_or("it does not begin with a zero byte and the id of a schema")?;
        let mut json = Vec::with_capacity(4 * body.len());
        self.get(registry, id)?.to_json(body, &mut json)?;
        Ok(json)
    }
}

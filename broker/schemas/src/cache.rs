//! Schemas that have been compiled, by id.

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_types::registry::{Registry, SchemaId, unframe};

use crate::Schema;

/// Above this much schema text the cache is cleared and refilled on demand. A topic uses few schemas at a time.
const MAX_TEXT_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Schemas {
    /// Each entry keeps its fingerprint, because after a cluster recovery a lost id can be given out again.
    compiled: BTreeMap<SchemaId, (String, Result<Arc<Schema>, String>)>,
    text_bytes: usize,
}

impl Schemas {
    /// Returns the compiled schema. The error is worded as a problem of the record that names this id.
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

    /// Converts a key or a value that starts with a schema id to JSON.
    pub fn to_json(&mut self, registry: &Registry, bytes: &[u8]) -> Result<Vec<u8>, String> {
        let (id, body) = unframe(bytes).ok_or("it does not begin with a zero byte and the id of a schema")?;
        let mut json = Vec::with_capacity(4 * body.len());
        self.get(registry, id)?.to_json(body, &mut json)?;
        Ok(json)
    }
}

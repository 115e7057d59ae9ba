//! Tracks the versions of a table's subject that decide which writer field each column reads.

use std::sync::Arc;

use logmill_schemas::{Origin, Record, Schema, Schemas};
use logmill_types::registry::Registry;

use crate::Framing;

#[derive(Default)]
pub(crate) struct Lineage {
    /// The registry's revision at the last refresh.
    revision: Option<u64>,
    /// The reader schema. For a table that is older than its subject, this is the subject's first version.
    reader: Option<Arc<Schema>>,
    /// The versions that have aliases, and so may rename a field.
    renaming: Vec<Arc<Schema>>,
}

impl Lineage {
    /// Reloads the versions if the registry has changed, and returns whether it had.
    pub fn refresh(&mut self, framing: &Framing, schemas: &mut Schemas, registry: &Registry) -> bool {
        if self.revision.replace(registry.revision) == Some(registry.revision) {
            return false;
        }
        let versions = registry.subjects.get(&framing.subject).into_iter().flat_map(|subject| &subject.versions);
        let ids = versions.map(|version| version.id);
        self.reader = framing.schema.or(ids.clone().next()).and_then(|id| schemas.get(registry, id).ok());
        let renaming = ids.filter(|id| registry.schemas.get(id).is_some_and(|it| it.text.contains("\"aliases\"")));
        self.renaming = renaming.filter_map(|id| schemas.get(registry, id).ok()).collect();
        true
    }

    pub fn origins<'a>(&self, record: &Record, columns: impl Iterator<Item = &'a str>) -> Vec<Origin> {
        let reader = self.reader.as_ref().and_then(|reader| reader.counterpart(record));
        let versions: Vec<_> = self.renaming.iter().filter_map(|version| version.counterpart(record)).collect();
        columns.map(|column| record.origin(column, reader, &versions)).collect()
    }
}

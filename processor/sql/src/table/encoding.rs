//! How rows are written to a table whose records are not just their JSON, under the text of their keys.

use logmill_formats::{Column, ColumnType, Encoder};
use logmill_types::registry::Registry;
use logmill_types::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Reading, TableDef};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Encoding {
    pub reading: Reading,
    /// The columns that a record's key holds.
    pub key: Vec<Column>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    escapes_keys: bool,
}

impl Encoding {
    /// Returns the table's encoding, or `None` if its records need none.
    pub fn of(def: &TableDef) -> Option<Self> {
        let key = def.key.as_ref().map_or(&def.reading.layout.key_fields, |key| &key.columns).clone();
        let reading = Reading { derived: Vec::new(), ..def.reading.clone() };
        let escapes_keys = def.key.as_ref().is_some_and(|key| !key.from_record)
            && matches!(key[..], [Column { kind: ColumnType::String, .. }]);
        (escapes_keys || !reading.layout.is_plain()).then_some(Self { reading, key, escapes_keys })
    }

    pub fn encoder(&self, registry: &Registry) -> Result<Encoder> {
        let encoder = Encoder::new(&self.reading.layout, &self.key, self.reading.conventions()?, registry);
        let encoder = encoder.map(|encoder| encoder.escaping_keys(self.escapes_keys));
        encoder.map_err(|reason| Error::invalid(format!("the table cannot be written: {reason}")))
    }

    /// The schema subjects of its keys and of its values.
    pub fn subjects(&self) -> [Option<String>; 2] {
        let layout = &self.reading.layout;
        [layout.key.as_ref(), Some(&layout.value)].map(|format| Some(format?.framing()?.subject.clone()))
    }

    pub fn settings(&self) -> Vec<(String, String)> {
        let layout = &self.reading.layout;
        let mut settings = Vec::new();
        if layout.is_plain() {
            return settings;
        }
        for (part, format) in [("value", &layout.value)].into_iter().chain(layout.key.iter().map(|key| ("key", key))) {
            settings.push((format!("{part}_format"), format.name().to_owned()));
            settings.extend(format.framing().map(|framing| (format!("{part}_subject"), framing.subject.clone())));
        }
        settings
    }
}

//! How rows are written to a table whose records are not plain JSON.

use logmill_formats::{Column, Encoder};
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
}

struct ResultEncoder(Encoder);

impl logmill_runtime::Encoder for ResultEncoder {
    fn key(&self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<Option<Vec<u8>>, String> {
        self.0.key(key, value)
    }

    fn value(&self, value: &[u8]) -> Result<Vec<u8>, String> {
        self.0.value(value)
    }
}

impl Encoding {
    /// Returns the table's encoding, or `None` for plain JSON.
    pub fn of(def: &TableDef) -> Option<Self> {
        let key = def.key.as_ref().map_or(&def.reading.layout.key_fields, |key| &key.columns).clone();
        let reading = Reading { derived: Vec::new(), ..def.reading.clone() };
        (!reading.layout.is_plain()).then_some(Self { reading, key })
    }

    pub fn encoder(&self, registry: &Registry) -> Result<Encoder> {
        let encoder = Encoder::new(&self.reading.layout, &self.key, self.reading.conventions()?, registry);
        encoder.map_err(|reason| Error::invalid(format!("the table cannot be written: {reason}")))
    }

    pub fn for_results(
        encoding: Option<&Self>,
        registry: &Registry,
    ) -> Result<Option<Box<dyn logmill_runtime::Encoder>>> {
        encoding.map(|encoding| Ok(Box::new(ResultEncoder(encoding.encoder(registry)?)) as _)).transpose()
    }

    /// The schema subjects of its keys and of its values.
    pub fn subjects(&self) -> [Option<String>; 2] {
        let layout = &self.reading.layout;
        [layout.key.as_ref(), Some(&layout.value)].map(|format| Some(format?.framing()?.subject.clone()))
    }

    pub fn settings(&self) -> Vec<(String, String)> {
        let layout = &self.reading.layout;
        let mut settings = Vec::new();
        for (part, format) in [("value", &layout.value)].into_iter().chain(layout.key.iter().map(|key| ("key", key))) {
            settings.push((format!("{part}_format"), format.name().to_owned()));
            settings.extend(format.framing().map(|framing| (format!("{part}_subject"), framing.subject.clone())));
        }
        settings
    }
}

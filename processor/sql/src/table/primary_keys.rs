//! Finds the primary key in values that are about to be produced to a table's topic.

use logmill_formats::{Column, Layout};
use logmill_types::Result;
use logmill_types::registry::Registry;

use super::{KeyReader, Record, RowVersion, TableDef};

pub struct PrimaryKeys {
    reader: KeyReader,
    /// Whether the table reads a record's key as this key text. If not, the table has a `key_format`.
    pub are_record_keys: bool,
}

impl PrimaryKeys {
    /// Creates a reader from a table's catalog `definition`, or returns `None` if the table has no primary key. With
    /// `are_json`, the values are JSON that has yet to be encoded in the table's format.
    pub fn of(definition: &str, are_json: bool) -> Result<Option<Self>> {
        let TableDef { key, mut reading, .. } = TableDef::decode("the topic's table", definition)?;
        let Some(mut key) = key.filter(|key| !key.from_record) else { return Ok(None) };
        let Layout { value, key: key_format, .. } = std::mem::take(&mut reading.layout);
        if !are_json {
            reading.layout.value = value;
        }
        key.columns = key.columns.into_iter().map(|column| Column { required: true, ..column }).collect();
        Ok(Some(Self { reader: KeyReader::new(&key, &reading)?, are_record_keys: key_format.is_none() }))
    }

    /// The text of each value's key, or `None` if it has none that the table can read.
    pub fn find<'a>(&mut self, values: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Option<Vec<u8>>>> {
        let version = RowVersion { stored_at: 0, partition: 0, offset: 0 };
        let records = values.map(|value| Record { key: None, value: Some(value), timestamp: 0, version });
        Ok(self.reader.keys(records, &Registry::default())?.into_iter().map(Result::ok).collect())
    }
}

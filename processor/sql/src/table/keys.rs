//! Finds the key that each record of a keyed table replaces or deletes.

use std::borrow::Cow;

use logmill_formats::KeyWriter;
use logmill_formats::json::{Decoded, Decoder};
use logmill_proto::Result;

use super::{Reading, Record, TableKey};
use crate::error::SqlResult;

const NO_KEY: &str = "it has no key to say which row it replaces or deletes";

pub(crate) struct KeyReader {
    names: Vec<String>,
    from_record: bool,
    decoder: Decoder,
}

impl KeyReader {
    pub fn new(key: &TableKey, reading: &Reading) -> Result<Self> {
        let names = key.columns.iter().map(|column| column.name.clone()).collect();
        Ok(Self { names, from_record: key.from_record, decoder: reading.json_decoder(key.columns.clone())? })
    }

    /// The key's columns. A record that has no key is refused.
    pub fn columns<'a>(&mut self, records: impl Iterator<Item = Record<'a>>) -> Decoded {
        // A delete has only its record's key. That is read by type too, so that `007` deletes the row whose key is 7.
        let names: Vec<_> = self.names.iter().map(String::as_str).collect();
        let as_object = |record: Record<'a>| match record.value.filter(|_| !self.from_record) {
            Some(value) => Some(Cow::Borrowed(value)),
            None => record.key.map(|key| KeyWriter::as_object(&names, key).into()),
        };
        let objects: Vec<_> = records.map(as_object).collect();
        let mut decoded = self.decoder.decode(objects.iter().map(Option::as_deref));
        decoded
            .refused
            .extend((0..objects.len()).filter(|at| objects[*at].is_none()).map(|at| (at, NO_KEY.to_owned())));
        decoded.refused.sort();
        decoded
    }

    /// The text of each record's key, or the reason why it has none.
    pub fn keys<'a>(&mut self, records: impl Iterator<Item = Record<'a>>) -> Result<Vec<Result<Vec<u8>, String>>> {
        if self.from_record {
            return Ok(records.map(|record| record.key.map(<[u8]>::to_vec).ok_or_else(|| NO_KEY.to_owned())).collect());
        }
        let Decoded { rows, refused } = self.columns(records);
        let writer = KeyWriter::new(self.names.iter().map(String::as_str).zip(rows.columns())).sql()?;
        let text = |row| {
            let mut key = Vec::new();
            writer.write(row, &mut key).map(|()| key)
        };
        let mut keys: Vec<_> = (0..rows.num_rows()).map(text).collect();
        refused.into_iter().for_each(|(row, reason)| keys[row] = Err(reason));
        Ok(keys)
    }
}

//! Finds the key that each record of a keyed table replaces or deletes.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::kernels::zip::zip;
use logmill_formats::{Column, Decoded, KeyDecoder, KeyWriter, ValueDecoder};
use logmill_types::Result;
use logmill_types::registry::Registry;

use super::{Reading, Record, TableKey};
use crate::error::SqlResult;

const NO_KEY: &str = "it has no key to say which row it replaces or deletes";

pub(crate) struct KeyReader {
    names: Vec<String>,
    /// Whether a record's key is already the text that Logmill would write for it.
    pub is_text: bool,
    /// The decoder for key columns in the value, or `None` if a row's key is always its record's key.
    values: Option<ValueDecoder>,
    keys: KeyDecoder,
}

impl KeyReader {
    pub fn new(key: &TableKey, reading: &Reading) -> Result<Self> {
        let (layout, conventions) = (&reading.layout, reading.conventions()?);
        // A source database's key is never NULL, so a change event without it is incomplete.
        let is_event = reading.has_change_events();
        let columns: Vec<_> =
            key.columns.iter().map(|it| Column { required: it.required || is_event, ..it.clone() }).collect();
        let names = reading.field_names.as_ref().filter(|_| !key.from_record);
        let of_values = || ValueDecoder::new(&layout.value, columns.clone(), conventions, names).with_deleted_rows();
        let is_text = key.from_record && layout.key.is_none();
        let values = (!key.from_record && layout.key_fields.is_empty()).then(of_values);
        let keys = KeyDecoder::new(layout, &columns, columns.clone(), conventions, names);
        Ok(Self { names: columns.iter().map(|column| column.name.clone()).collect(), is_text, values, keys })
    }

    /// Decodes the key's columns. A record that has no key is rejected.
    pub fn columns<'a>(&mut self, records: impl Iterator<Item = Record<'a>>, registry: &Registry) -> Result<Decoded> {
        let records: Vec<_> = records.collect();
        let of_values = self.values.as_mut().map(|values| values.decode(records.iter().map(|it| it.value), registry));
        // A delete has only its record key. It is decoded by type too, so that `007` deletes the row whose key is 7.
        let mut by_key: Vec<_> = records.iter().map(|record| record.value.is_none() || of_values.is_none()).collect();
        of_values.iter().flat_map(|decoded| &decoded.deletes).for_each(|row| by_key[*row] = true);
        let of_values = match of_values {
            Some(decoded) if !by_key.contains(&true) => return Ok(decoded),
            some => some,
        };

        let keys = records.iter().zip(&by_key).map(|(record, by_key)| record.key.filter(|_| *by_key));
        let mut decoded = self.keys.decode(keys, registry);
        let keyless = (0..records.len()).filter(|at| by_key[*at] && records[*at].key.is_none());
        decoded.refused.extend(keyless.map(|at| (at, NO_KEY.to_owned())));
        if let Some(Decoded { rows, refused, .. }) = of_values {
            let by_key = BooleanArray::from(by_key);
            let columns =
                decoded.rows.columns().iter().zip(rows.columns()).map(|(key, value)| zip(&by_key, key, value));
            decoded.rows = RecordBatch::try_new(rows.schema(), columns.collect::<Result<_, _>>().sql()?).sql()?;
            decoded.refused.extend(refused);
        }
        decoded.refused.sort();
        Ok(decoded)
    }

    /// The text of each record's key, or the reason why it has none.
    pub fn keys<'a>(
        &mut self,
        records: impl Iterator<Item = Record<'a>>,
        registry: &Registry,
    ) -> Result<Vec<Result<Vec<u8>, String>>> {
        if self.is_text {
            return Ok(records.map(|record| record.key.map(<[u8]>::to_vec).ok_or_else(|| NO_KEY.to_owned())).collect());
        }
        let Decoded { rows, refused, .. } = self.columns(records, registry)?;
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

//! What the catalog keeps of a table or a view: how to read its topic.

use std::sync::Arc;

use arrow::array::RecordBatch;
use logmill_formats::json::Decoder;
use logmill_formats::{Column, EpochUnit, KeyWriter, TimeOptions};
use logmill_proto::batch::RecordRef;
use logmill_proto::catalog::{Table, fold_case};
use logmill_proto::time::Millis;
use logmill_proto::{Error, ErrorKind, Offset, Result};
use serde::{Deserialize, Serialize};

use crate::error::{SqlResult, did_you_mean};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TableDef {
    pub columns: Vec<Column>,
    pub key: Option<TableKey>,
    pub event_time: Option<EventTime>,
    pub reading: Reading,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableKey {
    /// Under the names that the key's text has. A view's key may have columns that its rows do not.
    pub columns: Vec<Column>,
    /// For each of them, the column of the rows that holds the same value.
    pub selected_as: Vec<Option<String>>,
    /// A row's key is its record's key, as a job wrote it. Otherwise it is made from the row's own columns.
    pub from_record: bool,
    /// False for windows that are written once, which other jobs can read as if they had no key.
    pub rows_change: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EventTime {
    pub column: String,
    pub delay: Millis,
    pub idle_timeout: Option<Millis>,
    pub max_future: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reading {
    /// `None` is UTC.
    pub timezone: Option<String>,
    pub epoch_unit: Option<EpochUnit>,
}

impl Reading {
    pub fn decoder(&self, columns: Vec<Column>) -> Result<Decoder> {
        let zone = self.timezone.as_deref().unwrap_or("UTC");
        let zone = zone.parse().map_err(|_| {
            let known = did_you_mean(zone, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
            Error::invalid(format!("`{zone}` is not a time zone"))
                .with_help(known.unwrap_or_else(|| "use an IANA name, such as 'America/New_York'".to_owned()))
        })?;
        Ok(Decoder::new(columns, TimeOptions { zone, epoch_unit: self.epoch_unit }))
    }
}

/// The position of the column with this name, in any letter case.
pub(crate) fn find_column(columns: &[Column], name: &str) -> Result<usize> {
    columns.iter().position(|column| fold_case(&column.name) == fold_case(name)).ok_or_else(|| {
        let names = || columns.iter().map(|column| column.name.as_str());
        let all = || format!("the columns are: {}", names().collect::<Vec<_>>().join(", "));
        Error::invalid(format!("there is no column `{name}`"))
            .with_help(did_you_mean(name, names()).unwrap_or_else(all))
    })
}

/// The position of `column` in `columns`, where it is added if it is missing.
pub(crate) fn include_column(columns: &mut Vec<Column>, column: &Column) -> usize {
    columns.iter().position(|known| known.name == column.name).unwrap_or_else(|| {
        columns.push(column.clone());
        columns.len() - 1
    })
}

#[derive(Clone, Debug)]
pub(crate) struct BoundTable {
    pub entry: Arc<Table>,
    pub def: TableDef,
}

impl BoundTable {
    pub fn new(entry: Arc<Table>) -> Result<Self> {
        let def = serde_json::from_str(&entry.definition).map_err(|cause| {
            Error::new(ErrorKind::Storage, format!("the definition of `{}` cannot be read: {cause}", entry.name))
                .with_help("run the Logmill that created it, or a later one")
        })?;
        Ok(Self { entry, def })
    }

    /// Its key, if a later record can replace or delete an earlier one.
    pub fn changing_key(&self) -> Option<&TableKey> {
        self.def.key.as_ref().filter(|key| key.rows_change)
    }
}

impl TableDef {
    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("a definition has no maps")
    }
}

/// Orders the records of one key. Within a partition that is their order. Across partitions it is when they were stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RowVersion {
    pub stored_at: Millis,
    pub partition: u32,
    pub offset: Offset,
}

/// Finds the key that each record of a keyed table replaces or deletes.
pub(crate) struct KeyReader {
    /// `None` if the record's own key is the row's.
    from_columns: Option<(Vec<Column>, Decoder)>,
}

impl KeyReader {
    pub fn new(key: &TableKey, reading: &Reading) -> Result<Self> {
        let from_columns =
            (!key.from_record).then(|| Ok::<_, Error>((key.columns.clone(), reading.decoder(key.columns.clone())?)));
        Ok(Self { from_columns: from_columns.transpose()? })
    }

    /// One key for each record, or the reason why it has none.
    pub fn keys<'a>(
        &mut self,
        records: impl Iterator<Item = &'a RecordRef<'a>>,
    ) -> Result<Vec<Result<Vec<u8>, String>>> {
        let missing = || "it has no key to say which row it replaces or deletes".to_owned();
        let Some((columns, decoder)) = &mut self.from_columns else {
            return Ok(records.map(|record| record.key.map(<[u8]>::to_vec).ok_or_else(missing)).collect());
        };
        // A delete has only its record's key. That is read by type too, so that `007` deletes the row whose key is 7.
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let as_object = |record: &RecordRef<'a>| match record.value {
            Some(value) => Some(std::borrow::Cow::Borrowed(value)),
            None => record.key.map(|key| KeyWriter::as_object(&names, key).into()),
        };
        let objects: Vec<_> = records.map(as_object).collect();
        let decoded = decoder.decode(objects.iter().map(Option::as_deref));
        let mut keys = key_texts(&names, &decoded.rows)?;
        objects.iter().zip(&mut keys).filter(|(object, _)| object.is_none()).for_each(|(_, key)| *key = Err(missing()));
        decoded.refused.into_iter().for_each(|(row, reason)| keys[row] = Err(reason));
        Ok(keys)
    }
}

fn key_texts(names: &[&str], rows: &RecordBatch) -> Result<Vec<Result<Vec<u8>, String>>> {
    let writer = KeyWriter::new(names.iter().copied().zip(rows.columns())).sql()?;
    let text = |row| {
        let mut key = Vec::new();
        writer.write(row, &mut key).map(|()| key)
    };
    Ok((0..rows.num_rows()).map(text).collect())
}

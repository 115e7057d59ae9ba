//! Decodes a table's records for a sink: whole rows, with the key columns filled in even for a delete.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::kernels::zip::zip;
use logmill_connectors::{RowDecoder, RowOutcome, RowSchema, Rows};
use logmill_formats::{Column, ColumnType};
use logmill_runtime::InputRecord;
use logmill_types::Result;
use logmill_types::registry::Registry;

use super::{KeyReader, Record, RecordDecoder, TableDef, find_column};
use crate::error::SqlResult;
use crate::functions::strict_cast;

struct TableRows {
    shape: RowSchema,
    values: RecordDecoder,
    keys: Option<KeyReader>,
}

/// Returns a row decoder for `definition`, which is a table or view definition as the catalog stores it.
pub fn table_rows(definition: &str) -> Result<Box<dyn RowDecoder>> {
    let def = TableDef::decode("the sink's table", definition)?;
    let (mut columns, mut key) = (def.columns.clone(), Vec::new());
    for (column, selected_as) in def.key.iter().flat_map(|key| key.columns.iter().zip(&key.selected_as)) {
        key.push(selected_as.as_ref().map_or(Ok(columns.len()), |name| find_column(&columns, name))?);
        if selected_as.is_none() {
            let mut column = column.clone();
            while find_column(&columns, &column.name).is_ok() {
                column.name += "_key";
            }
            columns.push(column);
        }
    }
    let rows_change = def.key.as_ref().is_some_and(|key| key.rows_change);
    // An aggregate without GROUP BY has one row, and a destination needs a column to find it by.
    if rows_change && key.is_empty() {
        key.push(columns.len());
        columns.push(Column { required: true, ..Column::new("_row", ColumnType::Boolean) });
    }
    let event_time = def.event_time.as_ref().and_then(|time| find_column(&columns, &time.column).ok());
    let names_schemas = def.reading.layout.names_schemas();
    let has_change_events = def.reading.has_change_events();
    let keys_can_move = def.key.as_ref().is_some_and(|key| !key.from_record);
    let shape = RowSchema { event_time, names_schemas, has_change_events, keys_can_move, rows_change, columns, key };
    let keys = def.key.as_ref().filter(|key| !key.columns.is_empty());
    let keys = keys.map(|key| KeyReader::new(key, &def.reading)).transpose()?;
    Ok(Box::new(TableRows { shape, keys, values: RecordDecoder::new(&def.reading, def.columns)? }))
}

impl RowDecoder for TableRows {
    fn shape(&self) -> &RowSchema {
        &self.shape
    }

    fn decode(&mut self, records: &[InputRecord<'_>], partition: u32, registry: &Registry) -> Result<Rows> {
        let records = || records.iter().map(|input| Record::of(input, partition));
        let mut decoded = self.values.decode(records(), registry)?;
        let gone = if self.shape.key.is_empty() { RowOutcome::Skip } else { RowOutcome::Delete };
        let mut fates: Vec<_> =
            records().map(|it| if it.value.is_some() { RowOutcome::Write } else { gone.clone() }).collect();
        decoded.deletes.iter().for_each(|row| fates[*row] = gone.clone());
        let mut columns = decoded.rows.columns().to_vec();
        if let Some(reader) = &mut self.keys {
            let keys = reader.columns(records(), registry)?;
            let is_delete = BooleanArray::from_iter(fates.iter().map(|fate| Some(*fate == RowOutcome::Delete)));
            for (at, key) in self.shape.key.iter().zip(keys.rows.columns()) {
                match columns.get_mut(*at) {
                    Some(own) => *own = zip(&is_delete, &strict_cast(key, own.data_type())?, own).sql()?,
                    None => columns.push(key.clone()),
                }
            }
            decoded.refused.extend(keys.refused);
        }
        columns.resize(self.shape.columns.len(), Arc::new(BooleanArray::from(vec![true; fates.len()])));
        decoded.refused.into_iter().rev().for_each(|(row, reason)| fates[row] = RowOutcome::Refused(reason));
        Ok(Rows { columns, fates })
    }
}

//! Decodes records into a table's columns: value fields, key fields, metadata and computed columns.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, Int64Array, StringArray, UInt32Array, new_null_array};
use arrow::compute::take;
use logmill_formats::{Column, ColumnType, Decoded, KeyDecoder, ValueDecoder};
use logmill_runtime::InputRecord;
use logmill_types::batch::StoredBatch;
use logmill_types::registry::Registry;
use logmill_types::time::Millis;
use logmill_types::{Offset, Result};

use super::{Derivation, Metadata, Reading, RowVersion, include_column};
use crate::error::SqlResult;
use crate::expr::Calc;
use crate::functions::{StepClock, batch_of, strict_cast, too_much_text};

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub timestamp: Millis,
    pub version: RowVersion,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn of(InputRecord { record, stored_at }: &InputRecord<'a>, partition: u32) -> Self {
        let version = RowVersion { stored_at: *stored_at, partition, offset: record.offset };
        Self { key: record.key, value: record.value, timestamp: record.timestamp, version }
    }

    /// Returns the records of plain batches that lie within `offsets`.
    pub fn all_in(batches: &'a [StoredBatch], partition: u32, offsets: &Range<Offset>) -> Result<Vec<Self>> {
        let mut records = Vec::new();
        for stored in batches {
            for record in stored.batch.records() {
                let record = Self::of(&InputRecord { record: record?, stored_at: stored.stored_at }, partition);
                records.extend(offsets.contains(&record.version.offset).then_some(record));
            }
        }
        Ok(records)
    }
}

enum Origin {
    Field(usize),
    KeyField(usize),
    Metadata(Metadata),
    Computed(Box<Calc>, Vec<(Column, Origin)>),
}

pub(crate) struct RecordDecoder {
    values: ValueDecoder,
    /// The key decoder, which is present only if some column is a field of the key.
    keys: Option<KeyDecoder>,
    columns: Vec<Column>,
    /// Where each column comes from, or `None` if every column is a field of the value.
    origins: Option<Vec<Origin>>,
}

/// The fields that are wanted of a record's value, and of its key.
#[derive(Default)]
struct Fields(Vec<Column>, Vec<Column>);

impl Origin {
    fn of(column: &Column, reading: &Reading, fields: &mut Fields) -> Result<Self> {
        Ok(match reading.derivation(column) {
            None if reading.layout.is_only_in_key(column) => Self::KeyField(include_column(&mut fields.1, column)),
            None => Self::Field(include_column(&mut fields.0, column)),
            Some(Derivation::Metadata(metadata)) => Self::Metadata(*metadata),
            Some(Derivation::Computed { expr, over }) => {
                let part = |part: &Column| Ok((part.clone(), Self::of(part, reading, fields)?));
                let parts = over.iter().map(part).collect::<Result<_>>()?;
                let calc = Calc::new(over, &[], std::slice::from_ref(expr), &StepClock::default())?;
                Self::Computed(Box::new(calc), parts)
            }
        })
    }

    fn values<'r>(
        &self,
        column: &Column,
        records: &[Record<'r>],
        keys: &[ArrayRef],
        decoded: &mut Decoded,
    ) -> Result<ArrayRef> {
        let values: ArrayRef = match self {
            Self::Field(at) => return Ok(decoded.rows.column(*at).clone()),
            Self::KeyField(at) => keys[*at].clone(),
            Self::Metadata(Metadata::Key) if column.kind == ColumnType::Bytes => {
                Arc::new(records.iter().map(|record| record.key).collect::<BinaryArray>())
            }
            Self::Metadata(Metadata::Value) => {
                Arc::new(records.iter().map(|record| record.value).collect::<BinaryArray>())
            }
            Self::Metadata(Metadata::Key) => {
                let text = |(row, record): (usize, &Record<'r>)| {
                    let refusal = || (row, format!("its key is not UTF-8: declare `{}` as BYTES", column.name));
                    str::from_utf8(record.key?)
                        .inspect_err(|_| decoded.refused.extend(record.value.map(|_| refusal())))
                        .ok()
                };
                Arc::new(records.iter().enumerate().map(text).collect::<StringArray>())
            }
            Self::Metadata(metadata) => {
                let numbers = records.iter().map(|Record { value, timestamp, version, .. }| {
                    value.map(|_| match metadata {
                        Metadata::Timestamp => *timestamp,
                        Metadata::StoredAt => logmill_types::stamps::time_of(version.stored_at),
                        Metadata::Partition => version.partition.into(),
                        _ => version.offset as i64,
                    })
                });
                strict_cast(&numbers.collect::<Int64Array>(), &metadata.kind().arrow())?
            }
            Self::Computed(calc, parts) => {
                for (row, name) in &decoded.events.unchanged {
                    let reason = || format!("the source has left `{name}` out: compute `{}` in a view", column.name);
                    decoded.refused.extend(parts.iter().any(|(part, _)| part.name == *name).then(|| (*row, reason())));
                }
                let parts = parts
                    .iter()
                    .map(|(part, origin)| origin.values(part, records, keys, decoded))
                    .collect::<Result<_>>()?;
                compute(calc, column, parts, records, &mut decoded.refused)?
            }
        };
        let is_missing = |row: &usize| column.required && records[*row].value.is_some() && values.is_null(*row);
        decoded.refused.extend(
            (0..records.len()).filter(is_missing).map(|row| (row, format!("`{}` is missing or null", column.name))),
        );
        strict_cast(&values, &column.kind.arrow())
    }
}

fn compute(
    calc: &Calc,
    column: &Column,
    parts: Vec<ArrayRef>,
    records: &[Record<'_>],
    refused: &mut Vec<(usize, String)>,
) -> Result<ArrayRef> {
    let Some(calculated) = calc.run(parts.clone(), records.len())? else {
        // The batch makes too much text. Compute each row alone, so that no record is rejected because of others.
        let mut alone = |row: usize| {
            let (parts, mut own) = (parts.iter().map(|part| part.slice(row, 1)).collect(), Vec::new());
            let record = &records[row..=row];
            let value = if records.len() == 1 { None } else { Some(compute(calc, column, parts, record, &mut own)?) };
            refused.extend(
                own.pop().map(|(_, reason)| reason).or(value.is_none().then(too_much_text)).map(|reason| (row, reason)),
            );
            Ok(value.unwrap_or_else(|| new_null_array(&column.kind.arrow(), 1)))
        };
        let values = (0..records.len()).map(&mut alone).collect::<Result<Vec<_>>>()?;
        return arrow::compute::concat(&values.iter().map(|value| &**value).collect::<Vec<_>>()).sql();
    };
    let failed = calculated.failed.into_iter().filter(|(row, _)| records[*row].value.is_some());
    refused.extend(failed.map(|(row, reason)| (row, format!("`{}`: {reason}", column.name))));
    let Some(values) = calculated.values.first() else {
        return Ok(new_null_array(&column.kind.arrow(), records.len()));
    };
    let place =
        |row: usize| Some(calculated.kept.binary_search(&row).ok().filter(|_| records[row].value.is_some())? as u32);
    let places: UInt32Array = (0..records.len()).map(place).collect();
    strict_cast(&take(values, &places, None).sql()?, &column.kind.arrow())
}

impl RecordDecoder {
    pub fn new(reading: &Reading, columns: Vec<Column>) -> Result<Self> {
        let (mut fields, layout, conventions) = (Fields::default(), &reading.layout, reading.conventions()?);
        let origins = columns.iter().map(|column| Origin::of(column, reading, &mut fields)).collect::<Result<_>>()?;
        let (Fields(of_value, of_key), names) = (fields, reading.field_names.as_ref());
        let origins = (of_value != columns).then_some(origins);
        let values = ValueDecoder::new(&layout.value, of_value, conventions, names);
        let values = if reading.follows_events { values.with_event_notes() } else { values };
        let keys =
            (!of_key.is_empty()).then(|| KeyDecoder::new(layout, &layout.key_fields, of_key, conventions, names));
        Ok(Self { origins, values, keys, columns })
    }

    pub fn fields_found(&self) -> Vec<(&Column, bool)> {
        self.values.fields_found()
    }

    pub fn decode<'a>(
        &mut self,
        records: impl ExactSizeIterator<Item = Record<'a>> + Clone,
        registry: &Registry,
    ) -> Result<Decoded> {
        let mut decoded = self.values.decode(records.clone().map(|record| record.value), registry);
        let Some(origins) = &self.origins else { return Ok(decoded) };
        let mut records: Vec<_> = records.collect();
        decoded.deletes.iter().for_each(|row| records[*row].value = None);
        let mut keys = Vec::new();
        if let Some(decoder) = &mut self.keys {
            let of_rows = decoder.decode(records.iter().map(|record| record.value.and(record.key)), registry);
            keys = of_rows.rows.columns().to_vec();
            decoded.refused.extend(of_rows.refused);
        }
        let pairs = origins.iter().zip(&self.columns);
        let arrays = pairs.map(|(origin, column)| origin.values(column, &records, &keys, &mut decoded));
        let arrays = arrays.collect::<Result<_>>()?;
        decoded.rows = batch_of(Column::schema(&self.columns), arrays, records.len())?;
        decoded.refused.sort_by_key(|(row, _)| *row);
        decoded.refused.dedup_by_key(|(row, _)| *row);
        Ok(decoded)
    }
}

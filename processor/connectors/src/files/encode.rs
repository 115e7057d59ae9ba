//! Groups rows into folders by their time, and encodes each folder's rows as one file.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit, TimestampMillisecondType};
use arrow::error::ArrowError;
use chrono::DateTime;
use logmill_formats::json::{ColumnWriter, RowWriter};
use logmill_formats::{Column, ColumnType};
use logmill_text::csv::write_field;
use logmill_types::Result;
use logmill_types::time::Millis;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::rows::{RowBatch, RowOutcome, RowSchema, unwritable};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Format {
    Json,
    Csv,
    Parquet,
}

impl Format {
    pub fn extension(self) -> &'static str {
        ["json", "csv", "parquet"][self as usize]
    }
}

pub(super) fn has_time(kind: &ColumnType) -> bool {
    matches!(kind, ColumnType::Timestamp { .. } | ColumnType::Date)
}

/// Formats `time`, in UTC, as a folder name.
pub(super) fn folder(pattern: &str, time: Millis) -> Option<String> {
    let mut name = String::new();
    write!(name, "{}", DateTime::from_timestamp_millis(time)?.format(pattern)).ok().map(|()| name)
}

/// The rows of one file: text for JSON and CSV, or columns for Parquet.
#[derive(Default)]
pub(super) struct Contents {
    text: Vec<u8>,
    pieces: Vec<Vec<ArrayRef>>,
}

/// The contents of the files being built, by folder.
#[derive(Default)]
pub(super) struct Sorter(pub BTreeMap<String, Contents>);

fn write_csv(columns: &[ColumnWriter], row: usize, out: &mut Vec<u8>) -> Result<(), String> {
    let mut text = Vec::new();
    for (at, column) in columns.iter().enumerate() {
        out.extend((at > 0).then_some(b','));
        if !column.is_null(row) {
            text.clear();
            column.write_text(row, &mut text).map_err(|cause| format!("a value {}", cause.0))?;
            write_field(out, &text, b',');
        } else if columns.len() == 1 {
            // CSV readers skip blank lines, so a lone NULL is written as a quoted empty field.
            out.extend_from_slice(b"\"\"");
        }
    }
    Ok(())
}

impl Sorter {
    /// Adds a batch's rows to their folders' files. A row that the format cannot represent is marked as refused.
    pub fn take(&mut self, row_batch: &mut RowBatch, shape: &RowSchema, settings: &Settings) -> Result<()> {
        let (names, columns) = (shape.change_columns(), row_batch.as_changes(shape));
        let json = RowWriter::new(names.iter().map(|column| column.name.as_str()).zip(&columns)).map_err(unwritable)?;
        let csv = columns.iter().map(ColumnWriter::new).collect::<Result<Vec<_>, _>>().map_err(unwritable)?;
        for (folder, rows) in by_folder(row_batch, settings)? {
            let contents = self.0.entry(folder).or_default();
            if let Format::Parquet = settings.format {
                let rows = UInt32Array::from_iter_values(rows.into_iter().map(|row| row as u32));
                let piece = columns.iter().map(|column| take(column, &rows, None)).collect::<Result<_, _>>();
                contents.pieces.push(piece.map_err(unwritable)?);
                continue;
            }
            for row in rows {
                let (before, text) = (contents.text.len(), &mut contents.text);
                match if let Format::Csv = settings.format { write_csv(&csv, row, text) } else { json.write(row, text) }
                {
                    Ok(()) => text.push(b'\n'),
                    Err(reason) => {
                        text.truncate(before);
                        row_batch.rows.fates[row] = RowOutcome::Refused(reason);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Groups row indexes by folder. A row whose time is NULL uses its record's timestamp.
fn by_folder(row_batch: &RowBatch, settings: &Settings) -> Result<BTreeMap<String, Vec<usize>>> {
    let (records, mut folders) = (row_batch.range.records()?, BTreeMap::<_, Vec<_>>::new());
    let in_millis = |at: usize| cast(&row_batch.rows.columns[at], &DataType::Timestamp(TimeUnit::Millisecond, None));
    let times = settings.time_column.map(in_millis).transpose().map_err(unwritable)?;
    let mut last = (None, String::new());
    for row in row_batch.live() {
        let own = times.as_ref().filter(|times| times.is_valid(row));
        let time =
            own.map_or(records[row].record.timestamp, |it| it.as_primitive::<TimestampMillisecondType>().value(row));
        if !settings.folders.is_empty() && last.0.replace(time.div_euclid(1000)) != Some(time.div_euclid(1000)) {
            let second = time - time.rem_euclid(1000);
            last.1 = folder(&settings.folders, second).unwrap_or_else(|| "undated".to_owned());
        }
        match folders.get_mut(&last.1) {
            Some(rows) => rows.push(row),
            None => drop(folders.insert(last.1.clone(), vec![row])),
        }
    }
    Ok(folders)
}

impl Contents {
    pub fn finish(self, format: Format, columns: &[Column]) -> Result<Vec<u8>> {
        match format {
            Format::Json => Ok(self.text),
            Format::Csv => {
                let mut header = Vec::new();
                for (at, column) in columns.iter().enumerate() {
                    header.extend((at > 0).then_some(b','));
                    write_field(&mut header, column.name.as_bytes(), b',');
                }
                Ok([&header[..], b"\n", &self.text].concat())
            }
            Format::Parquet => parquet(self.pieces, columns).map_err(unwritable),
        }
    }
}

fn as_text(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let writer = ColumnWriter::new(array)?;
    let text = |row| {
        let mut text = Vec::new();
        writer.write_text(row, &mut text).map_err(|cause| ArrowError::CastError(format!("a value {}", cause.0)))?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    };
    let values = (0..array.len()).map(|row| (!writer.is_null(row)).then(|| text(row)).transpose());
    Ok(Arc::new(values.collect::<Result<StringArray, ArrowError>>()?))
}

/// Marks timestamps as UTC. They are instants, and Parquet only treats a timestamp with a zone as one.
fn in_utc(data_type: &DataType) -> DataType {
    let field = |field: &FieldRef| Arc::new(Field::clone(field).with_data_type(in_utc(field.data_type())));
    match data_type {
        DataType::Timestamp(unit, None) => DataType::Timestamp(*unit, Some("UTC".into())),
        DataType::List(item) => DataType::List(field(item)),
        DataType::Map(entry, is_sorted) => DataType::Map(field(entry), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        other => other.clone(),
    }
}

fn parquet(pieces: Vec<Vec<ArrayRef>>, columns: &[Column]) -> parquet::errors::Result<Vec<u8>> {
    // Intervals are written as text, because Parquet's interval type has no sign and no sub-millisecond precision.
    let is_text = |column: &Column| column.kind.contains(|kind| *kind == ColumnType::Interval);
    let stored = |column: &Column| if is_text(column) { DataType::Utf8 } else { in_utc(&column.kind.arrow()) };
    let schema =
        Arc::new(Schema::new(columns.iter().map(|it| Field::new(&it.name, stored(it), true)).collect::<Vec<_>>()));
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties))?;
    for piece in pieces {
        let convert = |(array, column)| if is_text(column) { as_text(array) } else { cast(array, &stored(column)) };
        let arrays = piece.iter().zip(columns).map(convert);
        writer.write(&RecordBatch::try_new(schema.clone(), arrays.collect::<Result<_, _>>()?)?)?;
    }
    writer.into_inner()
}

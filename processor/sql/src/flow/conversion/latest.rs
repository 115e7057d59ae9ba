//! Converts the state and the messages of a one-stage plan that followed the latest row of each key.
//!
//! A state key was the operator's id, the key's hash and the key's text. The next id listed the deleted keys.

use bytes::Bytes;
use logmill_formats::json::Decoder;
use logmill_formats::{Column, Conventions};
use logmill_runtime::State;
use logmill_runtime::store::{Store, TimerQueue};
use logmill_types::Result;
use logmill_types::registry::Registry;
use serde::Deserialize;

use crate::cell::columns::CellWriter;
use crate::cell::{self, NULL};
use crate::error::decode_own;
use crate::flow::operators::latest::ROW;
use crate::flow::rows::Rows;
use crate::flow::space::{self, Space};
use crate::plan::Plan;
use crate::strings::Strings;
use crate::table::{KeyReader, Reading, Record, RowVersion, TableKey};

pub(super) const HASH_AT: usize = 4;
pub(super) const DELETION_HASH_AT: usize = 12;

#[derive(Deserialize)]
struct Known {
    version: RowVersion,
    has_row: bool,
}

/// An empty row is a delete, and any other is the output's JSON.
#[derive(Deserialize)]
struct Message {
    keys: Strings,
    versions: Vec<RowVersion>,
    rows: Strings,
}

/// Returns the cells of each key, or `None` for a text that no record's key can have any more.
fn key_cells<'a>(columns: &[Column], texts: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Option<Vec<u8>>>> {
    let key = TableKey { columns: columns.to_vec(), selected_as: Vec::new(), from_record: true, rows_change: true };
    let version = RowVersion { stored_at: 0, partition: 0, offset: 0 };
    let records = texts.map(|text| Record { key: Some(text), value: None, timestamp: 0, version });
    let decoded = KeyReader::new(&key, &Reading::default())?.columns(records, &Registry::default())?;
    let writers = CellWriter::all(decoded.rows.columns(), columns)?;
    let mut keys = vec![Some(Vec::new()); decoded.rows.num_rows()];
    decoded.refused.iter().for_each(|(row, _)| keys[*row] = None);
    for (row, cells) in keys.iter_mut().enumerate() {
        cells.iter_mut().for_each(|cells| writers.iter().for_each(|writer| writer.write(row, cells)));
    }
    Ok(keys)
}

fn put_version(out: &mut Vec<u8>, RowVersion { stored_at, partition, offset }: RowVersion) {
    [0, stored_at.into(), partition.into(), i128::from(offset)].into_iter().for_each(|part| cell::put_int(out, part));
}

pub(super) fn entries(plan: &Plan, node: usize, entries: &[(Bytes, Bytes)], state: &mut State) -> Result<()> {
    let (columns, mut store) =
        (plan.text_key.as_deref().unwrap_or_default(), Store::open(space::layout(plan, node), state)?);
    let mut deletions = TimerQueue::open(&Space::Deletions.prefix(plan.name(node)), state)?;
    let keys = key_cells(columns, entries.iter().map(|(key, _)| &key[HASH_AT + size_of::<u32>()..]))?;
    for (key, (_, stored)) in keys.iter().zip(entries) {
        let (Some(key), Known { version, has_row }, mut change) = (key, decode_own(stored)?, Vec::new()) else {
            continue;
        };
        put_version(&mut change, version);
        match has_row {
            true => change.extend_from_slice(NULL),
            false => deletions.set(version.stored_at, key, state)?,
        }
        store.group_of(key, state)?.put(ROW, &change)?;
    }
    [store, deletions.store].into_iter().for_each(|mut store| _ = store.save(None, state));
    Ok(())
}

pub(super) fn message(plan: &Plan, _: usize, message: &[u8]) -> Result<Rows> {
    let (Message { keys, versions, rows }, mut out) = (decode_own(message)?, Rows::default());
    let objects: Vec<_> = rows.iter().map(|row| Some(row).filter(|row| !row.is_empty())).collect();
    let decoded = Decoder::new(plan.columns().to_vec(), Conventions::default()).decode(objects.iter().copied());
    if let Some((_, reason)) = decoded.refused.first() {
        return Err(logmill_types::Error::internal(format!("a row from another task cannot be read: {reason}")));
    }
    let values = CellWriter::all(decoded.rows.columns(), plan.columns())?;
    let keys = key_cells(plan.text_key.as_deref().unwrap_or_default(), keys.iter())?;
    for (row, (key, version)) in keys.iter().zip(versions).enumerate() {
        let Some(key) = key else { continue };
        out.push_with(1, |out| {
            out.extend_from_slice(key);
            put_version(out, version);
            values.iter().filter(|_| objects[row].is_some()).for_each(|value| value.write(row, out));
        });
    }
    Ok(out)
}

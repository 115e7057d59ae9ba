//! Filters and projects a table whose rows change. Each output row follows the input row that has its key.

use std::collections::BTreeMap;

use bytes::Bytes;
use logmill_formats::Column;
use logmill_proto::partitioner::key_hash;
use logmill_proto::time::Millis;
use logmill_proto::{Result, ShardId, codec};
use logmill_runtime::{Effects, Gate, Stop, Timers};
use serde::{Deserialize, Serialize};

use super::source::SourceRows;
use super::strings::Strings;
use super::{Operator, decode_own};
use crate::plan::JobPlan;
use crate::table::{KeyReader, Record, RowVersion, TableKey};

pub(super) struct Latest {
    id: u32,
    columns: Vec<Column>,
    keys: KeyReader,
    /// A key's records all take one path, so nothing older can follow its delete, and the key can be forgotten.
    in_order: bool,
    outgoing: BTreeMap<ShardId, Changes>,
}

/// Changes for another task, in columns. An empty row is a delete.
#[derive(Default, Serialize, Deserialize)]
struct Changes {
    keys: Strings,
    versions: Vec<RowVersion>,
    rows: Strings,
}

/// The state of one key.
#[derive(Serialize, Deserialize)]
struct Known {
    version: RowVersion,
    has_row: bool,
}

/// The hash in a state key, which follows the operator's id.
pub(super) fn place(state_key: &[u8]) -> Option<u32> {
    state_key.get(4..)?.first_chunk().copied().map(u32::from_be_bytes)
}

impl Latest {
    pub fn new(plan: &JobPlan, id: u32, key: &TableKey) -> Result<Self> {
        let keys = KeyReader::new(key, &plan.source.reading)?;
        Ok(Self { id, columns: plan.columns.clone(), keys, in_order: key.from_record, outgoing: BTreeMap::new() })
    }

    fn apply(&self, key: &[u8], version: RowVersion, row: &[u8], effects: &mut Effects) -> Result<(), Stop> {
        let hash = key_hash(key);
        let state_key = Bytes::from([&self.id.to_be_bytes(), &hash.to_be_bytes(), key].concat());
        let stored = effects.state.get(&state_key)?;
        let known = stored.as_deref().map(decode_own::<Known>).transpose()?;
        if known.as_ref().is_some_and(|known| known.version > version) {
            return Ok(());
        }
        let (has_row, old_size) = (!row.is_empty(), stored.map(|stored| stored.len()));
        if has_row || known.is_some_and(|known| known.has_row) {
            effects.replace(effects.lane(hash), Some(key), has_row.then_some(row))?;
        }
        if has_row || !self.in_order {
            effects.state.put(state_key, codec::encode(&Known { version, has_row }).into(), old_size);
        } else if let Some(old_size) = old_size {
            effects.state.delete(state_key, old_size);
        }
        Ok(())
    }
}

impl Operator for Latest {
    fn process(&mut self, mut rows: SourceRows<'_>, gate: &mut Gate<'_>, effects: &mut Effects) -> Result<(), Stop> {
        let (records, values, origins) = (rows.records, rows.values.clone(), rows.origins.clone());
        let objects = Strings::of_rows(&self.columns, &values, |row, reason| rows.reject(origins[row], reason))?;
        let keys =
            self.keys.keys(records.iter().map(|input| Record::of(input, gate.partition())), effects.registry())?;
        let keys = keys.into_iter().enumerate().map(|(at, key)| key.map_err(|reason| rows.reject(at, reason)).ok());
        let keys: Vec<_> = keys.collect();

        let admitted = rows.admit(gate, effects);
        // Which of a view's passing rows are ever written depends on batching, so none may outlive one that fails.
        let counts = |at: usize| admitted[at] || self.in_order && gate.has_passed(&records[at]);
        for (at, key) in keys.iter().enumerate().filter(|(at, _)| counts(*at)) {
            let (Some(key), input) = (key, &records[at]) else { continue };
            // A row that the filters drop deletes the one that it replaces.
            let row = origins.binary_search(&at).ok().filter(|_| admitted[at]).map_or(&[][..], |row| objects.get(row));
            let version = Record::of(input, gate.partition()).version;
            match effects.remote_owner(key_hash(key)) {
                None => self.apply(key, version, row, effects)?,
                Some(owner) => {
                    let changes = self.outgoing.entry(owner).or_default();
                    changes.keys.push(key);
                    changes.versions.push(version);
                    changes.rows.push(row);
                }
            }
        }
        Ok(())
    }

    fn receive(&mut self, message: &[u8], effects: &mut Effects) -> Result<(), Stop> {
        let Changes { keys, versions, rows } = decode_own(message)?;
        for ((key, version), row) in keys.iter().zip(versions).zip(rows.iter()) {
            self.apply(key, version, row, effects)?;
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        let size = |held: &Changes| held.keys.size() + held.rows.size() + size_of_val(&held.versions[..]);
        self.outgoing.values().map(size).sum()
    }

    fn close_step(&mut self, _: Millis, effects: &mut Effects) -> Result<Timers, Stop> {
        for (owner, changes) in std::mem::take(&mut self.outgoing) {
            effects.send(owner, codec::encode(&changes).into());
        }
        Ok(Timers::default())
    }
}

//! Filters and projects a table whose rows change. Each output row follows the input row that has its key.

use std::collections::BTreeMap;

use bytes::Bytes;
use logmill_engine::Stop;
use logmill_formats::Column;
use logmill_runtime::{LatenessFilter, StepBuilder, Timers};
use logmill_types::partitioner::key_hash;
use logmill_types::time::Millis;
use logmill_types::{Result, ShardId, codec};
use serde::{Deserialize, Serialize};

use super::Operator;
use super::source::SourceRows;
use super::strings::Strings;
use crate::error::decode_own;
use crate::plan::JobPlan;
use crate::table::{KeyReader, Record, RowVersion, TableKey};

/// The id in the state keys that list the deletions. The time follows it, then the hash, the record's place and the key.
const DELETIONS: [u8; 4] = 3u32.to_be_bytes();
const DELETION_HASH_AT: usize = 12;
const DELETION_KEY_AT: usize = 28;
const DELETIONS_PER_SCAN: usize = 256;

pub(super) struct Latest {
    id: u32,
    columns: Vec<Column>,
    keys: KeyReader,
    /// A key's records all take one path, so nothing older can follow its delete, and the key can be forgotten.
    in_order: bool,
    outgoing: BTreeMap<ShardId, Changes>,
    /// When the first of the listed deletions was stored.
    oldest_deletion: Option<Millis>,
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

/// The hash in a state key.
pub(super) fn place(state_key: &[u8]) -> Option<u32> {
    let at = if state_key.starts_with(&DELETIONS) { DELETION_HASH_AT } else { DELETIONS.len() };
    state_key.get(at..)?.first_chunk().copied().map(u32::from_be_bytes)
}

fn deletions_from(time: Millis) -> Vec<u8> {
    [&DELETIONS[..], &time.to_be_bytes()].concat()
}

impl Latest {
    pub fn new(plan: &JobPlan, id: u32, key: &TableKey) -> Result<Self> {
        let keys = KeyReader::new(key, &plan.source.reading)?;
        let (columns, outgoing) = (plan.columns.clone(), BTreeMap::new());
        Ok(Self { id, columns, keys, in_order: key.from_record, outgoing, oldest_deletion: None })
    }

    fn state_key(&self, hash: u32, key: &[u8]) -> Bytes {
        [&self.id.to_be_bytes(), &hash.to_be_bytes(), key].concat().into()
    }

    fn find_oldest_deletion(&mut self, from: Millis, step: &StepBuilder) -> Result<()> {
        let first = step.state.scan(&deletions_from(from), &deletions_from(Millis::MAX), 1)?.pop();
        self.oldest_deletion =
            first.and_then(|(key, _)| key[DELETIONS.len()..].first_chunk().copied()).map(Millis::from_be_bytes);
        Ok(())
    }

    /// Forgets the deleted keys for which no older record can still come, while the step has room.
    fn forget_deleted(&mut self, step: &mut StepBuilder) -> Result<()> {
        let before = step.processed_before();
        while let Some(oldest) = self.oldest_deletion.filter(|oldest| *oldest < before && !step.is_full(0)) {
            for (entry, _) in step.state.scan(&deletions_from(oldest), &deletions_from(before), DELETIONS_PER_SCAN)? {
                let state_key = self.state_key(place(&entry).unwrap_or_default(), &entry[DELETION_KEY_AT..]);
                if let Some(stored) = step.state.get(&state_key)?
                    && let Known { version, has_row: false } = decode_own(&stored)?
                    && version.stored_at < before
                {
                    step.state.delete(state_key, stored.len());
                }
                step.state.delete(entry, 0);
            }
            self.find_oldest_deletion(oldest, step)?;
        }
        Ok(())
    }

    fn apply(&mut self, key: &[u8], version: RowVersion, row: &[u8], step: &mut StepBuilder) -> Result<(), Stop> {
        let hash = key_hash(key);
        let state_key = self.state_key(hash, key);
        let stored = step.state.get(&state_key)?;
        let known = stored.as_deref().map(decode_own::<Known>).transpose()?;
        if known.as_ref().is_some_and(|known| known.version > version) {
            return Ok(());
        }
        let (has_row, old_size) = (!row.is_empty(), stored.map(|stored| stored.len()));
        if has_row || known.is_some_and(|known| known.has_row) {
            step.replace(step.key_group(hash), Some(key), has_row.then_some(row))?;
        }
        if !has_row && !self.in_order {
            let RowVersion { stored_at, partition, offset } = version;
            let entry = [
                &deletions_from(stored_at)[..],
                &hash.to_be_bytes(),
                &partition.to_be_bytes(),
                &offset.to_be_bytes(),
                key,
            ];
            step.state.put(entry.concat().into(), Bytes::new(), None);
            self.oldest_deletion = Some(self.oldest_deletion.map_or(stored_at, |oldest| oldest.min(stored_at)));
        }
        if has_row || !self.in_order {
            step.state.put(state_key, codec::encode(&Known { version, has_row }).into(), old_size);
        } else if let Some(old_size) = old_size {
            step.state.delete(state_key, old_size);
        }
        Ok(())
    }
}

impl Operator for Latest {
    fn open(&mut self, step: &mut StepBuilder) -> Result<(), Stop> {
        Ok(self.find_oldest_deletion(0, step)?)
    }

    fn process(
        &mut self,
        mut rows: SourceRows<'_>,
        lateness: &mut LatenessFilter<'_>,
        step: &mut StepBuilder,
    ) -> Result<(), Stop> {
        let (records, values, origins) = (rows.records, rows.values.clone(), rows.origins.clone());
        let objects = Strings::of_rows(&self.columns, &values, |row, reason| rows.reject(origins[row], reason))?;
        let keys =
            self.keys.keys(records.iter().map(|input| Record::of(input, lateness.partition())), step.registry())?;
        let keys = keys.into_iter().enumerate().map(|(at, key)| key.map_err(|reason| rows.reject(at, reason)).ok());
        let keys: Vec<_> = keys.collect();

        let admitted = rows.admit(lateness, step);
        // Which of a view's passing rows are ever written depends on batching, so none may outlive one that fails.
        let in_order = self.in_order;
        let counts = |at: usize| admitted[at] || in_order && lateness.has_passed(&records[at]);
        for (at, key) in keys.iter().enumerate().filter(|(at, _)| counts(*at)) {
            let (Some(key), input) = (key, &records[at]) else { continue };
            // A row that the filters drop deletes the one that it replaces.
            let row = origins.binary_search(&at).ok().filter(|_| admitted[at]).map_or(&[][..], |row| objects.get(row));
            let version = Record::of(input, lateness.partition()).version;
            match step.remote_owner(key_hash(key)) {
                None => self.apply(key, version, row, step)?,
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

    fn receive(&mut self, message: &[u8], step: &mut StepBuilder) -> Result<(), Stop> {
        let Changes { keys, versions, rows } = decode_own(message)?;
        for ((key, version), row) in keys.iter().zip(versions).zip(rows.iter()) {
            self.apply(key, version, row, step)?;
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        let size = |held: &Changes| held.keys.size() + held.rows.size() + size_of_val(&held.versions[..]);
        self.outgoing.values().map(size).sum()
    }

    fn close_step(&mut self, _: Millis, step: &mut StepBuilder) -> Result<Timers, Stop> {
        for (owner, changes) in std::mem::take(&mut self.outgoing) {
            step.send(owner, codec::encode(&changes).into());
        }
        self.forget_deleted(step)?;
        let wake_at = self.oldest_deletion.filter(|oldest| *oldest < step.processed_before()).map(|_| step.now());
        Ok(Timers { oldest_deletion: self.oldest_deletion, wake_at, ..Timers::default() })
    }
}

//! Describes how a view partitions its keys, in a form that needs only the key's bytes.
//!
//! A reader sees a key's changes in order only if they stay in one partition. So a job that takes over a view keeps
//! this partitioning, even if its own plan would partition differently.

use std::sync::Arc;

use logmill_engine::migration::Router;
use logmill_types::Result;
use logmill_types::partitioner::key_hash;
use logmill_types::registry::Registry;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::error::unreadable;
use crate::flow::{hash_as_cells, hash_as_text};
use crate::plan::Plan;
use crate::table::{KeyReader, Reading, Record, RowVersion, TableDef, TableKey};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spread {
    key: TableKey,
    reading: Reading,
    /// The positions of the key columns that are hashed.
    parts: Vec<usize>,
    /// Whether the key is hashed as cells. Otherwise its text is, as in [`Plan::text_key`].
    as_cells: bool,
}

impl Spread {
    /// `None` if the view has no key.
    pub fn of(plan: &Plan, view: &TableDef) -> Option<Self> {
        let key = view.key.clone()?;
        let parts = plan.write()?.spread.clone().unwrap_or_else(|| (0..key.columns.len()).collect());
        let as_cells = plan.text_key.is_none();
        Some(Self { key, reading: view.reading.clone(), parts, as_cells })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (&self.key.columns, &self.parts, self.as_cells) == (&other.key.columns, &other.parts, other.as_cells)
    }

    /// Whether records of the two views can have the same key.
    pub fn shares_keys(&self, other: &Self) -> bool {
        let [own, theirs] =
            [self, other].map(|it| it.key.columns.iter().map(|column| &column.name).collect::<Vec<_>>());
        own == theirs || own.len() == 1 && theirs.len() == 1
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("a spread has no maps")
    }

    pub fn decode(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|cause| unreadable("the view's routing", cause))
    }

    pub fn router(self) -> Result<Arc<dyn Router>> {
        Ok(Arc::new(KeyRouter { keys: Mutex::new(KeyReader::new(&self.key, &self.reading)?), spread: self }))
    }
}

struct KeyRouter {
    spread: Spread,
    keys: Mutex<KeyReader>,
}

impl std::fmt::Debug for KeyRouter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.spread.fmt(f)
    }
}

impl Router for KeyRouter {
    fn hashes(&self, keys: &[&[u8]], registry: &Registry) -> Result<Vec<u32>> {
        let Spread { key, parts, as_cells, .. } = &self.spread;
        let version = RowVersion { stored_at: 0, partition: 0, offset: 0 };
        let records = keys.iter().map(|key| Record { key: Some(key), value: None, timestamp: 0, version });
        let decoded = self.keys.lock().columns(records, registry)?;
        let (arrays, columns): (Vec<_>, Vec<_>) =
            parts.iter().map(|at| (decoded.rows.column(*at).clone(), key.columns[*at].clone())).unzip();
        let mut hashes = if *as_cells { hash_as_cells } else { hash_as_text }(&arrays, &columns, keys.len())?;
        // No earlier record had such a key, so any deterministic partition will do.
        decoded.refused.iter().for_each(|(at, _)| hashes[*at] = key_hash(keys[*at]));
        Ok(hashes)
    }
}

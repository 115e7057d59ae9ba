//! The nodes' engines: SQL, sinks, and a small one that counts each key's records at the key's owner.

use std::sync::Arc;

use bytes::Bytes;
use logmill_connectors::{Outside, SinkEngine};
use logmill_proto::catalog::{Catalog, Job, Program};
use logmill_proto::migration::{Entry, Migrator, Router, StateMover};
use logmill_proto::operation::{Cut, Replacement, Rows, Takeover};
use logmill_proto::partitioner::key_hash;
use logmill_proto::registry::{Registry, SchemaId};
use logmill_proto::storage::{MemoryStorage, Reach};
use logmill_proto::time::Millis;
use logmill_proto::{Result, codec};
use logmill_runtime::{Effects, Gate, InputRecord, JobEngine, Pipeline, Rules, Stop, Timers, Timing};
use logmill_server::Engines;
use logmill_sql::SqlEngine;

use crate::history::text;

const NAME: &str = "numbering";

#[derive(Debug, Default)]
pub(crate) struct Numbering {
    /// With one, it writes each key's [`total`]. Without, it writes each record with its number.
    weight: Option<u64>,
}

pub(crate) fn engines(storage: MemoryStorage) -> Engines {
    let storage = Arc::new(storage);
    let memory = logmill_proto::memory::MemoryPool::new(128 << 20);
    let outside = Outside::new(storage.clone(), Reach::default(), memory.account("sink_files", 64 << 20));
    let sinks = Arc::new(SinkEngine::new(outside, logmill_sql::table_rows));
    let sql = Arc::new(SqlEngine::new(&memory.account("queries", 64 << 20)).with_sinks(sinks.clone()));
    Engines { queries: sql.clone(), jobs: vec![Arc::new(Numbering::default()), sql, sinks], deployer: None, storage }
}

pub(crate) fn program(weight: Option<u64>) -> Program {
    let (plan, (source, settings)) = (weight.map(|weight| weight.to_string()).unwrap_or_default(), Default::default());
    Program { engine: NAME.to_owned(), plan, source, settings, follows_watermark: false }
}

pub(crate) fn weight(program: &Program) -> Option<u64> {
    program.plan.parse().ok()
}

/// Only some keys feel the weight, so two versions of a view differ in some rows.
pub(crate) fn total(key: &str, count: u64, weight: u64) -> String {
    (if key < "key-4" { count * weight } else { count }).to_string()
}

fn number(weight: Option<u64>, key: &str, value: &str, effects: &mut Effects) -> Result<(), Stop> {
    let before = effects.state.get(key.as_bytes())?;
    let count = before.as_ref().map_or(0, |count| codec::decode::<u64>(count).expect("the job wrote it")) + 1;
    effects.state.put(
        Bytes::copy_from_slice(key.as_bytes()),
        codec::encode(&count).into(),
        before.map(|before| before.len()),
    );
    let value = weight.map_or_else(|| format!("{value} #{count}"), |weight| total(key, count, weight));
    effects.write(effects.lane(key_hash(key.as_bytes())), Some(key.as_bytes()), Some(value.as_bytes()))
}

impl Pipeline for Numbering {
    fn rules(&self) -> Rules {
        Rules { watermark: None, shuffle: Some(0), fail_on_error: true, records_per_call: 100 }
    }

    fn open(&mut self, _: &mut Effects) -> Result<(), Stop> {
        Ok(())
    }

    fn process(&mut self, records: &[InputRecord<'_>], gate: &mut Gate<'_>, effects: &mut Effects) -> Result<(), Stop> {
        for input in records {
            let (key, value) = (text(input.record.key), text(input.record.value));
            if gate.admit(input, Ok(Timing::default()), effects) {
                match effects.remote_owner(key_hash(key.as_bytes())) {
                    Some(owner) => effects.send(owner, codec::encode(&(key, value)).into()),
                    None => number(self.weight, &key, &value, effects)?,
                }
            }
        }
        Ok(())
    }

    fn receive(&mut self, message: &[u8], effects: &mut Effects) -> Result<(), Stop> {
        let (key, value): (String, String) = codec::decode(message).expect("another task wrote it");
        number(self.weight, &key, &value, effects)
    }

    fn held_bytes(&self) -> usize {
        0
    }

    fn close_step(&mut self, _: Millis, _: &mut Effects) -> Result<Timers, Stop> {
        Ok(Timers::default())
    }
}

impl JobEngine for Numbering {
    fn pipeline(&self, program: &Program) -> Result<Box<dyn Pipeline>> {
        Ok(Box::new(Numbering { weight: weight(program) }))
    }
}

impl Migrator for Numbering {
    fn name(&self) -> &'static str {
        NAME
    }

    fn mover(&self, _: &Program) -> Result<Box<dyn StateMover>> {
        Ok(Box::new(Self::default()))
    }

    fn router(&self, _: &str) -> Result<Arc<dyn Router>> {
        Ok(Arc::new(Self::default()))
    }

    fn replace(&self, _: &Catalog, _: &Job, replacement: &Replacement, _: &Cut) -> Result<Program> {
        Ok(replacement.program.clone())
    }

    fn take_over(&self, _: &Catalog, _: &Job, incoming: &Job, view: Option<&str>) -> Result<Takeover> {
        let follow = |_| Rows::Follow { routing: String::new(), is_own_routing: true, respells_keys: false };
        let rows = weight(&incoming.program).map_or(Rows::Stay, follow);
        Ok(Takeover { view: view.map(str::to_owned), rows, if_rewritten: None, needs_each_record: true })
    }

    fn schemas(&self, _: &Program) -> Result<Vec<SchemaId>> {
        Ok(Vec::new())
    }
}

impl StateMover for Numbering {
    fn split(&mut self, _: usize, entry: Option<Entry>, pieces: &mut Vec<Entry>) -> Result<()> {
        pieces.extend(entry);
        Ok(())
    }

    fn merge(&self, key: &[u8], _: Bytes, _: Bytes) -> Bytes {
        unreachable!("two tasks own `{}`", text(Some(key)))
    }

    fn place(&self, key: &[u8]) -> Result<Option<u32>> {
        Ok(Some(key_hash(key)))
    }

    fn join(&mut self, task: usize, piece: Option<Entry>, entries: &mut Vec<Entry>) -> Result<()> {
        self.split(task, piece, entries)
    }
}

impl Router for Numbering {
    fn hashes(&self, keys: &[&[u8]], _: &Registry) -> Result<Vec<u32>> {
        Ok(keys.iter().map(|key| key_hash(key)).collect())
    }
}

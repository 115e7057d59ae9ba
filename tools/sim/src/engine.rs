//! The nodes' engines: SQL, sinks, and a small one that counts each key's records at the key's owner.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use logmill_catalog::operation::{Cut, Replacement, Rows, Takeover};
use logmill_catalog::{Catalog, Job, Program};
use logmill_connectors::SinkEngine;
use logmill_engine::host::TaskHost;
use logmill_engine::migration::{Entry, Migrator, Router, StateMover};
use logmill_engine::{JobEngine, Stop, TaskSpec};
use logmill_runtime::{InputRecord, LatenessFilter, Pipeline, Rules, StepBuilder, Timers, Timing};
use logmill_service::Engines;
use logmill_sql::SqlEngine;
use logmill_types::jobs::EngineKind;
use logmill_types::partitioner::key_hash;
use logmill_types::registry::{Registry, SchemaId};
use logmill_types::storage::{MemoryStorage, Reach};
use logmill_types::time::Millis;
use logmill_types::{Result, codec};

use crate::history::text;

#[derive(Debug, Default)]
pub(crate) struct Numbering {
    /// With a weight, the job writes each key's `total`. Without one, it writes each record with its number.
    weight: Option<u64>,
}

pub(crate) fn engines(storage: MemoryStorage) -> Engines {
    let storage = Arc::new(storage);
    let memory = logmill_types::memory::MemoryPool::new(128 << 20);
    let files = memory.account("sink_files", 64 << 20);
    let sinks = Arc::new(SinkEngine::new(storage.clone(), Reach::default(), files, logmill_sql::table_rows));
    let sql = Arc::new(SqlEngine::new(&memory.account("queries", 64 << 20)).with_sinks(sinks.clone()));
    Engines { queries: sql.clone(), jobs: vec![Arc::new(Numbering::default()), sql, sinks], deployer: None, storage }
}

pub(crate) fn program(weight: Option<u64>) -> Program {
    let plan = weight.map(|weight| weight.to_string()).unwrap_or_default();
    let (source, settings, requirements) = Default::default();
    Program { engine: EngineKind::Function, plan, source, settings, requirements, follows_watermark: false }
}

pub(crate) fn weight(program: &Program) -> Option<u64> {
    program.plan.parse().ok()
}

/// Returns a key's total. The weight applies only to some keys, so two versions of a view differ in some rows.
pub(crate) fn total(key: &str, count: u64, weight: u64) -> String {
    (if key < "key-4" { count * weight } else { count }).to_string()
}

fn number(weight: Option<u64>, key: &str, value: &str, step: &mut StepBuilder) -> Result<(), Stop> {
    let before = step.state.get(key.as_bytes())?;
    let count = before.as_ref().map_or(0, |count| codec::decode::<u64>(count).expect("the job wrote it")) + 1;
    let old_size = before.map(|before| before.len());
    step.state.put(Bytes::copy_from_slice(key.as_bytes()), codec::encode(&count).into(), old_size);
    let value = weight.map_or_else(|| format!("{value} #{count}"), |weight| total(key, count, weight));
    step.write(step.key_group(key_hash(key.as_bytes())), Some(key.as_bytes()), Some(value.as_bytes()))
}

impl Pipeline for Numbering {
    fn rules(&self) -> Rules {
        Rules { watermark: None, shuffle: Some(0), fail_on_error: true, records_per_call: 100 }
    }

    fn open(&mut self, _: &mut StepBuilder) -> Result<(), Stop> {
        Ok(())
    }

    fn process(
        &mut self,
        records: &[InputRecord<'_>],
        lateness: &mut LatenessFilter<'_>,
        step: &mut StepBuilder,
    ) -> Result<(), Stop> {
        for input in records {
            let (key, value) = (text(input.record.key), text(input.record.value));
            if lateness.admit(input, Ok(Timing::default()), step) {
                match step.remote_owner(key_hash(key.as_bytes())) {
                    Some(owner) => step.send(owner, codec::encode(&(key, value)).into()),
                    None => number(self.weight, &key, &value, step)?,
                }
            }
        }
        Ok(())
    }

    fn receive(&mut self, message: &[u8], step: &mut StepBuilder) -> Result<(), Stop> {
        let (key, value): (String, String) = codec::decode(message).expect("another task wrote it");
        number(self.weight, &key, &value, step)
    }

    fn held_bytes(&self) -> usize {
        0
    }

    fn close_step(&mut self, _: Millis, _: &mut StepBuilder) -> Result<Timers, Stop> {
        Ok(Timers::default())
    }
}

impl JobEngine for Numbering {
    fn run(&self, host: Arc<dyn TaskHost>, spec: TaskSpec, _: &Catalog) -> BoxFuture<'static, Result<(), Stop>> {
        let pipeline = Box::new(Numbering { weight: weight(&spec.job.program) });
        Box::pin(logmill_runtime::run(host, spec, Ok(pipeline)))
    }
}

impl Migrator for Numbering {
    fn kind(&self) -> EngineKind {
        EngineKind::Function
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

//! Lets job operations, such as rescale and replace, and state queries work on a processor's state.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use logmill_catalog::operation::{Cut, Replacement, Rows, Takeover};
use logmill_catalog::{Catalog, Job, Program};
use logmill_engine::migration::{Entry, Migrator, Router, StateLayout, StateMover};
use logmill_processor::interface::show_state;
use logmill_types::jobs::EngineKind;
use logmill_types::registry::SchemaId;
use logmill_types::time::Millis;
use logmill_types::{Error, Result, codec};

use crate::FunctionEngine;
use crate::keys::{self, BROADCAST, METRIC, NOTES, Notes};
use crate::plan::Plan;

impl Migrator for FunctionEngine {
    fn kind(&self) -> EngineKind {
        EngineKind::Function
    }

    fn mover(&self, program: &Program) -> Result<Box<dyn StateMover>> {
        Plan::decode(&program.plan).map(|_| Box::new(Layout) as _)
    }

    fn router(&self, _: &str) -> Result<Arc<dyn Router>> {
        Err(Error::internal("a processor's output has no routing"))
    }

    fn replace(&self, _: &Catalog, _: &Job, replacement: &Replacement, _: &Cut) -> Result<Program> {
        Ok(replacement.program.clone())
    }

    fn take_over(&self, _: &Catalog, _: &Job, _: &Job, _: Option<&str>) -> Result<Takeover> {
        Ok(Takeover { view: None, rows: Rows::Stay, if_rewritten: None, needs_each_record: false })
    }

    fn schemas(&self, _: &Program) -> Result<Vec<SchemaId>> {
        Ok(Vec::new())
    }

    fn state_layout(&self) -> Option<&dyn StateLayout> {
        Some(&Layout)
    }
}

/// No storage key depends on the parallelism, so a rescale moves each entry unchanged.
struct Layout;

impl StateMover for Layout {
    fn split(&mut self, _: usize, entry: Option<Entry>, pieces: &mut Vec<Entry>) -> Result<()> {
        pieces.extend(entry);
        Ok(())
    }

    fn merge(&self, key: &[u8], one: Bytes, other: Bytes) -> Bytes {
        match key.first() {
            Some(&METRIC) => keys::metric(&one).saturating_add(keys::metric(&other)).to_le_bytes().to_vec().into(),
            Some(&NOTES) => {
                let [one, other] = [one, other].map(|notes| codec::decode::<Notes>(&notes).unwrap_or_default());
                let (is_loaded, expires) = (one.is_loaded && other.is_loaded, one.expires || other.expires);
                codec::encode(&Notes { serial: one.serial.max(other.serial), is_loaded, expires }).into()
            }
            _ => one,
        }
    }

    fn place(&self, key: &[u8]) -> Result<Option<u32>> {
        Ok(keys::hash(key))
    }

    fn join(&mut self, task: usize, piece: Option<Entry>, entries: &mut Vec<Entry>) -> Result<()> {
        self.split(task, piece, entries)
    }
}

impl StateLayout for Layout {
    fn range(&self, key: Option<&[u8]>) -> Range<Bytes> {
        let mut prefix = Vec::new();
        match key {
            Some(key) => keys::put_key(&mut prefix, key),
            None => prefix.push(BROADCAST),
        }
        // The next byte of every key is the length of a state's name, which is below 255.
        prefix.clone().into()..[&prefix[..], &[u8::MAX]].concat().into()
    }

    fn show(&self, entries: &[Entry], now: Millis) -> Result<String> {
        let mut shown = serde_json::Map::new();
        for (place, value) in entries.iter().filter_map(|(place, stored)| Some((place, keys::live(stored, now)?))) {
            let (state, entry) = keys::parse_state(place).ok_or_else(|| Error::internal("its state cannot be read"))?;
            show_state(&mut shown, state, entry, value);
        }
        Ok(serde_json::Value::Object(shown).to_string())
    }

    fn metrics_range(&self) -> Range<Bytes> {
        vec![METRIC].into()..keys::end_of(&[METRIC]).into()
    }

    fn metric(&self, (place, share): &Entry) -> (String, i64) {
        (String::from_utf8_lossy(&place[1..]).into(), keys::metric(share))
    }
}

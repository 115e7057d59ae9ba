//! The records of each topic, in a file that the driver loads: a timestamp, a key and a value on each line.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::SINGLE;
use super::events::START;
use crate::Outcome;

/// Adds this many events to the inputs.
pub type Generator = fn(u64, &mut Inputs) -> Outcome;

pub struct Inputs {
    folder: TempDir,
    files: BTreeMap<&'static str, BufWriter<File>>,
}

impl Inputs {
    pub fn write(generator: Generator, events: u64) -> Outcome<Self> {
        let mut inputs = Self { folder: TempDir::new()?, files: BTreeMap::new() };
        inputs.add(SINGLE.topic, START, None, &json!({ "id": 0 }))?;
        generator(events, &mut inputs)?;
        inputs.files.values_mut().try_for_each(Write::flush)?;
        Ok(inputs)
    }

    pub fn add(&mut self, topic: &'static str, timestamp: i64, key: Option<&Value>, value: &Value) -> Outcome {
        let file = match self.files.entry(topic) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(new) => new.insert(BufWriter::new(File::create(self.folder.path().join(topic))?)),
        };
        Ok(writeln!(file, "{timestamp}\t{}\t{value}", key.map(Value::to_string).unwrap_or_default())?)
    }

    pub fn topics(&self) -> impl Iterator<Item = &'static str> {
        self.files.keys().copied()
    }

    pub fn file(&self, topic: &str) -> PathBuf {
        self.folder.path().join(topic)
    }
}

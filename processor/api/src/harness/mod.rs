//! Runs a processor in a test, as one task with one partition of each input.

mod host;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::host::MemoryHost;
use crate::guest::{Guest, Running};
use crate::interface::{END_OF_TIME, Event, Kind, NO_TIME, StateKind, show_state};
use crate::{Processor, Result, Timestamp};

/// A record that a processor has written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// The record's key, as text.
    pub key: Option<String>,
    /// The record's value, or `None` for a tombstone.
    pub value: Option<Vec<u8>>,
}

/// Runs a processor with in-memory state. Its clock starts at 2025-01-01T00:00:00Z and moves only when told to.
///
/// A call that would reject a record returns the reason as its error, with the record's effects undone.
pub struct Harness<P: Processor> {
    guest: Running<P>,
    host: MemoryHost,
}

impl<P: Processor> Harness<P> {
    /// Opens the processor with these settings, as `--config` would pass them.
    pub fn new(config: &[(&str, &str)]) -> Result<Self> {
        let mut harness = Self { guest: Running::default(), host: MemoryHost::default() };
        let config = serde_json::to_vec(&BTreeMap::from_iter(config.iter().copied()))?;
        harness.deliver(Event { kind: Kind::Open, value: Some(&config), ..Default::default() })?;
        Ok(harness)
    }

    fn deliver(&mut self, event: Event) -> Result<()> {
        self.host.queue(event);
        self.settle()
    }

    fn settle(&mut self) -> Result<()> {
        self.guest.run(&mut self.host);
        std::mem::take(&mut self.host.failures).into_iter().next().map_or(Ok(()), |reason| Err(reason.into()))
    }

    /// Sends a record with a JSON value to an input, and fires the timers that the new watermark passes.
    pub fn feed(&mut self, input: &str, key: Option<&str>, value: &impl Serialize) -> Result<()> {
        self.feed_bytes(input, key.map(str::as_bytes), Some(&serde_json::to_vec(value)?))
    }

    /// Like `feed`, but takes the key and the value as raw bytes.
    pub fn feed_bytes(&mut self, input: &str, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        let at = self.host.description.inputs.iter().position(|known| known.name == input);
        let at = at.ok_or_else(|| format!("the processor has no input `{input}`"))?;
        let partition = self.host.partitions.entry(at).or_default();
        let offset = partition.end;
        partition.end += 1;
        let (input, timestamp) = (at as u32, self.host.now);
        let record = Event { input, offset, timestamp, time: NO_TIME, record_key: key, value, ..Default::default() };
        self.deliver(Event { kind: Kind::Record, ..record })
    }

    /// Raises the watermark of every input, as later records would.
    pub fn advance_watermark(&mut self, to: Timestamp) -> Result<()> {
        self.host.floor = self.host.floor.max(to.0);
        self.settle()
    }

    /// Advances the clock, which fires processing-time timers and expires state with a TTL.
    pub fn advance_clock(&mut self, by: Duration) -> Result<()> {
        self.host.now = (Timestamp(self.host.now) + by).0;
        self.settle()
    }

    /// Fires every timer, as `job finish` does.
    pub fn finish(&mut self) -> Result<()> {
        self.advance_watermark(Timestamp(END_OF_TIME))
    }

    /// Removes and returns the values written to the main output so far.
    pub fn take_output<T: DeserializeOwned>(&mut self) -> Result<Vec<T>> {
        values(self.take_records(None)?)
    }

    /// Removes and returns the values written to a side output so far.
    pub fn take_side_output<T: DeserializeOwned>(&mut self, name: &str) -> Result<Vec<T>> {
        values(self.take_records(Some(name))?)
    }

    /// Removes and returns the whole records written to a side output, or with `None` to the main output.
    pub fn take_records(&mut self, side_output: Option<&str>) -> Result<Vec<Written>> {
        let position = |name| {
            let at = self.host.description.side_outputs.iter().position(|known| known == name);
            at.map(|at| at as u32 + 1).ok_or_else(|| format!("the processor has no side output `{name}`"))
        };
        let output = side_output.map_or(Ok(0), position)?;
        Ok(self.host.data.written.extract_if(.., |(own, _)| *own == output).map(|(_, record)| record).collect())
    }

    /// Returns a key's state as `logmill job state` prints it. `None` selects the broadcast state and the task state.
    pub fn state(&self, key: Option<&str>) -> serde_json::Value {
        let mut shown = serde_json::Map::new();
        for ((owner, state, entry), value) in self.host.live_entries() {
            let state = &self.host.description.state[*state as usize];
            if Some(&owner[..]).filter(|_| StateKind::is_keyed(state.kind)) == key.map(str::as_bytes) {
                show_state(&mut shown, (&state.name, state.kind), entry, value);
            }
        }
        shown.into()
    }

    /// The total of a metric.
    pub fn metric(&self, name: &str) -> i64 {
        self.host.data.metrics.get(name).copied().unwrap_or(0)
    }

    /// How many records came too late to be processed.
    pub fn late(&self) -> u64 {
        self.host.late
    }

    /// The lines that the processor has logged.
    pub fn log(&self) -> &[String] {
        &self.host.log
    }
}

fn values<T: DeserializeOwned>(records: Vec<Written>) -> Result<Vec<T>> {
    records.iter().map(|record| Ok(serde_json::from_slice(record.value.as_deref().unwrap_or(b"null"))?)).collect()
}

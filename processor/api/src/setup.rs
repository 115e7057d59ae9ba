//! What a processor declares as it is opened.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use crate::interface::{Description, StateDescription, StateKind};
use crate::time::millis;
use crate::{Input, List, Map, Result, SideOutput, Value};

/// Collects a processor's declarations in [`Processor::open`](crate::Processor::open).
///
/// State is stored under its name, so a later version of the processor finds it again. It is stored as JSON, unless the
/// handle is made [binary](Value::binary). With a `ttl`, each value, item or entry expires that long after it was last
/// written, in wall-clock time.
pub struct Setup<I> {
    pub(crate) config: BTreeMap<String, String>,
    pub(crate) inputs: Vec<Input<I>>,
    pub(crate) description: Description,
}

impl<I> Setup<I> {
    /// Reads a setting given by `--config NAME=VALUE`. A job is refused if given a setting that is never read.
    pub fn config<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>> {
        self.description.config.push(name.to_owned());
        let parsed = self.config.get(name).map(|text| text.parse()).transpose();
        parsed.map_err(|cause| format!("setting `{name}` cannot be read: {cause}").into())
    }

    /// Adds an input. `--from-topic` assigns topics to inputs in this order, or by name as `NAME=TOPIC`.
    pub fn input(&mut self, input: Input<I>) {
        self.description.inputs.push(input.description.clone());
        self.inputs.push(input);
    }

    /// Adds an output. Its topic is `JOB.NAME`, unless `--side-output NAME=TOPIC` names another.
    pub fn side_output<T>(&mut self, name: &str) -> SideOutput<T> {
        self.description.side_outputs.push(name.to_owned());
        SideOutput::new(self.description.side_outputs.len() as u32)
    }

    fn state(&mut self, name: &str, kind: StateKind, ttl: Option<Duration>) -> u32 {
        self.description.state.push(StateDescription { name: name.to_owned(), kind, ttl_ms: ttl.map(millis) });
        self.description.state.len() as u32 - 1
    }

    /// Declares state that holds one value per key.
    pub fn value<T>(&mut self, name: &str, ttl: Option<Duration>) -> Value<T> {
        Value::new(self.state(name, StateKind::Value, ttl))
    }

    /// Declares state that holds one list per key.
    pub fn list<T>(&mut self, name: &str, ttl: Option<Duration>) -> List<T> {
        List::new(self.state(name, StateKind::List, ttl))
    }

    /// Declares state that holds one map per key.
    pub fn map<K, V>(&mut self, name: &str, ttl: Option<Duration>) -> Map<K, V> {
        Map::new(self.state(name, StateKind::Map, ttl))
    }

    /// Declares one list per task. A rescale or a restore redistributes the items of all tasks.
    pub fn task_list<T>(&mut self, name: &str, ttl: Option<Duration>) -> List<T> {
        List::new(self.state(name, StateKind::Task, ttl))
    }

    /// Declares a map that every task has. Only the records of a [broadcast](Input::broadcast) input may change it.
    pub fn broadcast_map<K, V>(&mut self, name: &str) -> Map<K, V> {
        Map::new(self.state(name, StateKind::Broadcast, None))
    }
}

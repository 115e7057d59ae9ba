//! What a processor declares as it is opened.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use crate::interface::{Description, StateDescription, StateKind};
use crate::time::millis;
use crate::{Input, List, Map, Result, SideOutput, Value};

/// Is given to [`Processor::open`](crate::Processor::open).
///
/// State is stored as JSON under its name, so a later version of the processor finds it again. With a `ttl`, each
/// value, item or entry is forgotten that long after it was last written, by the clock.
pub struct Setup<I> {
    pub(crate) config: BTreeMap<String, String>,
    pub(crate) inputs: Vec<Input<I>>,
    pub(crate) description: Description,
}

impl<I> Setup<I> {
    /// What `--config NAME=VALUE` has set. A job is refused if it is given a name that is never asked for.
    pub fn config<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>> {
        self.description.config.push(name.to_owned());
        let parsed = self.config.get(name).map(|text| text.parse()).transpose();
        parsed.map_err(|cause| format!("setting `{name}` cannot be read: {cause}").into())
    }

    /// Adds an input. `--from-topic` names their topics in this order, or each as `NAME=TOPIC`.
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

    /// One value for each key.
    pub fn value<T>(&mut self, name: &str, ttl: Option<Duration>) -> Value<T> {
        Value::new(self.state(name, StateKind::Value, ttl))
    }

    /// One list for each key.
    pub fn list<T>(&mut self, name: &str, ttl: Option<Duration>) -> List<T> {
        List::new(self.state(name, StateKind::List, ttl))
    }

    /// One map for each key.
    pub fn map<K, V>(&mut self, name: &str, ttl: Option<Duration>) -> Map<K, V> {
        Map::new(self.state(name, StateKind::Map, ttl))
    }

    /// One list for each task. A rescale or a restore shares the items of all tasks out anew.
    pub fn task_list<T>(&mut self, name: &str, ttl: Option<Duration>) -> List<T> {
        List::new(self.state(name, StateKind::Task, ttl))
    }

    /// One map that every task has. Only the records of a [broadcast](Input::broadcast) input change it.
    pub fn broadcast_map<K, V>(&mut self, name: &str) -> Map<K, V> {
        Map::new(self.state(name, StateKind::Broadcast, None))
    }
}

//! A user's code, compiled or built in, and the instances that run it.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use logmill_processor::Processor;
use logmill_processor::guest::{Guest, Running};
use logmill_processor::interface::{Host, PROCESS_EXPORT};
use logmill_types::time::Millis;
use logmill_types::{Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    /// For one event.
    pub cpu: Millis,
    /// For one instance.
    pub memory_bytes: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self { cpu: 100, memory_bytes: 64 << 20 }
    }
}

pub trait Sandbox: Send + Sync {
    /// Fails unless it is a valid module that imports only what the host has. It blocks.
    fn compile(&self, module: &[u8]) -> Result<Arc<dyn Code>>;
}

pub trait Code: Send + Sync {
    fn exports(&self) -> Vec<String>;

    /// An error is the reason, to follow "it".
    fn instance(&self, export: &str, budget: Budget) -> Result<Box<dyn Instance>, String>;
}

pub trait Instance: Send {
    /// Lets it take events from `host`. After an error, which is the reason, it must be dropped.
    fn run(&mut self, host: &mut dyn Host) -> Result<(), String>;

    /// Whether it holds so much memory that a new one should take its place.
    fn is_bloated(&self) -> bool {
        false
    }
}

/// Modules are named by their contents, so all nodes of a process can share them.
static LOADED: Mutex<BTreeMap<String, Weak<dyn Code>>> = Mutex::new(BTreeMap::new());

/// Kept though nothing holds them, for a job that restarts or a query that is repeated.
const RECENT_MODULES: usize = 4;

/// A module that was compiled by [`load`], and is still held.
pub fn loaded(digest: &str) -> Result<Arc<dyn Code>> {
    let code = LOADED.lock().get(digest).and_then(Weak::upgrade);
    code.ok_or_else(|| Error::internal(format!("module {digest} has not been loaded")))
}

/// It blocks. One module is compiled at a time, so that compiling leaves the other cores alone.
pub fn load(sandbox: &dyn Sandbox, digest: &str, module: &[u8]) -> Result<Arc<dyn Code>> {
    static RECENT: Mutex<VecDeque<Arc<dyn Code>>> = Mutex::new(VecDeque::new());
    if let Ok(code) = loaded(digest) {
        return Ok(code);
    }
    let mut recent = RECENT.lock();
    loaded(digest).or_else(|_| {
        let code = sandbox.compile(module)?;
        recent.truncate(RECENT_MODULES - 1);
        recent.push_front(code.clone());
        let mut all = LOADED.lock();
        all.retain(|_, code| code.strong_count() > 0);
        all.insert(digest.to_owned(), Arc::downgrade(&code));
        Ok(code)
    })
}

pub(crate) struct Native(fn() -> Box<dyn Guest>);

impl Native {
    pub fn of<P: Processor>() -> Self {
        Self(|| Box::new(Running::<P>::default()))
    }
}

impl Code for Native {
    fn exports(&self) -> Vec<String> {
        vec![PROCESS_EXPORT.to_owned()]
    }

    fn instance(&self, _: &str, _: Budget) -> Result<Box<dyn Instance>, String> {
        Ok(Box::new(self.0()))
    }
}

impl Instance for Box<dyn Guest> {
    fn run(&mut self, host: &mut dyn Host) -> Result<(), String> {
        catch_unwind(AssertUnwindSafe(|| Guest::run(&mut **self, host))).map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            format!("it panicked: {}", text.unwrap_or("see the node's log"))
        })
    }
}

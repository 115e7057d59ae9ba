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
    /// The CPU time allowed for one event.
    pub cpu: Millis,
    /// The memory allowed for one instance.
    pub memory_bytes: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self { cpu: 100, memory_bytes: 64 << 20 }
    }
}

pub trait Sandbox: Send + Sync {
    /// Compiles a module, blocking the thread. Fails if it is invalid or imports something that the host lacks.
    fn compile(&self, module: &[u8]) -> Result<Arc<dyn Code>>;
}

pub trait Code: Send + Sync {
    fn exports(&self) -> Vec<String>;

    /// Creates an instance. An error is the reason why that failed, as text for the user.
    fn instance(&self, export: &str, budget: Budget) -> Result<Box<dyn Instance>, String>;
}

pub trait Instance: Send {
    /// Runs the instance on events from `host`. After an error, the instance must be dropped.
    fn run(&mut self, host: &mut dyn Host) -> Result<(), String>;

    /// Whether the instance holds so much memory that it should be replaced.
    fn is_bloated(&self) -> bool {
        false
    }
}

/// The compiled modules, by content digest, so that all nodes in one process can share them.
static LOADED: Mutex<BTreeMap<String, Weak<dyn Code>>> = Mutex::new(BTreeMap::new());

/// How many recent modules stay cached even when unused, for a job that restarts or a query that is repeated.
const RECENT_MODULES: usize = 4;

/// Returns a module that `load` has compiled and that is still in memory.
pub fn loaded(digest: &str) -> Result<Arc<dyn Code>> {
    let code = LOADED.lock().get(digest).and_then(Weak::upgrade);
    code.ok_or_else(|| Error::internal(format!("module {digest} has not been loaded")))
}

/// Compiles a module unless it is cached. This blocks, and compiles one at a time to leave the other cores free.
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

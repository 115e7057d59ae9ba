//! Runs user Wasm in a sandbox. A module can call only the functions in `imports.rs`, and each event has a budget.

mod budget;
mod imports;

use std::sync::{Arc, OnceLock};

use logmill_functions::{Budget, Code, Instance, Sandbox};
use logmill_processor::interface::{Host, IMPORT_MODULE};
use logmill_types::limits::MAX_MODULE_BYTES;
use logmill_types::memory::Account;
use logmill_types::units::{excerpt, format_size, shorten_reason};
use logmill_types::{Error, ErrorKind, Result};
use wasmtime::{Config, Engine, InstancePre, Linker, Module, Store, Trap, TypedFunc, WasmBacktraceDetails};

use self::budget::{Meter, Ticker};
use self::imports::Guest;

const BUILD_HELP: &str = "build it with `cargo build --release --target wasm32-unknown-unknown`";

struct Runtime {
    linker: Linker<Guest>,
    ticker: Ticker,
    memory: Account,
}

pub struct WasmSandbox {
    memory: Account,
    /// Created on first use, so that a node without functions pays nothing for it.
    runtime: OnceLock<Result<Arc<Runtime>>>,
}

impl WasmSandbox {
    /// Creates a sandbox. While all instances together exceed the ceiling of `memory`, each is dropped after its call.
    pub fn new(memory: Account) -> Self {
        Self { memory, runtime: OnceLock::new() }
    }

    fn start(&self) -> wasmtime::Result<Arc<Runtime>> {
        let mut config = Config::new();
        config.epoch_interruption(true).wasm_memory64(false).wasm_multi_memory(false);
        config.wasm_backtrace_details(WasmBacktraceDetails::Disable).wasm_backtrace_max_frames(None);
        let engine = Engine::new(&config)?;
        let (linker, ticker) = (imports::linker(&engine)?, Ticker::start(engine)?);
        Ok(Arc::new(Runtime { linker, ticker, memory: self.memory.clone() }))
    }
}

impl Sandbox for WasmSandbox {
    fn compile(&self, bytes: &[u8]) -> Result<Arc<dyn Code>> {
        if bytes.len() > MAX_MODULE_BYTES {
            let problem = format!("it is over {}", format_size(MAX_MODULE_BYTES as u64));
            return Err(Error::new(ErrorKind::TooLarge, problem).with_help(BUILD_HELP));
        }
        if !bytes.starts_with(b"\0asm") {
            return Err(Error::invalid("it is not a Wasm module").with_help(BUILD_HELP));
        }
        let start = || self.start().map_err(|cause| Error::internal(format!("Wasm cannot run here: {cause}")));
        let runtime = self.runtime.get_or_init(start).clone()?;
        let invalid = |cause: wasmtime::Error| {
            let cause = shorten_reason(&cause.root_cause().to_string());
            Error::invalid(format!("it is not a valid Wasm module: {cause}")).with_help(BUILD_HELP)
        };
        let module = Module::from_binary(runtime.linker.engine(), bytes).map_err(invalid)?;
        if let Some(import) = module.imports().find(|import| import.module() != IMPORT_MODULE) {
            let (from, name) = (excerpt(import.module()), excerpt(import.name()));
            let help = if from.starts_with("logmill_v") { "upgrade the nodes" } else { BUILD_HELP };
            return Err(Error::invalid(format!(
                "it imports `{name}` from `{from}`, and a function has only `{IMPORT_MODULE}`: no files, and no network"
            ))
            .with_help(help));
        }
        Ok(Arc::new(Compiled { linked: runtime.linker.instantiate_pre(&module).map_err(invalid)?, runtime }))
    }
}

struct Compiled {
    runtime: Arc<Runtime>,
    linked: InstancePre<Guest>,
}

/// Turns the fault that ended a call into a reason for the user.
fn explain(fault: wasmtime::Error) -> String {
    shorten_reason(&match fault.downcast_ref::<Trap>() {
        Some(Trap::StackOverflow) => "it ran out of stack".to_owned(),
        Some(trap) => format!("it trapped: {}", trap.to_string().trim_start_matches("wasm trap: ")),
        None => fault.root_cause().to_string(),
    })
}

impl Code for Compiled {
    fn exports(&self) -> Vec<String> {
        self.linked.module().exports().map(|export| export.name().to_owned()).collect()
    }

    fn instance(&self, export: &str, budget: Budget) -> Result<Box<dyn Instance>, String> {
        let meter = Meter::new(budget, self.runtime.memory.clone());
        let mut store = Store::new(self.runtime.linker.engine(), Guest::new(meter));
        store.limiter(|guest| &mut guest.meter);
        store.epoch_deadline_callback(|mut store| store.data_mut().meter.tick());
        store.set_epoch_deadline(1);
        // Instantiation runs the module's start function, if it has one, so the CPU budget must already apply.
        let _ticking = self.runtime.ticker.run();
        let instance = self.linked.instantiate(&mut store).map_err(explain)?;
        let memory = instance.get_memory(&mut store, "memory").ok_or("it does not export `memory`")?;
        let entry = instance.get_typed_func(&mut store, export);
        let entry = entry.map_err(|_| format!("its `{export}` is not a function without parameters and results"))?;
        store.data_mut().memory = Some(memory);
        Ok(Box::new(Running { runtime: self.runtime.clone(), store, entry }))
    }
}

struct Running {
    runtime: Arc<Runtime>,
    store: Store<Guest>,
    entry: TypedFunc<(), ()>,
}

impl Instance for Running {
    fn run(&mut self, host: &mut dyn Host) -> Result<(), String> {
        let (_ticking, entry) = (self.runtime.ticker.run(), &self.entry);
        self.store.set_epoch_deadline(1);
        let meter = &mut self.store.data_mut().meter;
        meter.renew();
        meter.has_taken = false;
        imports::lend(&mut self.store, host, |store| entry.call(store, ())).map_err(explain)
    }

    fn is_bloated(&self) -> bool {
        self.store.data().meter.is_bloated()
    }
}

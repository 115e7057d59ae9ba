//! Enforces a WebAssembly instance's CPU and memory budgets.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::Thread;
use std::time::Duration;

use logmill_functions::Budget;
use logmill_types::memory::{Account, Reservation};
use logmill_types::units::{format_duration, format_size};
use rustix::time::{ClockId, clock_gettime};
use wasmtime::{Engine, ResourceLimiter, Result, UpdateDeadline, bail};

const TICK: Duration = Duration::from_millis(5);

/// The ticker sleeps once no call has run for this many ticks.
const IDLE_TICKS: u32 = 200;

const MAX_TABLE_ENTRIES: usize = 100_000;

#[derive(Default)]
struct Activity {
    calls: AtomicUsize,
    is_over: AtomicBool,
}

/// A thread that advances the Wasmtime epoch, so that running instances check their CPU budget periodically.
pub(crate) struct Ticker {
    activity: Arc<Activity>,
    thread: Thread,
}

pub(crate) struct Ticking<'a>(&'a Activity);

impl Ticker {
    pub fn start(engine: Engine) -> std::io::Result<Self> {
        let activity = Arc::new(Activity::default());
        let seen = activity.clone();
        let thread = std::thread::Builder::new().name("wasm-ticker".to_owned()).spawn(move || {
            while !seen.is_over.load(Ordering::Relaxed) {
                for _ in 0..IDLE_TICKS {
                    std::thread::sleep(TICK);
                    engine.increment_epoch();
                }
                if seen.calls.load(Ordering::SeqCst) == 0 {
                    std::thread::park();
                }
            }
        })?;
        Ok(Self { activity, thread: thread.thread().clone() })
    }

    /// Keeps the ticker running at least until the returned guard is dropped.
    pub fn run(&self) -> Ticking<'_> {
        self.activity.calls.fetch_add(1, Ordering::SeqCst);
        self.thread.unpark();
        Ticking(&self.activity)
    }
}

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        self.0.calls.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.activity.is_over.store(true, Ordering::Relaxed);
        self.thread.unpark();
    }
}

pub(crate) struct Meter {
    budget: Budget,
    /// The memory account that all instances share.
    account: Account,
    reserved: Reservation,
    /// The initial memory size that the module declares. `bytes` is the current size.
    first_bytes: Option<usize>,
    bytes: usize,
    /// The thread's CPU time at the first tick of the current event.
    began: Option<Duration>,
    /// Whether the instance has taken an event in this call.
    pub has_taken: bool,
    /// Set whenever the memory is about to grow, which changes its length and may move it.
    pub is_resized: bool,
}

impl Meter {
    pub fn new(budget: Budget, account: Account) -> Self {
        let reserved = account.force(0);
        Self { budget, reserved, account, first_bytes: None, bytes: 0, began: None, has_taken: false, is_resized: true }
    }

    /// Resets the CPU budget for a new event.
    #[inline]
    pub fn renew(&mut self) {
        self.began = None;
    }

    /// Checks the CPU budget against the thread's own CPU time, so that a busy or paused machine fails no record.
    pub fn tick(&mut self) -> Result<UpdateDeadline> {
        let now = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        if now.saturating_sub(*self.began.get_or_insert(now)).as_millis() >= self.budget.cpu as u128 {
            bail!("it used up its cpu_budget of {}", format_duration(self.budget.cpu));
        }
        Ok(UpdateDeadline::Continue(1))
    }

    /// Whether memory has grown halfway to the budget. A leaking instance is then replaced before it fails a record.
    #[inline]
    pub fn has_grown(&self) -> bool {
        let first = self.first_bytes.unwrap_or(0);
        self.bytes - first > (self.budget.memory_bytes as usize).saturating_sub(first) / 2
    }

    pub fn is_bloated(&self) -> bool {
        self.has_grown() || self.account.reserved() > self.account.ceiling()
    }
}

impl ResourceLimiter for Meter {
    fn memory_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        if desired as u64 > self.budget.memory_bytes {
            bail!("it needs more than its memory_budget of {}", format_size(self.budget.memory_bytes));
        }
        self.is_resized = true;
        self.first_bytes.get_or_insert(desired);
        self.bytes = self.bytes.max(desired);
        self.reserved.resize(self.bytes);
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        Ok(desired <= MAX_TABLE_ENTRIES)
    }

    fn tables(&self) -> usize {
        4
    }
}

//! Runs seeds, each on a runtime of its own.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Once;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Runtime;

use crate::faults::FAULTY_TIME;
use crate::history::{Fate, Logs, Verdict};
use crate::operations::Interruption;
use crate::world::World;

/// What happens while the clients run.
#[derive(Clone, Copy, Debug)]
pub enum Scenario {
    Faults,
    /// An operation on a job is interrupted. The seed says which, in which stage, and how.
    Operations,
    /// A view and its sink run on the real SQL engine, and the view is rescaled, rebuilt or swapped.
    Sql,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub seeds: u64,
    pub simulated: Duration,
    pub stored: usize,
    pub failed: usize,
    pub unknown: usize,
    /// The number of transactions that are known to have been committed.
    pub committed: usize,
    /// A digest of everything that clients saw and replicas hold.
    pub digest: u64,
}

thread_local! {
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Records panics. The runtime catches a task's panic, which could then pass for a crash that the cluster survives.
fn note_panics() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANIC.with_borrow_mut(|first| _ = first.get_or_insert_with(|| panic.to_string()));
            print(panic);
        }));
    });
}

async fn with_clients(world: &World, events: impl Future<Output = Verdict>) -> Verdict<Logs> {
    let events = async { Box::pin(events).await.map(|()| world.is_ending.set(true)) };
    tokio::try_join!(biased; events, world.run_clients())?;
    world.settle_and_check().await
}

async fn simulate(scenario: Scenario, seed: u64) -> Verdict<Summary> {
    let world = World::new(seed);
    let logs = match scenario {
        Scenario::Faults => Box::pin(with_clients(&world, world.run_faults(FAULTY_TIME))).await?,
        Scenario::Operations => Box::pin(with_clients(&world, world.interrupt(Interruption::of(seed)))).await?,
        Scenario::Sql => Box::pin(world.run_sql()).await?,
    };
    let (history, simulated, mut digest) = (world.history.take(), world.began.elapsed(), DefaultHasher::new());
    (&history, logs, simulated).hash(&mut digest);
    let count = |fate| history.writes.iter().filter(|write| write.fate == fate).count();
    let (failed, unknown) = (count(Fate::Failed), count(Fate::Unknown));
    let stored = history.writes.len() - failed - unknown;
    let committed = history.transactions.iter().filter(|it| it.is_committed == Some(true)).count();
    Ok(Summary { seeds: 1, simulated, stored, failed, unknown, committed, digest: digest.finish() })
}

/// A runtime whose clock jumps to the next timer, and whose own random choices follow the seed.
#[cfg(tokio_unstable)]
fn seeded_runtime(seed: u64) -> Verdict<Runtime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
    builder.build().map_err(|cause| cause.to_string())
}

#[cfg(not(tokio_unstable))]
fn seeded_runtime(_: u64) -> Verdict<Runtime> {
    Err("this build cannot seed tokio. Run tools/scripts/simulate, which makes one that can".to_owned())
}

pub fn run_seed(scenario: Scenario, seed: u64) -> Verdict<Summary> {
    note_panics();
    let verdict = seeded_runtime(seed)?.block_on(Box::pin(simulate(scenario, seed)));
    PANIC.take().map_or(verdict, Err)
}

/// Runs seeds on every core. `failed` is given each one that fails, and says whether to go on.
pub fn run_seeds(
    scenario: Scenario,
    seeds: impl Iterator<Item = u64> + Send,
    failed: impl Fn(u64, String) -> bool + Sync,
) -> Summary {
    let (seeds, total) = (Mutex::new(Some(seeds)), Mutex::new(Summary::default()));
    let next = || seeds.lock().as_mut()?.next();
    let work = || {
        while let Some(seed) = next() {
            match run_seed(scenario, seed) {
                Ok(run) => total.lock().add(run),
                Err(why) => seeds.lock().take_if(|_| !failed(seed, why)).map_or((), drop),
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    total.into_inner()
}

impl Summary {
    fn add(&mut self, other: Self) {
        self.seeds += other.seeds;
        self.simulated += other.simulated;
        self.stored += other.stored;
        self.failed += other.failed;
        self.unknown += other.unknown;
        self.committed += other.committed;
        self.digest ^= other.digest;
    }
}

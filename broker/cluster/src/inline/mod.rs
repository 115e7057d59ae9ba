//! Runs a chain of short tasks to completion on one thread.
//!
//! A lone record passes through a connection, a job's task and several of Raft's tasks. Each does a few microseconds of
//! work and wakes the next. Tokio would wake a second thread for many of those, which costs more than the work does.
//!
//! An inline task is an ordinary tokio task with one addition. If it is woken during a [`Chain`], the chain's thread
//! polls it next, and tokio never hears of that. Only tasks that have been quick take part, and a chain has a budget.
//! Whatever is left when the budget is spent goes to tokio, so heavy work still spreads over all threads.

mod task;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use self::task::Task;
pub use self::task::inline;

/// A poll is quick if it takes less than this. Unoptimised code runs about twenty times slower.
pub const QUICK: Duration = Duration::from_micros(if cfg!(debug_assertions) { 20_000 } else { 1_000 });

/// After a poll that was not quick, a task counts as quick again only after this many that are. A job's long steps have
/// a few short polls between them.
pub const QUICK_POLLS_IN_A_ROW: u32 = 16;

/// A chain starts no further poll after this long, or after this many. A simulation's clock stands still during a poll.
const CHAIN_TIME: Duration = QUICK;
const CHAIN_POLLS: usize = 64;

/// Where a task goes among those that a chain has yet to poll.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// Raft's tasks and connections, whose polls are short.
    High,
    /// A job's task, whose next step may be long. The others must not wait behind it.
    Low,
}

#[derive(Default)]
struct Woken {
    /// Set while the thread runs a chain. It is when the chain began, and how many polls it has made.
    chain: Option<(Instant, usize)>,
    by_priority: [VecDeque<Arc<Task>>; 2],
}

thread_local!(static WOKEN: RefCell<Woken> = RefCell::default());

/// Adds a woken task to this thread's chain. Returns false if there is none.
fn join_chain(task: &Arc<Task>, priority: Priority) -> bool {
    let join = |woken: &RefCell<Woken>| {
        let Woken { chain, by_priority } = &mut *woken.borrow_mut();
        chain.inspect(|_| by_priority[priority as usize].push_back(task.clone())).is_some()
    };
    WOKEN.try_with(join).unwrap_or(false)
}

fn take_next() -> Option<Arc<Task>> {
    WOKEN.with_borrow_mut(|woken| woken.by_priority.iter_mut().find_map(VecDeque::pop_front))
}

/// Polls the tasks that this thread has woken, and those that they wake, within its chain's budget. A task calls this
/// when it is about to wait for one that it has just woken.
pub fn run_woken() {
    let take_turn = |woken: &mut Woken| {
        let Some((began, polls)) = &mut woken.chain else { return false };
        *polls += 1;
        *polls <= CHAIN_POLLS && began.elapsed() < CHAIN_TIME && tokio::task::coop::has_budget_remaining()
    };
    while WOKEN.with_borrow_mut(take_turn)
        && let Some(task) = take_next()
    {
        task.poll();
    }
}

/// While this exists, the inline tasks that its thread wakes are held for [`run_woken`]. Dropping it gives the rest to
/// tokio. The thread must not block meanwhile.
pub(crate) struct Chain(PhantomData<*const ()>);

impl Chain {
    /// Returns `None` if the thread already runs a chain.
    pub fn begin() -> Option<Self> {
        let begin = |woken: &mut Woken| woken.chain.is_none().then(|| woken.chain = Some((Instant::now(), 0)));
        WOKEN.with_borrow_mut(begin).map(|()| Self(PhantomData))
    }

    /// Runs the chain on a thread that is not one of the runtime's. Its budget starts now.
    pub fn run_on(self, runtime: &tokio::runtime::Handle) {
        // This gives the tasks their timers, and a cooperative budget.
        runtime.block_on(async {
            WOKEN.with_borrow_mut(|woken| woken.chain = Some((Instant::now(), 0)));
            run_woken();
        });
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        WOKEN.with_borrow_mut(|woken| woken.chain = None);
        while let Some(task) = take_next() {
            task.schedule();
        }
    }
}

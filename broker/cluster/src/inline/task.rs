//! A future that any thread's chain may poll, and the tokio task that owns it.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures::future::BoxFuture;
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Chain, Priority, QUICK, QUICK_POLLS_IN_A_ROW, join_chain, run_woken};
use crate::slow_work::{SLOW, SUSPECTED_FOR};

pub(super) struct Task {
    state: Mutex<State>,
    priority: Priority,
    is_woken: AtomicBool,
    is_quick: AtomicBool,
    owner: AtomicWaker,
}

enum State {
    Idle(Work),
    /// Some thread is polling the future. `is_wanted` says that another has tried to meanwhile.
    Running {
        is_wanted: bool,
    },
    /// It holds the panic that ended the future, if one did.
    Ended(Option<Box<dyn Any + Send>>),
}

struct Work {
    future: BoxFuture<'static, ()>,
    /// When the future last blocked its thread. It is likely to do so again soon.
    last_slow: Option<Instant>,
    /// How many more quick polls the task needs to count as quick.
    polls_to_prove: u32,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, Ordering::Release);
        if !(self.is_quick.load(Ordering::Relaxed) && join_chain(self, self.priority)) {
            self.schedule();
        }
    }
}

impl Task {
    /// Has tokio poll the owner, which polls the future.
    pub fn schedule(&self) {
        self.owner.wake();
    }

    /// Takes the future, if it has been woken since its last poll and no other thread has it.
    fn take_work(&self) -> Option<Work> {
        let mut state = self.state.lock();
        match std::mem::replace(&mut *state, State::Running { is_wanted: false }) {
            State::Idle(work) if self.is_woken.swap(false, Ordering::Acquire) => return Some(work),
            State::Running { .. } => *state = State::Running { is_wanted: true },
            other => *state = other,
        }
        None
    }

    pub fn poll(self: &Arc<Self>) {
        let Some(mut work) = self.take_work() else { return };
        let (waker, began) = (Waker::from(self.clone()), Instant::now());
        let polled = catch_unwind(AssertUnwindSafe(|| work.future.as_mut().poll(&mut Context::from_waker(&waker))));
        let ended = Instant::now();
        let last_slow = if ended - began > SLOW { Some(ended) } else { work.last_slow };
        work.last_slow = last_slow.filter(|at| ended - *at < SUSPECTED_FOR);
        work.polls_to_prove =
            if ended - began < QUICK { work.polls_to_prove.saturating_sub(1) } else { QUICK_POLLS_IN_A_ROW };
        self.is_quick.store(work.polls_to_prove == 0 && work.last_slow.is_none(), Ordering::Relaxed);
        let next = match polled {
            Ok(Poll::Pending) => State::Idle(work),
            // The future is dropped before its owner can end.
            finished => (drop(work), State::Ended(finished.err())).1,
        };
        let mut state = self.state.lock();
        // Unless it is still running, the owner has been dropped meanwhile.
        let State::Running { is_wanted } = *state else { return drop(state) };
        let needs_owner = is_wanted || matches!(next, State::Ended(_));
        *state = next;
        drop(state);
        if needs_owner {
            self.schedule();
        }
    }
}

struct Owner(Arc<Task>);

impl Owner {
    fn poll(&self, context: &Context<'_>) -> Poll<()> {
        let Self(task) = self;
        task.owner.register(context.waker());
        // A task that has been slow must not hold back the tasks that it wakes.
        let chain = task.is_quick.load(Ordering::Relaxed).then(Chain::begin).flatten();
        task.poll();
        if chain.is_some() {
            run_woken();
        }
        drop(chain);
        let State::Ended(panic) = &mut *task.state.lock() else { return Poll::Pending };
        panic.take().map_or(Poll::Ready(()), |panic| resume_unwind(panic))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // The future holds wakers of its own task, so nothing else would free it.
        let state = std::mem::replace(&mut *self.0.state.lock(), State::Ended(None));
        drop(state);
    }
}

/// Makes `work` an inline task. The result must be all that a tokio task runs.
///
/// If the result is dropped while another thread polls `work`, that thread drops `work` a moment later. So work whose
/// end must be awaited should be cancelled from within.
pub async fn inline<T: Send + 'static>(priority: Priority, work: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, mut output) = oneshot::channel();
    let work = Work { future: Box::pin(async { drop(sender.send(work.await)) }), last_slow: None, polls_to_prove: 0 };
    let (state, is_woken, is_quick) = (Mutex::new(State::Idle(work)), true.into(), false.into());
    let owner = Owner(Arc::new(Task { state, priority, is_woken, is_quick, owner: AtomicWaker::new() }));
    std::future::poll_fn(|context| owner.poll(context)).await;
    output.try_recv().expect("a future that has ended without a panic has sent its output")
}

//! openraft's runtime: tokio, with each task that it spawns made an inline task.

use std::time::Duration;

use futures::FutureExt;
use openraft::{AsyncRuntime, TokioRuntime};
use openraft_rt::Select2;
use tokio::sync::oneshot;

use crate::inline::{Priority, inline};

#[derive(Debug)]
pub(crate) struct InlineRuntime(TokioRuntime);

impl AsyncRuntime for InlineRuntime {
    type JoinError = oneshot::error::RecvError;
    type JoinHandle<T: Send + 'static> = oneshot::Receiver<T>;
    type Sleep = <TokioRuntime as AsyncRuntime>::Sleep;
    type Instant = <TokioRuntime as AsyncRuntime>::Instant;
    type TimeoutError = <TokioRuntime as AsyncRuntime>::TimeoutError;
    type Timeout<R, T: Future<Output = R> + Send> = <TokioRuntime as AsyncRuntime>::Timeout<R, T>;
    type ThreadLocalRng = <TokioRuntime as AsyncRuntime>::ThreadLocalRng;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: Send + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn spawn<T: Future<Output: Send + 'static> + Send + 'static>(future: T) -> Self::JoinHandle<T::Output> {
        // Tokio's own handle would resolve only at the owner's next poll. openraft panics if a call is dropped while it
        // waits for the handle of a core that has stopped, so that wait must be as short as it can be.
        let (sender, output) = oneshot::channel();
        tokio::spawn(inline(Priority::High, future.map(|output| drop(sender.send(output)))));
        output
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        TokioRuntime::sleep(duration)
    }

    fn sleep_until(deadline: Self::Instant) -> Self::Sleep {
        TokioRuntime::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R> + Send>(duration: Duration, future: F) -> Self::Timeout<R, F> {
        TokioRuntime::timeout(duration, future)
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(deadline: Self::Instant, future: F) -> Self::Timeout<R, F> {
        TokioRuntime::timeout_at(deadline, future)
    }

    fn select2<A: Future + Send, B: Future + Send>(
        a: A,
        b: B,
    ) -> impl Future<Output = Select2<A::Output, B::Output>> + Send {
        TokioRuntime::select2(a, b)
    }

    /// Nothing aborts a task, so one that ends without an output has panicked.
    fn is_panic(_: &Self::JoinError) -> bool {
        true
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        TokioRuntime::thread_rng()
    }

    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }

    fn spawn_blocking<F: FnOnce() -> T + Send + 'static, T: Send + 'static>(
        work: F,
    ) -> impl Future<Output = std::io::Result<T>> + Send {
        TokioRuntime::spawn_blocking(work)
    }
}

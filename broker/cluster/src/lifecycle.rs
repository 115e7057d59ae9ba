//! Tracks a node's background tasks. The first fault stops all of them.

use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use logmill_types::{Error, Result};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::inline::{Priority, inline};

#[derive(Clone, Default)]
pub struct Lifecycle {
    stopping: CancellationToken,
    fault: Arc<OnceLock<Error>>,
    tasks: TaskTracker,
}

impl Lifecycle {
    /// Stops the node. Only the first fault is kept, since later ones follow from it.
    pub fn fail(&self, fault: Error) {
        self.fault.get_or_init(|| fault);
        self.stopping.cancel();
    }

    pub fn fault(&self) -> Option<Error> {
        self.fault.get().cloned()
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// Runs `work` until it ends or the node stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// Like `spawn`, for work on the path of each record. It runs as an [inline task](crate::inline).
    pub fn spawn_inline(&self, priority: Priority, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(inline(priority, self.stopping.clone().run_until_cancelled_owned(work)));
    }

    /// Runs work that the node cannot do without. If it fails or panics, the node stops rather than look healthy.
    pub fn spawn_vital(&self, what: &'static str, work: impl Future<Output = Result<()>> + Send + 'static) {
        let lifecycle = self.clone();
        self.spawn(async move {
            let outcome = std::panic::AssertUnwindSafe(work).catch_unwind().await;
            if let Err(fault) = outcome.unwrap_or_else(|_| Err(Error::internal("it panicked")))
                && !lifecycle.is_stopping()
            {
                lifecycle.fail(fault.context(what));
            }
        });
    }

    /// Like `spawn_vital`, for work that returns no error.
    pub fn spawn_endless(&self, what: &'static str, work: impl Future<Output = ()> + Send + 'static) {
        self.spawn_vital(what, work.map(Ok));
    }

    /// Returns a guard that stops the node if a panic drops it. It covers openraft's tasks, which nothing else watches.
    pub(crate) fn fail_on_panic(&self, what: &'static str) -> impl Drop + Send + use<> {
        struct Watch(Lifecycle, &'static str);

        impl Drop for Watch {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    self.0.fail(Error::internal("it panicked").context(self.1));
                }
            }
        }
        Watch(self.clone(), what)
    }

    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

//! What can stop a running statement: a request to cancel, a timeout, a lost client, and the node's shutdown.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use logmill_types::units::format_duration;
use logmill_types::{Error, ErrorCode};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Outcome, state};
use crate::socket::Socket;

#[derive(Default)]
struct Cancel {
    is_requested: AtomicBool,
    requested: Notify,
}

/// The secret key of each session, by its process id.
#[derive(Default)]
pub(crate) struct CancelKeys(Mutex<HashMap<i32, (i32, Arc<Cancel>)>>);

impl CancelKeys {
    pub fn cancel(&self, process_id: i32, key: i32) {
        if let Some((_, cancel)) = self.0.lock().get(&process_id).filter(|(secret, _)| *secret == key) {
            cancel.is_requested.store(true, Ordering::SeqCst);
            cancel.requested.notify_one();
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Timeout {
    /// The node's `--query-timeout`.
    Node(Duration),
    /// The session's `statement_timeout`.
    Session(Duration),
}

impl Timeout {
    pub fn duration(self) -> Duration {
        let (Self::Node(duration) | Self::Session(duration)) = self;
        duration
    }

    fn failure(self) -> Failure {
        let problem =
            format!("the statement was stopped after {}", format_duration(self.duration().as_millis() as i64));
        match self {
            Self::Node(_) => Error::from(ErrorCode::QueryStopped).with_message(problem).into(),
            Self::Session(_) => Failure::new(state::QUERY_CANCELED, problem).with_hint("raise `statement_timeout`"),
        }
    }
}

/// Which interrupts apply to a statement. A request to cancel always does.
#[derive(Clone, Copy)]
pub(crate) struct Watch {
    pub deadline: Option<(Instant, Timeout)>,
    /// Whether the statement is useless without its client. A write goes on, as it does in PostgreSQL.
    pub needs_client: bool,
    /// Whether it may wait without end, so that a node that is stopping cannot let it finish.
    pub is_endless: bool,
}

pub(crate) struct Interrupts {
    pub process_id: i32,
    pub key: i32,
    keys: Arc<CancelKeys>,
    cancel: Arc<Cancel>,
    leaving: CancellationToken,
}

impl Interrupts {
    pub fn new(keys: Arc<CancelKeys>, leaving: &CancellationToken) -> Self {
        let (key, cancel) = (rand::random(), Arc::<Cancel>::default());
        // The process id is random too, which doubles the bits that another client would have to guess.
        let process_id = loop {
            if let Entry::Vacant(free) = keys.0.lock().entry(rand::random_range(1..=i32::MAX)) {
                break *free.insert_entry((key, cancel.clone())).key();
            }
        };
        // Each session has a token of its own, so that sessions do not contend for one lock.
        Self { process_id, key, keys, cancel, leaving: leaving.child_token() }
    }

    /// Forgets a request to cancel that came while nothing was running.
    pub fn reset(&self) {
        self.cancel.is_requested.store(false, Ordering::SeqCst);
    }

    /// Resolves once the node begins to shut down.
    pub async fn leaving(&self) -> Failure {
        self.leaving.cancelled().await;
        stopping()
    }

    /// Fails if the statement must stop. Work that never has to wait calls this between its pieces.
    pub fn check(&self, watch: Watch) -> Outcome {
        if self.cancel.is_requested.swap(false, Ordering::SeqCst) {
            return Err(Failure::new(state::QUERY_CANCELED, "the statement was cancelled at the client's request"));
        }
        match watch.deadline {
            Some((deadline, timeout)) if Instant::now() >= deadline => Err(timeout.failure()),
            _ if watch.is_endless && self.leaving.is_cancelled() => Err(stopping()),
            _ => Ok(()),
        }
    }

    async fn interrupted(&self, watch: Watch) -> Failure {
        loop {
            if let Err(failure) = self.check(watch) {
                return failure;
            }
            let expired = async {
                let Some((deadline, _)) = watch.deadline else { return pending().await };
                sleep_until(deadline).await;
            };
            tokio::select! {
                () = self.cancel.requested.notified() => {}
                () = expired => {}
                () = self.leaving.cancelled(), if watch.is_endless => {}
            }
        }
    }

    /// Awaits a read or a write of the socket. Work that is ready at once starts no timer.
    pub async fn transfer<T>(&self, watch: Watch, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        tokio::select! {
            biased;
            done = work => done,
            failure = self.interrupted(watch) => Err(failure),
        }
    }

    /// Awaits a call of the engine. The outer error is an interrupt, at which the call is dropped.
    pub async fn call<T>(&self, watch: Watch, socket: &mut Socket, work: impl Future<Output = T>) -> Outcome<T> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            failure = self.interrupted(watch) => Err(failure),
            failure = socket.closed(), if watch.needs_client => Err(failure),
        }
    }
}

fn stopping() -> Failure {
    Failure::new(state::ADMIN_SHUTDOWN, "the node is stopping").with_hint("connect to another node").fatal()
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        self.keys.0.lock().remove(&self.process_id);
    }
}

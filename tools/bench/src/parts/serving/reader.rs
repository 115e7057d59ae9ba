//! Looks rows up through PostgreSQL's protocol, and checks each. Both systems are read by this code.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Statement};

use super::accounts::Accounts;
use crate::workload::scramble;
use crate::{Outcome, postgres};

const LOOK_UP: &str = "SELECT n, total FROM totals WHERE account = $1";

/// What the writer and the readers of one table or view share.
pub struct Progress {
    pub accounts: Accounts,
    /// An answer must include this many events.
    pub processed: AtomicU64,
    /// An answer cannot include more than this many events.
    pub sent: AtomicU64,
    /// How many random keys have been drawn. No run repeats the keys of another, which a cache would still hold.
    draws: AtomicU64,
}

impl Progress {
    /// Returns the progress after one event for each account.
    pub fn loaded(accounts: Accounts) -> Self {
        let [processed, sent, draws] = [accounts.keys, accounts.keys, 0].map(AtomicU64::new);
        Self { accounts, processed, sent, draws }
    }
}

pub struct Reader {
    system: &'static str,
    connection: Client,
    statement: Statement,
    progress: Arc<Progress>,
}

impl Reader {
    pub async fn connect(system: &'static str, url: &str, progress: Arc<Progress>) -> Outcome<Self> {
        let connection = postgres::connect(url).await?;
        let statement = connection.prepare_typed(LOOK_UP, &[Type::INT8]).await?;
        Ok(Self { system, connection, statement, progress })
    }

    /// Looks up the account of this event, and returns the time from the request to the answer.
    pub async fn look_up(&self, event: u64) -> Outcome<Duration> {
        let accounts = self.progress.accounts;
        let (key, processed, started) = (accounts.key_of(event), self.progress.processed.load(SeqCst), Instant::now());
        let row = self.connection.query_one(&self.statement, &[&key]).await;
        let (took, sent) = (started.elapsed(), self.progress.sent.load(SeqCst));
        let row = row.map_err(|cause| format!("{} did not look up account {key}: {cause:?}", self.system))?;
        let found = [row.try_get::<_, i64>(0)?, row.try_get::<_, i64>(1)?];
        if accounts.is_right(event, found, processed..=sent) {
            return Ok(took);
        }
        Err(format!("{} has {found:?} for account {key}, after {processed} to {sent} events", self.system).into())
    }

    pub async fn look_up_any(&self) -> Outcome<Duration> {
        let draw = self.progress.draws.fetch_add(1, SeqCst);
        self.look_up(scramble(draw) % self.progress.accounts.keys).await
    }
}

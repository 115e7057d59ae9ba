//! Keeps the same totals in a view of Logmill or in a table of PostgreSQL, and updates them.

use std::fmt::Write;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use futures::SinkExt;
use logmill_client::{NewRecord, Producer};
use tokio_postgres::{Client, Statement};

use super::accounts::{self, Accounts};
use super::reader::{Progress, Reader};
use crate::logmill::{self, Logmill};
use crate::postgres::{self, Postgres};
use crate::session::{LOGMILL, POSTGRES};
use crate::{Outcome, tuning};

const CONNECTIONS: usize = 16;
const ROWS_PER_MESSAGE: u64 = 50_000;

/// The free space in each page lets an update leave the index alone.
const CREATE: &str =
    "CREATE TABLE totals (account bigint, n bigint NOT NULL, total bigint NOT NULL) WITH (fillfactor = 90)";

const AFTER_LOADING: [&str; 5] = [
    "ALTER TABLE totals ADD PRIMARY KEY (account)",
    "VACUUM (FREEZE, ANALYZE) totals",
    "CREATE EXTENSION pg_prewarm",
    "SELECT pg_prewarm('totals'), pg_prewarm('totals_pkey')",
    "CHECKPOINT",
];

const UPDATE: &str = "UPDATE totals SET n = n + 1, total = total + amount \
    FROM unnest($1::bigint[], $2::bigint[]) AS payments (payer, amount) WHERE account = payer";

enum Server {
    Logmill { producer: Producer, _node: Box<Logmill> },
    Postgres { update: Statement, _server: Postgres },
}

pub struct Store {
    pub system: &'static str,
    /// These stay open between runs, because a new process of PostgreSQL must first map the shared buffers' pages.
    pub readers: Vec<Arc<Reader>>,
    pub progress: Arc<Progress>,
    session: Client,
    server: Server,
}

impl Store {
    pub async fn logmill(accounts: Accounts) -> Outcome<Self> {
        let node = Logmill::start(1).await?;
        node.sql(&accounts::table("BIGINT")).await?;
        logmill::load(&node.client, "payments", accounts.events_in(0..accounts.keys)).await?;
        node.sql(accounts::VIEW).await?;
        let url = node.pg_url();
        let session = postgres::connect(&url).await?;
        session.batch_execute("WAIT totals").await?;
        node.first_node().wait_until_idle().await?;
        let producer = node.client.producer("payments").await?;
        Self::open(LOGMILL, &url, accounts, session, Server::Logmill { producer, _node: Box::new(node) }).await
    }

    pub async fn postgres(accounts: Accounts) -> Outcome<Self> {
        let server = Postgres::start(&tuning::postgres(accounts.keys)).await?;
        let url = server.url.clone();
        let session = postgres::connect(&url).await?;
        session.batch_execute(CREATE).await?;
        copy_rows(&session, accounts.keys).await?;
        for statement in AFTER_LOADING {
            session.batch_execute(statement).await?;
        }
        let update = session.prepare(UPDATE).await?;
        Self::open(POSTGRES, &url, accounts, session, Server::Postgres { update, _server: server }).await
    }

    async fn open(system: &'static str, url: &str, rows: Accounts, session: Client, server: Server) -> Outcome<Self> {
        let (progress, mut readers) = (Arc::new(Progress::loaded(rows)), Vec::new());
        for _ in 0..CONNECTIONS {
            readers.push(Arc::new(Reader::connect(system, url, progress.clone()).await?));
        }
        Ok(Self { system, readers, progress, session, server })
    }

    /// Sends the next events, and returns once they are on disk.
    pub async fn update(&self, events: u64) -> Outcome {
        let (keys, first) = (self.progress.accounts.keys, self.progress.sent.fetch_add(events, SeqCst));
        // One UPDATE changes a row only once, so a batch must not be longer than a round.
        for from in (first..first + events).step_by(keys as usize) {
            self.write(from..(from + keys).min(first + events)).await?;
        }
        Ok(())
    }

    async fn write(&self, events: Range<u64>) -> Outcome {
        let accounts = self.progress.accounts;
        match &self.server {
            Server::Logmill { producer, .. } => {
                for event in accounts.events_in(events) {
                    producer.send(NewRecord::new(event.json.as_bytes()).key(event.user.as_bytes())).await?;
                }
                producer.flush().await?;
            }
            Server::Postgres { update, .. } => {
                let (keys, amounts): (Vec<i64>, Vec<i64>) =
                    events.map(|event| (accounts.key_of(event), accounts.amount_of(event))).unzip();
                self.session.execute(update, &[&keys, &amounts]).await?;
            }
        }
        Ok(())
    }

    /// Waits until the rows include every event. From then on, an answer that lacks one is wrong.
    pub async fn catch_up(&self) -> Outcome {
        if matches!(self.server, Server::Logmill { .. }) {
            self.session.batch_execute("WAIT totals").await?;
        }
        self.progress.processed.store(self.progress.sent.load(SeqCst), SeqCst);
        Ok(())
    }
}

/// Gives PostgreSQL the rows that the view has after the first round of events.
async fn copy_rows(session: &Client, keys: u64) -> Outcome {
    let mut copying = pin!(session.copy_in::<_, Bytes>("COPY totals FROM STDIN").await?);
    for from in (0..keys).step_by(ROWS_PER_MESSAGE as usize) {
        let mut text = String::new();
        for key in from..keys.min(from + ROWS_PER_MESSAGE) {
            writeln!(text, "{key}\t1\t{}", accounts::amount(key as i64, 0))?;
        }
        copying.feed(Bytes::from(text)).await?;
    }
    copying.finish().await?;
    Ok(())
}

//! The PostgreSQL gateway of real processes: with real clients, with tokio-postgres, and beside a real PostgreSQL.

mod clients;
mod concurrency;
mod differential;
mod security;
mod transactions;

use tokio_postgres::{Client, Error, NoTls, SimpleQueryMessage};

use crate::support::Process;

const SUCCESS: &str = "00000";
const WRITE_CONFLICT: &str = "40001";

async fn connect_to(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// The node must be healthy.
async fn connect(node: &Process) -> Client {
    connect_to(&format!("postgres://tester@{}/logmill", node.pg_address)).await
}

/// Runs statements that must succeed. Each row has `|` between its values.
async fn run(client: &Client, statements: &str) -> Vec<String> {
    let replies = client.simple_query(statements).await.unwrap_or_else(|error| panic!("{statements}: {error:?}"));
    lines(&replies)
}

fn lines(replies: &[SimpleQueryMessage]) -> Vec<String> {
    let line = |reply: &SimpleQueryMessage| match reply {
        SimpleQueryMessage::Row(row) => {
            Some(Vec::from_iter((0..row.len()).map(|at| row.get(at).unwrap_or("NULL"))).join("|"))
        }
        _ => None,
    };
    replies.iter().filter_map(line).collect()
}

/// Returns the SQLSTATE, or the whole error if the server did not send it.
fn state_of<T>(outcome: Result<T, Error>) -> String {
    match outcome {
        Ok(_) => SUCCESS.to_owned(),
        Err(error) => error.code().map_or_else(|| format!("{error:?}"), |state| state.code().to_owned()),
    }
}

async fn attempt(client: &Client, statements: &str) -> String {
    state_of(client.batch_execute(statements).await)
}

/// Returns an INSERT of rows with the ids from 0 to `count`, whose other column is 0.
fn insert_zeros(table: &str, count: usize) -> String {
    format!("INSERT INTO {table} VALUES {}", Vec::from_iter((0..count).map(|id| format!("({id}, 0)"))).join(", "))
}

//! SQL statements and their results.

use std::collections::VecDeque;

use logmill_types::admin::{SqlReply, SqlRequest};
use logmill_types::limits::MAX_STATEMENT_BYTES;
use logmill_types::units::format_size;
use logmill_types::{Error, ErrorKind, Result, statements};
use logmill_wire::grpc::from_status;
use tonic::Streaming;

use crate::Client;
use crate::admin::new_request_id;

/// One column of a statement's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SqlColumn {
    /// The name of its field in each row.
    pub name: String,
    /// Such as `BIGINT` or `DECIMAL(20,2)`.
    pub sql_type: String,
}

/// A part of a statement's result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SqlEvent {
    /// The result's columns. They come first, if the statement returns rows.
    Columns(Vec<SqlColumn>),
    /// One row as a JSON object. It is kept as text so that no number loses a digit.
    Row(String),
    /// What was done or skipped, for a person to read.
    Notice(String),
}

/// The streamed result of a statement. Dropping it cancels a query.
#[derive(Debug)]
pub struct SqlResult {
    client: Client,
    replies: Streaming<SqlReply>,
    events: VecDeque<SqlEvent>,
}

impl Client {
    /// Runs one statement. Unless that is a query, it has taken effect when this returns.
    ///
    /// An INSERT is never sent twice. If the connection breaks, it fails with [`ErrorKind::UnknownOutcome`].
    pub async fn sql(&self, statement: &str) -> Result<SqlResult> {
        self.run_statement(statement, None).await
    }

    /// Runs a `CREATE FUNCTION`, with the contents of the file that it names.
    pub async fn sql_with_file(&self, statement: &str, file: Vec<u8>) -> Result<SqlResult> {
        crate::functions::check_module("the file", &file)?;
        self.run_statement(statement, Some(file)).await
    }

    async fn run_statement(&self, statement: &str, attachment: Option<Vec<u8>>) -> Result<SqlResult> {
        if statement.len() > MAX_STATEMENT_BYTES {
            let problem = format!("the statement is over {}", format_size(MAX_STATEMENT_BYTES as u64));
            return Err(Error::new(ErrorKind::TooLarge, problem).with_help("load rows with `logmill produce`"));
        }
        let first = statements::split(statement).into_iter().next();
        let starts_with = |keyword| first.as_ref().is_some_and(|first| first.starts_with_keyword(keyword));
        let (inserts, may_operate) = (starts_with("INSERT"), starts_with("CREATE") || starts_with("ALTER"));
        if inserts {
            // Refresh the connection first. A node restart since the last call must not make this INSERT look in doubt.
            self.cluster().await?;
        }
        let (statement, author) = (statement.to_owned(), self.author.to_string());
        let request = SqlRequest { statement, request_id: new_request_id(), author, attachment };
        let mut retry_policy = self.retry_policy();
        loop {
            let attempt = async {
                let start = async {
                    let mut replies =
                        self.servers.admin().await?.sql(request.clone()).await.map_err(from_status)?.into_inner();
                    Ok((replies.message().await.map_err(from_status)?, replies))
                };
                let (mut first, mut replies) = retry_policy.within(start).await?;
                retry_policy.begin_long_try();
                // A replacement or a swap sends empty replies until it has ended.
                while may_operate && first.as_ref().is_some_and(|reply| *reply == SqlReply::default()) {
                    retry_policy.note_heartbeat();
                    first = self.next_message(&mut replies).await?;
                }
                let events = first.into_iter().flat_map(events).collect();
                Ok::<_, Error>(SqlResult { client: self.clone(), replies, events })
            };
            match attempt.await {
                Ok(result) => return Ok(result),
                Err(error) if inserts && error.kind() == ErrorKind::UnknownOutcome => {
                    return Err(
                        error.with_help("some rows may have been stored: check with SELECT before inserting again")
                    );
                }
                Err(error) => self.after_failure(&mut retry_policy, error).await?,
            }
        }
    }
}

fn events(reply: SqlReply) -> impl Iterator<Item = SqlEvent> {
    let columns: Vec<_> = reply.columns.into_iter().map(|c| SqlColumn { name: c.name, sql_type: c.sql_type }).collect();
    let columns = (!columns.is_empty()).then_some(SqlEvent::Columns(columns));
    let rows = reply.rows.into_iter().map(SqlEvent::Row);
    columns.into_iter().chain(rows).chain(reply.notices.into_iter().map(SqlEvent::Notice))
}

impl SqlResult {
    /// Returns the next part of the result, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<SqlEvent>> {
        while self.events.is_empty() {
            let Some(reply) = self.client.next_message(&mut self.replies).await? else { break };
            self.events.extend(events(reply));
        }
        Ok(self.events.pop_front())
    }

    /// All the rows that are left, each a JSON object.
    pub async fn rows(mut self) -> Result<Vec<String>> {
        let mut rows = Vec::new();
        while let Some(event) = self.next().await? {
            if let SqlEvent::Row(row) = event {
                rows.push(row);
            }
        }
        Ok(rows)
    }
}

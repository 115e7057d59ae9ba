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
use crate::column::{SqlColumn, column};
use crate::subscribe::Feed;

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
    replies: Replies,
    events: VecDeque<SqlEvent>,
}

#[derive(Debug)]
enum Replies {
    Finite(Client, Box<Streaming<SqlReply>>),
    Endless(Box<Feed>),
}

impl Client {
    /// Runs one statement. Unless that is a query, it has taken effect when this returns.
    ///
    /// An INSERT, UPDATE, DELETE or TRUNCATE is never run twice. If the connection breaks, it fails with
    /// [`ErrorKind::UnknownOutcome`]. A WAIT returns once it has ended. The rows of a SUBSCRIBE never end, and go on
    /// after a node's failure as those of [`Client::subscribe`] do.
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
        if let Some(first) = first.as_ref().filter(|first| first.starts_with_keyword("SUBSCRIBE")) {
            let (feed, header) = Feed::open(self, statement, first.text).await?;
            return Ok(SqlResult { replies: Replies::Endless(Box::new(feed)), events: events(header).collect() });
        }
        let is_one_of = |keywords: &[&str]| {
            first.as_ref().is_some_and(|first| keywords.iter().any(|keyword| first.starts_with_keyword(keyword)))
        };
        let (inserts, modifies) = (is_one_of(&["INSERT"]), is_one_of(&["UPDATE", "DELETE", "TRUNCATE"]));
        let (writes, may_take_long) =
            (inserts || modifies, modifies || is_one_of(&["CREATE", "ALTER", "WAIT", "REFRESH", "ERASE"]));
        if writes {
            // Refresh the connection first. A node restart since the last call must not make this write look in doubt.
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
                // A replacement, a swap, a wait or a change of rows sends empty replies until it has ended.
                while may_take_long && first.as_ref().is_some_and(|reply| *reply == SqlReply::default()) {
                    retry_policy.note_heartbeat();
                    first = self.next_message(&mut replies).await?;
                }
                if may_take_long && first.is_none() {
                    return Err(Error::new(
                        ErrorKind::UnknownOutcome,
                        "the server did not say how the statement ended",
                    ));
                }
                let events = first.into_iter().flat_map(events).collect();
                Ok::<_, Error>(SqlResult { replies: Replies::Finite(self.clone(), Box::new(replies)), events })
            };
            match attempt.await {
                Ok(result) => return Ok(result),
                Err(error) if inserts && error.kind() == ErrorKind::UnknownOutcome => {
                    return Err(
                        error.with_help("some rows may have been stored: check with SELECT before inserting again")
                    );
                }
                Err(error) if modifies && error.kind() == ErrorKind::UnknownOutcome => {
                    return Err(error.with_help("it may have taken effect: check with SELECT before running it again"));
                }
                Err(error) => self.after_failure(&mut retry_policy, error).await?,
            }
        }
    }
}

fn events(reply: SqlReply) -> impl Iterator<Item = SqlEvent> {
    let columns: Vec<_> = reply.columns.into_iter().map(column).collect();
    let columns = (!columns.is_empty()).then_some(SqlEvent::Columns(columns));
    let rows = reply.rows.into_iter().map(SqlEvent::Row);
    columns.into_iter().chain(rows).chain(reply.notices.into_iter().map(SqlEvent::Notice))
}

impl SqlResult {
    /// Returns the next part of the result, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<SqlEvent>> {
        while self.events.is_empty() {
            let reply = match &mut self.replies {
                Replies::Finite(client, replies) => client.next_message(&mut **replies).await?,
                Replies::Endless(feed) => Some(feed.next().await?),
            };
            let Some(reply) = reply else { break };
            self.events.extend(events(reply));
        }
        Ok(self.events.pop_front())
    }

    /// Whether the statement is a SUBSCRIBE, whose rows never end.
    pub fn is_endless(&self) -> bool {
        matches!(self.replies, Replies::Endless(_))
    }

    /// All the rows that are left, each a JSON object. It fails for a SUBSCRIBE.
    pub async fn rows(mut self) -> Result<Vec<String>> {
        if self.is_endless() {
            return Err(Error::invalid("the rows of SUBSCRIBE never end, so they cannot be collected")
                .with_help("read them one at a time with `next`, or use `Client::subscribe`"));
        }
        let mut rows = Vec::new();
        while let Some(event) = self.next().await? {
            if let SqlEvent::Row(row) = event {
                rows.push(row);
            }
        }
        Ok(rows)
    }
}

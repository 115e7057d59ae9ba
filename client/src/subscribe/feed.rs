//! Receives the replies of one SUBSCRIBE, and runs it again from its last position after a failure.

use logmill_types::admin::{SqlColumn, SqlReply, SqlRequest};
use logmill_types::{Error, ErrorCode, ErrorKind, Result};
use logmill_wire::grpc::from_status;
use tokio::time::Instant;
use tonic::Streaming;

use super::text::{after, split_row, without_position};
use crate::Client;
use crate::admin::new_request_id;
use crate::retry::{ROUND_OF_NODES, RetryPolicy};

#[derive(Debug)]
pub(crate) struct Feed {
    /// It has a connection of its own. Replies that nobody reads would use up the flow control of a shared one.
    client: Client,
    /// The statement that begins with a snapshot.
    from_start: String,
    /// The statement that goes on after the replies that have been returned.
    resuming: String,
    columns: Vec<SqlColumn>,
    replies: Option<Streaming<SqlReply>>,
    connected_at: Instant,
}

impl Feed {
    /// Runs `statement`, and also returns its first reply, which has the columns. `bare` is the same statement without
    /// its leading comments and its semicolon.
    pub async fn open(client: &Client, statement: &str, bare: &str) -> Result<(Self, SqlReply)> {
        let mut feed = Self {
            client: client.with_own_connection(),
            from_start: without_position(bare).to_owned(),
            resuming: statement.to_owned(),
            columns: Vec::new(),
            replies: None,
            connected_at: Instant::now(),
        };
        let header = feed.next().await?;
        Ok((feed, header))
    }

    /// Returns the next reply that is not empty. Safe to cancel.
    pub async fn next(&mut self) -> Result<SqlReply> {
        let mut retry_policy = self.client.retry_policy();
        loop {
            let error = match self.receive(&retry_policy).await {
                Ok(reply) if reply.columns.is_empty() && reply.rows.is_empty() && reply.notices.is_empty() => continue,
                Ok(reply) => return Ok(reply),
                Err(error) => error.without_effect(),
            };
            // Rows need not come for a subscription to be well, so its time on a working node is no lack of progress.
            // A node without a quorum accepts it too, and fails it within seconds.
            match self.replies.take().map(|_| self.connected_at.elapsed()) {
                Some(lasted) if lasted > ROUND_OF_NODES => retry_policy.note_progress(),
                Some(lasted) if error.code() != Some(ErrorCode::NoQuorum) => retry_policy.extend(lasted),
                _ => {}
            }
            self.client.after_failure(&mut retry_policy, error).await?;
        }
    }

    /// Receives one reply, and connects first if it has to. Only the first reply of all keeps its columns.
    async fn receive(&mut self, retry_policy: &RetryPolicy) -> Result<SqlReply> {
        if self.replies.is_none() {
            let (client, statement) = (&self.client, self.resuming.clone());
            let request = SqlRequest { statement, request_id: new_request_id(), ..SqlRequest::default() };
            let start = async { client.servers.admin().await?.sql(request).await.map_err(from_status) };
            let replies = retry_policy.within(start).await?.into_inner();
            (self.replies, self.connected_at) = (Some(replies), Instant::now());
        }
        let ended = || Error::unavailable("the server ended the subscription");
        let replies = self.replies.as_mut().ok_or_else(ended)?;
        let mut reply = self.client.next_message(replies).await?.ok_or_else(ended)?;
        if self.columns.is_empty() {
            self.columns.clone_from(&reply.columns);
        } else if !reply.columns.is_empty() && std::mem::take(&mut reply.columns) != self.columns {
            return Err(Error::new(ErrorKind::Conflict, "the subscription's columns have changed")
                .with_help("subscribe again, without a position"));
        }
        // A snapshot's rows have no position, so a snapshot that is cut off begins again.
        if let Some(row) = reply.rows.last() {
            self.resuming = after(&self.from_start, split_row(row)?.position);
        }
        Ok(reply)
    }
}

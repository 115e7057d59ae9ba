//! Runs one SQL statement for gRPC, the console or HTTP, under the query timeout and the rules of shutdown.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use logmill_engine::connection::TextValue;
use logmill_engine::tables::StatementPermit;
use logmill_engine::{Caller, SqlReplies};
use logmill_service::RequestContext;
use logmill_types::admin::SqlReply;
use logmill_types::limits::MAX_STATEMENT_BYTES;
use logmill_types::{Error, ErrorKind, Result, statements};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::{Gateway, stopping, too_long, with_heartbeats};

pub(crate) struct Statement {
    pub text: String,
    /// The values of `$1`, `$2` and so on.
    pub parameters: Vec<TextValue>,
    pub caller: Caller,
    /// The statement's place in its user's quota.
    pub permit: StatementPermit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// SUBSCRIBE and WAIT. They may never end, and they change nothing, so a client can run them again on another node.
    Waiting,
    /// UPDATE, DELETE and TRUNCATE. They do all of their work before their first reply.
    Modifying,
    /// ERASE. It returns rows as a query does, but only after work that may take any time.
    Erasing,
    Other,
}

impl Class {
    fn of(text: &str) -> Self {
        // The engine refuses a longer statement, so it is not worth splitting.
        let first = (text.len() <= MAX_STATEMENT_BYTES).then(|| statements::split(text).into_iter().next()).flatten();
        let is_one_of = |keywords: &[&str]| {
            first.as_ref().is_some_and(|first| keywords.iter().any(|keyword| first.starts_with_keyword(keyword)))
        };
        if is_one_of(&["SUBSCRIBE", "WAIT", "REFRESH"]) {
            Self::Waiting
        } else if is_one_of(&["UPDATE", "DELETE", "TRUNCATE"]) {
            Self::Modifying
        } else if is_one_of(&["ERASE"]) {
            Self::Erasing
        } else {
            Self::Other
        }
    }
}

impl Gateway {
    /// Starts a statement, and returns its replies. An empty reply shows that it is still running.
    pub(crate) fn run_statement(&self, context: RequestContext, statement: Statement) -> Result<SqlReplies> {
        let (class, limit) = (Class::of(&statement.text), self.query_timeout);
        if class != Class::Waiting {
            let running = self.statements.token();
            let replies = self.spawn(move |sender| send_replies(context, statement, class, limit, sender))?;
            // The statement counts as running until the client has read the last reply.
            return Ok(replies.inspect(move |_| _ = &running).boxed());
        }
        let leaving = self.leaving.clone();
        let replies = self.spawn(move |sender| async move {
            tokio::select! {
                biased;
                () = leaving.cancelled() => Err(stopping(ErrorKind::Unavailable)),
                outcome = send_replies(context, statement, class, limit, sender) => outcome,
            }
        })?;
        Ok(replies.map_err(Error::without_effect).boxed())
    }
}

async fn send_replies(
    context: RequestContext,
    statement: Statement,
    class: Class,
    limit: Duration,
    sender: mpsc::Sender<Result<SqlReply>>,
) -> Result<()> {
    let Statement { text, parameters, caller, permit: _counted } = statement;
    let deadline = Instant::now() + limit;
    let starting = Box::pin(timeout_at(deadline, context.sql_with(&text, parameters, caller)));
    // Other statements get no heartbeats yet, because a client takes any reply to an INSERT to mean that it is done.
    let mut replies = if class == Class::Modifying {
        // A write that has begun to commit goes on after the timeout.
        let help = "check with SELECT whether it took effect. Then change fewer rows, or raise --query-timeout";
        with_heartbeats(starting, &sender).await.map_err(|_| too_long(limit).with_help(help))??
    } else {
        starting.await.map_err(|_| too_long(limit))??
    };
    let Some(first) = with_heartbeats(replies.next(), &sender).await.transpose()? else { return Ok(()) };
    let is_query = !first.columns.is_empty() && !first.endless && class != Class::Erasing;
    let sending = async {
        let mut next = Some(first);
        while let Some(reply) = next {
            let Ok(()) = sender.send(Ok(reply)).await else { break };
            next = with_heartbeats(replies.next(), &sender).await.transpose()?;
        }
        Ok(())
    };
    // Only queries time out. An operation on a job runs independently, so waiting for it holds no resources.
    if is_query { timeout_at(deadline, sending).await.map_err(|_| too_long(limit))? } else { sending.await }
}

//! Runs a prepared statement in a session.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use logmill_catalog::Catalog;
use logmill_engine::connection::{Chunk, Chunks, Prepared, ResultColumn, SqlType, SqlValue, StatementKind, TextValue};
use logmill_types::admin::SqlReply;
use logmill_types::{Error, ErrorCode, Result};

use super::prepare::{Plan, describe};
use super::values::{result_columns, rows_of};
use super::{Connection, definitions};
use crate::held::Writes;
use crate::session::{Parameters, Session};
use crate::statements::rows::{Piece, Rows};
use crate::statements::{self, insert, modify, select, subscribe};
use crate::syntax::{Kind, Statement};

/// A chunk has about this many values, which take more memory than they do in Arrow.
const VALUES_PER_CHUNK: usize = 16_384;

pub(super) fn plan_of(statement: &Prepared) -> &Plan {
    statement.plan.downcast_ref().expect("a connection runs only the statements that the engine has prepared")
}

enum Outcome {
    Chunks(Chunks),
    /// The statement's records, which are yet to be held, and its notices.
    Writes(Box<Writes>, Vec<String>),
}

fn only(chunk: Chunk) -> Chunks {
    stream::iter([Ok(chunk)]).boxed()
}

impl Connection {
    pub(super) async fn run(&mut self, statement: &Arc<Prepared>, values: Vec<TextValue>) -> Result<Chunks> {
        self.await_rollback().await;
        let ((catalog, permit), plan) = (self.broker.admit_statement().await?, plan_of(statement));
        if let Some(rows) = self.look_up(statement, &catalog, &values).await? {
            return Ok(only(Chunk { rows, ..Chunk::default() }));
        }
        let is_held = self.is_in_transaction || self.is_batch || !self.held.is_empty();
        let mut steps = Vec::new();
        if is_held {
            let mut session = self.session();
            if let Some(step) = Box::pin(definitions::make_way(&session, &self.steps, &plan.statement)).await? {
                self.steps.push(step);
                session = session.refreshed().await?;
            }
            definitions::require_unaffected(&session, &self.steps, &plan.statement)?;
            let may_wait = self.is_in_transaction || statement.kind == StatementKind::Truncate;
            if may_wait
                && let Some(steps) = Box::pin(definitions::deferred(&session, &self.steps, &plan.statement)).await?
            {
                self.steps.extend(steps);
                return Ok(only(Chunk::default()));
            }
            if let (true, StatementKind::Definition(title)) = (self.is_in_transaction, statement.kind) {
                steps = definitions::undoing(&session, &plan.statement, title)?;
            }
        }
        let takes_effect = self.commit_held_if_needed(statement.kind, is_held).await?;
        let length = plan.text.len() + values.iter().flatten().map(String::len).sum::<usize>();
        let parameters = Arc::new(Parameters { types: plan.types.clone(), values: Some(values) });
        let (session, prepared) = (Session { parameters, ..self.session() }, statement.clone());
        let outcome = Box::pin(session.plan_statement(length, |session| outcome(session, prepared, is_held))).await?;
        self.has_committed_early |= takes_effect;
        self.steps.extend(steps);
        match outcome {
            Outcome::Writes(writes, notices) => {
                let affected = writes.count();
                self.hold(*writes).map(|()| only(Chunk { affected, notices, rows: Vec::new() }))
            }
            Outcome::Chunks(chunks) => {
                let (broker, statement) = (self.broker.clone(), statement.clone());
                // The statement counts against the user's quota until its result is dropped.
                let redact = move |error| (&permit, broker.redact(error, &plan_of(&statement).text)).1;
                Ok(chunks.map_err(redact).boxed())
            }
        }
    }

    async fn look_up(
        &mut self,
        statement: &Prepared,
        catalog: &Catalog,
        values: &[TextValue],
    ) -> Result<Option<Vec<Vec<SqlValue>>>> {
        let plan = plan_of(statement);
        let known = plan.look_up.lock().clone().filter(|_| self.held.is_empty() && self.steps.is_empty());
        let look_up = match known {
            Some(stale) if !stale.is_current(catalog) => {
                let parameters = Arc::new(Parameters { types: plan.types.clone(), values: None });
                let session = Session { parameters, ..self.session() };
                require_same_columns(&Box::pin(describe(&session, &plan.statement, &plan.text)).await?.0, statement)?;
                plan.plan_look_up(&session, &statement.parameters)
            }
            known => known,
        };
        let Some(look_up) = look_up else { return Ok(None) };
        look_up.run(&*self.broker, catalog, values).await
    }

    /// Commits the held writes, or fails, if the statement cannot be held with them.
    ///
    /// Returns whether the statement takes effect at once, so that a rollback cannot undo it.
    async fn commit_held_if_needed(&mut self, kind: StatementKind, is_held: bool) -> Result<bool> {
        match kind {
            StatementKind::Query | StatementKind::Insert => Ok(false),
            StatementKind::Update | StatementKind::Delete | StatementKind::Truncate => Ok(!is_held),
            StatementKind::Wait | StatementKind::Subscribe if self.is_in_transaction && !self.held.is_empty() => {
                Err(definitions::not_atomic(
                    "no job or subscription sees a transaction's writes before it commits".to_owned(),
                ))
            }
            _ if self.is_in_transaction => Ok(false),
            _ => {
                let had_writes = !self.held.is_empty() || !self.steps.is_empty();
                self.store_held().await?;
                self.has_committed_early |= had_writes;
                Ok(!matches!(kind, StatementKind::Wait | StatementKind::Subscribe))
            }
        }
    }
}

async fn outcome(session: Session, statement: Arc<Prepared>, is_held: bool) -> Result<Outcome> {
    let plan = plan_of(&statement);
    let held = |(writes, notices)| Outcome::Writes(Box::new(writes), notices);
    Ok(Outcome::Chunks(match &plan.statement {
        Statement::Insert(insert) => return insert::writes(&session, insert).await.map(held),
        Statement::Modify(modify) if is_held => return modify::writes(&session, modify).await.map(held),
        Statement::Modify(modify) => {
            let (affected, notices) = modify::run(&session, modify).await?;
            only(Chunk { affected, notices, rows: Vec::new() })
        }
        Statement::Select(query) => chunks(select::run(&session, query).await?, &statement)?,
        Statement::Subscribe { table, after } => {
            chunks(subscribe::run(&session, table, after.as_deref())?, &statement)?
        }
        other => {
            if let Statement::Drop { kind: Kind::Table, name, topic: None, .. } = other {
                statements::drop::require_no_rows_left(&session, name).await?;
            }
            // A view's columns have the same names whichever client has created it.
            let (caller, parameters) = (session.broker.new_caller(), Arc::default());
            let session = Session { has_postgres_names: false, parameters, ..session };
            let replies: Vec<_> = statements::execute(session, &plan.text, caller).await?.try_collect().await?;
            stream::iter(replies.into_iter().map(text_chunk).collect::<Vec<_>>()).boxed()
        }
    }))
}

/// Converts a reply whose rows are JSON objects of strings.
fn text_chunk(SqlReply { rows, notices, .. }: SqlReply) -> Result<Chunk> {
    let row = |object: &String| {
        let members: serde_json::Map<_, _> =
            serde_json::from_str(object).map_err(|it| Error::internal(it.to_string()))?;
        Ok(members.values().map(|value| SqlValue::Text(value.as_str().unwrap_or_default().to_owned())).collect())
    };
    Ok(Chunk { rows: rows.iter().map(row).collect::<Result<_>>()?, notices, affected: 0 })
}

/// Fails unless the client can read these columns as the ones that it was told of. Only their digits may differ.
fn require_same_columns(columns: &[ResultColumn], statement: &Prepared) -> Result<()> {
    fn is_like(own: &SqlType, told: &SqlType) -> bool {
        match (own, told) {
            (SqlType::Array(own), SqlType::Array(told)) => is_like(own, told),
            _ => std::mem::discriminant(own) == std::mem::discriminant(told),
        }
    }
    let is_same = |(own, told): (&ResultColumn, &ResultColumn)| own.name == told.name && is_like(&own.kind, &told.kind);
    if columns.len() == statement.columns.len() && columns.iter().zip(&statement.columns).all(is_same) {
        return Ok(());
    }
    // Drivers know this text of PostgreSQL's, and prepare the statement again.
    Err(Error::invalid("cached plan must not change result type")
        .with_code(ErrorCode::Unsupported)
        .with_help("prepare the statement again, since the columns of its result have changed"))
}

fn chunks(Rows { columns, pieces, .. }: Rows, statement: &Prepared) -> Result<Chunks> {
    require_same_columns(&result_columns(&columns), statement)?;
    let (step, columns) = ((VALUES_PER_CHUNK / columns.len().max(1)).max(1), Arc::new(columns));
    let chunks = pieces.map_ok(move |piece| match piece {
        Piece::Notices(notices) => only(Chunk { notices, ..Chunk::default() }),
        Piece::Rows(batch) => {
            let (columns, starts) = (columns.clone(), (0..batch.num_rows()).step_by(step));
            let chunk = move |start| {
                let part = batch.slice(start, step.min(batch.num_rows() - start));
                Ok(Chunk { rows: rows_of(part.columns().iter().zip(&*columns), part.num_rows())?, ..Chunk::default() })
            };
            stream::iter(starts).map(chunk).boxed()
        }
    });
    Ok(chunks.try_flatten().boxed())
}

//! The PostgreSQL sink. Each transaction writes rows and moves the partition's position in the database, but only if
//! the position and the epoch stored there are this task's. So a retry or a deposed leader changes nothing.

mod connection;
mod copy;
mod positions;
mod statements;
mod table;
mod values;
mod versions;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::OptionFuture;
use logmill_engine::Stop;
use logmill_runtime::SinkTask;
use logmill_types::{Error, ErrorKind, Result};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

pub(crate) use self::connection::Settings;
use self::connection::{Target, explain};
use self::copy::Lines;
use self::positions::{PartitionPosition, PositionTable};
use self::statements::Statements;
use self::values::TableColumn;
use self::versions::Versions;
use crate::Plan;
use crate::options::Secrets;
use crate::rows::{RowBatch, RowDecoder, RowOutcome, RowSchema};

const READ_BYTES: usize = 2 << 20;

/// A transaction that takes longer is given up, and tried again on a new connection.
const TRANSACTION_TIME: Duration = Duration::from_secs(120);
/// After the database refuses a batch, its rows are tried one by one, at most this many per transaction.
const ROWS_TRIED_SINGLY: usize = 1000;

#[derive(derive_more::From)]
enum Fault {
    /// A problem that may be temporary, so the sink retries.
    #[from(skip)]
    Trouble(String),
    #[from(Stop, Error)]
    Stop(Stop),
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Trouble(explain(&error))
    }
}

/// Whether a row caused the error, through its data, a constraint, a size limit, or a trigger that raised.
fn blames_a_row(error: &tokio_postgres::Error, columns: &[TableColumn]) -> bool {
    let Some(said) = error.as_db_error() else { return false };
    match said.code() {
        &SqlState::SEQUENCE_GENERATOR_LIMIT_EXCEEDED => false,
        // A violation without a constraint name means that the table lacks a partition.
        &SqlState::CHECK_VIOLATION => said.constraint().is_some(),
        &SqlState::NOT_NULL_VIOLATION => said.column().is_none_or(|name| columns.iter().any(|it| it.name == name)),
        // A cardinality violation means that the database treats two keys in one statement as equal.
        &SqlState::PROGRAM_LIMIT_EXCEEDED | &SqlState::CARDINALITY_VIOLATION => true,
        other => ["22", "23", "44", "P0"].contains(&&other.code()[..2]),
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let late = |_| Err(Fault::Trouble("the database does not answer".to_owned()));
    tokio::time::timeout(TRANSACTION_TIME, call).await.unwrap_or_else(late)
}

/// The PostgreSQL part of `SinkEngine::prepare`.
pub(crate) async fn prepare(target: Target, shape: &RowSchema, is_new: bool) -> Result<bool> {
    let preparing = async {
        let client = target.connect("logmill").await?;
        table::create_or_check(&client, &target, shape, is_new).await
    };
    in_time(preparing).await.map_err(|fault| match fault {
        Fault::Trouble(reason) => {
            Error::invalid(reason).with_help("check its url, and the user's rights in that database")
        }
        Fault::Stop(Stop::Failed(failure)) => {
            Error::new(ErrorKind::Conflict, failure.reason).with_help("alter the table, or name another")
        }
        Fault::Stop(Stop::Interrupted(error)) => error,
    })
}

pub(crate) async fn run(
    sink_task: &mut SinkTask,
    plan: &Plan,
    target: Target,
    mut decoder: Box<dyn RowDecoder>,
    secrets: &Secrets,
) -> Result<(), Stop> {
    let (position_table, mut most_rows) = (PositionTable::new(sink_task, plan, &target), u64::MAX);
    loop {
        match deliver(sink_task, &position_table, &target, &mut *decoder, &mut most_rows).await {
            Ok(()) => return Ok(()),
            Err(Fault::Stop(stop)) => return Err(stop),
            Err(Fault::Trouble(trouble)) => sink_task.back_off(&secrets.hide(&trouble), Duration::ZERO).await?,
        }
    }
}

struct Session<'a> {
    client: Client,
    position_table: &'a PositionTable,
    columns: Vec<TableColumn>,
    statements: Statements,
    moving: tokio_postgres::Statement,
    /// Present if the changes of one key may be spread over several partitions.
    versions: Option<Versions>,
}

/// Delivers rows over one connection until the task has finished. `most_rows` limits the batch size. It shrinks after a
/// failure, so that a batch cannot time out for ever, and grows again on success.
async fn deliver(
    sink_task: &mut SinkTask,
    position_table: &PositionTable,
    target: &Target,
    decoder: &mut dyn RowDecoder,
    most_rows: &mut u64,
) -> Result<(), Fault> {
    let (shape, logged) = (decoder.shape().clone(), sink_task.positions());
    let has_versions = shape.keys_can_move && sink_task.spec().inputs.iter().any(|topic| topic.partition_count() > 1);
    let opening = async {
        let client = target.connect(&position_table.application_name()).await?;
        let positions = position_table.take(&client, &logged).await?;
        Ok((Session::open(client, position_table, target, (&shape, has_versions)).await?, positions))
    };
    let (session, mut positions) = sink_task.watch(in_time(opening)).await??;
    for (partition, position) in &positions {
        // The previous epoch may have delivered records that arrived while `job finish` chose the stop offset.
        position.check(*partition, sink_task.committed(*partition)?, sink_task.position(*partition))?;
    }
    let next = |sink_task: &SinkTask, positions: &BTreeMap<u32, PartitionPosition>| {
        let from = positions.iter().map(|(partition, it)| (*partition, it.next.min(sink_task.position(*partition))));
        Vec::from_iter(from)
    };
    if next(sink_task, &positions).iter().all(|(at, from)| sink_task.readable(*at).is_ok_and(|it| it.end <= *from)) {
        sink_task.note_success().await?;
    }
    // `newest` is the latest time among the versions yet to be deleted. `expiry` resolves once some can be deleted.
    let (mut newest, mut expiry) = (has_versions.then(|| sink_task.now()), None);
    while next(sink_task, &positions).into_iter().any(|(partition, from)| !sink_task.ends_at(partition, from)) {
        expiry = expiry.or_else(|| newest.take().map(|time| sink_task.processed_before(time)));
        let offsets = next(sink_task, &positions);
        let expired = tokio::select! {
            biased;
            Some(time) = OptionFuture::from(expiry.as_mut()) => Some(time?),
            readable = sink_task.wait(offsets) => readable.map(|()| None)?,
        };
        if let Some((time, versions)) = expired.zip(session.versions.as_ref()) {
            expiry = None;
            sink_task.watch(in_time(versions.delete_before(&session.client, time))).await??;
        }
        for (&partition, position) in &mut positions {
            // The database is ahead after a crash, and behind if it was restored from a backup.
            let (logged, end) = (sink_task.position(partition), sink_task.readable(partition)?.end);
            let from = logged.min(position.next);
            let until = if logged == position.next { end } else { end.min(logged.max(position.next)) };
            let until = until.min(from.max(sink_task.readable(partition)?.start).saturating_add(*most_rows));
            if from >= until {
                continue;
            }
            let mut row_batch = RowBatch::read(sink_task, decoder, (partition, from..until), READ_BYTES).await?;
            let lines = Lines::new(&mut row_batch, &shape, &session.columns)?;
            if position.next == from {
                let before = std::mem::replace(most_rows, (row_batch.offsets.len() as u64 / 4).max(1));
                let Some(after) = sink_task.watch(in_time(session.write(&row_batch, &lines, position))).await?? else {
                    *most_rows = ROWS_TRIED_SINGLY as u64;
                    continue;
                };
                *most_rows =
                    if after.refused.len() > position.refused.len() { before } else { before.saturating_mul(2) };
                (*position, newest) = (after, newest.max(row_batch.stored_at.last().copied().filter(|_| has_versions)));
            }
            sink_task.note_success().await?;
            if logged == from {
                for (offset, fate) in row_batch.offsets.iter().zip(&mut row_batch.rows.fates) {
                    if let Some(reason) = position.refused.get(offset) {
                        *fate = RowOutcome::Refused(reason.clone());
                    }
                }
                row_batch.account(sink_task)?;
                sink_task.commit().await?;
                // The previous commit has been applied, so the refusals that it recorded are no longer needed.
                position.refused.retain(|offset, _| *offset >= from);
            }
        }
    }
    Ok(())
}

impl<'a> Session<'a> {
    async fn open(
        client: Client,
        position_table: &'a PositionTable,
        target: &Target,
        (shape, has_versions): (&RowSchema, bool),
    ) -> Result<Self, Fault> {
        let columns = table::columns(&client, target, shape).await?.map_err(Fault::Trouble)?;
        let mut versions = None;
        if has_versions {
            table::create_versions(&client, target).await?;
            versions = Some(Versions::new(&client, &target.versions, &position_table.sink).await?);
        }
        let statements = Statements::new(&client, &target.table, &columns, shape).await?;
        let moving = position_table.prepare_move(&client).await?;
        Ok(Self { client, position_table, columns, statements, moving, versions })
    }

    /// Selects the rows to write. It must run inside the open transaction.
    async fn rows(&self, row_batch: &RowBatch, lines: &Lines) -> Result<Vec<usize>, Fault> {
        let Some(versions) = &self.versions else { return Ok(row_batch.live()) };
        versions.newest(&self.client, row_batch, lines, row_batch.live()).await
    }

    /// Writes a batch and returns the new position, or `None` if it has a bad row and too many rows to try singly.
    async fn write(
        &self,
        row_batch: &RowBatch,
        lines: &Lines,
        before: &PartitionPosition,
    ) -> Result<Option<PartitionPosition>, Fault> {
        let mut after = PartitionPosition { next: row_batch.range.offsets.end, refused: before.refused.clone() };
        let move_to = async |after: &PartitionPosition| {
            self.position_table.move_to(&self.client, &self.moving, row_batch.range.partition, before.next, after).await
        };
        let writing = async {
            Ok::<_, Fault>(self.statements.apply(&self.client, lines, &self.rows(row_batch, lines).await?).await)
        };
        // These statements are pipelined. None takes effect before the COMMIT.
        let (begun, moved, written) = futures::join!(self.client.batch_execute("BEGIN"), move_to(&after), writing);
        begun?;
        moved?;
        let committed = match written? {
            Ok(()) => self.client.batch_execute("COMMIT").await,
            failed => failed,
        };
        match committed {
            Err(error) if blames_a_row(&error, &self.columns) => {}
            committed => return Ok(committed.map(|()| Some(after))?),
        }
        if row_batch.offsets.len() > ROWS_TRIED_SINGLY {
            return Ok(self.client.batch_execute("ROLLBACK").await.map(|()| None)?);
        }

        self.client.batch_execute("ROLLBACK; BEGIN; SET CONSTRAINTS ALL IMMEDIATE").await?;
        let rows = self.rows(row_batch, lines).await?;
        for (row, outcome) in
            rows.iter().zip(self.statements.apply_each(&self.client, (row_batch, lines), &rows).await?)
        {
            match outcome {
                Err(error) if blames_a_row(&error, &self.columns) => {
                    after.refuse(row_batch.offsets[*row], &explain(&error))
                }
                outcome => outcome?,
            }
        }
        move_to(&after).await?;
        Ok(self.client.batch_execute("COMMIT").await.map(|()| Some(after))?)
    }
}

//! Sends a statement's rows. The next chunk is pulled only once the socket has taken the last.

use futures::{FutureExt, StreamExt};
use logmill_engine::connection::{Chunks, SqlValue, StatementKind};
use pgwire::messages::copy::MESSAGE_TYPE_BYTE_COPY_DATA;
use pgwire::messages::data::{FieldDescription, MESSAGE_TYPE_BYTE_DATA_ROW, RowDescription};

use super::Session;
use crate::copy::CopyWriter;
use crate::failure::{Failure, Outcome, state};
use crate::interrupts::Watch;
use crate::messages::without_nul;
use crate::types::{Column, Format};

/// A result that never has to wait checks for a lost client after this many chunks.
const PULLS_PER_PROBE: u64 = 16;

/// A result that is being read.
pub(super) struct Rows {
    /// It is `None` once the last chunk has been pulled.
    chunks: Option<Chunks>,
    buffered: std::vec::IntoIter<Vec<SqlValue>>,
    kind: StatementKind,
    pulls: u64,
    pub affected: u64,
}

impl Rows {
    pub fn new(chunks: Chunks, kind: StatementKind) -> Self {
        Self { chunks: Some(chunks), buffered: Default::default(), kind, pulls: 0, affected: 0 }
    }

    pub fn of(rows: Vec<Vec<SqlValue>>) -> Self {
        Self { chunks: None, buffered: rows.into_iter(), kind: StatementKind::Query, pulls: 0, affected: 0 }
    }
}

pub(super) enum Sink<'a, 'b> {
    /// The rows are sent with these format codes.
    Rows(&'a [i16]),
    Copy(&'a mut CopyWriter<'b>),
    Discard,
}

pub(super) fn description(columns: &[Column], formats: &[i16]) -> RowDescription {
    let describe = |(at, Column { name, kind }): (usize, &Column)| {
        let format = (Format::at(formats, at) == Format::Binary).into();
        FieldDescription::new(without_nul(name), 0, 0, kind.oid, kind.size, kind.modifier, format)
    };
    RowDescription::new(columns.iter().enumerate().map(describe).collect())
}

impl Session {
    /// Sends up to `limit` rows. Returns their number, and whether the result has ended.
    ///
    /// With a limit, a subscription returns as soon as it has sent a row and has no more at hand.
    pub(super) async fn send_rows(
        &mut self,
        rows: &mut Rows,
        columns: &[Column],
        mut sink: Sink<'_, '_>,
        limit: Option<u64>,
    ) -> Outcome<(u64, bool)> {
        let (watch, mut count, mut body) = (self.watch(rows.kind), 0, Vec::with_capacity(128));
        let is_subscription = rows.kind == StatementKind::Subscribe;
        while Some(count) != limit {
            if let Some(row) = rows.buffered.next() {
                self.send_row(&row, columns, &mut sink, &mut body)?;
                count += 1;
                if self.socket.is_full() {
                    self.interrupts.transfer(watch, self.socket.flush()).await?;
                }
            } else if is_subscription && limit.is_some() && count > 0 {
                break;
            } else {
                if is_subscription {
                    self.interrupts.transfer(watch, self.socket.flush()).await?;
                }
                if !self.pull(rows, watch).await? {
                    return Ok((count, true));
                }
            }
        }
        Ok((count, false))
    }

    fn send_row(
        &mut self,
        row: &[SqlValue],
        columns: &[Column],
        sink: &mut Sink<'_, '_>,
        body: &mut Vec<u8>,
    ) -> Outcome {
        body.clear();
        match sink {
            Sink::Discard => Ok(()),
            _ if row.len() != columns.len() => {
                Err(Failure::new(state::INTERNAL_ERROR, "a row does not have the columns that were described"))
            }
            Sink::Rows(formats) => {
                body.extend((row.len() as u16).to_be_bytes());
                for (at, (column, value)) in columns.iter().zip(row).enumerate() {
                    column.kind.write_field(body, value, Format::at(formats, at))?;
                }
                self.socket.send_body(MESSAGE_TYPE_BYTE_DATA_ROW, body)
            }
            Sink::Copy(writer) => {
                writer.write_row(body, row)?;
                self.socket.send_body(MESSAGE_TYPE_BYTE_COPY_DATA, body)
            }
        }
    }

    /// Pulls the next chunk, and returns false if there is none.
    async fn pull(&mut self, rows: &mut Rows, watch: Watch) -> Outcome<bool> {
        let Some(chunks) = &mut rows.chunks else { return Ok(false) };
        if watch.needs_client {
            // A result whose chunks are always ready would otherwise never yield, and could not be stopped.
            tokio::task::coop::consume_budget().await;
            self.interrupts.check(watch)?;
            rows.pulls += 1;
            if rows.pulls.is_multiple_of(PULLS_PER_PROBE)
                && let Some(failure) = self.socket.closed().now_or_never()
            {
                return Err(failure);
            }
        }
        let next = self.interrupts.call(watch, &mut self.socket, chunks.next()).await;
        let Some(chunk) = next.map_err(|interrupt| self.transaction.interrupted(rows.kind, interrupt))?.transpose()?
        else {
            rows.chunks = None;
            return Ok(false);
        };
        (rows.buffered, rows.affected) = (chunk.rows.into_iter(), rows.affected + chunk.affected);
        if !chunk.notices.is_empty() {
            chunk.notices.into_iter().for_each(|notice| self.notice(notice));
            let flushed = self.interrupts.transfer(watch, self.socket.flush()).await;
            flushed.map_err(|interrupt| self.transaction.interrupted(rows.kind, interrupt))?;
        }
        Ok(true)
    }
}

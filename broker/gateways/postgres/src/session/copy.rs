//! The exchanges of COPY FROM STDIN and COPY TO STDOUT.

use logmill_engine::connection::{StatementKind, TextValue};
use logmill_types::units::shorten_reason;
use pgwire::messages::copy::{CopyDone, CopyFail, CopyInResponse, CopyOutResponse, MESSAGE_TYPE_BYTE_COPY_DATA};

use super::Session;
use super::rows::Sink;
use super::statement::{Statement, check_width};
use crate::copy::{CopyReader, CopyWriter, Layout, Options};
use crate::failure::{Failure, Outcome, state};
use crate::socket::MAX_MESSAGE_BYTES;
use crate::types::Column;

/// Rows go to the engine once they take about this much memory.
const BATCH_BYTES: usize = 256 << 10;

/// Returns the format of the whole, the number of columns, and the format of each.
fn formats(options: &Options, columns: &[Column]) -> (i8, i16, Vec<i16>) {
    let is_binary = options.layout == Layout::Binary;
    (is_binary.into(), columns.len() as i16, vec![is_binary.into(); columns.len()])
}

impl Session {
    pub(super) async fn copy_in(&mut self, table: &str, names: &[String], options: &Options) -> Outcome<String> {
        self.require_writable()?;
        let watch = self.watch(StatementKind::Insert);
        let columns = self.interrupts.call(watch, &mut self.socket, self.sql.copy_columns(table, names)).await??;
        let columns = Vec::from_iter(columns.iter().map(Column::from));
        check_width(&columns)?;
        let (mut reader, (format, count, each)) = (CopyReader::new(options, &columns)?, formats(options, &columns));
        self.socket.send(CopyInResponse::new(format, count, each));
        self.interrupts.transfer(watch, self.socket.flush()).await?;
        let (mut batch, mut bytes, mut is_last) = (Vec::new(), 0, false);
        while !is_last {
            self.interrupts.check(watch)?;
            let frame = self.interrupts.transfer(watch, self.socket.read(MAX_MESSAGE_BYTES)).await?;
            match frame.tag() {
                b'd' => reader.push(frame.body())?,
                b'c' => is_last = true,
                b'f' => {
                    let reason = shorten_reason(&frame.decode::<CopyFail>()?.message);
                    return Err(Failure::new(state::QUERY_CANCELED, format!("the client gave up COPY: {reason}")));
                }
                // A driver sends these after any Execute, without knowing that it began a COPY.
                b'H' | b'S' => continue,
                b'X' => return Err(Failure::disconnected()),
                other => return Err(Failure::protocol(format!("a message of type {other} came during COPY")).fatal()),
            }
            loop {
                let row = reader.next_row(is_last)?;
                let has_more = row.is_some();
                bytes +=
                    row.iter().flatten().map(|it| size_of_val(it) + it.as_ref().map_or(0, String::len)).sum::<usize>();
                batch.extend(row);
                if bytes >= BATCH_BYTES || is_last && !has_more && !batch.is_empty() {
                    let holding = self.sql.copy(table, names, std::mem::take(&mut batch));
                    self.interrupts.call(watch, &mut self.socket, holding).await??;
                    bytes = 0;
                }
                if !has_more {
                    break;
                }
            }
        }
        Ok(format!("COPY {}", reader.rows))
    }

    pub(super) async fn copy_out(
        &mut self,
        query: &Statement,
        values: Vec<TextValue>,
        options: &Options,
    ) -> Outcome<String> {
        let columns = query.columns.as_deref().unwrap_or_default();
        let (mut writer, (format, count, each)) = (CopyWriter::new(options, columns)?, formats(options, columns));
        let mut rows = self.start(query, values, &each).await?;
        self.socket.send(CopyOutResponse::new(format, count, each));
        if let Some(header) = writer.header() {
            self.socket.send_body(MESSAGE_TYPE_BYTE_COPY_DATA, &header)?;
        }
        let (sent, _) = self.send_rows(&mut rows, columns, Sink::Copy(&mut writer), None).await?;
        if let Some(trailer) = writer.trailer() {
            self.socket.send_body(MESSAGE_TYPE_BYTE_COPY_DATA, &trailer)?;
        }
        self.socket.send(CopyDone::new());
        Ok(format!("COPY {sent}"))
    }
}

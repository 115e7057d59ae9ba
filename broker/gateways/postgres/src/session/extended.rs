//! The messages of the extended query protocol.

use std::sync::Arc;

use logmill_engine::connection::TextValue;
use logmill_types::units::counted;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, TARGET_TYPE_BYTE_STATEMENT,
};

use super::statement::{self, Statement};
use super::{Session, rows};
use crate::failure::{Failure, Outcome, state};
use crate::types::{Format, MAX_TEXT_BYTES, read_value, too_much_text};

/// Checks a list of format codes for `count` values.
fn check_formats(codes: &[i16], count: usize, noun: &str) -> Outcome {
    if codes.len() > 1 && codes.len() != count {
        return Err(Failure::protocol(format!("Bind has {} formats for {}", codes.len(), counted(count as u64, noun))));
    }
    match codes.iter().find(|code| !matches!(code, 0 | 1)) {
        Some(code) => Err(Failure::new(state::INVALID_PARAMETER_VALUE, format!("there is no format with code {code}"))),
        None => Ok(()),
    }
}

/// Returns the parameters as text, and their size.
fn parameters(bind: &Bind, statement: &Statement) -> Outcome<(Vec<TextValue>, usize)> {
    let (given, wanted) = (bind.parameters.len(), statement.parameters.len());
    check_formats(&bind.parameter_format_codes, given, "parameter")?;
    if given != wanted {
        let problem = format!("Bind has {}, and the statement takes {wanted}", counted(given as u64, "parameter"));
        return Err(Failure::protocol(problem));
    }
    let (mut values, mut bytes) = (Vec::with_capacity(given), given * size_of::<TextValue>());
    for (at, (value, kind)) in bind.parameters.iter().zip(&statement.parameters).enumerate() {
        let text = value.as_ref().map(|value| read_value(*kind, value, Format::at(&bind.parameter_format_codes, at)));
        let text = text.transpose().map_err(|failure| failure.context(format_args!("parameter ${}", at + 1)))?;
        bytes += text.as_ref().map_or(0, String::len);
        if bytes > MAX_TEXT_BYTES {
            return Err(too_much_text());
        }
        values.push(text);
    }
    Ok((values, bytes))
}

impl Session {
    pub(super) async fn parse(&mut self, parse: Parse) -> Outcome {
        if parse.name.is_none() {
            self.statements.remove("");
        }
        let text = match statement::split(&parse.query)?[..] {
            [] => "",
            [text] => text,
            _ => {
                return Err(Failure::new(state::SYNTAX_ERROR, "a prepared statement cannot hold several statements")
                    .with_hint("send them one at a time, or as a query without parameters"));
            }
        };
        let statement = self.prepare(text, &parse.type_oids).await?;
        let bytes = statement.bytes;
        self.statements.insert(parse.name.unwrap_or_default(), Arc::new(statement), bytes)?;
        self.socket.send(ParseComplete::new());
        Ok(())
    }

    pub(super) fn bind(&mut self, bind: Bind) -> Outcome {
        let statement = self.statements.get(bind.statement_name.as_deref().unwrap_or_default())?.clone();
        self.transaction.admit(statement.command())?;
        let (values, bytes) = parameters(&bind, &statement)?;
        let formats = bind.result_column_format_codes;
        if let Some(columns) = self.columns_of(&statement) {
            check_formats(&formats, columns.len(), "column")?;
        }
        // The portal keeps its statement alive, even if the client closes that.
        let bytes = bytes + statement.bytes + 2 * formats.len();
        let portal = self.new_portal(statement, values, formats);
        self.portals.insert(bind.portal_name.unwrap_or_default(), portal, bytes)?;
        self.socket.send(BindComplete::new());
        Ok(())
    }

    pub(super) fn describe(&mut self, describe: Describe) -> Outcome {
        let (name, is_statement) =
            (describe.name.unwrap_or_default(), describe.target_type == TARGET_TYPE_BYTE_STATEMENT);
        let (statement, formats) = match is_statement {
            true => (self.statements.get(&name)?, &[][..]),
            false => self.portals.get(&name).map(|portal| (&portal.statement, &portal.formats[..]))?,
        };
        let description = self.columns_of(statement).map(|columns| rows::description(&columns, formats));
        if description.is_some() {
            self.transaction.admit(None)?;
        }
        if is_statement {
            self.socket.send(ParameterDescription::new(statement.parameters.iter().map(|kind| kind.oid).collect()));
        }
        match description {
            Some(description) => self.socket.send(description),
            None => self.socket.send(NoData::new()),
        }
        Ok(())
    }

    pub(super) async fn execute(&mut self, execute: Execute) -> Outcome {
        let name = execute.name.unwrap_or_default();
        self.transaction.admit(self.portals.get(&name)?.statement.command())?;
        if self.is_implicit_change(&self.portals.get(&name)?.statement) {
            // A client gets no reply before it has sent Sync or Flush, so it does not wait for one yet.
            let next = tokio::select! {
                biased;
                next = self.socket.peek() => next?,
                failure = self.interrupts.leaving() => return Err(failure),
            };
            if next != b'S' {
                self.sql.expect_more();
            }
        }
        // The portal is out of the list while it runs, so one that fails is dropped.
        let (mut entry, transaction) = (self.portals.take(&name)?, self.transaction.number);
        let limit = u64::try_from(execute.max_rows).ok().filter(|limit| *limit > 0);
        let progress = self.run(&mut entry.item, limit).await?;
        if self.transaction.number == transaction && self.portals.find(&name).is_none() {
            self.portals.put_back(name, entry);
        }
        self.report(progress);
        Ok(())
    }

    /// Closing something that does not exist is no error.
    pub(super) fn close(&mut self, close: Close) {
        let name = close.name.unwrap_or_default();
        match close.target_type {
            TARGET_TYPE_BYTE_STATEMENT => drop(self.statements.remove(&name)),
            _ => drop(self.portals.remove(&name)),
        }
        self.socket.send(CloseComplete::new());
    }
}

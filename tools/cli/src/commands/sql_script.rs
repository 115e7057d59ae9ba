//! Reads a script of SQL statements, runs them and prints their results.

use std::io::{self, Read};
use std::path::Path;

use logmill_client::{Client, Error, Result, SqlEvent};
use logmill_types::statements::{self, Statement};
use serde::de::DeserializeOwned;

use super::deploy::read_module;
use super::sql_subscribe;
use crate::failure::{Failure, Outcome};
use crate::object::cells;
use crate::output::{Output, harmless, note, print, print_table};

/// A table is laid out for this many rows at a time, so a long result needs little memory.
const ROWS_PER_TABLE: usize = 10_000;

pub fn read_script(file: Option<&Path>) -> Result<String> {
    let read = || {
        let source: Box<dyn Read> = match file {
            Some(path) => Box::new(std::fs::File::open(path)?),
            None => Box::new(io::stdin()),
        };
        io::read_to_string(encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).build(source))
    };
    let name = file.map_or("stdin".into(), Path::to_string_lossy);
    let script = read().map_err(|cause| Error::invalid(format!("cannot read {name}: {cause}")))?;
    // With bare CR line endings, the first `--` comment would swallow the rest of the script.
    Ok(if script.contains('\n') { script } else { script.replace('\r', "\n") })
}

/// Runs a script, and stops at the first statement that fails. The statements before it have taken effect.
pub async fn run_script(client: &Client, output: Output, script: &str, file: Option<&Path>) -> Outcome {
    let statements = statements::split(script);
    if statements.is_empty() {
        note("warning: there is no statement to run");
    }
    for (number, statement) in (1..).zip(&statements) {
        let outcome = match run_statement(client, output, statement, file).await {
            // Nobody reads the rows, but the later statements must still take effect.
            Err(Failure::ClosedPipe) => Ok(()),
            outcome => outcome,
        };
        outcome.map_err(|failure| match (failure, file) {
            (Failure::Error(error), Some(path)) => {
                error.context(format!("{}, line {}", path.display(), statement.line)).into()
            }
            (Failure::Error(error), None) if statements.len() > 1 => {
                error.context(format!("statement {number}")).into()
            }
            (failure, _) => failure,
        })?;
    }
    Ok(())
}

/// Runs a statement whose rows are all of one known form.
pub async fn rows_of<T: DeserializeOwned>(client: &Client, statement: &str) -> Result<Vec<T>> {
    let parse =
        |row: String| serde_json::from_str(&row).map_err(|cause| Error::invalid(format!("the node's reply: {cause}")));
    client.sql(statement).await?.rows().await?.into_iter().map(parse).collect()
}

pub fn quoted_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

async fn run_statement(client: &Client, output: Output, statement: &Statement<'_>, script: Option<&Path>) -> Outcome {
    let mut result = match statement.attached_file() {
        Some(path) => {
            let beside_script = script.and_then(Path::parent).unwrap_or(Path::new("")).join(path);
            client.sql_with_file(statement.text, read_module(&beside_script)?).await?
        }
        None => client.sql(statement.text).await?,
    };
    if result.is_endless() {
        return sql_subscribe::print_rows(result, output).await;
    }
    let (mut header, mut rows, mut notices) = (Vec::new(), Vec::new(), Vec::new());
    let print_rows = |header: &[String], rows: Vec<String>| match output.is_json() {
        true if rows.is_empty() => Ok(()),
        true => print(rows.join("\n")),
        // The statements of SHOW CREATE are printed as a script.
        false if header == ["statement"] && statement.starts_with_keyword("SHOW") => {
            let ending = |text: &str| if text.lines().last().is_some_and(|it| it.contains("--")) { "\n;" } else { ";" };
            rows.iter()
                .flat_map(|row| cells(row))
                .try_for_each(|text| print(harmless(&text.replace('\t', "    ").replace('\r', "")) + ending(&text)))
        }
        false => print_table(header, rows.iter().map(|row| cells(row))),
    };
    while let Some(event) = result.next().await? {
        match event {
            SqlEvent::Columns(columns) => header = columns.into_iter().map(|column| column.name).collect(),
            SqlEvent::Row(row) if rows.len() == ROWS_PER_TABLE => {
                print_rows(&header, std::mem::replace(&mut rows, vec![row]))?
            }
            SqlEvent::Row(row) => rows.push(row),
            SqlEvent::Notice(notice) => notices.push(notice),
            _ => {}
        }
    }
    if !header.is_empty() {
        print_rows(&header, rows)?;
    }
    notices.iter().for_each(|notice| note(harmless(notice)));
    Ok(())
}

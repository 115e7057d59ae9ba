//! Asks Flink or DuckDB, through a program of tests/clients.
//!
//! The program takes a statement on each line, and answers with a line of JSON: an array of rows, or an error's text.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use super::answers::{Answer, Row};
use super::grammar::{ROWS, Table, listed};

pub struct Peer {
    program: Child,
    replies: BufReader<ChildStdout>,
}

impl Peer {
    pub fn start(name: &str) -> Self {
        let mut command = Command::new(super::repository("tools/scripts/kafka-clients"));
        let mut program =
            command.args(["run", name, "-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { replies: BufReader::new(program.stdout.take().unwrap()), program }
    }

    pub fn ask(&mut self, statement: &str) -> Result<Vec<Row>, String> {
        writeln!(self.program.stdin.as_mut().unwrap(), "{statement}").unwrap();
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str(&line).map_err(|_| serde_json::from_str::<String>(&line).expect("the program answers"))
    }

    /// Each expression's answer for each row.
    pub fn expected(&mut self, table: &Table, exprs: &[&str]) -> Vec<Vec<Answer>> {
        let all: Vec<_> = (0..ROWS).collect();
        match self.values(table, exprs, &all) {
            Ok(rows) => (0..exprs.len()).map(|at| rows.iter().map(|row| Ok(row[at].clone())).collect()).collect(),
            Err(_) if exprs.len() > 1 => {
                exprs.chunks(exprs.len().div_ceil(2)).flat_map(|half| self.expected(table, half)).collect()
            }
            Err(_) => vec![all.iter().map(|row| Ok(self.values(table, exprs, &[*row])?[0][0].clone())).collect()],
        }
    }

    fn values(&mut self, table: &Table, exprs: &[&str], rows: &[usize]) -> Result<Vec<Row>, String> {
        let value = |row: usize, at: usize| format!("CAST({} AS {})", table.columns[at].2[row], table.columns[at].1);
        let width = table.columns.len();
        let mut found = self.ask(&format!(
            "WITH t({}) AS (SELECT * FROM (VALUES {}) AS v) SELECT {}, CAST(id AS STRING) FROM t WHERE id IN ({})",
            listed(width, |at| table.columns[at].0.clone()),
            listed(ROWS, |row| format!("({})", listed(width, |at| value(row, at)))),
            listed(exprs.len(), |at| format!("CAST(({}) AS STRING)", exprs[at])),
            listed(rows.len(), |at| rows[at].to_string()),
        ))?;
        found.sort_by_key(|row| row.last().cloned());
        Ok(found)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.program.kill();
        let _ = self.program.wait();
    }
}

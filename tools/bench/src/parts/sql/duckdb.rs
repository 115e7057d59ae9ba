//! Runs a query in DuckDB on one thread, from files of JSON to a file of JSON.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::inputs::Inputs;
use super::{Query, Table};
use crate::Outcome;
use crate::programs::Program;

/// The queries of Nexmark that DuckDB runs. They cover filters, joins, windows, distinct counts and rankings.
pub const QUERIES: [&str; 10] = ["q0", "q2", "q4", "q5", "q7", "q9", "q16", "q18", "q19", "q20"];

const OWN_TEXTS: &str = include_str!("../../../queries/nexmark-duckdb.sql");

pub struct DuckDb {
    pub program: Program,
}

/// Returns the name and the type of each column in a list of Flink's, which may end with a key or a watermark.
fn columns(list: &str) -> impl Iterator<Item = (&str, &str)> {
    let parts = list.split(", ").filter_map(|part| part.split_once(' '));
    parts.take_while(|(word, _)| !["PRIMARY", "WATERMARK"].contains(word))
}

fn text(query: &Query) -> &'static str {
    let own = OWN_TEXTS.split("\n\n").find_map(|own| own.strip_prefix(&format!("-- {}\n", query.name)));
    own.unwrap_or(query.text)
}

/// Copies the values of an input file, without their timestamps and keys.
fn copy_values(from: &Path, to: &Path) -> Outcome {
    let mut values = BufWriter::new(File::create(to)?);
    for line in BufReader::new(File::open(from)?).lines() {
        writeln!(values, "{}", line?.splitn(3, '\t').nth(2).ok_or("an input's line has no value")?)?;
    }
    Ok(values.flush()?)
}

fn literal(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', "''"))
}

impl DuckDb {
    pub fn start() -> Outcome<Self> {
        let mut duckdb = Self { program: Program::duckdb()? };
        let spills = literal(&duckdb.file("spills"));
        duckdb.execute(&format!(
            "SET threads = 1; SET preserve_insertion_order = false; SET enable_progress_bar = false;
            SET temp_directory = {spills}"
        ))?;
        Ok(duckdb)
    }

    /// Makes each table a view of a file, so that every query parses the JSON again.
    pub fn load(&mut self, tables: &[Table], inputs: &Inputs) -> Outcome {
        for table in tables.iter().filter(|table| table.name == table.topic) {
            let file = self.file(table.name);
            copy_values(&inputs.file(table.topic), &file)?;
            // DuckDB's own unit of time is the microsecond, and any other costs it a cast.
            let column =
                |(name, kind): (&str, &str)| format!("{name}: '{}'", kind.replace("TIMESTAMP(3)", "TIMESTAMP"));
            self.execute(&format!(
                "CREATE VIEW {} AS FROM read_json({}, format = 'newline_delimited', columns = {{{}}})",
                table.name,
                literal(&file),
                columns(table.columns).map(column).collect::<Vec<_>>().join(", ")
            ))?;
        }
        Ok(())
    }

    /// Writes the query's rows to the file named `output`.
    pub fn run(&mut self, query: &Query, output: &str) -> Outcome {
        let names: Vec<_> = columns(query.columns).map(|(name, _)| name).collect();
        let (text, names, file) = (text(query), names.join(", "), literal(&self.file(output)));
        self.execute(&format!("COPY (FROM (\n{text}\n) AS results({names})) TO {file} (FORMAT json)"))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.program.folder.path().join(name)
    }

    fn execute(&mut self, statement: &str) -> Outcome {
        let lines: Vec<_> = statement.lines().filter(|line| !line.starts_with("--")).collect();
        self.program.send_line(&lines.join(" ").replace('`', "\""))?;
        match self.program.answer()? {
            Value::String(error) => Err(format!("DuckDB: {error}").into()),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
#[test]
fn a_list_of_columns_ends_at_its_key() {
    let found: Vec<_> = columns("`at` TIMESTAMP(3), price DECIMAL(25,3), PRIMARY KEY (a, b) NOT ENFORCED").collect();
    assert_eq!(found, [("`at`", "TIMESTAMP(3)"), ("price", "DECIMAL(25,3)")]);
}

//! Prints the rows of SUBSCRIBE as they come.

use logmill_client::{SqlEvent, SqlResult};

use crate::failure::Outcome;
use crate::object::cells;
use crate::output::{Output, harmless, note, print};

/// Each column starts this wide, which fits any `_op`.
const LEAST_WIDTH: usize = 8;

/// A longer value is printed whole, and does not widen its column for the rows after it.
const GREATEST_WIDTH: usize = 40;

/// Prints until the subscription fails, or the user interrupts it.
pub(super) async fn print_rows(mut result: SqlResult, output: Output) -> Outcome {
    let mut table = GrowingTable::default();
    while let Some(event) = result.next().await? {
        match event {
            SqlEvent::Columns(columns) if !output.is_json() => {
                print(table.line(columns.into_iter().map(|column| column.name).collect()))?;
                print(table.rule())?;
            }
            SqlEvent::Row(row) if output.is_json() => print(row)?,
            SqlEvent::Row(row) => print(table.line(cells(&row)))?,
            SqlEvent::Notice(notice) => note(harmless(&notice)),
            _ => {}
        }
    }
    Ok(())
}

/// A table whose later rows are not known yet. Each column is as wide as its widest value so far.
#[derive(Default)]
struct GrowingTable {
    widths: Vec<usize>,
}

impl GrowingTable {
    fn line(&mut self, cells: Vec<String>) -> String {
        self.widths.resize(cells.len(), LEAST_WIDTH);
        let mut line = String::from("|");
        for (cell, width) in cells.iter().zip(&mut self.widths) {
            let cell = harmless(cell).replace('\n', "\\n");
            let length = cell.chars().count();
            if length <= GREATEST_WIDTH {
                *width = length.max(*width);
            }
            line.push_str(&format!(" {cell}{} |", " ".repeat(width.saturating_sub(length))));
        }
        line
    }

    fn rule(&self) -> String {
        self.widths.iter().fold(String::from("|"), |rule, width| rule + &"-".repeat(width + 2) + "|")
    }
}

//! Results go to stdout, as tables or as JSON lines. Everything else goes to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::failure::{Failure, Outcome};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    Table,
    Json,
}

/// Writes a line to stderr. If that is closed, there is nobody to tell.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

pub fn print(text: impl Display) -> Outcome {
    writeln!(io::stdout(), "{text}").map_err(Failure::of_stdout)
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

impl Output {
    pub fn is_json(self) -> bool {
        self == Self::Json
    }

    /// Prints `value` as one line of JSON in JSON mode, and otherwise calls `for_people`.
    pub fn result(self, value: &impl Serialize, for_people: impl FnOnce() -> Outcome) -> Outcome {
        if self.is_json() {
            print(serde_json::to_string(value).expect("results have only text keys"))
        } else {
            for_people()
        }
    }

    pub fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Outcome {
        match self {
            Self::Json => items.iter().try_for_each(|item| self.result(item, || Ok(()))),
            Self::Table => print_table(&header, items.iter().map(|item| row(item).into())),
        }
    }
}

/// Escapes control characters, so that a user's text cannot move the cursor or recolour the terminal.
pub fn harmless(text: &str) -> String {
    let escape = |c: char| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() };
    if text.chars().any(char::is_control) { text.chars().map(escape).collect() } else { text.to_owned() }
}

fn print_styled(mut table: Table) -> Outcome {
    if io::stdout().is_terminal() {
        table.set_content_arrangement(ContentArrangement::Dynamic);
    }
    print(table.trim_fmt())
}

pub fn print_table(header: &[impl AsRef<str>], rows: impl Iterator<Item = Vec<String>>) -> Outcome {
    let (mut table, mut is_numeric) = (Table::new(), vec![true; header.len()]);
    table.load_style(presets::ASCII_MARKDOWN).set_header(header.iter().map(|name| harmless(name.as_ref())));
    for row in rows {
        let is_number = |cell: &str| cell == "NULL" || cell.parse::<f64>().is_ok();
        is_numeric.iter_mut().zip(&row).for_each(|(is_numeric, cell)| *is_numeric &= is_number(cell));
        table.add_row(row.iter().map(|cell| harmless(cell)));
    }
    for (column, _) in table.column_iter_mut().zip(is_numeric).filter(|(_, is_numeric)| *is_numeric) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    print_styled(table)
}

/// Prints a name and a value on each line.
pub fn print_fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> Outcome {
    let mut table = Table::new();
    let rows = fields.into_iter().map(|(name, value)| [name.to_owned(), harmless(&value)]);
    table.load_style(presets::NOTHING).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 1)));
    print_styled(table)
}

/// Nothing is shown for work that ends sooner.
const QUIET_START: Duration = Duration::from_secs(1);

/// Without a terminal, a progress line is printed at this interval.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

/// Shows the progress of long-running work on stderr.
pub struct Progress {
    spinner: Option<ProgressBar>,
    next_at: Instant,
}

impl Progress {
    pub fn start() -> Self {
        Self { spinner: None, next_at: Instant::now() + QUIET_START }
    }

    pub fn show(&mut self, message: impl FnOnce() -> String) {
        if Instant::now() < self.next_at {
            return;
        }
        if io::stderr().is_terminal() {
            let new = || ProgressBar::new_spinner().with_style(ProgressStyle::default_spinner());
            self.spinner.get_or_insert_with(new).set_message(message());
        } else {
            note(message());
            self.next_at = Instant::now() + LINE_INTERVAL;
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.spinner.iter().for_each(ProgressBar::finish_and_clear);
    }
}

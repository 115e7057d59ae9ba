//! The options of COPY, and the rules for combining them.

use logmill_types::units::excerpt;

use crate::failure::{Failure, Outcome, state};
use crate::settings::{encoding_named, parse_boolean};
use crate::types::Column;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    Text,
    Csv,
    Binary,
}

/// What follows an option's name.
pub(crate) enum Argument {
    Value(String),
    Columns(Vec<String>),
    AllColumns,
}

impl Argument {
    /// Returns whether each of the columns is among those that the argument names.
    pub(super) fn selects(&self, columns: &[Column]) -> Outcome<Vec<bool>> {
        let mut selected = vec![matches!(self, Self::AllColumns); columns.len()];
        let Self::Columns(names) = self else { return Ok(selected) };
        for name in names {
            let at = columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
                let problem = format!("an option names the column `{}`, which is not copied", excerpt(name));
                Failure::new(state::INVALID_COLUMN_REFERENCE, problem)
            })?;
            selected[at] = true;
        }
        Ok(selected)
    }
}

pub(crate) struct Options {
    pub layout: Layout,
    pub(super) delimiter: u8,
    pub(super) null: String,
    pub(super) has_header: bool,
    /// Whether the header must have the columns' names.
    pub(super) checks_header: bool,
    pub(super) quote: u8,
    pub(super) escape: u8,
    pub(super) force_quote: Argument,
    pub(super) force_not_null: Argument,
    pub(super) force_null: Argument,
}

fn invalid(problem: impl Into<String>) -> Failure {
    Failure::new(state::INVALID_PARAMETER_VALUE, problem)
}

impl Options {
    pub fn new(given: Vec<(String, Argument)>, is_in: bool) -> Outcome<Self> {
        let layout = match given.iter().find(|(name, _)| name == "format") {
            None => Layout::Text,
            Some((_, Argument::Value(name))) if name.eq_ignore_ascii_case("text") => Layout::Text,
            Some((_, Argument::Value(name))) if name.eq_ignore_ascii_case("csv") => Layout::Csv,
            Some((_, Argument::Value(name))) if name.eq_ignore_ascii_case("binary") => Layout::Binary,
            Some(_) => return Err(invalid("the format of COPY must be text, csv or binary")),
        };
        let is_csv = layout == Layout::Csv;
        let mut options = Self {
            layout,
            delimiter: if is_csv { b',' } else { b'\t' },
            null: if is_csv { "" } else { "\\N" }.to_owned(),
            has_header: false,
            checks_header: false,
            quote: b'"',
            escape: b'"',
            force_quote: Argument::Columns(Vec::new()),
            force_not_null: Argument::Columns(Vec::new()),
            force_null: Argument::Columns(Vec::new()),
        };
        let mut seen = Vec::new();
        for (name, argument) in given {
            if seen.contains(&name) {
                return Err(Failure::new(state::SYNTAX_ERROR, format!("the option `{name}` is given twice")));
            }
            options.set(&name, argument, is_in)?;
            seen.push(name);
        }
        if !seen.iter().any(|name| name == "escape") {
            options.escape = options.quote;
        }
        options.check().map(|()| options)
    }

    fn set(&mut self, name: &str, argument: Argument, is_in: bool) -> Outcome {
        let (is_csv, is_binary) = (self.layout == Layout::Csv, self.layout == Layout::Binary);
        let character = |text: &str| match text.as_bytes() {
            [byte] if !b"\r\n".contains(byte) => Ok(*byte),
            _ => Err(Failure::unsupported(format!("the {name} of COPY must be one byte, and no line break"))),
        };
        match (name, argument) {
            ("format", _) => {}
            ("encoding", Argument::Value(text)) if encoding_named(&text).is_some() => {}
            ("encoding", _) => return Err(Failure::unsupported("COPY takes only UTF8").with_hint("convert the data")),
            ("header", Argument::Value(text)) if parse_boolean(&text) == Some(false) => {}
            ("header", Argument::Value(text)) if !is_binary => {
                (self.has_header, self.checks_header) = (true, is_in && text.eq_ignore_ascii_case("match"));
                if !self.checks_header && parse_boolean(&text).is_none() {
                    return Err(invalid("HEADER must be true or false, or MATCH in COPY FROM"));
                }
            }
            ("delimiter", Argument::Value(text)) if !is_binary => self.delimiter = character(&text)?,
            ("null", Argument::Value(text)) if !is_binary => self.null = text,
            ("quote", Argument::Value(text)) if is_csv => self.quote = character(&text)?,
            ("escape", Argument::Value(text)) if is_csv => self.escape = character(&text)?,
            ("force_quote" | "force_not_null" | "force_null", Argument::Value(_)) => {
                return Err(invalid(format!("`{name}` takes a list of columns in brackets")));
            }
            ("force_quote", columns) if is_csv && !is_in => self.force_quote = columns,
            ("force_not_null", columns) if is_csv && is_in => self.force_not_null = columns,
            ("force_null", columns) if is_csv && is_in => self.force_null = columns,
            _ => {
                let problem = format!("COPY has no option `{}` for this format and direction", excerpt(name));
                return Err(Failure::unsupported(problem).with_hint("leave it out"));
            }
        }
        Ok(())
    }

    /// Refuses the combinations with which a row could be read in two ways.
    fn check(&self) -> Outcome {
        let (is_csv, null, delimiter) = (self.layout == Layout::Csv, self.null.as_bytes(), self.delimiter);
        if !is_csv && matches!(delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9') || is_csv && delimiter == self.quote
        {
            return Err(invalid(format!("`{}` cannot be the delimiter of COPY", char::from(delimiter))));
        }
        if null.iter().any(|byte| [b'\r', b'\n', delimiter].contains(byte) || is_csv && *byte == self.quote) {
            return Err(invalid("the text for NULL cannot have a line break, the delimiter or the quote"));
        }
        Ok(())
    }
}

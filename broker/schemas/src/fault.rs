//! What is wrong with a record, and where in it.

use std::fmt;

use logmill_text::json::Token;
use logmill_types::units::excerpt;

/// Bytes that do not follow their schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The path to the value, such as `.items[2].price`.
    path: String,
    /// The value at fault, if it can be shown.
    value: Option<String>,
    problem: String,
}

impl Fault {
    /// Makes a fault. `problem` completes a sentence about the value, such as "is not a number".
    #[cold]
    pub fn new(problem: impl Into<String>) -> Self {
        Self { path: String::new(), value: None, problem: problem.into() }
    }

    #[cold]
    pub fn of(token: &Token<'_>, problem: impl Into<String>) -> Self {
        let quote = if token.is_string() { "\"" } else { "" };
        let text = excerpt(&String::from_utf8_lossy(&token.text[..token.text.len().min(256)]));
        Self { value: Some(format!("{quote}{text}{quote}")), ..Self::new(problem) }
    }

    pub fn missing() -> Self {
        Self::new("is missing or null")
    }

    #[cold]
    pub fn in_field(self, name: &str) -> Self {
        Self { path: format!(".{name}{}", self.path), ..self }
    }

    /// Adds an item's number to the front of the path. Items count from 1.
    #[cold]
    pub fn in_item(self, number: usize) -> Self {
        Self { path: format!("[{number}]{}", self.path), ..self }
    }
}

impl From<Malformed> for Fault {
    fn from(Malformed(problem): Malformed) -> Self {
        Self::new(problem)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, value, problem } = self;
        match (path.strip_prefix('.').unwrap_or(path), value) {
            ("", None) => write!(f, "it {problem}"),
            ("", Some(value)) => write!(f, "{value} {problem}"),
            (path, None) => write!(f, "`{path}` {problem}"),
            (path, Some(value)) => write!(f, "`{path}`: {value} {problem}"),
        }
    }
}

impl From<Fault> for String {
    fn from(fault: Fault) -> Self {
        fault.to_string()
    }
}

//! The error that a function call can fail with.

use std::fmt::Display;

/// A message quotes this many characters of a value.
const QUOTED_CHARS: usize = 60;

#[derive(Clone, Debug)]
pub struct Error {
    pub message: String,
    /// Whether the fault is in a setting such as a pattern or a unit, so that the call would fail for every row.
    pub is_misuse: bool,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_misuse: false }
    }

    pub(crate) fn misuse(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_misuse: true }
    }

    pub(crate) fn division_by_zero() -> Self {
        Self::new("division by zero")
    }

    pub(crate) fn too_large(kind: impl Display) -> Self {
        Self::new(format!("a number is too large for {kind}"))
    }

    pub(crate) fn out_of_range(what: &str) -> Self {
        Self::new(format!("{what} is out of range"))
    }

    pub(crate) fn unreadable(text: &str, kind: impl Display) -> Self {
        Self::new(format!("{} cannot be read as {kind}", quoted(text)))
    }
}

pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(QUOTED_CHARS) {
        Some((end, _)) => format!("'{}…'", &text[..end]),
        None => format!("'{text}'"),
    }
}

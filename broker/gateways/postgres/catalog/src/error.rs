//! The errors of catalog queries.

use std::fmt::Display;

use logmill_types::{Error, ErrorCode, ErrorKind};

const MAX_CHARS: usize = 300;
const SEE_THE_MANUAL: &str = "docs/postgres-catalog.md lists what a catalog query can use";

fn coded(code: ErrorCode, message: impl Display) -> Error {
    Error::from(code).with_message(message.to_string()).shortened(MAX_CHARS)
}

pub fn syntax(message: impl Display) -> Error {
    coded(ErrorCode::Syntax, message)
}

pub fn bad_value(message: impl Display) -> Error {
    coded(ErrorCode::BadValue, message)
}

pub fn unsupported(what: impl Display) -> Error {
    coded(ErrorCode::Unsupported, format_args!("a catalog query cannot use {what}")).with_help(SEE_THE_MANUAL)
}

pub fn unknown_column(name: impl Display) -> Error {
    coded(ErrorCode::UnknownColumn, format_args!("column \"{name}\" does not exist"))
        .with_help("`SELECT *` shows the columns of a system table")
}

pub fn unknown_function(signature: impl Display) -> Error {
    coded(ErrorCode::UnknownFunction, format_args!("{signature} does not exist in a catalog query"))
        .with_help(SEE_THE_MANUAL)
}

pub fn not_found(what: &str, name: impl Display) -> Error {
    Error::new(ErrorKind::NotFound, format!("{what} \"{name}\" does not exist"))
        .shortened(MAX_CHARS)
        .with_help(SEE_THE_MANUAL)
}

pub fn too_large(message: impl Display) -> Error {
    coded(ErrorCode::QueryStopped, format_args!("the catalog query {message}")).with_help("ask for less in one query")
}

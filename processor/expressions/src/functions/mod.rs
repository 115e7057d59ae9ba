//! The library's functions, by subject.

mod arithmetic;
mod arrays;
mod bytes;
mod conditional;
mod date_parts;
mod date_patterns;
mod dates;
mod intervals;
mod java_patterns;
mod json;
mod json_path;
mod like;
mod math;
mod number_patterns;
mod regex;
mod strftime;
mod strings;
mod urls;

use std::sync::LazyLock;

use logmill_formats::ColumnType;

use crate::Operand;
use crate::error::{Error, Result};
use crate::function::Library;

/// The longest string that one call may produce by repeating or padding.
const MAX_TEXT_BYTES: usize = 32 << 20;

fn all() -> Library {
    let mut library = Library::default();
    let subjects = [
        arithmetic::add_to,
        arrays::add_to,
        bytes::add_to,
        conditional::add_to,
        date_parts::add_to,
        date_patterns::add_to,
        dates::add_to,
        intervals::add_to,
        java_patterns::add_to,
        json::add_to,
        like::add_to,
        math::add_to,
        number_patterns::add_to,
        regex::add_to,
        strings::add_to,
        urls::add_to,
    ];
    subjects.iter().for_each(|add_to| add_to(&mut library));
    library
}

fn check_text_size(bytes: usize) -> Result<()> {
    if bytes > MAX_TEXT_BYTES { Err(Error::new("it makes more than 32 MiB of text")) } else { Ok(()) }
}

/// The type of the first timestamp among the arguments. A date counts as one without a fraction.
fn same_timestamp(operands: &[Operand<'_>]) -> Result<ColumnType> {
    let first = operands.iter().map(|it| it.kind).find(|kind| matches!(kind, ColumnType::Timestamp { .. }));
    Ok(first.cloned().unwrap_or(ColumnType::Timestamp { digits: 3 }))
}

pub fn library() -> &'static Library {
    static LIBRARY: LazyLock<Library> = LazyLock::new(all);
    &LIBRARY
}

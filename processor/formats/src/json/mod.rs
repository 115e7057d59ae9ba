//! One JSON object for each row.

mod decode;
mod encode;
mod scanner;

pub use decode::{Decoded, Decoder};
pub use encode::{ColumnWriter, RowWriter, Unwritable, write_string};

#[cfg(test)]
mod tests;
mod values;

//! The JSON format: one object per row.

mod cells;
mod decode;
mod embedded;
mod encode;
mod values;

pub use decode::Decoder;
pub use encode::{ColumnWriter, RowWriter, Unwritable};
pub(crate) use values::convert;

#[cfg(test)]
mod tests;

//! Parses and formats values as text: numbers, times, JSON and CSV. The record formats and the CLI share this code.

mod conventions;
pub mod csv;
mod digits;
pub mod intervals;
pub mod json;
pub mod numbers;
mod rfc3339;
mod spellings;
pub mod timestamps;

pub use conventions::{Conventions, DateOrder, EpochUnit};
pub use digits::append_first;
pub use spellings::ascii_lowercase;

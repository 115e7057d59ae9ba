//! Values as they are written: numbers, times, and the syntax of JSON and CSV. Each format and the CLI share these.

mod conventions;
pub mod csv;
pub mod intervals;
pub mod json;
pub mod numbers;
mod spellings;
pub mod timestamps;

pub use conventions::{Conventions, DateOrder, EpochUnit};

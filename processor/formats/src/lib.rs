//! Records to typed columns, and back.
//!
//! A value is never wrapped, rounded into range or made NULL to fit its column. Its record is refused, with the reason.

mod column;
pub mod json;
mod key;
mod numbers;
mod timestamps;
mod types;

pub use key::KeyWriter;
pub use timestamps::{EpochUnit, TimeOptions};
pub use types::{Column, ColumnType, map_array};

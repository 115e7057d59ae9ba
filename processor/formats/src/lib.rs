//! Converts records to typed Arrow columns and back.
//!
//! A value is never wrapped, rounded into range or made NULL to fit its column. Its record is refused, with the reason.

mod column;
mod csv;
mod debezium;
mod decoder;
mod encoder;
mod framed;
pub mod json;
mod key;
mod layout;
mod names;
mod row_encoder;
mod rows;
mod types;

pub use column::ColumnBuilder;
pub use debezium::{connect_payload, with_event_types};
pub use decoder::{KeyDecoder, ValueDecoder};
pub use encoder::Encoder;
pub use framed::{columns_of, generate_schema};
pub use key::KeyWriter;
pub use layout::{DecimalHandling, Format, Framing, Layout, SourceTypes};
pub use logmill_text::{Conventions, DateOrder, EpochUnit};
pub use names::FieldNames;
pub use row_encoder::RowEncoder;
pub use rows::{Decoded, EventNotes};
pub use types::{Column, ColumnType, map_array};

#[cfg(test)]
mod tests;

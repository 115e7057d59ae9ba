//! Formats with Confluent's framing, in which each record starts with the registry id of its schema.

mod columns;
mod decode;
mod generate;
mod lineage;

pub use columns::columns_of;
pub(crate) use decode::Decoder;
pub use generate::generate_schema;
pub(crate) use lineage::Lineage;

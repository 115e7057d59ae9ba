//! Records that name their schema in the registry.

mod columns;
mod decode;
mod generate;
mod lineage;

pub use columns::columns_of;
pub(crate) use decode::Decoder;
pub use generate::generate_schema;
pub(crate) use lineage::Lineage;

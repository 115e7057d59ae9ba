//! Avro, Protobuf and JSON Schema: reading and writing their records, and the rules of the registry that holds them.
//!
//! A record is read as [`Datum`]s that borrow from it, and written from JSON in the form that Logmill prints, or
//! from [`Cells`].

mod avro;
mod binary;
mod cache;
mod cells;
mod datum;
mod fault;
mod json;
pub mod limits;
mod protobuf;
mod record;
pub mod registry;
mod scalars;
mod schema;
mod shape;
mod source;

pub use cache::Schemas;
pub use cells::{Cell, Cells, PartNames};
pub use datum::{Container, Datum, Nested};
pub use fault::{Fault, Malformed};
pub use record::{Field, Origin, Record};
pub use schema::{Schema, Writer};
pub use shape::Shape;

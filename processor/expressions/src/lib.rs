//! SQL's operators, casts and scalar functions.
//!
//! Whatever PostgreSQL has gives PostgreSQL's answer, in a session whose time zone is UTC. Names that only Flink has
//! give Flink's. `tests/oracle` compares them with the real systems.
//!
//! To add a function, add its signature and its body to a file in `functions`.

mod calendar;
mod cast;
mod coercion;
mod columns;
mod decimal;
mod error;
mod float_text;
mod function;
mod functions;
mod output;
mod signature;
mod value;
mod zone;

pub use cast::can_cast;
pub use coercion::{common_type, digits_of};
pub use columns::{TOO_MUCH_TEXT, constant_of};
pub use decimal::{Decimal, MAX_PRECISION};
pub use error::Error;
pub use function::{Function, Operand};
pub use functions::library;
pub use signature::Parameter;
pub use value::Value;

//! SQL's operators, casts and scalar functions.
//!
//! A function that PostgreSQL has returns what PostgreSQL does in a UTC session. A function that only Flink has returns
//! what Flink does. `tests/oracle` compares them with the real systems.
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
mod prepared;
mod signature;
mod value;
mod zone;

pub use cast::can_cast;
pub use coercion::{common_type, digits_of};
pub use columns::{TOO_MUCH_TEXT, constant_of, reader as values_of};
pub use decimal::{Decimal, MAX_PRECISION};
pub use error::Error;
pub use function::{Function, Operand};
pub use functions::library;
pub use signature::Parameter;
pub use value::Value;

#[cfg(test)]
mod tests;

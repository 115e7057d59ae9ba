//! A story is a text file of commands, each with the lines that it should print. It runs on the real core of a node,
//! with a simulated disk and a stopped clock. `docs/testing.md` gives the format.

mod command;
mod framing;
mod node;
mod perform;
mod printing;
mod story;

pub use node::{Consumed, Setup, Simulated, StoppedClock, batch};
pub use story::{Difference, Story};

//! The write-back store: what it reads, and when its writes reach the backend.

mod flushes;
mod model;
mod script;

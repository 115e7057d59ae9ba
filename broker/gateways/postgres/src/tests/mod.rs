//! Tests of whole sessions, against a small engine in memory.

mod client;
mod engine;
mod random;
mod running;
mod starting;
mod transcripts;

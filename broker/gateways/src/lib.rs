//! The gateways, which translate a client's protocol into calls of a `RequestContext`. They hold no broker logic.
//!
//! Kafka's requests are decoded in `logmill-kafka`, and [`kafka`] only listens for them. [`postgres`] does the same for
//! `logmill-postgres`.

pub mod certificates;
pub mod grpc;
pub mod http;
pub mod kafka;
pub mod listen;
pub mod postgres;
pub mod quic;
mod registry;
mod revocations;
pub mod tcp;

//! The Kafka gateway of real processes: with real clients, and with requests that are made by hand.

mod clients;
mod compatibility;
mod consumer_groups;
mod groups;
mod hostile;
mod producers;
mod protocol;
pub mod raw;
mod stale_catalog;
mod transactions;

//! The Kafka gateway. It turns Kafka's requests into calls on the service, and holds no broker logic of its own.
//!
//! `apis.rs` lists what is served. A request that cannot be read closes its connection, as it does in Kafka.

/// Builds a message with some fields set, because the protocol crate's messages cannot be written as struct literals.
#[macro_export]
macro_rules! message {
    ($kind:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut message = $kind::default();
        $(message.$field = $crate::message!(@value $field $($value)?);)*
        message
    }};
    (@value $field:ident $value:expr) => { $value };
    (@value $field:ident) => { $field };
}

mod acls;
mod apis;
mod call;
mod codes;
mod configs;
mod connection;
mod consumer_groups;
mod fetch;
mod group_admin;
mod group_offsets;
mod groups;
mod handler;
mod layout;
mod log_dirs;
mod memory;
mod metadata;
mod partitions;
mod produce;
mod reassignments;
pub mod samples;
mod sasl;
mod splice;
mod topics;
mod transactions;

pub use call::TopicDefaults;
pub use connection::Gateway;

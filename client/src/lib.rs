//! The async Rust client for Logmill. It needs a tokio runtime.
//!
//! Every call follows leaders, reconnects and retries by itself, until it has made no progress for the client's timeout.
//!
//! ```no_run
//! use logmill_client::{Client, ConsumerOptions, NewRecord, NewTopic};
//!
//! # async fn example() -> logmill_client::Result<()> {
//! let client = Client::new("127.0.0.1:7450")?;
//! client.create_topic(NewTopic::new("clicks").partitions(4)).await?;
//!
//! let producer = client.producer("clicks").await?;
//! producer.send(NewRecord::new(br#"{"page":"/"}"#).key(b"user-1")).await?;
//! producer.flush().await?;
//!
//! let mut consumer = client.consumer("clicks", ConsumerOptions::default()).await?;
//! while let Some(fetched) = consumer.next().await? {
//!     for record in fetched.records() {
//!         println!("{}: {:?}", record.offset(), record.value());
//!     }
//! }
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod admin;
mod client;
mod cluster;
mod consumer;
mod info;
mod link;
mod patience;
mod producer;
mod record;
mod routes;
mod servers;
mod sql;
mod stream;

pub use admin::NewTopic;
pub use client::Client;
pub use consumer::{Consumer, ConsumerOptions, Fetched, Position};
pub use info::{ClusterInfo, JobInfo, NodeInfo, PartitionInfo, RecordCounts, ShardInfo, TopicInfo};
pub use logmill_proto::{Error, ErrorKind, Result};
pub use producer::{Ack, Producer, Stored};
pub use record::{NewRecord, Record};
pub use sql::{SqlColumn, SqlEvent, SqlResult};

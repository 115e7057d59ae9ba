//! The async Rust client for Logmill. It needs a tokio runtime.
//!
//! Every call follows leaders, reconnects and retries by itself, until it has made no progress for the client's
//! timeout.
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
//!
//! To read, compute and write exactly once, see [`GroupConsumer`]. To write to several topics at once, see
//! [`TransactionalProducer`]. The crate's `examples` folder has a program for each. To follow the rows of a
//! table or a view, see [`Subscription`].

#![warn(missing_docs)]

mod admin;
mod client;
mod cluster;
mod column;
mod consumer;
mod destination;
mod functions;
mod group;
mod group_admin;
mod info;
mod link;
mod operations;
mod producer;
mod record;
mod retry;
mod routes;
mod schemas;
mod security;
mod servers;
mod sql;
mod stream;
mod subscribe;
mod topics;
mod transaction;
mod users;

pub use client::Client;
pub use column::SqlColumn;
pub use consumer::{Consumer, ConsumerOptions, Fetched, Position};
pub use functions::FunctionJob;
pub use group::GroupConsumer;
pub use group_admin::{GroupInfo, GroupMember, GroupPartition};
pub use info::{
    ClusterInfo, JobInfo, NodeInfo, OperatorInfo, PartitionInfo, RecordCounts, ShardInfo, TaskInfo, TopicInfo,
};
pub use logmill_types::jobs::{JobStatus, Upstream, WaitReason};
pub use logmill_types::{Error, ErrorKind, Result};
pub use operations::{JobEvent, Verification};
pub use producer::{Ack, Producer, Stored};
pub use record::{NewRecord, Record};
pub use schemas::{NewSchema, SchemaInfo, SchemaReference, SubjectInfo};
pub use security::Security;
pub use sql::{SqlEvent, SqlResult};
pub use subscribe::{Subscription, SubscriptionEvent};
pub use topics::{NewTopic, TopicChange};
pub use transaction::{TransactionInfo, TransactionalProducer};
pub use users::{Acl, UserChange, UserInfo};

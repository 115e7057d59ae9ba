//! The limits on how long a Kafka client may take. Only the simulation has tokio's test clock, so they take real time.

use std::time::Duration;

use kafka_protocol::messages::ApiVersionsRequest;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::kafka::raw::{Connection, frame};
use crate::support::{DEADLINE, Process, eventually};

#[tokio::test]
#[ignore = "it takes a minute"]
async fn a_kafka_connection_is_closed_if_its_request_trickles_or_its_responses_are_not_taken() {
    let node = Process::start();
    node.say("topic create t");
    let (mut slow, mut deaf) = (Connection::open(&node).await.0, Connection::open(&node).await);
    slow.write_u32(10_000).await.unwrap();
    // A byte each second is never a stall.
    let trickling = async {
        while slow.write_u8(0).await.is_ok() && timeout(Duration::from_secs(1), slow.read_u8()).await.is_err() {}
    };
    let request = frame(3, &ApiVersionsRequest::default());
    let asking = async { while deaf.send(&request).await.is_ok() {} };
    timeout(2 * DEADLINE, async { tokio::join!(trickling, asking) }).await.expect("both are closed");
    eventually("it says why", async || node.log().contains("it is too slow in mid-message").then_some(())).await;
    Connection::open(&node).await.call(3, &ApiVersionsRequest::default()).await.unwrap();
}

#[tokio::test]
#[ignore = "it takes ten minutes"]
async fn an_idle_kafka_connection_is_closed() {
    let node = Process::start();
    node.say("topic create t");
    let mut idle = Connection::open(&node).await;
    idle.call(3, &ApiVersionsRequest::default()).await.unwrap();
    let end = timeout(Duration::from_mins(10) + DEADLINE, idle.0.read_u8()).await.expect("it is closed");
    assert_eq!(end.unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
}

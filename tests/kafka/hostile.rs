//! Requests that no client would send.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ApiVersionsRequest;
use logmill_log::compression::{ZSTD, compress};
use logmill_types::batch::Batch;
use logmill_types::transactions::Epoch;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::io::AsyncWriteExt;

use super::raw::*;
use crate::support::{Process, batch};

#[tokio::test]
async fn a_malformed_oversized_or_half_sent_request_closes_its_connection_and_holds_up_nobody() {
    let node = Process::start();
    node.run(&["topic", "create", "t"]);
    let mut stalled = Vec::new();
    // Each claims to be a produce of 100 MiB.
    for sent in [4, 100, 100_000].repeat(10) {
        let start = [&(100u32 << 20).to_be_bytes()[..], &vec![0; sent]].concat();
        stalled.push_mut(Connection::open(&node).await).0.write_all(&start[..sent]).await.unwrap();
    }
    let large = "x".repeat(1 << 20);
    assert_eq!(Kafka::at(&node).produce("t", batch([(None, Some(large.as_str()))], None)).await, Ok(0));

    let huge_list = b"\0\0\0\x0e\0\x03\0\x01\0\0\0\0\0\0\x7f\xff\xff\xff";
    let (unknown_api, old_produce) = (b"\0\0\0\x08\x7f\0\0\0\0\0\0\0", b"\0\0\0\x08\0\0\0\x02\0\0\0\0");
    for bytes in [&huge_list[..], unknown_api, old_produce, b"GET / HTTP/1.1\r\n\r\n", b"\xff\xff\xff\xff", b"\0\0\0\0"]
    {
        let mut connection = Connection::open(&node).await;
        connection.0.write_all(bytes).await.unwrap();
        assert!(connection.receive_frame().await.is_err(), "{bytes:?}");
    }
    for connection in &mut stalled[..3] {
        assert!(connection.receive_frame().await.is_err());
    }
}

#[tokio::test]
async fn a_bad_batch_is_refused_alone() {
    let node = Process::start();
    node.run(&["topic", "create", "t", "--config", "max.message.bytes=20000000"]);
    let (good, zeros) = (batch([(None, Some("good"))], None), "\0".repeat(4 << 20));
    let frame = compress(batch([(None, Some(zeros.as_str()))], None), ZSTD);
    let bomb = frame.with_body(ZSTD, &frame.body().repeat(4096));
    assert!(bomb.size() < 1 << 20);
    let mut flipped = good.bytes().to_vec();
    flipped[70] ^= 1;
    let cases = [
        (bomb, Err(MessageTooLarge)),
        (batch([(None, Some(zeros.as_str())); 2], None), Err(MessageTooLarge)),
        (Batch::try_from(bytes::Bytes::from(flipped)).unwrap(), Err(CorruptMessage)),
        (good.with_body(ZSTD, b"nonsense"), Err(InvalidRecord)),
        (good.with_body(0, &good.body()[1..]), Err(InvalidRecord)),
        (good.with_body(7, good.body()), Err(InvalidRecord)),
        (good.transactional(), Err(InvalidRecord)),
        (Batch::marker(Epoch { producer: logmill_types::ProducerId(1), number: 0 }, true, 0), Err(InvalidRecord)),
        (Batch::gap(0..1 << 30, 0), Err(InvalidRecord)),
        (good, Ok(())),
    ];
    let request = produce_request("t", cases.iter().map(|(batch, _)| (0, batch.clone())));
    let answers =
        Connection::open(&node).await.call(9, &request).await.unwrap().responses.remove(0).partition_responses;
    assert_eq!(
        Vec::from_iter(answers.iter().map(|answer| outcome(answer.error_code))),
        cases.map(|(_, expected)| expected)
    );
    assert_eq!(node.run(&["consume", "t"]), "good\n");
}

/// `Process` fails the test if the node's log shows a panic.
#[tokio::test]
async fn every_version_of_every_api_answers_odd_contents_and_survives_damaged_ones() {
    let (node, mut random) = (Process::start(), Xoshiro256PlusPlus::seed_from_u64(1));
    for _ in 0..8 {
        for mut request in logmill_kafka::samples::requests(&mut |limit| random.random_range(0..limit)) {
            // Some wait for other members, or want no answer. The log shows any that was not understood.
            let mut connection = Connection::open(&node).await;
            connection.send(&request).await.unwrap();
            connection.0.shutdown().await.unwrap();
            let _ = connection.receive_frame().await;
            let at = random.random_range(4..request.len());
            request[at] = random.random();
            Connection::open(&node).await.send(&request).await.unwrap();
        }
    }
    assert!(!node.log().contains("does not fit version"), "{}", node.log());
    assert_eq!(Connection::open(&node).await.call(3, &ApiVersionsRequest::default()).await.unwrap().error_code, 0);
    node.run(&["group", "list"]);
}

//! The limits on one request, in each protocol.

use bytes::Bytes;
use kafka_protocol::ResponseError::{GroupMaxSizeReached, OffsetMetadataTooLarge};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    DescribeGroupsRequest, JoinGroupRequest, MetadataRequest, OffsetCommitRequest, SyncGroupRequest,
};
use logmill_client::{ErrorKind, NewSchema};
use logmill_kafka::message;
use logmill_types::codec::decode_message;
use logmill_wire::Reply;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::status_of_post;
use crate::kafka::raw::{Connection, Kafka, frame, name, produce_request};
use crate::support::{DEADLINE, Process, eventually};

#[tokio::test]
async fn a_request_just_past_its_size_is_refused_over_http_grpc_and_quic() {
    let node = Process::start();
    node.say("topic create t");
    for (path, bytes) in [("subjects/s/versions", 4 << 20), ("console/api/Sql", 2 << 20)] {
        assert!(!status_of_post(&node, path, &vec![b'x'; bytes]).await.contains("413"), "{path}");
        assert_eq!(status_of_post(&node, path, &vec![b'x'; bytes + 1]).await, "HTTP/1.1 413 Payload Too Large");
    }

    let huge = NewSchema::new("s", "AVRO", &" ".repeat(10 << 20));
    let refusal = node.client().register_schema(huge).await.unwrap_err();
    assert!(refusal.kind() == ErrorKind::TooLarge && refusal.message().contains("10485760 bytes"), "{refusal}");

    let connection = logmill_wire::connect(node.address.parse().unwrap(), logmill_wire::ALPN).await.unwrap();
    let (mut send, mut receive) = connection.open_bi().await.unwrap();
    send.write_all(&((16u32 << 20) + 1).to_le_bytes()).await.unwrap();
    drop(send);
    let reply = receive.read_to_end(4096).await.unwrap();
    let refusal = decode_message::<logmill_types::Result<Reply>>(&reply[4..]).unwrap().unwrap_err();
    assert_eq!(refusal.message(), "a message of 16777217 bytes is over the limit of 16777216");
}

/// A real client waits when it has as many calls as the node's settings allow, so this one speaks HTTP/2 by hand.
#[tokio::test]
async fn a_connection_is_told_how_many_calls_it_may_have_and_one_more_is_refused() {
    const HEADERS: u8 = 1;
    const RESET: u8 = 3;
    const SETTINGS: u8 = 4;
    const END_OF_HEADERS: u8 = 4;
    const MAX_1024_STREAMS: &[u8] = &[0, 3, 0, 0, 4, 0];
    const REFUSED_STREAM: [u8; 4] = [0, 0, 0, 7];
    let node = Process::start();
    node.say("topic create t");
    let packet = |kind: u8, flags: u8, stream: u32, body: &[u8]| {
        [&[0, 0, body.len() as u8, kind, flags][..], &stream.to_be_bytes(), body].concat()
    };
    // Each is a POST whose body never comes.
    let post = [&b"\x83\x86\x04\x14/subjects/s/versions\x01"[..], &[node.address.len() as u8], node.address.as_bytes()];
    let mut sent = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), packet(SETTINGS, 0, 0, &[])].concat();
    sent.extend((0..1025).flat_map(|call| packet(HEADERS, END_OF_HEADERS, 2 * call + 1, &post.concat())));
    let mut connection = TcpStream::connect(&node.address).await.unwrap();
    connection.write_all(&sent).await.unwrap();

    let mut was_told = false;
    let first_reset = loop {
        let mut head = [0; 9];
        tokio::time::timeout(DEADLINE, connection.read_exact(&mut head)).await.unwrap().unwrap();
        let mut body = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        connection.read_exact(&mut body).await.unwrap();
        was_told |= head[3] == SETTINGS && body.chunks(6).any(|setting| setting == MAX_1024_STREAMS);
        if head[3] == RESET {
            break (u32::from_be_bytes([head[5], head[6], head[7], head[8]]), body);
        }
    };
    assert!(was_told);
    assert_eq!(first_reset, (2 * 1024 + 1, REFUSED_STREAM.to_vec()));
}

#[tokio::test]
async fn a_kafka_request_with_too_many_bytes_or_items_closes_its_connection_and_the_log_says_why() {
    let node = Process::start();
    node.say("topic create t");
    let mut long = frame(1, &MetadataRequest::default());
    long.resize((16 << 20) + 1, 0);
    let groups = message!(DescribeGroupsRequest { groups: vec![name("g"); 200_001] });
    // The topic is an item too.
    let mut produce = produce_request("t", []);
    produce.topic_data[0].partition_data = vec![PartitionProduceData::default(); 20_000];
    for (request, wanted) in [
        (long, "no request has 16777217 bytes"),
        (frame(0, &groups), "a request of API 15 is malformed, or has too many items"),
        (frame(3, &produce), "a produce has over 20000 items"),
    ] {
        let mut connection = Connection::open(&node).await;
        // The node may close the connection before all is sent.
        let _ = connection.send(&request).await;
        assert!(connection.receive_frame().await.is_err(), "{wanted}");
        eventually(wanted, async || node.log().contains(wanted).then_some(())).await;
    }
    Connection::open(&node).await.call(1, &MetadataRequest::default()).await.unwrap();
}

#[tokio::test]
async fn a_subscription_an_assignment_or_the_metadata_of_an_offset_past_its_size_is_refused() {
    let node = Process::start();
    node.say("topic create t");
    let (kafka, huge) = (Kafka::at(&node), Bytes::from(vec![0; (8 << 20) + 1]));
    for (bytes, wanted) in [(4096, Ok(())), (4097, Err(OffsetMetadataTooLarge))] {
        let partition = message!(OffsetCommitRequestPartition { committed_metadata: Some(name(&"m".repeat(bytes))) });
        let topics = vec![message!(OffsetCommitRequestTopic { name: name("t"), partitions: vec![partition] })];
        let commit = message!(OffsetCommitRequest { group_id: name("g"), generation_id_or_member_epoch: -1, topics });
        assert_eq!(kafka.ask(8, commit, |it| it.topics[0].partitions[0].error_code).await.map(drop), wanted);
    }

    let join = |metadata: Bytes| {
        message!(JoinGroupRequest {
            group_id: name("g"),
            session_timeout_ms: 600_000,
            rebalance_timeout_ms: 600_000,
            protocol_type: name("other"),
            protocols: vec![message!(JoinGroupRequestProtocol { name: name("any"), metadata })],
        })
    };
    assert_eq!(kafka.ask(3, join(huge.clone()), |it| it.error_code).await.err(), Some(GroupMaxSizeReached));
    let joined = kafka.ask(3, join(Bytes::new()), |it| it.error_code).await.unwrap();
    let sync = message!(SyncGroupRequest {
        group_id: name("g"),
        generation_id: joined.generation_id,
        member_id: joined.member_id.clone(),
        assignments: vec![message!(SyncGroupRequestAssignment { member_id: joined.member_id, assignment: huge })],
    });
    assert_eq!(kafka.ask(3, sync, |it| it.error_code).await.err(), Some(GroupMaxSizeReached));
}

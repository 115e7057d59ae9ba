//! Frames that no client of ours would send.

use logmill_types::batch::{Batch, Sequence};
use logmill_types::codec::decode_message;
use logmill_types::{ErrorKind, PartitionId, ProducerId, Result, TopicId};
use logmill_wire::{Reply, Request};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::support::{Process, batch};

/// Sends `bytes` on a stream of their own, and returns every reply.
async fn exchange(connection: &quinn::Connection, bytes: &[u8]) -> Vec<Result<Reply>> {
    let (mut send, mut receive) = connection.open_bi().await.unwrap();
    send.write_all(bytes).await.unwrap();
    drop(send);
    let all = receive.read_to_end(1 << 20).await.unwrap();
    let (mut rest, mut replies) = (&all[..], Vec::new());
    while let Some((prefix, after)) = rest.split_first_chunk() {
        let (message, after) = after.split_at(u32::from_le_bytes(*prefix) as usize);
        replies.push(decode_message(message).unwrap());
        rest = after;
    }
    replies
}

#[tokio::test]
async fn a_bad_frame_gets_an_error_nothing_overtakes_it_and_the_node_goes_on() {
    let node = Process::start();
    node.run(&["topic", "create", "t"]);
    let connection = logmill_wire::connect(node.address.parse().unwrap(), logmill_wire::ALPN).await.unwrap();
    let partition = PartitionId { topic: TopicId(1), index: 0 };
    let append = |batch: Batch| logmill_wire::encode_frame(&Request::Append { partition, batch });
    let numbered =
        |first| append(batch([(Some("k"), Some("good"))], Some(Sequence { producer: ProducerId(1), epoch: 0, first })));
    let kinds = async |bytes: &[u8]| {
        let replies = exchange(&connection, bytes).await.into_iter();
        replies.map(|reply| reply.map_err(|error| error.kind())).collect::<Vec<_>>()
    };

    let mut damaged = numbered(1);
    *damaged.last_mut().unwrap() ^= 1;
    assert_eq!(
        kinds(&[numbered(0), damaged, numbered(1)].concat()).await,
        [Ok(Reply::Offset(0)), Err(ErrorKind::Invalid)]
    );
    assert_eq!(kinds(&numbered(5)).await, [Err(ErrorKind::OutOfSequence)]);
    assert_eq!(kinds(&u32::MAX.to_le_bytes()).await, [Err(ErrorKind::TooLarge)]);
    assert_eq!(kinds(&numbered(1)[..20]).await, [Err(ErrorKind::Unavailable)]);

    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let requests = [numbered(0), logmill_wire::encode_frame(&Request::OffsetAt { partition, time: i64::MIN })];
    for round in 0..400 {
        let mut frame = requests[round % 2].clone();
        // Not the kind of request, since a subscription would never end.
        let at = random.random_range(6..frame.len());
        frame[at] = random.random();
        assert_eq!(exchange(&connection, &frame).await.len(), 1);
    }
    assert_eq!(node.run(&["consume", "t"]), "good\n");
}

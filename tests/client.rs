//! The Rust client and the wire, against real nodes.

use std::time::Duration;

use logmill_client::{Client, ConsumerOptions, ErrorKind, NewRecord, NewTopic, Position};

use crate::support::{DEADLINE, Process};

async fn values(client: &Client, topic: &str) -> Vec<Vec<u8>> {
    let (mut consumer, mut values) = (client.consumer(topic, ConsumerOptions::default()).await.unwrap(), Vec::new());
    while let Some(fetched) = consumer.next().await.unwrap() {
        values.extend(fetched.records().map(|record| record.value().unwrap().to_vec()));
    }
    values
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_kills_each_record_is_stored_once_in_order_at_its_acknowledged_offset_and_consumed_once() {
    const RECORDS: u64 = 60_000;
    let mut node = Process::start();
    let client = node.client();
    client.create_topic(NewTopic::new("t").partitions(3)).await.unwrap();
    let mut consumer = client.consumer("t", ConsumerOptions::default().from(Position::Latest).follow()).await.unwrap();
    let consuming = tokio::spawn(async move {
        let mut seen = vec![Vec::new(); 3];
        while seen.iter().map(Vec::len).sum::<usize>() < RECORDS as usize {
            for record in consumer.next().await.unwrap().unwrap().records() {
                assert_eq!(record.offset() as usize, seen[record.partition() as usize].len());
                seen[record.partition() as usize].push(u64::from_be_bytes(record.key().unwrap().try_into().unwrap()));
            }
        }
        seen
    });

    let (producer, mut acks) = (client.producer("t").await.unwrap(), Vec::new());
    for id in 0..RECORDS {
        let key = id.to_be_bytes();
        acks.push(producer.send(NewRecord::new(&[b'x'; 100]).key(&key)).await.unwrap());
        match id % 10_000 {
            0 => producer.flush().await.unwrap(),
            9_999 => node.kill_and_resume(),
            _ => {}
        }
    }
    producer.flush().await.unwrap();
    let seen = tokio::time::timeout(DEADLINE, consuming).await.unwrap().unwrap();
    assert!(seen.iter().all(|ids| ids.is_sorted()));
    for (id, ack) in (0..).zip(acks) {
        let stored = ack.await.unwrap();
        assert_eq!(seen[stored.partition as usize][stored.offset as usize], id);
    }
    let partitions = client.topic("t").await.unwrap().partitions;
    assert_eq!(partitions.iter().map(|partition| partition.end_offset).sum::<u64>(), RECORDS);
}

#[tokio::test]
async fn the_largest_record_comes_back_and_a_larger_one_is_refused_alone() {
    let node = Process::start();
    let client = node.client();
    client.create_topic(NewTopic::new("t")).await.unwrap();
    let (producer, huge) = (client.producer("t").await.unwrap(), vec![7; 8 << 20]);
    assert_eq!(producer.send(NewRecord::new(&huge)).await.unwrap_err().kind(), ErrorKind::TooLarge);
    let sent = [&b"small"[..], &huge[100..], b""];
    for value in sent {
        producer.send(NewRecord::new(value)).await.unwrap();
    }
    producer.flush().await.unwrap();
    assert!(values(&client, "t").await == sent);
}

#[tokio::test]
async fn a_producer_and_a_consumer_fail_when_their_topic_is_deleted_even_if_its_name_comes_back() {
    let node = Process::start();
    let client = node.client();
    client.create_topic(NewTopic::new("t")).await.unwrap();
    let producer = client.producer("t").await.unwrap();
    let mut consumer = client.consumer("t", ConsumerOptions::default().follow()).await.unwrap();
    producer.send(NewRecord::new(b"old")).await.unwrap().await.unwrap();
    consumer.next().await.unwrap();

    client.delete_topic("t").await.unwrap();
    client.create_topic(NewTopic::new("t")).await.unwrap();
    assert_eq!(consumer.next().await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(producer.send(NewRecord::new(b"stray")).await.unwrap().await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(producer.send(NewRecord::new(b"later")).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!((producer.acknowledged(), values(&client, "t").await.len()), (1, 0));
}

#[tokio::test]
async fn a_producer_gives_up_on_a_node_that_stays_down() {
    let mut node = Process::start();
    node.client().create_topic(NewTopic::new("t")).await.unwrap();
    let producer = node.client().with_timeout(Duration::from_secs(3)).producer("t").await.unwrap();
    node.kill();
    producer.send(NewRecord::new(b"lost")).await.unwrap();
    let error = producer.flush().await.unwrap_err();
    assert!(error.is_retriable() && error.message().starts_with("no progress for 3s"), "{error}");
    assert_eq!(producer.acknowledged(), 0);
}

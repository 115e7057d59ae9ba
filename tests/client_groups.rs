//! Groups and transactions through the Rust client and the command line.

use std::time::Duration;

use logmill_client::{Client, ConsumerOptions, ErrorKind, GroupConsumer, NewRecord, NewTopic, TopicChange};

use crate::support::{Cluster, Process, eventually, json, sorted};

const MINUTE: Duration = Duration::from_secs(60);

async fn member(client: &Client, group: &str) -> GroupConsumer {
    client.group_consumer(group, &["in"], ConsumerOptions::default().follow()).await.unwrap()
}

async fn values(client: &Client, topic: &str) -> Vec<u32> {
    let (mut consumer, mut values) = (client.consumer(topic, ConsumerOptions::default()).await.unwrap(), Vec::new());
    while let Some(fetched) = consumer.next().await.unwrap() {
        values.extend(
            fetched.records().map(|record| str::from_utf8(record.value().unwrap()).unwrap().parse::<u32>().unwrap()),
        );
    }
    sorted(values)
}

async fn copy_in_one_entry(client: Client) {
    let mut consumer = member(&client, "one-entry").await;
    while let Some(fetched) = consumer.next().await.unwrap() {
        for record in fetched.records() {
            consumer
                .output("one-entry", NewRecord::new(record.value().unwrap()).key(record.value().unwrap()))
                .await
                .unwrap();
        }
        assert!(consumer.commit().await.err().is_none_or(|error| error.kind() == ErrorKind::Fenced));
    }
}

async fn copy_in_transactions(client: Client, id: &str) {
    let (mut consumer, mut producer) =
        (member(&client, "transactions").await, client.transactional_producer(id, MINUTE).await.unwrap());
    for round in 1.. {
        for record in consumer.next().await.unwrap().unwrap().records() {
            producer
                .send("transactions", NewRecord::new(record.value().unwrap()).key(record.value().unwrap()))
                .await
                .unwrap();
        }
        if round % 4 == 0 {
            producer.flush().await.unwrap();
            producer.abort().await.unwrap();
            consumer.rewind();
        } else {
            assert!(
                producer.commit_with(&mut consumer).await.err().is_none_or(|error| error.kind() == ErrorKind::Fenced)
            );
        }
    }
}

#[tokio::test]
async fn both_kinds_of_commit_copy_exactly_once_through_rebalances_a_dead_member_and_a_dead_node() {
    let mut cluster = Cluster::found(3, "").await;
    let client = cluster.client();
    for topic in ["in", "one-entry", "transactions"] {
        client.create_topic(NewTopic::new(topic).partitions(3)).await.unwrap();
    }
    let start = |id: &'static str| {
        [tokio::spawn(copy_in_one_entry(client.clone())), tokio::spawn(copy_in_transactions(client.clone(), id))]
    };
    let mut sent = 0;
    let mut feed_until = async |members: usize| {
        let producer = client.producer("in").await.unwrap();
        eventually("both groups have settled", async || {
            let value = sent.to_string();
            producer.send(NewRecord::new(value.as_bytes()).key(value.as_bytes())).await.unwrap().await.unwrap();
            sent += 1;
            let groups = client.groups().await.ok().filter(|groups| groups.len() == 2 && sent % 20 == 0)?;
            groups.iter().all(|group| group.state == "stable" && group.members.len() == members).then_some(())
        })
        .await;
    };
    let first = start("first");
    feed_until(1).await;
    let second = start("second");
    feed_until(2).await;
    first.iter().for_each(|copier| copier.abort());
    client.transactional_producer("first", MINUTE).await.unwrap();
    cluster[2].kill();
    client.alter_topic(TopicChange::new("in").partitions(4)).await.unwrap();
    feed_until(1).await;

    for topic in ["one-entry", "transactions"] {
        eventually("the group has caught up", async || {
            assert!(second.iter().all(|copier| !copier.is_finished()));
            client.group(topic).await.ok().filter(|group| group.lag == 0 && group.partitions.len() == 4)
        })
        .await;
        // Offsets and records are on different shards, and the offsets can show first.
        let is_whole = async || Some(values(&client, topic).await).filter(|all| all.len() >= sent as usize);
        assert_eq!(eventually("the output has arrived", is_whole).await, Vec::from_iter(0..sent), "{topic}");
    }
}

#[tokio::test]
async fn results_from_before_a_rebalance_are_never_committed_and_a_replaced_producer_is_fenced() {
    let node = Process::start();
    let client = node.client();
    node.feed(&["produce", "in", "--format", "lines"], "1\n");
    node.run(&["topic", "create", "out"]);
    let (mut consumer, mut producer) =
        (member(&client, "g").await, client.transactional_producer("id", MINUTE).await.unwrap());
    consumer.next().await.unwrap();
    producer.send("out", NewRecord::new(b"1")).await.unwrap();

    // Another member comes and goes, so the record is read again.
    let visit = async {
        let mut visitor = client.group_consumer("g", &["in"], ConsumerOptions::default()).await.unwrap();
        visitor.next().await.unwrap();
        visitor.leave().await.unwrap();
    };
    tokio::join!(visit, async { consumer.next().await.unwrap() });
    producer.send("out", NewRecord::new(b"1")).await.unwrap();
    assert_eq!(producer.commit_with(&mut consumer).await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!((values(&client, "out").await, client.group("g").await.unwrap().lag), (vec![], 1));

    client.transactional_producer("id", MINUTE).await.unwrap();
    producer.send("out", NewRecord::new(b"2")).await.unwrap();
    assert_eq!(producer.commit().await.unwrap_err().kind(), ErrorKind::Fenced);
}

#[test]
fn consume_goes_on_where_its_group_stopped_and_the_group_can_be_shown_reset_and_deleted() {
    let mut node = Process::start();
    node.feed(&["produce", "t", "--format", "lines"], "a\nb\nc\nd\n");
    assert_eq!(node.run(&["consume", "t", "--group", "g", "--max", "1"]), "a\n");
    node.kill_and_resume();
    let shown = r#"{"name":"g","state":"empty","lag":3,"members":[],
        "partitions":[{"topic":"t","partition":0,"offset":1,"end_offset":4,"lag":3,"member":null}]}"#;
    assert_eq!(
        (node.objects(&["group", "show", "g"]), node.objects(&["group", "list"])),
        (vec![json(shown)], vec![json(shown)])
    );
    assert_eq!(node.run(&["consume", "t", "--group", "g"]), "b\nc\nd\n");
    assert_eq!(node.run(&["consume", "t", "--group", "g"]), "");

    assert!(node.run(&["group", "reset", "g", "--to", "2"]).contains("lag"));
    assert_eq!(node.run(&["consume", "t", "--group", "g"]), "c\nd\n");
    assert_eq!(node.run(&["consume", "t", "--group", "late", "--from", "latest"]), "");
    node.feed(&["produce", "t", "--format", "lines"], "e\n");
    assert_eq!(node.run(&["consume", "t", "--group", "late", "--from", "latest"]), "e\n");

    node.run(&["group", "delete", "g"]);
    for command in [&["group", "show", "g"][..], &["group", "delete", "g"], &["group", "reset", "g", "--to", "0"]] {
        node.refuses(command, "", "group `g` does not exist");
    }
    node.refuses(&["consume", "t", "--group", ""], "", "empty or too long");
}

//! Many connections increment the same rows, and no increment may be lost.

use std::cell::Cell;
use std::time::Duration;

use futures::future::join_all;
use logmill_client::NewRecord;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};
use tokio_postgres::Error;

use super::{SUCCESS, WRITE_CONFLICT, connect, insert_zeros, run, state_of};
use crate::support::{Cluster, DEADLINE, Process};

const CONNECTIONS: u64 = 16;
const ROUNDS: usize = 3;
const ROWS: usize = 10;
const INCREMENT: &str = "UPDATE t SET n = n + 1 WHERE id = $1";

/// The producer's rows come after those that are incremented.
const PRODUCED_IDS: std::ops::Range<usize> = 100..120;

async fn increment_together(client: &mut tokio_postgres::Client, ids: &[usize]) -> Result<(), Error> {
    let transaction = client.transaction().await?;
    for id in ids {
        assert_eq!(transaction.execute(INCREMENT, &[&(*id as i32)]).await?, 1);
    }
    transaction.commit().await
}

/// Increments some of the first `rows` rows on a connection of its own. Returns an id for each increment.
async fn increment(node: &Process, seed: u64, rows: usize, is_explicit: bool) -> Vec<usize> {
    let (mut client, mut random, mut done) = (connect(node).await, Random::seed_from_u64(seed), Vec::new());
    for _ in 0..ROUNDS {
        let ids = [random.random_range(0..rows), random.random_range(0..rows)];
        if is_explicit {
            // After a conflict, a transaction is the application's to run again.
            loop {
                match state_of(increment_together(&mut client, &ids).await).as_str() {
                    SUCCESS => break,
                    WRITE_CONFLICT => tokio::time::sleep(Duration::from_millis(random.random_range(0..500))).await,
                    other => panic!("a transaction has failed with {other}"),
                }
            }
        } else {
            for id in ids {
                assert_eq!(client.execute(INCREMENT, &[&(id as i32)]).await.unwrap(), 1);
            }
        }
        done.extend(ids);
    }
    done
}

async fn increment_in_each_way(cluster: &Cluster) {
    let (client, mut counts) = (connect(&cluster[1]).await, [0; ROWS]);
    for (rows, is_explicit) in [(1, false), (1, true), (ROWS, false), (ROWS, true)] {
        let nodes = cluster.nodes.iter().cycle();
        let all = join_all((0..CONNECTIONS).zip(nodes).map(|(seed, node)| increment(node, seed, rows, is_explicit)));
        let done = tokio::time::timeout(DEADLINE, all).await.expect("every increment ends");
        done.into_iter().flatten().for_each(|id| counts[id] += 1);
        let found = run(&client, &format!("SELECT n FROM t WHERE id < {ROWS} ORDER BY id")).await;
        assert_eq!(found, counts.map(|count: u32| count.to_string()), "{rows} rows, explicit: {is_explicit}");
    }
}

async fn cluster_with_table(nodes: usize, partitions: u32) -> Cluster {
    let cluster = Cluster::found(nodes, "").await;
    let create = format!("CREATE TABLE t (id INT PRIMARY KEY, n INT) WITH (partitions = {partitions})");
    run(&connect(&cluster[1]).await, &format!("{create}; {}", insert_zeros("t", ROWS))).await;
    cluster
}

#[tokio::test]
async fn no_update_is_lost_in_one_partition() {
    increment_in_each_way(&cluster_with_table(1, 1).await).await;
}

#[tokio::test]
async fn no_update_is_lost_in_several_partitions() {
    increment_in_each_way(&cluster_with_table(1, 3).await).await;
}

#[tokio::test]
#[ignore = "it belongs to the second tier"]
async fn no_update_is_lost_on_three_nodes() {
    increment_in_each_way(&cluster_with_table(3, 3).await).await;
}

#[tokio::test]
async fn no_update_is_lost_beside_a_busy_producer() {
    let (cluster, is_over) = (cluster_with_table(1, 3).await, Cell::new(false));
    let producer = cluster.client().producer("t").await.unwrap();
    let producing = async {
        let mut round = 0;
        while !is_over.get() {
            round += 1;
            for id in PRODUCED_IDS {
                let (key, value) = (id.to_string(), format!(r#"{{"id":{id},"n":{round}}}"#));
                producer.send(NewRecord::new(value.as_bytes()).key(key.as_bytes())).await.unwrap();
            }
            producer.flush().await.unwrap();
        }
        round
    };
    let incrementing = async {
        increment_in_each_way(&cluster).await;
        is_over.set(true);
    };
    let (rounds, ()) = tokio::join!(producing, incrementing);
    assert!(rounds > 10, "the producer was kept waiting, and wrote only {rounds} times");
    let produced = format!("SELECT n, count(*) FROM t WHERE id >= {ROWS} GROUP BY n");
    assert_eq!(run(&connect(&cluster[1]).await, &produced).await, [format!("{rounds}|{}", PRODUCED_IDS.len())]);
}

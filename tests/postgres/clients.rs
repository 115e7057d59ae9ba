//! The programs in `tests/clients`, on one node, and on three of which two are killed in turn.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::support::{Cluster, eventually, repository};

const TABLE_PREFIX: &str = "app_";

/// A program writes about this many records in ten steps, some of which change every counter.
const RECORDS_OF_PROGRESS: u64 = 40;

async fn await_traffic(cluster: &Cluster) {
    let (client, topic) = (cluster.client(), format!("{TABLE_PREFIX}counters"));
    let records = async || {
        let partitions = client.topic(&topic).await.ok()?.partitions;
        Some(partitions.iter().map(|partition| partition.end_offset).sum::<u64>())
    };
    let wanted = eventually("the topic has leaders", async || records().await).await + RECORDS_OF_PROGRESS;
    eventually("the program writes", async || records().await.filter(|count| *count >= wanted)).await;
}

/// The program is connected to node 1. So it first loses a leader behind its node, and then its connection too.
async fn kill_leaders(cluster: &mut Cluster) {
    cluster.balanced().await;
    cluster[2].kill();
    await_traffic(cluster).await;
    cluster[2].resume();
    cluster.healthy().await;
    eventually("node 1 leads a shard", async || cluster.leaders().await.contains(&1).then_some(())).await;
    cluster[1].kill();
}

async fn run(program: &str, nodes: usize) {
    let mut cluster = Cluster::found(nodes, "").await;
    let addresses = Vec::from_iter(cluster.nodes.iter().map(|node| node.pg_address.as_str())).join(",");
    let mut command = Command::new(repository("tools/scripts/kafka-clients"));
    command.args(["run", program, &addresses]).env("TABLE_PREFIX", TABLE_PREFIX).kill_on_drop(true);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    assert_eq!(output.next_line().await.unwrap().as_deref(), Some("midway"), "{program} has failed");
    if nodes > 1 {
        tokio::select! {
            () = kill_leaders(&mut cluster) => {}
            status = child.wait() => panic!("{program} has ended early, with {status:?}"),
        }
    }
    input.write_all(b"\n").await.unwrap();
    assert!(child.wait().await.unwrap().success(), "{program} has failed");
}

macro_rules! programs {
    ($($(#[$attribute:meta])* $module:ident: $program:literal;)*) => {$(
        mod $module {
            $(#[$attribute])*
            #[tokio::test]
            async fn on_one_node() {
                super::run($program, 1).await;
            }

            #[ignore = "it belongs to the second tier"]
            #[tokio::test]
            async fn on_three_with_leaders_killed() {
                super::run($program, 3).await;
            }
        }
    )*};
}

programs! {
    psql: "psql";
    psycopg: "psycopg";
    asyncpg: "asyncpg";
    sqlalchemy: "sqlalchemy";
    pandas: "pandas";
    pgx: "pgx";
    #[ignore = "it needs a JVM"]
    pgjdbc: "pgjdbc";
    #[ignore = "it needs Node"]
    node_pg: "node-pg";
}

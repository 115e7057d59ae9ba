//! What an operator does to a cluster of real processes.

use std::collections::BTreeSet;

use crate::support::{Cluster, DEADLINE, Process, Traffic, eventually, sorted};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_single_node_with_data_grows_to_three_and_a_rolling_restart_fails_no_request() {
    let mut cluster = Cluster::found(1, "").await;
    let traffic = Traffic::start(&cluster, DEADLINE).await;
    traffic.flows().await;
    cluster.join(1, "");
    cluster.join(1, "");
    assert!(cluster.healthy().await.shards.iter().all(|shard| shard.replicas == [1, 2, 3]));
    eventually("each node leads a shard", async || (cluster.leaders().await.len() == 3).then_some(())).await;

    // An INSERT is the one request that a client cannot send again after a broken connection.
    let (client, (stop, mut stopped)) = (cluster.client(), tokio::sync::oneshot::channel());
    client.sql("CREATE TABLE inserted (n INT)").await.unwrap();
    let inserting = tokio::spawn(async move {
        let mut rows = Vec::new();
        while stopped.try_recv().is_err() {
            client.sql(&format!("INSERT INTO inserted VALUES ({})", rows.len())).await.unwrap();
            rows.push(format!(r#"{{"n":{}}}"#, rows.len()));
        }
        rows
    });
    for node in 1..=3 {
        assert!(cluster[node].terminate().success());
        cluster[node].resume();
        cluster[node].run(&["cluster", "health", "--wait"]);
        traffic.flows().await;
    }
    stop.send(()).unwrap();
    let inserted = inserting.await.unwrap();
    assert_eq!(Vec::from_iter(cluster[2].run(&["consume", "inserted"]).lines()), inserted);
    assert!(cluster.nodes.iter().all(|node| node.log().split_once("stopping").unwrap().1.contains("handing ")));
    assert_eq!(traffic.check(&mut cluster).await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn five_nodes_spread_over_racks_and_go_through_maintenance_and_removal() {
    const RACKS: [&str; 5] = ["a", "a", "b", "b", "c"];
    let in_rack = |rack: &str| {
        let mut node = Process::stopped();
        node.flags = vec!["--rack".to_owned(), rack.to_owned()];
        node
    };
    let mut cluster = Cluster::found_from(RACKS.map(in_rack).into(), "").await;
    for shard in cluster.healthy().await.shards {
        assert_eq!(sorted(shard.replicas.iter().map(|node| RACKS[*node as usize - 1])), ["a", "b", "c"]);
    }
    let records: String = (0..300).map(|n| format!("{{\"n\":{n}}}\n")).collect();
    cluster[4].run(&["topic", "create", "t", "--partitions", "3"]);
    cluster[4].feed(&["produce", "t", "--key", "n"], &records);

    let leader = cluster.leaders().await.pop_first().unwrap();
    cluster[1].run(&["cluster", "maintenance", &leader.to_string()]);
    let status = &cluster[1].objects(&["cluster", "status"])[0];
    assert_eq!(status["nodes"][leader as usize - 1]["role"], "maintenance");
    assert!(status["shards"].as_array().unwrap().iter().all(|shard| shard["leader"] != leader));
    cluster[1].run(&["cluster", "maintenance", &leader.to_string(), "--off"]);
    cluster[1].refuses(&["cluster", "maintenance", "9"], "", "the cluster has no node 9");

    // One that is up, through itself, and then one that is dead.
    cluster[5].run(&["cluster", "remove-node", "5"]);
    assert!(!cluster[5].wait().success() && cluster[5].log().contains("node 5 has been removed"));
    cluster[1].kill();
    cluster[2].run(&["cluster", "remove-node", "1"]);
    assert!(cluster.healthy_with([2, 3, 4]).await.shards.iter().all(|shard| shard.replicas == [2, 3, 4]));
    cluster[1].resume();
    assert!(!cluster[1].wait().success() && cluster[1].log().contains("node 1 has been removed"));
    assert_eq!(sorted(cluster[3].run(&["consume", "t"]).lines()), sorted(records.lines()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_node_in_maintenance_wins_an_election_only_if_no_other_node_can() {
    let mut cluster = Cluster::found(3, "").await;
    cluster.balanced().await;
    cluster[1].run(&["cluster", "maintenance", "3"]);
    cluster[3].run(&["sql", "CREATE TABLE t (n INT) WITH (partitions = 3)"]);
    cluster.healthy().await;

    // Each group now needs an election, and only the timers of node 3 have run out. It would hand on a lead that it won.
    let handovers = |cluster: &Cluster| cluster[3].log().matches("handing ").count();
    let before = handovers(&cluster);
    [1, 2].into_iter().for_each(|node| cluster[node].kill());
    let is_alone = async || cluster[3].client().cluster().await.ok().filter(|it| !it.nodes[0].up && !it.nodes[1].up);
    eventually("node 3 has noticed", is_alone).await;
    [1, 2].into_iter().for_each(|node| cluster[node].resume());
    cluster.healthy().await;
    assert!(!cluster.leaders().await.contains(&3));
    assert_eq!(handovers(&cluster), before);

    // Of the nodes that are left, only node 3 has these records. So node 2 cannot be elected before it has caught up.
    assert!(cluster[2].terminate().success());
    let records: String = (0..30).map(|n| format!("{{\"n\":{n}}}\n")).collect();
    cluster[1].feed(&["produce", "t", "--key", "n"], &records);
    cluster[1].kill();
    cluster[2].resume();
    assert_eq!(sorted(cluster[2].run(&["consume", "t"]).lines()), sorted(records.lines()));
    assert!(handovers(&cluster) > before || cluster.leaders().await.contains(&3));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_last_node_recovers_only_when_told_to_accept_loss_and_the_cluster_grows_again() {
    let mut cluster = Cluster::found(3, "").await;
    let view = "CREATE MATERIALIZED VIEW v AS SELECT sum(n) AS n FROM t";
    cluster[3]
        .run(&["sql", &format!("CREATE TABLE t (n INT) WITH (partitions = 3); {view}; INSERT INTO t VALUES (1), (2)")]);
    cluster[3].run(&["job", "wait", "v"]);
    let recover = ["cluster", "recover", "--accept-data-loss"];
    assert!(cluster[3].attempt(&recover, "").stderr.contains("nothing was changed"));
    // A clean stop lets the followers have all that was written, so that the sum is known.
    for node in [1, 2] {
        assert!(cluster[node].terminate().success());
    }
    eventually("the quorum is lost", async || cluster.leaders().await.is_empty().then_some(())).await;

    assert_eq!(cluster[3].attempt(&recover[..2], "").code, Some(2));
    let ran = cluster[3].attempt(&recover, "");
    assert!(ran.code == Some(0) && ran.stderr.contains("removed nodes 1 and 2"), "{ran:?}");
    cluster[1].resume();
    assert!(!cluster[1].wait().success() && cluster[1].log().contains("node 1 has been removed"));
    cluster.join(3, "");
    cluster.join(3, "");
    cluster.healthy_with([3, 4, 5]).await;
    cluster[3].kill();
    cluster[4].run(&["sql", "INSERT INTO t VALUES (4)"]);
    cluster[4].refuses(&["job", "wait", "v"], "", "job `v` is paused");
    cluster[4].run(&["job", "resume", "v"]);
    cluster[5].run(&["job", "wait", "v"]);
    assert_eq!(cluster[5].run(&["sql", "SELECT * FROM v", "--output", "json"]), "{\"n\":7}\n");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_node_with_the_wrong_flags_or_from_another_cluster_is_turned_away() {
    let mut cluster = Cluster::found(2, "").await;
    let (mut stranger, address) = (Process::start(), cluster[1].address.clone());
    stranger.run(&["topic", "create", "theirs"]);
    stranger.terminate();
    let refuses = |flags: &str, wanted: &str| {
        let arguments = format!("serve --listen 127.0.0.1:0 {flags}");
        stranger.refuses(&Vec::from_iter(arguments.split(' ')), "", wanted);
    };
    refuses(&format!("--data-dir data --node-id 1 --join {address}"), "already holds a cluster of its own");
    refuses("--data-dir data --node-id 2", "belongs to node 1");
    refuses(&format!("--data-dir new --join {address}"), "add --node-id");
    refuses(&format!("--data-dir new --node-id 2 --join {address}"), "node 2 is up");
    refuses(&format!("--data-dir new --node-id 3 --join {address} --shards 5"), "its cluster has 3 shards");
    refuses(&format!("--data-dir new --node-id 3 --peers 1={address}"), "does not list this node");
    assert_eq!(stranger.attempt(&["serve", "--node-id", "1", "--peers", "1=a:1,1=b:1"], "").code, Some(2));

    // Another cluster's node takes over the address of node 2.
    cluster[2].kill();
    stranger.address = cluster[2].address.clone();
    stranger.resume();
    eventually("it is noticed", async || cluster[1].log().contains("is in another cluster").then_some(())).await;
    let names = |node: &Process| {
        BTreeSet::from_iter(node.objects(&["topic", "list"]).iter().map(|topic| topic["name"].to_string()))
    };
    assert_eq!(names(&stranger), BTreeSet::from([r#""theirs""#.to_owned()]));
    assert_eq!(cluster[1].objects(&["cluster", "status"])[0]["nodes"][1]["up"], false);
}

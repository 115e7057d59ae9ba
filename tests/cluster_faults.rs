//! Clusters of real processes that are killed, frozen, cut off, wiped, damaged and filled up.

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use logmill_client::{ErrorKind, NewRecord};
use rustix::process::Signal;

use crate::support::{Cluster, DEADLINE, Namespaces, Process, Traffic, eventually};

/// Shorter than an election, so that some writes end in doubt.
const IMPATIENCE: Duration = Duration::from_millis(600);

async fn leader_of_input(cluster: &Cluster, partition: usize) -> u64 {
    let client = cluster.client();
    eventually("there is a leader", async || client.topic("events").await.unwrap().partitions[partition].leader).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_history_holds_while_leaders_are_killed_and_frozen() {
    let mut cluster = Cluster::found(3, "").await;
    let traffic = Traffic::start(&cluster, IMPATIENCE).await;
    for partition in 0..3 {
        let victim = leader_of_input(&cluster, partition).await;
        cluster[victim].kill();
        traffic.flows().await;
        cluster[victim].resume();
        cluster.healthy().await;

        let victim = leader_of_input(&cluster, partition).await;
        cluster[victim].signal(Signal::STOP);
        traffic.flows().await;
        cluster[victim].signal(Signal::CONT);
        traffic.flows().await;
    }
    cluster.nodes.iter_mut().for_each(Process::kill);
    cluster.nodes.iter_mut().for_each(Process::resume);
    traffic.flows().await;
    assert!(traffic.check(&mut cluster).await > 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_history_holds_through_partitions_between_network_namespaces() {
    let Some(network) = Namespaces::enter() else { return };
    let mut cluster = Cluster::found_from(network.nodes(3), "").await;
    let traffic = Traffic::start(&cluster, IMPATIENCE).await;
    for (partition, (is_mute, is_deaf)) in [(true, true), (true, false), (false, true)].into_iter().enumerate() {
        let victim = leader_of_input(&cluster, partition).await;
        for other in (1..=3).filter(|other| *other != victim) {
            is_mute.then(|| network.cut(victim, other));
            is_deaf.then(|| network.cut(other, victim));
        }
        // Clients still reach it, and it must not answer for the shards that it led.
        let alone = cluster[victim].client();
        let knows =
            async || alone.cluster().await.unwrap().problems.iter().any(|problem| problem.contains("has no quorum"));
        eventually("it knows that it is cut off", async || knows().await.then_some(())).await;
        traffic.flows().await;
        (1..=3).for_each(|node| network.mend(node));
        cluster.healthy().await;
    }

    // Every shard keeps its quorum, but the jobs' rows must still get between the two ends of this link.
    eventually("each node leads a shard", async || (cluster.leaders().await.len() == 3).then_some(())).await;
    network.cut(1, 2);
    let is_reported = || cluster[3].attempt(&["cluster", "health"], "").stdout.contains("node 1 cannot reach node 2");
    eventually("the broken link is found", async || is_reported().then_some(())).await;
    traffic.flows().await;
    cluster[3].run(&["job", "wait", "totals"]);
    network.mend(1);
    assert!(traffic.check(&mut cluster).await > 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_wiped_node_and_a_damaged_one_are_rebuilt_while_the_cluster_serves() {
    let mut cluster = Cluster::found(3, "--scrub-interval 1s").await;
    let traffic = Traffic::start(&cluster, DEADLINE).await;
    traffic.flows().await;
    cluster[1].kill();
    fs::remove_dir_all(cluster[1].data_dir()).unwrap();
    cluster[1].resume();
    traffic.flows().await;
    cluster.healthy().await;

    // No reader comes back to the first batch, so only the scrub can find this.
    assert!(cluster[2].terminate().success());
    let segments =
        fs::read_dir(cluster[2].data_dir().join("shard-0/segments")).unwrap().map(|entry| entry.unwrap().path());
    let segment = segments.filter(|path| path.extension().unwrap() == "log").min().unwrap();
    fs::File::options().write(true).open(&segment).unwrap().write_all_at(b"rot", 90).unwrap();
    cluster[2].resume();
    let has_logged = |text: &str| cluster[2].log().contains(text).then_some(());
    eventually("the damage is found", async || has_logged(&format!("{} is damaged", segment.display()))).await;
    eventually("the replica is replaced", async || has_logged("removed this node's replica of shard 0")).await;
    traffic.flows().await;
    assert_eq!(traffic.check(&mut cluster).await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn without_a_quorum_writes_fail_and_say_so_and_nothing_is_lost() {
    let mut cluster = Cluster::found(3, "").await;
    cluster[1].run(&["sql", "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT sum(n) AS n FROM t"]);
    let producer = cluster[1].client().with_timeout(Duration::from_secs(5)).producer("t").await.unwrap();
    producer.send(NewRecord::new(br#"{"n":1}"#)).await.unwrap().await.unwrap();
    cluster[2].kill();
    cluster[3].kill();

    let health = || cluster[1].attempt(&["cluster", "health"], "");
    eventually("the loss is noticed", async || (health().stdout.matches("has no quorum").count() == 4).then_some(()))
        .await;
    assert!(health().code == Some(1) && health().stdout.contains("node 2 is down"));
    assert_eq!(cluster[1].objects(&["job", "show", "v"])[0]["waiting_on"], "quorum");
    let refusal = producer.send(NewRecord::new(br#"{"n":10}"#)).await.unwrap().await.unwrap_err();
    assert!(refusal.message().contains("has no quorum"), "{refusal}");
    cluster[1].refuses(&["produce", "t", "--timeout", "2s"], r#"{"n":100}"#, "has no quorum");
    cluster[1].refuses(&["sql", "INSERT INTO t VALUES (1000)", "--timeout", "2s"], "", "has no quorum");

    cluster[3].resume();
    cluster[3].run(&["job", "wait", "v"]);
    assert_eq!(cluster[3].run(&["sql", "SELECT * FROM v", "--output", "json"]), "{\"n\":1}\n");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_full_disk_on_one_node_refuses_writes_until_space_returns() {
    let Some(namespaces) = Namespaces::enter() else { return };
    let nodes = namespaces.nodes(3);
    namespaces.set_disk_size(&nodes[2].data_dir(), "1g");
    let cluster = Cluster::found_from(nodes, "").await;
    let client = cluster.client();
    client.sql("CREATE TABLE t (n INT)").await.unwrap();
    client.sql("INSERT INTO t VALUES (1)").await.unwrap();

    namespaces.set_disk_size(&cluster[3].data_dir(), "100m");
    for node in &cluster.nodes {
        let is_known = || node.attempt(&["cluster", "health"], "").stdout.contains("node 3 has a nearly full disk");
        eventually("each node knows", async || is_known().then_some(())).await;
    }
    let refusal = client.sql("INSERT INTO t VALUES (2)").await.unwrap_err();
    assert!(refusal.kind() == ErrorKind::DiskFull && refusal.message().contains("node 3"), "{refusal}");

    namespaces.set_disk_size(&cluster[3].data_dir(), "1g");
    cluster.healthy().await;
    client.sql("INSERT INTO t VALUES (3)").await.unwrap();
    assert_eq!(cluster[3].run(&["consume", "t"]), "{\"n\":1}\n{\"n\":3}\n");
}

#[tokio::test]
async fn a_node_that_has_just_started_waits_for_an_election_before_it_reports_a_job_from_its_own_catalog() {
    let mut cluster = Cluster::found(3, "").await;
    cluster[1].run(&["sql", "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT n FROM t"]);
    cluster[1].run(&["job", "wait", "v"]);
    cluster.healthy().await;
    cluster.nodes.iter_mut().for_each(|node| assert!(node.terminate().success()));

    let began = std::time::Instant::now();
    cluster[1].resume();
    assert_eq!(cluster[1].job("v")["waiting_on"], "quorum");
    assert!(began.elapsed().as_secs() >= 3);
}

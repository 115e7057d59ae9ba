//! A cluster is healthy only with its data, and never becomes an empty one unnoticed.

use crate::support::{Cluster, Process, until};

fn wipe(node: &mut Process) {
    node.kill();
    std::fs::remove_dir_all(node.data_dir()).unwrap();
}

#[tokio::test]
async fn nodes_that_are_replaced_in_turn_after_hard_stops_keep_the_records_and_the_secrets() {
    let mut cluster = Cluster::found(3, "").await;
    cluster[1].feed(&["produce", "t", "--format=lines"], format!("{}\n", "x".repeat(9999)).repeat(1000));
    cluster[1].run(&["sql", "CREATE SECRET hook AS 'http://127.0.0.1:9/hook'; CREATE TABLE rows (n INT)"]);
    for (id, asked) in [(3, 1), (2, 3), (1, 2)] {
        wipe(&mut cluster[id]);
        cluster[id].resume();
        cluster[asked].say("cluster health --wait --timeout 2m");
        let files = (0..3).flat_map(|shard| {
            std::fs::read_dir(cluster[id].data_dir().join(format!("shard-{shard}/segments"))).unwrap()
        });
        assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() > 9_999_000, "node {id}");
    }
    assert_eq!(cluster[1].run(&["consume", "t"]).lines().count(), 1000);
    cluster[1].run(&["sql", "CREATE SINK s FROM rows WITH (connector = 'http', url = SECRET hook)"]);
}

#[tokio::test]
async fn empty_nodes_that_have_heard_of_their_cluster_found_no_other() {
    let mut cluster = Cluster::found(3, "").await;
    [2, 3].into_iter().for_each(|id| wipe(&mut cluster[id]));
    cluster[3].resume();
    until("it has heard of the cluster", || cluster[3].data_dir().join("older-cluster").exists());
    wipe(&mut cluster[1]);
    cluster[3].kill();
    cluster.nodes.iter_mut().for_each(Process::resume);
    until("the first node says why it waits", || cluster[1].log().contains("these nodes had a cluster"));
    assert!(!cluster[1].data_dir().join("wal").exists());
}

#[tokio::test]
async fn a_first_node_that_has_lost_its_data_does_not_begin_again_alone() {
    let mut cluster = Cluster::found(1, "").await;
    cluster[1].feed(&["produce", "t"], "{}");
    (0..2).for_each(|_| cluster.join(1, ""));
    let id = cluster.healthy().await.id;
    wipe(&mut cluster[1]);
    for _ in 0..2 {
        cluster[1].resume();
        assert_eq!(cluster[1].wait().code(), Some(1));
    }
    assert_eq!(cluster[1].log().matches("an older one still knows this node").count(), 2);

    wipe(&mut cluster[1]);
    cluster[1].flags.push(format!("--cluster-id={id}"));
    cluster[1].resume();
    assert!(cluster[1].wait().code() == Some(1) && cluster[1].log().contains("that its disk is mounted"));
    let join = format!("--join={}", cluster[2].address);
    cluster[1].flags.extend(["--node-id=1".to_owned(), join]);
    cluster[1].resume();
    cluster.healthy().await;
    assert_eq!(cluster[1].values("t").len(), 1);
}

#[tokio::test]
async fn a_node_that_is_started_without_its_id_on_a_wrong_directory_does_not_pass_for_the_cluster() {
    let mut cluster = Cluster::found(3, "").await;
    wipe(&mut cluster[3]);
    cluster[3].flags.clear();
    cluster[3].resume();
    assert!(cluster[3].wait().code() == Some(1) && cluster[3].log().contains("an older one still knows this node"));
}

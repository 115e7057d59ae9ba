//! Changing and checking jobs with the command line, on real processes.

use std::fs;

use logmill_client::NewRecord;
use logmill_engine::Period;
use logmill_shard::Command as ShardCommand;
use serde_json::json;

use crate::support::{Cluster, DEADLINE, Process, Server, Setup, Simulated, batch, eventually, sorted};

const TABLE: &str = "CREATE TABLE sales (shop STRING, n INT)";
const VIEW: &str = "CREATE MATERIALIZED VIEW totals AS SELECT shop, sum(n) AS n FROM sales GROUP BY shop";

fn sell(node: &Process, sales: &[(&str, i32)]) {
    let lines: String = sales.iter().map(|(shop, n)| format!("{}\n", json!({ "shop": shop, "n": n }))).collect();
    node.feed(&["produce", "sales"], lines);
}

fn totals(node: &Process) -> Vec<String> {
    node.run(&["job", "wait", "totals"]);
    sorted(node.objects(&["sql", "SELECT * FROM totals"]).iter().map(|row| format!("{} {}", row["shop"], row["n"])))
}

fn with_totals(node: Process) -> Process {
    node.run(&["sql", &format!("{TABLE}; {VIEW}")]);
    sell(&node, &[("a", 1), ("b", 2)]);
    assert_eq!(totals(&node), [r#""a" 1"#, r#""b" 2"#]);
    node
}

#[test]
fn a_savepoint_goes_on_in_another_cluster_that_has_the_same_input() {
    let (node, other) = (with_totals(Process::start()), Process::start());
    node.run(&["job", "savepoint", "totals", "--to", "data/../saved/"]);
    let folder = node.folder.path().join("saved");
    let restore = ["job", "restore", "totals", "--from", folder.to_str().unwrap(), "--parallelism", "3"];
    other.refuses(&restore, "", "topic `sales` does not exist");
    sell(&other, &[("a", 1)]);
    other.refuses(&restore, "", "to offset 2, and it ends at 1");
    sell(&other, &[("b", 3)]);
    other.refuses(&restore, "", "has another record before offset 2");

    // Only the last record is compared, so this restores a view with a wrong row.
    other.run(&["topic", "delete", "sales"]);
    sell(&other, &[("a", 7), ("b", 2), ("b", 5)]);
    assert!(other.attempt(&restore, "").stderr.contains("It goes on from sales [2]"));
    assert_eq!(totals(&other), [r#""a" 1"#, r#""b" 7"#]);
    assert_eq!(other.objects(&["job", "show", "totals"])[0]["parallelism"], 3);
    let verified = other.attempt(&["job", "verify", "totals"], "");
    assert_eq!(verified.stdout, "missing    {\"shop\":\"a\",\"n\":7}\nunexpected {\"shop\":\"a\",\"n\":1}\n");
    assert_eq!(verified.code, Some(3));
    assert_eq!(node.run(&["job", "verify", "totals"]), "");

    sell(&node, &[("c", 3)]);
    totals(&node);
    assert!(node.attempt(&restore, "").stderr.contains("up to sales [3]. 0 rows differed"));
}

#[test]
fn a_damaged_or_newer_savepoint_is_refused_and_leaves_nothing_behind() {
    let node = with_totals(Process::start());
    node.run(&["job", "savepoint", "totals", "--to", "saved"]);
    let (folder, restore) = (node.folder.path().join("saved"), ["job", "restore", "copy", "--from", "saved"]);
    let (manifest, topics) = (folder.join("savepoint.json"), node.objects(&["topic", "list"]).len());
    let text = fs::read_to_string(&manifest).unwrap();
    let parts = fs::read_dir(folder.join("parts")).unwrap().map(|entry| entry.unwrap().path());
    let parts: Vec<_> = parts.filter(|part| text.contains(part.file_name().unwrap().to_str().unwrap())).collect();
    assert_eq!(parts.len(), 2, "the state and the rows");
    for file in parts.iter().chain([&manifest]) {
        let whole = fs::read(file).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for damaged in [&flipped, &whole[..whole.len() / 2], &[]] {
            fs::write(file, damaged).unwrap();
            node.refuses(&restore, "", "is damaged");
        }
        fs::write(file, whole).unwrap();
    }
    fs::write(&manifest, text.replacen(r#""format":1"#, r#""format":99"#, 1)).unwrap();
    node.refuses(&restore, "", "has format 99");
    assert_eq!((node.objects(&["job", "list"]).len(), node.objects(&["topic", "list"]).len()), (1, topics));
    node.refuses(&["job", "savepoint", "totals", "--to", "ftp://somewhere"], "", "its scheme is unknown");
    node.refuses(&["job", "savepoint", "totals", "--to", "log/below-a-file"], "", "cannot be used");
    assert_eq!(totals(&node).len(), 2);
}

#[test]
fn a_savepoint_comes_back_from_s3() {
    let (server, mut node) = (Server::s3("saves"), Process::stopped());
    node.variables = Server::s3_variables(&server.address);
    node.resume();
    let node = with_totals(node);
    node.refuses(&["job", "savepoint", "totals", "--to", "s3://absent/first"], "", "check the bucket");
    node.run(&["job", "savepoint", "totals", "--to", "s3://saves/first"]);
    node.run(&["job", "delete", "totals"]);
    sell(&node, &[("a", 10)]);
    node.run(&["job", "restore", "totals", "--from", "s3://saves/first"]);
    assert_eq!(totals(&node), [r#""a" 11"#, r#""b" 2"#]);
}

#[tokio::test]
async fn the_history_says_who_changed_what_and_where() {
    let node = with_totals(Process::start());
    let (client, replacement) = (node.client().with_author("deployer"), VIEW.replace("CREATE", "CREATE OR REPLACE"));
    client.sql(&replacement).await.unwrap();
    sell(&node, &[("a", 1)]);
    totals(&node);
    client.rescale_job("totals", 2, |_| {}).await.unwrap();
    let history = node.objects(&["job", "history", "totals"]);
    let column = |name: &str| json!(history.iter().map(|event| &event[name]).collect::<Vec<_>>());
    assert_eq!(column("action"), json!(["created", "replaced", "rescaled from 1 to 2"]));
    assert_eq!(column("definition"), json!([VIEW, replacement, null]));
    assert_eq!(column("offsets"), json!([{ "sales": [0] }, { "sales": [2] }, { "sales": [3] }]));
    assert!(history[1..].iter().all(|event| event["author"] == "deployer" && event["time"].is_string()));
    assert!(node.run(&["job", "history", "totals"]).contains("sales [3]"));
}

#[tokio::test]
async fn a_swap_that_waits_can_be_cancelled_and_outlives_its_caller_and_its_nodes() {
    let mut cluster = Cluster::found(3, "").await;
    let client = cluster.client();
    let doubled = VIEW.replace("totals", "doubled").replace("sum(n)", "2 * sum(n)");
    cluster[1].run(&["sql", &format!("{TABLE}; {VIEW}; {doubled}")]);
    sell(&cluster[1], &[("a", 1), ("b", 2)]);
    let swap = ["sql", "ALTER MATERIALIZED VIEW totals SWAP WITH doubled"];
    let is_under_way = async || client.job("totals").await.unwrap().operation;

    // The new version cannot catch up while a transaction is open.
    let mut producer = client.transactional_producer("till", DEADLINE).await.unwrap();
    producer.send("sales", NewRecord::new(br#"{"shop":"a","n":10}"#)).await.unwrap();
    producer.flush().await.unwrap();

    let caller = cluster[1].spawn(&swap);
    eventually("the swap has begun", is_under_way).await;
    cluster[2].refuses(&["job", "rescale", "totals", "--parallelism", "2"], "", "logmill job cancel totals");
    cluster[2].run(&["job", "cancel", "totals"]);
    assert!(String::from_utf8_lossy(&caller.wait_with_output().unwrap().stderr).contains("it was cancelled"));
    cluster[2].refuses(&["job", "cancel", "totals"], "", "no operation");

    let mut caller = cluster[1].spawn(&swap);
    eventually("the swap has begun again", is_under_way).await;
    caller.kill().and_then(|()| caller.wait()).unwrap();
    cluster.nodes.iter_mut().for_each(Process::kill_and_resume);
    cluster.healthy().await;
    assert!(is_under_way().await.is_some());
    producer.commit().await.unwrap();
    eventually("the swap has ended", async || is_under_way().await.is_none().then_some(())).await;
    client.wait_for_job("totals", |_| {}).await.unwrap();
    assert_eq!(client.sql("SELECT sum(n) AS n FROM totals").await.unwrap().rows().await.unwrap(), [r#"{"n":26}"#]);
    assert_eq!(client.jobs().await.unwrap().len(), 1);
}

#[tokio::test]
async fn verify_finds_rows_planted_in_a_view() {
    let node = Simulated::start(Setup::default()).await;
    for statement in [TABLE, VIEW, "INSERT INTO sales VALUES ('a', 1), ('b', 2), ('c', 3)"] {
        node.sql(statement).await.unwrap();
    }
    node.wait("totals").await.unwrap();
    let planted = [(Some("a"), Some(r#"{"shop":"a","n":9}"#)), (Some("b"), None)];
    let (cluster, topic) =
        (node.context().cluster(), node.context().cluster().catalog().topic("totals").unwrap().clone());
    let append = ShardCommand::Append { partition: topic.partition(0), batch: batch(planted, None) };
    cluster.leadership(topic.placement[0]).unwrap().propose(append).await.unwrap();
    let replies = node.verify("totals", Period::default()).await.unwrap();
    let found: Vec<_> = replies[0].differences.iter().map(|it| (it.missing, it.row.as_str())).collect();
    let expected = [(true, r#"{"shop":"a","n":1}"#), (true, r#"{"shop":"b","n":2}"#), (false, r#"{"shop":"a","n":9}"#)];
    assert_eq!((found, replies[0].verdict.as_ref().unwrap().matched), (expected.into(), 1));
    node.close().await.unwrap();
}

//! Exactly once, while nodes are killed.

use std::collections::BTreeMap;

use logmill_client::NewRecord;
use serde_json::json;

use super::{create, numbers, state};
use crate::support::{Cluster, eventually, sorted};

const ORDERS_PER_ROUND: i64 = 1500;
const KEYS: i64 = 23;

#[tokio::test(flavor = "multi_thread")]
async fn random_draws_and_timers_are_each_written_once_and_agree_with_the_state() {
    let mut cluster = Cluster::found(3, "").await;
    create(&cluster[1], 3, "--config delay=0 --with idle_timeout=never");
    let client = cluster.client();
    let (producer, mut sent) = (client.producer("orders").await.unwrap(), 0);
    for victim in [1, 2, 3] {
        for id in sent..sent + ORDERS_PER_ROUND {
            let mut order = json!({ "k": format!("k{}", id % KEYS), "id": id, "at": id, "timer": id + 700 });
            if id % 50 == 0 {
                // Under a key of its own, since two alarms of one key can fall on one millisecond.
                order = json!({ "k": format!("alarm{id}"), "id": id, "at": id, "alarm": id % 900 });
            }
            let (key, value) = (id.to_string(), order.to_string());
            producer.send(NewRecord::new(value.as_bytes()).key(key.as_bytes())).await.unwrap();
        }
        let has_begun = async || (client.job("f").await.ok()?.records.processed > sent as u64).then_some(());
        eventually("the job is at work", has_begun).await;
        cluster[victim].kill();
        producer.flush().await.unwrap();
        client.wait_for_job("f", |_| {}).await.unwrap();
        cluster[victim].resume();
        cluster.healthy().await;
        sent += ORDERS_PER_ROUND;
    }
    let (job, node) = (client.finish_job("f", |_| {}).await.unwrap().remove(0), &cluster[1]);
    assert_eq!((job.records.read, job.records.processed, job.metrics["orders"]), (sent as u64, sent as u64, sent));

    let (written, aside) = (node.values("out"), node.values("f.aside"));
    assert_eq!(numbers(&written, "id"), Vec::from_iter(0..sent));
    assert_eq!(numbers(&aside, "timer"), Vec::from_iter((0..sent).filter(|id| id % 50 != 0).map(|id| id + 700)));
    let alarms = aside.iter().filter(|it| it["alarm"].is_i64()).map(|it| it["k"].as_str().unwrap().to_owned());
    assert_eq!(sorted(alarms), sorted((0..sent).step_by(50).map(|id| format!("alarm{id}"))));
    let mut totals = BTreeMap::<_, (i64, i64)>::new();
    for output in written.iter().filter(|it| it["id"].as_i64().unwrap() % 50 != 0) {
        let (count, sum) = totals.entry(output["id"].as_i64().unwrap() % KEYS).or_default();
        (*count, *sum) = (*count + 1, *sum + output["draw"].as_i64().unwrap());
        assert_eq!(output["n"], *count);
    }
    for (key, (count, sum)) in totals {
        assert_eq!(state(node, "f", &format!("k{key}")), json!({ "total": [count, sum], "fired": count }));
    }
}

//! State, time and operations.

use logmill_client::{Client, FunctionJob, NewRecord, NewTopic};
use logmill_scripted::Scripted;
use serde_json::json;

use super::{create, numbers, order, state};
use crate::support::{Process, eventually, json, scripted_module, sorted};

#[test]
fn time_follows_the_rules_of_sql() {
    let node = Process::start();
    create(&node, 1, "--config delay=10");
    let at = |id, at: i64, more: serde_json::Value| {
        let mut order = json!({ "k": "a", "id": id, "at": at });
        order.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        order
    };
    let far_future = 4_000_000_000_000;
    let first = [json!({ "timer": 90 }), json!({ "timer": 90 }), json!({ "timer": 91 }), json!({ "cancel": 91 })];
    order(&node, (0..).zip(first).map(|(id, more)| at(id, 100, more)));
    order(&node, [at(4, 90, json!({})), at(5, 89, json!({})), at(6, far_future, json!({}))]);
    node.say("job wait f");
    let job = node.job("f");
    assert_eq!((&job["waiting_on"], node.values("f.aside").len()), (&json!("watermark"), 0), "{job}");
    assert_eq!([5, 1, 1], ["processed", "late", "rejected"].map(|count| job["records"][count].as_i64().unwrap()));
    assert_eq!((numbers(&node.values("f.late"), "id"), numbers(&node.values("f.rejected"), "id")), (vec![5], vec![6]));

    order(&node, [at(7, 101, json!({ "k": "again", "timer": 500 })), at(8, 101, json!({ "k": "fail", "timer": 7 }))]);
    order(&node, [at(9, 101, json!({ "k": "b", "alarm": 86_400_000 }))]);
    node.say("job wait f");
    assert_eq!(node.values("f.aside"), [json!({ "k": "a", "timer": 90 })]);
    assert_eq!((&node.job("f")["records"]["errors"], state(&node, "f", "fail").get("fired")), (&json!(1), None));
    node.say("job finish f");
    let aside = node.values("f.aside");
    assert_eq!((numbers(&aside, "timer"), numbers(&aside, "alarm").len()), (vec![90, 500], 1));
}

#[tokio::test]
async fn state_with_a_ttl_is_forgotten_and_its_space_is_freed_after_a_restart_too() {
    let measure = async || {
        let node = Process::start();
        create(&node, 1, "--config ttl=4000");
        order(&node, [json!({ "k": "a", "id": 1, "keep": "x" })]);
        node.say("job wait f");
        let kept = node.job("f")["state_bytes"].as_u64().unwrap();
        state(&node, "f", "a").get("brief").is_some().then_some((node, kept))
    };
    let (mut node, kept) = eventually("its size is read before it expires", measure).await;
    let client = node.client();
    node.kill_and_resume();
    eventually("its space is freed", async || (client.job("f").await.ok()?.state_bytes < kept).then_some(())).await;
    let left = state(&node, "f", "a");
    assert_eq!((left.get("brief"), &left["list"], &left["map"]), (None, &json!(["x"]), &json!({ "x": 1 })));
}

#[test]
fn a_broadcast_is_loaded_before_the_stream_and_reaches_every_task() {
    let node = Process::start();
    node.say("topic create orders --partitions 4");
    order(&node, (0..400).map(|id| json!({ "k": format!("k{id}"), "id": id })));
    let settings: String = (0..2000).map(|number| format!("\"s{number}\"\n")).collect();
    node.feed(&["produce", "settings", "--format", "lines"], settings);
    let topics = "--from-topic settings --from-topic orders --to-topic out";
    node.say(&format!("job create f --wasm {} {topics} --config broadcast=true", scripted_module()));
    node.say("job wait f");
    assert!(node.values("out").iter().all(|output| output["setting"] == "s1999"));
    assert_eq!((node.values("out").len(), node.values("f.aside").len()), (400, 2000));

    node.say("job rescale f --parallelism 7");
    order(&node, (400..500).map(|id| json!({ "k": format!("k{id}"), "id": id })));
    node.say("job wait f");
    assert!(node.values("out").iter().all(|output| output["setting"] == "s1999"));
    assert_eq!(json(&node.say("job state f")), json!({ "settings": { "current": "s1999" } }));
    assert_eq!(node.job("f")["records"]["read"], 2500);
}

#[test]
fn state_and_timers_outlast_a_replacement_a_rescale_and_a_savepoint_in_another_cluster() {
    let (node, module) = (Process::start(), scripted_module());
    create(&node, 3, "--config delay=100000");
    let round = |number: i64| {
        (30 * number..30 * number + 30).map(
            |id| json!({ "k": format!("k{}", id % 10), "id": id, "at": id, "timer": id, "keep": format!("v{id}") }),
        )
    };
    let feed = |node: &Process, number| {
        order(node, round(number));
        node.say("job wait f");
    };
    feed(&node, 0);
    node.refuses(&["job", "replace", "f", "--wasm", module, "--config", "list_name=map"], "", "of another kind");
    node.refuses(&["job", "replace", "f", "--wasm", module, "--config", "broadcast=true"], "", "must keep their");
    node.say(&format!("job replace f --wasm {module} --config version=2"));
    feed(&node, 1);
    node.say("job rescale f --parallelism 5");
    feed(&node, 2);
    let saved = node.folder.path().join("saved").display().to_string();
    node.say(&format!("job savepoint f --to {saved}"));
    assert_eq!(numbers(&node.values("out"), "version"), [vec![1; 30], vec![2; 60]].concat());
    assert_eq!(node.objects(&["job", "history", "f"]).len(), 4);

    let other = Process::start();
    other.say("topic create orders --partitions 3");
    (0..3).for_each(|number| order(&other, round(number)));
    other.say(&format!("job restore f --from {saved} --parallelism 2"));
    assert_eq!(state(&other, "f", "k3"), state(&node, "f", "k3"));
    feed(&other, 3);
    order(&other, (0..40).map(|id| json!({ "k": format!("flush{id}"), "id": 1000 + id, "at": 200, "flush": true })));
    other.say("job finish f");
    let (aside, list) = (other.values("f.aside"), state(&other, "f", "k3")["list"].clone());
    assert_eq!(numbers(&aside, "timer"), Vec::from_iter(0..120));
    let kept = aside.iter().filter_map(|it| Some(it["kept"].as_str()?.to_owned()));
    assert_eq!(sorted(kept), sorted((0..120).map(|id| format!("v{id}"))));
    let rounds = list.as_array().unwrap().iter().map(|item| item.as_str().unwrap()[1..].parse::<i64>().unwrap() / 30);
    assert_eq!(Vec::from_iter(rounds), [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]);
    assert_eq!(other.job("f")["metrics"], json!({ "orders": 160 }));

    // Over the job itself, what was written since the savepoint is not written again.
    order(&node, [json!({ "k": "k3", "id": 500, "at": 200, "flush": true })]);
    node.say("job wait f");
    let written = || ["out", "f.aside"].map(|topic| sorted(node.values(topic).iter().map(ToString::to_string)));
    let before = written();
    node.say(&format!("job restore f --from {saved}"));
    node.say("job wait f");
    assert_eq!(written(), before);
    assert_eq!(state(&node, "f", "k3")["total"][0], 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_processor_runs_natively_in_a_program_that_embeds_a_node() {
    let folder = tempfile::tempdir().unwrap();
    let flags = ["--listen=127.0.0.1:0", "--kafka-listen=127.0.0.1:0", "--data-dir", folder.path().to_str().unwrap()];
    let node = logmill::Embedded::new().processor::<Scripted>("scripted").start(flags).await.unwrap();
    let client = Client::new(&node.address().to_string()).unwrap();
    client.create_topic(NewTopic::new("orders").partitions(2)).await.unwrap();
    let job = |processor| FunctionJob::native(processor).from_topic("orders").to_topic("out");
    assert!(client.create_job("f", job("other")).await.unwrap_err().message().contains("no processor `other`"));
    client.create_job("f", job("scripted")).await.unwrap();
    let producer = client.producer("orders").await.unwrap();
    for then in ["", "panic", ""] {
        producer.send(NewRecord::new(json!({ "k": "a", "then": then }).to_string().as_bytes())).await.unwrap();
    }
    producer.flush().await.unwrap();
    let info = client.wait_for_job("f", |_| {}).await.unwrap().remove(0);
    assert_eq!((info.records.written, info.records.rejected), (2, 1));
    assert!(info.last_rejected.unwrap().contains("it panicked: as it was told"));
    assert_eq!(json(&client.job_state("f", Some(b"a")).await.unwrap())["total"][0], 2);
    node.close().await.unwrap();
}

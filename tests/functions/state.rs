//! State of many pages, binary state, and the state that format 5 stored.

use serde_json::json;

use super::{create, numbers, order, state};
use crate::support::{Process, repository, scripted_module, sorted};

/// Has every task of `f` write its own list to the side output, ends the job, and returns those items.
fn finish_and_take_task_lists(node: &Process) -> Vec<String> {
    order(node, (0..40).map(|id| json!({ "k": format!("flush{id}"), "id": 9000 + id, "at": 9000, "flush": true })));
    node.say("job finish f");
    sorted(node.values("f.aside").iter().filter_map(|it| Some(it["kept"].as_str()?.to_owned())))
}

#[test]
fn large_state_outlasts_failed_records_a_change_of_its_encoding_a_crash_and_a_rescale() {
    let mut node = Process::start();
    create(&node, 2, "--config delay=100000");
    let item = |id: i64| format!("{id:040}");
    let feed = |node: &Process, ids: std::ops::Range<i64>| {
        let good = |id| json!({ "k": format!("k{}", id % 2), "id": id, "at": id, "timer": id, "keep": item(id) });
        let bad =
            |id| json!({ "k": "k0", "id": id, "at": id, "cancel": 0, "timer": -1, "flush": true, "then": "fail" });
        order(node, ids.flat_map(|id| [good(id)].into_iter().chain((id % 100 == 99).then(|| bad(id)))));
        node.say("job wait f");
    };
    feed(&node, 0..400);
    node.say(&format!("job replace f --wasm {} --config binary=true", scripted_module()));
    feed(&node, 400..800);
    node.kill_and_resume();
    node.say("job rescale f --parallelism 3");
    node.say(&format!("job replace f --wasm {} --config binary=false", scripted_module()));
    feed(&node, 800..1000);
    order(&node, (2..1000).step_by(2).map(|id| json!({ "k": "k0", "id": 0, "at": 1000, "cancel": id })));
    node.say("job wait f");

    let kept = state(&node, "f", "k1");
    let list = kept["list"].as_array().unwrap().iter().map(|item| item.as_str().unwrap().to_owned());
    assert_eq!((&kept["total"][0], sorted(list)), (&json!(500), (1..1000).step_by(2).map(item).collect()));
    assert!((1..1000).step_by(2).all(|id| kept["map"][item(id)] == id));
    assert_eq!(finish_and_take_task_lists(&node), Vec::from_iter((0..1000).map(item)));
    assert_eq!(numbers(&node.values("f.aside"), "timer"), Vec::from_iter([0].into_iter().chain((1..1000).step_by(2))));
    let job = node.job("f");
    assert_eq!([&job["metrics"]["orders"], &job["records"]["rejected"]], [1539, 10]);
}

/// Their job runs a module that the same release built, and has taken one order with a timer and something to keep.
#[test]
fn the_savepoint_and_the_export_of_format_5_go_on_with_all_of_their_state() {
    let path = |path| repository(path).canonicalize().unwrap().display().to_string();
    let (restored, imported) = (Process::start(), Process::start());
    restored.feed(&["produce", "orders"], r#"{"k":"a","id":1,"at":10,"keep":"x","timer":50}"#);
    restored.run(&["job", "restore", "f", "--from", &path("tests/formats/v5/savepoints/f"), "--parallelism", "3"]);
    imported.run(&["import", &path("tests/exports/v5")]);
    for mut node in [restored, imported] {
        let before = state(&node, "f", "a");
        assert_eq!(
            [&before["total"][0], &before["map"], &before["brief"]],
            [&json!(1), &json!({ "x": 1 }), &json!("x")]
        );
        node.kill_and_resume();
        order(&node, [json!({ "k": "a", "id": 2, "at": 20, "keep": "y" })]);
        node.say("job rescale f --parallelism 2");
        assert_eq!(finish_and_take_task_lists(&node), ["x", "y"]);
        let after = state(&node, "f", "a");
        assert_eq!([&after["list"], &after["map"]], [&json!(["x", "y"]), &json!({ "x": 1, "y": 2 })]);
        assert_eq!([&after["total"][0], &after["fired"], &node.job("f")["metrics"]["orders"]], [2, 1, 42]);
        assert_eq!(numbers(&node.values("f.aside"), "timer"), [50]);
    }
}

//! The schema registry of real processes: its commands, its HTTP routes, and topics that enforce it.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::{Cluster, Process, json, until};

const ORDER: &str = r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"int"}]}"#;

/// The status, and the body.
fn http(node: &Process, request: &str, headers: &str, body: &str) -> (u16, Value) {
    let (mut stream, mut response) = (TcpStream::connect(&node.address).unwrap(), String::new());
    let head = format!(
        "{request} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}Content-Length: {}",
        body.len()
    );
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), json(response.split_once("\r\n\r\n").unwrap().1))
}

#[test]
fn the_routes_answer_as_confluents_do() {
    let node = Process::start();
    assert_eq!(node.run(&["schema", "list", "--output", "json"]), "");
    let (order, wider) = (json!({ "schema": ORDER }), json!({ "schema": ORDER.replace("int", "long") }));
    let other = json!({ "schema": ORDER.replace("int", "string") });
    let none = Value::Null;
    for (request, body, status, wanted) in [
        ("GET /subjects", &none, 200, json!([])),
        ("POST /subjects/a%2Fb+c/versions", &order, 200, json!({ "id": 1, "version": 1 })),
        ("POST /subjects/s/versions", &order, 200, json!({ "id": 1, "version": 1 })),
        ("POST /subjects/s/versions", &other, 409, json!(409)),
        ("POST /subjects/s/versions", &json!({ "schema": "{" }), 422, json!(42201)),
        ("POST /compatibility/subjects/s/versions/latest", &other, 200, json!({ "is_compatible": false })),
        (
            "POST /compatibility/subjects/s/versions?verbose=true",
            &wider,
            200,
            json!({ "is_compatible": true, "messages": [] }),
        ),
        ("POST /subjects/s", &wider, 404, json!(40403)),
        ("POST /subjects/s/versions", &wider, 200, json!({ "id": 2, "version": 2 })),
        ("POST /subjects/s", &order, 200, json!({ "subject": "s", "version": 1, "id": 1, "schema": ORDER })),
        ("GET /schemas/ids/1", &none, 200, order.clone()),
        ("GET /subjects/s/versions/1/schema", &none, 200, json(ORDER)),
        ("GET /schemas/ids/1/subjects", &none, 200, json!(["a/b+c", "s"])),
        ("GET /schemas/ids/9", &none, 404, json!(40403)),
        ("GET /subjects/t/versions", &none, 404, json!(40401)),
        ("GET /subjects/s/versions/3", &none, 404, json!(40402)),
        ("GET /subjects/s/versions/0", &none, 422, json!(42202)),
        ("GET /config/s", &none, 404, json!(40408)),
        ("PUT /config/s", &json!({ "compatibility": "SOME" }), 422, json!(42203)),
        ("PUT /config", &json!({ "compatibility": "FULL" }), 200, json!({ "compatibility": "FULL" })),
        ("GET /config/s?defaultToGlobal=true", &none, 200, json!({ "compatibilityLevel": "FULL" })),
        ("DELETE /subjects/s/versions/2?permanent=true", &none, 404, json!(40407)),
        ("DELETE /subjects/s/versions/latest", &none, 200, json!(2)),
        ("GET /subjects/s/versions?deleted=true", &none, 200, json!([1, 2])),
        ("DELETE /subjects/s", &none, 200, json!([1])),
        ("GET /schemas/ids/2", &none, 200, wider.clone()),
        ("DELETE /subjects/s?permanent=true", &none, 200, json!([1, 2])),
        ("GET /schemas/ids/2", &none, 404, json!(40403)),
        ("PUT /mode", &json!({ "mode": "READONLY" }), 200, json!({ "mode": "READONLY" })),
        ("POST /subjects/s/versions", &order, 422, json!(42205)),
        ("GET /elsewhere", &none, 404, json!(404)),
    ] {
        let (found_status, found) =
            http(&node, request, "", &if body.is_null() { String::new() } else { body.to_string() });
        let found = if found_status == 200 { found } else { found["error_code"].clone() };
        assert_eq!((found_status, found), (status, wanted), "{request}");
    }
    assert_eq!(http(&node, "DELETE /mode", "Origin: https://example.com\r\n", "").0, 403);
    assert_eq!(http(&node, "POST /subjects/s/versions", "", &"[".repeat(100_000)).0, 400);
}

#[test]
fn a_topic_that_enforces_its_schema_stores_only_records_that_follow_it() {
    let node = Process::start();
    node.run(&["topic", "create", "orders", "--config", "value.schema.validation=true"]);
    node.refuses(&["produce", "orders"], "{\"id\":1}", "subject `orders-value` has no schema");
    assert_eq!(json(&node.feed(&["schema", "register", "orders-value", "-", "--output", "json"], ORDER))["id"], 1);
    node.refuses(&["schema", "check", "orders-value", "-"], &ORDER.replace("int", "string"), "`id` is written as int");
    node.feed(&["schema", "register", "other", "-"], r#""int""#);

    node.refuses(&["produce", "orders"], "{\"id\":1}", "it does not name its schema");
    node.refuses(&["produce", "orders", "--schema=other"], "1", "its schema, 2, is not in subject `orders-value`");
    node.refuses(
        &["produce", "orders", "--format", "lines"],
        "\0\0\0\0\x01\x02\x02",
        "it goes on after its schema ends",
    );
    node.refuses(
        &["produce", "orders", "--schema", "--format", "csv"],
        "ID\n7\nx\n",
        "line 3: `id`: \"x\" is not a number",
    );
    node.feed(&["produce", "orders", "--meta"], r#"{"key":"k","value":null}"#);
    assert_eq!(node.run(&["consume", "orders"]), "{\"id\":7}\n\n");
    assert_eq!(node.run(&["consume", "orders", "--raw", "--max", "1"]), "\0\0\0\0\x01\x0e\n");

    let printed = node.run(&["consume", "orders", "--meta"]);
    assert_eq!(json(printed.lines().next().unwrap())["value_json"], json!({ "id": 7 }));
    node.feed(&["produce", "orders", "--meta"], printed);
    node.run(&["sql", "CREATE TABLE plain (id INT) WITH (topic = 'orders'); CREATE TABLE numbers (n INT)"]);
    node.refuses(&["sql", "INSERT INTO plain VALUES (1)"], "", "it does not name its schema");
    node.refuses(
        &["sql", "CREATE JOB j AS INSERT INTO plain SELECT n FROM numbers"],
        "",
        "cannot enforce subject `orders-value` on job `j`",
    );
    node.run(&["sql", &node.run(&["infer", "orders"])]);
    node.run(&["sql", "CREATE JOB j AS INSERT INTO orders SELECT n FROM numbers; INSERT INTO numbers VALUES (1)"]);
    node.run(&["job", "wait", "j"]);
    assert_eq!(node.objects(&["sql", "SELECT sum(id) AS n FROM orders"]), [json!({ "n": 15 })]);

    node.run(&["topic", "create", "notes", "--config", "value.schema.validation=true"]);
    node.feed(
        &["schema", "register", "notes-value", "-"],
        r#"{"type":"object","properties":{"n":{"type":"integer"}}}"#,
    );
    node.feed(&["produce", "notes"], "{\"n\":1}");
    node.refuses(&["produce", "notes"], "{\"n\":\"one\"}", "`n` breaks a rule");
    node.run(&["schema", "delete", "other"]);
    let subjects: Vec<_> =
        node.objects(&["schema", "list"]).iter().map(|it| format!("{} {}", it["name"], it["type"])).collect();
    assert_eq!(subjects, [r#""notes-value" "JSON""#, r#""orders-value" "AVRO""#]);
    assert_eq!(json(&node.run(&["schema", "show", "orders-value"])), json(ORDER));
}

#[tokio::test]
async fn schemas_that_all_nodes_register_at_once_get_their_own_ids_and_outlive_a_node() {
    let mut cluster = Cluster::found(3, "").await;
    let version = |n: usize| ORDER.replace("]}", &format!(r#",{{"name":"f{n}","type":"int","default":0}}]}}"#));
    cluster[1].run(&["sql", "CREATE TABLE orders (id INT) WITH (format = 'avro-confluent', partitions = 3)"]);
    cluster[1].run(&["sql", "CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n, sum(id) AS ids FROM orders"]);
    let register_and_write = |node: &Process, n: usize| {
        let (offer, mut id) = (json!({ "schema": version(n) }).to_string(), None);
        until("the catalog has a leader", || {
            let (status, body) = http(node, "POST /subjects/orders-value/versions", "", &offer);
            assert!(status == 200 || body["error_code"] == 50002, "{body}");
            id = body["id"].as_u64();
            id.is_some()
        });
        node.feed(&["produce", "orders", "--schema", "--key", "id"], format!("{{\"id\":{n}}}"));
        id.unwrap()
    };
    let mut ids: Vec<_> = std::thread::scope(|scope| {
        let threads = cluster
            .nodes
            .iter()
            .enumerate()
            .map(|(at, node)| scope.spawn(move || [0, 3, 6].map(|n| register_and_write(node, at + n))));
        threads.collect::<Vec<_>>().into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    cluster[1].kill();
    ids.push(register_and_write(&cluster[2], 9));
    ids.sort_unstable();
    assert_eq!(ids, (1..=10).collect::<Vec<_>>());
    cluster[3].run(&["job", "wait", "total"]);
    assert_eq!(cluster[3].objects(&["sql", "SELECT * FROM total"]), [json!({ "n": 10, "ids": 45 })]);
}

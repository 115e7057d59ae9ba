//! `POST /v1/topics/TOPIC`.

use super::*;

impl Http {
    fn post(&self, target: &str, body: &str) -> RequestBuilder {
        self.request(Method::POST, &format!("/v1/topics/{target}")).body(body.to_owned())
    }
}

fn values(node: &Process, topic: &str) -> Vec<String> {
    node.run(&["consume", topic]).lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn each_form_of_json_gives_the_same_records_and_a_bad_body_stores_none() {
    let (node, http) = start("", "CREATE TABLE s (n DECIMAL(30,0)); CREATE MATERIALIZED VIEW v AS SELECT n FROM s");
    let (first, second) = (r#"{"n":123456789012345678901234567890}"#, r#"{"n":2,"text":"é\n"}"#);
    let bodies = [
        format!("{first}\n{second}\n"),
        format!("\u{feff}{first}\r\n\r\n{second}"),
        format!("[\n  {},\n  {second}\n]", first.replace(':', ":\r\n")),
    ];
    for body in &bodies {
        assert_eq!(result(http.post("s", body)).await, json!({ "topic": "s", "records": 2 }));
    }
    assert_eq!(result(http.post("s", "[]")).await["records"], 0);
    for (target, body, status, message) in [
        ("s", "{\"n\":1}\n{\"n\":", 400, "line 2"),
        ("s", "[{}, 7]", 400, "record 2 is not a JSON object"),
        ("s", "n=1", 400, "cannot be read"),
        ("s", " ", 400, "no body"),
        ("s?key=id", r#"{"id":1} {"n":1}"#, 400, "record 2 has no field `id`"),
        ("s?kye=id", "{}", 400, "?key=FIELD"),
        ("s", &"{}".repeat(1 << 20 | 1), 413, "2 MiB"),
        ("v", "{}", 409, "only job `v` writes"),
        ("missing", "{}", 404, "does not exist"),
    ] {
        refuses(http.post(target, body), status, message).await;
    }
    refuses(http.post("v", "{}").header("idempotency-key", "k"), 409, "only job `v` writes").await;
    refuses(http.post("s", "{}").header("idempotency-key", ""), 400, "from 1 to").await;
    assert_eq!(values(&node, "s"), [first, second].repeat(3));
}

#[tokio::test]
async fn a_record_gets_the_key_and_the_partition_that_produce_gives_it() {
    let (node, http) = start("", &format!("{TABLE} WITH (partitions = 5)"));
    let body: String = (0..20).map(|id| format!("{{\"id\":{id},\"name\":\"n{id}\"}}\n")).collect();
    std::fs::write(node.folder.path().join("rows.json"), &body).unwrap();
    for (target, flags) in [("t", ""), ("t?key=name", "--key name")] {
        node.say("topic trim t --before latest");
        result(http.post(target, &body)).await;
        node.say(&format!("produce t rows.json {flags}"));
        let mut counts = BTreeMap::new();
        for record in node.objects(&["consume", "t", "--meta"]) {
            assert!(record["key"].is_string(), "{record}");
            *counts.entry(json!([record["partition"], record["key"], record["value"]]).to_string()).or_insert(0) += 1;
        }
        assert_eq!(Vec::from_iter(counts.into_values()), [2; 20]);
    }
    refuses(http.post("t", r#"{"id":1} {"name":"a"}"#), 400, "record 2 has no primary key").await;
}

#[tokio::test]
async fn a_retry_with_its_key_stores_nothing_again_on_three_nodes_through_a_kill() {
    let mut cluster = Cluster::found(3, "").await;
    cluster[1].run(&["topic", "create", "t", "--partitions", "6"]);
    let nodes: Vec<_> = cluster.nodes.iter().map(Http::of).collect();
    let body = |request: usize| (0..4).map(|at| format!("{{\"id\":{}}}\n", 4 * request + at)).collect::<String>();
    let post = |node: usize, request: usize| {
        nodes[node].post("t?key=id", &body(request)).header("idempotency-key", format!("request {request}"))
    };
    let until_stored = async |node, request| {
        eventually("the request is stored", async || (answer(post(node, request)).await.0 == 200).then_some(())).await
    };
    let first_attempts: Vec<_> = (0..30).map(|request| tokio::spawn(post(0, request).send())).collect();
    until_stored(1, 0).await;
    cluster[1].kill();
    futures::future::join_all(first_attempts).await;
    futures::future::join_all((0..60).map(|at| until_stored(1 + at / 30, at % 30))).await;
    refuses(nodes[1].post("t?key=id", &body(31)).header("idempotency-key", "request 3"), 409, "other records").await;

    let mut ids: Vec<_> = values(&cluster[2], "t").iter().map(|value| json(value)["id"].as_u64().unwrap()).collect();
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(0..120));
}

#[tokio::test]
async fn posting_needs_the_right_to_write_and_each_user_has_keys_of_their_own() {
    let it = Secured::start("").await;
    it.node.run(&["topic", "create", "t"]);
    for (user, rights) in [("reader", "read topic t"), ("one", "write topic t"), ("other", "write topic t")] {
        it.add_user(user, rights).await;
    }
    let http = Http::of(&it.node);
    let post = |user: &str| http.post("t", "{}").header("idempotency-key", "same").basic_auth(user, Some(PASSWORD));
    refuses(http.post("t", "{}"), 401, "login").await;
    refuses(post("reader"), 403, "reader").await;
    for user in ["one", "other", "one"] {
        result(post(user)).await;
    }
    assert_eq!(values(&it.node, "t"), ["{}"; 2]);
}

//! The routes under `/v1`: statements, subscriptions as server-sent events, and posted records.

mod posting;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use logmill_client::UserChange;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::security::{PASSWORD, Secured};
use crate::support::{Certs, Cluster, DEADLINE, Process, eventually, free_address, json};

const TABLE: &str = "CREATE TABLE t (id INT, name STRING, PRIMARY KEY (id))";
const ROWS: &str = "INSERT INTO t VALUES (1, 'a'), (2, 'b')";

struct Http {
    client: reqwest::Client,
    origin: String,
}

impl Http {
    fn of(node: &Process) -> Self {
        let (certs, scheme) = node.certs.clone().map_or_else(|| (Certs::make(&[]), "http"), |certs| (certs, "https"));
        Self { client: certs.http(None), origin: format!("{scheme}://{}", node.address) }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.origin))
    }

    fn sql(&self, kind: &str, body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.request(Method::POST, "/v1/sql").header("content-type", kind).body(body)
    }

    fn plain(&self, statement: &str) -> RequestBuilder {
        self.sql("text/plain", statement.to_owned())
    }

    fn subscribe(&self, target: &str) -> RequestBuilder {
        self.request(Method::GET, &format!("/v1/subscribe/{target}"))
    }
}

/// Starts a node, and returns once it has run the script.
fn start(flags: &str, script: &str) -> (Process, Http) {
    let mut node = Process::stopped();
    node.flags = flags.split_whitespace().map(str::to_owned).collect();
    node.resume();
    node.run(&["sql", script]);
    let http = Http::of(&node);
    (node, http)
}

async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.timeout(DEADLINE).send().await.unwrap();
    assert_eq!(response.headers()["content-type"], "application/json");
    (response.status().as_u16(), json(&response.text().await.unwrap()))
}

async fn result(request: RequestBuilder) -> Value {
    let (status, body) = answer(request).await;
    assert_eq!(status, 200, "{body}");
    body
}

async fn refuses(request: RequestBuilder, wanted_status: u16, wanted: &str) {
    let (status, body) = answer(request).await;
    let has_shape = body["error"]["message"].is_string() && body["error"].get("help").is_some();
    let says_it = body.to_string().contains(wanted) && body.get("rows").is_none();
    assert!(status == wanted_status && has_shape && says_it, "wanted {wanted_status} `{wanted}`: {status} {body}");
}

/// A stream of server-sent events, which is read as the HTML standard says that a browser reads one.
struct Events {
    response: Response,
    unread: Vec<u8>,
    last_id: String,
}

impl Events {
    async fn open(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { response, unread: Vec::new(), last_id: "never set".to_owned() }
    }

    async fn line(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| b"\r\n".contains(byte)) {
                return Some(String::from_utf8(self.unread.drain(..=end).take(end).collect()).unwrap());
            }
            let chunk = timeout(DEADLINE, self.response.chunk()).await.unwrap().unwrap()?;
            self.unread.extend_from_slice(&chunk);
        }
    }

    /// Returns the next event's name and data.
    async fn next(&mut self) -> (String, Value) {
        let (mut name, mut data, began) = (String::new(), String::new(), Instant::now());
        loop {
            assert!(began.elapsed() < DEADLINE, "no event came");
            let line = self.line().await.expect("the stream goes on");
            let (field, value) = line.split_once(':').unwrap_or((line.as_str(), ""));
            let value = value.strip_prefix(' ').unwrap_or(value);
            match field {
                "event" => name = value.to_owned(),
                "data" => data.push_str(value),
                "id" => self.last_id = value.to_owned(),
                "" if line.is_empty() && !data.is_empty() => return (name, json(&data)),
                other => assert_eq!(other, "", "{line}"),
            }
        }
    }

    async fn expect(&mut self, name: &str, data: Value) {
        assert_eq!(self.next().await, (name.to_owned(), data));
    }

    /// Reads a whole snapshot of `t`, and returns its names by id and the id that stood while it was cut short.
    async fn snapshot(&mut self) -> (BTreeMap<i64, String>, String) {
        self.expect("reset", json!({})).await;
        let (mut rows, cleared_id) = (BTreeMap::new(), self.last_id.clone());
        loop {
            let (name, row) = self.next().await;
            if name == "ready" {
                assert_ne!(self.last_id, cleared_id);
                return (rows, cleared_id);
            }
            assert_eq!((name.as_str(), &self.last_id), ("snapshot", &cleared_id));
            assert_eq!(rows.insert(row["id"].as_i64().unwrap(), row["name"].as_str().unwrap().to_owned()), None);
        }
    }

    async fn fails_with(&mut self, wanted: &str) {
        let (name, data) = self.next().await;
        assert!(name == "error" && data["error"]["message"].as_str().unwrap().contains(wanted), "{name} {data}");
        assert_eq!(self.line().await, None);
    }
}

fn names<const N: usize>(rows: [(i64, &str); N]) -> BTreeMap<i64, String> {
    rows.into_iter().map(|(id, name)| (id, name.to_owned())).collect()
}

#[tokio::test]
async fn a_statement_runs_from_each_kind_of_body_and_its_parameters_stay_values() {
    let (_node, http) = start("", TABLE);
    let columns = json!([{ "name": "id", "type": "INT" }, { "name": "name", "type": "STRING" }]);
    let empty = result(http.plain("SELECT * FROM t")).await;
    assert_eq!(empty, json!({ "columns": columns, "rows": [], "notices": [] }));

    let mut model = Vec::new();
    for (id, name) in [json!("'); DROP TABLE t; --"), json!("é\n\"\\"), json!("null"), Value::Null].iter().enumerate()
    {
        let body = json!({ "statement": "INSERT INTO t VALUES ($1, $2)", "parameters": [id, name] });
        let inserted = result(http.sql("application/json; charset=utf-8", body.to_string())).await;
        assert_eq!(inserted, json!({ "columns": [], "rows": [], "notices": ["inserted 1 row into `t`"] }));
        model.push(json!({ "id": id, "name": name }));
    }
    // A form's `+` and `%41` must not be decoded.
    result(http.sql("application/x-www-form-urlencoded", "UPDATE t SET name = 'a+%41' WHERE id = 1+1")).await;
    model[2]["name"] = json!("a+%41");
    let (query, wanted) = ("SELECT * FROM t ORDER BY id", json!({ "columns": columns, "rows": model, "notices": [] }));
    for request in [
        http.plain(&format!("\u{feff}-- all; of it\n{query};\n")),
        http.sql("Application/SQL", query),
        http.sql("application/x-www-form-urlencoded", json!({ "statement": query }).to_string()),
        http.request(Method::POST, "/v1/sql").body(query),
    ] {
        assert_eq!(result(request).await, wanted);
    }
    let exact = r#"{"statement":"SELECT CAST($1 AS DECIMAL(30,2)) AS n","parameters":[12345678901234567890123.45]}"#;
    let text = http.sql("application/json", exact).send().await.unwrap().text().await.unwrap();
    assert!(text.contains(r#"{"n":12345678901234567890123.45}"#), "{text}");
}

#[tokio::test]
async fn a_bad_request_gets_its_status_and_changes_nothing() {
    let (_node, http) = start("", &format!("{TABLE}; {ROWS}"));
    let as_json = |body: &str| http.sql("application/json", body.to_owned());
    let many = json!({ "statement": "SELECT 1", "parameters": vec![0; 65_536] }).to_string();
    let deep = format!(r#"{{"statement":"SELECT 1","parameters":{}}}"#, "[".repeat(100_000));
    for (request, status, wanted) in [
        (http.plain(" -- nothing"), 400, "no statement"),
        (http.plain("DELETE FROM t; SELECT 1"), 400, "2 statements"),
        (http.plain("SELEC 1"), 400, "syntax error"),
        (http.plain("SELECT 1 / (id - id) FROM t"), 400, "zero"),
        (http.plain("SELECT * FROM absent"), 404, "absent"),
        (http.plain(TABLE), 409, "already"),
        (http.plain("/* all */ subscribe t"), 400, "GET /v1/subscribe/"),
        (http.plain(&format!("SELECT '{}'", "x".repeat(1 << 20))), 413, "1 MiB"),
        (http.plain(&" ".repeat((2 << 20) + 1)), 413, "2 MiB"),
        (http.sql("text/plain", b"SELECT '\xff'".to_vec()), 400, "UTF-8"),
        (http.sql("image/png", ""), 415, "image/png"),
        (as_json("DELETE FROM t"), 400, "JSON cannot be read"),
        (as_json(r#"{"statement":"DELETE FROM t","params":[1]}"#), 400, "params"),
        (as_json(r#"{"statement":"DELETE FROM t WHERE id = $1"}"#), 400, "$1"),
        (as_json(r#"{"statement":"DELETE FROM t WHERE id = $1","parameters":["1 OR true"]}"#), 400, ""),
        (as_json(&many), 413, "65535 parameters"),
        (as_json(&deep), 400, "JSON cannot be read"),
        (http.request(Method::GET, "/v1/sql"), 405, "POST"),
        (http.plain("DELETE FROM t").header("origin", "https://other.example"), 403, "other.example"),
        (http.subscribe("absent"), 404, "absent"),
        (http.subscribe("t%22%20--"), 404, "--"),
        (http.subscribe("%ff"), 400, "UTF-8"),
        (http.subscribe("t?after=soon"), 400, "not a position"),
        (http.subscribe("t?after=1-0%27--"), 400, "not a position"),
        (http.subscribe("t?after=1-0&after=1-1"), 400, "parameters"),
        (http.subscribe("t").header("last-event-id", "1-0'--"), 400, "not a position"),
        (http.subscribe("t").header("origin", "https://other.example"), 403, "other.example"),
        (http.request(Method::POST, "/v1/subscribe/t"), 405, "GET"),
    ] {
        refuses(request, status, wanted).await;
    }
    assert_eq!(result(http.plain("SELECT count(*) AS n FROM t")).await["rows"], json!([{ "n": 2 }]));
}

#[tokio::test]
async fn a_long_result_is_whole_and_one_that_fails_midway_is_broken_off() {
    const COUNT: i64 = 40_000;
    let (node, http) = start("", "CREATE TABLE s (n BIGINT)");
    let padding = "x".repeat(200);
    node.feed(
        &["produce", "s"],
        (0..COUNT).map(|n| format!("{{\"n\":{n},\"p\":\"{padding}\"}}\n")).collect::<String>(),
    );
    let whole = result(http.plain("SELECT n FROM s ORDER BY n")).await;
    assert!(whole["rows"].as_array().unwrap().iter().map(|row| row["n"].as_i64().unwrap()).eq(0..COUNT));

    let mut response = http.plain(&format!("SELECT 1 / (n - {}) AS q FROM s", COUNT - 1)).send().await.unwrap();
    assert_eq!(response.status(), 200);
    let mut body = Vec::new();
    while let Ok(chunk) = response.chunk().await {
        body.extend_from_slice(&chunk.expect("the response does not end as a whole one does"));
    }
    let body = String::from_utf8(body).unwrap();
    assert!(serde_json::from_str::<Value>(&body).is_err());
    assert!(json(body.lines().last().unwrap())["error"]["message"].as_str().unwrap().contains("zero"));
}

#[tokio::test]
async fn the_query_timeout_stops_a_query_and_not_a_subscription() {
    let (node, http) = start("--query-timeout=3s", &format!("{TABLE}; {}", crate::subscribe::DIGITS));
    let mut events = Events::open(http.subscribe("t")).await;
    events.snapshot().await;
    refuses(http.plain(&crate::subscribe::slow_query()), 504, "stopped after 3s").await;
    assert_eq!(events.line().await.unwrap(), ":", "a heartbeat comes while nothing changes");
    node.run(&["sql", "INSERT INTO t VALUES (1, 'a')"]);
    events.expect("upsert", json!({ "id": 1, "name": "a" })).await;
}

#[tokio::test]
async fn events_follow_a_table_and_resume_after_any_of_their_ids() {
    let (node, http) = start("", &format!("{TABLE}; {ROWS}"));
    let mut events = Events::open(http.subscribe("t")).await;
    assert_eq!(events.snapshot().await, (names([(1, "a"), (2, "b")]), String::new()));
    let forged = "c\r\n\nevent: reset";
    let changes = [
        (format!("INSERT INTO t VALUES (3, '{forged}')"), "upsert", json!({ "id": 3, "name": forged })),
        ("UPDATE t SET name = 'z' WHERE id = 1".to_owned(), "upsert", json!({ "id": 1, "name": "z" })),
        ("DELETE FROM t WHERE id = 2".to_owned(), "delete", json!({ "id": 2, "name": null })),
    ];
    let mut ids = vec![events.last_id.clone()];
    for (statement, name, row) in &changes {
        result(http.plain(statement)).await;
        events.expect(name, row.clone()).await;
        assert!(!ids.contains(&events.last_id));
        ids.push(events.last_id.clone());
    }
    for (seen, id) in ids.iter().enumerate().take(changes.len()) {
        let reconnection = http.subscribe(&format!("t?after={}", ids[0])).header("last-event-id", id);
        for request in [http.subscribe(&format!("t?after={id}")), reconnection] {
            let mut resumed = Events::open(request).await;
            for ((_, name, row), id) in changes[seen..].iter().zip(&ids[seen + 1..]) {
                resumed.expect(name, row.clone()).await;
                assert_eq!(&resumed.last_id, id);
            }
        }
    }

    // A browser that began with a position, and is cut off in a later snapshot, must not go back to that position.
    let model = names([(1, "z"), (3, forged)]);
    let (rows, cleared_id) = Events::open(http.subscribe("t?after=999999-0")).await.snapshot().await;
    assert!(rows == model && !cleared_id.is_empty());
    let reconnection = http.subscribe(&format!("t?after={}", ids[0])).header("last-event-id", cleared_id);
    assert_eq!(Events::open(reconnection).await.snapshot().await.0, model);

    node.run(&["sql", "ALTER TABLE t ADD COLUMN more INT"]);
    events.fails_with("columns").await;
    assert_eq!(events.last_id, "");
}

#[tokio::test]
async fn both_routes_need_a_login_and_the_right_and_count_against_the_quota() {
    let it = Secured::start("").await;
    it.node.run(&["sql", &format!("{TABLE}; {ROWS}")]);
    it.add_user("none", "").await;
    it.add_user("reader", "read topic t").await;
    let http = Http::of(&it.node);
    let as_user = |request: RequestBuilder, user: &str| request.basic_auth(user, Some(PASSWORD));
    let query = || http.plain("SELECT name FROM t WHERE id = 2");
    for request in [query(), http.subscribe("t")] {
        let again = || request.try_clone().unwrap();
        assert!(again().send().await.unwrap().headers().contains_key("www-authenticate"));
        refuses(again(), 401, "login").await;
        refuses(again().basic_auth("reader", Some("not the password")), 401, "password").await;
        refuses(as_user(again(), "none"), 403, "none").await;
    }
    refuses(as_user(http.plain("DELETE FROM t"), "reader"), 403, "reader").await;
    assert_eq!(result(as_user(query(), "reader")).await["rows"], json!([{ "name": "b" }]));

    it.admin.alter_user(UserChange::new("reader").statements(1)).await.unwrap();
    let mut events = Events::open(as_user(http.subscribe("t"), "reader")).await;
    assert_eq!(events.snapshot().await.0, names([(1, "a"), (2, "b")]));
    refuses(as_user(query(), "reader"), 429, "quota").await;
    drop(events);
    eventually("the subscription's place is free", async || {
        (answer(as_user(query(), "reader")).await.0 == 200).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_subscription_and_a_wait_end_at_once_when_their_node_leaves_on_three_nodes() {
    // Nothing listens at this address, which the test has reserved, so the sink never catches up.
    let hook = free_address();
    let mut cluster = Cluster::found(3, &format!("--allow-host {hook}")).await;
    let sink = format!("CREATE SINK hook FROM s WITH (connector = 'http', url = 'http://{hook}/')");
    cluster[1].run(&["sql", &format!("{TABLE}; CREATE TABLE s (n INT); {sink}; INSERT INTO s VALUES (1)")]);
    let http = Http::of(&cluster[1]);
    let mut events = Events::open(http.subscribe("t")).await;
    events.snapshot().await;
    // The console's call sends its heartbeats, which show that the wait has begun.
    let wait = http.request(Method::POST, "/console/api/Sql").body(r#"{"statement":"WAIT hook"}"#);
    let mut waiting = wait.send().await.unwrap();
    waiting.chunk().await.unwrap().unwrap();

    let began = Instant::now();
    assert!(cluster[1].terminate().success());
    assert!(began.elapsed() < Duration::from_secs(10), "a node waits this long for its statements");
    events.fails_with("the node is stopping").await;
    let last = json(waiting.text().await.unwrap().lines().last().unwrap());
    assert_eq!(last["error"]["message"], "the node is stopping");

    cluster[2].run(&["sql", "INSERT INTO t VALUES (1, 'a')"]);
    let resuming = Http::of(&cluster[2]).subscribe("t").header("last-event-id", &events.last_id);
    Events::open(resuming).await.expect("upsert", json!({ "id": 1, "name": "a" })).await;
}

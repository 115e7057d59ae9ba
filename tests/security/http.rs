//! The registry, the metrics and the console's calls, and what a page of another site can make a browser send.

use reqwest::Method;
use serde_json::json;

use super::{PASSWORD, SCHEMA, Secured, Verdict};
use crate::support::{Certs, Process};

impl Secured {
    /// `shows` is what the answer must have.
    async fn route(&self, route: &str, body: &str, rights: &str, shows: &str) {
        let ((method, path), http) = (route.split_once(' ').unwrap(), self.certs.http(None));
        let attempt = async |user: super::User| {
            let request = http.request(method.parse().unwrap(), format!("https://{}{path}", self.node.address));
            let request = user.into_iter().fold(request, |request, user| request.basic_auth(user, Some(PASSWORD)));
            let response = request.body(body.to_owned()).send().await.unwrap();
            match (response.status().as_u16(), response.text().await.unwrap()) {
                (200, text) if text.contains(shows) => Verdict::Done,
                (401, _) => Verdict::NoLogin,
                (200 | 403, _) => Verdict::Refused,
                (status, text) => Verdict::Failed(format!("{status}: {text}")),
            }
        };
        self.trial(route, rights, attempt).await;
    }
}

#[tokio::test]
async fn each_route_needs_its_rights_and_no_others() {
    let (it, _open) = Secured::furnished().await;
    let (schema, level, mode) =
        (json!({ "schema": SCHEMA }).to_string(), r#"{"compatibility":"FULL"}"#, r#"{"mode":"READWRITE"}"#);
    for (route, body, rights, shows) in [
        ("GET /metrics", "", "describe cluster", "logmill_job_lag_records"),
        ("GET /contexts", "", "", "."),
        ("GET /config", "", "", "BACKWARD"),
        ("GET /schemas/types", "", "", "AVRO"),
        ("GET /schemas", "", "read schema s", "record"),
        ("GET /schemas/ids/1", "", "read schema s", "record"),
        ("GET /schemas/ids/1/schema", "", "read schema s", "record"),
        ("GET /schemas/ids/1/subjects", "", "read schema s", r#""s""#),
        ("GET /schemas/ids/1/versions", "", "read schema s", r#""s""#),
        ("GET /subjects", "", "describe schema s", r#""s""#),
        ("GET /subjects/s/versions", "", "describe schema s", "1"),
        ("GET /subjects/s/versions/latest", "", "read schema s", "record"),
        ("GET /subjects/s/versions/1/schema", "", "read schema s", "record"),
        ("GET /subjects/s/versions/1/referencedby", "", "read schema s", "[]"),
        ("POST /subjects/s", &schema, "describe schema s", "record"),
        ("POST /compatibility/subjects/s/versions/latest", &schema, "read schema s", "true"),
        ("POST /subjects/new/versions", &schema, "write schema new", "id"),
        ("PUT /config/s", level, "alter schema s", "FULL"),
        ("GET /config/s", "", "describe schema s", "FULL"),
        ("DELETE /config/s", "", "alter schema s", "FULL"),
        ("PUT /config", level, "alter cluster", "FULL"),
        ("DELETE /config", "", "alter cluster", "FULL"),
        ("PUT /mode/s", mode, "alter schema s", "READWRITE"),
        ("GET /mode/s", "", "describe schema s", "READWRITE"),
        ("DELETE /mode/s", "", "alter schema s", "READWRITE"),
        ("PUT /mode", mode, "alter cluster", "READWRITE"),
        ("DELETE /subjects/new/versions/1", "", "delete schema new", "1"),
        ("DELETE /subjects/new?permanent=true", "", "delete schema new", "1"),
    ] {
        it.route(route, body, rights, shows).await;
    }
    for (call, body, rights, shows) in [
        ("WhoAmI", "{}", "", "poor"),
        ("GetCluster", "{}", "", "nodes"),
        ("ListTopics", "{}", "describe topic t", r#""name":"t""#),
        ("GetTopic", r#"{"name":"t"}"#, "describe topic t", "partitions"),
        ("ReadRecords", r#"{"topic":"t"}"#, "read topic t", r#"\"n\":1"#),
        ("ListGroups", "{}", "describe group g", r#""g""#),
        ("GetGroup", r#"{"name":"g"}"#, "describe group g", "empty"),
        ("ListJobs", "{}", "describe job v", "running"),
        ("GetJob", r#"{"name":"v"}"#, "describe job v", "running"),
        ("GetJobHistory", r#"{"name":"v"}"#, "describe job v", r#""author":"admin""#),
        ("PauseJob", r#"{"name":"v"}"#, "alter job v", "{}"),
        ("ResumeJob", r#"{"name":"v"}"#, "alter job v", "{}"),
        ("ListSubjects", "{}", "describe schema s", "AVRO"),
        ("GetSchema", r#"{"subject":"s"}"#, "read schema s", "record"),
        ("Sql", r#"{"statement":"SELECT n + 41 AS m FROM t"}"#, "read topic t", ":42"),
    ] {
        it.route(&format!("POST /console/api/{call}"), body, rights, shows).await;
    }
}

#[tokio::test]
async fn a_page_of_another_site_cannot_drive_a_node_on_loopback() {
    let (node, http) = (Process::start(), Certs::make(&[]).http(None));
    node.say("topic create t");
    let port = node.address.rsplit(':').next().unwrap();
    let (own, rebound) = (format!("localhost:{port}"), format!("rebound.example:{port}"));
    let send = async |method, path: &str, host: &str, origin: Option<&str>, body: &'static [u8]| {
        let request = http.request(method, format!("http://{}{path}", node.address)).header("host", host).body(body);
        let response =
            origin.into_iter().fold(request, |request, origin| request.header("origin", origin)).send().await;
        let response = response.unwrap();
        assert!(!response.headers().contains_key("access-control-allow-origin"));
        response.status() == 403 || response.headers().get("grpc-status").is_some_and(|status| status == "7")
    };
    let calls: [(_, _, &[u8]); 5] = [
        (Method::GET, "/", b""),
        (Method::GET, "/metrics", b""),
        (Method::PUT, "/config", br#"{"compatibility":"NONE"}"#),
        (Method::POST, "/console/api/Sql", br#"{"statement":"SELECT 1"}"#),
        (Method::POST, "/logmill.admin.v1.Admin/DeleteTopic", b"\0\0\0\0\x03\x0a\x01t"),
    ];
    for (method, path, body) in calls {
        for origin in ["https://other.example", "null", "http://localhost", "http://localhost:1"] {
            assert!(send(method.clone(), path, &own, Some(origin), body).await, "{path} from {origin}");
        }
        for origin in [None, Some(&*format!("http://{rebound}"))] {
            assert!(send(method.clone(), path, &rebound, origin, body).await, "{path} under another name");
        }
        node.say("topic show t");
        assert!(!send(method, path, &own, Some(&format!("http://{own}")), body).await, "{path}");
    }
    node.refuses(&["topic", "show", "t"], "", "does not exist");
}

//! The probes, the log, and the metrics as a real Prometheus reads them.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;

use logmill_client::Position;

use crate::support::{Certs, Cluster, Process, eventually, free_address, json, repository};

/// Every name of a metric in a file of `deploy/monitoring`.
fn metrics_in(file: &str) -> BTreeSet<String> {
    let text = fs::read_to_string(repository("deploy/monitoring").join(file)).unwrap();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("logmill_") || word.starts_with("process_")).map(str::to_owned).collect()
}

#[tokio::test]
async fn prometheus_scrapes_what_the_alerts_and_the_dashboard_need() {
    let certs = Certs::make(&["--user", "prometheus"]);
    let cluster = Cluster::found_from([0; 2].map(|_| Process::stopped_with(&certs)).into(), "").await;
    let (node, odd_name) = (&cluster[1], "a \"b\"\\\nc");
    node.say("acl create --allow-principal prometheus --operation describe --cluster");
    node.run(&["sql", "CREATE TABLE t (at TIMESTAMP, WATERMARK FOR at AS at)"]);
    let view = "SELECT window_start, count(*) AS n FROM TUMBLE(t, at, INTERVAL '1' DAY) GROUP BY window_start";
    node.run(&["sql", &format!("CREATE MATERIALIZED VIEW v AS {view}; CREATE MATERIALIZED VIEW held AS {view}")]);
    node.say("job pause held");
    let at_2020 = |value| format!("{{\"timestamp\":\"2020-01-01T00:00:00Z\",\"value\":{value}}}\n");
    node.feed(
        &["produce", "t", "--meta"],
        [r#"{"at":"2020-01-01"}"#, r#"{"at":"2020-01-02"}"#, r#"{"at":"x"}"#].map(at_2020).concat(),
    );
    node.say("job wait v");
    cluster.client().reset_group(odd_name, &["t"], None, Position::Offset(1)).await.unwrap();

    let (folder, address) = (node.folder.path(), free_address());
    let targets: Vec<_> = cluster.nodes.iter().map(|node| &node.address).collect();
    let config = serde_json::json!({ "scrape_configs": [{
        "job_name": "logmill", "scheme": "https", "scrape_interval": "2s", "static_configs": [{ "targets": targets }],
        "tls_config": { "ca_file": certs.path("ca"), "cert_file": certs.path("prometheus"), "key_file": certs.path("prometheus-key") },
    }]});
    fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
    let mut prometheus = tokio::process::Command::new("prometheus");
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=series", "--web.listen-address", &address]);
    let _running = prometheus.current_dir(folder).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();

    let http = certs.http(None);
    let wanted = [
        r#"sum(up) == 2"#,
        r#"min(logmill_job_records_total{job_name="v",outcome="read"}) == 3"#,
        r#"logmill_job_records_total{job_name="v",outcome="rejected"} == 1"#,
        r#"logmill_job_records_total{job_name="v",outcome="written"} == 1"#,
        r#"logmill_job_lag_records{job_name="v"} == 0"#,
        r#"logmill_job_lag_seconds{job_name="v"} == 0"#,
        r#"logmill_job_state_bytes{job_name="v"} > 0"#,
        r#"logmill_job_waiting{job_name="v",on="watermark"}"#,
        r#"abs(time() - logmill_job_watermark_delay_seconds{job_name="v"} - 1577923200) < 60"#,
        r#"logmill_job_cpu_seconds_total{job_name="v"} > 0 < 60"#,
        r#"logmill_job_read_bytes_total{job_name="v"} > 50"#,
        r#"logmill_job_written_bytes_total{job_name="v"} > 50"#,
        r#"logmill_job_status{job_name="held",status="paused"} == 1"#,
        r#"logmill_job_lag_records{job_name="held"} == 3"#,
        r#"abs(time() - logmill_job_lag_seconds{job_name="held"} - 1577836800) < 60"#,
        r#"logmill_group_lag_records{group="a \"b\"\\\nc",topic="t"} == 2"#,
        r#"histogram_quantile(0.5, logmill_commit_seconds_bucket) > 0"#,
        r#"logmill_fsync_seconds_count > 0"#,
        r#"logmill_replica_lag_entries == 0"#,
        r#"abs((logmill_certificate_expiry_timestamp_seconds - time()) / 86400 - 825) < 1"#,
    ];
    let used = &metrics_in("alerts.yml") | &metrics_in("dashboard.json");
    for query in wanted.into_iter().chain(used.iter().map(String::as_str)) {
        let url =
            reqwest::Url::parse_with_params(&format!("http://{address}/api/v1/query"), [("query", query)]).unwrap();
        eventually(query, async || {
            let text = http.get(url.clone()).send().await.ok()?.error_for_status().ok()?.text().await.ok()?;
            json(&text)["data"]["result"].get(0).map(drop)
        })
        .await;
    }
}

#[tokio::test]
async fn a_node_without_a_quorum_is_alive_is_not_ready_and_still_has_metrics() {
    let (mut cluster, http) = (Cluster::found(3, "--log-format json").await, Certs::make(&[]).http(None));
    cluster[1].run(&["sql", "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT sum(n) AS n FROM t"]);
    let address = cluster[1].address.clone();
    let answers = async |path: &str, status: u16, text: &str| {
        eventually(&format!("{path} says {text}"), async || {
            let response = http.get(format!("http://{address}{path}")).send().await.unwrap();
            (response.status() == status && response.text().await.unwrap().contains(text)).then_some(())
        })
        .await;
    };
    answers("/readyz", 200, "ready").await;
    cluster[2].kill();
    answers("/metrics", 200, "logmill_node_up{node=\"2\"} 0").await;
    answers("/readyz", 200, "ready").await;
    cluster[3].kill();
    answers("/readyz", 503, "no quorum").await;
    answers("/healthz", 200, "ok").await;
    answers("/metrics", 200, "logmill_shard_has_leader{shard=\"0\"} 0").await;
    answers("/metrics", 200, "logmill_job_waiting{job_name=\"v\",on=\"quorum\"} 1").await;

    let lines: Vec<_> = cluster[3].log().lines().map(json).collect();
    assert!(lines.iter().any(|line| line["level"] == "INFO" && line["message"].to_string().contains("ready on")));
}

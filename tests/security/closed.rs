//! A node that has been secured stays so, and shows nobody more than their rights allow.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiVersionsRequest;
use logmill_client::{Client, ErrorKind, NewRecord, UserChange};
use tokio_rustls::TlsConnector;

use super::{PASSWORD, Secured};
use crate::kafka::raw::Connection;
use crate::support::{Certs, Cluster, DEADLINE, Process, eventually, until};

fn has_text(folder: &Path, text: &str) -> bool {
    Command::new("grep").args(["-rqF", text]).arg(folder).status().unwrap().success()
}

#[tokio::test]
async fn a_directory_that_has_run_with_tls_is_private_and_starts_without_it_only_when_told_to() {
    let Secured { mut node, .. } = Secured::start("").await;
    node.feed(&["produce", "private"], "{}");
    node.kill();
    let (dir, mode) = (node.data_dir(), |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777);
    // As the first release left it.
    for path in [dir.clone(), dir.join("wal")] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    node.certs = None;
    node.resume();
    assert!(node.wait().code() == Some(1) && node.log().contains("--allow-without-tls"));
    assert!(fs::read_dir(&dir).unwrap().all(|entry| mode(&entry.unwrap().path()) & 0o077 == 0) && mode(&dir) == 0o700);

    node.flags.push("--allow-without-tls".to_owned());
    node.resume();
    assert_eq!(node.values("private").len(), 1);
    assert_eq!(node.values("_logmill.audit").pop().unwrap()["what"], "start without TLS, and so without logins");
    node.kill();
    node.flags.pop();
    fs::remove_file(dir.join("secured")).unwrap();
    node.resume();
    assert_eq!(node.wait().code(), Some(1));
}

#[test]
fn a_secret_is_stored_encrypted_under_a_key_that_can_be_kept_elsewhere_and_changed() {
    let mut node = Process::start();
    node.run(&["sql", "CREATE TABLE t (n INT); CREATE SECRET hook AS 'http://127.0.0.1:9/hunter2'"]);
    let keys = ["old", "new"].map(|name| node.folder.path().join(name));
    fs::write(&keys[0], "an old key of more than 32 characters").unwrap();
    fs::write(&keys[1], "a new key of more than 32 characters too\r\n").unwrap();
    let [old, new] = keys.map(|path| format!("--secrets-key={}", path.display()));
    for (number, flags) in [vec![&old], vec![&new, &old], vec![&new]].into_iter().enumerate() {
        node.flags = flags.into_iter().cloned().collect();
        node.kill_and_resume();
        node.run(&[
            "sql",
            &format!("CREATE SINK s{number} FROM t WITH (connector = 'http', url = SECRET hook, start = 'latest')"),
        ]);
    }
    assert!(!has_text(&node.data_dir(), "hunter2"));
    for flags in [Vec::new(), vec![old]] {
        node.flags = flags;
        node.kill_and_resume();
        assert!(node.wait().code() == Some(1) && node.log().contains("under a key that was not given"));
    }
    fs::remove_file(node.data_dir().join("keys")).unwrap();
    node.resume();
    until("the sink fails", || !node.job("s0")["error"].is_null());
    assert_eq!(node.job("s0")["error"], "no node has the key of secret `hook`");
    node.run(&["sql", "CREATE OR REPLACE SECRET hook AS 'http://127.0.0.1:9/'"]);
    node.say("cluster health");
}

#[test]
fn a_token_in_the_address_of_a_sink_is_refused() {
    let node = Process::start();
    node.run(&["sql", "CREATE TABLE t (n INT)"]);
    let sink = |rest: &str| format!("CREATE SINK s FROM t WITH (connector = 'http', url = 'http://{rest}')");
    for rest in [
        "token@127.0.0.1:9/",
        "127.0.0.1:9/?api_key=x",
        "127.0.0.1:9/services/T0/B0/aB3dE6gH9jK2mN5pQ8sT1vW4",
        "127.0.0.1:9/0b0f8a52-1c1e-4a8e-9d0e-3f1f6c2b7a11",
    ] {
        node.refuses(&["sql", &sink(rest)], "", "url = SECRET name");
    }
    node.run(&["sql", &sink("127.0.0.1:9/v2/order-events-2025?source=shop")]);
}

#[tokio::test]
async fn a_revoked_certificate_loses_its_connections_and_gets_no_new_one() {
    let mut it = Secured::start("").await;
    it.certs.add(&["--user", "gone", "--user", "first", "--user", "stays"]);
    it.node.say("topic create t");
    it.grant("*", "all topic t").await;
    let client = |user| Client::new(&it.node.address).unwrap().with_timeout(DEADLINE).with_security(it.certs.of(user));
    let (gone, connector) = (client("gone"), TlsConnector::from(std::sync::Arc::new(it.certs.config(Some("gone")))));
    let producer = gone.producer("t").await.unwrap();
    producer.send(NewRecord::new(b"{}")).await.unwrap().await.unwrap();
    let quic = it.connect(logmill_wire::ALPN, Some("gone")).await;
    let plain = Connection::open(&it.node).await.0;
    let mut kafka = Connection(connector.connect("localhost".try_into().unwrap(), plain).await.unwrap());
    kafka.call(3, &ApiVersionsRequest::default()).await.unwrap();

    // A renewal leaves the earlier certificate valid, so the user's name must revoke both.
    let earlier = client("first");
    it.certs.add(&["--user", "first"]);
    it.certs.add(&["--revoke", "first"]);
    let older_list = it.certs.read("crl");
    it.certs.add(&["--revoke", it.certs.path("gone").to_str().unwrap()]);
    assert!(quic.closed().await.to_string().contains("revoked"));
    assert!(kafka.receive_frame().await.is_err());
    for revoked in [gone, earlier, client("first")] {
        assert_eq!(revoked.topics().await.unwrap_err().kind(), ErrorKind::Unauthenticated);
    }
    client("stays").topics().await.unwrap();

    // None of these may let a revoked user in, or shut the others out.
    let other = Certs::make(&[]);
    other.add(&["--revoke", "admin"]);
    let (path, twice) = (it.certs.path("crl"), [older_list, it.certs.read("crl")].concat());
    for (list, cause) in [(Some(twice), "read again"), (Some(other.read("crl")), "not signed by"), (None, "has gone")] {
        let before = it.node.log().matches(cause).count();
        list.map_or_else(|| fs::remove_file(&path), |list| fs::write(&path, list)).unwrap();
        until(cause, || it.node.log().matches(cause).count() > before);
        assert_eq!(client("gone").topics().await.unwrap_err().kind(), ErrorKind::Unauthenticated);
        client("stays").topics().await.unwrap();
    }
    it.node.kill_and_resume();
    assert!(it.node.wait().code() == Some(1) && it.node.log().matches("has gone").count() == 2);
}

#[tokio::test]
async fn no_message_has_a_value_or_a_jobs_name_that_its_reader_may_not_see() {
    let it = Secured::start("").await;
    it.node.run(&[
        "sql",
        "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW shown AS SELECT n FROM t;
        CREATE MATERIALIZED VIEW strict WITH (on_error = 'fail') AS SELECT n FROM t;
        CREATE TABLE u (n INT); CREATE MATERIALIZED VIEW layoffs AS SELECT n FROM u",
    ]);
    it.node.feed(&["produce", "t"], "{\"n\":\"4111-1111\"}");
    it.node.say("job wait shown");
    it.node.refuses(&["job", "wait", "strict"], "", "4111");
    let user = it.add_user("app", "describe job s*, all topic u").await;
    let reports = async || {
        let waited = user.wait_for_job("strict", |_| {}).await.unwrap_err();
        let (shown, done) = (user.job("shown").await, user.wait_for_job("shown", |_| {}).await);
        [format!("{shown:?}"), format!("{done:?}"), format!("{:?}", user.jobs().await), waited.to_string()]
    };
    assert!(
        reports().await.iter().all(|report| !report.contains("4111") && report.contains("may read the job's input"))
    );
    it.grant("app", "read topic t").await;
    assert!(reports().await.iter().all(|report| report.contains("4111")));

    for table in ["strict", "missing"] {
        assert_eq!(user.sql(&format!("SELECT * FROM {table}")).await.err().unwrap().kind(), ErrorKind::Forbidden);
    }
    let refusals = [
        user.sql("DROP TABLE u").await.err().unwrap(),
        user.sql("DROP TABLE u CASCADE").await.err().unwrap(),
        user.delete_topic("u").await.unwrap_err(),
    ];
    assert!(
        refusals.iter().all(|it| !it.to_string().contains("layoffs") && it.message().contains("hidden")),
        "{refusals:?}"
    );
}

/// It gives only lower bounds on time, which a slow machine cannot break.
#[tokio::test]
async fn wrong_passwords_slow_their_address_more_and_more_while_others_log_in() {
    let it = Secured::start("").await;
    it.add_user("regular", "").await.topics().await.unwrap();
    it.add_user("newcomer", "").await;
    let status = async |from: [u8; 4], user: &str, password: &str| {
        let builder = reqwest::Client::builder().local_address(std::net::IpAddr::from(from));
        let client = builder.tls_backend_preconfigured(it.certs.config(None)).build().unwrap();
        let request = client.get(format!("https://{}/subjects", it.node.address)).basic_auth(user, Some(password));
        request.send().await.unwrap().status().as_u16()
    };
    let (here, began) = ([127, 0, 0, 1], Instant::now());
    for _ in 0..10 {
        assert_eq!(status(here, "newcomer", "a wrong guess").await, 401);
    }
    assert!(began.elapsed() >= Duration::from_millis(100 + 200 + 400 + 800 + 1600));

    let guessing = futures::future::join_all((0..20).map(|_| status(here, "newcomer", "a wrong guess")));
    let others =
        async { [status(here, "regular", PASSWORD).await, status([127, 0, 0, 2], "newcomer", PASSWORD).await] };
    let (guesses, others) = tokio::join!(guessing, others);
    assert!(guesses.iter().filter(|status| **status == 401).count() <= 3, "{guesses:?}");
    assert_eq!(others, [200, 200]);
}

#[tokio::test]
async fn a_cluster_node_that_has_crashed_serves_no_user_until_it_knows_their_rights() {
    let certs = Certs::make(&[]);
    let mut cluster = Cluster::found_from([0; 3].map(|_| Process::stopped_with(&certs)).into(), "").await;
    let admin = cluster.client();
    for user in ["deleted", "kept"] {
        admin.create_user(UserChange::new(user).password(PASSWORD)).await.unwrap();
    }
    // Its checkpoint now has both users.
    assert!(cluster[3].terminate().success());
    admin.delete_user("deleted").await.unwrap();
    cluster.nodes.iter_mut().for_each(Process::kill);
    cluster[3].resume();
    cluster[3].say("cluster status");
    let address = cluster[3].address.clone();
    let status = async |user| {
        let request = certs.http(None).get(format!("https://{address}/subjects")).basic_auth(user, Some(PASSWORD));
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    };
    let (code, text) = status("deleted").await;
    assert!(code >= 500 && text.contains("cannot tell who may log in"), "{code} {text}");
    cluster[1].resume();
    eventually("it has caught up", async || (status("kept").await.0 == 200).then_some(())).await;
    assert_eq!(status("deleted").await.0, 401);
}

//! Who is believed: by clients, by nodes, and after the files have changed.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use logmill_client::{Client, ErrorKind};

use super::Secured;
use crate::support::{Certs, Cluster, DEADLINE, Process, Traffic, eventually};

#[tokio::test]
async fn each_mismatch_is_refused_at_once_with_its_cause() {
    let (it, foreign, plain) = (Secured::start("").await, Certs::make(&[]), Process::start());
    plain.say("topic list");
    let to = |node: &Process| Client::new(&node.address).unwrap().with_timeout(DEADLINE);
    let borrowed = it.certs.trust().certificate(&foreign.read("admin"), &foreign.read("admin-key")).unwrap();
    for (client, cause) in [
        (to(&it.node), "speaks only TLS"),
        (to(&it.node).with_security(foreign.of("admin")), "certificate is not believed"),
        (to(&it.node).with_security(borrowed), "refuses the client's certificate"),
        (to(&plain).with_security(it.certs.of("admin")), "does not speak TLS"),
    ] {
        let error = client.topics().await.unwrap_err();
        assert!(error.message().contains(cause) && !error.is_retriable(), "{cause}: {error}");
    }
    it.certs.add(&["--user", "app"]);
    let app = to(&it.node).with_security(it.certs.of("app"));
    assert_eq!(app.users().await.unwrap_err().kind(), ErrorKind::Forbidden);
    it.grant("app", "describe cluster").await;
    assert!(!app.users().await.unwrap()[0].has_password);
    assert_eq!(fs::metadata(it.certs.path("app-key")).unwrap().permissions().mode() & 0o777, 0o600);

    fs::copy(foreign.path("ca-key"), it.certs.path("ca-key")).unwrap();
    let folder = it.certs.path("ca").parent().unwrap().display().to_string();
    plain.refuses(&["certs", "--dir", &folder, "--user", "late"], "", "is not one that `logmill certs` made");
    plain.refuses(&["certs", "--user", "../up"], "", "cannot be the name of a user");
    plain.refuses(&["certs", "--host", "one.example:7450"], "", "leave out the port");
    plain.refuses(&["serve", "--tls-ca", "ca.pem"], "", "TLS needs all of");
}

#[tokio::test]
async fn only_a_nodes_certificate_is_let_in_as_a_node() {
    let it = Secured::start("").await;
    it.certs.add(&["--user", "logmill-node"]);
    for name in [None, Some("admin"), Some("logmill-node")] {
        let connected = it.connect(logmill_wire::PEER_ALPN, name).await;
        let closed = tokio::time::timeout(DEADLINE, connected.closed()).await.expect("it is turned away");
        assert!(closed.to_string().contains("a node's certificate"), "{name:?}: {closed}");
    }
    let [ca, cert, key] = ["ca", "admin", "admin-key"].map(|name| it.certs.path(name).display().to_string());
    let join = [
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--kafka-listen",
        "127.0.0.1:0",
        "--node-id",
        "2",
        "--join",
        &it.node.address,
    ];
    let flags = ["--data-dir", "second", "--tls-ca", &ca, "--tls-cert", &cert, "--tls-key", &key];
    it.node.refuses(&[&join[..], &flags].concat(), "", "other nodes would refuse this node's certificate");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cluster_changes_its_ca_under_traffic_and_outlives_a_broken_file() {
    let (certs, next) = (Certs::make(&[]), Certs::make(&[]));
    let both = [certs.read("ca"), next.read("ca")].concat();
    fs::write(certs.path("ca"), &both).unwrap();
    let mut cluster = Cluster::found_from([0; 3].map(|_| Process::stopped_with(&certs)).into(), "").await;
    cluster.client().create_user(logmill_client::UserChange::new("app").password(super::PASSWORD)).await.unwrap();
    eventually("there is an audit topic", async || cluster.client().topic("_logmill.audit").await.ok()).await;
    let traffic = Traffic::start(&cluster, DEADLINE).await;
    let all_say = async |cluster: &Cluster, text| {
        eventually(text, async || cluster.nodes.iter().all(|node| node.log().contains(text)).then_some(())).await;
    };

    fs::copy(next.path("node"), certs.path("node")).unwrap();
    all_say(&cluster, "the earlier TLS files stay in use").await;
    cluster.healthy().await;
    fs::copy(next.path("node-key"), certs.path("node-key")).unwrap();
    all_say(&cluster, "have been read again").await;
    for node in &cluster.nodes {
        let client = Client::new(&node.address).unwrap().with_timeout(DEADLINE);
        // It believes only the new CA, over TCP and then over QUIC.
        client.clone().with_security(next.of("admin")).producer("events").await.unwrap();
        client.with_security(next.trust().password("app", super::PASSWORD)).cluster().await.unwrap();
    }
    cluster[2].kill();
    traffic.flows().await;
    cluster[2].resume();
    cluster.healthy().await;
    assert_eq!(traffic.check(&mut cluster).await, 0);
}

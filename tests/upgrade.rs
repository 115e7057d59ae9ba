//! Nodes of different cluster versions refuse each other, and an upgrade waits until the earlier release has stopped.

use std::fs;
use std::sync::Arc;

use logmill_log::framing::Format;
use logmill_types::codec::decode_message;
use logmill_types::{Error, Result};
use logmill_wire::transport;
use quinn::crypto::rustls::QuicServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::formats::contents;
use crate::support::{Cluster, Process, eventually};

/// Stands in for a node of version 5, which answers the opening of any later version with this error.
fn listen_as_version_5(address: &str) -> quinn::Endpoint {
    let made = rcgen::generate_simple_self_signed([transport::SERVER_NAME.to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let tls = rustls::ServerConfig::builder_with_provider(transport::crypto()).with_safe_default_protocol_versions();
    let mut tls = tls.unwrap().with_no_client_auth().with_single_cert(vec![made.cert.into()], key.into()).unwrap();
    tls.alpn_protocols = vec![logmill_wire::PEER_ALPN.to_vec()];
    let config = quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).unwrap()));
    let endpoint = quinn::Endpoint::server(config, address.parse().unwrap()).unwrap();

    let answer = async |incoming: quinn::Incoming| {
        let Ok(connection) = incoming.await else { return };
        let refusal: Result<()> = Err(Error::invalid("a message cannot be read: it is malformed"));
        while let Ok((mut send, _unread)) = connection.accept_bi().await {
            let _ = send.write_all(&logmill_wire::encode_frame(&refusal)).await;
        }
    };
    let listening = endpoint.clone();
    tokio::spawn(async move {
        while let Some(incoming) = listening.accept().await {
            tokio::spawn(answer(incoming));
        }
    });
    endpoint
}

fn directory_version(node: &Process) -> u8 {
    fs::read(node.data_dir().join("node")).unwrap()[8]
}

/// Version 5's `node` file has the same fields.
fn mark_as_version_5(node: &Process) {
    let path = node.data_dir().join("node");
    let bytes = fs::read(&path).unwrap();
    fs::write(path, Format::new(b"LGMLNOD\n", 5).seal(&bytes[12..bytes.len() - 4])).unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_mixed_cluster_is_refused_before_any_data_is_touched() {
    let mut cluster = Cluster::found(2, "").await;
    cluster[1].feed(&["produce", "t"], "{}");
    cluster.nodes.iter_mut().for_each(Process::kill);
    cluster.nodes.iter().for_each(mark_as_version_5);
    let (before, address) = (contents(&cluster[1].data_dir()), cluster[2].address.clone());

    let old = listen_as_version_5(&address);
    cluster[1].resume();
    assert_eq!(cluster[1].wait().code(), Some(1));
    let (log, reason) = (cluster[1].log(), "it runs another release than this node, whose cluster version is 6");
    assert!(
        log.contains(&format!("left as it is, because node 2 is up at {address}: {reason}"))
            && log.contains("stop them all"),
        "{log}"
    );
    assert!(contents(&cluster[1].data_dir()) == before);
    let join = ["serve", "--listen", "127.0.0.1:0", "--data-dir", "new", "--node-id", "3", "--join", &address];
    cluster[1].refuses(&join, "", reason);

    old.close(0u8.into(), b"");
    drop(old);
    crate::support::until("its port is free", || std::net::UdpSocket::bind(&address).is_ok());
    cluster.resume_all().await;
    assert_eq!(cluster[2].say("consume t"), "{}\n");
    assert_eq!(cluster.nodes.iter().map(directory_version).collect::<Vec<_>>(), [6, 6]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_node_that_comes_back_with_the_earlier_release_is_named_as_such() {
    let mut cluster = Cluster::found(3, "").await;
    assert!(cluster[1].say("--version").ends_with(" (cluster version 6)\n"));
    cluster[3].kill();
    let address = cluster[3].address.clone();
    let _old = listen_as_version_5(&address);
    let health = async || cluster[1].attempt(&["cluster", "health"], "").stdout;
    eventually("health says why", async || health().await.contains("node 3 runs another release").then_some(())).await;
    let line = format!("cannot reach node 3 at {address}: it runs another release");
    eventually("the log says why", async || cluster[1].log().contains(&line).then_some(())).await;
}

#[tokio::test]
async fn a_node_refuses_a_call_from_another_cluster_version() {
    let node = Process::start();
    node.run(&["cluster", "status"]);
    let connection = logmill_wire::connect(node.address.parse().unwrap(), logmill_wire::PEER_ALPN).await.unwrap();
    // The opening asks only for a check of the version. Version 5 has a number from 0 to 2 in the version's place.
    for (version, is_accepted) in [(1u32, false), (2, false), (6, true), (7, false), (6 + 128, false)] {
        let (mut send, mut receive) = connection.open_bi().await.unwrap();
        send.write_all(&logmill_wire::encode_frame(&(version, 0u8))).await.unwrap();
        let reply: Result<()> = decode_message(&receive.read_to_end(1024).await.unwrap()[4..]).unwrap();
        let refusal = reply.err().map(|error| error.message().to_owned());
        assert_eq!(refusal.as_deref(), (!is_accepted).then_some("it runs another release, with cluster version 6"));
    }
}

//! The programs in `tests/clients`, on one node, and on three of which one is killed in mid-run.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::raw::Kafka;
use crate::support::{Certs, Cluster, Process};

fn start(cluster: &Cluster, program: &str) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/kafka-clients"));
    command.args(["run", program, &cluster.kafka_addresses()]).kill_on_drop(true);
    // Some programs use the registry and the command line too.
    let own: Vec<_> = cluster.nodes.iter().map(|node| node.address.as_str()).collect();
    command.env("LOGMILL_SERVER", own.join(",")).env("LOGMILL", env!("CARGO_BIN_EXE_logmill"));
    command.envs(cluster[1].login_variables());
    command
}

async fn run(program: &str, nodes: usize) {
    let mut cluster = Cluster::found(nodes, "").await;
    let log = cluster[1].folder.path().join("client-log");
    let mut command = start(&cluster, program);
    // MirrorMaker copies from a second cluster, which has no fault.
    let source = if program == "mirror-maker" { Some(Cluster::found(1, "").await) } else { None };
    command.args(source.as_ref().map(Cluster::kafka_addresses));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(std::fs::File::create(&log).unwrap());
    let mut child: Child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    if lines.next_line().await.unwrap().as_deref() == Some("midway") {
        // Each node leads a third of the partitions, and coordinates a third of the groups and transactions.
        if nodes > 1 {
            cluster.balanced().await;
            let victim = Kafka::of(&cluster).coordinator(program).await;
            cluster[victim].kill();
        }
        let _ = child.stdin.as_mut().unwrap().write_all(b"\n").await;
    }
    assert!(child.wait().await.unwrap().success(), "{}", std::fs::read_to_string(log).unwrap());
}

macro_rules! programs {
    ($($(#[$attribute:meta])* $module:ident: $program:literal;)*) => {$(
        mod $module {
            $(#[$attribute])*
            #[tokio::test]
            async fn on_one_node() {
                super::run($program, 1).await;
            }

            $(#[$attribute])*
            #[tokio::test]
            async fn on_three_with_a_leader_killed() {
                super::run($program, 3).await;
            }
        }
    )*};
}

programs! {
    librdkafka: "librdkafka";
    librdkafka_consumer_protocol: "librdkafka-consumer";
    librdkafka_mixed_protocols: "librdkafka-mixed";
    franz_go_consumer_protocol: "franz-go-consumer";
    #[ignore = "it belongs to the second tier"]
    franz_go_mixed_protocols: "franz-go-mixed";
    #[ignore = "it needs a JVM"]
    java_consumer_protocol: "java-consumer";
    #[ignore = "it needs a JVM"]
    java_mixed_protocols: "java-mixed";
    serializers: "serializers";
    #[ignore = "it needs a JVM"]
    java: "java";
    franz_go: "franz-go";
    sarama: "sarama";
    kcat: "kcat";
    #[ignore = "it needs a JVM"]
    streams: "streams";
    #[ignore = "it starts twenty JVMs"]
    tools: "tools";
    #[ignore = "it downloads Flink"]
    flink: "flink";
    #[ignore = "it belongs to the second tier"]
    aiokafka: "aiokafka";
    #[ignore = "it belongs to the second tier"]
    kafka_go: "kafka-go";
    #[ignore = "it needs Node"]
    kafkajs: "kafkajs";
    #[ignore = "it needs a JVM"]
    connect: "connect";
    #[ignore = "it needs a JVM"]
    mirror_maker: "mirror-maker";
}

async fn run_with_tls(program: &str) {
    let cluster = Cluster::found_from(vec![Process::stopped_with(&Certs::make(&[]))], "").await;
    crate::support::succeed(start(&cluster, program).as_std_mut());
}

#[tokio::test]
async fn librdkafka_logs_in_and_is_held_to_its_acls() {
    run_with_tls("python-secure").await;
}

#[tokio::test]
#[ignore = "it needs a JVM"]
async fn the_java_client_logs_in_and_is_held_to_its_acls() {
    run_with_tls("java-secure").await;
}

async fn run_franz_gos_own_tests(nodes: usize) {
    let mut cluster = Cluster::found(nodes, "").await;
    let mut command = start(&cluster, "franz-go-suite");
    // That one needs Kafka's internal topics. A tenth of the usual records suits an unoptimised node.
    command.args(["-timeout", "20m", "-skip", "^TestConsumeRegex$"]).env("KGO_TEST_RECORDS", "50000");
    command.env("KGO_TEST_RF", nodes.to_string()).env("KGO_LOG_LEVEL", "none");
    let suite = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    if nodes > 1 {
        let is_under_way = async || cluster.client().transactions().await.ok().filter(|open| !open.is_empty());
        crate::support::eventually("the suite's transactions have begun", is_under_way).await;
        cluster[2].kill_and_resume();
    }
    let output = suite.wait_with_output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[tokio::test]
#[ignore = "it takes minutes"]
async fn franz_gos_own_tests_pass_on_one_node() {
    run_franz_gos_own_tests(1).await;
}

#[tokio::test]
#[ignore = "it takes minutes"]
async fn franz_gos_own_tests_pass_on_three_with_a_leader_killed() {
    run_franz_gos_own_tests(3).await;
}

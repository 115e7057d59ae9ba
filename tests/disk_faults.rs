//! A whole node on a disk that loses power, fails a sync, flips a bit or fills up.

use std::collections::BTreeMap;

use logmill_catalog::Change;
use logmill_log::disk::{Fault, SimulatedDisk};
use logmill_types::batch::Sequence;
use logmill_types::{ErrorKind, ProducerId, Result};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::support::{Setup, Simulated, batch, eventually, sorted};

const BATCHES: usize = 12;
const BATCH_RECORDS: usize = 5;
const PARTITIONS: usize = 2;

/// A shuffle, and then an outbox to a table that is placed otherwise.
const STATEMENTS: [&str; 3] = [
    "CREATE TABLE IF NOT EXISTS events (k INT, at TIMESTAMP, WATERMARK FOR at AS at)",
    "CREATE TABLE IF NOT EXISTS totals (k INT, n BIGINT)",
    "CREATE JOB IF NOT EXISTS counting AS INSERT INTO totals \
     SELECT k, count(*) FROM TUMBLE(events, at, INTERVAL '20' SECOND) GROUP BY k, window_start",
];

/// A log so short that the workload checkpoints, purges it and reuses its files. Segments are written between the
/// checkpoints too, both behind apply and while it waits.
fn setup() -> Setup {
    let mut setup = Setup::default();
    (setup.cluster.shards, setup.cluster.log_file_bytes, setup.cluster.log_files) = (Some(2), 4096, 1);
    setup.cluster.unwritten_batch_bytes = 2400;
    setup
}

fn values(batch: usize) -> Vec<String> {
    let value = |id: usize| format!(r#"{{"k":{},"at":{},"pad":"{:>100}"}}"#, id % 3, 1_700_000_000 + id, id);
    (batch * BATCH_RECORDS..(batch + 1) * BATCH_RECORDS).map(value).collect()
}

/// Every step is harmless to repeat. `acknowledged` counts the batches.
async fn workload(node: &Simulated, acknowledged: &mut usize) -> Result<()> {
    if node.context().cluster().catalog().topic("events").is_err() {
        let config = BTreeMap::from([("segment.bytes".to_owned(), "1024".to_owned())]);
        node.change(Change::CreateTopic { name: "events".to_owned(), partitions: PARTITIONS as u32, config }).await?;
    }
    for statement in STATEMENTS {
        node.sql(statement).await?;
    }
    while *acknowledged < BATCHES {
        let (values, offset) = (values(*acknowledged), *acknowledged / PARTITIONS * BATCH_RECORDS);
        let sequence = Sequence { producer: ProducerId(7), epoch: 0, first: offset as i32 };
        let batch = batch(values.iter().map(|value| (None, Some(value.as_str()))), Some(sequence));
        assert_eq!(node.append("events", (*acknowledged % PARTITIONS) as u32, batch).await?, offset as u64);
        *acknowledged += 1;
    }
    node.finish("counting").await
}

async fn stored(node: &Simulated, topic: &str) -> Result<Vec<String>> {
    Ok(node.consume(topic).await?.into_iter().filter_map(|record| record.value).collect())
}

/// Fails if something cannot be read, and panics if something else is read.
async fn check_everything(node: &Simulated) -> Result<()> {
    let by_partition = (0..PARTITIONS).flat_map(|partition| (partition..BATCHES).step_by(PARTITIONS));
    assert_eq!(stored(node, "events").await?, by_partition.flat_map(values).collect::<Vec<_>>());
    let mut counts = BTreeMap::new();
    (0..BATCHES * BATCH_RECORDS).for_each(|id| *counts.entry((id % 3, id / 20)).or_insert(0) += 1);
    let expected = counts.into_iter().map(|((k, _), n)| format!(r#"{{"k":{k},"n":{n}}}"#));
    node.wait("counting").await?;
    assert_eq!(sorted(stored(node, "totals").await?), sorted(expected));
    Ok(())
}

/// Runs the workload until `fault`, and returns how many batches were acknowledged and how the node ended.
async fn run_until(fault: Fault, disk: &SimulatedDisk) -> (usize, Result<()>) {
    disk.plan(fault);
    let mut acknowledged = 0;
    let ended = async {
        let node = Simulated::open(disk.clone(), setup()).await?;
        let worked = workload(&node, &mut acknowledged).await;
        node.close().await.and(worked)
    };
    let ended = ended.await;
    (acknowledged, ended)
}

async fn recover_and_complete(disk: SimulatedDisk, mut acknowledged: usize, case: &str) {
    let node = Simulated::open(disk, setup()).await.unwrap_or_else(|error| panic!("{case}: {error}"));
    if acknowledged > 0 {
        let found = stored(&node, "events").await.unwrap();
        assert!((0..acknowledged).flat_map(values).all(|value| found.contains(&value)), "{case}: a record is lost");
    }
    workload(&node, &mut acknowledged).await.unwrap_or_else(|error| panic!("{case}: {error}"));
    check_everything(&node).await.unwrap_or_else(|error| panic!("{case}: {error}"));
    node.close().await.unwrap();
}

/// This covers each point of a checkpoint too: its writes, its sync, its rename, and the purge that follows.
#[tokio::test]
async fn a_power_cut_at_each_write_and_sync_loses_nothing_and_repeats_nothing() {
    let mut at_change = 0;
    loop {
        let disk = SimulatedDisk::default();
        let (acknowledged, ended) = run_until(Fault::PowerCut { at_change }, &disk).await;
        if !disk.has_faulted() {
            ended.unwrap();
            let names: Vec<_> = disk.files().into_iter().map(|(path, _)| path.display().to_string()).collect();
            assert!(!names.iter().any(|name| name.ends_with("00001.wal")), "the log was never purged: {names:?}");
            break;
        }
        recover_and_complete(disk.after_power_cut(at_change), acknowledged, &format!("change {at_change}")).await;
        at_change += 1;
    }
    println!("cut the power at each of {at_change} changes");
    assert!(at_change > 100);
}

#[tokio::test]
async fn a_failed_sync_stops_the_node_and_a_power_cut_after_the_restart_loses_nothing() {
    for at_sync in 0.. {
        let disk = SimulatedDisk::default();
        let (acknowledged, ended) = run_until(Fault::FailedSync { at_sync }, &disk).await;
        if !disk.has_faulted() {
            return assert!(at_sync > 30);
        }
        let error = ended.expect_err("a failed sync is never passed over");
        assert!(error.message().contains("/data"), "sync {at_sync}: {error}");
        let restarted = Simulated::open(disk.after_process_crash(), setup()).await.unwrap();
        recover_and_complete(restarted.cut_power(at_sync).await, acknowledged, &format!("sync {at_sync}")).await;
    }
}

#[tokio::test]
async fn a_sync_that_fails_while_a_reader_has_the_segments_written_stops_the_node() {
    let mut setup = Setup::default();
    (setup.cluster.log_file_bytes, setup.cluster.unwritten_batch_bytes) = (1 << 20, 1 << 20);
    let node = Simulated::start(setup).await;
    let config = BTreeMap::from([("segment.bytes".to_owned(), "1024".to_owned())]);
    node.change(Change::CreateTopic { name: "events".to_owned(), partitions: 1, config }).await.unwrap();
    for batch in 0..BATCHES {
        node.produce("events", 0, &values(batch)).await.unwrap();
    }
    node.disk.plan(Fault::FailedSync { at_sync: 0 });
    assert!(node.consume("events").await.is_err());
    let fault = node.context().cluster().lifecycle().fault().expect("the node has stopped");
    assert!(fault.message().contains("/segments/"), "{fault}");
    let disk = node.disk.clone();
    assert!(node.close().await.is_err());

    let node = Simulated::open(disk.after_power_cut(0), Setup::default()).await.unwrap();
    assert_eq!(stored(&node, "events").await.unwrap(), (0..BATCHES).flat_map(values).collect::<Vec<_>>());
    node.close().await.unwrap();
}

#[tokio::test]
async fn a_flipped_bit_gives_the_right_data_or_an_error_that_names_the_file() {
    let node = Simulated::start(setup()).await;
    workload(&node, &mut 0).await.unwrap();
    let disk = node.disk.clone();
    node.close().await.unwrap();

    let (mut random, mut errors) = (Xoshiro256PlusPlus::seed_from_u64(1), 0);
    for (path, size) in disk.files().into_iter().filter(|(_, size)| *size > 0) {
        for bit in (0..12).map(|_| random.random_range(0..size * 8)) {
            let damaged = disk.duplicate();
            damaged.flip_bit(&path, bit);
            let read = async {
                let node = Simulated::open(damaged, setup()).await?;
                let read = check_everything(&node).await;
                node.close().await.and(read)
            };
            if let Err(error) = read.await {
                let name = path.file_name().unwrap().to_string_lossy();
                assert!(error.message().contains(&*name), "bit {bit} of {}: {error}", path.display());
                errors += 1;
            }
        }
    }
    assert!(errors > 100, "only {errors} flips were noticed");
}

#[tokio::test]
async fn a_full_disk_refuses_writes_while_reads_deletes_and_a_restart_work() {
    let node = Simulated::start(Setup::default()).await;
    node.disk.set_capacity(3 << 20);
    for statement in ["CREATE TABLE filler (pad STRING)", "CREATE TABLE kept (n INT)", "INSERT INTO kept VALUES (1)"] {
        node.sql(statement).await.unwrap();
    }
    let (padding, mut acknowledged) = ([format!(r#"{{"pad":"{:>8000}"}}"#, "")], 0);
    let refusal = loop {
        match node.produce("filler", 0, &padding).await {
            Ok(_) => acknowledged += 1,
            Err(error) => break error,
        }
    };
    assert_eq!(refusal.kind(), ErrorKind::DiskFull, "{refusal}");

    // Something else takes half of the reserve.
    node.disk.set_capacity((3 << 20) - (512 << 10));
    let node = node.restart_after_power_cut(1).await;
    assert_eq!(node.consume("filler").await.unwrap().len(), acknowledged);
    assert_eq!(node.sql("INSERT INTO kept VALUES (2)").await.unwrap_err().kind(), ErrorKind::DiskFull);
    node.sql("CREATE MATERIALIZED VIEW copy AS SELECT n FROM kept").await.unwrap();
    assert_eq!(node.job("copy").await.unwrap().waiting_on.as_deref(), Some("disk"));

    node.change(Change::DeleteTopic { name: "filler".to_owned() }).await.unwrap();
    eventually("space comes back", async || node.sql("INSERT INTO kept VALUES (3)").await.ok()).await;
    node.wait("copy").await.unwrap();
    assert_eq!(stored(&node, "copy").await.unwrap(), [r#"{"n":1}"#, r#"{"n":3}"#]);
    node.close().await.unwrap();
}

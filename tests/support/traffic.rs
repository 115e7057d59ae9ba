//! Producers, a consumer and two jobs that keep a cluster busy, and the check of all that they were told.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use logmill_client::{Client, ConsumerOptions, ErrorKind, NewRecord};
use logmill_sim::history::{Fate, History, Write, check_output, text};
use logmill_types::{PartitionId, TopicId};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use super::{Cluster, eventually, json};

const PARTITIONS: u32 = 3;

/// The producer id of kcat's writes.
const KCAT: u64 = u64::MAX;

/// The view has a shuffle, and the other job an outbox.
const STATEMENTS: [&str; 4] = [
    "CREATE TABLE events (id BIGINT, k INT) WITH (partitions = 3)",
    "CREATE TABLE copies (id BIGINT, k INT)",
    "CREATE JOB copying AS INSERT INTO copies SELECT id, k FROM events",
    "CREATE MATERIALIZED VIEW totals AS SELECT k, count(*) AS n FROM events GROUP BY k",
];

#[derive(Default)]
struct Shared {
    history: Mutex<History>,
    is_ending: AtomicBool,
    /// After each of a producer's rounds. It sets the rate.
    pause: Duration,
    earlier_topics: u64,
}

pub struct Traffic {
    shared: Arc<Shared>,
    producers: Vec<JoinHandle<()>>,
    consumer: JoinHandle<()>,
}

impl Shared {
    /// Ids are given in order, and only topics come before it.
    fn input(&self) -> TopicId {
        TopicId(self.earlier_topics + 1)
    }

    fn partition(&self, index: u32) -> PartitionId {
        PartitionId { topic: self.input(), index }
    }

    fn note_sent(&self, producer: u64, index: u32) -> (usize, String) {
        let writes = &mut self.history.lock().unwrap().writes;
        let (id, value) = (writes.len(), format!(r#"{{"id":{},"k":{}}}"#, writes.len(), writes.len() % 11));
        writes.push(Write { producer, partition: self.partition(index), value: value.clone(), fate: Fate::Failed });
        (id, value)
    }

    async fn produce(self: Arc<Self>, client: Client, first_id: u64) {
        for id in (first_id..).take_while(|_| !self.is_ending.load(Ordering::Relaxed)) {
            let Ok(producer) = client.producer("events").await else { continue };
            while !self.is_ending.load(Ordering::Relaxed) && producer.flush().await.is_ok() {
                let mut acks = Vec::new();
                for index in (0..PARTITIONS).cycle().take(12) {
                    let (at, value) = self.note_sent(id, index);
                    acks.extend(
                        producer.send(NewRecord::new(value.as_bytes()).partition(index)).await.map(|ack| (at, ack)),
                    );
                }
                for (at, ack) in acks {
                    let fate = match ack.await {
                        Ok(stored) => Fate::Stored(stored.offset),
                        Err(error) if error.kind() == ErrorKind::UnknownOutcome => Fate::Unknown,
                        Err(_) => Fate::Failed,
                    };
                    self.history.lock().unwrap().writes[at].fate = fate;
                }
                if !self.pause.is_zero() {
                    tokio::time::sleep(self.pause).await;
                }
            }
        }
    }

    async fn feed(self: Arc<Self>, mut kcat: Child, index: u32) {
        let mut input = kcat.stdin.take().unwrap();
        while !self.is_ending.load(Ordering::Relaxed) {
            let lines: String = (0..4).map(|_| self.note_sent(KCAT, index).1 + "\n").collect();
            input.write_all(lines.as_bytes()).await.unwrap();
            tokio::time::sleep(self.pause).await;
        }
        drop(input);
        assert!(kcat.wait().await.unwrap().success(), "kcat did not deliver every record");
    }

    /// kcat says that its records were stored, but not where. So each must be where the consumer saw it.
    fn place_kcats_writes(&self) {
        let History { writes, reads, .. } = &mut *self.history.lock().unwrap();
        let offsets: BTreeMap<_, _> = reads.iter().map(|(_, offset, value)| (value, *offset)).collect();
        for write in writes.iter_mut().filter(|write| write.producer == KCAT) {
            write.fate = Fate::Stored(*offsets.get(&write.value).unwrap_or_else(|| panic!("{write:?} was lost")));
        }
    }
}

impl Traffic {
    /// One producer waits as long as it takes, and so must never fail. The other gives up after `impatience`.
    pub async fn start(cluster: &Cluster, impatience: Duration) -> Self {
        Self::paced(cluster, impatience, Duration::ZERO).await
    }

    /// Each producer sends four records to each partition, and then rests for `pause`.
    pub async fn paced(cluster: &Cluster, impatience: Duration, pause: Duration) -> Self {
        let client = cluster.client();
        let earlier_topics = client.topics().await.unwrap().len() as u64;
        let shared = Arc::new(Shared { pause, earlier_topics, ..Shared::default() });
        for statement in STATEMENTS {
            client.sql(statement).await.unwrap();
        }
        let producers = [(cluster.client(), 0), (cluster.client().with_timeout(impatience), 1)];
        let producers =
            producers.map(|(client, first_id)| tokio::spawn(shared.clone().produce(client, first_id))).into();
        let (mut consumer, noted) =
            (client.consumer("events", ConsumerOptions::default().follow()).await.unwrap(), shared.clone());
        let consumer = tokio::spawn(async move {
            while let Some(fetched) = consumer.next().await.unwrap() {
                let seen = fetched
                    .records()
                    .map(|record| (noted.partition(record.partition()), record.offset(), text(record.value())));
                noted.history.lock().unwrap().reads.extend(seen);
            }
        });
        Self { shared, producers, consumer }
    }

    /// Adds an idempotent Kafka producer for each partition.
    pub fn add_kcat(&mut self, cluster: &Cluster) {
        for index in 0..PARTITIONS {
            let mut kcat = Command::new("kcat");
            // With -E it rides out a lost connection.
            kcat.args(["-P", "-q", "-E", "-t", "events", "-p", &index.to_string(), "-b", &cluster.kafka_addresses()]);
            kcat.args(["-Xenable.idempotence=true", "-Xreconnect.backoff.max.ms=250"]);
            let kcat = kcat.stdin(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
            self.producers.push(tokio::spawn(self.shared.clone().feed(kcat, index)));
        }
    }

    /// Waits until every partition has taken, and shown, a record that was sent after the call.
    pub async fn flows(&self) {
        let sent = self.shared.history.lock().unwrap().writes.len();
        let has_flowed = |index| {
            let history = self.shared.history.lock().unwrap();
            let last = history.reads.iter().rev().find(|(id, ..)| id.index == index);
            last.is_some_and(|(.., value)| json(value)["id"].as_u64() >= Some(sent as u64))
        };
        eventually("records flow", async || (0..PARTITIONS).all(has_flowed).then_some(())).await;
    }

    /// Stops the traffic and the cluster. Returns how many records were not acknowledged.
    pub async fn check(self, cluster: &mut Cluster) -> usize {
        self.shared.is_ending.store(true, Ordering::Relaxed);
        for producer in self.producers {
            producer.await.unwrap();
        }
        cluster.healthy().await;
        let (client, mut results) = (cluster.client(), Vec::new());
        for (job, table) in [("copying", "copies"), ("totals", "totals")] {
            client.wait_for_job(job, |_| {}).await.unwrap();
            results.push(client.sql(&format!("SELECT * FROM {table}")).await.unwrap().rows().await.unwrap());
        }
        let total =
            client.topic("events").await.unwrap().partitions.iter().map(|partition| partition.end_offset).sum::<u64>();
        let reads = || self.shared.history.lock().unwrap().reads.len() as u64;
        eventually("the consumer has every record", async || (reads() >= total).then_some(())).await;
        self.consumer.abort();
        self.shared.place_kcats_writes();

        // Leaders hand over as they stop, which can leave each replica at another entry. Then it is tried again.
        let mut replicas = cluster.stop_and_read();
        for _ in 0..4 {
            if self.shared.history.lock().unwrap().check(&replicas, self.shared.input()).unwrap().twins == 0 {
                cluster.resume_all().await;
                replicas = cluster.stop_and_read();
            }
        }
        let history = self.shared.history.lock().unwrap();
        let logs = history.check(&replicas, self.shared.input()).unwrap();
        assert!(logs.twins > 0, "no two replicas could be compared in full");
        let (input, mut totals) = (|| logs.records(self.shared.input()).map(|record| &record.value), BTreeMap::new());
        check_output(history.reads.iter().map(|(.., value)| value), input()).unwrap();
        check_output(results[0].iter(), input()).unwrap();
        input().for_each(|value| *totals.entry(json(value)["k"].to_string()).or_insert(0) += 1);
        check_output(results[1].iter().cloned(), totals.iter().map(|(k, n)| format!(r#"{{"k":{k},"n":{n}}}"#)))
            .unwrap();

        let unacknowledged = || history.writes.iter().filter(|write| !matches!(write.fate, Fate::Stored(_)));
        assert!(unacknowledged().all(|write| write.producer != 0), "the patient producer failed");
        unacknowledged().count()
    }
}

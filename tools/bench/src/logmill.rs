//! A real `logmill serve` with its default settings, driven through the Rust client.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use logmill_client::{Client, Consumer, ConsumerOptions, NewRecord};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::Outcome;
use crate::process::{self, Process};
use crate::workload::{Event, PARTITIONS, Row, Workload};

pub const WINDOWED: &str = r#"CREATE MATERIALIZED VIEW results AS
    SELECT "user", CAST(window_start AS BIGINT) AS "minute", count(*) AS n, sum(amount) AS total, max(amount) AS most
    FROM TUMBLE(events, at, INTERVAL '1' MINUTE) GROUP BY "user", window_start"#;

pub const RUNNING: &str = r#"CREATE MATERIALIZED VIEW results AS
    SELECT "user", count(*) AS n, sum(amount) AS total FROM events GROUP BY "user""#;

pub async fn create_events(client: &Client) -> Outcome {
    let columns = r#"id BIGINT, "user" STRING, page STRING, country STRING, amount BIGINT, at TIMESTAMP(3)"#;
    let table = format!("CREATE TABLE events ({columns}, WATERMARK FOR at AS at) WITH (partitions = {PARTITIONS})");
    Ok(client.sql(&table).await.map(drop)?)
}

pub async fn load(client: &Client, events: impl Iterator<Item = Event>) -> Outcome {
    let producer = client.producer("events").await?;
    for event in events {
        producer.send(NewRecord::new(event.json.as_bytes()).key(event.user.as_bytes())).await?;
    }
    Ok(producer.flush().await?)
}

pub fn serve(address: &str, data_dir: &Path) -> Outcome<Command> {
    let mut serve = Command::new(std::env::current_exe()?.with_file_name("logmill"));
    serve.args(["serve", "--listen", address, "--data-dir"]).arg(data_dir).stderr(Stdio::null());
    Ok(serve)
}

pub struct Logmill {
    pub process: Process,
    pub client: Client,
    /// From starting the process to its first answer.
    pub ready_after: Duration,
    folder: TempDir,
}

impl Logmill {
    pub async fn start() -> Outcome<Self> {
        let node = Self::start_in(TempDir::new()?).await?;
        create_events(&node.client).await.map(|()| node)
    }

    async fn start_in(folder: TempDir) -> Outcome<Self> {
        let (address, started) = (format!("127.0.0.1:{}", process::free_ports::<1>()?[0]), Instant::now());
        let (process, client) = (Process::spawn(&mut serve(&address, folder.path())?)?, Client::new(&address)?);
        client.topics().await?;
        Ok(Self { ready_after: started.elapsed(), process, client, folder })
    }

    pub async fn kill_and_restart(self) -> Outcome<Self> {
        drop(self.process);
        Self::start_in(self.folder).await
    }

    pub async fn sql(&self, statement: &str) -> Outcome {
        Ok(self.client.sql(statement).await.map(drop)?)
    }

    pub async fn load(&self, workload: Workload, ids: Range<u64>) -> Outcome {
        load(&self.client, workload.events_in(ids)).await
    }

    async fn follow_results(&self) -> Outcome<Consumer> {
        Ok(self.client.consumer("results", ConsumerOptions::default().follow()).await?)
    }

    /// The time from the CREATE statement until a consumer has results that account for every event.
    pub async fn backfill(&self, workload: Workload) -> Outcome<Duration> {
        let started = Instant::now();
        self.sql(WINDOWED).await?;
        let consuming = async {
            let (mut consumer, mut rows, mut counted) = (self.follow_results().await?, Vec::<Row>::new(), 0);
            while counted < workload.events {
                for record in consumer.next().await?.ok_or("the results ended")?.records() {
                    counted += rows.push_mut(serde_json::from_slice(record.value().unwrap_or_default())?).n;
                }
            }
            Outcome::Ok((rows, started.elapsed()))
        };
        let finishing = async { Outcome::Ok(self.client.finish_job("results", |_| {}).await?) };
        let ((rows, elapsed), _) = tokio::try_join!(consuming, finishing)?;
        workload.check("Logmill", rows, true)?;
        self.sql("DROP MATERIALIZED VIEW results").await.map(|()| elapsed)
    }

    /// Returns when the first event was due.
    async fn send_steadily(
        &self,
        events: Vec<Event>,
        interval: Duration,
    ) -> Outcome<(Instant, JoinHandle<logmill_client::Result<()>>)> {
        let (producer, runtime) = (self.client.producer("events").await?, tokio::runtime::Handle::current());
        let started = Instant::now();
        // On a thread of its own, since tokio's timers tick only once a millisecond.
        let sending = tokio::task::spawn_blocking(move || {
            for (position, event) in (0..).zip(&events) {
                std::thread::sleep((started + interval * position).saturating_duration_since(Instant::now()));
                runtime.block_on(producer.send(NewRecord::new(event.json.as_bytes()).key(event.user.as_bytes())))?;
            }
            runtime.block_on(producer.flush())
        });
        Ok((started, sending))
    }

    /// With no job: for each event, the time from when it was due to be sent until a consumer has it.
    pub async fn plain_latencies(&self, workload: Workload, interval: Duration) -> Outcome<Vec<Duration>> {
        let mut unseen: HashMap<_, _> = workload.all().map(|event| event.json.into_bytes()).zip(0u32..).collect();
        let mut consumer = self.client.consumer("events", ConsumerOptions::default().follow()).await?;
        let (started, sending) = self.send_steadily(workload.all().collect(), interval).await?;
        let mut latencies = vec![Duration::ZERO; unseen.len()];
        while !unseen.is_empty() {
            for record in consumer.next().await?.ok_or("the events ended")?.records() {
                let position =
                    unseen.remove(record.value().unwrap_or_default()).ok_or("an event is wrong or repeated")?;
                latencies[position as usize] = started.elapsed() - interval * position;
            }
        }
        Ok(sending.await?.map(|()| latencies)?)
    }

    /// For each event, the time from when it was due to be sent until a result includes it.
    pub async fn latencies(&self, workload: Workload, interval: Duration) -> Outcome<Vec<Duration>> {
        self.sql(RUNNING).await?;
        let (events, mut positions): (Vec<_>, HashMap<_, Vec<_>>) = (workload.all().collect(), HashMap::new());
        (0u32..)
            .zip(&events)
            .for_each(|(position, event)| positions.entry(event.user.clone()).or_default().push(position));
        let mut consumer = self.follow_results().await?;
        let (started, sending) = self.send_steadily(events, interval).await?;
        let (mut latencies, mut rows) = (vec![Duration::ZERO; workload.events as usize], HashMap::<_, Row>::new());
        let mut seen = 0;
        while seen < workload.events {
            for record in consumer.next().await?.ok_or("the results ended")?.records() {
                let (now, row) =
                    (started.elapsed(), serde_json::from_slice::<Row>(record.value().unwrap_or_default())?);
                let counts = rows.get(&row.user).map_or(0, |before| before.n as usize)..row.n as usize;
                for position in positions.get(&row.user).and_then(|own| own.get(counts)).ok_or("a count is wrong")? {
                    latencies[*position as usize] = now - interval * *position;
                    seen += 1;
                }
                rows.insert(row.user.clone(), row);
            }
        }
        sending.await??;
        workload.check("Logmill", rows.into_values().collect(), false).map(|()| latencies)
    }
}

//! How the peers and the driver are set up, for throughput and for latency. Logmill has its defaults for both.

use crate::session::Job;

#[derive(Clone, Copy)]
pub enum Tuning {
    Throughput,
    /// Tuned for latency, with this many milliseconds between commits or checkpoints.
    Latency(u32),
}

/// The intervals among which each peer's best is found, in milliseconds. Flink allows none below 10.
pub const STREAMS_INTERVALS: [u32; 4] = [100, 10, 3, 0];
pub const FLINK_INTERVALS: [u32; 4] = [100, 50, 25, 10];

/// How long the driver's producer waits for a batch to fill, in milliseconds.
pub const LINGER_AT_LOW_RATE: u32 = 0;
pub const LINGER_AT_HIGH_RATE: u32 = 5;

/// Kafka's defaults take 9 s to notice a dead broker, and 45 s a dead processor. These take 2 s. With 1 s,
/// Kafka Streams stalled here before anything was killed.
pub const KAFKA_FOR_RECOVERY: &str = "broker.session.timeout.ms=2000 broker.heartbeat.interval.ms=200 \
    controller.quorum.fetch.timeout.ms=1000 controller.quorum.election.timeout.ms=500 \
    group.min.session.timeout.ms=2000 transaction.abort.timed.out.transaction.cleanup.interval.ms=100";
pub const STREAMS_FOR_RECOVERY: &str =
    "num.standby.replicas=1 session.timeout.ms=2000 heartbeat.interval.ms=100 transaction.timeout.ms=2000";
pub const FLINK_FOR_RECOVERY: &str =
    "restart-strategy.type=fixed-delay restart-strategy.fixed-delay.attempts=1 restart-strategy.fixed-delay.delay=0ms";

pub const FLINK_CHECKPOINTS_EACH_SECOND: &str = "execution.checkpointing.interval=1s";

/// Flink's fastest settings for rescaling, when used with a native savepoint.
pub const FLINK_FOR_RESCALING: &str = "state.backend.type=rocksdb execution.checkpointing.incremental=true \
    taskmanager.memory.managed.size=1g state.backend.rocksdb.use-bloom-filter=true \
    state.backend.rocksdb.use-ingest-db-restore-mode=true state.backend.rocksdb.rescaling.use-delete-files-in-range=true";

const CLIENTS: &str = "producer.send.buffer.bytes=-1 consumer.receive.buffer.bytes=-1 producer.retry.backoff.ms=1";
const LARGE_BATCHES: &str = "producer.batch.size=524288 producer.linger.ms=100 consumer.max.poll.records=10000 \
    consumer.max.partition.fetch.bytes=4194304";

const FLINK_PROCESS: &str = "pipeline.object-reuse=true restart-strategy.type=none rest.bind-address=127.0.0.1 \
    jobmanager.bind-host=127.0.0.1 taskmanager.bind-host=127.0.0.1";

/// Returns Kafka Streams' settings. State is in memory, which is the faster store.
pub fn streams(tuning: Tuning, job: Job) -> String {
    let own = match tuning {
        Tuning::Throughput => {
            let emit = if job == Job::Window { "emit=updates" } else { "" };
            format!(
                "{LARGE_BATCHES} statestore.cache.max.bytes=67108864 num.stream.threads=2 commit.interval.ms=100 {emit}"
            )
        }
        Tuning::Latency(interval) => format!(
            "statestore.cache.max.bytes=0 producer.linger.ms=0 poll.ms=1 commit.interval.ms={interval} emit=closed"
        ),
    };
    format!(
        "{CLIENTS} dsl.store.suppliers.class=org.apache.kafka.streams.state.BuiltInDslStoreSuppliers$InMemoryDslStoreSuppliers {own}"
    )
}

/// Returns Flink's settings. State is on the heap, which is the faster backend.
pub fn flink(tuning: Tuning) -> String {
    let own = match tuning {
        Tuning::Throughput => format!("{LARGE_BATCHES} parallelism.default=2 execution.checkpointing.interval=250ms"),
        Tuning::Latency(interval) => format!(
            "producer.linger.ms=0 parallelism.default=1 execution.checkpointing.interval={interval}ms \
            pipeline.auto-watermark-interval=5ms"
        ),
    };
    format!("{CLIENTS} producer.transaction.timeout.ms=60000 pipeline.generic-types=false {FLINK_PROCESS} {own}")
}

/// Makes Flink's upsert sink buffer changes and write each key once per flush, as Logmill does once per step.
pub const FLINK_UPSERTS: &str = "'sink.buffer-flush.max-rows' = '50000', 'sink.buffer-flush.interval' = '2s'";

/// Returns the Kafka client settings as Flink table options.
pub fn flink_clients() -> String {
    let settings = CLIENTS
        .split_whitespace()
        .chain(LARGE_BATCHES.split_whitespace())
        .chain(["producer.transaction.timeout.ms=900000"]);
    let options = settings.filter_map(|setting| setting.split_once('.')?.1.split_once('='));
    options.map(|(name, value)| format!("'properties.{name}' = '{value}'")).collect::<Vec<_>>().join(", ")
}

/// Returns Flink SQL's settings. Mini-batches, the split of distinct aggregates and checkpoints are as in Flink's own
/// Nexmark runs. State is on the heap, which is the faster backend, unless `rocksdb_mebibytes` gives RocksDB memory.
pub fn flink_sql(rocksdb_mebibytes: Option<u64>) -> String {
    let state = rocksdb_mebibytes.map(|size| {
        format!("state.backend.type=rocksdb execution.checkpointing.incremental=true taskmanager.memory.managed.size={size}m \
                 state.backend.rocksdb.use-bloom-filter=true")
    });
    format!(
        "parallelism.default=2 execution.checkpointing.interval=180s table.exec.mini-batch.enabled=true \
        table.exec.mini-batch.allow-latency=2s table.exec.mini-batch.size=50000 table.local-time-zone=UTC \
        table.optimizer.distinct-agg.split.enabled=true table.exec.sink.upsert-materialize=NONE {FLINK_PROCESS} {}",
        state.unwrap_or_default()
    )
}

/// Returns PostgreSQL's settings for look-ups in a table of three numbers, whose rows and index fit in its buffers.
pub fn postgres(rows: u64) -> String {
    const BYTES_PER_ROW: u64 = 128;
    let mebibytes = 128 + ((rows * BYTES_PER_ROW) >> 20);
    format!(
        "shared_buffers={mebibytes}MB maintenance_work_mem=512MB checkpoint_timeout=1h \
        random_page_cost=1.1 jit=off"
    )
}

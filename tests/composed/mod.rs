//! Random queries, composed from all of the operators, over random inserts, updates and deletes with power cuts,
//! and are rescaled, replaced, swapped, saved, restored and verified on the way.
//! Each must give the batch engine's answer. A case is a seed, and `LOGMILL_SEEDS=100..200` runs others.

mod operations;
mod queries;

use logmill_types::partitioner::partition_for;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::operations::Operator;
use self::queries::{Composer, Query};
use crate::support::{Setup, Simulated, assert_same_rows, batch, json, seeds};

const START: i64 = 1_700_000_000_000;

/// A watermark's delay and a view's grace add up to this. Only a record from before `START` is further out of order.
const DISORDER: i64 = 4000;
const GRACE: (i64, &str) = (3000, "WITH (grace = '3s')");

const STREAMS: [&str; 2] = ["one", "two"];
const KEYED: [&str; 2] = ["latest", "versions"];

async fn create_tables(node: &Simulated, random: &mut Random, delay: i64) {
    let watermark = format!("WATERMARK FOR at AS at - INTERVAL '{delay}' MILLISECOND");
    let key = "PRIMARY KEY (k) NOT ENFORCED";
    let rules = [watermark.clone(), watermark.clone(), key.to_owned(), format!("{key}, {watermark}")];
    for (name, rules) in STREAMS.iter().chain(&KEYED).zip(rules) {
        let options = format!("partitions = {}", random.random_range(1..=3));
        node.sql(&format!("CREATE TABLE {name} (k STRING, n BIGINT, at TIMESTAMP(3), {rules}) WITH ({options})"))
            .await
            .unwrap();
    }
    node.sql("CREATE TABLE history (k STRING, n BIGINT, at TIMESTAMP(3), turn INT) WITH (topic = 'versions')")
        .await
        .unwrap();
}

/// Long keys fill pages and steps, so that work has to stop and go on.
async fn produce(node: &Simulated, random: &mut Random, turn: &mut i64, (key_length, has_late): (usize, bool)) {
    let table = *[STREAMS, STREAMS, KEYED].choose(random).unwrap().choose(random).unwrap();
    let partitions = node.context().cluster().catalog().topic(table).unwrap().partition_count();
    let (is_keyed, mut records) = (KEYED.contains(&table), Vec::new());
    for _ in 0..random.random_range(1..8) {
        *turn += 1;
        let time = START + *turn * 250 - random.random_range(0..DISORDER - 1000);
        // Often on a whole second, so that rows tie, and land on the edges of windows.
        let at = if random.random() { time - time % 1000 } else { time };
        let is_late = has_late && !is_keyed && !records.is_empty() && random.random_bool(0.1);
        let at = if is_late { START - 30_000 - at % 5000 } else { at };
        let k = (is_keyed || random.random_bool(0.9)).then(|| random.random_range(0..5).to_string().repeat(key_length));
        let n = random.random_bool(0.9).then(|| random.random_range(-2..6));
        let value = (!is_keyed || random.random_bool(0.8))
            .then(|| serde_json::json!({ "k": k, "n": n, "at": at, "turn": *turn, "table": table }).to_string());
        records.push((k.filter(|_| is_keyed), value));
    }
    let anywhere = random.random_range(0..partitions);
    let home = |key: &Option<String>| key.as_ref().map_or(anywhere, |key| partition_for(key.as_bytes(), partitions));
    for run in records.chunk_by(|a, b| home(&a.0) == home(&b.0)) {
        let records = run.iter().map(|(key, value)| (key.as_deref(), value.as_deref()));
        node.append(table, home(&run[0].0), batch(records, None)).await.unwrap();
    }
}

async fn create(node: &Simulated, name: &str, query: &Query, case: &str) {
    let inner = query.views.iter().map(|(name, text)| (name.as_str(), "", text));
    for (name, options, text) in inner.chain([(name, query.options, &query.streaming)]) {
        let created = node.sql(&format!("CREATE MATERIALIZED VIEW IF NOT EXISTS {name} {options} AS {text}")).await;
        created.unwrap_or_else(|error| panic!("{error}: {case}"));
    }
}

/// The batch query, without the records that the view has found late. Those must be the very old ones.
async fn batch_query(node: &Simulated, name: &str, query: &Query, case: &str) -> String {
    let late = node.consume(&format!("{name}.late")).await.unwrap();
    let late: Vec<_> = late.into_iter().filter_map(|record| record.value).map(|value| json(&value)).collect();
    assert!(late.iter().all(|record| query.waits && record["at"].as_i64() < Some(START - 20_000)), "{late:?}: {case}");
    let timely = |table| format!("{table} AS (SELECT * FROM {table} WHERE at > to_timestamp({}))", START / 1000 - 20);
    let tables = STREAMS.into_iter().filter(|table| late.iter().any(|record| record["table"] == *table));
    let tables: Vec<_> = tables.map(timely).collect();
    if tables.is_empty() { query.batch.clone() } else { format!("WITH {} {}", tables.join(", "), query.batch) }
}

/// Returns how many rows there are.
async fn compare(node: &Simulated, name: &str, query: &Query, case: &str) -> usize {
    let batch = batch_query(node, name, query, case).await;
    let expected = node.sql(&batch).await.unwrap_or_else(|error| panic!("{error}: {case}"));
    let (rows, counts) = (expected.len(), node.job(name).await.unwrap().records.unwrap());
    assert_eq!((counts.rejected, counts.errors), (0, 0), "{case}");
    assert_same_rows(node.sql(&format!("SELECT * FROM {name}")).await.unwrap(), expected, case);
    rows
}

/// Returns how many of its queries have rows.
async fn run_case(seed: u64) -> usize {
    let random = &mut Random::seed_from_u64(seed);
    let mut setup = Setup::roomy();
    setup.cluster.shards = Some(random.random_range(1..=3));
    setup.limits.state_cache_bytes = *[0, 200_000, 8 << 20].choose(random).unwrap();
    setup.limits.queue_bytes = *[500, 64 << 10].choose(random).unwrap();
    let key_length = *[1, 1, 200, 3000].choose(random).unwrap();
    let mut composer = Composer::new(random);
    let mut queries: Vec<_> = (0..3).map(|at| (format!("v{at}"), composer.compose())).collect();
    // Each job has late records of its own, and the batch query can leave out only one set.
    let has_late = queries.iter().all(|(_, query)| !query.waits || query.views.is_empty());
    let (grace, options) = if has_late && random.random() { GRACE } else { (0, "") };
    queries.iter_mut().filter(|(_, query)| query.waits).for_each(|(_, query)| query.options = options);
    let case = |query: &Query| format!("seed {seed}: {} {} {:?}", query.options, query.streaming, query.views);

    let (mut node, mut turn) = (Simulated::start(setup).await, 0);
    create_tables(&node, random, DISORDER - grace).await;
    let mut operator = Operator::new(seed);
    for _ in 0..56 {
        let (name, query) = queries.choose(random).unwrap();
        Box::pin(operator.now_and_then(&node, name, query))
            .await
            .unwrap_or_else(|error| panic!("{error}: {}", case(query)));
        match random.random_range(0..20) {
            0 => node = node.restart_after_power_cut(random.random()).await,
            1..=3 => create(&node, name, query, &case(query)).await,
            4 if !query.waits && node.job(name).await.is_ok() => {
                node.wait(name).await.unwrap_or_else(|error| panic!("{error}: {}", case(query)));
                compare(&node, name, query, &case(query)).await;
            }
            _ => produce(&node, random, &mut turn, (key_length, has_late)).await,
        }
    }
    let mut with_rows = 0;
    for (name, query) in &queries {
        create(&node, name, query, &case(query)).await;
        if random.random_bool(0.3) {
            node = node.restart_after_power_cut(random.random()).await;
        }
        node.finish(name).await.unwrap_or_else(|error| panic!("{error}: {}", case(query)));
        with_rows += usize::from(compare(&node, name, query, &case(query)).await > 0);
    }
    node.close().await.unwrap();
    with_rows
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn random_queries_over_random_changes_give_the_batch_answer() {
    let (seeds, mut with_rows) = (seeds(0..24), 0);
    for seed in seeds.clone() {
        with_rows += run_case(seed).await;
    }
    assert!(with_rows >= seeds.count(), "most queries should have rows, and {with_rows} had");
}

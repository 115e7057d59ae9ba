//! The promise: a view equals the same query run in batch over its input, less the late and rejected records.
//!
//! Which records those are is worked out here, from the documented rules. The rest go to a second topic, which
//! DataFusion's own engine reads. A case is a seed, and `LOGMILL_SEEDS=100..200` runs others.

use logmill_catalog::Change;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::{Setup, Simulated, assert_same_rows, seeds, sorted};

const START: i64 = 1_700_000_000_000;

const CALLS: [&str; 14] = [
    "count(*)",
    "count(n)",
    "sum(n)",
    "avg(n)",
    "min(n)",
    "max(tag)",
    "count(DISTINCT tag)",
    "sum(DISTINCT n)",
    "count(*) FILTER (WHERE n > 0)",
    "sum(x)",
    "var_samp(x)",
    "stddev_pop(n)",
    "avg(price)",
    "max(at)",
];

#[derive(Debug)]
struct View {
    options: String,
    /// Reads `{table}`.
    query: String,
    /// Its size, its slide and its grace, in seconds.
    window: Option<(i64, i64, i64)>,
}

fn random_view(random: &mut Xoshiro256PlusPlus) -> View {
    let filter = *["true", "n IS NULL OR n % 3 <> 0", "tag LIKE 'a%'"].choose(random).unwrap();
    let mut keys = [&[][..], &["k"], &["k", "tag"], &["n % 2"]].choose(random).unwrap().to_vec();
    let (mut from, mut options, mut window) = ("{table}".to_owned(), "on_error = 'reject'".to_owned(), None);
    if random.random_bool(0.8) {
        let (size, slide) = *[(10, 10), (60, 60), (30, 10), (25, 10)].choose(random).unwrap();
        let (grace, emit) = (*[0, 7, 40].choose(random).unwrap(), ["close", "update", "final"].choose(random).unwrap());
        from = match size == slide {
            true => format!("TUMBLE({{table}}, at, INTERVAL '{size}' SECOND)"),
            false => format!("HOP({{table}}, at, INTERVAL '{slide}' SECOND, INTERVAL '{size}' SECOND)"),
        };
        (options, window) = (format!("grace = '{grace}s', emit = '{emit}'"), Some((size, slide, grace)));
        keys.push("window_start");
    }
    if random.random_bool(0.1) {
        let query = format!("SELECT id, n * 2 AS twice, upper(tag) AS tag FROM {from} WHERE {filter}");
        return View { options: options.replace("'final'", "'close'"), query, window };
    }
    let bound = window.filter(|_| random.random_bool(0.2)).map(|_| "max(window_end)");
    let calls = CALLS.sample(random, 4).copied().chain(bound);
    let columns: Vec<_> =
        keys.iter().copied().chain(calls).zip(0..).map(|(value, at)| format!("{value} AS c{at}")).collect();
    let grouping = if keys.is_empty() { String::new() } else { format!("GROUP BY {}", keys.join(", ")) };
    let having = ["", "HAVING count(*) > 1", "HAVING count(*) % 2 = 1"].choose(random).unwrap();
    View {
        options,
        query: format!("SELECT {} FROM {from} WHERE {filter} {grouping} {having}", columns.join(", ")),
        window,
    }
}

struct Event {
    /// `None` if the record must be rejected.
    time: Option<i64>,
    text: String,
}

fn random_event(random: &mut Xoshiro256PlusPlus, id: usize) -> Event {
    let time = START + id as i64 * 700 - *[0, 0, 0, 4000, 20_000, 90_000].choose(random).unwrap();
    // Whole seconds often, so that records land exactly on the edges of windows and watermarks.
    let time = if random.random() { time - time % 5000 } else { time };
    let tag = ["a", "ab", "b", "", "é"].choose(random);
    let mut record = json!({
        "id": id,
        "at": time,
        "k": format!("k{}", random.random_range(0..6)),
        "tag": tag,
        "n": random.random_range(-5..10),
        "x": 1e6 + random.random_range(0..4000) as f64 / 8.0,
        "price": format!("{}.{:02}", random.random_range(-9..99), random.random_range(0..100)),
    });
    for field in ["k", "tag", "n", "x", "price"].into_iter().filter(|_| random.random_bool(0.1)) {
        record[field] = Value::Null;
    }
    let is_bad = random.random_bool(0.05);
    if is_bad {
        record["at"] = [json!(null), json!("soon"), json!("2099-01-01T00:00:00Z")].choose(random).unwrap().clone();
    }
    Event { time: Some(time).filter(|_| !is_bad), text: record.to_string() }
}

/// Splits one partition into the records that count, the late ones and the rejected ones.
fn judge(partition: &[Event], delay: i64, view: &View) -> [Vec<String>; 3] {
    let (mut greatest, mut fates) = (None, [vec![], vec![], vec![]]);
    for event in partition {
        let is_late = |time: i64| {
            let Some(((size, slide, grace), greatest)) = view.window.zip(greatest) else { return false };
            let second = time / 1000;
            let earliest_start = (second - size + 1..).find(|start| start % slide == 0).unwrap();
            (earliest_start + size + grace) * 1000 <= greatest - delay * 1000
        };
        fates[event.time.map_or(2, |time| usize::from(is_late(time)))].push(event.text.clone());
        greatest = greatest.max(event.time);
    }
    fates
}

/// Returns how many rows were compared, and how many records were late.
async fn run_case(seed: u64) -> (usize, usize) {
    let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut setup = Setup::default();
    setup.cluster.shards = Some(random.random_range(1..=3));
    setup.limits.state_cache_bytes = *[0, 20_000, 1 << 20].choose(random).unwrap();
    setup.limits.queue_bytes = *[500, 64 << 10].choose(random).unwrap();
    let (partitions, delay) = (random.random_range(1..=5), *[0, 5].choose(random).unwrap());
    let views: Vec<_> = (0..3).map(|_| random_view(random)).collect();
    let create_table = |name: &str, partitions: usize| {
        format!(
            "CREATE TABLE {name} (id INT, k STRING, tag STRING, n INT, x DOUBLE, price DECIMAL(9,2), at TIMESTAMP, \
             WATERMARK FOR at AS at - INTERVAL '{delay}' SECOND) WITH (partitions = {partitions})"
        )
    };
    let create_view = |at: usize| {
        let (options, query) = (&views[at].options, views[at].query.replace("{table}", "events"));
        format!("CREATE MATERIALIZED VIEW IF NOT EXISTS v{at} WITH ({options}) AS {query}")
    };

    let mut node = Simulated::start(setup).await;
    node.sql(&create_table("events", partitions)).await.unwrap();
    let (mut log, mut next_id): (Vec<Vec<Event>>, _) = ((0..partitions).map(|_| Vec::new()).collect(), 0);
    let largest_batch = *[2, 12, 60].choose(random).unwrap();
    for _ in 0..80 {
        let view = random.random_range(0..views.len());
        match random.random_range(0..20) {
            0 | 1 => node = node.restart_after_power_cut(random.random()).await,
            2..=5 => _ = node.sql(&create_view(view)).await.unwrap(),
            6 if node.job(&format!("v{view}")).await.is_ok() => {
                node.change(Change::PauseJob { name: format!("v{view}") }).await.unwrap();
                node.change(Change::ResumeJob { name: format!("v{view}"), skip: false }).await.unwrap();
            }
            _ => {
                let (partition, size) = (random.random_range(0..partitions), random.random_range(1..largest_batch));
                let events: Vec<_> = (next_id..next_id + size).map(|id| random_event(random, id)).collect();
                let texts: Vec<_> = events.iter().map(|event| event.text.clone()).collect();
                node.produce("events", partition as u32, &texts).await.unwrap();
                log[partition].extend(events);
                next_id += size;
            }
        }
    }

    let mut compared = (0, 0);
    for (at, view) in views.iter().enumerate() {
        let case = format!("seed {seed}, {view:?}");
        node.sql(&create_view(at)).await.unwrap();
        node.finish(&format!("v{at}")).await.unwrap();
        let fates: Vec<_> = log.iter().map(|partition| judge(partition, delay, view)).collect();
        let [counted, late, rejected] =
            [0, 1, 2].map(|fate| sorted(fates.iter().flat_map(|fates| fates[fate].clone())));
        for (topic, expected) in [("late", &late), ("rejected", &rejected)] {
            let records = node.consume(&format!("v{at}.{topic}")).await.unwrap();
            assert_eq!(&sorted(records.into_iter().filter_map(|record| record.value)), expected, "{topic}: {case}");
        }
        let job = node.job(&format!("v{at}")).await.unwrap();
        let (counts, written) = (job.records.unwrap(), node.consume(&format!("v{at}")).await.unwrap().len());
        let expected = [next_id, counted.len(), written].map(|count| count as u64);
        assert_eq!([counts.read, counts.processed, counts.written], expected, "{case}");
        assert!(view.window.is_none() || job.state_bytes < 200, "state is left: {case}");

        node.sql(&create_table(&format!("counted{at}"), 1)).await.unwrap();
        node.produce(&format!("counted{at}"), 0, &counted).await.unwrap();
        let expected = node.sql(&view.query.replace("{table}", &format!("counted{at}"))).await.unwrap();
        if view.options.contains("final") {
            assert_eq!(written, expected.len(), "each row is written once: {case}");
        }
        compared = (compared.0 + expected.len(), compared.1 + late.len());
        assert_same_rows(node.sql(&format!("SELECT * FROM v{at}")).await.unwrap(), expected, &case);
    }
    node.close().await.unwrap();
    compared
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn random_inputs_batch_sizes_and_restarts_give_the_batch_answer() {
    let (mut rows, mut late) = (0, 0);
    for seed in seeds(0..40) {
        let (more_rows, more_late) = run_case(seed).await;
        (rows, late) = (rows + more_rows, late + more_late);
    }
    println!("compared {rows} rows, with {late} late records");
    assert!(rows > 0 && late > 0);
}

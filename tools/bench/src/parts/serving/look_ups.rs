//! Measures look-ups by key beside PostgreSQL: their latency at rest, and their rate during updates.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use tokio::time::MissedTickBehavior;

use super::accounts::Accounts;
use super::reader::Reader;
use super::store::Store;
use crate::report::{Figures, Measure, Table};
use crate::{Args, Outcome};

/// The events that are due are sent this often. One commit for each event could not keep the rate on a slow disk.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);

/// Returns the p50 and the p99 of consecutive look-ups, in microseconds.
async fn latencies(reader: Arc<Reader>, seconds: u64) -> Outcome<[f64; 2]> {
    let (deadline, mut times) = (Instant::now() + Duration::from_secs(seconds), Vec::new());
    while times.is_empty() || Instant::now() < deadline {
        times.push(reader.look_up_any().await?);
    }
    times.sort_unstable();
    Ok([50, 99].map(|percent: usize| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1e6))
}

async fn count_look_ups(reader: Arc<Reader>, is_over: Arc<AtomicBool>) -> Outcome<u64> {
    let mut count = 0;
    while !is_over.load(SeqCst) {
        reader.look_up_any().await?;
        count += 1;
    }
    Ok(count)
}

/// Sends events on a fixed schedule, and waits for their results. After a slow commit, the next batch is larger.
async fn update_steadily(store: &Store, rate: u64, events: u64) -> Outcome {
    let (started, mut sent, mut ticks) = (Instant::now(), 0, tokio::time::interval(BATCH_INTERVAL));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while sent < events {
        ticks.tick().await;
        let due = events.min((started.elapsed().as_secs_f64() * rate as f64) as u64);
        store.update(due - sent).await?;
        sent = due;
    }
    store.catch_up().await
}

/// Returns the look-ups and the updates, in thousands a second. The look-ups go on until every update is in the rows.
async fn rates(store: &Store, rate: u64, seconds: u64) -> Outcome<[f64; 2]> {
    let (first, events) = (store.progress.sent.load(SeqCst), rate * seconds);
    let (is_over, started, mut look_ups) = (Arc::new(AtomicBool::new(false)), Instant::now(), 0);
    let readers: Vec<_> =
        store.readers.iter().map(|reader| tokio::spawn(count_look_ups(reader.clone(), is_over.clone()))).collect();
    let updated = update_steadily(store, rate, events).await;
    is_over.store(true, SeqCst);
    updated?;
    for reader in readers {
        look_ups += reader.await??;
    }
    let took = started.elapsed().as_secs_f64();
    // A random key is seldom one that has changed, so check all of those too.
    for event in first..first + events {
        store.readers[0].look_up(event).await?;
    }
    Ok([look_ups, events].map(|count: u64| count as f64 / took / 1e3))
}

/// Records two measures of each store. The stores take turns, so that a drift in the machine's speed affects all.
async fn take_turns(
    (args, figures): (&Args, &mut Figures),
    stores: &[Store],
    (table, measures): (Table, [Measure; 2]),
    run: impl AsyncFn(&Store) -> Outcome<[f64; 2]>,
) -> Outcome {
    let mut runs: Vec<Vec<[f64; 2]>> = vec![Vec::new(); stores.len()];
    for _ in 0..=args.repeats {
        for (store, runs) in stores.iter().zip(&mut runs) {
            // Flush the dirty pages of earlier runs, so that they are not written during this one.
            rustix::fs::sync();
            runs.push(run(store).await?);
        }
    }
    figures.forget(table);
    for (store, runs) in stores.iter().zip(&runs) {
        let case = super::case(store.progress.accounts.keys);
        for (at, measure) in measures.into_iter().enumerate() {
            // The first turn warms the caches.
            figures.record((table, &case, store.system), measure, runs.iter().skip(1).map(|run| run[at]))?;
        }
    }
    Ok(())
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    let mut stores = Vec::new();
    for keys in args.state_keys.iter().copied().collect::<BTreeSet<_>>() {
        stores.push(Store::logmill(Accounts { keys }).await?);
        if !args.no_peer {
            stores.push(Store::postgres(Accounts { keys }).await?);
        }
    }
    // A task can share a thread with its connection. The main thread would add two wake-ups to each look-up.
    let at_rest = async |store: &Store| -> Outcome<[f64; 2]> {
        tokio::spawn(latencies(store.readers[0].clone(), args.seconds)).await?
    };
    let measures = [Measure::P50Micros, Measure::P99Micros];
    take_turns((args, &mut *figures), &stores, (Table::LookUps, measures), at_rest).await?;

    let during_updates = async |store: &Store| rates(store, args.rate, args.seconds).await;
    let measures = [Measure::LookUpRate, Measure::Rate];
    take_turns((args, figures), &stores, (Table::BusyLookUps, measures), during_updates).await
}

//! Compares the store with a map, while other threads read it and take checkpoints.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, sync_channel};

use bytes::Bytes;
use logmill_log::disk::{Disk, OsDisk, SimulatedDisk};
use logmill_shard::store::{Direction, MemoryStores, RocksStores, StateStore, StateStores, Write};
use parking_lot::RwLock;

use crate::script::{Map, Random, Script};

type Entries = Vec<(Bytes, Bytes)>;

/// The state before the first write and after each one. A state is added before its write begins.
#[derive(Default)]
struct History {
    states: RwLock<Vec<Arc<Map>>>,
    written: AtomicUsize,
}

impl History {
    /// Checks that `read` sees exactly one of the states that the store had meanwhile.
    fn check(&self, what: &str, read: impl FnOnce() -> Entries, expected: impl Fn(&Map) -> Entries) {
        let (first, found) = (self.written.load(SeqCst), read());
        let states = self.states.read()[first..].to_vec();
        assert!(states.iter().any(|state| expected(state) == found), "{what} is wrong after write {first}");
    }

    fn check_all(&self, what: &str, read: impl FnOnce() -> Entries) {
        self.check(what, read, |state| state.clone().into_iter().collect());
    }

    fn check_reads(&self, store: &dyn StateStore, random: &mut Random) {
        for _ in 0..4 {
            let key = Bytes::from(random.key());
            let entry = |value: Option<Bytes>| value.map(|value| (key.clone(), value)).into_iter().collect();
            let what = format!("the value of {key:?}");
            self.check(&what, || entry(store.get(&key).unwrap()), |state| entry(state.get(&key).cloned()));
        }

        let (mut ends, limit) = ([random.key(), random.key()], [1, 3, 40, usize::MAX][random.below(4)]);
        ends.sort();
        let [from, to] = ends.map(Bytes::from);
        let what = format!("the range from {from:?} to {to:?}, limited to {limit},");
        let owned = |(key, value): (&Bytes, &Bytes)| (key.clone(), value.clone());
        let range = from.clone()..to.clone();
        let ascending = |state: &Map| state.range(range.clone()).take(limit).map(owned).collect();
        self.check(&what, || store.scan(&from, &to, limit).unwrap(), ascending);
        let backwards = || {
            let mut found = Vec::new();
            let mut visit = |key: &[u8], value: &[u8]| {
                found.push((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)));
                found.len() < limit
            };
            store.visit(&from, &to, Direction::Descending, &mut visit).unwrap();
            found
        };
        let descending = |state: &Map| state.range(range.clone()).rev().take(limit).map(owned).collect();
        self.check(&format!("backwards, {what}"), backwards, descending);
    }
}

fn everything(store: &dyn StateStore) -> Entries {
    store.scan(&[], &[u8::MAX], usize::MAX).unwrap()
}

fn compare(stores: &dyn StateStores, disk: &dyn Disk, root: &Path, mut script: Script, writes: usize) {
    disk.create_dir(&root.join("live")).unwrap();
    let (store, history) = (stores.open(&root.join("live")).unwrap(), History::default());
    history.states.write().push(Arc::default());
    let read = |turns: Receiver<usize>| {
        turns.iter().for_each(|turn| history.check_reads(&*store, &mut Random::new(turn as u64)));
    };
    let take_checkpoints = |turns: Receiver<usize>| {
        for dir in turns.iter().map(|turn| root.join(format!("checkpoint-{turn}"))) {
            history.check_all("a checkpoint", || {
                store.checkpoint(&dir).unwrap();
                everything(&*stores.open_read_only(&dir).unwrap())
            });
        }
    };
    std::thread::scope(|scope| {
        let [(reads, read_turns), (checkpoints, checkpoint_turns)] = [sync_channel(1), sync_channel(1)];
        scope.spawn(|| read(read_turns));
        scope.spawn(|| take_checkpoints(checkpoint_turns));
        for turn in 0..writes {
            let (mut batch, reclaims) = (script.writes(), script.random.below(150) == 0);
            if reclaims {
                script.forget(b"k1", b"k2");
                batch.push(Write::DeleteRange("k1".into(), "k2".into()));
            }
            history.states.write().push(Arc::new(script.model.clone()));
            // A thread that is still busy misses its turn.
            let _ = reads.try_send(turn);
            if script.random.below(60) == 0 {
                let _ = checkpoints.try_send(turn);
            }
            store.write(batch).unwrap();
            history.written.fetch_add(1, SeqCst);
            if reclaims {
                store.reclaim(b"k1", b"k2").unwrap();
            }
            history.check_reads(&*store, &mut script.random);
        }
    });

    history.check_all("the whole store", || everything(&*store));
    store.checkpoint(&root.join("last")).unwrap();
    drop(store);
    history.check_all("the last checkpoint", || everything(&*stores.open(&root.join("last")).unwrap()));
}

#[test]
fn the_memory_store_reads_as_a_map_does() {
    for (seed, budget) in [(1, 0), (2, 8 << 10), (3, 32 << 10), (4, 64 << 10), (5, 1 << 30)] {
        let disk = SimulatedDisk::default();
        let script = Script { random: Random::new(seed), model: Map::new(), value_bytes: 20, large_value_bytes: 2000 };
        compare(&MemoryStores::new(Arc::new(disk.clone()), budget), &disk, Path::new("/"), script, 400);
    }
}

/// With the smaller budget most flushes go through the memtable, and with the larger ones most are ingested.
#[test]
fn rocksdb_reads_as_a_map_does() {
    for (seed, budget, large_value_bytes) in [(6, 120 << 10, 9000), (7, 400 << 10, 9000), (8, 2 << 20, 1 << 20)] {
        let root = tempfile::tempdir().unwrap();
        let script = Script { random: Random::new(seed), model: Map::new(), value_bytes: 2000, large_value_bytes };
        compare(&RocksStores::new(1 << 20, budget, 1), &OsDisk, root.path(), script, 250);
    }
}

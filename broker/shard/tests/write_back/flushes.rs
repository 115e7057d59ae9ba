//! What reaches the backend, when it does, and what the layers hold until then.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use bytes::Bytes;
use logmill_log::{StorageError, StorageResult};
use logmill_shard::store::{
    Backend, Direction, Flush, Flusher, RocksStores, StateStore, StateStores, Visitor, Write, WriteBack,
};
use logmill_types::changes::{Change, ChangeSet, ChangeSetBuilder, KeyRanges};
use parking_lot::Mutex;

const PATIENCE: Duration = Duration::from_secs(30);

type Flushed = Receiver<Vec<String>>;
type Answers = Sender<StorageResult<()>>;

/// A backend that stays empty. It reports the keys of each flush, and then waits to be told the result.
struct Spy {
    flushes: Sender<Vec<String>>,
    results: Mutex<Receiver<StorageResult<()>>>,
}

impl Backend for Spy {
    fn path(&self) -> &Path {
        Path::new("spy")
    }

    fn get(&self, _: &[u8]) -> StorageResult<Option<Bytes>> {
        Ok(None)
    }

    fn visit(&self, _: &[u8], _: &[u8], _: Direction, _: Visitor<'_>) -> StorageResult<()> {
        Ok(())
    }

    fn ingest(&self, flush: Flush<'_>) -> StorageResult<()> {
        let mut keys: Vec<_> = flush.deleted.iter().map(|(from, _)| format!("range {}", from.escape_ascii())).collect();
        (flush.entries)(&mut |key, value| {
            keys.push(format!("{} {}", if value.is_some() { "put" } else { "delete" }, key.escape_ascii()));
            Ok(())
        })?;
        self.flushes.send(keys).unwrap();
        // Once the test has dropped its sender, every flush succeeds at once.
        self.results.lock().recv().unwrap_or(Ok(()))
    }

    fn reclaim(&self, _: &[u8], _: &[u8]) -> StorageResult<()> {
        Ok(())
    }

    fn checkpoint(&self, _: &Path) -> StorageResult<()> {
        Ok(())
    }
}

fn spied(node: &Arc<WriteBack>) -> (Arc<dyn StateStore>, Flushed, Answers) {
    let ((flushes, flushed), (answers, results)) = (channel(), channel());
    (node.wrap(Arc::new(Spy { flushes, results: Mutex::new(results) })), flushed, answers)
}

fn put(key: &str, bytes: usize) -> Vec<Write> {
    vec![Write::Put(key.into(), vec![7; bytes].into())]
}

fn one_key(key: &str, value: &[u8]) -> ChangeSet {
    ChangeSet::of([(key.as_bytes(), Change::Put(value))])
}

fn one_range(from: &str, to: &str) -> ChangeSet {
    let mut ranges = KeyRanges::default();
    ranges.add(from.as_bytes(), to.as_bytes());
    ChangeSetBuilder::new(ranges, 0).finish()
}

#[test]
fn a_key_that_is_created_and_deleted_between_checkpoints_never_reaches_the_backend() {
    let (store, flushed, _) = spied(&WriteBack::new(1 << 20, Flusher::Writer));
    let message = Bytes::from(vec![1; 100]);
    store.write(["q1", "q2"].map(|key| Write::Create(key.into(), message.clone())).into()).unwrap();
    store.write(vec![Write::Changes("w".into(), vec![one_key("1a", b"closes"), one_key("2a", b"stays")])]).unwrap();
    assert_eq!(store.get(b"q1").unwrap().unwrap().as_ptr(), message.as_ptr());
    store.write(vec![Write::Delete("q1".into()), Write::Changes("w".into(), vec![one_range("1", "2")])]).unwrap();
    store.checkpoint(Path::new("first")).unwrap();
    assert_eq!(flushed.try_iter().collect::<Vec<_>>(), [["put q2", "put w2a"]]);

    store.write(vec![Write::Delete("q2".into())]).unwrap();
    store.checkpoint(Path::new("second")).unwrap();
    store.checkpoint(Path::new("unchanged")).unwrap();
    assert_eq!(flushed.try_iter().collect::<Vec<_>>(), [["delete q2"]]);
}

#[test]
fn the_largest_layer_is_flushed_while_writes_go_on_until_the_budget_is_exhausted() {
    let node = WriteBack::new(100_000, Flusher::Background);
    let ((small, small_flushed, _), (large, flushed, answers)) = (spied(&node), spied(&node));
    large.write(put("frozen", 60_000)).unwrap();
    small.write(put("small", 20_000)).unwrap();
    assert_eq!(flushed.recv_timeout(PATIENCE).unwrap(), ["put frozen"]);

    large.write(put("active", 10_000)).unwrap();
    assert_eq!(large.scan(b"a", b"z", 9).unwrap().len(), 2);
    assert!(node.bytes() > 90_000, "{}", node.bytes());
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| large.write(put("over", 20_000)).map(|()| node.bytes()));
        while large.get(b"over").unwrap().is_none() {
            std::thread::yield_now();
        }
        drop(answers);
        assert!(writer.join().unwrap().unwrap() < 60_000);
    });
    assert!(small_flushed.try_recv().is_err());
}

#[test]
fn a_failed_flush_fails_the_next_write_and_checkpoint_of_its_store_only() {
    let node = WriteBack::new(100_000, Flusher::Background);
    let ((healthy, healthy_flushed, _), (store, _flushed, answers)) = (spied(&node), spied(&node));
    answers.send(Err(StorageError::state(Path::new("spy"), "it is broken"))).unwrap();
    drop(answers);
    store.write(put("key", 200_000)).unwrap();

    for result in [store.write(put("later", 1)), store.checkpoint(Path::new("copy"))] {
        assert!(result.unwrap_err().to_string().contains("it is broken"));
    }
    assert_eq!(store.get(b"key").unwrap().unwrap().len(), 200_000);
    healthy.write(put("key", 1)).unwrap();
    assert!(healthy_flushed.try_recv().is_err());
}

#[test]
fn closing_a_store_waits_for_its_flush_and_releases_the_backend() {
    let node = WriteBack::new(100_000, Flusher::Background);
    let (store, flushed, answers) = spied(&node);
    store.write(put("frozen", 80_000)).unwrap();
    flushed.recv_timeout(PATIENCE).unwrap();
    store.write(put("discarded", 1)).unwrap();
    let closer = std::thread::spawn(move || {
        drop(store);
        (flushed.try_recv(), node.bytes(), Arc::strong_count(&node))
    });
    answers.send(Ok(())).unwrap();
    assert_eq!(closer.join().unwrap(), (Err(std::sync::mpsc::TryRecvError::Disconnected), 0, 1));
}

#[test]
fn runs_are_merged_and_a_range_delete_frees_those_that_it_covers() {
    let node = WriteBack::new(1 << 30, Flusher::Writer);
    let (store, flushed, _) = spied(&node);
    let sets = (0..20_000).map(|number| one_key(&(number % 5000).to_string(), b"value")).collect();
    store.write(vec![Write::Changes("j".into(), sets)]).unwrap();
    assert!(node.bytes() < 300_000, "{}", node.bytes());
    assert_eq!(store.scan(b"j", b"k", usize::MAX).unwrap().len(), 5000);
    store.write(vec![Write::Changes("j".into(), vec![one_range("0", ":")])]).unwrap();
    assert!(node.bytes() < 1000, "{}", node.bytes());

    store.write(vec![Write::Changes("j".into(), vec![one_key("large", &[0; 100_000])])]).unwrap();
    store.write(vec![Write::DeleteRange("j".into(), "k".into())]).unwrap();
    assert!(node.bytes() < 1000, "{}", node.bytes());
    assert!(flushed.try_recv().is_err());
}

#[test]
fn runs_that_are_too_large_to_merge_are_flushed_once_there_are_many() {
    let (store, flushed, _) = spied(&WriteBack::new(1 << 30, Flusher::Writer));
    let set = one_key("key", &vec![0; 1 << 20]);
    (0..200).for_each(|_| store.write(vec![Write::Changes("j".into(), vec![set.clone()])]).unwrap());
    assert_eq!(flushed.try_iter().collect::<Vec<_>>(), [["put jkey"]]);
}

#[test]
fn rocksdb_puts_a_value_that_an_append_makes_large_in_a_blob_file_and_leaves_no_draft() {
    let (stores, root) = (RocksStores::new(1 << 20, 16 << 20, 1), tempfile::tempdir().unwrap());
    let (store, half) = (stores.open(root.path()).unwrap(), vec![1; 600 << 10]);
    let count = |extension: &str| {
        let paths = std::fs::read_dir(root.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|it| it == extension)).count()
    };
    store.write(vec![Write::Changes("j".into(), vec![one_key("grows", &half), one_key("old", b"")])]).unwrap();
    store.checkpoint(&root.path().join("first")).unwrap();
    assert_eq!(["sst", "blob", "draft"].map(count), [1, 0, 0]);

    let append = ChangeSet::of([(&b"grows"[..], Change::Append { at: half.len(), bytes: &half })]);
    let sets = vec![append, one_range("h", "z"), one_key("large", &vec![2; 1 << 20]), one_key("small", b"")];
    store.write(vec![Write::Changes("j".into(), sets)]).unwrap();
    store.checkpoint(&root.path().join("second")).unwrap();
    assert_eq!([count("blob").min(1), count("draft")], [1, 0]);
    let sizes: Vec<_> = store.scan(b"j", b"k", 9).unwrap().into_iter().map(|(key, value)| (key, value.len())).collect();
    assert_eq!(sizes, [("jgrows".into(), 1200 << 10), ("jlarge".into(), 1 << 20), ("jsmall".into(), 0)]);
}

#[test]
fn rocksdb_frees_the_space_of_ingested_tables_once_their_job_is_deleted() {
    let (stores, root) = (RocksStores::new(1 << 20, 256 << 10, 1), tempfile::tempdir().unwrap());
    let (store, mut noise) = (stores.open(root.path()).unwrap(), blake3::Hasher::new().finalize_xof());
    let bytes = || -> u64 {
        let files = std::fs::read_dir(root.path()).unwrap().filter_map(|entry| entry.unwrap().metadata().ok());
        files.map(|file| file.len()).sum()
    };
    for number in 0..20 {
        let mut value = vec![0; 300 << 10];
        noise.fill(&mut value);
        store.write(put("applied", number)).unwrap();
        store.write(vec![Write::Changes("j".into(), vec![one_key(&number.to_string(), &value)])]).unwrap();
    }
    assert!(bytes() > 5 << 20, "{}", bytes());
    store.write(vec![Write::DeleteRange("j".into(), "k".into())]).unwrap();
    store.reclaim(b"j", b"k").unwrap();
    assert_eq!(store.scan(b"a", b"z", 9).unwrap(), [("applied".into(), vec![7; 19].into())]);
    drop(store);
    assert!(bytes() < 200 << 10, "{}", bytes());
}

#[test]
fn a_prompt_write_leaves_a_large_merge_and_the_wait_for_memory_to_its_caller() {
    let node = WriteBack::new(1 << 20, Flusher::Background);
    let (store, flushed, answers) = spied(&node);
    let write_run = |bytes| store.write_promptly(vec![Write::Changes("w".into(), vec![one_key("k", &vec![7; bytes])])]);
    assert!((0..64).all(|_| !write_run(100).unwrap()));
    assert!((0..8).any(|_| write_run(30_000).unwrap()));
    let unmerged = node.bytes();
    store.catch_up().unwrap();
    assert!(node.bytes() < unmerged / 4, "{} of {unmerged}", node.bytes());
    assert_eq!(store.get(b"wk").unwrap().unwrap().len(), 30_000);

    // The flush cannot end before it is answered, so a write that waited for it would never return.
    assert!(store.write_promptly(put("over", 2 << 20)).unwrap());
    assert_eq!(flushed.recv_timeout(PATIENCE).unwrap(), ["put over", "put wk"]);
    drop(answers);
    store.catch_up().unwrap();
    assert_eq!(node.bytes(), 0);
}

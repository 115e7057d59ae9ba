//! One contract for RocksDB and the store in memory.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use logmill_log::disk::{Disk, OsDisk, SimulatedDisk};
use logmill_shard::store::{MemoryStores, RocksStores, StateStore, StateStores, Write};

fn put(key: &str, value: &'static str) -> Write {
    Write::Put(key.into(), value.into())
}

fn keys(store: &dyn StateStore, from: &str, to: &str, limit: usize) -> String {
    let entries = store.scan(from.as_bytes(), to.as_bytes(), limit).unwrap();
    entries.iter().map(|(key, _)| str::from_utf8(key).unwrap()).collect()
}

fn contract(stores: &dyn StateStores, disk: &dyn Disk, root: &Path) {
    disk.create_dir(&root.join("live")).unwrap();
    let store = stores.open(&root.join("live")).unwrap();
    store.write(["e", "d", "c", "b", "a"].into_iter().map(|key| put(key, "old")).collect()).unwrap();
    assert_eq!([keys(&*store, "b", "e", 9), keys(&*store, "a", "z", 2), keys(&*store, "d", "b", 9)], ["bcd", "ab", ""]);

    store.write(vec![Write::DeleteRange("b".into(), "e".into()), put("c", ""), Write::Delete("a".into())]).unwrap();
    assert_eq!(keys(&*store, "a", "z", 9), "ce");
    assert_eq!((store.get(b"c").unwrap(), store.get(b"a").unwrap()), (Some("".into()), None));

    store.checkpoint(&root.join("copy")).unwrap();
    store.write(vec![put("f", "after the checkpoint")]).unwrap();
    let files = disk.list(&root.join("copy")).unwrap();
    assert_eq!(keys(&*stores.open_read_only(&root.join("copy")).unwrap(), "a", "z", 9), "ce");
    assert_eq!(disk.list(&root.join("copy")).unwrap(), files);
}

#[test]
fn rocksdb_keeps_the_contract() {
    contract(&RocksStores::new(1 << 20, 4 << 20, 1), &OsDisk, tempfile::tempdir().unwrap().path());
}

#[test]
fn the_memory_store_keeps_the_contract() {
    let disk = SimulatedDisk::default();
    contract(&MemoryStores::new(Arc::new(disk.clone()), 512), &disk, Path::new("/"));
}

#[test]
fn rocksdb_keeps_no_large_write_in_memory_and_frees_its_files_when_it_is_deleted() {
    let (stores, root) = (RocksStores::new(1 << 20, 4 << 20, 1), tempfile::tempdir().unwrap());
    let store = stores.open(root.path()).unwrap();
    let mut value = vec![0; 7 << 20];
    blake3::Hasher::new().finalize_xof().fill(&mut value);
    for key in ["a", "b1", "b2", "b3"] {
        store.write(vec![Write::Put(key.into(), value.clone().into())]).unwrap();
        store.write(vec![put(&format!("{key} small"), "")]).unwrap();
    }
    store.checkpoint(&root.path().join("copy")).unwrap();
    assert_eq!(stores.open_read_only(&root.path().join("copy")).unwrap().get(b"b2").unwrap().unwrap(), value);
    store.write(vec![Write::Put("b4".into(), value.clone().into())]).unwrap();
    // RocksDB's thread frees the buffer just after it has reported the flush.
    let deadline = Instant::now() + Duration::from_secs(10);
    while stores.write_buffer_bytes() >= 4 << 20 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!(stores.write_buffer_bytes() < 4 << 20, "{}", stores.write_buffer_bytes());

    store.reclaim(b"b", b"c").unwrap();
    assert_eq!(store.get(b"a").unwrap().unwrap(), value);
    drop(store);
    let files = std::fs::read_dir(root.path()).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len());
    let bytes: u64 = files.sum();
    assert!(bytes < 8 << 20, "{bytes}");
}

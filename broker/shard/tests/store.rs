//! One contract for RocksDB and the store in memory.

use std::path::Path;
use std::sync::Arc;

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
    contract(&MemoryStores(Arc::new(disk.clone())), &disk, Path::new("/"));
}

//! One contract for the real disk and the simulated one, and the faults that only the simulated one has.

use std::collections::BTreeSet;
use std::path::Path;

use logmill_log::StorageError;
use logmill_log::disk::{Disk, Fault, OsDisk, SimulatedDisk};
use logmill_log::framing::Format;

fn contract(disk: &dyn Disk, root: &Path) {
    let dir = root.join("a/b");
    disk.ensure_dir(&dir).unwrap();
    assert!(disk.open(&dir.join("missing")).err().unwrap().is_not_found());

    let file = disk.create(&dir.join("one")).unwrap();
    file.write_at(b"hello", 0).unwrap();
    file.write_at(b"!", 7).unwrap();
    file.sync().unwrap();
    assert_eq!(file.read_range(0..8).unwrap(), b"hello\0\0!");
    assert!(matches!(file.read_range(4..9), Err(StorageError::Damaged { .. })));
    file.truncate(4).unwrap();

    disk.hard_link(&dir.join("one"), &dir.join("link")).unwrap();
    disk.rename(&dir.join("one"), &dir.join("two")).unwrap();
    assert_eq!(disk.list(&dir).unwrap(), ["link", "two"]);
    disk.remove(&dir.join("two")).unwrap();
    assert_eq!(disk.map(&dir.join("link")).unwrap(), &b"hell"[..]);
    assert_eq!(disk.create(&dir.join("link")).unwrap().size().unwrap(), 0);
    assert!(disk.available_bytes(&dir).unwrap() > 0);

    uncached_io(disk, &dir.join("long"));

    let lock = disk.lock(&root.join("lock")).unwrap();
    assert!(lock.is_some() && disk.lock(&root.join("lock")).unwrap().is_none());
    drop(lock);
    assert!(disk.lock(&root.join("lock")).unwrap().is_some());

    disk.remove(&root.join("a")).unwrap();
    disk.remove(&root.join("a")).unwrap();
    assert!(disk.list(&dir).unwrap_err().is_not_found());
}

/// Writes that begin and end on and off block boundaries, each after a read that has cached the old bytes.
fn uncached_io(disk: &dyn Disk, path: &Path) {
    let (file, mut expected) = (disk.create(path).unwrap(), Vec::new());
    let writes = [(0, 17), (17, 200_000), (4096, 65_536), (200_017, 2_500_000), (8191, 131_073), (2_700_017, 3)];
    for (round, (position, length)) in writes.into_iter().enumerate() {
        let bytes: Vec<_> = (0..length).map(|at| (at % 251 + round) as u8).collect();
        let pieces: Vec<_> = bytes.chunks(7001).flat_map(|piece| [piece, &[]]).collect();
        file.write_uncached(&pieces, position as u64).unwrap();
        expected.resize(expected.len().max(position + length), 0);
        expected[position..position + length].copy_from_slice(&bytes);
        assert!(disk.read(path).unwrap() == expected, "{length} bytes at {position}");
        let read = file.read_uncached(position as u64 / 2..expected.len() as u64).unwrap();
        assert!(read == expected[position / 2..], "from {} to the end", position / 2);
    }
    assert!(matches!(file.read_uncached(1..expected.len() as u64 + 1), Err(StorageError::Damaged { .. })));
    disk.remove(path).unwrap();
}

#[test]
fn the_real_disk_keeps_the_contract() {
    contract(&OsDisk, tempfile::tempdir().unwrap().path());
}

#[test]
fn the_simulated_disk_keeps_the_contract() {
    contract(&SimulatedDisk::default(), Path::new("/"));
}

#[test]
fn a_power_cut_keeps_any_subset_of_unsynced_sectors_and_names() {
    let disk = SimulatedDisk::default();
    let file = disk.create(Path::new("/file")).unwrap();
    file.write_at(&[1; 1024], 0).unwrap();
    file.sync().unwrap();
    disk.sync_dir(Path::new("/")).unwrap();
    file.write_at(&[2; 1024], 0).unwrap();
    disk.create(Path::new("/new")).unwrap();

    let outcomes: BTreeSet<_> = (0..200)
        .map(|seed| {
            let after = disk.after_power_cut(seed);
            let bytes = after.read(Path::new("/file")).unwrap();
            (bytes[0], bytes[512], after.open(Path::new("/new")).is_ok())
        })
        .collect();
    assert_eq!(outcomes.len(), 8, "{outcomes:?}");
}

#[test]
fn a_sync_after_a_failed_one_succeeds_and_saves_nothing() {
    let disk = SimulatedDisk::default();
    let file = disk.create(Path::new("/file")).unwrap();
    disk.sync_dir(Path::new("/")).unwrap();
    file.write_at(b"lost", 0).unwrap();
    disk.plan(Fault::FailedSync { at_sync: 0 });
    assert!(file.sync().is_err());
    file.sync().unwrap();
    assert_eq!(disk.read(Path::new("/file")).unwrap(), b"lost");
    assert_eq!(disk.after_power_cut(0).read(Path::new("/file")).unwrap(), [0; 4]);
}

#[test]
fn a_file_of_a_later_format_is_refused_by_name() {
    let (disk, path) = (SimulatedDisk::default(), Path::new("/manifest"));
    Format::new(b"EXAMPLE\n", 2).publish(&disk, path, &7u32).unwrap();
    let error = Format::new(b"EXAMPLE\n", 1).load::<u32>(&disk, path).unwrap_err();
    assert_eq!(error.to_string(), "/manifest has format version 2, which this Logmill does not read");
}

#[test]
fn a_folder_that_is_made_again_keeps_what_was_synced_in_it() {
    let (disk, dir, file) = (SimulatedDisk::default(), Path::new("/again"), Path::new("/again/file"));
    for _ in 0..2 {
        disk.remove(dir).unwrap();
        disk.create_dir(dir).unwrap();
        disk.create(file).unwrap();
        disk.sync_dir(dir).unwrap();
        disk.sync_parent(dir).unwrap();
    }
    for seed in 0..50 {
        assert_eq!(disk.duplicate().after_power_cut(seed).list(dir).unwrap(), ["file"]);
    }
}

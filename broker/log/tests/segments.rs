//! A partition's segments: reading, look-up by time, recovery and damage.

use std::path::Path;
use std::sync::Arc;

use logmill_log::StorageResult;
use logmill_log::disk::{Disk, OsDisk, SimulatedDisk};
use logmill_log::segments::{Extent, PartitionLog, RecentBatches};
use logmill_proto::batch::{BatchBuilder, NewRecord, StoredBatch};
use logmill_proto::{PartitionId, TopicId};

fn open(disk: impl Disk + 'static, dir: &Path, extents: &[Extent], recent_bytes: usize) -> StorageResult<PartitionLog> {
    let id = PartitionId { topic: TopicId(1), index: 0 };
    PartitionLog::open(Arc::new(disk), dir, id, extents.to_vec(), Arc::new(RecentBatches::new(recent_bytes)))
}

/// Appends batches of two records. Record `n` has the value `n` and the timestamp `10 n`.
fn fill(log: &PartitionLog, batches: u64) -> Vec<Extent> {
    let mut extents: Vec<Extent> = Vec::new();
    for _ in 0..batches {
        let mut builder = BatchBuilder::default();
        for n in log.end_offset()..log.end_offset() + 2 {
            let value = n.to_string();
            builder.push(&NewRecord { timestamp: 10 * n as i64, value: Some(value.as_bytes()), ..Default::default() });
        }
        let extent = log.append(&builder.finish(None), 1, 99, 250).unwrap();
        extents.pop_if(|last| last.base_offset == extent.base_offset);
        extents.push(extent);
    }
    extents
}

fn read_all(log: &PartitionLog) -> StorageResult<Vec<StoredBatch>> {
    let mut all: Vec<StoredBatch> = Vec::new();
    loop {
        let more = log.read(all.last().map_or(0, |last| last.batch.end_offset()), 200)?;
        if more.is_empty() {
            return Ok(all);
        }
        all.extend(more);
    }
}

#[test]
fn a_read_starts_at_the_batch_that_holds_the_offset_in_memory_and_on_disk() {
    let dir = tempfile::tempdir().unwrap();
    let log = open(OsDisk, dir.path(), &[], 1000).unwrap();
    assert!(fill(&log, 10).len() > 2);
    for offset in 0..20 {
        let read = log.read(offset, 0).unwrap();
        assert_eq!(read.iter().map(|stored| stored.batch.base_offset()).collect::<Vec<_>>(), [offset / 2 * 2]);
        assert!(log.read_recent(offset, 0).is_none_or(|recent| recent == read));
        assert_eq!(log.offset_at(10 * offset as i64 - 5).unwrap(), offset);
    }
    assert!(log.read_recent(0, 0).is_none() && log.read_recent(19, 0).is_some());
    assert_eq!((log.read(20, 100).unwrap(), log.offset_at(191).unwrap()), (vec![], 20));
}

#[test]
fn opening_cuts_back_to_the_stored_extents_and_appends_go_on_from_there() {
    let disk = SimulatedDisk::default();
    let log = open(disk.clone(), Path::new("/"), &[], 0).unwrap();
    let checkpointed = fill(&log, 4);
    fill(&log, 4);
    let before = read_all(&log).unwrap();

    let log = open(disk, Path::new("/"), &checkpointed, 0).unwrap();
    assert_eq!(log.end_offset(), 8);
    fill(&log, 4);
    assert_eq!(read_all(&log).unwrap(), before);
}

#[test]
fn every_flipped_bit_is_an_error_that_names_the_file() {
    let disk = SimulatedDisk::default();
    let extents = fill(&open(disk.clone(), Path::new("/"), &[], 0).unwrap(), 5);
    for (path, size) in disk.files() {
        for bit in 0..size * 8 {
            let damaged = disk.duplicate();
            damaged.flip_bit(&path, bit);
            let error = open(damaged, Path::new("/"), &extents, 0).and_then(|log| read_all(&log)).unwrap_err();
            assert!(error.to_string().contains(path.to_str().unwrap()), "{path:?} bit {bit}: {error}");
        }
    }
}

#[test]
fn a_sealed_file_that_was_cut_short_is_an_error_and_not_a_bus_fault() {
    let dir = tempfile::tempdir().unwrap();
    let log = open(OsDisk, dir.path(), &[], 0).unwrap();
    fill(&log, 10);
    let sealed = dir.path().join("1-0-00000000000000000000.log");
    OsDisk.open(&sealed).unwrap().truncate(20).unwrap();
    assert!(log.read(0, 1000).unwrap_err().to_string().contains(sealed.to_str().unwrap()));
}

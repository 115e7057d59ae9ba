//! A partition's segments: reading, look-up by time, recovery and damage.

use std::path::Path;
use std::sync::Arc;

use logmill_log::StorageResult;
use logmill_log::disk::{Disk, Fault, OsDisk, SimulatedDisk};
use logmill_log::segments::{PartitionLog, RecentBatches, Segment};
use logmill_types::batch::{Batch, BatchBuilder, NewRecord, StoredBatch};
use logmill_types::{PartitionId, TopicId};

fn open(
    disk: impl Disk + 'static,
    dir: &Path,
    segments: &[Segment],
    recent_bytes: usize,
) -> StorageResult<PartitionLog> {
    let id = PartitionId { topic: TopicId(1), index: 0 };
    PartitionLog::open(Arc::new(disk), dir, id, 0, segments.to_vec(), Arc::new(RecentBatches::new(recent_bytes)))
}

/// Appends batches of two records. Record `n` has the value `n` and the timestamp `10 n`.
fn fill(log: &PartitionLog, batches: u64) -> Vec<Segment> {
    let mut segments: Vec<Segment> = Vec::new();
    for _ in 0..batches {
        let mut builder = BatchBuilder::default();
        for n in log.end_offset()..log.end_offset() + 2 {
            let value = n.to_string();
            builder.push(&NewRecord { timestamp: 10 * n as i64, value: Some(value.as_bytes()), ..Default::default() });
        }
        let segment = log.append(&builder.finish(None), 1, 99, 250).unwrap();
        segments.pop_if(|last| last.is(&segment));
        segments.push(segment);
    }
    segments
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
        assert_eq!(log.skip_earlier_than(10 * offset as i64 - 5).unwrap(), offset / 2 * 2);
    }
    assert!(log.read_recent(0, 0).is_none() && log.read_recent(19, 0).is_some());
    assert_eq!((log.read(20, 100).unwrap(), log.skip_earlier_than(191).unwrap()), (vec![], 20));
}

#[test]
fn opening_cuts_back_to_the_stored_segments_and_appends_go_on_from_there() {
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
    let segments = fill(&open(disk.clone(), Path::new("/"), &[], 0).unwrap(), 5);
    for (path, size) in disk.files() {
        for bit in 0..size * 8 {
            let damaged = disk.duplicate();
            damaged.flip_bit(&path, bit);
            let error = open(damaged, Path::new("/"), &segments, 0).and_then(|log| read_all(&log)).unwrap_err();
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

fn offsets(log: &PartitionLog) -> Vec<u64> {
    let batches = read_all(log).unwrap();
    batches.iter().flat_map(|stored| stored.batch.records()).map(|record| record.unwrap().offset).collect()
}

#[test]
fn a_rewrite_takes_effect_piece_by_piece_and_a_read_in_a_gap_gets_the_next_batch() {
    let log = open(SimulatedDisk::default(), Path::new("/"), &[], 1000).unwrap();
    let (original, all) = (fill(&log, 10), read_all(&log).unwrap());
    let gap = |offsets| StoredBatch { batch: Batch::gap(offsets, 1), stored_at: 99 };

    let (_, retired) = log.rewrite(0, &[all[1].clone(), all[4].clone()], 7, 1000).unwrap();
    assert_eq!((offsets(&log), retired), ([2, 3].into_iter().chain(8..20).collect(), original[..1].to_vec()));
    assert_eq!(log.read(5, 0).unwrap(), [all[4].clone()]);

    let (segment, retired) = log.rewrite(10, &[all[7].clone(), gap(18..20)], 8, 1000).unwrap();
    assert_eq!((offsets(&log), segment.rewrite, retired), (vec![2, 3, 8, 9, 14, 15], Some(7), original[1..].to_vec()));
    assert_eq!(log.read_recent(18, 0), None);
    assert_eq!((fill(&log, 1)[0].extent.base_offset, log.end_offset()), (20, 22));
}

#[test]
fn a_trim_retires_whole_segments_and_the_end_outlives_them_all() {
    let log = open(SimulatedDisk::default(), Path::new("/"), &[], 0).unwrap();
    let segments = fill(&log, 10);
    assert_eq!(log.trim(9), segments[..1]);
    assert_eq!((offsets(&log)[0], log.stored_since(99).unwrap(), log.stored_since(100).unwrap()), (8, 9, 20));
    assert_eq!(log.trim(20), segments[1..]);
    assert_eq!((log.size(), log.end_offset(), log.end_of_epoch(0).unwrap()), (0, 20, 20));
    fill(&log, 1);
    assert_eq!(offsets(&log), [20, 21]);
}

#[test]
fn a_sync_that_failed_in_an_append_fails_every_later_one() {
    let disk = SimulatedDisk::default();
    disk.create_dir(Path::new("/log")).unwrap();
    let log = open(disk.clone(), Path::new("/log"), &[], 0).unwrap();
    disk.plan(Fault::FailedSync { at_sync: 0 });
    let mut builder = BatchBuilder::default();
    builder.push(&NewRecord::default());
    let batch = builder.finish(None);
    // Each begins a segment, and so syncs earlier ones.
    let first = (0..10).find_map(|_| log.append(&batch, 1, 99, 1).err()).unwrap();
    for _ in 0..2 {
        assert_eq!(log.sync().unwrap_err().to_string(), first.to_string());
    }
}

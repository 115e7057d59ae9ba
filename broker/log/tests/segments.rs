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
        let segment = log.append(&builder.finish(None), 1, 99, 250);
        segments.pop_if(|last| last.is(&segment));
        segments.push(segment);
    }
    segments
}

/// Like `fill`, and then writes the files.
fn store(log: &PartitionLog, batches: u64) -> Vec<Segment> {
    let segments = fill(log, batches);
    log.write_tail().unwrap();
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
    let segments = store(&open(disk.clone(), Path::new("/"), &[], 0).unwrap(), 5);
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
    store(&log, 10);
    let sealed = dir.path().join("1-0-00000000000000000000.log");
    OsDisk.open(&sealed).unwrap().truncate(20).unwrap();
    assert!(log.read(0, 1000).unwrap_err().to_string().contains(sealed.to_str().unwrap()));
    // A segment is mapped only once a reader has been past it.
    log.read(19, 0).unwrap();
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

    let (_, retired) = log.rewrite(0, &[all[1].clone(), all[4].clone()], 7, 1000);
    assert_eq!((offsets(&log), retired), ([2, 3].into_iter().chain(8..20).collect(), original[..1].to_vec()));
    assert_eq!(log.read(5, 0).unwrap(), [all[4].clone()]);

    let (segment, retired) = log.rewrite(10, &[all[7].clone(), gap(18..20)], 8, 1000);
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
fn a_sync_that_failed_while_the_tail_was_written_fails_every_later_one() {
    let disk = SimulatedDisk::default();
    let log = open(disk.clone(), Path::new("/"), &[], 0).unwrap();
    disk.plan(Fault::FailedSync { at_sync: 0 });
    // Beginning the third segment syncs the first.
    assert!(fill(&log, 10).len() > 2);
    let first = log.write_tail().unwrap_err();
    for _ in 0..2 {
        assert_eq!(log.sync().unwrap_err().to_string(), first.to_string());
    }
}

#[test]
fn an_append_touches_no_file_and_a_reader_has_the_tail_written_only_if_it_needs_it() {
    let disk = SimulatedDisk::default();
    let log = open(disk.clone(), Path::new("/"), &[], 0).unwrap();
    fill(&log, 1);
    assert!(disk.files().is_empty() && log.unwritten_bytes() > 0);
    assert_eq!((offsets(&log), log.unwritten_bytes()), (vec![0, 1], 0));

    let written = disk.files();
    fill(&log, 1);
    assert_eq!((log.read(0, 1000).unwrap().len(), disk.files()), (1, written));
    assert_eq!(log.stored_since(100).unwrap(), 4);
    assert_eq!((log.read(0, 1000).unwrap().len(), log.unwritten_bytes()), (2, 0));
}

#[test]
fn a_closed_log_writes_nothing_and_does_not_take_its_unwritten_tail_for_damage() {
    let disk = SimulatedDisk::default();
    let log = open(disk.clone(), Path::new("/"), &[], 1000).unwrap();
    fill(&log, 3);
    log.close();
    assert!(log.write_tail().unwrap_err().is_closed() && log.read(0, 0).unwrap_err().is_closed());
    assert!(disk.files().is_empty());
}

/// Appends, writes, syncs and compacts in turn until a change fails. Returns the segments as of the last sync, with
/// their records' offsets.
fn checkpoints_until_failure(disk: &SimulatedDisk) -> (Vec<Segment>, Vec<u64>) {
    let (log, mut synced) = (open(disk.clone(), Path::new("/"), &[], 1 << 20).unwrap(), Default::default());
    let (mut segments, mut expected) = (Vec::<Segment>::new(), Vec::new());
    let mut keep = |added: Vec<Segment>, retired: &[Segment]| {
        segments.retain(|old| !added.iter().chain(retired).any(|other| other.is(old)));
        segments.extend(added);
        segments.clone()
    };
    for round in 0..8 {
        expected.extend(log.end_offset()..log.end_offset() + 4);
        let mut current = keep(fill(&log, 2), &[]);
        if round == 3 {
            let (segment, retired) = log.rewrite(0, &log.read_recent(10, 0).unwrap(), 7, 1000);
            current = keep(vec![segment], &retired);
            expected.drain(..10);
        }
        match round % 3 {
            0 => {}
            1 if log.write_tail().is_ok() => {}
            2 if log.sync().and_then(|()| disk.sync_dir(Path::new("/"))).is_ok() => {
                synced = (current, expected.clone())
            }
            _ => break,
        }
    }
    synced
}

#[test]
fn a_power_cut_or_a_failed_sync_at_any_point_behind_the_appends_leaves_what_was_last_synced() {
    let faults: [fn(u64) -> Fault; 2] =
        [|at_change| Fault::PowerCut { at_change }, |at_sync| Fault::FailedSync { at_sync }];
    for fault in faults {
        for at in 0.. {
            let disk = SimulatedDisk::default();
            disk.plan(fault(at));
            let (segments, expected) = checkpoints_until_failure(&disk);
            for seed in 0..8 {
                let log = open(disk.after_power_cut(at * 100 + seed), Path::new("/"), &segments, 0).unwrap();
                assert_eq!(offsets(&log), expected, "{:?}, seed {seed}", fault(at));
            }
            if !disk.has_faulted() {
                assert!(at > 8 && expected == Vec::from_iter(10..24), "{at}: {expected:?}");
                break;
            }
        }
    }
}

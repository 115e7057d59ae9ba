//! The write-ahead log under power cuts, failed syncs and damage.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use bytes::Bytes;
use logmill_log::disk::{Disk, Fault, SimulatedDisk};
use logmill_log::wal::{Flusher, Frame, Wal, WalOptions};
use logmill_log::{StorageError, StorageResult};
use logmill_types::{ShardId, codec};

const SHARDS: [ShardId; 2] = [ShardId(0), ShardId(1)];

fn open(disk: &SimulatedDisk) -> StorageResult<(Arc<Wal>, Flusher)> {
    open_with(disk, 3000)
}

fn open_with(disk: &SimulatedDisk, file_bytes: u64) -> StorageResult<(Arc<Wal>, Flusher)> {
    static SALT: AtomicU64 = AtomicU64::new(0x5eed_0000_0000_0001);
    let options = WalOptions { file_bytes, spare_files: 1 };
    Wal::open(Arc::new(disk.clone()), Path::new("/wal"), options, Box::new(|| SALT.fetch_add(1, Ordering::Relaxed)))
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Model {
    vote: Option<Bytes>,
    purged: Option<u64>,
    entries: BTreeMap<u64, Bytes>,
}

type Models = [Model; 2];

fn apply(models: &mut Models, (shard, frame): &(ShardId, Frame)) {
    let model = &mut models[shard.0 as usize];
    match frame.clone() {
        Frame::Entry { index, payload } => drop(model.entries.insert(index, payload.join())),
        Frame::Truncate { from } => model.entries.retain(|index, _| *index < from),
        Frame::Vote(vote) => model.vote = Some(vote),
        Frame::Resume { .. } => {}
        Frame::Reset => *model = Model::default(),
        Frame::Purge { through, .. } => {
            model.purged = Some(through);
            model.entries.retain(|index, _| *index > through);
        }
    }
}

fn contents(wal: &Wal) -> StorageResult<Models> {
    let mut models = Models::default();
    for (shard, model) in SHARDS.into_iter().zip(&mut models) {
        let state = wal.state(shard);
        (model.vote, model.purged) = (state.vote, state.purged.map(|(index, _)| index));
        for index in state.entries {
            model.entries.insert(index, wal.read(shard, index)?.unwrap());
        }
    }
    Ok(models)
}

/// Groups of frames that span sectors and files, with votes, truncations, and purges that free files for reuse.
fn script() -> Vec<Vec<(ShardId, Frame)>> {
    let mut next = [0u64; 2];
    let group = |round: u64| {
        let (shard, next) = (SHARDS[round as usize % 2], &mut next[round as usize % 2]);
        let mut frames = Vec::new();
        if round == 15 {
            *next = 0;
            frames.push(Frame::Reset);
        }
        if round % 9 < 2 {
            frames.push(Frame::Vote(format!("vote {round}").into()));
        }
        if round % 7 == 6 {
            *next -= 1;
            frames.push(Frame::Truncate { from: *next });
        }
        for _ in 0..3 {
            frames.push(Frame::Entry { index: *next, payload: format!("{round}/{next} ").repeat(60).into() });
            *next += 1;
        }
        if round % 10 >= 8 {
            frames.push(Frame::Purge { through: *next - 3, id: "id".into() });
        }
        frames.into_iter().map(|frame| (shard, frame)).collect()
    };
    (0..24).map(group).collect()
}

fn commit(wal: &Wal, flusher: &mut Flusher, group: &[(ShardId, Frame)]) -> bool {
    let (sender, outcomes) = mpsc::channel();
    for (shard, frame) in group {
        let sender = sender.clone();
        wal.submit(*shard, vec![frame.clone()], move |outcome| sender.send(outcome.is_ok()).unwrap());
    }
    drop((sender, flusher.flush(|| ())));
    outcomes.iter().all(|done| done)
}

/// Runs the script until a write fails. Returns the states that recovery may find: what was acknowledged, and that
/// with any prefix of the group that was not.
fn run(disk: &SimulatedDisk) -> Vec<Models> {
    let mut models = Models::default();
    let Ok((wal, mut flusher)) = open(disk) else { return vec![models] };
    for group in script() {
        let acknowledged = commit(&wal, &mut flusher, &group);
        let mut allowed = vec![models.clone()];
        for frame in &group {
            apply(&mut models, frame);
            allowed.push(models.clone());
        }
        if !acknowledged {
            return allowed;
        }
    }
    vec![models]
}

#[test]
fn a_power_cut_at_any_write_or_sync_loses_nothing_acknowledged() {
    for at_change in 0.. {
        let disk = SimulatedDisk::default();
        disk.plan(Fault::PowerCut { at_change });
        let allowed = run(&disk);
        for seed in 0..12 {
            let after = disk.after_power_cut(at_change * 100 + seed);
            let found = contents(&open(&after).unwrap().0).unwrap();
            assert!(allowed.contains(&found), "cut at change {at_change}, seed {seed}");
            // What one recovery has seen, the next must see too.
            assert_eq!(contents(&open(&after.after_power_cut(seed)).unwrap().0).unwrap(), found);
        }
        if !disk.has_faulted() {
            assert!(at_change > 100, "the script made only {at_change} changes");
            break;
        }
    }
}

#[test]
fn after_a_failed_sync_the_log_stops_and_recovery_writes_the_tail_again() {
    for at_sync in 0..30 {
        let disk = SimulatedDisk::default();
        disk.plan(Fault::FailedSync { at_sync });
        let allowed = run(&disk);
        assert!(disk.has_faulted());

        let restarted = disk.after_process_crash();
        let seen = contents(&open(&restarted).unwrap().0).unwrap();
        assert!(allowed.contains(&seen), "sync {at_sync}");
        assert_eq!(contents(&open(&restarted.after_power_cut(at_sync)).unwrap().0).unwrap(), seen, "sync {at_sync}");
    }
}

#[test]
fn nothing_is_acknowledged_after_a_failed_sync() {
    let disk = SimulatedDisk::default();
    let (wal, mut flusher) = open(&disk).unwrap();
    disk.plan(Fault::FailedSync { at_sync: 0 });
    let vote = [(SHARDS[0], Frame::Vote("vote".into()))];
    assert!(!commit(&wal, &mut flusher, &vote));
    assert!(!commit(&wal, &mut flusher, &vote));
}

#[test]
fn a_flipped_bit_is_never_taken_for_a_torn_tail() {
    let disk = SimulatedDisk::default();
    let right = run(&disk).remove(0);
    let mut errors = 0;
    for (path, size) in disk.files() {
        for byte in (0..size).step_by(3) {
            let damaged = disk.duplicate();
            damaged.flip_bit(&path, byte * 8 + byte % 8);
            match open(&damaged).and_then(|(wal, _)| contents(&wal)) {
                Ok(found) => assert_eq!(found, right, "{path:?} byte {byte}"),
                Err(error) => {
                    assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
                    errors += 1;
                }
            }
        }
    }
    assert!(errors > 1000);
}

#[test]
fn an_entry_in_pieces_is_stored_as_one_that_is_whole_and_survives_a_power_cut() {
    let buffers = [100_000, 10, 9000].map(|size| Bytes::from(vec![size as u8; size]));
    let payload = codec::encode_in_pieces(&buffers, 0, buffers.iter());
    assert_eq!(payload.iter().filter(|piece| buffers.iter().any(|own| own.as_ptr() == piece.as_ptr())).count(), 2);
    for at_change in 0.. {
        let disk = SimulatedDisk::default();
        let (wal, mut flusher) = open_with(&disk, 1 << 20).unwrap();
        disk.plan(Fault::PowerCut { at_change });
        let group = [0, 1].map(|index| (SHARDS[0], Frame::Entry { index, payload: payload.clone() }));
        let is_acknowledged = commit(&wal, &mut flusher, &group);
        for seed in 0..12 {
            let [found, _] = contents(&open(&disk.after_power_cut(seed)).unwrap().0).unwrap();
            assert!(found.entries.values().all(|entry| *entry == codec::encode(&buffers)));
            assert!(found.entries.len() == 2 || !is_acknowledged, "change {at_change}, seed {seed}");
        }
        if !disk.has_faulted() {
            return assert!(is_acknowledged);
        }
    }
}

#[test]
fn a_missing_file_is_damage() {
    let disk = SimulatedDisk::default();
    let (wal, mut flusher) = open(&disk).unwrap();
    for index in 0..4 {
        assert!(commit(&wal, &mut flusher, &[(SHARDS[0], Frame::Entry { index, payload: vec![0; 4000].into() })]));
    }
    for missing in ["/wal/000000000002.wal", "/wal/000000000005.wal"].map(Path::new) {
        let disk = disk.duplicate();
        disk.remove(missing).unwrap();
        assert!(matches!(open(&disk), Err(StorageError::Damaged { path, .. }) if path == missing));
    }
}

#[test]
fn a_missing_oldest_file_leaves_a_gap_even_in_a_quiet_shard() {
    let disk = SimulatedDisk::default();
    let (wal, mut flusher) = open(&disk).unwrap();
    assert!(commit(&wal, &mut flusher, &[(SHARDS[0], Frame::Entry { index: 0, payload: vec![0; 4000].into() })]));
    disk.remove(Path::new("/wal/000000000001.wal")).unwrap();
    let state = open(&disk).unwrap().0.state(SHARDS[0]);
    assert_eq!((state.purged, state.entries), (None, 1..1));
}

#[test]
fn purged_files_are_reused_and_a_quiet_shard_is_named_for_holding_one() {
    let disk = SimulatedDisk::default();
    let (wal, mut flusher) = open(&disk).unwrap();
    let entry = |shard, index| (shard, Frame::Entry { index, payload: vec![0; 4000].into() });
    let purge = |shard, through| (shard, Frame::Purge { through, id: Bytes::new() });
    assert!(commit(&wal, &mut flusher, &[entry(SHARDS[1], 0)]));
    for index in 0..5 {
        assert!(commit(&wal, &mut flusher, &[entry(SHARDS[0], index), purge(SHARDS[0], index)]));
    }
    assert_eq!(SHARDS.map(|shard| wal.last_entry_beyond(shard, 3)), [None, Some(0)]);

    assert!(commit(&wal, &mut flusher, &[purge(SHARDS[1], 0)]));
    assert!(commit(&wal, &mut flusher, &[entry(SHARDS[0], 5)]));
    let (newest, size) = disk.files().pop().unwrap();
    assert_eq!(wal.file_count(), 2);
    assert!(size > 4000, "{newest:?} has no entry yet, so it is that long only if it was used before");
}

#[test]
fn small_commits_seldom_grow_the_file_and_survive_a_power_cut() {
    let (disk, mut models, mut sizes) = (SimulatedDisk::default(), Models::default(), Vec::new());
    let (wal, mut flusher) = open_with(&disk, 1 << 20).unwrap();
    for index in 0..200 {
        let frame = (SHARDS[0], Frame::Entry { index, payload: vec![7; 100].into() });
        assert!(commit(&wal, &mut flusher, std::slice::from_ref(&frame)));
        apply(&mut models, &frame);
        sizes.push(disk.files()[0].1);
        assert_eq!(contents(&open(&disk.duplicate().after_power_cut(index)).unwrap().0).unwrap(), models);
    }
    sizes.dedup();
    assert_eq!(sizes.len(), 4, "{sizes:?}");
}

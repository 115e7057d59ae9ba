//! What each command does and refuses, and what a checkpoint keeps.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use logmill_log::StorageResult;
use logmill_log::disk::{Disk, Fault, OsDisk, SimulatedDisk};
use logmill_log::segments::RecentBatches;
use logmill_shard::commands::{Configure, Delivery, IdempotentAppend, OutboxMessage, Ride, TransactionCommand};
use logmill_shard::store::{MemoryStores, RocksStores, StateStores};
use logmill_shard::{
    Command, Entry, LogPosition, Outcome, Proposal, Receiver, Refusal, Shard, ShardEnv, TaskSetting, Upkeep,
};
use logmill_types::batch::{Batch, BatchBuilder, NewRecord, Sequence};
use logmill_types::changes::{Change, ChangeSet};
use logmill_types::step::{Output, Step, TaskSummary};
use logmill_types::transactions::Participant;
use logmill_types::{CatalogVersion, ErrorCode, JobId, PartitionId, ProducerId, ShardId, TaskEpoch, TopicId, codec};

const HERE: ShardId = ShardId(0);
const ELSEWHERE: ShardId = ShardId(1);
const PARTITION: PartitionId = PartitionId { topic: TopicId(1), index: 0 };
const JOB: JobId = JobId(2);
const FIRST: CatalogVersion = CatalogVersion(1);

struct Replica(Shard);

impl Replica {
    fn open(disk: Arc<dyn Disk>, stores: Arc<dyn StateStores>, dir: &Path, purged: Option<u64>) -> StorageResult<Self> {
        Shard::open(
            HERE,
            ShardEnv { disk, stores, recent: Arc::new(RecentBatches::new(0)), max_unwritten_bytes: 2000 },
            dir,
            purged,
        )
        .map(Self)
    }

    fn simulated(disk: &SimulatedDisk, purged: Option<u64>) -> StorageResult<Self> {
        let disk: Arc<dyn Disk> = Arc::new(disk.clone());
        Self::open(disk.clone(), Arc::new(MemoryStores::new(disk, 4 << 10)), Path::new("/shard"), purged)
    }

    fn real(dir: &Path) -> StorageResult<Self> {
        Self::open(Arc::new(OsDisk), Arc::new(RocksStores::new(1 << 20, 4 << 20, 1)), dir, None)
    }

    fn new(disk: &SimulatedDisk) -> Self {
        Self::simulated(disk, None).unwrap().configured()
    }

    fn configured(self) -> Self {
        let tasks = vec![(JOB, TaskSetting { revision: FIRST, running: true })];
        let change = Configure { to: FIRST, new_partitions: vec![(PARTITION, 300)], tasks, ..Default::default() };
        assert_eq!(self.apply(Command::Configure(change)), Outcome::Done);
        self
    }

    fn apply_at(&self, time: i64, command: Command) -> Outcome {
        let index = self.0.watch_applied().borrow().map_or(0, |position| position.index + 1);
        self.0.apply(LogPosition { term: 1, index }, Entry::Proposal(Proposal { time, command })).unwrap()
    }

    fn apply(&self, command: Command) -> Outcome {
        self.apply_at(0, command)
    }

    fn produce(&self, producer: i64, first: i32) -> Outcome {
        let sequence = Sequence { producer: ProducerId(producer), epoch: 0, first };
        self.apply(Command::Append { partition: PARTITION, batch: batch(&first.to_string(), Some(sequence)) })
    }

    fn start(&self) -> TaskEpoch {
        let Outcome::Started(epoch) = self.apply(Command::StartTask { job: JOB, revision: FIRST }) else { panic!() };
        epoch
    }

    fn delete_topic(&self) {
        let deleted_topics = vec![PARTITION.topic];
        let change = Configure { from: FIRST, to: CatalogVersion(2), deleted_topics, ..Default::default() };
        assert_eq!(self.apply(Command::Configure(change)), Outcome::Done);
    }

    fn values(&self) -> StorageResult<Vec<String>> {
        let log = &self.0.partition(PARTITION).unwrap().log;
        let value = |batch: &Batch| String::from_utf8(batch.records().next().unwrap().unwrap().value.unwrap().into());
        (0..log.end_offset()).map(|offset| Ok(value(&log.read(offset, 0)?[0].batch).unwrap())).collect()
    }
}

fn batch(value: &str, sequence: Option<Sequence>) -> Batch {
    let mut builder = BatchBuilder::default();
    builder.push(&NewRecord { value: Some(value.as_bytes()), ..Default::default() });
    builder.finish(sequence)
}

/// Sets the state entry `key` to `value`, and writes `value` to a partition on `shard`.
fn step(epoch: TaskEpoch, number: u64, value: &'static str, shard: ShardId) -> Command {
    Command::Step(Box::new(Step {
        job: JOB,
        epoch,
        number,
        inputs: vec![],
        received: vec![],
        summary: TaskSummary::default(),
        state: vec![ChangeSet::of([(&b"key"[..], Change::Put(value.as_bytes()))])],
        sent: vec![],
        outputs: vec![Output { partition: PARTITION, shard, batch: batch(value, None) }],
    }))
}

#[test]
fn a_retried_batch_gets_its_first_offset_even_after_a_restart() {
    let disk = SimulatedDisk::default();
    let replica = Replica::new(&disk);
    assert_eq!(replica.produce(7, 1), ErrorCode::UnknownProducer.into());
    (0..6).for_each(|n| assert_eq!(replica.produce(7, n), Outcome::Appended(n as u64)));
    replica.0.checkpoint().unwrap();

    let replica = Replica::simulated(&disk.after_power_cut(0), None).unwrap();
    (1..6).for_each(|n| assert_eq!(replica.produce(7, n), Outcome::Appended(n as u64)));
    assert_eq!(replica.produce(7, 7), Outcome::Refused(Refusal::OutOfSequence { expected: 6 }));
    assert_eq!(replica.values().unwrap(), ["0", "1", "2", "3", "4", "5"]);
}

#[test]
fn the_first_releases_log_is_replayed_with_its_limit_on_producers() {
    let replica = Replica::new(&SimulatedDisk::default());
    (0..=1000).for_each(|producer| assert_eq!(replica.produce(producer, 0), Outcome::Appended(producer as u64)));
    assert_eq!(replica.produce(0, 0), Outcome::Appended(1001));
    assert_eq!(replica.produce(1, 1), Outcome::Appended(1002));
}

#[test]
fn a_producer_expires_by_its_age_and_never_in_a_transaction() {
    let replica = Replica::new(&SimulatedDisk::default());
    let expire = |idle_since| {
        let producers = replica.0.idle_producers(idle_since, 10).unwrap();
        assert_eq!(replica.apply(Command::ExpireProducers { idle_since, producers }), Outcome::Done);
    };
    expire(0);
    let claim = Command::Transaction("id".to_owned(), TransactionCommand::InitProducerId { timeout: 1000, held: None });
    let Outcome::Epoch(epoch) = replica.apply(claim) else { panic!() };
    let participants = vec![(Participant::Partition(PARTITION), HERE)];
    replica
        .apply(Command::Transaction("id".to_owned(), TransactionCommand::AddPartitionsToTxn { epoch, participants }));
    let sequence = Sequence { producer: epoch.producer, epoch: epoch.number, first: 0 };
    let write =
        || replica.apply(Command::Append { partition: PARTITION, batch: batch("0", Some(sequence)).transactional() });
    assert_eq!((write(), replica.produce(256, 0)), (Outcome::Appended(0), Outcome::Appended(1)));
    replica.apply_at(100, Command::ReadTime);
    assert_eq!(replica.produce(512, 0), Outcome::Appended(2));

    expire(50);
    assert_eq!((write(), replica.produce(512, 0)), (Outcome::Appended(0), Outcome::Appended(2)));
    // The one that has expired may go on where it was. One with a later id cannot have been forgotten.
    assert_eq!(replica.produce(256, 1), Outcome::Appended(3));
    assert_eq!(replica.produce(768, 1), ErrorCode::UnknownProducer.into());
}

#[test]
fn time_never_goes_back_within_a_shard() {
    let replica = Replica::new(&SimulatedDisk::default());
    for time in [500, 300] {
        replica.apply_at(time, Command::Append { partition: PARTITION, batch: batch("x", None) });
    }
    let stored = replica.0.partition(PARTITION).unwrap().log.read(0, 1000).unwrap();
    assert_eq!(stored.iter().map(|stored| stored.stored_at).collect::<Vec<_>>(), [500, 500]);
}

#[test]
fn only_the_next_step_of_the_current_epoch_changes_anything() {
    let replica = Replica::new(&SimulatedDisk::default());
    let fenced = Outcome::Refused(Refusal::Fenced);
    let old = replica.start();
    assert_eq!(replica.apply(step(old, 0, "first", HERE)), Outcome::Done);
    assert_eq!(replica.apply(step(old, 0, "again", HERE)), fenced);
    assert_eq!(replica.apply(step(old, 2, "a gap", HERE)), fenced);
    let new = replica.start();
    assert_eq!(replica.apply(step(old, 1, "a zombie", HERE)), fenced);
    assert_eq!(replica.apply(step(new, 0, "second", HERE)), Outcome::Done);

    let tasks = vec![(JOB, TaskSetting { revision: CatalogVersion(2), running: false })];
    replica.apply(Command::Configure(Configure { from: FIRST, to: CatalogVersion(2), tasks, ..Default::default() }));
    assert_eq!(replica.apply(step(new, 1, "paused", HERE)), fenced);
    assert_eq!(replica.apply(Command::StartTask { job: JOB, revision: FIRST }), fenced);
    assert_eq!(replica.values().unwrap(), ["first", "second"]);
    assert_eq!(replica.0.task_state(JOB, b"key").unwrap(), Some(Bytes::from("second")));
}

#[test]
fn the_outbox_survives_a_restart_and_is_delivered_once_in_order() {
    let disk = SimulatedDisk::default();
    let sender = Replica::new(&disk);
    let epoch = sender.start();
    for (number, value) in (0..).zip(["a", "b", "c"]) {
        sender.apply(step(epoch, number, value, ELSEWHERE));
    }
    sender.0.checkpoint().unwrap();
    let sender = Replica::simulated(&disk.after_power_cut(0), None).unwrap();
    let all = sender.0.next_delivery(ELSEWHERE, 1000).unwrap().unwrap();
    let part = |range: std::ops::Range<usize>| {
        Command::Deliver(Delivery { first: range.start as u64, messages: all.messages[range].to_vec(), ..all.clone() })
    };

    let receiver = Replica::new(&SimulatedDisk::default());
    assert_eq!(receiver.apply(part(1..3)), Outcome::Delivered(0));
    assert_eq!(receiver.apply(part(0..2)), Outcome::Delivered(2));
    assert_eq!(receiver.apply(part(0..3)), Outcome::Delivered(3));
    assert_eq!(receiver.values().unwrap(), ["a", "b", "c"]);
    sender.apply(Command::ReleaseOutbox { receiver: ELSEWHERE, position: 3 });
    assert_eq!(sender.0.next_delivery(ELSEWHERE, 1000).unwrap(), None);
}

#[test]
fn a_message_for_a_deleted_partition_uses_up_its_number_and_is_counted() {
    let replica = Replica::new(&SimulatedDisk::default());
    replica.delete_topic();
    let messages = vec![OutboxMessage::Records { partition: PARTITION, batch: batch("x", None) }];
    let outcome = replica.apply(Command::Deliver(Delivery { sender: ELSEWHERE, first: 0, messages }));
    assert_eq!((outcome, replica.0.undeliverable()), (Outcome::Delivered(1), 1));
}

#[test]
fn files_go_only_once_a_checkpoint_holds_their_delete() {
    let disk = SimulatedDisk::default();
    let replica = Replica::new(&disk);
    replica.produce(7, 0);
    replica.0.checkpoint().unwrap();
    replica.delete_topic();
    assert_eq!(Replica::simulated(&disk.duplicate(), None).unwrap().values().unwrap(), ["0"]);
    replica.0.checkpoint().unwrap();
    assert!(disk.list(Path::new("/shard/segments")).unwrap().is_empty());
}

#[test]
fn a_lost_or_damaged_manifest_is_an_error_and_no_segment_is_deleted() {
    let (disk, manifest) = (SimulatedDisk::default(), Path::new("/shard/manifest"));
    let replica = Replica::new(&disk);
    replica.produce(7, 0);
    let purged = replica.0.checkpoint().unwrap().raft().applied.map(|position| position.index);
    for harm in
        [|disk: &SimulatedDisk, path| disk.flip_bit(path, 200), |disk: &SimulatedDisk, path| disk.remove(path).unwrap()]
    {
        let disk = disk.duplicate();
        harm(&disk, manifest);
        let files = disk.files();
        assert!(Replica::simulated(&disk, purged).err().unwrap().to_string().contains("/shard/manifest"));
        assert_eq!(disk.files(), files);
    }
}

#[test]
fn no_checkpoint_follows_one_whose_sync_failed() {
    let mut failures = 0;
    for at_sync in 0..50 {
        let disk = SimulatedDisk::default();
        let replica = Replica::new(&disk);
        replica.produce(7, 0);
        disk.plan(Fault::FailedSync { at_sync });
        if let Err(first) = replica.0.checkpoint() {
            assert_eq!(replica.0.checkpoint().err().map(|second| second.to_string()), Some(first.to_string()));
            replica.0.close();
            assert!(replica.0.checkpoint_failure().is_err());
            failures += 1;
        }
    }
    assert!(failures >= 3, "a segment, the state and the manifest are each synced, but {failures} failed");
}

#[test]
fn a_received_file_whose_sync_failed_is_sent_again() {
    let sender = Replica::new(&SimulatedDisk::default());
    sender.produce(7, 0);
    let checkpoint = sender.0.checkpoint().unwrap();
    let transfer = |shard: Shard| {
        let (shard, contents) = (Arc::new(shard), checkpoint.clone().snapshot()?.contents);
        let mut receiver = Receiver::new(shard.clone(), contents.clone())?;
        for part in &contents.parts {
            let kept = receiver.find_start()?.map_or(0, |start| start.length);
            receiver.begin(kept)?;
            if receiver.is_writing() {
                receiver.write(&checkpoint.read(part, kept..part.size())?)?;
            }
        }
        shard.install(&receiver.finish())
    };
    for at_sync in 0.. {
        let disk = SimulatedDisk::default();
        let follower = Replica::simulated(&disk, None).unwrap();
        disk.plan(Fault::FailedSync { at_sync });
        if transfer(follower.0).is_ok() {
            return assert!(at_sync >= 3 && !disk.has_faulted());
        }
        let restarted = disk.after_process_crash();
        transfer(Replica::simulated(&restarted, None).unwrap().0).unwrap();
        let values = Replica::simulated(&restarted.after_power_cut(0), None).and_then(|replica| replica.values());
        assert_eq!(values.unwrap(), ["0"], "sync {at_sync}");
    }
}

#[test]
fn recovery_ignores_a_live_store_that_is_ahead_of_the_checkpoint() {
    let dir = tempfile::tempdir().unwrap();
    let replica = Replica::real(dir.path()).unwrap().configured();
    replica.produce(7, 0);
    let checkpoint = replica.0.checkpoint().unwrap().raft().clone();
    replica.produce(7, 1);
    // RocksDB flushes as it closes, so the live store now describes a record that was never synced.
    drop(replica);
    let replica = Replica::real(dir.path()).unwrap();
    assert_eq!((replica.0.raft_state().unwrap(), replica.values().unwrap()), (checkpoint, vec!["0".to_owned()]));
}

#[test]
fn a_flipped_bit_in_a_rocksdb_checkpoint_gives_the_right_state_or_names_the_file() {
    let dir = tempfile::tempdir().unwrap();
    let replica = Replica::real(dir.path()).unwrap().configured();
    replica.apply(step(replica.start(), 0, "value", HERE));
    replica.0.checkpoint().unwrap();
    drop(replica);

    let (checkpoint, mut errors) = (dir.path().join("checkpoint-1"), 0);
    for name in OsDisk.list(&checkpoint).unwrap() {
        let path = checkpoint.join(&name);
        let whole = std::fs::read(&path).unwrap();
        for at in (0..whole.len()).step_by(whole.len() / 40 + 1) {
            let mut damaged = whole.clone();
            damaged[at] ^= 1 << (at % 8);
            std::fs::write(&path, damaged).unwrap();
            match Replica::real(dir.path()).and_then(|r| Ok((r.0.task_state(JOB, b"key")?, r.values()?))) {
                Ok(found) => assert_eq!(found, (Some("value".into()), vec!["value".to_owned()]), "{name} byte {at}"),
                Err(error) => {
                    assert!(error.to_string().contains(&name), "{name} byte {at}: {error}");
                    errors += 1;
                }
            }
        }
        std::fs::write(&path, whole).unwrap();
    }
    assert!(errors > 50, "only {errors} flips were noticed");
}

#[test]
fn a_step_rides_only_with_a_batch_that_is_newly_appended_where_and_when_it_was_offered() {
    let replica = Replica::new(&SimulatedDisk::default());
    let epoch = replica.start();
    let ride = |first, offset, number| {
        let Command::Step(step) = step(epoch, number, "result", HERE) else { panic!() };
        let batch = batch("input", Some(Sequence { producer: ProducerId(7), epoch: 0, first }));
        let ride = Ride { partition: PARTITION, batch, offset, stored_at: 40, steps: vec![*step] };
        replica.apply_at(50, Command::Ride(Box::new(ride)))
    };
    assert_eq!(ride(0, 0, 0), Outcome::Rode { offset: 0, applied: 1 });
    // A retry, whichever offset was assumed for it; a batch that another has overtaken; a step that is not the next.
    assert_eq!([ride(0, 0, 1), ride(0, 2, 1), ride(1, 1, 1)], [0, 0, 2].map(Outcome::Appended));
    assert_eq!(ride(2, 3, 5), Outcome::Rode { offset: 3, applied: 0 });
    assert_eq!(replica.values().unwrap(), ["input", "result", "input", "input"]);
    let log = &replica.0.partition(PARTITION).unwrap().log;
    assert_eq!([0, 1].map(|offset| log.read(offset, 0).unwrap()[0].stored_at), [40, 50]);
}

#[test]
fn apply_leaves_segments_to_the_upkeep_and_a_failure_there_is_never_passed_over() {
    let disk = SimulatedDisk::default();
    let (replica, mut sequences) = (Replica::new(&disk), 0..);
    let mut fill = || {
        let upkeeps = sequences.by_ref().map(|n| (replica.produce(7, n), replica.0.upkeep()).1);
        let mut before_urgent: Vec<_> = upkeeps.take_while(|upkeep| *upkeep != Upkeep::Urgent).take(100).collect();
        before_urgent.dedup();
        before_urgent
    };
    let files = disk.files();
    assert_eq!((fill(), disk.files()), (vec![Upkeep::None, Upkeep::Background], files.clone()));
    replica.0.do_upkeep().unwrap();
    assert!(replica.0.upkeep() == Upkeep::None && disk.files().len() > files.len());

    disk.plan(Fault::FailedSync { at_sync: 0 });
    fill();
    let error = replica.0.write_segments().unwrap_err().to_string();
    assert_eq!(replica.0.upkeep(), Upkeep::Urgent);
    assert_eq!(replica.0.do_upkeep().unwrap_err().to_string(), error);
    assert_eq!(replica.0.checkpoint().err().unwrap().to_string(), error);
}

#[test]
fn a_command_in_pieces_shares_each_large_buffer_and_has_the_bytes_of_a_whole_one() {
    let long: &'static str = "x".repeat(codec::MIN_SHARED_BYTES).leak();
    let Command::Step(mut step) = step(TaskEpoch(1), 0, long, HERE) else { panic!() };
    step.sent.push((logmill_types::EdgeId { operator: 0, sender: HERE, receiver: ELSEWHERE }, long.into()));
    let records = |value| OutboxMessage::Records { partition: PARTITION, batch: batch(value, None) };
    let ride =
        Ride { partition: PARTITION, batch: batch(long, None), offset: 0, stored_at: 0, steps: vec![*step.clone()] };
    for (command, large) in [
        (Command::Append { partition: PARTITION, batch: batch(long, None) }, 1),
        (Command::Step(step), 3),
        (Command::Ride(Box::new(ride)), 4),
        (Command::Deliver(Delivery { sender: HERE, first: 0, messages: [long, "short", long].map(records).into() }), 2),
        (Command::NewProducer, 0),
    ] {
        let pieces = codec::encode_in_pieces(&command, command.size(), command.buffers());
        let shared = pieces.iter().filter(|piece| command.buffers().any(|own| own.as_ptr() == piece.as_ptr()));
        assert_eq!(shared.count(), large);
        assert!(pieces.join() == codec::encode(&command));
    }
}

#[test]
fn an_idempotency_key_is_remembered_for_at_least_a_day_and_at_most_two() {
    const HOUR: i64 = 3_600_000;
    let replica = Replica::new(&SimulatedDisk::default());
    let append = |hour: i64, key, request| {
        let batches = vec![(HERE, PARTITION, batch(&format!("{key} at {hour}"), None))];
        replica.apply_at((240 + hour) * HOUR, Command::AppendOnce(Box::new(IdempotentAppend { key, request, batches })))
    };
    for (hour, key) in [(23, 1), (23, 1), (30, 2), (47, 1), (48, 3), (48, 1), (54, 2)] {
        assert_eq!(append(hour, key, 7), Outcome::Done);
    }
    assert_eq!(append(55, 2, 8), ErrorCode::KeyReused.into());
    assert_eq!(replica.values().unwrap(), ["1 at 23", "2 at 30", "3 at 48", "1 at 48"]);
}

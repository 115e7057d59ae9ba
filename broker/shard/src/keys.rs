//! The key layout of a shard's state store. Numbers are big-endian, so that keys sort numerically.

use logmill_log::segments::Segment;
use logmill_types::transactions::Participant;
use logmill_types::{EdgeId, JobId, PartitionId, ProducerId, ShardId, TopicId};

pub const APPLIED: &[u8] = b"a";
pub const MEMBERSHIP: &[u8] = b"m";
pub const CATALOG_ROWS: &[u8] = b"c";
pub const PARTITIONS: &[u8] = b"p";
pub const EXTENTS: &[u8] = b"s";
pub const PRODUCERS: &[u8] = b"r";
pub const TASKS: &[u8] = b"t";
pub const OUTBOXES: &[u8] = b"o";
pub const DELIVERED: &[u8] = b"d";
pub const REWRITTEN: &[u8] = b"w";
pub const CLEANER_STATE: &[u8] = b"k";
pub const ABORTED: &[u8] = b"b";
pub const ONGOING_TRANSACTIONS: &[u8] = b"e";
pub const TRANSACTIONS: &[u8] = b"n";
pub const DEADLINES: &[u8] = b"u";
pub const COMMITS_HELD_UNTIL: &[u8] = b"h";
pub const GROUP_METADATA: &[u8] = b"g";
pub const CONSUMER_GROUPS: &[u8] = b"q";
pub const IDEMPOTENCY_KEYS: &[u8] = b"v";
pub const PRODUCERS_EXPIRE: &[u8] = b"y";
pub const EXPIRED_PRODUCERS: &[u8] = b"z";
pub const INDEX_ENTRIES: &[u8] = b"i";
pub const INDEX_LISTS: &[u8] = b"l";
const GROUP_OFFSETS: &[u8] = b"f";
const JOBS: &[u8] = b"j";
const OUTBOX_MESSAGES: &[u8] = b"x";

/// The parts of what a task keeps. They share the job's prefix, so that one range deletes them.
#[derive(Clone, Copy)]
pub enum JobPart {
    Inputs = 1,
    Received = 2,
    Edges = 3,
    EdgeMessages = 4,
    State = 5,
}

/// The least key above all that start with `prefix`.
pub fn after_prefix(prefix: &[u8]) -> Vec<u8> {
    let mut key = prefix.to_vec();
    while key.pop_if(|byte| *byte == u8::MAX).is_some() {}
    *key.last_mut().expect("each prefix starts with a letter") += 1;
    key
}

pub fn topic(space: &[u8], topic: TopicId) -> Vec<u8> {
    [space, &topic.0.to_be_bytes()].concat()
}

pub fn partition(space: &[u8], id: PartitionId) -> Vec<u8> {
    [space, &id.topic.0.to_be_bytes(), &id.index.to_be_bytes()].concat()
}

pub fn segment(segment: &Segment) -> Vec<u8> {
    match segment.rewrite {
        None => numbered(&partition(EXTENTS, segment.partition), segment.extent.base_offset),
        Some(number) => numbered(&partition(REWRITTEN, segment.partition), number),
    }
}

pub fn named(space: &[u8], name: &str) -> Vec<u8> {
    [space, name.as_bytes()].concat()
}

/// The key prefix of a group's offsets. UTF-8 has no 0xFF, so one group's prefix never starts another's.
pub fn group_offsets(group: &str) -> Vec<u8> {
    [GROUP_OFFSETS, group.as_bytes(), &[0xff]].concat()
}

pub fn ongoing(participant: &Participant, producer: ProducerId) -> Vec<u8> {
    let space = numbered(ONGOING_TRANSACTIONS, producer.0 as u64);
    match participant {
        Participant::Partition(id) => partition(&named(&space, "p"), *id),
        Participant::Group(group) => named(&named(&space, "g"), group),
    }
}

pub fn producer(id: PartitionId, producer: ProducerId) -> Vec<u8> {
    numbered(&partition(PRODUCERS, id), producer.0 as u64)
}

pub fn task(job: JobId) -> Vec<u8> {
    numbered(TASKS, job.0)
}

pub fn job(job: JobId) -> Vec<u8> {
    numbered(JOBS, job.0)
}

pub fn job_part(job: JobId, part: JobPart, rest: &[u8]) -> Vec<u8> {
    [JOBS, &job.0.to_be_bytes(), &[part as u8], rest].concat()
}

pub fn edge(job: JobId, part: JobPart, edge: EdgeId) -> Vec<u8> {
    job_part(job, part, [edge.operator, edge.sender.0, edge.receiver.0].map(u32::to_be_bytes).as_flattened())
}

pub fn shard(space: &[u8], shard: ShardId) -> Vec<u8> {
    [space, &shard.0.to_be_bytes()].concat()
}

pub fn outbox_messages(receiver: ShardId) -> Vec<u8> {
    shard(OUTBOX_MESSAGES, receiver)
}

pub fn numbered(prefix: &[u8], number: u64) -> Vec<u8> {
    [prefix, &number.to_be_bytes()].concat()
}

//! Sends a checkpoint to a replica that the log can no longer bring up to date.
//!
//! For each file, the receiver describes the prefix that it already has. The sender says how much of that to keep, and
//! sends the rest. The last reply is the receiver's vote, once the snapshot is installed.

use std::sync::Arc;
use std::time::Duration;

use logmill_log::StorageResult;
use logmill_shard::{Checkpoint, Contents, Part, Prefix, Receiver};
use logmill_types::units::format_size;
use logmill_types::{Error, Result};

use super::state_machine::{self, SnapshotData};
use super::{Replica, Store, raft_fault};
use crate::network::{Pipe, TrafficClass, broken};
use crate::raft::stored::StoredVote;
use crate::raft::{RaftCall, Vote};
use crate::status::Member;

const CHUNK_BYTES: u64 = 256 << 10;

/// The timeout for each step. It is long because the peer may hash a whole segment, or wait for the rate limit.
const STALLED: Duration = Duration::from_secs(120);

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(STALLED, work).await.unwrap_or_else(|_| Err(broken("a transfer has stalled")))
}

/// Runs a blocking read. Damage must not spread, so a sender that finds any stops and is marked for replacement.
async fn read<T: Send + 'static>(store: &Store, work: impl FnOnce() -> StorageResult<T> + Send + 'static) -> Result<T> {
    Ok(store.local.env.blocking(work).await.inspect_err(|error| store.note_unreadable(error))?)
}

pub(super) async fn send(store: &Store, follower: Member, vote: Vote, data: SnapshotData) -> Result<Vote> {
    let SnapshotData::Own(checkpoint) = data else { return Err(Error::internal("only a checkpoint can be sent")) };
    let (node, listed) = (follower.node(), checkpoint.clone());
    let contents = read(store, move || listed.snapshot().map(|snapshot| snapshot.contents)).await?;
    let call = RaftCall::Snapshot { leader: vote.into(), contents: contents.clone() };
    let (mut pipe, mut sent, mut verified) = (store.call(follower, TrafficClass::Transfer, call).await?, 0, None);
    let note_progress = || contents.raft.applied.into_iter().for_each(|applied| store.note_sending(applied.index));
    for part in &contents.parts {
        note_progress();
        let kept = match in_time(pipe.receiver.reply::<Option<Prefix>>()).await? {
            Some(theirs) if theirs.length <= part.size() => {
                let (shard, checkpoint, part) = (store.shard.clone(), checkpoint.clone(), part.clone());
                let own = read(store, move || shard.prefix(&checkpoint, &part, theirs.length)).await?;
                if own == theirs { theirs.length } else { 0 }
            }
            _ => 0,
        };
        let segment = part.segment().ok();
        if kept < part.size() && (segment.is_none() || std::mem::replace(&mut verified, segment) != segment) {
            let (checkpoint, part) = (checkpoint.clone(), part.clone());
            read(store, move || checkpoint.verify(&part)).await?;
        }
        pipe.sender.send(&kept).await?;
        for start in (kept..part.size()).step_by(CHUNK_BYTES as usize) {
            send_chunk(store, &checkpoint, part, start, &mut pipe).await?;
            note_progress();
        }
        sent += part.size() - kept;
    }
    let vote: StoredVote = in_time(pipe.receiver.reply()).await?;
    let (whole, name) =
        (format_size(contents.parts.iter().map(Part::size).sum()), crate::status::group_name(store.shard.id()));
    tracing::info!("sent node {node} a snapshot of {name}: it lacked {} of {whole}", format_size(sent));
    Ok(vote.into())
}

async fn send_chunk(
    store: &Store,
    checkpoint: &Arc<Checkpoint>,
    part: &Part,
    start: u64,
    pipe: &mut Pipe,
) -> Result<()> {
    let (checkpoint, part, end) = (checkpoint.clone(), part.clone(), part.size().min(start + CHUNK_BYTES));
    store.local.pay_for_transfer(end - start).await;
    let chunk = read(store, move || checkpoint.read(&part, start..end)).await?;
    in_time(pipe.sender.send_frame(chunk.into())).await
}

/// Runs one step of the receiver on a blocking thread, and returns the receiver with the step's result.
async fn advance<T: Send + 'static>(
    replica: &Replica,
    mut receiver: Receiver,
    step: impl FnOnce(&mut Receiver) -> StorageResult<T> + Send + 'static,
) -> Result<(Receiver, T)> {
    let done = replica.local.env.blocking(move || step(&mut receiver).map(|done| (receiver, done))).await;
    // After a failed sync the page cache could pass for a good file at the next try, so the node must stop.
    Ok(done.inspect_err(|error| {
        if !error.is_damage() {
            replica.fail(error.clone());
        }
    })?)
}

/// Receives and installs a snapshot. File work is never cancelled midway, so `Replica::stop` can wait for it.
pub(super) async fn receive(replica: &Replica, leader: Vote, contents: Contents, pipe: &mut Pipe) -> Result<Vote> {
    async fn unless_stopped<T>(replica: &Replica, work: impl Future<Output = Result<T>>) -> Result<T> {
        replica.stopped.run_until_cancelled(in_time(work)).await.ok_or_else(|| raft_fault("it is being replaced"))?
    }
    // Reject a snapshot that no leader of this group could have sent, since openraft would panic on it.
    let (own, theirs) = (replica.shard.applied(), contents.raft.applied);
    let follows_own = own.zip(theirs).is_none_or(|(own, theirs)| own >= theirs || own.index < theirs.index);
    let is_plausible = leader.committed && follows_own && theirs.is_some_and(|last| last.term <= leader.leader_id.term);
    let meta = state_machine::meta(contents.raft.clone()).ok().filter(|_| is_plausible && contents.has_plain_names());
    let meta = meta.ok_or_else(|| Error::invalid("a snapshot is malformed"))?;
    let _only_one = unless_stopped(replica, async { Ok(replica.receiving.lock().await) }).await?;
    let sizes: Vec<_> = contents.parts.iter().map(Part::size).collect();
    let mut receiver = Receiver::new(replica.shard.clone(), contents)?;
    for size in sizes {
        let (found, start) = advance(replica, receiver, Receiver::find_start).await?;
        unless_stopped(replica, pipe.sender.send(&Ok::<_, Error>(start))).await?;
        let kept: u64 = unless_stopped(replica, pipe.receiver.receive()).await?;
        // A snapshot may use the disk's reserve, since it can be the only way for a full node to learn of a delete.
        let (disk, options) = (&replica.local.env.disk, &replica.local.options);
        if kept < size && disk.available_bytes(&options.dir)? < size.saturating_add(2 * options.log_file_bytes) {
            return Err(Error::unavailable("the follower's disk is full"));
        }
        (receiver, ()) = advance(replica, found, move |receiver| receiver.begin(kept)).await?;
        while receiver.is_writing() {
            let chunk = unless_stopped(replica, pipe.receiver.receive_frame()).await?;
            (receiver, ()) = advance(replica, receiver, move |receiver| receiver.write(&chunk)).await?;
        }
    }
    let snapshot = openraft::Snapshot { meta, snapshot: SnapshotData::Received(receiver.finish()) };
    Ok(replica.raft.install_full_snapshot(leader, snapshot).await.map_err(raft_fault)?.vote)
}

//! openraft's calls to another replica. An append or a snapshot fails only when it stops making progress. openraft
//! itself gives a heartbeat one interval, and a vote the shortest election timeout.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt, stream};
use logmill_types::{Error, Result, ShardId};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::impls::EmptyNode;
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption, RaftNetworkFactory,
};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use tokio::sync::{Semaphore, mpsc};

use super::state_machine::SnapshotData;
use super::{Store, snapshots};
use crate::network::{Pipe, TrafficClass, broken};
use crate::raft::messages::{Append, Appended, Ballot};
use crate::raft::{RaftCall, Types, Vote, stored};
use crate::status::Member;

/// The most unacknowledged bytes in flight to one follower. Every request counts as at least 1/256 of this.
const WINDOW_BYTES: usize = 8 << 20;

/// The timeout for a follower that does not reply although its node is up. A node that is down breaks the pipe.
const STALLED: Duration = Duration::from_secs(10);

/// How long a new commit index waits to be sent along with entries. No client waits for a follower to apply.
const COMMIT_NOTICE_DELAY: Duration = Duration::from_millis(20);

pub(crate) struct Followers(pub Arc<Store>);

pub(crate) struct Follower {
    store: Arc<Store>,
    member: Member,
    /// The traffic class of this client's appends.
    class: TrafficClass,
}

impl RaftNetworkFactory<Types> for Followers {
    type Network = Follower;

    async fn new_client(&mut self, target: u64, _: &EmptyNode) -> Follower {
        Follower { store: self.0.clone(), member: Member(target), class: TrafficClass::Bulk }
    }

    async fn new_heartbeat_client(&mut self, target: u64, node: &EmptyNode) -> Follower {
        Follower { class: TrafficClass::Control, ..self.new_client(target, node).await }
    }
}

fn unreachable(error: Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl Follower {
    async fn open(&self, class: TrafficClass, call: RaftCall) -> Result<Pipe> {
        self.store.call(self.member, class, call).await
    }

    async fn ask_for_vote(&self, request: VoteRequest<Types>, is_trial: bool) -> Result<VoteResponse<Types>> {
        let (vote, last) = (request.vote.into(), request.last_log_id.as_ref().map(stored::position));
        let call = RaftCall::Vote { vote, last, is_trial, is_handover: request.leadership_transfer };
        let Ballot { vote, last, is_granted } = self.open(TrafficClass::Control, call).await?.receiver.reply().await?;
        Ok(VoteResponse::new(Vote::from(vote), last.map(stored::log_id), is_granted))
    }
}

impl NetBackoff<Types> for Follower {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

type RpcResult<T> = Result<T, RPCError<Types>>;
type Replies<'s> = BoxStream<'s, RpcResult<StreamAppendResult<Types>>>;

/// Returns the next request to send. A request without entries only carries a commit index, as the next will too, so
/// skipping it halves the messages. It is still sent if no entries come before `wait` ends.
async fn next_worth_sending<F: Future<Output = ()>>(
    requests: &mut (impl Stream<Item = AppendEntriesRequest<Types>> + Unpin),
    wait: impl FnOnce() -> F,
) -> Option<AppendEntriesRequest<Types>> {
    let mut request = requests.next().await?;
    let mut waited = std::pin::pin!(wait());
    while request.entries.is_empty() {
        request = tokio::select! {
            biased;
            later = requests.next() => if let Some(later) = later { later } else { break },
            () = &mut waited => break,
        };
    }
    Some(request)
}

impl NetStreamAppend<Types> for Follower {
    fn stream_append<'s, S>(&'s mut self, requests: S, _: RPCOption) -> BoxFuture<'s, RpcResult<Replies<'s>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            // openraft backs off while it builds a request, so take the first request before opening the pipe.
            let mut requests = requests.fuse();
            let mut next = requests.next().await;
            let Pipe { mut sender, receiver } = self.open(self.class, RaftCall::Append).await.map_err(unreachable)?;
            let (window, (sent, unanswered)) = (Arc::new(Semaphore::new(WINDOW_BYTES)), mpsc::unbounded_channel());
            // Every node acts on its own copy of the catalog, so that must not lag.
            let is_catalog = self.store.shard.id() == ShardId::CATALOG;
            let sending = async move {
                while let Some(request) = next {
                    let size: usize = request.entries.iter().map(stored::size).sum();
                    let room = window.clone().acquire_many_owned(size.clamp(WINDOW_BYTES / 256, WINDOW_BYTES) as u32);
                    let _ = sent.send(room.await);
                    sender.send_frame(stored::encode_sharing(&Append::of(&request), &request.entries)).await?;
                    let wait = || tokio::time::sleep(COMMIT_NOTICE_DELAY);
                    next =
                        if is_catalog { requests.next().await } else { next_worth_sending(&mut requests, wait).await };
                }
                Ok(())
            };
            let replies = stream::unfold((receiver, unanswered), |(mut receiver, mut unanswered)| async move {
                let _room = unanswered.recv().await?;
                let reply = tokio::time::timeout(STALLED, receiver.reply())
                    .await
                    .unwrap_or_else(|_| Err(broken("it is stalled")));
                Some((reply.map(Appended::into_result), (receiver, unanswered)))
            });
            // A follower that refuses a request stops reading. Its replies say why, so a send error is ignored.
            let sending = sending.into_stream().filter_map(|_: Result<()>| std::future::ready(None));
            Ok(stream::select(sending, replies).map(|reply| reply.map_err(|error| unreachable(error).into())).boxed()
                as Replies<'s>)
        })
    }
}

impl NetVote<Types> for Follower {
    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        Ok(self.ask_for_vote(request, false).await.map_err(unreachable)?)
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        Ok(self.ask_for_vote(request, true).await.map_err(unreachable)?)
    }
}

impl NetTransferLeader<Types> for Follower {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        let (leader, last) = ((*request.from_leader()).into(), request.last_log_id().map(stored::position));
        let call = RaftCall::HandOver { leader, successor: *request.to_node_id(), last };
        let told = async { self.open(TrafficClass::Control, call).await?.receiver.reply::<()>().await };
        Ok(Ok(told.await.map_err(unreachable)?))
    }
}

impl NetSnapshot<Types> for Follower {
    type SnapshotData = SnapshotData;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        if !self.store.local.peers.view().is_up(self.member.node()) {
            return Err(unreachable(Error::unavailable("the follower's node is down")).into());
        }
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            sent = snapshots::send(&self.store, self.member, vote, snapshot.snapshot) => {
                Ok(SnapshotResponse::new(sent.map_err(unreachable)?))
            }
        }
    }
}

#[cfg(test)]
#[test]
fn the_news_of_a_commit_travels_with_the_next_entries_or_alone_after_a_wait() {
    use openraft::entry::RaftEntry;

    use crate::raft::{Entry, LogId};

    let id = |index| LogId::new_term_index(1, index);
    let request = |committed, entries: &[u64]| AppendEntriesRequest::<Types> {
        vote: Vote::new_committed(1, 1),
        prev_log_id: None,
        entries: entries.iter().map(|index| Entry::new_blank(id(*index))).collect(),
        leader_commit: Some(id(committed)),
    };
    let script = [request(1, &[]), request(1, &[2, 3]), request(2, &[]), request(3, &[])];
    let mut requests = stream::iter(script).chain(stream::pending());
    let summary = |sent: Option<AppendEntriesRequest<Types>>| sent.map(|sent| (sent.leader_commit, sent.entries.len()));

    let with_entries = next_worth_sending(&mut requests, std::future::pending).now_or_never();
    assert_eq!(with_entries.and_then(summary), Some((Some(id(1)), 2)));

    let (end_wait, waited) = tokio::sync::oneshot::channel::<()>();
    let mut alone = Box::pin(next_worth_sending(&mut requests, || waited.map(drop)));
    assert!((&mut alone).now_or_never().is_none());
    drop(end_wait);
    assert_eq!(alone.now_or_never().and_then(summary), Some((Some(id(3)), 0)));
}

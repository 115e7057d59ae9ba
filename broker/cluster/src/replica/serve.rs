//! A replica's answers to the other members of its group.

use futures::{StreamExt, stream};
use logmill_shard::Proposal;
use logmill_types::{Error, Result};
use openraft::raft::{TransferLeaderRequest, VoteRequest};

use super::{Replica, raft_fault, snapshots};
use crate::network::Pipe;
use crate::raft::messages::{Append, Appended, Ballot};
use crate::raft::{RaftCall, seeded, stored};

impl Replica {
    pub(crate) async fn serve(&self, call: RaftCall, mut pipe: Pipe) -> Result<()> {
        match call {
            RaftCall::Append => self.take_appends(pipe).await,
            RaftCall::Vote { vote, last, is_trial, is_handover } => {
                let (vote, last_log_id) = (vote.into(), last.map(stored::log_id));
                let request = VoteRequest { vote, last_log_id, leadership_transfer: is_handover };
                let response = if is_trial { self.raft.pre_vote(request).await } else { self.raft.vote(request).await };
                let ballot = response.map_err(raft_fault).map(|response| Ballot {
                    vote: response.vote.into(),
                    last: response.last_log_id.as_ref().map(stored::position),
                    is_granted: response.vote_granted,
                });
                pipe.sender.send(&ballot).await
            }
            RaftCall::HandOver { leader, successor, last } => {
                let request = TransferLeaderRequest::new(leader.into(), successor, last.map(stored::log_id));
                let handled = self.raft.handle_transfer_leader(request).await;
                pipe.sender.send(&handled.map(drop).map_err(raft_fault)).await
            }
            RaftCall::Snapshot { leader, contents } => {
                let vote = snapshots::receive(self, leader.into(), contents, &mut pipe).await;
                pipe.sender.send(&vote.map(stored::StoredVote::from)).await
            }
        }
    }

    async fn take_appends(&self, Pipe { mut sender, receiver }: Pipe) -> Result<()> {
        let requests = stream::unfold(receiver, |mut receiver| async move {
            Some((receiver.receive::<Append<Proposal>>().await.ok()?.into_request()?, receiver))
        });
        let mut results = seeded(0, async { self.raft.stream_append(requests).boxed() }).await;
        while let Some(Ok(result)) = results.next().await {
            sender.send(&Ok::<_, Error>(Appended::of(result))).await?;
        }
        Ok(())
    }
}

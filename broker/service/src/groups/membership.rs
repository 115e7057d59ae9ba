//! The calls by which consumers join a group, stay in it and leave it.

use std::ops::RangeInclusive;

use logmill_cluster::Lead;
use logmill_proto::groups::{Admission, Assigned, Join, Membership, Sync};
use logmill_proto::time::Millis;
use logmill_proto::{Denial, Result};
use logmill_shard::Command;
use serde::{Deserialize, Serialize};

use super::report::{DescribeGroup, no_such_group};
use crate::questions::Question;
use crate::{Service, check_id, done};

const SESSION_TIMEOUTS: RangeInclusive<Millis> = 1000..=3_600_000;

/// Kafka's, in its 32 bits.
const MAX_REBALANCE_TIMEOUT: Millis = i32::MAX as Millis;

/// Clients offer a few. Choosing one takes time by the square of their number.
const MAX_PROTOCOLS: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct JoinGroup(Join);

impl Question for JoinGroup {
    type Answer = Admission;

    async fn answer(self, service: &Service, lead: &Lead) -> Result<Admission> {
        let (Self(join), random) = (self, &service.cluster.env().random);
        let name: String = join.profile.instance.as_ref().unwrap_or(&join.profile.client).chars().take(200).collect();
        let new_id = format!("{name}-{:016x}{:016x}", random(), random());
        let (group, room) = (join.group.clone(), service.room_for_groups());
        service.in_group(lead, &group, move |group, now, reply| group.join(join, new_id, room, now, reply)).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SyncGroup(Sync);

impl Question for SyncGroup {
    type Answer = Assigned;

    async fn answer(self, service: &Service, lead: &Lead) -> Result<Assigned> {
        let (group, room) = (self.0.by.group.clone(), service.room_for_groups());
        service.in_group(lead, &group, move |group, now, reply| group.sync(self.0, room, now, reply)).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Heartbeat(Membership);

impl Question for Heartbeat {
    type Answer = ();

    async fn answer(self, service: &Service, lead: &Lead) -> Result<()> {
        let group = self.0.group.clone();
        let hearing = service.in_group(lead, &group, move |group, now, reply| {
            let heard = group.hear(&self.0, now).map(drop);
            group.answer(reply, heard);
        });
        hearing.await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LeaveGroup(Membership);

impl Question for LeaveGroup {
    type Answer = ();

    async fn answer(self, service: &Service, lead: &Lead) -> Result<()> {
        let group = self.0.group.clone();
        let leaving = service.in_group(lead, &group, move |group, now, reply| {
            let left = group.leave(&self.0, now);
            group.answer(reply, left);
        });
        leaving.await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DeleteGroup(String);

impl Question for DeleteGroup {
    type Answer = ();

    async fn answer(self, service: &Service, lead: &Lead) -> Result<()> {
        match DescribeGroup(self.0.clone()).answer(service, lead).await? {
            Some(view) if !view.roster.members.is_empty() => Err(Denial::GroupNotEmpty.into()),
            _ => done(lead.propose(Command::DeleteGroup { group: self.0, keeps_offsets: false }).await?),
        }
    }
}

impl Service {
    /// Answers once the group's next generation has formed.
    pub async fn join_group(&self, mut join: Join) -> Result<Admission> {
        let profile = &mut join.profile;
        profile.instance.iter().try_for_each(|instance| check_id(instance))?;
        profile.rebalance_timeout = profile.rebalance_timeout.min(MAX_REBALANCE_TIMEOUT);
        if !SESSION_TIMEOUTS.contains(&profile.session_timeout) {
            return Err(Denial::SessionTimeout.into());
        }
        if profile.protocols.len() > MAX_PROTOCOLS || check_id(&join.protocol_type).is_err() {
            return Err(Denial::InconsistentProtocol.into());
        }
        self.ask_coordinator(&join.group.clone(), JoinGroup(join)).await
    }

    /// Answers once the leader's assignments are saved.
    pub async fn sync_group(&self, sync: Sync) -> Result<Assigned> {
        self.ask_coordinator(&sync.by.group.clone(), SyncGroup(sync)).await
    }

    /// Fails if the member must join again.
    pub async fn heartbeat(&self, by: Membership) -> Result<()> {
        self.ask_coordinator(&by.group.clone(), Heartbeat(by)).await
    }

    pub async fn leave_group(&self, by: Membership) -> Result<()> {
        self.ask_coordinator(&by.group.clone(), LeaveGroup(by)).await
    }

    /// With its offsets.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        self.describe_group(group).await?.ok_or_else(|| no_such_group(group))?;
        self.ask_coordinator(group, DeleteGroup(group.to_owned())).await
    }
}

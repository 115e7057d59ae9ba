//! The group membership requests: `JoinGroup`, `SyncGroup`, `Heartbeat`, `LeaveGroup` and `DeleteGroup`.

use std::ops::RangeInclusive;

use logmill_cluster::{LeaderRpc, Leadership, RpcService};
use logmill_shard::Command;
use logmill_types::groups::{Assigned, Join, JoinResult, Membership, Sync};
use logmill_types::time::Millis;
use logmill_types::{ErrorCode, Result};
use serde::{Deserialize, Serialize};

use super::report::{DescribeGroup, no_such_group};
use crate::GroupCoordinator;
use crate::errors::{check_id, coordinator, done};

const SESSION_TIMEOUTS: RangeInclusive<Millis> = 1000..=3_600_000;

/// The largest timeout that fits the 32-bit field in Kafka's protocol.
const MAX_REBALANCE_TIMEOUT: Millis = i32::MAX as Millis;

/// Clients offer only a few protocols, and the time to choose one is quadratic in their number.
const MAX_PROTOCOLS: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct JoinGroup(Join);

impl LeaderRpc for JoinGroup {
    type Answer = JoinResult;

    async fn answer(self, service: &GroupCoordinator, leadership: &Leadership) -> Result<JoinResult> {
        let (Self(join), random) = (self, &service.cluster.env().random);
        let name: String = join.profile.instance.as_ref().unwrap_or(&join.profile.client).chars().take(200).collect();
        let new_id = format!("{name}-{:016x}{:016x}", random(), random());
        let (group, room, catalog) = (join.group.clone(), service.room_for_groups(), service.cluster.catalog());
        service
            .in_group(leadership, &group, move |group, now, reply| {
                group.join(join, new_id, (&catalog, room), now, reply)
            })
            .await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SyncGroup(Sync);

impl LeaderRpc for SyncGroup {
    type Answer = Assigned;

    async fn answer(self, service: &GroupCoordinator, leadership: &Leadership) -> Result<Assigned> {
        let (group, room) = (self.0.by.group.clone(), service.room_for_groups());
        service.in_group(leadership, &group, move |group, now, reply| group.sync(self.0, room, now, reply)).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Heartbeat(Membership);

impl LeaderRpc for Heartbeat {
    type Answer = ();

    async fn answer(self, service: &GroupCoordinator, leadership: &Leadership) -> Result<()> {
        let (group, catalog) = (self.0.group.clone(), service.cluster.catalog());
        let hearing = service.in_group(leadership, &group, move |group, now, reply| {
            let heard = match &mut group.consumer {
                Some(mixed) => mixed.hear(&self.0, &catalog, now),
                None => group.hear(&self.0, now).map(drop),
            };
            group.answer(reply, heard);
        });
        hearing.await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LeaveGroup(Membership);

impl LeaderRpc for LeaveGroup {
    type Answer = ();

    async fn answer(self, service: &GroupCoordinator, leadership: &Leadership) -> Result<()> {
        let group = self.0.group.clone();
        let leaving = service.in_group(leadership, &group, move |group, now, reply| {
            let left = group.leave(&self.0, now);
            group.answer(reply, left);
        });
        leaving.await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DeleteGroup(String);

impl LeaderRpc for DeleteGroup {
    type Answer = ();

    async fn answer(self, service: &GroupCoordinator, leadership: &Leadership) -> Result<()> {
        match DescribeGroup(self.0.clone()).answer(service, leadership).await? {
            Some(view) if !view.group_metadata.members.is_empty() => Err(ErrorCode::GroupNotEmpty.into()),
            _ => done(leadership.propose(Command::DeleteGroup { group: self.0, keeps_offsets: false }).await?),
        }
    }
}

impl GroupCoordinator {
    /// Joins a group, and returns once its next generation has formed.
    pub async fn join_group(&self, mut join: Join) -> Result<JoinResult> {
        let profile = &mut join.profile;
        profile.instance.iter().try_for_each(|instance| check_id(instance))?;
        profile.rebalance_timeout = profile.rebalance_timeout.min(MAX_REBALANCE_TIMEOUT);
        if !SESSION_TIMEOUTS.contains(&profile.session_timeout) {
            return Err(ErrorCode::SessionTimeout.into());
        }
        if profile.protocols.len() > MAX_PROTOCOLS || check_id(&join.protocol_type).is_err() {
            return Err(ErrorCode::InconsistentProtocol.into());
        }
        self.ask(coordinator(&self.cluster, &join.group)?, JoinGroup(join)).await
    }

    /// Returns the member's assignment, once the group leader's assignments have been saved.
    pub async fn sync_group(&self, sync: Sync) -> Result<Assigned> {
        self.ask(coordinator(&self.cluster, &sync.by.group)?, SyncGroup(sync)).await
    }

    /// Renews the member's session. Fails if the member must join again.
    pub async fn heartbeat(&self, by: Membership) -> Result<()> {
        self.ask(coordinator(&self.cluster, &by.group)?, Heartbeat(by)).await
    }

    pub async fn leave_group(&self, by: Membership) -> Result<()> {
        self.ask(coordinator(&self.cluster, &by.group)?, LeaveGroup(by)).await
    }

    /// Deletes a group and its committed offsets. Fails if the group has members.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        self.describe_group(group).await?.ok_or_else(|| no_such_group(group))?;
        self.ask(coordinator(&self.cluster, group)?, DeleteGroup(group.to_owned())).await
    }
}

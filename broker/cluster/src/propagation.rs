//! Waits until shards have committed a catalog change to their own logs.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use logmill_catalog::Change;
use logmill_types::{CatalogVersion, Error, ErrorCode, ErrorKind, RequestId, Result, ShardId};

use crate::Cluster;

impl Cluster {
    /// Commits a change, and waits until it has taken effect on every shard that has a quorum.
    pub async fn apply_change(&self, request: RequestId, change: Change) -> Result<()> {
        let change = match change {
            Change::SetSecret { secret, replaces } => {
                Change::SetSecret { secret: self.encrypt_secret(secret).await?, replaces }
            }
            other => other,
        };
        self.await_effect(self.change_catalog(request, change).await?).await
    }

    /// Waits until `shards` know this node's catalog. A shard drops messages for partitions it has yet to create.
    pub async fn await_destinations(&self, shards: impl IntoIterator<Item = ShardId>) -> Result<()> {
        let shards = Vec::from_iter(BTreeSet::from_iter(shards));
        self.shards_know(shards, self.catalog().version).await.map_err(Error::without_effect)
    }

    /// Waits until `version` has taken effect on every shard that has a quorum.
    pub async fn await_effect(&self, version: CatalogVersion) -> Result<()> {
        // A shard without a quorum commits nothing, and applies the change as soon as it can, so it is skipped.
        let knows = |shard| async move {
            let known = self.shards_know(vec![shard], version).await;
            known.or_else(|error| if error.code() == Some(ErrorCode::NoQuorum) { Ok(()) } else { Err(error) })
        };
        let known = try_join_all(self.all_shards().into_iter().map(knows).collect::<Vec<_>>()).await;
        known.map(drop).map_err(|error| {
            error.context("the change has yet to reach every shard").with_kind(ErrorKind::UnknownOutcome)
        })
    }

    /// Waits until each of `shards` has committed `version` of the catalog. It fails if one has no leader.
    pub async fn shards_know(&self, shards: Vec<ShardId>, version: CatalogVersion) -> Result<()> {
        let knows = |shard| async move {
            let mut view = self.watch_view();
            let _ = view.wait_for(|view| view.catalog_version(shard) >= version).await;
            Ok(())
        };
        let behind = shards.into_iter().filter(|shard| self.view().catalog_version(*shard) < version);
        let waits: Vec<_> = behind.map(|shard| self.with_leader(shard, move |_| knows(shard))).collect();
        try_join_all(waits).await.map(drop)
    }
}

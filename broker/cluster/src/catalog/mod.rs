//! The catalog: topics, tables and jobs, as rows in a Raft group of their own.
//!
//! A change is checked against one version, and applied only if that version is still the current one.

mod draft;
mod jobs;
mod placement;
mod rows;
mod topic_config;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use logmill_proto::catalog::{Catalog, Change, Topic};
use logmill_proto::{CatalogVersion, Error, RequestId, Result, TopicId};
use logmill_shard::{Command, Outcome};
use tokio::sync::watch;

use self::draft::Draft;
use crate::Cluster;

/// A client retries within seconds, and changes are rare.
const REMEMBERED_REQUESTS: usize = 256;

#[derive(Default)]
pub struct CatalogState {
    pub catalog: Arc<Catalog>,
    pub topics_by_id: HashMap<TopicId, Arc<Topic>>,
    /// Oldest first.
    recent_requests: VecDeque<RequestId>,
}

impl CatalogState {
    pub fn was_done(&self, request: RequestId) -> bool {
        self.recent_requests.contains(&request)
    }
}

impl Cluster {
    pub fn catalog(&self) -> Arc<CatalogState> {
        self.catalog.borrow().clone()
    }

    pub fn watch_catalog(&self) -> watch::Receiver<Arc<CatalogState>> {
        self.catalog.subscribe()
    }

    pub(crate) fn refresh_catalog(&self) -> Result<()> {
        let shard = self.catalog_group.shard();
        if *shard.watch_catalog_version().borrow() > self.catalog().catalog.version {
            let (version, rows) = shard.catalog_rows()?;
            let fresh = Arc::new(rows::decode(version, rows)?);
            self.catalog.send_if_modified(|known| {
                let is_newer = known.catalog.version < version;
                if is_newer {
                    *known = fresh;
                }
                is_newer
            });
        }
        Ok(())
    }

    pub(crate) async fn follow_catalog(self: Arc<Self>) -> Result<()> {
        let mut version = self.catalog_group.shard().watch_catalog_version();
        while version.changed().await.is_ok() {
            self.refresh_catalog()?;
        }
        Ok(())
    }

    /// Commits a change, unless `request` was made before. Returns a version that holds it.
    pub async fn change_catalog(&self, request: RequestId, change: Change) -> Result<CatalogVersion> {
        let _one_at_a_time = self.changing_catalog.lock().await;
        self.refresh_catalog()?;
        let before = self.catalog();
        if before.was_done(request) {
            return Ok(before.catalog.version);
        }
        let mut draft = Draft::after(&before.catalog, self.groups().len() as u32);
        draft.apply(change)?;

        let mut requests = before.recent_requests.clone();
        requests.extend(Some(request).filter(|request| request.0 != 0));
        requests.drain(..requests.len().saturating_sub(REMEMBERED_REQUESTS));
        let update = rows::difference(&before.catalog, &draft.catalog, requests);
        match self.catalog_group.propose(Command::UpdateCatalog(update)).await? {
            Outcome::Done => self.refresh_catalog().map(|()| draft.catalog.version),
            _ => Err(Error::unavailable("the catalog changed while a change to it was being checked")),
        }
    }
}

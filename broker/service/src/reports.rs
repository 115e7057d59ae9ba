//! Lists and descriptions of topics, groups, jobs and users. A list has only the entries that the user may describe.

use std::collections::BTreeMap;

use futures::{StreamExt, TryFutureExt, TryStreamExt};
use logmill_shard::commands::Transaction;
use logmill_topics::{GroupSummary, GroupView, Transactions};
use logmill_types::access::Action::{Describe, Read};
use logmill_types::access::Resource;
use logmill_types::admin::{
    AclInfo, ClusterInfo, GroupInfo, JobHistory, JobInfo, TopicInfo, TransactionInfo, UserInfo,
};
use logmill_types::jobs::WaitReason;
use logmill_types::{Error, ErrorKind, Result, ShardId};

use crate::RequestContext;

/// Collects the entries of a list. If an entry is deleted meanwhile, the list fails with a retriable error.
async fn list<T>(entries: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    const AT_ONCE: usize = 16;
    let listed: Result<_> = futures::stream::iter(entries).buffered(AT_ONCE).try_collect().await;
    listed
        .map_err(|error| if error.kind() == ErrorKind::NotFound { Error::unavailable(error.message()) } else { error })
}

impl RequestContext {
    pub(crate) fn sees(&self, resource: Resource, name: &str) -> bool {
        self.may(Describe, resource, name)
    }

    fn without_hidden_jobs(&self, mut topic: TopicInfo) -> TopicInfo {
        topic.read_by.retain(|job| self.sees(Resource::Job, job));
        topic.held_by.take_if(|job| !self.sees(Resource::Job, job));
        topic
    }

    pub async fn topics(&self) -> Result<Vec<TopicInfo>> {
        self.require_login()?;
        let catalog = self.cluster().fresh_catalog().await?;
        let topics = catalog.topics.values().filter(|topic| self.sees(Resource::Topic, &topic.name));
        let topics: Vec<_> = topics.map(|topic| self.service.topics.fetcher.topic_info(&catalog, topic)).collect();
        Ok(list(topics).await?.into_iter().map(|topic| self.without_hidden_jobs(topic)).collect())
    }

    pub async fn topic(&self, name: &str) -> Result<TopicInfo> {
        self.require_login()?;
        let catalog = self.cluster().fresh_catalog().await?;
        self.require(Describe, Resource::Topic, name)?;
        let mut tables: Vec<_> = catalog.tables.values().filter(|table| table.topic == name).collect();
        tables.sort_by_key(|table| !table.name.eq_ignore_ascii_case(name));
        let table_definitions = tables.into_iter().map(|table| table.definition.clone()).collect();
        let info = self.service.topics.fetcher.topic_info(&catalog, catalog.topic(name)?).await?;
        Ok(self.without_hidden_jobs(TopicInfo { table_definitions, ..info }))
    }

    /// Returns the sizes of this node's replicas, by topic and partition, of the partitions that `is_asked` selects.
    pub fn replica_sizes(&self, is_asked: impl Fn(&str, u32) -> bool) -> Result<BTreeMap<String, BTreeMap<u32, u64>>> {
        self.require_on_cluster(Describe)?;
        let (catalog, fetcher) = (self.cluster().catalog(), &self.service.topics.fetcher);
        let sizes = catalog.topics.values().filter(|topic| self.sees(Resource::Topic, &topic.name)).map(|topic| {
            let asked = topic.partitions().filter(|(id, _)| is_asked(&topic.name, id.index));
            let stored = asked.filter_map(|(id, shard)| Some((id.index, fetcher.stored_bytes(shard, id)?)));
            (topic.name.clone(), stored.collect())
        });
        Ok(sizes.collect())
    }

    /// Lists the groups that these shards coordinate.
    pub async fn group_summaries(&self, shards: Vec<ShardId>) -> Result<Vec<GroupSummary>> {
        self.require_login()?;
        let mut groups = self.service.topics.groups.groups(shards).await?;
        groups.retain(|group| self.sees(Resource::Group, &group.name));
        Ok(groups)
    }

    pub async fn groups(&self) -> Result<Vec<GroupInfo>> {
        let groups = self.group_summaries(self.cluster().all_shards()).await?;
        list(groups.iter().map(|group| self.group(&group.name)).collect()).await
    }

    pub async fn group(&self, name: &str) -> Result<GroupInfo> {
        self.require_on_group(Describe, name)?;
        let mut group = self.service.topics.groups.group_info(name).await?;
        group.partitions.retain(|partition| self.sees(Resource::Topic, &partition.topic));
        Ok(group)
    }

    pub async fn describe_group(&self, name: &str) -> Result<Option<GroupView>> {
        self.require_on_group(Describe, name)?;
        self.service.topics.groups.describe_group(name).await
    }

    pub async fn transaction(&self, id: &str) -> Result<Option<Transaction>> {
        self.require(Describe, Resource::TransactionalId, id)?;
        self.service.topics.transactions.transaction(id).await
    }

    /// Lists the transactions that these shards coordinate, without their participants.
    pub async fn transactions(&self, shards: Vec<ShardId>) -> Result<Vec<Transaction>> {
        self.require_login()?;
        let mut all = self.service.topics.transactions.transactions(shards).await?;
        all.retain(|transaction| self.sees(Resource::TransactionalId, &transaction.id));
        Ok(all)
    }

    pub async fn open_transactions(&self) -> Result<Vec<TransactionInfo>> {
        self.require_login()?;
        let mut open = self.service.topics.transactions.open_transactions().await?;
        open.retain(|transaction| self.sees(Resource::TransactionalId, &transaction.id));
        Ok(open)
    }

    /// Describes the cluster. It needs no permission, because clients use it to discover the other nodes.
    pub async fn cluster_info(&self) -> ClusterInfo {
        let (mut info, catalog) = (self.cluster().fresh_info().await, self.cluster().catalog());
        let jobs = catalog.jobs.values().filter(|job| self.sees(Resource::Job, &job.name));
        info.warnings.extend(jobs.filter_map(|job| self.service.jobs.monitor.rebuild_warning(job)));
        let clock = &self.service.topics.clock;
        let doubt = "the clock has jumped forward by days. In case it is wrong, retention and compaction wait for";
        info.warnings.extend(clock.doubts_clock().then(|| format!("{doubt} {}", clock.describe_doubt())));
        info
    }

    pub async fn jobs(&self) -> Result<Vec<JobInfo>> {
        self.require_login()?;
        let catalog = self.service.jobs.monitor.catalog_for_report(|catalog| !catalog.jobs.is_empty()).await?;
        let jobs = catalog.jobs.values().filter(|job| self.sees(Resource::Job, &job.name));
        let monitor = &self.service.jobs.monitor;
        list(jobs.map(|job| monitor.job_info(&catalog, job).map_ok(|info| self.without_values(job, info))).collect())
            .await
    }

    pub async fn job(&self, name: &str) -> Result<JobInfo> {
        self.require(Describe, Resource::Job, name)?;
        let catalog = self.service.jobs.monitor.catalog_for_report(|catalog| catalog.job(name).is_ok()).await?;
        let job = catalog.job(name)?;
        let mut info = self.without_values(job, self.service.jobs.monitor.job_info(&catalog, job).await?);
        if info.wait_reason() != Some(WaitReason::Quorum) {
            // The rest of the report is still of use if a leader has just gone.
            let _ = self.service.jobs.runner.add_activity(&catalog, job, &mut info).await;
            if self.reads_input_of(job) {
                info.warnings.extend(self.service.jobs.monitor.field_warnings(&catalog, job).await);
            }
            for input in &job.inputs {
                info.warnings.extend(logmill_engine::Broker::silence_warnings(self, &input.topic).await);
            }
        }
        Ok(info)
    }

    pub async fn job_history(&self, name: &str) -> Result<JobHistory> {
        self.require(Describe, Resource::Job, name)?;
        self.service.jobs.monitor.job_history(name).await
    }

    pub async fn job_state(&self, name: &str, key: Option<&[u8]>) -> Result<String> {
        self.require(Read, Resource::Job, name)?;
        self.service.jobs.monitor.job_state(name, key).await
    }

    pub async fn users(&self) -> Result<Vec<UserInfo>> {
        self.require_on_cluster(Describe)?;
        let catalog = self.cluster().fresh_catalog().await?;
        let users = catalog.users.iter().map(|(name, user)| UserInfo {
            name: name.clone(),
            has_password: user.password.is_some(),
            bytes_per_second: user.quota.bytes_per_second,
            statements: user.quota.statements,
        });
        Ok(users.collect())
    }

    pub async fn acls(&self) -> Result<Vec<AclInfo>> {
        self.require_on_cluster(Describe)?;
        let catalog = self.cluster().fresh_catalog().await?;
        Ok(catalog.users.iter().flat_map(|(name, user)| user.acls.iter().map(|acl| acl.to_info(name))).collect())
    }
}

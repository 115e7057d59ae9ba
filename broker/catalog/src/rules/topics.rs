//! The catalog's rules for topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_types::limits::MAX_PARTITIONS_PER_TOPIC;
use logmill_types::partitioner::partition_for;
use logmill_types::topic_config::{self, Config};
use logmill_types::units::counted;
use logmill_types::{Error, ErrorKind, Result, ShardId, TopicId};

use super::{Draft, already_exists, check_name, conflict, placement};
use crate::Topic;

const REMEMBERED_TOPICS: usize = 512;

fn name_hash(name: &str) -> u32 {
    partition_for(name.as_bytes(), u32::MAX)
}

pub(super) fn check_count(partitions: u32) -> Result<()> {
    if (1..=MAX_PARTITIONS_PER_TOPIC).contains(&partitions) {
        return Ok(());
    }
    Err(Error::invalid(format!("a topic cannot have {partitions} partitions"))
        .with_help(format!("give it from 1 to {MAX_PARTITIONS_PER_TOPIC}")))
}

impl Draft {
    pub(super) fn create_topic(&mut self, name: &str, partitions: u32, config: Config) -> Result<()> {
        check_count(partitions)?;
        topic_config::check(&config)?;
        self.add_topic(name, placement::place(&self.catalog, self.shards, partitions), config, None)
    }

    fn check_room(&self, name: &str, more: usize) -> Result<()> {
        let partitions: usize = self.catalog.topics.values().map(|topic| topic.placement.len()).sum();
        if partitions + more <= self.max_partitions {
            return Ok(());
        }
        let problem = format!("topic `{name}` would take the cluster past {} partitions", self.max_partitions);
        Err(Error::new(ErrorKind::TooLarge, problem)
            .with_help("use fewer partitions, delete a topic, or let the nodes open more files (`ulimit -Hn`)"))
    }

    pub(super) fn add_topic(
        &mut self,
        name: &str,
        placement: Vec<ShardId>,
        config: Config,
        owner: Option<String>,
    ) -> Result<()> {
        check_name("topic", name)?;
        if self.catalog.topics.contains_key(name) {
            return Err(already_exists("topic", name));
        }
        self.check_room(name, placement.len())?;
        let (id, is_recreated) = (TopicId(self.next_id()), self.catalog.deleted_topics.contains(&name_hash(name)));
        let topic = Topic { id, name: name.to_owned(), placement, config, owner, has_grown: false, is_recreated };
        self.catalog.topics.insert(name.to_owned(), Arc::new(topic));
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, name: &str) -> Result<()> {
        self.catalog.topic(name)?;
        if let Some(job) = self.catalog.jobs_writing(name).chain(self.catalog.jobs_reading(name)).next() {
            let problem = format!("topic `{name}` cannot be deleted: job `{}` uses it", job.name);
            return Err(conflict(problem, format!("delete the job first, with `logmill job delete {}`", job.name)));
        }
        self.catalog.topics.remove(name);
        self.remember_deleted(name);
        Ok(())
    }

    pub(super) fn remember_deleted(&mut self, name: &str) {
        let deleted = &mut self.catalog.deleted_topics;
        deleted.push(name_hash(name));
        deleted.drain(..deleted.len().saturating_sub(REMEMBERED_TOPICS));
    }

    pub(super) fn alter_topic(
        &mut self,
        name: &str,
        partitions: Option<u32>,
        config: BTreeMap<String, Option<String>>,
    ) -> Result<()> {
        let mut topic = Topic::clone(self.catalog.topic(name)?);
        for (setting, value) in config {
            topic_config::find(&setting)?;
            match value {
                Some(value) => topic.config.insert(setting, value),
                None => topic.config.remove(&setting),
            };
        }
        topic_config::check(&topic.config)?;
        self.require_writers_with_schemas(&topic)?;
        if let Some(wanted) = partitions.filter(|wanted| *wanted != topic.partition_count()) {
            self.add_partitions(&mut topic, wanted)?;
        }
        self.catalog.topics.insert(name.to_owned(), Arc::new(topic));
        Ok(())
    }

    /// A job's output is not validated record by record, so a job must write with the subject that the topic enforces.
    pub(super) fn require_writers_with_schemas(&self, topic: &Topic) -> Result<()> {
        let enforced = [(topic_config::KEY_VALIDATION, "key"), (topic_config::VALUE_VALIDATION, "value")];
        for (at, (_, part)) in enforced.iter().enumerate().filter(|(_, (setting, _))| setting.is_on(&topic.config)) {
            let (subject, mut writers) = (format!("{}-{part}", topic.name), self.catalog.jobs_writing(&topic.name));
            if let Some(job) = writers.find(|job| job.program.requirements.subjects[at].as_ref() != Some(&subject)) {
                let (topic, job) = (&topic.name, &job.name);
                let problem = format!("topic `{topic}` cannot enforce subject `{subject}` on job `{job}`");
                return Err(conflict(problem, "have the job insert into a table whose format uses that subject"));
            }
        }
        Ok(())
    }

    fn add_partitions(&mut self, topic: &mut Topic, wanted: u32) -> Result<()> {
        let (name, has) = (topic.name.clone(), topic.partition_count());
        check_count(wanted)?;
        if wanted < has {
            let problem = format!("topic `{name}` has {}, and cannot lose any", counted(has.into(), "partition"));
            return Err(Error::invalid(problem).with_help("copy it to a new topic that has fewer"));
        }
        if let Some(job) = &topic.owner {
            let problem = format!("the partitions of topic `{name}` follow the tasks of job `{job}`");
            return Err(conflict(problem, "copy it to another topic with CREATE JOB"));
        }
        let before = topic.placement.clone();
        self.check_room(&name, (wanted - has) as usize)?;
        placement::extend(&self.catalog, self.shards, topic, wanted);
        topic.has_grown = true;
        self.follow_growth(&name, &before, &topic.placement)
    }

    /// Extends the jobs that use a topic to its new partitions. An unkeyed view with the same placement also grows,
    /// because its watermark would not hold if two input partitions shared one output partition.
    fn follow_growth(&mut self, name: &str, before: &[ShardId], after: &[ShardId]) -> Result<()> {
        if let Some(operation) = self.catalog.operation_over(name) {
            let help = format!("let it end, or run `logmill job cancel {}`", operation.job);
            return Err(conflict(operation.describe(), help));
        }
        let wanted = after.len() as u32;
        // A new revision restarts the tasks, so they learn of the new partitions in the entry that creates them.
        for job in self.catalog.jobs.values_mut() {
            if job.output_topic == name || job.inputs.iter().any(|input| input.topic == name) {
                let job = Arc::make_mut(job);
                job.revision = self.catalog.version;
                job.inputs.iter_mut().filter(|input| input.topic == name).for_each(|input| input.cover(wanted));
            }
        }
        let readers = self.catalog.jobs_reading(name).filter(|job| job.inputs.len() == 1 && !job.is_sink());
        let outputs = readers.filter_map(|job| {
            self.catalog.topics.get(&job.output_topic).filter(|_| job.key_groups() as usize <= before.len())
        });
        let follows = |topic: &&Arc<Topic>| topic.owner.is_some() && !topic.is_compacted() && topic.placement == before;
        for view in outputs.filter(follows).cloned().collect::<Vec<_>>() {
            self.check_room(&view.name, after.len() - before.len())?;
            let grown = Topic { placement: after.to_vec(), ..Topic::clone(&view) };
            self.catalog.topics.insert(view.name.clone(), Arc::new(grown));
            self.follow_growth(&view.name, before, after)?;
        }
        Ok(())
    }
}

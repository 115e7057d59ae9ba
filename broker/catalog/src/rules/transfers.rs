//! The catalog's rules for exports and imports.

use std::sync::Arc;

use logmill_types::names::fold_case;
use logmill_types::registry::Registry;
use logmill_types::{Error, JobId, Result, ShardId, topic_config};

use super::topics::check_count;
use super::{Draft, check_name, conflict};
use crate::transfer::{Definitions, Transfer, TransferChange};
use crate::{Hold, Job, digest};

impl Draft {
    pub(super) fn change_transfer(&mut self, change: TransferChange) -> Result<()> {
        let current = self.catalog.transfer.clone();
        let is_export = |own| matches!(current, Some(Transfer::Export { id, .. }) if id == own);
        let is_import = |own: &str| matches!(&current, Some(Transfer::Import { checksum }) if checksum == own);
        match change {
            TransferChange::Export { id, now, until, is_renewal } => {
                let is_under_way = current.as_ref().is_some_and(|current| current.is_under_way(now));
                if is_renewal && !(is_under_way && is_export(id)) {
                    return Err(Error::unavailable("the export was out of touch with the cluster for too long"));
                }
                if is_under_way && !is_export(id) {
                    let help = "let it end. An export whose node has died ends within a minute";
                    return Err(conflict("another export or an import is under way".to_owned(), help));
                }
                self.catalog.transfer = Some(Transfer::Export { id, until });
            }
            TransferChange::EndExport(id) => drop(self.catalog.transfer.take_if(|_| is_export(id))),
            TransferChange::Import { checksum, .. } if is_import(&checksum) => {}
            TransferChange::Import { checksum, definitions, modules } => {
                self.require_empty()?;
                self.catalog.modules.extend(modules.into_iter().map(|module| (digest(&module), module)));
                self.catalog.transfer = Some(Transfer::Import { checksum });
                self.add_definitions(*definitions)?;
            }
            TransferChange::EndImport { checksum } if is_import(&checksum) => {
                self.catalog.transfer = None;
                let names = self.catalog.jobs.keys().filter(|name| self.catalog.operation_on(name).is_none());
                for name in names.cloned().collect::<Vec<_>>() {
                    self.revise(&name, |job| job.hold = None)?;
                }
            }
            TransferChange::EndImport { .. } => {}
        }
        Ok(())
    }

    fn require_empty(&self) -> Result<()> {
        let catalog = &self.catalog;
        let topics = catalog.topics.values().filter(|topic| !topic.is_internal());
        let things = [
            (matches!(catalog.transfer, Some(Transfer::Import { .. })), "an import of another export".to_owned()),
            (!catalog.tables.is_empty() || !catalog.functions.is_empty(), "tables or functions".to_owned()),
            (!catalog.views.is_empty(), "views".to_owned()),
            (!catalog.registry.schemas.is_empty(), "schemas".to_owned()),
        ];
        let mut things = topics.map(|topic| (true, format!("topic `{}`", topic.name))).chain(things);
        things.find(|(is_there, _)| *is_there).map_or(Ok(()), |(_, thing)| {
            Err(conflict(format!("the cluster is not empty: it has {thing}"), "import into a new cluster"))
        })
    }

    /// Adds an export's definitions. Each exported shard maps to one local shard, so co-located data stays together.
    fn add_definitions(&mut self, definitions: Definitions) -> Result<()> {
        let Definitions {
            topics,
            tables,
            views,
            annotations,
            jobs,
            functions,
            schemas,
            subjects,
            registry_settings,
            users,
            clock_corrections,
        } = definitions;
        let known = self.catalog.clock_corrections.len();
        self.catalog.clock_corrections.extend(clock_corrections.into_iter().skip(known));
        let has_users = users.is_some();
        for (name, user) in users.into_iter().flatten() {
            // A user who already exists keeps their password and quota.
            let known = self.catalog.users.entry(name).or_insert_with(|| user.clone());
            Arc::make_mut(known).acls.extend(user.acls.iter().cloned());
        }
        let count = self.shards;
        let here = |shards: &[ShardId]| shards.iter().map(|shard| ShardId(shard.0 % count)).collect::<Vec<_>>();
        for topic in topics {
            check_count(topic.partition_count()).and_then(|()| topic_config::check(&topic.config))?;
            self.add_topic(&topic.name, here(&topic.placement), topic.config.clone(), topic.owner.clone())?;
            let added = self.catalog.topics.entry(topic.name.clone());
            added.and_modify(|new| Arc::make_mut(new).has_grown = topic.has_grown);
        }
        tables.into_iter().try_for_each(|table| self.add_table(Arc::unwrap_or_clone(table)))?;
        (self.catalog.views, self.catalog.annotations) = (views, annotations);
        functions.into_iter().try_for_each(|function| self.create_function(Arc::unwrap_or_clone(function)))?;
        let revision = self.catalog.registry.revision + 1;
        self.catalog.registry = Arc::new(Registry { revision, schemas, subjects, settings: registry_settings });
        for job in jobs {
            check_name("job", &job.name).and_then(|()| check_count(job.owners.len() as u32))?;
            let topics = job.topics_written().into_iter().chain(job.inputs.iter().map(|input| input.topic.clone()));
            topics.into_iter().try_for_each(|topic| self.catalog.topic(&topic).map(drop))?;
            let (id, owners, readers) = (JobId(self.next_id()), here(&job.owners), here(&job.readers));
            let (revision, hold) = (self.catalog.version, Some(Hold::Frozen));
            // If the export has no users, its jobs run with the rights of the administrator who imports it.
            let runs_as = job.runs_as.clone().filter(|_| has_users);
            let job = Job { id, revision, owners, readers, hold, runs_as, ..job };
            self.refuse_cycle(&job)?;
            self.catalog.jobs.insert(fold_case(&job.name), Arc::new(job));
        }
        Ok(())
    }
}

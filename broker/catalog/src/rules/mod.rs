//! Applies changes to a draft of the next catalog version. This file also holds the rules for tables.

mod functions;
mod jobs;
mod nodes;
mod operations;
mod outcomes;
mod placement;
mod renames;
mod replicas;
mod secrets;
mod topics;
mod transfers;
mod users;
mod views;

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_types::limits::MAX_NAME_BYTES;
use logmill_types::names::fold_case;
use logmill_types::units::{counted, excerpt};
use logmill_types::{CatalogVersion, Error, ErrorKind, Result};

use crate::transfer::Transfer;
use crate::{Catalog, Change, Index, Table, TableOptions, digest};

/// The next version of the catalog, to which changes are applied as they are validated.
pub struct Draft {
    pub catalog: Catalog,
    pub shards: u32,
    pub max_partitions: usize,
}

fn conflict(message: String, help: impl Into<String>) -> Error {
    Error::new(ErrorKind::Conflict, message).with_help(help)
}

fn changed_meanwhile() -> Error {
    Error::unavailable("a table, a topic or a job changed while the statement was being planned")
}

fn already_exists(what: &str, name: &str) -> Error {
    Error::new(ErrorKind::AlreadyExists, format!("{what} `{name}` already exists")).with_help("choose another name")
}

/// Checks a name against Kafka's rule for topics. The rule covers tables and jobs too, as topics are named after them.
fn check_name(what: &str, name: &str) -> Result<()> {
    check_name_within(what, name, MAX_NAME_BYTES)
}

fn check_name_within(what: &str, name: &str, most_bytes: usize) -> Result<()> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=most_bytes).contains(&name.len()) && name.bytes().all(legal) && name != "." && name != ".." {
        return Ok(());
    }
    Err(Error::invalid(format!("`{}` cannot be the name of a {what}", excerpt(name).escape_debug()))
        .with_help(format!("use up to {most_bytes} ASCII letters, digits, `.`, `_` and `-`")))
}

impl Draft {
    pub fn after(current: &Catalog, shards: u32, max_partitions: usize) -> Self {
        let catalog = Catalog { version: CatalogVersion(current.version.0 + 1), ..current.clone() };
        Self { catalog, shards, max_partitions }
    }

    pub fn apply(&mut self, change: Change) -> Result<()> {
        self.make(change)?;
        self.settle_annotations();
        self.settle_modules()
    }

    fn make(&mut self, change: Change) -> Result<()> {
        match change {
            Change::All(changes) => changes.into_iter().try_for_each(|change| self.make(change)),
            Change::AddModule(module) => {
                self.catalog.modules.insert(digest(&module), module);
                Ok(())
            }
            Change::EnsureTopic { name, .. } if self.catalog.topics.contains_key(&name) => Ok(()),
            Change::EnsureTopic { name, partitions } => self.create_topic(&name, partitions, BTreeMap::new()),
            Change::CreateFunction(function) => self.create_function(function),
            Change::DropFunction { name } => self.drop_function(&name),
            Change::SetSecret { secret, replaces } => self.set_secret(secret, replaces),
            Change::EncryptSecret(secret) => {
                let stored = self.catalog.secrets.get_mut(&fold_case(&secret.name));
                stored.into_iter().filter(|it| it.encrypted.is_none()).for_each(|it| *it = Arc::new(secret.clone()));
                Ok(())
            }
            Change::CorrectClock { era, now } => {
                if era == self.catalog.clock_corrections.len() {
                    self.catalog.clock_corrections.push(now);
                    // An export's lease was timed by the old clock, so it might never expire.
                    self.catalog.transfer.take_if(|transfer| matches!(transfer, Transfer::Export { .. }));
                }
                Ok(())
            }
            Change::DropSecret { name } => self.drop_secret(&name),
            Change::Transfer(change) => self.change_transfer(*change),
            Change::User(name, change) => self.change_user(name, *change),
            Change::RunAs { job, user } => self.run_as(&job, user),
            Change::CreateTopic { name, partitions, config } => self.create_topic(&name, partitions, config),
            Change::DeleteTopic { name } => self.delete_topic(&name),
            Change::CreateTable { table, partitions } => self.create_table(table, partitions),
            Change::DropTable { name, cascade } => self.drop_table(&name, cascade),
            Change::AlterTable { before, definition } => self.alter_table(&before, definition),
            Change::SetIndexes { before, indexes } => self.set_indexes(&before, indexes),
            Change::SetTableOptions(options) => self.set_table_options(*options),
            Change::SetView { view, before } => self.set_view(view, before),
            Change::DropView { name, cascade } => self.drop_view(&name, cascade),
            Change::Annotate(change) => self.annotate(&change),
            Change::Rename(rename) => self.rename(*rename),
            Change::CreateJob(job, signature) => self.create_job(*job, signature),
            Change::Operation(change) => self.change_operation(*change),
            Change::DropJob { name, cascade } => self.drop_job(&name, cascade),
            Change::PauseJob { name } => self.pause_job(&name),
            Change::ResumeJob { name, skip } => self.resume_job(&name, skip),
            Change::FailJob { name, revision, failure } => self.fail_job(&name, revision, failure),
            Change::FinishJob { name, id, stop } => self.finish_job(&name, id, stop),
            Change::Nodes(change) => self.change_nodes(change),
            Change::AlterTopic { name, partitions, config } => self.alter_topic(&name, partitions, config),
            Change::Registry(edit) => match Arc::make_mut(&mut self.catalog.registry).apply(*edit) {
                true => Ok(()),
                false => Err(conflict("the schema registry has changed meanwhile".to_owned(), "try again")),
            },
        }
    }

    fn next_id(&mut self) -> u64 {
        self.catalog.last_id += 1;
        self.catalog.last_id
    }

    fn require_free_name(&self, name: &str) -> Result<()> {
        let kind = if self.catalog.table(name).is_ok_and(|table| !table.is_view) { "table" } else { "view" };
        self.catalog.relation_name(name).map_or(Ok(()), |existing| Err(already_exists(kind, existing)))
    }

    fn add_table(&mut self, table: Table) -> Result<()> {
        check_name("table", &table.name)?;
        self.require_free_name(&table.name)?;
        self.catalog.tables.insert(fold_case(&table.name), Arc::new(table));
        Ok(())
    }

    fn create_table(&mut self, table: Table, partitions: Option<u32>) -> Result<()> {
        let topic = table.topic.clone();
        self.add_table(table)?;
        match self.catalog.topics.get(&topic).map(|topic| topic.partition_count()) {
            None => self.create_topic(&topic, partitions.unwrap_or(1), BTreeMap::new()),
            Some(has) if partitions.is_some_and(|wanted| wanted != has) => {
                let problem = format!("topic `{topic}` exists, with {}", counted(has.into(), "partition"));
                Err(conflict(problem, "leave out the `partitions` option"))
            }
            Some(_) => Ok(()),
        }
    }

    /// Fails unless the tables are as they were when something was planned.
    fn require_current(&self, tables: &[Arc<Table>]) -> Result<()> {
        let is_current = |table: &Arc<Table>| self.catalog.table(&table.name).is_ok_and(|current| current == table);
        tables.iter().all(is_current).then_some(()).ok_or_else(changed_meanwhile)
    }

    fn alter_table(&mut self, before: &Arc<Table>, definition: String) -> Result<()> {
        self.require_current(std::slice::from_ref(before))?;
        self.redefine(&before.name, definition);
        Ok(())
    }

    fn set_indexes(&mut self, before: &Arc<Table>, indexes: Vec<Index>) -> Result<()> {
        self.require_current(std::slice::from_ref(before))?;
        for Index { name, .. } in indexes.iter().filter(|index| !before.indexes.contains(index)) {
            check_name("index", name)?;
            let mut existing = self.catalog.tables.values().flat_map(|table| &table.indexes);
            if existing.any(|index| fold_case(&index.name) == fold_case(name)) {
                return Err(already_exists("index", name));
            }
        }
        self.catalog.tables.insert(fold_case(&before.name), Arc::new(Table { indexes, ..Table::clone(before) }));
        Ok(())
    }

    fn set_table_options(&mut self, options: TableOptions) -> Result<()> {
        if options.planned_at.0 + 1 != self.catalog.version.0 {
            return Err(changed_meanwhile());
        }
        options.definitions.into_iter().for_each(|(table, definition)| self.redefine(&table, definition));
        options.programs.into_iter().try_for_each(|(name, program)| {
            self.make_way(&name)?;
            self.revise(&name, |job| job.program = program)
        })
    }

    fn redefine(&mut self, table: &str, definition: String) {
        if let Some(table) = self.catalog.tables.get_mut(&fold_case(table)) {
            Arc::make_mut(table).definition = definition;
        }
    }

    fn drop_table(&mut self, name: &str, cascade: bool) -> Result<()> {
        let name = self.catalog.table(name)?.name.clone();
        let users = self.catalog.jobs.values().filter(|job| job.tables.contains(&name));
        self.drop_dependents(&name, users.map(|job| job.name.clone()).collect(), cascade)?;
        self.catalog.tables.remove(&fold_case(&name));
        self.drop_views_over(&name, cascade)
    }
}

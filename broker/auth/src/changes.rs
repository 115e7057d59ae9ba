//! The permissions that each catalog change requires, and its description in the audit topic.

use logmill_catalog::{AUDIT_TOPIC, Catalog, Change, Job, JobOutput, NewJob, Program, Rename};
use logmill_types::Result;
use logmill_types::access::{Action, Resource, UserChange};

use crate::Principal;

/// Returns the jobs that match `first`, and every job that dropping them with CASCADE would also drop.
fn with_dependents(catalog: &Catalog, first: impl Fn(&Job) -> bool) -> Vec<&Job> {
    let (mut going, mut staying): (Vec<_>, Vec<_>) =
        catalog.jobs.values().map(|job| &**job).partition(|job| first(job));
    let mut next = 0;
    while let Some(gone) = going.get(next).map(|job| job.name.clone()) {
        let is_owned = |topic: &str| catalog.topics.get(topic).is_some_and(|it| it.owner.as_ref() == Some(&gone));
        let is_on_owned = |table: &String| catalog.table(table).is_ok_and(|table| is_owned(&table.topic));
        let depends = |job: &mut &Job| {
            job.inputs.iter().any(|input| is_owned(&input.topic)) || job.tables.iter().any(is_on_owned)
        };
        going.extend(staying.extract_if(.., depends));
        next += 1;
    }
    going
}

impl Principal {
    fn on_topic(&self, action: Action, name: &str) -> Result<()> {
        self.require(action, Resource::Topic, name)
    }

    /// Checks an action on a table under its stored name, because table lookup ignores case and ACLs do not.
    fn on_table(&self, catalog: &Catalog, action: Action, name: &str) -> Result<()> {
        self.on_topic(action, catalog.relation_name(name).map_or(name, |stored| stored))
    }

    /// Checks that the user may drop everything that CASCADE drops along with `name`. `uses` selects the first jobs.
    fn may_cascade(&self, catalog: &Catalog, name: &str, uses: impl Fn(&Job) -> bool) -> Result<()> {
        let jobs: Vec<_> = with_dependents(catalog, uses).into_iter().map(|job| job.name.clone()).collect();
        jobs.iter().try_for_each(|job| self.require(Action::Delete, Resource::Job, job))?;
        let views = catalog.views_over(jobs.into_iter().chain(catalog.relation_name(name).cloned()).collect());
        views.iter().try_for_each(|view| self.on_topic(Action::Delete, view))
    }

    /// A rename moves records from under one name's ACLs to another's, so it needs the rights to copy and delete them.
    fn may_rename(&self, catalog: &Catalog, Rename { from, to, .. }: &Rename) -> Result<()> {
        for (old, new) in catalog.renamed_topics(from, to).iter().take(1).chain([&(from.clone(), to.clone())]) {
            [(Action::Read, old), (Action::Delete, old), (Action::Create, new)]
                .into_iter()
                .try_for_each(|(action, name)| self.on_topic(action, name))?;
        }
        if catalog.table(from).is_ok_and(|table| table.is_view) {
            self.require(Action::Delete, Resource::Job, from)?;
            self.require(Action::Create, Resource::Job, to)?;
            [".late", ".rejected"].iter().try_for_each(|end| self.on_topic(Action::Read, &format!("{from}{end}")))?;
        }
        Ok(())
    }

    pub fn may_run<'a>(&self, program: &Program, mut inputs: impl Iterator<Item = &'a String>) -> Result<()> {
        inputs.try_for_each(|topic| self.on_topic(Action::Read, topic))?;
        program.requirements.side_outputs.iter().try_for_each(|topic| self.on_topic(Action::Write, topic))
    }

    fn may_create(&self, catalog: &Catalog, job: &NewJob) -> Result<()> {
        self.require(Action::Create, Resource::Job, &job.name)?;
        self.may_run(&job.program, job.inputs.iter().map(|input| &input.topic))?;
        let mut own = vec![format!("{}.late", job.name), format!("{}.rejected", job.name)];
        match &job.output {
            JobOutput::Outside => self.require_on_cluster(Action::Alter)?,
            JobOutput::Topic(topic) => self.on_topic(Action::Write, topic)?,
            JobOutput::View { .. } => self.on_topic(Action::Create, own.push_mut(job.name.clone()))?,
        }
        // The job takes over any of these topics that already exist, so the user must be allowed to delete them.
        own.iter()
            .filter(|name| catalog.topics.contains_key(*name))
            .try_for_each(|it| self.on_topic(Action::Delete, it))
    }

    pub fn may_make(&self, catalog: &Catalog, change: &Change) -> Result<()> {
        use Action::*;
        let exists = |topic: &str| catalog.topics.contains_key(topic);
        match change {
            Change::All(changes) => changes.iter().try_for_each(|change| self.may_make(catalog, change)),
            // A login is enough, because a module is kept only along with a job or a function.
            Change::AddModule(_) => self.require_login(),
            Change::EnsureTopic { name, .. } if exists(name) => self.on_topic(Describe, name),
            Change::CreateTopic { name, .. } | Change::EnsureTopic { name, .. } => self.on_topic(Create, name),
            Change::DeleteTopic { name } => self.on_topic(Delete, name),
            // Only administrators may alter the audit topic, because a short retention could erase it.
            Change::AlterTopic { name, .. } if name == AUDIT_TOPIC => self.require_on_cluster(Alter),
            Change::AlterTopic { name, partitions, config } => {
                let needs = [(Alter, partitions.is_some() || config.is_empty()), (AlterConfigs, !config.is_empty())];
                needs.iter().filter(|(_, is_needed)| *is_needed).try_for_each(|(need, _)| self.on_topic(*need, name))
            }
            Change::CreateTable { table, .. } => {
                self.on_topic(Create, &table.name)?;
                self.on_topic(if exists(&table.topic) { Describe } else { Create }, &table.topic)
            }
            Change::AlterTable { before, .. } | Change::SetIndexes { before, .. } => self.on_topic(Alter, &before.name),
            Change::SetTableOptions(options) => self.on_topic(Alter, &options.table),
            Change::DropTable { name, cascade } => {
                self.on_table(catalog, Delete, name)?;
                let uses = |job: &Job| catalog.table(name).is_ok_and(|table| job.tables.contains(&table.name));
                if *cascade { self.may_cascade(catalog, name, uses) } else { Ok(()) }
            }
            Change::SetView { view, before } => {
                self.on_topic(if before.is_some() { Alter } else { Create }, &view.name)
            }
            Change::DropView { name, cascade } => {
                self.on_table(catalog, Delete, name)?;
                let uses = |job: &Job| job.program.requirements.views.iter().any(|it| it.eq_ignore_ascii_case(name));
                if *cascade { self.may_cascade(catalog, name, uses) } else { Ok(()) }
            }
            Change::Annotate(change) => self.on_table(catalog, Alter, &change.table),
            Change::Rename(rename) => self.may_rename(catalog, rename),
            Change::CreateJob(job, _) => self.may_create(catalog, job),
            Change::DropJob { name, cascade } => {
                self.require(Delete, Resource::Job, name)?;
                let is_it = |job: &Job| job.name.eq_ignore_ascii_case(name);
                if *cascade { self.may_cascade(catalog, name, is_it) } else { Ok(()) }
            }
            Change::PauseJob { name } | Change::ResumeJob { name, .. } | Change::FinishJob { name, .. } => {
                self.require(Alter, Resource::Job, name)
            }
            Change::CreateFunction(function) => self.require(Create, Resource::Job, &function.name),
            Change::DropFunction { name } => self.require(Delete, Resource::Job, name),
            Change::SetSecret { .. }
            | Change::DropSecret { .. }
            | Change::User(..)
            | Change::RunAs { .. }
            | Change::EncryptSecret(_)
            | Change::CorrectClock { .. }
            | Change::Nodes(_)
            | Change::FailJob { .. }
            | Change::Registry(_)
            | Change::Operation(_)
            | Change::Transfer(_) => self.require_on_cluster(Alter),
        }
    }
}

pub fn created_job(change: &Change) -> Option<&str> {
    match change {
        Change::All(changes) => changes.iter().find_map(created_job),
        Change::CreateJob(job, _) => Some(&job.name),
        _ => None,
    }
}

/// Returns the names that the user supplied in the change, separated by spaces.
pub fn given_names(change: &Change) -> String {
    use Change::*;
    match change {
        All(changes) => changes.iter().map(given_names).collect::<Vec<_>>().join(" "),
        CreateTopic { name, .. } | EnsureTopic { name, .. } | DeleteTopic { name } | AlterTopic { name, .. } => {
            name.clone()
        }
        DropTable { name, .. } | DropFunction { name } | DropSecret { name } | User(name, _) => name.clone(),
        DropJob { name, .. } | PauseJob { name } | ResumeJob { name, .. } | FinishJob { name, .. } => name.clone(),
        CreateTable { table, .. } => table.name.clone(),
        AlterTable { before, .. } | SetIndexes { before, .. } => before.name.clone(),
        SetTableOptions(options) => options.table.clone(),
        SetView { view, .. } => view.name.clone(),
        DropView { name, .. } => name.clone(),
        Annotate(change) => change.table.clone(),
        Rename(rename) => format!("{} {}", rename.from, rename.to),
        CreateJob(job, _) => job.name.clone(),
        CreateFunction(function) => function.name.clone(),
        SetSecret { secret, .. } => secret.name.clone(),
        _ => String::new(),
    }
}

/// Describes a change for the audit topic. The text never contains a password or the value of a secret.
pub fn describe(change: &Change) -> String {
    match change {
        Change::All(changes) => changes.iter().map(describe).collect::<Vec<_>>().join(", "),
        Change::AddModule(_) => "add a module".to_owned(),
        Change::CreateTopic { name, .. } => format!("create topic `{name}`"),
        Change::EnsureTopic { name, .. } => format!("create topic `{name}` if it is missing"),
        Change::DeleteTopic { name } => format!("delete topic `{name}`"),
        Change::AlterTopic { name, partitions, config } => {
            let config = config.iter().map(|(name, value)| format!("{name}={}", value.as_deref().unwrap_or("default")));
            let all: Vec<_> = partitions.iter().map(|count| format!("partitions={count}")).chain(config).collect();
            format!("alter topic `{name}`: {}", all.join(", "))
        }
        Change::CreateTable { table, .. } => format!("create table `{}`", table.name),
        Change::AlterTable { before, .. } => format!("alter table `{}`", before.name),
        Change::SetIndexes { before, .. } => format!("change the indexes of table `{}`", before.name),
        Change::SetTableOptions(options) => format!("alter table `{}`", options.table),
        Change::DropTable { name, .. } => format!("drop table `{name}`"),
        Change::SetView { view, before: None } => format!("create view `{}`", view.name),
        Change::SetView { view, .. } => format!("replace view `{}`", view.name),
        Change::DropView { name, .. } => format!("drop view `{name}`"),
        Change::Annotate(change) => format!("change a comment, an owner or labels of `{}`", change.table),
        Change::Rename(rename) => format!("rename `{}` to `{}`", rename.from, rename.to),
        Change::CreateJob(job, _) => format!("create job `{}`", job.name),
        Change::DropJob { name, .. } => format!("drop job `{name}`"),
        Change::PauseJob { name } => format!("pause job `{name}`"),
        Change::ResumeJob { name, .. } => format!("resume job `{name}`"),
        Change::CreateFunction(function) => format!("create function `{}`", function.name),
        Change::DropFunction { name } => format!("drop function `{name}`"),
        Change::SetSecret { secret, .. } => format!("set secret `{}`", secret.name),
        Change::DropSecret { name } => format!("drop secret `{name}`"),
        Change::User(name, change) => match &**change {
            UserChange::Set { password: Some(_), .. } => format!("set the password of user `{name}`"),
            UserChange::Set { .. } => format!("set a quota of user `{name}`"),
            UserChange::Delete => format!("delete user `{name}`"),
            UserChange::AddAcl(acl) => format!("create an ACL for user `{name}`: {acl}"),
            UserChange::RemoveAcl(acl) => format!("delete an ACL of user `{name}`: {acl}"),
        },
        _ => "change the catalog".to_owned(),
    }
}

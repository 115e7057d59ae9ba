//! The catalog's rule for renaming a table or a view. Topics and jobs keep their ids, so no record or state moves.

use std::sync::Arc;

use logmill_types::Result;
use logmill_types::limits::MAX_NAME_BYTES;
use logmill_types::names::fold_case;
use logmill_types::topic_config::{KEY_VALIDATION, VALUE_VALIDATION};

use super::{Draft, already_exists, changed_meanwhile, check_name, check_name_within, conflict};
use crate::{Catalog, Job, Rename, Topic};

impl Catalog {
    /// Returns the old and the new name of each topic that is renamed along with a table or a view.
    pub fn renamed_topics(&self, from: &str, to: &str) -> Vec<(String, String)> {
        match self.table(from) {
            Ok(view) if view.is_view => {
                ["", ".late", ".rejected"].map(|end| (format!("{}{end}", view.name), format!("{to}{end}"))).into()
            }
            Ok(table) if fold_case(&table.topic) == fold_case(from) && self.topics.contains_key(&table.topic) => {
                vec![(table.topic.clone(), to.to_owned())]
            }
            _ => Vec::new(),
        }
    }
}

impl Draft {
    pub(super) fn rename(&mut self, Rename { from, to, planned_at, programs, views }: Rename) -> Result<()> {
        if planned_at.0 + 1 != self.catalog.version.0 {
            return Err(changed_meanwhile());
        }
        check_name("table or view", &to)?;
        self.require_free_name(&to)?;
        let (topics, before) = (self.catalog.renamed_topics(&from, &to), self.catalog.clone());
        let is_materialized = before.table(&from).is_ok_and(|table| table.is_view);
        if is_materialized {
            check_name_within("job", &to, MAX_NAME_BYTES - ".rejected".len())?;
            before.job(&to).map_or(Ok(()), |job| Err(already_exists("job", &job.name)))?;
        }
        topics.iter().try_for_each(|(old, new)| self.rename_topic(old, new, &to))?;
        let rename_topic = |name: &mut String| {
            topics.iter().find(|(old, _)| old == name).into_iter().for_each(|(_, new)| name.clone_from(new));
        };

        let (old_key, new_key, catalog) = (fold_case(&from), fold_case(&to), &mut self.catalog);
        if let Some(mut table) = catalog.tables.remove(&old_key) {
            Arc::make_mut(&mut table).name.clone_from(&to);
            catalog.tables.insert(new_key.clone(), table);
        }
        for table in catalog.tables.values_mut().filter(|table| topics.iter().any(|(old, _)| *old == table.topic)) {
            rename_topic(&mut Arc::make_mut(table).topic);
        }
        if let Some(annotations) = catalog.annotations.remove(&old_key) {
            catalog.annotations.insert(new_key, annotations);
        }
        catalog.views.remove(&old_key);
        catalog.views.extend(views.into_iter().map(|view| (fold_case(&view.name), Arc::new(view))));

        for (name, program) in programs {
            self.make_way(&name)?;
            let old = self.catalog.jobs.remove(&fold_case(&name)).ok_or_else(changed_meanwhile)?;
            let mut job = Job { program, revision: self.catalog.version, ..Job::clone(&old) };
            let own_name = Some(&mut job.name).filter(|_| is_materialized);
            job.tables.iter_mut().chain(own_name).filter(|name| **name == from).for_each(|name| name.clone_from(&to));
            job.inputs.iter_mut().map(|input| &mut input.topic).chain([&mut job.output_topic]).for_each(rename_topic);
            if let (Ok(()), Err(refusal)) = (before.check_rights_of(&old), self.catalog.check_rights_of(&job)) {
                let problem = format!("job `{name}` would fail: {}", refusal.message());
                return Err(conflict(problem, "give its user an ACL for the new name first"));
            }
            self.catalog.jobs.insert(fold_case(&job.name), Arc::new(job));
        }
        Ok(())
    }

    fn rename_topic(&mut self, old: &str, new: &str, new_owner: &str) -> Result<()> {
        let topic = Topic::clone(self.catalog.topic(old)?);
        if self.catalog.topics.contains_key(new) {
            let help = format!("choose another name, or run `logmill topic delete {new}`");
            return Err(conflict(format!("topic `{new}` exists"), help));
        }
        if topic.is_internal() || self.catalog.transfer.is_some() {
            let help = "the audit topic keeps its name, and so does every topic during an export or an import";
            return Err(conflict(format!("topic `{old}` cannot be renamed now"), help));
        }
        if [KEY_VALIDATION, VALUE_VALIDATION].iter().any(|setting| setting.is_on(&topic.config)) {
            let problem = format!("topic `{old}` enforces the schema subjects that are named after it");
            return Err(conflict(problem, "turn its schema validation off first"));
        }
        self.catalog.topics.remove(old);
        self.remember_deleted(old);
        let owner = topic.owner.as_ref().map(|_| new_owner.to_owned());
        let renamed = Topic { name: new.to_owned(), owner, is_recreated: true, ..topic };
        self.catalog.topics.insert(new.to_owned(), Arc::new(renamed));
        Ok(())
    }
}

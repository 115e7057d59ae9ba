//! The catalog's rules for plain views and annotations.

use std::sync::Arc;

use logmill_types::Result;
use logmill_types::names::fold_case;

use super::{Draft, changed_meanwhile, check_name, conflict};
use crate::{Annotate, Annotation, PlainView};

impl Draft {
    pub(super) fn set_view(&mut self, view: PlainView, before: Option<Arc<PlainView>>) -> Result<()> {
        check_name("view", &view.name)?;
        if before.is_none() {
            self.require_free_name(&view.name)?;
        }
        let has_sources = view.reads.iter().all(|name| self.catalog.relation_name(name).is_some());
        if !has_sources || self.catalog.view(&view.name) != before.as_ref() {
            return Err(changed_meanwhile());
        }
        let readers = self.catalog.views_over(vec![view.name.clone()]);
        if let Some(cycle) = view.reads.iter().find(|name| **name == view.name || readers.contains(name)) {
            return Err(conflict(format!("it would read itself, through `{cycle}`"), "give it another name"));
        }
        self.catalog.views.insert(fold_case(&view.name), Arc::new(view));
        Ok(())
    }

    pub(super) fn drop_view(&mut self, name: &str, cascade: bool) -> Result<()> {
        let Some(view) = self.catalog.views.remove(&fold_case(name)) else { return self.catalog.table(name).map(drop) };
        let users = self.catalog.jobs.values().filter(|job| job.program.requirements.views.contains(&view.name));
        self.drop_dependents(&view.name, users.map(|job| job.name.clone()).collect(), cascade)?;
        self.drop_views_over(&view.name, cascade)
    }

    /// Drops the plain views that read a table or a view which is being dropped.
    pub(super) fn drop_views_over(&mut self, name: &str, cascade: bool) -> Result<()> {
        while let Some(reader) = self.catalog.views_over(vec![name.to_owned()]).first() {
            if !cascade {
                let problem = format!("`{name}` cannot be dropped: view `{reader}` uses it");
                return Err(conflict(problem, "drop that first, or use a DROP statement with CASCADE"));
            }
            self.drop_view(reader, cascade)?;
        }
        Ok(())
    }

    pub(super) fn annotate(&mut self, change: &Annotate) -> Result<()> {
        self.catalog.relation_name(&change.table).ok_or_else(changed_meanwhile)?;
        let all = Arc::make_mut(self.catalog.annotations.entry(fold_case(&change.table)).or_default());
        let annotation = match &change.column {
            Some(column) => all.columns.entry(column.clone()).or_default(),
            None => &mut all.own,
        };
        *annotation = change.applied_to(annotation.clone());
        all.columns.retain(|_, annotation| *annotation != Annotation::default());
        Ok(())
    }

    /// Removes the annotations of whatever has been dropped, and those that are empty.
    pub(super) fn settle_annotations(&mut self) {
        let catalog = &mut self.catalog;
        catalog.annotations.retain(|name, all| {
            (catalog.tables.contains_key(name) || catalog.views.contains_key(name)) && **all != Default::default()
        });
    }
}

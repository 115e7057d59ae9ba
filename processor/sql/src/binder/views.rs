//! Binds a plain view, by binding its query in place of its name.

use std::mem::take;

use datafusion::sql::sqlparser::ast::TableAlias;
use logmill_catalog::PlainView;
use logmill_types::access::{Action, Resource};
use logmill_types::units::counted;
use logmill_types::{Error, Result};

use super::Binder;
use super::relation::Relation;
use super::tables::alias_or;
use crate::syntax::{self, Statement};

/// One use of a plain view in a query.
#[derive(Clone)]
pub(crate) struct ViewUse {
    pub name: String,
    pub revision: u64,
    /// The name of the alias in the plan under which the view's rows are read.
    pub qualifier: String,
    pub columns: Vec<String>,
}

/// Gives the first of a query's columns the names that CREATE VIEW lists.
pub(crate) fn name_columns<'a>(own: impl ExactSizeIterator<Item = &'a mut String>, listed: &[String]) -> Result<()> {
    if listed.len() > own.len() {
        let (own, listed) = (counted(own.len() as u64, "column"), listed.len());
        return Err(Error::invalid(format!("its query has {own}, and {listed} are named")));
    }
    own.zip(listed).for_each(|(own, listed)| own.clone_from(listed));
    Ok(())
}

impl Binder<'_> {
    pub(super) fn view(&mut self, view: &PlainView, alias: Option<&TableAlias>) -> Result<Relation> {
        self.session.broker.require(Action::Describe, Resource::Topic, &view.name)?;
        let Statement::CreateView(create) = syntax::parse(&view.source)? else {
            return Err(Error::internal("a view's definition is no query"));
        };
        // The view's query sees no name of the query that reads it.
        let hidden = (take(&mut self.common_tables), take(&mut self.outer), take(&mut self.broadcasts));
        self.is_outermost = false;
        let rows = self.query(&create.query, &[]).and_then(|mut rows| {
            name_columns(rows.outputs.iter_mut().map(|output| &mut output.name), &create.columns).map(|()| rows)
        });
        (self.common_tables, self.outer, self.broadcasts) = hidden;
        let rows = rows.map_err(|error| error.context(format!("view `{}`", view.name)))?;
        let columns = rows.outputs.iter().map(|output| output.name.clone()).collect();
        let relation = self.relation(rows, Some(&alias_or(alias, &view.name)))?;
        let qualifier =
            relation.plan.schema().iter().find_map(|(qualifier, _)| qualifier).map(|it| it.table().to_owned());
        let (name, qualifier) = (view.name.clone(), qualifier.unwrap_or_default());
        self.views.push(ViewUse { name, revision: view.revision, qualifier, columns });
        Ok(relation)
    }
}

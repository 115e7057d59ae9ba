//! Turns a query's syntax into DataFusion's logical plan, using PostgreSQL's rules for names and types.
//!
//! Every bound expression has its final type, so DataFusion never chooses a cast. DataFusion's own nodes are used only
//! where they behave as PostgreSQL does, and everything else is a call into `logmill_expressions`. The binder rejects
//! syntax that it does not know, so no clause is ever ignored.

mod aggregates;
mod as_of;
mod calls;
mod casts;
mod comparisons;
mod expression;
mod grouping;
mod grouping_sets;
mod joins;
mod json;
mod literals;
mod operators;
mod over;
mod parameters;
mod pattern;
mod pattern_program;
mod pattern_terms;
mod query;
mod relation;
mod scope;
mod select;
mod set_operations;
mod subqueries;
mod tables;
mod typed;
mod unnest;
mod views;
mod windows;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF};
use datafusion::sql::sqlparser::ast::{self, Query};
use logmill_formats::{Column, ColumnType};
use logmill_types::{Error, ErrorCode, ErrorKind, Result};

pub use self::calls::function_names;
pub(crate) use self::calls::is_built_in;
pub(crate) use self::parameters::inferring;
use self::query::CommonTable;
use self::relation::Relation;
use self::scope::Scope;
pub(crate) use self::views::{ViewUse, name_columns};
use crate::batch::Findings;
use crate::functions::StepClock;
use crate::session::Session;
use crate::window::Zone;

/// The most relations in a plan. A WITH table is planned again for each use, so a short statement can grow huge.
const MAX_RELATIONS: usize = 600;

/// The engine that will run the plan.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Purpose {
    #[default]
    Query,
    Job,
    /// The batch engine computes what a job should have written.
    Verification,
}

#[derive(Default)]
pub(crate) struct Settings {
    pub purpose: Purpose,
    /// The time zone whose days and months windows are aligned to.
    pub zone: Option<Zone>,
    /// The types of the columns that the rows are inserted into.
    pub destination: Vec<ColumnType>,
    /// Whether the query must give one row for each row that it reads, as that of UPDATE must.
    pub is_row_by_row: bool,
}

pub(crate) struct Binder<'a> {
    session: &'a Session,
    settings: Settings,
    user_functions: Vec<ScalarUDF>,
    findings: Arc<Findings>,
    clock: StepClock,
    /// The WITH tables in scope, innermost last.
    common_tables: Vec<CommonTable>,
    /// The inputs of the queries around a subquery. The innermost is the last.
    outer: Vec<Relation>,
    /// The relation names in use. Each is unique in the plan, so a column is never mistaken for another.
    qualifiers: HashSet<String>,
    /// The tables that the current SELECT's broadcast hint names and that its FROM clause has not reached yet.
    broadcasts: Vec<String>,
    /// Whether the next SELECT is the one whose rows a client gets.
    is_outermost: bool,
    views: Vec<ViewUse>,
}

impl<'a> Binder<'a> {
    /// Creates a binder. `findings` will collect the problems in the records that the query reads.
    pub fn new(
        session: &'a Session,
        settings: Settings,
        user_functions: Vec<ScalarUDF>,
        findings: Arc<Findings>,
    ) -> Self {
        let (clock, common_tables, outer, qualifiers, broadcasts) = Default::default();
        Self {
            session,
            settings,
            user_functions,
            findings,
            clock,
            common_tables,
            outer,
            qualifiers,
            broadcasts,
            is_outermost: false,
            views: Vec::new(),
        }
    }

    /// Binds a query, and returns its plan, the names of its columns, and the plain views that it reads.
    pub fn bind(mut self, query: &Query) -> Result<(LogicalPlan, Vec<String>, Vec<ViewUse>)> {
        let destination = std::mem::take(&mut self.settings.destination);
        self.is_outermost = self.settings.purpose == Purpose::Query && matches!(*query.body, ast::SetExpr::Select(_));
        let mut rows = self.query(query, &destination)?;
        for (output, kind) in rows.outputs.iter_mut().zip(&destination) {
            output.value = self.assigned(output.value.clone(), kind)?;
        }
        let names = rows.outputs.iter().map(|output| output.name.clone()).collect();
        Ok((rows.project()?, names, self.views))
    }

    /// Binds an expression over a table's columns, such as that of a computed column.
    pub fn bind_over(mut self, columns: &[Column], expr: &ast::Expr) -> Result<Expr> {
        let input = Relation::of_columns(columns)?;
        Ok(Scope::new(&mut self, &input, "a computed column").expression(expr)?.expr)
    }

    fn is_job(&self) -> bool {
        self.settings.purpose == Purpose::Job
    }

    fn qualifier(&mut self, wanted: &str) -> Result<String> {
        if self.qualifiers.len() == MAX_RELATIONS {
            let problem = format!(
                "with its WITH tables and plain views written out, the query has more than {MAX_RELATIONS} parts"
            );
            return Err(Error::new(ErrorKind::TooLarge, problem).with_help("split it into materialized views"));
        }
        let name = free_name(wanted, |name| self.qualifiers.contains(name));
        self.qualifiers.insert(name.clone());
        Ok(name)
    }
}

/// Returns `wanted`, with a numeric suffix if that name is taken.
pub(crate) fn free_name(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{wanted}_{number}"));
    std::iter::once(wanted.to_owned()).chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

/// Returns the parts of a name, joined by dots.
fn dotted(name: &ast::ObjectName) -> String {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect::<Vec<_>>().join(".")
}

/// Returns the name of a table, without the schema `public` and the database `logmill` that every table is in.
pub(crate) fn table_name(name: &ast::ObjectName) -> String {
    let parts: Vec<_> = name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect();
    let is = |part: &str, word: &str| part.eq_ignore_ascii_case(word);
    match parts[..] {
        [schema, table] if is(schema, "public") => table.to_owned(),
        [database, schema, table] if is(database, "logmill") && is(schema, "public") => table.to_owned(),
        _ => dotted(name),
    }
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{} is not supported", logmill_types::units::excerpt(&what.to_string())))
        .with_code(ErrorCode::Unsupported)
}

/// Fails with an "unsupported" error for the first of `clauses` that is present.
fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    clauses.into_iter().find(|(is_there, _)| *is_there).map_or(Ok(()), |(_, name)| Err(unsupported(name)))
}

//! The bound form of a part of a query: its plan, and the columns that it exposes or outputs.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{Column as DfColumn, DFSchema, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{
    EmptyRelation, Expr, Filter, LogicalPlan, LogicalPlanBuilder, Projection, SubqueryAlias,
};
use datafusion::sql::sqlparser::ast::TableAlias;
use logmill_formats::{Column, ColumnType};
use logmill_types::names::fold_case;
use logmill_types::units::counted;
use logmill_types::{Error, Result};

use super::typed::Typed;
use super::{Binder, free_name, refuse};
use crate::error::SqlResult;

/// A column as a query can name it.
#[derive(Clone)]
pub(super) struct Named {
    pub table: Option<String>,
    pub name: String,
    pub value: Typed,
    /// Whether USING has merged the column with another, so that only its qualified name refers to it.
    pub is_merged: bool,
    /// The primary key of the column's table. A query that groups by that key can also select this column.
    pub key: Option<Arc<[Expr]>>,
}

/// A bound FROM clause, or one item of it.
#[derive(Clone)]
pub(super) struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<Named>,
}

#[derive(Clone)]
pub(super) struct Output {
    pub name: String,
    pub value: Typed,
}

/// A query's result. Its outputs are not yet in the plan, so a UNION or an INSERT can still give a literal its type.
pub(super) struct Rows {
    pub plan: LogicalPlan,
    pub outputs: Vec<Output>,
}

pub(super) fn same_name(a: &str, b: &str) -> bool {
    logmill_text::json::is_like(a, b)
}

pub(super) fn unqualified(name: &str) -> Expr {
    Expr::Column(DfColumn::new_unqualified(name))
}

pub(super) fn columns_of(plan: &LogicalPlan) -> impl Iterator<Item = Expr> + use<> {
    plan.schema().columns().into_iter().map(Expr::Column)
}

/// Makes each output read its column, once a plan node has computed it.
pub(super) fn point_at(outputs: &mut [Output], columns: impl Iterator<Item = Expr>) {
    outputs.iter_mut().zip(columns).for_each(|(output, column)| output.value = output.value.with_expr(column));
}

pub(super) fn project(plan: LogicalPlan, exprs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs.into_iter().collect(), plan.into()).map(LogicalPlan::Projection).sql()
}

pub(super) fn filter(plan: LogicalPlan, condition: Option<Expr>) -> Result<LogicalPlan> {
    condition
        .into_iter()
        .try_fold(plan, |plan, condition| Filter::try_new(condition, plan.into()).map(LogicalPlan::Filter).sql())
}

pub(super) fn table_scan(name: &str, table: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    let scan = LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), None);
    scan.and_then(LogicalPlanBuilder::build).sql()
}

pub(super) fn alias(plan: LogicalPlan, name: &str) -> Result<LogicalPlan> {
    SubqueryAlias::try_new(plan.into(), TableReference::bare(name)).map(LogicalPlan::SubqueryAlias).sql()
}

/// Adds a column for each value that is not already one, and returns each value's column. `taken` are names to avoid.
pub(super) fn compute(
    plan: LogicalPlan,
    values: &[(&str, &Expr)],
    taken: &[String],
) -> Result<(LogicalPlan, Vec<Expr>)> {
    let (mut added, mut columns) = (Vec::<(String, &Expr)>::new(), Vec::new());
    for (name, expr) in values {
        let is_taken = |name: &str| {
            plan.schema().has_column_with_unqualified_name(name)
                || added.iter().map(|it| &it.0).chain(taken).any(|it| it == name)
        };
        columns.push(match added.iter().find(|(_, known)| known == expr) {
            _ if matches!(expr, Expr::Column(_)) => Expr::clone(expr),
            Some((name, _)) => unqualified(name),
            None => {
                let name = free_name(name, is_taken);
                unqualified(&added.push_mut((name, expr)).0)
            }
        });
    }
    if added.is_empty() {
        return Ok((plan, columns));
    }
    let exprs: Vec<_> =
        columns_of(&plan).chain(added.into_iter().map(|(name, expr)| expr.clone().alias(name))).collect();
    Ok((project(plan, exprs)?, columns))
}

impl Named {
    pub fn new(table: Option<&str>, name: &str, value: Typed) -> Self {
        Self { table: table.map(str::to_owned), name: name.to_owned(), value, is_merged: false, key: None }
    }

    pub fn output(&self) -> Output {
        Output { name: self.name.clone(), value: self.value.clone() }
    }
}

impl Relation {
    /// Returns the relation that a query without FROM reads: one row and no columns.
    pub fn one_row() -> Self {
        let plan =
            LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: DFSchema::empty().into() });
        Self { plan, columns: Vec::new() }
    }

    pub fn of_columns(columns: &[Column]) -> Result<Self> {
        let schema = DFSchema::try_from(Column::schema(columns)).sql()?.into();
        Ok(Self::of_plan(LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema })))
    }

    /// Wraps a plan and exposes its columns. Each must have a type that `ColumnType` can represent.
    pub fn of_plan(plan: LogicalPlan) -> Self {
        let named = |(column, field): (Expr, &arrow::datatypes::FieldRef)| {
            let kind = ColumnType::holding(field.data_type()).unwrap_or(ColumnType::String);
            Named::new(None, field.name(), Typed::new(column, &kind))
        };
        Self { columns: columns_of(&plan).zip(plan.schema().fields()).map(named).collect(), plan }
    }

    pub fn has_table(&self, table: &str) -> bool {
        self.columns_in(Some(table)).next().is_some()
    }

    /// Returns the columns of `table`, or without a table the columns that `*` expands to.
    pub fn columns_in<'a>(&'a self, table: Option<&str>) -> impl Iterator<Item = &'a Named> + Clone {
        self.columns.iter().filter(move |column| match table {
            Some(table) => column.table.as_ref().is_some_and(|own| same_name(own, table)),
            None => !column.is_merged,
        })
    }

    /// Finds a column, ignoring case. If several columns of one table match, the exact spelling decides.
    pub fn find(&self, table: Option<&str>, name: &str) -> Result<Option<&Named>> {
        let mut found: Vec<_> = self.columns_in(table).filter(|column| same_name(&column.name, name)).collect();
        let is_one_table = found.iter().all(|column| column.table == found[0].table);
        if is_one_table && found.iter().any(|it| it.name == name) {
            found.retain(|column| column.name == name);
        }
        match found[..] {
            [first, second, ..] => {
                let help = match (&first.table, &second.table) {
                    (Some(first), Some(second)) if first != second => {
                        format!("write {first}.{name} or {second}.{name}")
                    }
                    _ => "give the two columns different names with AS".to_owned(),
                };
                Err(Error::invalid(format!("`{name}` could be either of two columns")).with_help(help))
            }
            _ => Ok(found.pop()),
        }
    }

    pub fn into_rows(self) -> Rows {
        Rows { outputs: self.columns_in(None).map(Named::output).collect(), plan: self.plan }
    }

    /// Applies the alias that follows the relation in FROM, including any column names.
    pub fn renamed(mut self, alias: Option<&TableAlias>) -> Result<Self> {
        let Some(alias) = alias else { return Ok(self) };
        refuse([
            (alias.at.is_some(), "AT after an alias"),
            (alias.columns.iter().any(|it| it.data_type.is_some()), "a type in an alias"),
        ])?;
        self.columns.retain(|column| !column.is_merged);
        if alias.columns.len() > self.columns.len() {
            let (named, own) = (alias.columns.len(), counted(self.columns.len() as u64, "column"));
            return Err(Error::invalid(format!("`{}` has {own}, and {named} are named", alias.name.value)));
        }
        self.columns.iter_mut().for_each(|column| column.table = Some(alias.name.value.clone()));
        self.columns.iter_mut().zip(&alias.columns).for_each(|(column, new)| column.name.clone_from(&new.name.value));
        Ok(self)
    }
}

impl Rows {
    /// Adds the outputs to the plan as a projection. A duplicate name gets a numeric suffix.
    pub fn project(self) -> Result<LogicalPlan> {
        let mut names = std::collections::HashSet::new();
        let named = |output: Output| {
            let name = free_name(&output.name, |name| names.contains(name));
            names.insert(name.clone());
            let expr = output.value.expr;
            if expr.try_as_col().is_some_and(|column| column.name == name) { expr } else { expr.alias(name) }
        };
        project(self.plan, self.outputs.into_iter().map(named))
    }
}

impl Binder<'_> {
    /// Turns a query's result into a relation that can be read from. `name` is its alias in the plan.
    pub(super) fn relation(&mut self, rows: Rows, name: Option<&TableAlias>) -> Result<Relation> {
        let outputs = rows.outputs.clone();
        self.relation_of(rows.project()?, &outputs, name)
    }

    /// Builds a relation from a plan whose columns are already `outputs`.
    pub(super) fn relation_of(
        &mut self,
        plan: LogicalPlan,
        outputs: &[Output],
        name: Option<&TableAlias>,
    ) -> Result<Relation> {
        let plan =
            alias(plan, &self.qualifier(&name.map_or("subquery".to_owned(), |alias| fold_case(&alias.name.value)))?)?;
        let named = |(output, column): (&Output, Expr)| Named::new(None, &output.name, output.value.with_expr(column));
        Relation { columns: outputs.iter().zip(columns_of(&plan)).map(named).collect(), plan }.renamed(name)
    }
}

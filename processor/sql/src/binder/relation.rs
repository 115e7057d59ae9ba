//! A part of a query that has been bound: its plan, and the columns that can be named or that it gives.

use std::sync::Arc;

use datafusion::common::{Column as DfColumn, DFSchema, TableReference};
use datafusion::logical_expr::{EmptyRelation, Expr, Filter, LogicalPlan, Projection, SubqueryAlias};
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
    /// USING has merged it with another, so it can be named only with its table.
    pub is_merged: bool,
    /// Its table's primary key. A query that groups by that can also select this column.
    pub key: Option<Arc<[Expr]>>,
}

/// What stands after FROM.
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

pub(super) fn project(plan: LogicalPlan, exprs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs.into_iter().collect(), plan.into()).map(LogicalPlan::Projection).sql()
}

pub(super) fn filter(plan: LogicalPlan, condition: Option<Expr>) -> Result<LogicalPlan> {
    condition
        .into_iter()
        .try_fold(plan, |plan, condition| Filter::try_new(condition, plan.into()).map(LogicalPlan::Filter).sql())
}

pub(super) fn alias(plan: LogicalPlan, name: &str) -> Result<LogicalPlan> {
    SubqueryAlias::try_new(plan.into(), TableReference::bare(name)).map(LogicalPlan::SubqueryAlias).sql()
}

/// Adds a column for each value that is not one yet, and gives the column of each. `taken` are names to avoid.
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
}

impl Relation {
    /// It has one row and no columns, as a query without FROM reads.
    pub fn one_row() -> Self {
        let plan =
            LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: DFSchema::empty().into() });
        Self { plan, columns: Vec::new() }
    }

    pub fn of_columns(columns: &[Column]) -> Result<Self> {
        let schema = DFSchema::try_from(Column::schema(columns)).sql()?.into();
        Ok(Self::of_plan(LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema })))
    }

    /// Its columns are those of the plan, all of which have types that a column can have.
    pub fn of_plan(plan: LogicalPlan) -> Self {
        let named = |(column, field): (Expr, &arrow::datatypes::FieldRef)| {
            Named::new(
                None,
                field.name(),
                Typed::new(column, &ColumnType::holding(field.data_type()).unwrap_or(ColumnType::String)),
            )
        };
        Self { columns: columns_of(&plan).zip(plan.schema().fields()).map(named).collect(), plan }
    }

    pub fn has_table(&self, table: &str) -> bool {
        self.columns.iter().any(|column| column.table.as_ref().is_some_and(|own| same_name(own, table)))
    }

    /// Those of one table, or without a table those that `*` stands for.
    pub fn columns_in<'a>(&'a self, table: Option<&str>) -> impl Iterator<Item = &'a Named> + Clone {
        self.columns.iter().filter(move |column| match table {
            Some(table) => column.table.as_ref().is_some_and(|own| same_name(own, table)),
            None => !column.is_merged,
        })
    }

    /// A name matches in any letter case. Where one table has it in several, the exact spelling decides.
    pub fn find(&self, table: Option<&str>, name: &str) -> Result<Option<&Named>> {
        let mut found: Vec<_> = self.columns_in(table).filter(|column| same_name(&column.name, name)).collect();
        if found.len() > 1
            && found.iter().all(|column| column.table == found[0].table)
            && found.iter().any(|it| it.name == name)
        {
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
        let outputs =
            self.columns_in(None).map(|column| Output { name: column.name.clone(), value: column.value.clone() });
        Rows { outputs: outputs.collect(), plan: self.plan }
    }

    /// Gives it the name, and any names of columns, that follow it in FROM.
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
    /// Two outputs of one name are told apart in the plan by a number.
    pub fn project(self) -> Result<LogicalPlan> {
        let mut names = std::collections::HashSet::new();
        let named = |output: Output| {
            let name = free_name(&output.name, |name| names.contains(name));
            names.insert(name.clone());
            if output.value.expr.try_as_col().is_some_and(|column| column.name == name) {
                output.value.expr
            } else {
                output.value.expr.alias(name)
            }
        };
        project(self.plan, self.outputs.into_iter().map(named))
    }
}

impl Binder<'_> {
    /// The rows as something to read from. `name` is what the plan calls it.
    pub(super) fn relation(&mut self, rows: Rows, name: Option<&TableAlias>) -> Result<Relation> {
        let outputs = rows.outputs.clone();
        self.relation_of(rows.project()?, &outputs, name)
    }

    /// The plan's columns are the outputs.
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

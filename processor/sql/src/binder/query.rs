//! Binds a whole query: its WITH tables, its body, and its ORDER BY and LIMIT.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::logical_expr::{self as df, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    self, LimitClause, OrderByExpr, OrderByKind, Query, SetExpr, SetOperator, SetQuantifier, TableAlias,
};
use logmill_expressions::common_type;
use logmill_formats::ColumnType;
use logmill_types::{Error, Result};

use super::casts::unify;
use super::relation::{Output, Relation, Rows, columns_of, point_at, same_name, table_scan};
use super::scope::Scope;
use super::typed::{Typed, call};
use super::{Binder, refuse, unsupported};
use crate::error::SqlResult;

/// The ORDER BY, LIMIT and OFFSET clauses that follow a query's body.
#[derive(Default)]
pub(super) struct Tail<'a> {
    pub order: &'a [OrderByExpr],
    limit: Option<ast::Expr>,
    offset: Option<&'a ast::Expr>,
    pub keeps_ties: bool,
}

impl<'a> Tail<'a> {
    fn of(query: &'a Query) -> Result<Self> {
        let mut tail = Self::default();
        match &query.order_by {
            Some(ast::OrderBy { kind: OrderByKind::Expressions(order), interpolate: None }) => tail.order = order,
            Some(other) => return Err(unsupported(format!("`{other}`"))),
            None => {}
        }
        match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (tail.limit, tail.offset) = (limit.clone(), offset.as_ref().map(|offset| &offset.value));
            }
            Some(other) => return Err(unsupported(format!("`{}`", other.to_string().trim()))),
            None => {}
        }
        if let Some(fetch) = &query.fetch {
            refuse([(fetch.percent, "FETCH … PERCENT"), (tail.limit.is_some(), "FETCH beside LIMIT")])?;
            let one = ast::Expr::value(ast::Value::Number("1".to_owned(), false));
            (tail.limit, tail.keeps_ties) = (Some(fetch.quantity.clone().unwrap_or(one)), fetch.with_ties);
        }
        Ok(tail)
    }

    pub fn has_limit(&self) -> bool {
        self.limit.is_some() || self.offset.is_some()
    }
}

/// A table that WITH defines.
pub(super) struct CommonTable {
    alias: TableAlias,
    source: Source,
}

impl CommonTable {
    pub fn has_name(&self, name: &str) -> bool {
        same_name(&self.alias.name.value, name)
    }
}

enum Source {
    /// The defining query. `outer` is the number of queries that enclose its WITH clause.
    Query { query: Arc<Query>, is_recursive: bool, outer: usize },
    /// The rows of the previous iteration, which the table's name refers to inside its own recursive part.
    LastRound { plan: LogicalPlan, outputs: Vec<Output>, uses: usize },
}

impl Binder<'_> {
    /// Binds a query. If its rows are inserted into a table, `destination` has the types of the target columns.
    #[recursive::recursive]
    pub(super) fn query(&mut self, query: &Query, destination: &[ColumnType]) -> Result<Rows> {
        let has_for = !query.locks.is_empty() || query.for_clause.is_some();
        let has_extension =
            query.settings.is_some() || query.format_clause.is_some() || !query.pipe_operators.is_empty();
        refuse([(has_for, "FOR at the end of a query"), (has_extension, "SETTINGS, FORMAT or `|>`")])?;
        let (visible, tail) = (self.common_tables.len(), Tail::of(query)?);
        for (with, table) in query.with.iter().flat_map(|with| with.cte_tables.iter().map(move |table| (with, table))) {
            refuse([(table.from.is_some(), "FROM after a WITH table")])?;
            if self.common_tables[visible..].iter().any(|other| other.has_name(&table.alias.name.value)) {
                return Err(Error::invalid(format!("WITH defines `{}` twice", table.alias.name.value)));
            }
            let (is_recursive, outer) = (with.recursive, self.outer.len());
            let source = Source::Query { query: table.query.clone().into(), is_recursive, outer };
            self.common_tables.push(CommonTable { alias: table.alias.clone(), source });
        }
        let rows = match &*query.body {
            SetExpr::Select(select) => self.select(select, &tail)?,
            body if tail.order.is_empty() && !tail.has_limit() => self.body(body, destination)?,
            body => self
                .body(body, destination)
                .and_then(|rows| self.relation(rows, None))
                .and_then(|all| self.select_all(all, &tail))?,
        };
        self.common_tables.truncate(visible);
        Ok(rows)
    }

    #[recursive::recursive]
    pub(super) fn body(&mut self, body: &SetExpr, destination: &[ColumnType]) -> Result<Rows> {
        match body {
            SetExpr::Select(select) => self.select(select, &Tail::default()),
            SetExpr::Query(query) => self.query(query, destination),
            SetExpr::Values(values) => self.values(values, destination),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let sides = [self.body(left, &[])?, self.body(right, &[])?];
                self.set_operation(*op, *set_quantifier, sides)
            }
            other => Err(unsupported(format!("`{other}` as a query"))),
        }
    }

    /// How many rows to skip, and how many to keep after those.
    pub(super) fn limits(&mut self, tail: &Tail<'_>) -> Result<(usize, Option<usize>)> {
        let input = Relation::one_row();
        let mut count = |written: Option<&ast::Expr>| {
            let Some(written) = written else { return Ok(None) };
            let value = Scope::new(self, &input, "LIMIT or OFFSET").expression(written)?.cast(&ColumnType::BigInt)?;
            match crate::functions::constant(&value.expr).map(|count| (count.is_null(), i64::try_from(count))) {
                Some((true, _)) => Ok(None),
                Some((_, Ok(count @ 0..))) => Ok(Some(count.min(i64::MAX / 2) as usize)),
                _ => Err(Error::invalid("LIMIT and OFFSET take a constant that is not negative")),
            }
        };
        Ok((count(tail.offset)?.unwrap_or(0), count(tail.limit.as_ref())?))
    }

    fn values(&mut self, values: &ast::Values, destination: &[ColumnType]) -> Result<Rows> {
        let (input, width) = (Relation::one_row(), values.rows.first().map_or(0, |row| row.len()));
        if width == 0 || values.rows.iter().any(|row| row.len() != width) {
            return Err(Error::invalid("each row of VALUES must have the same number of values"));
        }
        let (mut rows, mut outputs) = (vec![Vec::new(); values.rows.len()], Vec::new());
        for at in 0..width {
            let column = Scope::new(self, &input, "VALUES").expressions(values.rows.iter().map(|row| &row[at]))?;
            let assigned =
                |value| destination.get(at).into_iter().try_fold(value, |value, kind| self.assigned(value, kind));
            let mut column: Vec<_> = column.into_iter().map(assigned).collect::<Result<_>>()?;
            let is_time = matches!(destination.get(at), Some(ColumnType::Timestamp { .. } | ColumnType::Date));
            if is_time && !self.is_job() && is_mixed(&column) {
                // The table's own time zone and date order apply to each value, whatever the other rows hold.
                column = column.into_iter().map(|value| call("to_json", [value])).collect::<Result<_>>()?;
            }
            let column = unify(column, "a column of VALUES")?;
            outputs.push(Output { name: format!("column{}", at + 1), value: column[0].clone() });
            rows.iter_mut().zip(column).for_each(|(row, value)| row.push(value.expr));
        }
        let schema = DFSchema::try_from(schema_of(&outputs)).sql()?.into();
        Ok(self.relation_of(LogicalPlan::Values(df::Values { schema, values: rows }), &outputs, None)?.into_rows())
    }

    /// Binds a reference to a WITH table. Returns `None` if no such table has this name.
    pub(super) fn common_table(&mut self, name: &str) -> Result<Option<Relation>> {
        let Some(at) = self.common_tables.iter().rposition(|table| table.has_name(name)) else { return Ok(None) };
        let alias = self.common_tables[at].alias.clone();
        let (query, is_recursive, outer) = match &mut self.common_tables[at].source {
            Source::Query { query, is_recursive, outer } => (query.clone(), *is_recursive, *outer),
            Source::LastRound { plan, outputs, uses } => {
                *uses += 1;
                let (plan, outputs) = (plan.clone(), outputs.clone());
                return self.relation_of(plan, &outputs, Some(&alias)).map(Some);
            }
        };
        // The table's query sees only the names that were in scope at its WITH clause.
        let hidden = (self.common_tables.split_off(at), self.outer.split_off(outer.min(self.outer.len())));
        let rows = if is_recursive { self.recursive_query(&query, &alias)? } else { self.query(&query, &[])? };
        self.common_tables.extend(hidden.0);
        self.outer.extend(hidden.1);
        self.relation(rows, Some(&alias)).map(Some)
    }

    fn recursive_query(&mut self, query: &Query, alias: &TableAlias) -> Result<Rows> {
        let is_bare =
            query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none() && query.fetch.is_none();
        let (true, SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right }) =
            (is_bare, &*query.body)
        else {
            return self.query(query, &[]);
        };
        let (first, name) = (self.body(left, &[])?, self.qualifier("last round")?);
        let numbered = |at: usize, value: Typed| Output { name: format!("column{at}"), value };
        let columns: Vec<_> =
            first.outputs.iter().enumerate().map(|(at, output)| numbered(at, output.value.clone())).collect();
        let plan = table_scan(&name, Arc::new(CteWorkTable::new(&name, schema_of(&columns).into())))?;
        self.common_tables.push(CommonTable {
            alias: alias.clone(),
            source: Source::LastRound { plan, outputs: first.outputs.clone(), uses: 0 },
        });
        let next = self.body(right, &[])?;
        match self.common_tables.pop().map(|table| table.source) {
            Some(Source::LastRound { uses: 0, .. }) => {
                return self.set_operation(SetOperator::Union, *set_quantifier, [first, next]);
            }
            Some(Source::LastRound { uses, .. }) => {
                refuse([(uses > 1, "a recursive part that reads its own table twice")])?
            }
            _ => {}
        }

        // The first part decides the types. A whole number may be narrowed to its type, since that cast never rounds.
        let fits = |(own, theirs): (&Output, &Output)| {
            let (kind, given) = (&own.value.kind, theirs.value.known_type());
            given.is_none_or(|given| {
                common_type(kind, given).as_ref() == Some(kind) || kind.is_integer() && given.is_integer()
            })
        };
        if next.outputs.len() != columns.len() || !columns.iter().zip(&next.outputs).all(fits) {
            return Err(Error::invalid("the recursive part must give columns that fit those of the first part")
                .with_help("CAST them to one type"));
        }
        let pairs = next.outputs.into_iter().zip(&columns).enumerate();
        let fitted = pairs.map(|(at, (theirs, own))| Ok(numbered(at, theirs.value.cast(&own.value.kind)?)));
        let next = Rows { plan: next.plan, outputs: fitted.collect::<Result<_>>()? }.project()?;
        let start = LogicalPlanBuilder::from(Rows { plan: first.plan, outputs: columns }.project()?);
        let plan = start
            .to_recursive_query(name, next, *set_quantifier != SetQuantifier::All)
            .and_then(LogicalPlanBuilder::build)
            .sql()?;
        let mut outputs = first.outputs;
        point_at(&mut outputs, columns_of(&plan));
        Ok(Rows { plan, outputs })
    }
}

fn schema_of(outputs: &[Output]) -> Schema {
    Schema::new(
        outputs.iter().map(|output| Field::new(&output.name, output.value.kind.arrow(), true)).collect::<Vec<_>>(),
    )
}

/// Whether the values that are not NULL have several types. A string literal counts as a string.
fn is_mixed(values: &[Typed]) -> bool {
    let given = values.iter().filter(|value| !value.constant().is_some_and(ScalarValue::is_null));
    let mut kinds = given.map(|value| std::mem::discriminant(&value.kind));
    kinds.next().is_some_and(|first| kinds.any(|kind| kind != first))
}

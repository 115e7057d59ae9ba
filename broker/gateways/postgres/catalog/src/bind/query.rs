//! Binds the parts of a query around SELECT: WITH, set operations, VALUES, ORDER BY and LIMIT.

use std::sync::Arc;

use logmill_types::Result;
use recursive::recursive;
use sqlparser::ast::{self, LimitClause, OrderByKind, OrderBySort, SetExpr, SetOperator, SetQuantifier};

use super::coercion::{common_type, is_implicit};
use super::from::renamed;
use super::select::output_position;
use super::{Binder, refuse};
use crate::error::{bad_value, syntax, unsupported};
use crate::names::fold;
use crate::plan::{Body, Column, Direction, Heading, Query, SetOperation, Slot, Source};
use crate::types::INT8;

/// A table that WITH defines.
pub struct CommonTable {
    name: String,
    columns: Heading,
    rows: CommonRows,
}

enum CommonRows {
    /// A query, and how many levels deep it is.
    Query(Arc<Query>, usize),
    /// What a recursive query's name means inside its own definition.
    WorkingTable(Slot),
}

pub fn plain_query(body: Body, columns: Heading) -> Query {
    Query { body, columns, order: Vec::new(), distinct_on: None, offset: None, limit: None, outer_columns: Vec::new() }
}

pub fn direction(key: &ast::OrderByExpr) -> Result<Direction> {
    refuse(
        key.with_fill.is_some() || matches!(key.options.sort, Some(OrderBySort::Using(_))),
        "that form of ORDER BY",
    )?;
    let descending = matches!(key.options.sort, Some(OrderBySort::Desc));
    Ok(Direction { descending, nulls_first: key.options.nulls_first.unwrap_or(descending) })
}

impl Binder {
    /// Binds a query. `recursive` is its name, if WITH RECURSIVE defines it.
    #[recursive]
    pub(super) fn query(&mut self, query: &ast::Query, recursive: Option<&ast::TableAlias>) -> Result<Query> {
        let ast::Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        refuse(!locks.is_empty() || for_clause.is_some(), "FOR")?;
        refuse(
            settings.is_some() || format_clause.is_some() || !pipe_operators.is_empty(),
            "another dialect's clause",
        )?;
        let order = match order_by {
            None => &[][..],
            Some(ast::OrderBy { kind: OrderByKind::Expressions(keys), interpolate: None }) => keys,
            Some(_) => return Err(unsupported("that form of ORDER BY")),
        };
        let (first_slot, first_use, table_count) = (self.slot_count, self.used.len(), self.common_tables.len());
        let mut bound = self.nested(|binder| {
            with.iter().try_for_each(|with| binder.with(with))?;
            let mut bound = binder.body(body, order, recursive)?;
            binder.scoped(|binder| binder.limits(&mut bound, limit_clause.as_ref(), fetch.as_ref()))?;
            Ok(bound)
        })?;
        self.common_tables.truncate(table_count);
        // Slots are numbered in order, so those of outer queries come before this query's.
        bound.outer_columns = self.used.drain(first_use..).filter(|column| column.slot < first_slot).collect();
        bound.outer_columns.sort_unstable();
        bound.outer_columns.dedup();
        self.used.extend(&bound.outer_columns);
        Ok(bound)
    }

    fn with(&mut self, with: &ast::With) -> Result<()> {
        for table in &with.cte_tables {
            refuse(table.from.is_some(), "that form of WITH")?;
            let before = std::mem::replace(&mut self.greatest_depth, self.depth);
            let query = self.query(&table.query, with.recursive.then_some(&table.alias))?;
            let levels = self.greatest_depth - self.depth;
            self.greatest_depth = self.greatest_depth.max(before);
            let columns = renamed(query.columns.clone(), Some(&table.alias))?;
            let rows = CommonRows::Query(Arc::new(query), levels);
            self.common_tables.push(CommonTable { name: fold(&table.alias.name), columns, rows });
        }
        Ok(())
    }

    /// Returns the source and the columns of the table that WITH gave this name.
    pub(super) fn common_table(&mut self, name: &str) -> Result<Option<(Source, Heading)>> {
        let Some(table) = self.common_tables.iter().rfind(|table| table.name == name) else { return Ok(None) };
        let (source, levels) = match &table.rows {
            CommonRows::Query(query, levels) => (Source::Query(query.clone()), *levels),
            CommonRows::WorkingTable(slot) => (Source::WorkingTable(*slot), 0),
        };
        let columns = table.columns.clone();
        self.reach_depth(levels)?;
        Ok(Some((source, columns)))
    }

    fn limits(&mut self, query: &mut Query, clause: Option<&LimitClause>, fetch: Option<&ast::Fetch>) -> Result<()> {
        let (mut limit, offset) = match clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(_) => return Err(unsupported("that form of LIMIT")),
        };
        if let Some(fetch) = fetch {
            refuse(
                fetch.with_ties || fetch.percent || fetch.quantity.is_none() || limit.is_some(),
                "that form of FETCH",
            )?;
            limit = fetch.quantity.as_ref();
        }
        query.limit = limit.map(|limit| self.expr_as(limit, INT8)).transpose()?;
        query.offset = offset.map(|offset| self.expr_as(offset, INT8)).transpose()?;
        Ok(())
    }

    #[recursive]
    fn body(
        &mut self,
        body: &SetExpr,
        order: &[ast::OrderByExpr],
        recursive: Option<&ast::TableAlias>,
    ) -> Result<Query> {
        let mut query = match (body, recursive) {
            (SetExpr::Select(select), _) => return self.select(select, order),
            (SetExpr::Values(values), _) => self.scoped(|binder| binder.values(values))?.0,
            (SetExpr::Query(inner), _) => combined(vec![(SetOperation::UnionAll, self.query(inner, recursive)?)])?,
            (SetExpr::SetOperation { left, op: op @ SetOperator::Union, set_quantifier, right }, Some(alias)) => {
                self.recursive_union(alias, left, set_operation(op, set_quantifier)?, right)?
            }
            (SetExpr::SetOperation { .. }, _) => self.nested(|binder| binder.set_operations(body))?,
            _ => return Err(unsupported("a statement other than SELECT or VALUES")),
        };
        for key in order {
            let position = output_position(&key.expr, &query.columns, |_, _| false)?;
            let position = position.ok_or_else(|| unsupported("ORDER BY an expression, except right after SELECT"))?;
            query.order.push((position, direction(key)?));
        }
        Ok(query)
    }

    fn values(&mut self, values: &ast::Values) -> Result<Query> {
        let width = values.rows.first().map_or(0, |row| row.content.len());
        if values.rows.iter().any(|row| row.content.len() != width) {
            return Err(syntax("the rows of VALUES must all have the same length"));
        }
        self.count_columns(width, width)?;
        let (mut rows, mut columns) = (vec![Vec::new(); values.rows.len()], Vec::new());
        for position in 0..width {
            let cells = self.exprs(values.rows.iter().map(|row| &row.content[position]))?;
            let (cells, kind) = self.unify(cells)?;
            rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
            columns.push((format!("column{}", position + 1), kind));
        }
        Ok(plain_query(Body::Values(rows), columns))
    }

    fn set_operations(&mut self, mut body: &SetExpr) -> Result<Query> {
        let mut branches = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body {
            branches.push((set_operation(op, set_quantifier)?, &**right));
            body = left;
        }
        branches.push((SetOperation::UnionAll, body));
        let bound =
            branches.into_iter().rev().map(|(operation, branch)| Ok((operation, self.body(branch, &[], None)?)));
        combined(bound.collect::<Result<_>>()?)
    }

    fn recursive_union(
        &mut self,
        alias: &ast::TableAlias,
        seed: &SetExpr,
        operation: SetOperation,
        step: &SetExpr,
    ) -> Result<Query> {
        let (slot, first_use) = (self.new_slot(), self.used.len());
        let seed = self.body(seed, &[], None)?;
        let columns = renamed(seed.columns.clone(), Some(alias))?;
        let rows = CommonRows::WorkingTable(slot);
        self.common_tables.push(CommonTable { name: fold(&alias.name), columns: columns.clone(), rows });
        let step = self.body(step, &[], None)?;
        self.common_tables.pop();
        if !self.used[first_use..].contains(&Column { slot, index: 0 }) {
            return combined(vec![(SetOperation::UnionAll, seed), (operation, step)]);
        }
        let fits = step.columns.iter().zip(&columns).all(|((_, from), (_, to))| is_implicit(*from, *to));
        if !fits || step.columns.len() != columns.len() {
            return Err(bad_value("the recursive part of a query must have the same columns as its first part"));
        }
        let distinct = operation == SetOperation::Union;
        Ok(plain_query(Body::Recursive { slot, seed: Box::new(seed), step: Box::new(step), distinct }, columns))
    }
}

fn set_operation(operator: &SetOperator, quantifier: &SetQuantifier) -> Result<SetOperation> {
    match (operator, quantifier) {
        (SetOperator::Union, SetQuantifier::All) => Ok(SetOperation::UnionAll),
        (SetOperator::Union, SetQuantifier::None | SetQuantifier::Distinct) => Ok(SetOperation::Union),
        (SetOperator::Intersect, SetQuantifier::None | SetQuantifier::Distinct) => Ok(SetOperation::Intersect),
        (SetOperator::Except, SetQuantifier::None | SetQuantifier::Distinct) => Ok(SetOperation::Except),
        _ => Err(unsupported(format_args!("{operator} {quantifier}"))),
    }
}

fn combined(branches: Vec<(SetOperation, Query)>) -> Result<Query> {
    let mut columns = branches.first().map(|(_, first)| first.columns.clone()).unwrap_or_default();
    if branches.iter().any(|(_, branch)| branch.columns.len() != columns.len()) {
        return Err(syntax("each side of UNION, INTERSECT or EXCEPT must have the same number of columns"));
    }
    for (position, (_, kind)) in columns.iter_mut().enumerate() {
        *kind = common_type(branches.iter().map(|(_, branch)| branch.columns[position].1))?;
    }
    Ok(plain_query(Body::Combine(branches), columns))
}

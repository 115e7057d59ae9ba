//! Binds SELECT.

use logmill_types::Result;
use sqlparser::ast::{self, GroupByExpr, SelectItem, SelectItemQualifiedWildcardKind};

use super::column_names::column_name;
use super::query::{direction, plain_query};
use super::scope::{Stage, find_column};
use super::{Binder, Typed, join_order, position_in, refuse};
use crate::Oid;
use crate::error::{not_found, syntax, unsupported};
use crate::names::{QualifiedName, fold};
use crate::plan::{Body, Column, Expr, Heading, Query, Select};
use crate::types::BOOL;

impl Binder {
    pub(super) fn select(&mut self, select: &ast::Select, order: &[ast::OrderByExpr]) -> Result<Query> {
        refuse(select.into.is_some(), "SELECT INTO")?;
        refuse(!select.named_window.is_empty(), "WINDOW")?;
        refuse(has_foreign_clause(select), "another dialect's clause")?;
        Ok(self.scoped(|binder| binder.select_in_scope(select, order))?.0)
    }

    fn select_in_scope(&mut self, select: &ast::Select, order_by: &[ast::OrderByExpr]) -> Result<Query> {
        self.scope.computed.aggregate_slot = self.new_slot();
        self.scope.computed.window_slot = self.new_slot();
        self.scope.computed.set_slot = self.new_slot();
        let mut join = self.sources(&select.from)?;
        if let Some(condition) = &select.selection {
            join.require(self.expr_as(condition, BOOL)?);
        }
        self.scope.stage = Stage::Sets;
        let (mut outputs, columns) = self.select_list(&select.projection)?;
        let mut order = Vec::new();
        for key in order_by {
            order.push((self.sort_column(&key.expr, &columns, &mut outputs)?, direction(key)?));
        }
        let distinct_on = match &select.distinct {
            None | Some(ast::Distinct::All) => None,
            Some(ast::Distinct::Distinct) if outputs.len() > columns.len() => {
                return Err(syntax("with DISTINCT, each key of ORDER BY must be in the select list"));
            }
            Some(ast::Distinct::Distinct) => Some((0..columns.len()).collect()),
            Some(ast::Distinct::On(keys)) => {
                Some(keys.iter().map(|key| self.sort_column(key, &columns, &mut outputs)).collect::<Result<_>>()?)
            }
        };
        self.scope.stage = Stage::Aggregates;
        let having = select.having.as_ref().map(|condition| self.expr_as(condition, BOOL)).transpose()?;
        self.scope.stage = Stage::Rows;
        let keys = self.group_keys(&select.group_by, &columns, &outputs)?;

        let computed = std::mem::take(&mut self.scope.computed);
        let is_grouped = !keys.is_empty() || having.is_some() || !computed.aggregates.is_empty();
        if is_grouped {
            let windows = computed.row_numbers.iter();
            let windows = windows.flat_map(|call| call.partition_by.iter().chain(call.order.iter().map(|key| &key.0)));
            self.check_grouped(outputs.iter().chain(&having).chain(&computed.sets).chain(windows).collect(), &keys)?;
        }
        let (steps, slots) = (join_order::plan(join)?, self.scope.slots.clone());
        let select = Select { steps, slots, group_by: is_grouped.then_some(keys), computed, having, outputs };
        Ok(Query { order, distinct_on, ..plain_query(Body::Select(Box::new(select)), columns) })
    }

    fn select_list(&mut self, items: &[SelectItem]) -> Result<(Vec<Expr>, Heading)> {
        let mut list = Vec::new();
        for item in items {
            let before = list.len();
            match item {
                SelectItem::UnnamedExpr(expr) => {
                    let value = self.expr(expr)?;
                    list.push((column_name(expr, &value), value));
                }
                SelectItem::ExprWithAlias { expr, alias } => list.push((fold(alias), self.expr(expr)?)),
                SelectItem::Wildcard(options) => list.extend(self.wildcard(None, options)?),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                    list.extend(self.wildcard(Some(&QualifiedName::new(table)), options)?);
                }
                other => return Err(unsupported(other)),
            }
            self.count_columns(list.len() - before, list.len())?;
        }
        Ok(list.into_iter().map(|(name, value)| (value.expr, (name, value.kind))).unzip())
    }

    fn wildcard(
        &self,
        table: Option<&QualifiedName>,
        options: &ast::WildcardAdditionalOptions,
    ) -> Result<Vec<(String, Typed)>> {
        refuse(!options.to_string().is_empty(), "options after *")?;
        let columns = self.scope.columns.iter().filter(|column| column.is_in(table));
        let columns: Vec<_> = columns.map(|column| (column.name.clone(), column.typed())).collect();
        match table {
            Some(table) if columns.is_empty() => Err(not_found("FROM-clause entry", table)),
            None if self.scope.slots.is_empty() => Err(syntax("SELECT * needs a FROM clause")),
            _ => Ok(columns),
        }
    }

    /// Returns the position of a key of ORDER BY or DISTINCT ON. One that is not selected is added as a hidden output.
    fn sort_column(&mut self, key: &ast::Expr, columns: &[(String, Oid)], outputs: &mut Vec<Expr>) -> Result<usize> {
        if let Some(position) = output_position(key, columns, |first, second| outputs[first] == outputs[second])? {
            return Ok(position);
        }
        self.count_columns(1, outputs.len())?;
        Ok(position_in(outputs, self.expr(key)?.expr))
    }

    fn group_keys(&mut self, clause: &GroupByExpr, columns: &[(String, Oid)], outputs: &[Expr]) -> Result<Vec<Expr>> {
        let keys = match clause {
            GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => keys,
            _ => return Err(unsupported("that form of GROUP BY")),
        };
        self.count_columns(keys.len(), keys.len())?;
        let (mut bound, mut seen) = (Vec::new(), Vec::new());
        for key in keys {
            // Unlike ORDER BY, GROUP BY prefers a column of the input to one of the output.
            let position = match key {
                ast::Expr::Identifier(name) if find_column(&self.scope.columns, None, &fold(name))?.is_some() => None,
                _ => output_position(key, columns, |first, second| outputs[first] == outputs[second])?,
            };
            match position {
                Some(position) if seen.contains(&position) => {}
                Some(position) => bound.push(outputs[position].clone()),
                None => bound.push(self.expr(key)?.expr),
            }
            seen.extend(position);
        }
        let computed = self.scope.computed.aggregate_slot..=self.scope.computed.set_slot;
        let is_computed = bound.iter().flat_map(Expr::columns).any(|column| computed.contains(&column.slot));
        refuse(is_computed, "an aggregate, a window function or a set-returning function in GROUP BY")?;
        Ok(bound)
    }

    /// Checks that each expression has one value for a whole group.
    fn check_grouped(&self, mut pending: Vec<&Expr>, keys: &[Expr]) -> Result<()> {
        let is_key = |column: &Column| keys.contains(&Expr::Column(*column));
        let is_fixed = |column: &Column| {
            !self.scope.slots.contains(&column.slot)
                || is_key(column)
                || self.scope.row_ids.iter().any(|id| id.slot == column.slot && is_key(id))
        };
        while let Some(expr) = pending.pop() {
            match expr {
                _ if keys.contains(expr) => {}
                Expr::Call(_, operands) => pending.extend(operands),
                _ => {
                    let loose = expr.columns().into_iter().find(|column| !is_fixed(column));
                    if let Some(loose) = self.scope.columns.iter().find(|known| Some(known.column) == loose) {
                        return Err(syntax(format_args!(
                            "column \"{}\" must be in GROUP BY or an aggregate",
                            loose.name
                        )));
                    }
                }
            }
        }
        Ok(())
    }
}

fn has_foreign_clause(select: &ast::Select) -> bool {
    select.select_modifiers.is_some()
        || select.top.is_some()
        || select.exclude.is_some()
        || select.prewhere.is_some()
        || select.qualify.is_some()
        || select.value_table_mode.is_some()
        || select.flavor != ast::SelectFlavor::Standard
        || !(select.lateral_views.is_empty() && select.connect_by.is_empty())
        || !(select.cluster_by.is_empty() && select.distribute_by.is_empty() && select.sort_by.is_empty())
}

/// Returns the result's column that a key names or numbers. `are_same` says whether two columns have the same values.
pub fn output_position(
    key: &ast::Expr,
    columns: &[(String, Oid)],
    are_same: impl Fn(usize, usize) -> bool,
) -> Result<Option<usize>> {
    match key {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => match digits.parse() {
            Ok(number @ 1..) if number <= columns.len() => Ok(Some(number - 1)),
            _ => Err(syntax(format_args!("position {digits} is not in the select list"))),
        },
        ast::Expr::Identifier(name) => {
            let name = fold(name);
            let mut found = (0..columns.len()).filter(|position| columns[*position].0 == name);
            match found.next() {
                Some(first) if !found.all(|other| are_same(first, other)) => {
                    Err(syntax(format_args!("column reference \"{name}\" is ambiguous")))
                }
                first => Ok(first),
            }
        }
        _ => Ok(None),
    }
}

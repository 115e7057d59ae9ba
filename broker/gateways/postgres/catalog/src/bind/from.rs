//! Binds FROM.

use std::sync::Arc;

use logmill_types::Result;
use recursive::recursive;
use sqlparser::ast::{self, JoinConstraint, JoinOperator, TableAlias, TableFactor};

use super::join_order::Join;
use super::scope::{ScopeColumn, find_column};
use super::{Binder, Typed, known_or_text, refuse};
use crate::catalog::SystemTable;
use crate::error::{not_found, syntax, too_large, unknown_column, unsupported};
use crate::functions;
use crate::limits::MAX_JOINED_TABLES;
use crate::names::{QualifiedName, fold};
use crate::plan::{Column, Comparison, Expr, Heading, Operator, Scan, Source};
use crate::types::{BOOL, INT8, fields_of};

#[derive(Clone, Copy, PartialEq)]
enum JoinKind {
    Inner,
    Left,
    Right,
}

/// Gives columns the names that an alias lists, and a type to any that has none yet.
pub fn renamed(mut columns: Heading, alias: Option<&TableAlias>) -> Result<Heading> {
    if let Some(alias) = alias {
        refuse(alias.at.is_some() || alias.columns.iter().any(|column| column.data_type.is_some()), "that alias")?;
        if alias.columns.len() > columns.len() {
            return Err(syntax(format_args!("{} names more columns than it has", alias.name)));
        }
        columns.iter_mut().zip(&alias.columns).for_each(|((name, _), column)| *name = fold(&column.name));
    }
    Ok(columns.into_iter().map(|(name, kind)| (name, known_or_text(kind))).collect())
}

impl Binder {
    /// Binds a FROM clause, and brings its columns into scope.
    pub(super) fn sources(&mut self, from: &[ast::TableWithJoins]) -> Result<Join> {
        let mut join = Join::default();
        for tables in from {
            join.add_inner(self.joined(tables)?);
        }
        Ok(join)
    }

    #[recursive]
    fn joined(&mut self, tables: &ast::TableWithJoins) -> Result<Join> {
        let start = self.scope.columns.len();
        let mut left = self.factor(&tables.relation)?;
        for join in &tables.joins {
            let (kind, constraint) = match &join.join_operator {
                _ if join.global => return Err(unsupported("GLOBAL")),
                JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => (JoinKind::Inner, on),
                JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinKind::Left, on),
                JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinKind::Right, on),
                _ => return Err(unsupported("a join other than INNER, LEFT, RIGHT and CROSS")),
            };
            let middle = self.scope.columns.len();
            let mut right = self.factor(&join.relation)?;
            let condition = match constraint {
                JoinConstraint::On(condition) => self.seeing(start, |binder| binder.expr_as(condition, BOOL))?,
                JoinConstraint::Using(names) => self.using(names, start, middle, kind)?,
                JoinConstraint::None if matches!(join.join_operator, JoinOperator::CrossJoin(_)) => {
                    Expr::Call(Operator::And, Vec::new())
                }
                JoinConstraint::None => return Err(syntax("JOIN needs ON or USING")),
                JoinConstraint::Natural => return Err(unsupported("NATURAL JOIN")),
            };
            if kind == JoinKind::Right {
                std::mem::swap(&mut left, &mut right);
            }
            right.require(condition);
            if kind == JoinKind::Inner { left.add_inner(right) } else { left.add_optional(right) }
        }
        Ok(left)
    }

    /// Returns the condition of USING. The join's left columns begin at `start`, and its right ones at `middle`.
    fn using(&mut self, names: &[ast::ObjectName], start: usize, middle: usize, kind: JoinKind) -> Result<Expr> {
        let (mut conditions, mut merged) = (Vec::new(), Vec::new());
        for name in names {
            let name = QualifiedName::new(name).to_string();
            let take = |side: &mut [ScopeColumn]| {
                let position = find_column(side, None, &name)?.ok_or_else(|| unknown_column(&name))?;
                side[position].is_merged = true;
                Result::<_>::Ok(side[position].clone())
            };
            let (left, right) =
                (take(&mut self.scope.columns[start..middle])?, take(&mut self.scope.columns[middle..])?);
            let operands = self.comparable(vec![left.typed(), right.typed()])?;
            conditions.push(Expr::Call(Operator::Compare(Comparison::Equal), operands));
            let kept = if kind == JoinKind::Right { right } else { left };
            merged.push(ScopeColumn { table: None, is_merged: false, ..kept });
        }
        self.scope.columns.splice(start..start, merged);
        Ok(Expr::Call(Operator::And, conditions))
    }

    fn factor(&mut self, factor: &TableFactor) -> Result<Join> {
        match factor {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version: None,
                with_ordinality,
                partitions,
                json_path: None,
                sample: None,
                index_hints,
            } if with_hints.is_empty() && partitions.is_empty() && index_hints.is_empty() => match args {
                None if !with_ordinality => self.table(&QualifiedName::new(name), alias.as_ref()),
                Some(ast::TableFunctionArgs { args, settings: None }) => {
                    let arguments = self.arguments(args)?;
                    self.table_function(&QualifiedName::new(name), arguments, *with_ordinality, alias.as_ref())
                }
                _ => Err(unsupported(factor)),
            },
            TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                let arguments = self.arguments(args)?;
                self.table_function(&QualifiedName::new(name), arguments, *with_ordinality, alias.as_ref())
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } => {
                let (name, arguments) =
                    (QualifiedName::from_parts(vec!["unnest".to_owned()]), self.exprs(array_exprs)?);
                self.table_function(&name, arguments, *with_ordinality, alias.as_ref())
            }
            TableFactor::Derived { lateral, subquery, alias, sample: None } => {
                let first_visible = if *lateral { 0 } else { self.scope.columns.len() };
                let query = self.seeing(first_visible, |binder| binder.query(subquery, None))?;
                let columns = query.columns.clone();
                self.add_source(Source::Query(Arc::new(query)), None, columns, alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.nested(|binder| binder.joined(table_with_joins))
            }
            other => Err(unsupported(other)),
        }
    }

    fn table(&mut self, name: &QualifiedName, alias: Option<&TableAlias>) -> Result<Join> {
        if name.schema.is_none()
            && let Some((source, columns)) = self.common_table(&name.name)?
        {
            return self.add_source(source, Some(&name.name), columns, alias);
        }
        let table = SystemTable::named(name).ok_or_else(|| not_found("relation", name))?;
        let columns = table.columns.iter().map(|(name, kind)| ((*name).to_owned(), *kind)).collect();
        if table.columns.first().is_some_and(|(name, _)| *name == "oid") {
            self.scope.row_ids.push(Column { slot: self.slot_count, index: 0 });
        }
        self.add_source(Source::Table(table), Some(table.name), columns, alias)
    }

    fn table_function(
        &mut self,
        name: &QualifiedName,
        arguments: Vec<Typed>,
        with_ordinality: bool,
        alias: Option<&TableAlias>,
    ) -> Result<Join> {
        let Typed { expr: mut call, kind } = self.function(name, arguments)?;
        if !functions::named(name).any(|function| function.returns_set) {
            call = Expr::Call(Operator::Array, vec![call]);
        }
        let mut columns: Vec<_> = fields_of(kind).into_iter().map(|(name, kind)| (name.to_owned(), kind)).collect();
        let returns_records = !columns.is_empty();
        if !returns_records {
            columns.push((alias.map_or_else(|| name.name.clone(), |alias| fold(&alias.name)), kind));
        }
        columns.extend(with_ordinality.then(|| ("ordinality".to_owned(), INT8)));
        self.add_source(Source::Function { call, returns_records, with_ordinality }, Some(&name.name), columns, alias)
    }

    /// Gives a source the next slot, and brings its columns into scope.
    fn add_source(
        &mut self,
        source: Source,
        name: Option<&str>,
        columns: Heading,
        alias: Option<&TableAlias>,
    ) -> Result<Join> {
        if self.scope.slots.len() == MAX_JOINED_TABLES {
            return Err(too_large(format_args!("joins more than {MAX_JOINED_TABLES} tables")));
        }
        let (schema, outer_columns) = match &source {
            Source::Table(table) => (alias.is_none().then_some(table.schema), Vec::new()),
            Source::Query(query) => (None, query.outer_columns.clone()),
            Source::WorkingTable(slot) => (None, vec![Column { slot: *slot, index: 0 }]),
            Source::Function { call, .. } => (None, call.columns()),
        };
        self.count_columns(columns.len() + outer_columns.len(), self.scope.columns.len() + columns.len())?;
        self.used.extend(&outer_columns);
        let slot = self.new_slot();
        self.scope.slots.push(slot);
        let table = alias.map(|alias| fold(&alias.name)).or(name.map(str::to_owned));
        for (index, (name, kind)) in renamed(columns, alias)?.into_iter().enumerate() {
            let (table, column) = (table.clone(), Column { slot, index });
            self.scope.columns.push(ScopeColumn { table, schema, name, column, kind, is_merged: false });
        }
        Ok(Join::of(Scan { slot, source, outer_columns, filters: Vec::new(), keys: Vec::new(), probes: Vec::new() }))
    }
}

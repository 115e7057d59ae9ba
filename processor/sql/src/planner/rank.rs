//! Plans Top-N and deduplication: a ranking whose first rows are kept by a filter or by LIMIT.

use arrow::datatypes::{DataType, Field};
use datafusion::common::DFSchema;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{BinaryExpr, Expr as Df, FetchType, Limit, LogicalPlan, Operator, SkipType, SortExpr};
use logmill_formats::{Column, ColumnType};
use logmill_types::Result;

use super::layout::Layout;
use super::relation::{Meaning, Relation};
use super::{Planner, constant, number, order};
use crate::error::SqlResult;
use crate::expr::Expr;
use crate::expr::convert::unsupported;
use crate::plan::{Keeping, Numbering, Op, Rank};

/// The largest N of a Top-N operator. One change can move every top row of a key, and they are all written in one step.
const MAX_PLACES: i64 = 10_000;

pub(super) fn numbering(call: &WindowFunction) -> Option<Numbering> {
    match call.fun.name() {
        "row_number" => Some(Numbering::RowNumber),
        "rank" => Some(Numbering::Rank),
        "dense_rank" => Some(Numbering::DenseRank),
        _ => None,
    }
}

fn is_column(expr: &Df, name: &str) -> bool {
    match expr {
        Df::Cast(cast) => cast.field.data_type().is_numeric() && is_column(&cast.expr, name),
        Df::Column(column) => column.name == name,
        _ => false,
    }
}

/// Returns the highest rank that the conditions let through, if a Top-N operator can keep so many.
pub(super) fn limit(place: &str, conditions: &[&Df]) -> Option<i64> {
    let value = |expr: &Df| number(&constant(expr)?);
    let bound = |condition: &&Df| match condition {
        Df::Between(range) if !range.negated && is_column(&range.expr, place) => value(&range.high),
        Df::InList(list) if !list.negated && is_column(&list.expr, place) => {
            list.list.iter().try_fold(0.0, |most: f64, item| Some(most.max(value(item)?)))
        }
        Df::BinaryExpr(BinaryExpr { left, op, right }) => {
            let swapped = || op.swap().filter(|_| is_column(right, place));
            let (op, other) = if is_column(left, place) { (*op, right) } else { (swapped()?, left) };
            match op {
                Operator::LtEq | Operator::Eq => value(other),
                Operator::Lt => Some(value(other)?.ceil() - 1.0),
                _ => None,
            }
        }
        _ => None,
    };
    conditions.iter().filter_map(bound).map(|last| (last as i64).max(1)).min().filter(|last| *last <= MAX_PLACES)
}

impl Planner<'_> {
    /// Plans a Top-N operator. The last base column of the returned relation is the rank.
    pub(super) fn rank(
        &mut self,
        relation: Relation,
        numbering: Numbering,
        limit: i64,
        (partition, order_by): (&[Df], &[SortExpr]),
        schema: &DFSchema,
    ) -> Result<Relation> {
        let mut layout = Layout::new(self, relation)?;
        let values = layout.relation.values(partition, schema)?;
        let keys = layout.key_by(values.clone());
        let first = order_by.first().map(|first| layout.relation.value(&first.expr, schema)).transpose()?;
        let meaning = first.and_then(|first| layout.relation.role(&first)).map(|role| role.meaning);
        // If two rows have the same time, the one from the later record counts as later.
        let latest_first = meaning.is_some() && !order_by[0].asc;
        let order = [layout.sort_by(order_by, schema)?, layout.tie_breakers(latest_first)].concat();

        let closing = keys.window_end.as_ref().map(|(end, _)| *end);
        keys.window_end.iter().for_each(|(_, role)| self.wait_for(role));
        let is_numbered = numbering == Numbering::RowNumber;
        let keeping = match meaning {
            _ if layout.relation.facts.changes => Keeping::All,
            Some(Meaning::Arrival) if order_by[0].asc && is_numbered && closing.is_none() => Keeping::First,
            _ => Keeping::Best,
        };
        let op = Op::Rank(Rank { numbering, order, declared: order_by.len(), limit, keeping, closing });
        let mut relation = layout.through(self, op, Some(&keys), vec![Column::new("place", ColumnType::BigInt)])?;

        let facts = &mut relation.facts;
        if closing.is_some() {
            facts.roles.retain(|(at, role)| role.is_window() && *at < keys.keying.width);
        } else if keeping != Keeping::First {
            facts.lose_time("a ranking whose rows can change");
        }
        if is_numbered && facts.changes {
            let partition = values.iter().map(|value| value.column.name.clone()).zip(keys.positions);
            facts.key =
                Some(partition.chain((limit > 1).then(|| ("_place".to_owned(), relation.over.len() - 1))).collect());
            facts.in_order = true;
        }
        Ok(relation)
    }

    pub(super) fn limit(&mut self, limit: &Limit) -> Result<Relation> {
        match (limit.get_skip_type().sql()?, limit.get_fetch_type().sql()?) {
            (SkipType::Literal(skip), FetchType::Literal(fetch)) => {
                let last = fetch.map_or(i64::MAX, |fetch| (skip as i64).saturating_add(fetch as i64));
                self.rows_between(&limit.input, skip as i64 + 1, last)
            }
            _ => Err(unsupported("a LIMIT that is not a constant")),
        }
    }

    /// Keeps the rows from place `first` to place `last` of the plan's order. Without an order, their key gives one.
    fn rows_between(&mut self, plan: &LogicalPlan, first: i64, last: i64) -> Result<Relation> {
        let (input, order_by) = match plan {
            LogicalPlan::Projection(projection) => {
                let input = self.rows_between(&projection.input, first, last)?;
                return self.project(input, projection);
            }
            LogicalPlan::SubqueryAlias(alias) => return self.rows_between(&alias.input, first, last),
            LogicalPlan::Sort(sort) => (&*sort.input, &sort.expr[..]),
            other => (order::refuse_if_sorted(other, "LIMIT").map(|()| other)?, &[][..]),
        };
        let (rows, schema) = (self.relation(input, false)?, input.schema());
        let width = rows.columns.len();
        let mut relation = if last <= MAX_PLACES {
            self.rank(rows, Numbering::RowNumber, last.max(1), (&[], order_by), schema)?
        } else {
            let call = crate::optimizer::row_number(Vec::new(), order_by.to_vec()).sql()?;
            self.over_window(rows, (&[call], &[Field::new("place", DataType::Int64, true).into()]), schema)?
        };
        relation.select(0..width);
        if first > 1 || !(1..=MAX_PLACES).contains(&last) {
            relation.filters.push(Expr::column(relation.over.len() - 1).between(first, last)?);
        }
        Ok(relation)
    }
}

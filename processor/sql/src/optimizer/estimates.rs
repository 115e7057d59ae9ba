//! Guesses how many rows a plan has, from its tables' sizes and keys and the form of its conditions.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, FetchType, JoinType, LogicalPlan, Operator};

use super::implications::required_equalities;
use super::nodes::conditions_of;
use crate::batch::{Field, TopicTable};
use crate::table::find_column;

/// The number of records in each topic.
pub(crate) type Sizes = BTreeMap<String, u64>;

/// What is assumed of a table that has no records yet. A stream usually outgrows a keyed table.
const EMPTY_KEYED_ROWS: f64 = 1e4;
const EMPTY_STREAM_ROWS: f64 = 1e6;

/// Columns that identify a row.
#[derive(Clone)]
pub(super) struct Key {
    pub columns: Vec<Column>,
    /// How many values they had before any filter.
    pub values: f64,
}

#[derive(Clone)]
pub(super) struct Estimate {
    pub rows: f64,
    pub keys: Vec<Key>,
}

/// The column that an expression is, apart from a cast or a new name.
pub(super) fn column_in(expr: &Expr) -> Option<&Column> {
    match expr {
        Expr::Cast(cast) => column_in(&cast.expr),
        Expr::Alias(alias) => column_in(&alias.expr),
        other => other.try_as_col(),
    }
}

/// Whether the plan has a handful of rows at most, whatever its tables hold.
pub(crate) fn has_few_rows(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => true,
        LogicalPlan::Limit(limit) if let Ok(FetchType::Literal(Some(0..=1))) = limit.get_fetch_type() => true,
        LogicalPlan::Aggregate(aggregate) => {
            let mut keys = aggregate.schema.fields().iter().take(aggregate.group_expr.len());
            keys.all(|key| *key.data_type() == DataType::Boolean) || has_few_rows(&aggregate.input)
        }
        LogicalPlan::Join(join) if matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti) => {
            has_few_rows(&join.left)
        }
        LogicalPlan::TableScan(_) | LogicalPlan::Unnest(_) | LogicalPlan::Extension(_) => false,
        other => other.inputs().into_iter().all(has_few_rows),
    }
}

/// The share of rows that a condition is taken to keep.
#[recursive::recursive]
fn selectivity(condition: &Expr) -> f64 {
    let unless = |is_negated: bool, share: f64| if is_negated { 1.0 - share } else { share };
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => selectivity(left) * selectivity(right),
            Operator::Or => (selectivity(left) + selectivity(right)).min(1.0),
            Operator::Eq | Operator::IsNotDistinctFrom => 0.05,
            Operator::NotEq | Operator::IsDistinctFrom => 0.95,
            _ => 0.4,
        },
        Expr::Not(inner) => (1.0 - selectivity(inner)).max(0.05),
        Expr::InList(list) => unless(list.negated, (0.05 * list.list.len() as f64).min(0.5)),
        Expr::Between(range) => unless(range.negated, 0.2),
        Expr::Like(like) => unless(like.negated, 0.1),
        Expr::IsNotNull(_) => 0.95,
        _ => 0.5,
    }
}

impl Estimate {
    #[recursive::recursive]
    pub fn of(plan: &LogicalPlan, sizes: &Sizes) -> Self {
        let (mut inputs, columns) =
            (plan.inputs().into_iter().map(|input| Self::of(input, sizes)), plan.schema().columns());
        let mut next = || inputs.next().unwrap_or(Self::without_key(1.0));
        match plan {
            LogicalPlan::TableScan(scan) if let Some(table) = TopicTable::of(scan) => {
                Self::of_table(&table, &columns, sizes)
            }
            LogicalPlan::Filter(filter) => next().filtered(split_conjunction(&filter.predicate)),
            LogicalPlan::SubqueryAlias(alias) => {
                let own = alias.input.schema().columns();
                next().renamed(|column| Some(columns[own.iter().position(|it| it == column)?].clone()))
            }
            LogicalPlan::Projection(projection) => next().renamed(|column| {
                Some(columns[projection.expr.iter().position(|it| column_in(it) == Some(column))?].clone())
            }),
            LogicalPlan::Aggregate(aggregate) => {
                let rows = if aggregate.group_expr.is_empty() { 1.0 } else { (next().rows / 4.0).max(1.0) };
                Self { rows, keys: vec![Key { columns: columns[..aggregate.group_expr.len()].to_vec(), values: rows }] }
            }
            LogicalPlan::Join(join) => next().joined(join.join_type, &next(), &conditions_of(join), &[]),
            LogicalPlan::Union(union) => Self::without_key(union.inputs.iter().map(|_| next().rows).sum()),
            LogicalPlan::Values(values) => Self::without_key(values.values.len() as f64),
            LogicalPlan::Limit(limit) if let Ok(FetchType::Literal(Some(rows))) = limit.get_fetch_type() => {
                Self::without_key(next().rows.min(rows as f64))
            }
            LogicalPlan::Unnest(_) => Self::without_key(4.0 * next().rows),
            _ => next(),
        }
    }

    fn without_key(rows: f64) -> Self {
        Self { rows, keys: Vec::new() }
    }

    fn of_table(table: &TopicTable, columns: &[Column], sizes: &Sizes) -> Self {
        let (def, records) = (&table.table.def, sizes.get(&table.topic.name).copied().filter(|records| *records > 0));
        let assumed = if def.key.is_some() { EMPTY_KEYED_ROWS } else { EMPTY_STREAM_ROWS };
        let rows = records.map_or(assumed, |records| records as f64);
        let column = |name: &Option<String>| {
            let field = Field::Column(find_column(&def.columns, name.as_ref()?).ok()?);
            columns.get(table.fields.iter().position(|it| *it == field)?).cloned()
        };
        let key = def.key.as_ref().and_then(|key| key.selected_as.iter().map(column).collect());
        Self { rows, keys: Vec::from_iter(key.map(|columns| Key { columns, values: rows })) }
    }

    fn renamed(self, rename: impl Fn(&Column) -> Option<Column>) -> Self {
        let renamed =
            |key: &Key| Some(Key { columns: key.columns.iter().map(&rename).collect::<Option<_>>()?, ..*key });
        Self { keys: self.keys.iter().filter_map(renamed).collect(), ..self }
    }

    pub fn filtered<'a>(self, conditions: impl IntoIterator<Item = &'a Expr>) -> Self {
        Self { rows: self.rows * conditions.into_iter().map(selectivity).product::<f64>(), ..self }
    }

    /// Estimates a join. `known` has the number of values of columns that are equal to some table's key.
    pub fn joined(&self, kind: JoinType, right: &Self, conditions: &[Expr], known: &[(Column, f64)]) -> Self {
        let (mut equated, mut others) = (Vec::new(), Vec::new());
        for condition in conditions {
            match condition {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right })
                    if left.any_column_refs() && right.any_column_refs() =>
                {
                    equated.push([column_in(left), column_in(right)]);
                }
                _ if required_equalities(condition).is_empty() => others.push(condition),
                // Its equalities are among the conditions too.
                _ => {}
            }
        }
        let is_equated = |column: &Column| equated.iter().flatten().any(|it| *it == Some(column));
        let covered = |side: &Self| {
            side.keys.iter().filter(|key| key.columns.iter().all(is_equated)).map(|key| key.values).reduce(f64::max)
        };
        let (own, theirs) = (covered(self), covered(right));
        let guess = self.rows.max(right.rows).sqrt().max(1.0);
        let values_of = |pair: &[Option<&Column>; 2]| {
            known.iter().find(|(column, _)| pair.contains(&Some(column))).map_or(guess, |(_, values)| *values)
        };
        let unkeyed = || equated.iter().map(values_of).product::<f64>().min(self.rows.max(right.rows));
        let values = own.into_iter().chain(theirs).reduce(f64::max).unwrap_or_else(unkeyed).max(1.0);
        let pairs = Self::without_key(self.rows * right.rows / values).filtered(others).rows;
        let keys = |side: &Self, stays: bool| if stays { side.keys.clone() } else { Vec::new() };
        match kind {
            JoinType::Inner => {
                Self { rows: pairs, keys: [keys(self, theirs.is_some()), keys(right, own.is_some())].concat() }
            }
            JoinType::Left => Self { rows: pairs.max(self.rows), keys: keys(self, theirs.is_some()) },
            JoinType::LeftSemi => Self { rows: pairs.min(0.5 * self.rows), ..self.clone() },
            JoinType::LeftAnti => Self { rows: 0.7 * self.rows, ..self.clone() },
            JoinType::LeftMark => self.clone(),
            _ => Self::without_key(pairs.max(self.rows).max(right.rows)),
        }
    }
}

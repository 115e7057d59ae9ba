//! Builds and inspects the nodes of a logical plan.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, DataFusionError, NullEquality, Result, TableReference};
use datafusion::functions_window::expr_fn;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, Filter, Join, JoinConstraint, JoinType, LogicalPlan, Operator, Projection,
    SortExpr, SubqueryAlias, Union, WindowFrame, binary_expr, lit,
};
use logmill_types::{Error, ErrorCode};

use crate::batch::TopicTable;
use crate::error::external;
use crate::syntax::BROADCAST;

pub(super) fn unsupported(what: &str) -> DataFusionError {
    let refusal = Error::invalid(format!("{what} is not supported")).with_code(ErrorCode::Unsupported);
    external(refusal.with_help("write the subquery as a join"))
}

pub(super) fn exprs(columns: &[Column]) -> impl Iterator<Item = Expr> + use<> {
    Vec::from(columns).into_iter().map(Expr::Column)
}

pub(super) fn project(input: LogicalPlan, values: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Projection::try_new(values.into_iter().collect(), input.into()).map(LogicalPlan::Projection)
}

/// Projects the values, each under the name of the column at its position.
pub(super) fn project_as(
    input: LogicalPlan,
    values: impl IntoIterator<Item = Expr>,
    names: &[Column],
) -> Result<LogicalPlan> {
    let named = |(value, name): (Expr, &Column)| match value.try_as_col() == Some(name) {
        true => value,
        false => value.unalias().alias_qualified(name.relation.clone(), &name.name),
    };
    project(input, values.into_iter().zip(names).map(named))
}

/// Keeps only these columns, in this order.
pub(super) fn select(input: LogicalPlan, columns: &[Column]) -> Result<LogicalPlan> {
    if input.schema().columns() == columns { Ok(input) } else { project(input, exprs(columns)) }
}

pub(super) fn filter(input: LogicalPlan, conditions: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(condition) => Filter::try_new(condition, input.into()).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

pub(super) fn alias(input: LogicalPlan, name: &str) -> Result<LogicalPlan> {
    SubqueryAlias::try_new(input.into(), TableReference::bare(name)).map(LogicalPlan::SubqueryAlias)
}

pub(super) fn distinct(input: LogicalPlan, columns: &[Column]) -> Result<LogicalPlan> {
    Aggregate::try_new(input.into(), exprs(columns).collect(), Vec::new()).map(LogicalPlan::Aggregate)
}

pub(super) fn join(
    left: LogicalPlan,
    kind: JoinType,
    right: LogicalPlan,
    conditions: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    let condition = conjunction(conditions).or((kind != JoinType::Inner).then(|| lit(true)));
    let (constraint, nulls) = (JoinConstraint::On, NullEquality::NullEqualsNothing);
    Join::try_new(left.into(), right.into(), Vec::new(), condition, kind, constraint, nulls, false)
        .map(LogicalPlan::Join)
}

/// Unites inputs, each with the values that it gives for the columns `names`.
pub(super) fn union(inputs: Vec<(LogicalPlan, Vec<Expr>)>, names: &[Column]) -> Result<LogicalPlan> {
    let numbered: Vec<_> = (0..names.len()).map(|at| Column::new_unqualified(format!("column {at}"))).collect();
    let inputs = inputs.into_iter().map(|(input, values)| project_as(input, values, &numbered));
    let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
    let all = match inputs.len() {
        1 => inputs.remove(0),
        _ => LogicalPlan::Union(Union::try_new_with_loose_types(inputs.into_iter().map(Into::into).collect())?),
    };
    project_as(all, exprs(&numbered), names)
}

/// The conditions that two lists of columns have the same values, where NULL is the same as NULL.
pub(super) fn same_values(left: &[Column], right: &[Column]) -> Vec<Expr> {
    exprs(left).zip(exprs(right)).map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right)).collect()
}

/// All of a join's conditions, with its keys first.
pub(super) fn conditions_of(join: &Join) -> Vec<Expr> {
    let op =
        if join.null_equality == NullEquality::NullEqualsNull { Operator::IsNotDistinctFrom } else { Operator::Eq };
    let keys = join.on.iter().map(|(left, right)| binary_expr(left.clone(), op, right.clone()));
    let others = join.filter.iter().flat_map(datafusion::logical_expr::utils::split_conjunction);
    keys.chain(others.filter(|part| **part != lit(true)).cloned()).collect()
}

/// Whether a hint asks for this side of a join to go to every task.
pub(crate) fn is_broadcast(side: &LogicalPlan) -> bool {
    match side {
        LogicalPlan::SubqueryAlias(alias) => alias.alias.table() == BROADCAST || is_broadcast(&alias.input),
        LogicalPlan::Filter(filter) => is_broadcast(&filter.input),
        LogicalPlan::Projection(projection) => is_broadcast(&projection.input),
        _ => false,
    }
}

/// The table of each scan in the plan and its subqueries.
pub(crate) fn scanned_tables(plan: &LogicalPlan) -> Vec<TopicTable> {
    let mut tables = Vec::new();
    let _ = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.extend(TopicTable::of(scan));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    tables
}

/// Numbers the rows of each partition. The order may be empty.
pub(crate) fn row_number(partition: Vec<Expr>, order: Vec<SortExpr>) -> Result<Expr> {
    let frame = WindowFrame::new((!order.is_empty()).then_some(true));
    expr_fn::row_number().partition_by(partition).order_by(order).window_frame(frame).build()
}

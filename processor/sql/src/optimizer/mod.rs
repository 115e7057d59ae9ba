//! Rewrites a logical plan before it is run or translated: subqueries become joins, and joins get their keys and order.
//!
//! A job's plan gets only the rules that are named here. None of them folds `now()`.

mod correlation;
mod estimates;
mod implications;
mod join_order;
mod nodes;
mod subqueries;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::rewrite_set_comparison::RewriteSetComparison;
use datafusion::optimizer::scalar_subquery_to_join::ScalarSubqueryToJoin;
use datafusion::optimizer::{Analyzer, Optimizer, OptimizerContext, OptimizerRule};
use logmill_types::Result;

pub(crate) use self::estimates::{Sizes, has_few_rows};
pub(crate) use self::nodes::{is_broadcast, row_number, scanned_tables};
use crate::error::SqlResult;
use crate::functions::{BASE, ExtractJoinKeys};

/// Prepares the plan of an ad hoc query for DataFusion's own optimiser.
pub(crate) fn for_query(plan: LogicalPlan) -> Result<LogicalPlan> {
    subqueries::into_joins(plan, false).sql()
}

/// Prepares a job's plan for translation. Without `sizes`, joins stay in the order in which they are written.
pub(crate) fn for_job(plan: LogicalPlan, sizes: Option<&Sizes>) -> Result<LogicalPlan> {
    let plan = analyzed(subqueries::into_joins(without_false(plan)?, sizes.is_some()).sql()?)?;
    let (keys, push_down) = (Arc::new(ExtractJoinKeys), Arc::new(PushDownFilter::new()));
    let plan = apply(
        plan,
        vec![
            Arc::new(RewriteSetComparison::new()),
            Arc::new(DecorrelatePredicateSubquery::new()),
            Arc::new(ScalarSubqueryToJoin::new()),
            keys.clone(),
            push_down.clone(),
            keys.clone(),
        ],
    )?;
    let Some(sizes) = sizes else { return Ok(plan) };
    apply(join_order::reorder(plan, sizes).sql()?, vec![keys.clone(), push_down, keys])
}

pub(crate) fn analyzed(plan: LogicalPlan) -> Result<LogicalPlan> {
    Analyzer::new().execute_and_check(plan, BASE.config_options(), |_, _| {}).sql()
}

fn apply(plan: LogicalPlan, rules: Vec<Arc<dyn OptimizerRule + Send + Sync>>) -> Result<LogicalPlan> {
    let mut options = (**BASE.config_options()).clone();
    options.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    let context = OptimizerContext::new_with_config_options(Arc::new(options));
    Optimizer::with_rules(rules).optimize(plan, &context, |_, _| {}).sql()
}

/// Rewrites FALSE as NOT TRUE. DataFusion drops everything under a FALSE filter, and a job needs its tables.
fn without_false(plan: LogicalPlan) -> Result<LogicalPlan> {
    let respelled =
        |expr: Expr| Ok(if expr == lit(false) { Transformed::yes(!lit(true)) } else { Transformed::no(expr) });
    let plan = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => node.map_expressions(|expr| expr.transform_up(respelled)),
        other => Ok(Transformed::no(other)),
    });
    Ok(plan.sql()?.data)
}

/// Whether the plan is one table with filters, projections and at most one aggregate. Its filters then need not move,
/// and so stay in the order in which they are written.
pub(crate) fn is_one_stage(plan: &LogicalPlan, has_aggregate: bool) -> Result<bool> {
    let mut has_subquery = false;
    plan.apply_subqueries(|_| {
        has_subquery = true;
        Ok(TreeNodeRecursion::Stop)
    })
    .sql()?;
    match plan {
        _ if has_subquery => Ok(false),
        LogicalPlan::TableScan(_) => Ok(true),
        LogicalPlan::Aggregate(aggregate) if !has_aggregate => is_one_stage(&aggregate.input, true),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => {
            is_one_stage(plan.inputs()[0], has_aggregate)
        }
        _ => Ok(false),
    }
}

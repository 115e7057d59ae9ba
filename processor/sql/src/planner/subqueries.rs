//! Applies a few of DataFusion's optimiser rules to a job's plan. None folds `now()` or looks at a table's size.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::optimizer::decorrelate_lateral_join::DecorrelateLateralJoin;
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::rewrite_set_comparison::RewriteSetComparison;
use datafusion::optimizer::scalar_subquery_to_join::ScalarSubqueryToJoin;
use datafusion::optimizer::{Optimizer, OptimizerContext};
use logmill_types::Result;

use crate::error::SqlResult;
use crate::functions::BASE;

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
pub(super) fn is_one_stage(plan: &LogicalPlan, has_aggregate: bool) -> Result<bool> {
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

/// Makes subqueries into joins, finds each join's keys, and moves filters toward the tables.
pub(super) fn into_joins(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut options = (**BASE.config_options()).clone();
    options.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    let optimizer = Optimizer::with_rules(vec![
        Arc::new(RewriteSetComparison::new()),
        Arc::new(DecorrelatePredicateSubquery::new()),
        Arc::new(ScalarSubqueryToJoin::new()),
        Arc::new(DecorrelateLateralJoin::new()),
        Arc::new(ExtractEquijoinPredicate::new()),
        Arc::new(PushDownFilter::new()),
        Arc::new(ExtractEquijoinPredicate::new()),
    ]);
    optimizer
        .optimize(without_false(plan)?, &OptimizerContext::new_with_config_options(Arc::new(options)), |_, _| {})
        .sql()
}

//! The few of DataFusion's rewrites that a job's plan gets. None folds `now()`, and none looks at a table's size.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::decorrelate_lateral_join::DecorrelateLateralJoin;
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::optimizer::rewrite_set_comparison::RewriteSetComparison;
use datafusion::optimizer::scalar_subquery_to_join::ScalarSubqueryToJoin;
use datafusion::optimizer::{Optimizer, OptimizerContext};
use logmill_proto::Result;

use crate::error::{SqlResult, external};
use crate::plan::shape::unsupported;
use crate::session::BASE;

/// In batch a second row is an error. A join would repeat the outer row instead.
fn check_scalar_subqueries(plan: &LogicalPlan) -> Result<()> {
    let check = |expr: &Expr| match expr {
        Expr::ScalarSubquery(inner) if inner.subquery.max_rows().is_none_or(|rows| rows > 1) => {
            let refusal = unsupported("a subquery as a value, unless it has one row at most");
            Err(external(refusal.with_help("make it an aggregate without GROUP BY, such as (SELECT max(x) FROM t)")))
        }
        _ => Ok(TreeNodeRecursion::Continue),
    };
    plan.apply_with_subqueries(|plan| plan.apply_expressions(|expr| expr.apply(check))).map(drop).sql()
}

/// Makes subqueries into joins and DISTINCT into GROUP BY, finds each join's keys, and moves filters toward the tables.
pub(super) fn into_joins(plan: LogicalPlan) -> Result<LogicalPlan> {
    check_scalar_subqueries(&plan)?;
    let mut options = (**BASE.config_options()).clone();
    options.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    let optimizer = Optimizer::with_rules(vec![
        Arc::new(RewriteSetComparison::new()),
        Arc::new(ReplaceDistinctWithAggregate::new()),
        Arc::new(DecorrelatePredicateSubquery::new()),
        Arc::new(ScalarSubqueryToJoin::new()),
        Arc::new(DecorrelateLateralJoin::new()),
        Arc::new(ExtractEquijoinPredicate::new()),
        Arc::new(PushDownFilter::new()),
        Arc::new(ExtractEquijoinPredicate::new()),
    ]);
    optimizer.optimize(plan, &OptimizerContext::new_with_config_options(Arc::new(options)), |_, _| {}).sql()
}

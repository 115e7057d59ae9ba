//! Finds the keys of a join in its condition.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// DataFusion's rule, with one correction. That rule adds an `=` to the keys of a join whose keys match on NULL, and
/// the `=` would then match on NULL too.
#[derive(Debug)]
pub(crate) struct ExtractJoinKeys;

impl OptimizerRule for ExtractJoinKeys {
    fn name(&self) -> &str {
        "extract_equijoin_predicate"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, mut plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let is_equality = |part: &Expr| matches!(part, Expr::BinaryExpr(both) if both.op == Operator::Eq);
        let mut is_changed = false;
        if let LogicalPlan::Join(join) = &mut plan
            && join.null_equality == NullEquality::NullEqualsNull
            && join.filter.iter().flat_map(split_conjunction).any(is_equality)
        {
            let keys = join.on.drain(..).map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right));
            join.filter = conjunction(keys.chain(join.filter.take()));
            (join.null_equality, is_changed) = (NullEquality::NullEqualsNothing, true);
        }
        let mut rewritten = ExtractEquijoinPredicate::new().rewrite(plan, config)?;
        rewritten.transformed |= is_changed;
        Ok(rewritten)
    }
}

//! Lets a condition guard what follows it, as in `n <> 0 AND 10 / n > 1`.
//!
//! DataFusion computes both sides of AND and OR for all rows. It computes a branch of CASE only for the rows that take it.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, LogicalPlan, Operator, binary_expr, lit};

use super::with_checked_repetition;

fn can_fail(expr: &Expr) -> bool {
    let fails = |part: &Expr| match part {
        Expr::ScalarFunction(call) => call.name() != "get_field",
        Expr::BinaryExpr(BinaryExpr { op, .. }) => matches!(op, Operator::Divide | Operator::Modulo),
        _ => false,
    };
    expr.exists(|part| Ok(fails(part))).unwrap_or(true)
}

/// Returns the number of nodes in the expression.
pub(crate) fn size(expr: &Expr) -> usize {
    let mut parts = 0;
    let _ = expr.apply(|_| {
        parts += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    parts
}

fn case(operand: Option<Expr>, branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (when.into(), then.into())).collect();
    Expr::Case(Case::new(operand.map(Box::new), branches, Some(otherwise.into())))
}

/// Rewrites AND and OR as CASE. Only the smaller side is duplicated, so that nesting cannot multiply the size.
pub(crate) fn with_guards(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) if can_fail(&right) => {
            let (left, right, deciding) = (*left, *right, op == Operator::Or);
            Ok(Transformed::yes(if size(&left) < size(&right) && !left.is_volatile() {
                case(Some(left.clone()), vec![(lit(deciding), lit(deciding))], binary_expr(left, op, right))
            } else {
                let branches = vec![(lit(deciding), lit(deciding)), (lit(!deciding), right.clone())];
                case(Some(left), branches, binary_expr(lit(ScalarValue::Boolean(None)), op, right))
            }))
        }
        Expr::Case(mut case) => {
            let results = case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr);
            results.for_each(|result| **result = with_checked_repetition(std::mem::take(result)));
            Ok(Transformed::yes(Expr::Case(case)))
        }
        other => Ok(Transformed::no(other)),
    })
}

/// DataFusion's estimate for a filter with a list takes a time that grows with the square of the list's length.
fn hide_long_list(condition: Expr) -> Expr {
    const LONG: usize = 100;
    if matches!(&condition, Expr::InList(test) if test.list.len() > LONG) { condition.is_true() } else { condition }
}

/// In a filter, the conditions that cannot fail go first, and a row that fails one is not looked at again.
fn guarded_filter(condition: Expr) -> Expr {
    let (failing, safe): (Vec<_>, Vec<_>) =
        split_conjunction_owned(condition).into_iter().map(hide_long_list).partition(can_fail);
    let in_turn = conjunction(safe).into_iter().chain(failing);
    in_turn.reduce(|before, next| case(None, vec![(before, next)], lit(false))).unwrap_or(lit(true))
}

/// Adds guards to a plan. Call it after optimisation, because the optimiser would undo each CASE.
pub(crate) fn add_guards(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guarded = plan.transform_up_with_subqueries(|mut plan| {
        match &mut plan {
            LogicalPlan::Filter(filter) => filter.predicate = guarded_filter(std::mem::take(&mut filter.predicate)),
            LogicalPlan::Join(join) => join.filter = join.filter.take().map(guarded_filter),
            _ => {}
        }
        let (names, is_projection) = (NamePreserver::new(&plan), matches!(plan, LogicalPlan::Projection(_)));
        let guarded = plan.map_expressions(|expr| {
            let name = names.save(&expr);
            let expr = if is_projection { with_checked_repetition(expr) } else { expr };
            Ok(with_guards(expr)?.update_data(|expr| name.restore(expr)))
        });
        Ok(Transformed::yes(guarded?.data))
    });
    Ok(guarded?.data)
}

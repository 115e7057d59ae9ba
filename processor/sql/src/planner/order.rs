//! Handles ORDER BY without LIMIT. A view's topic has no order, so the last ORDER BY becomes that of SELECT on the view.

use datafusion::logical_expr::{Expr as Df, LogicalPlan};
use logmill_types::{Error, Result};

use crate::table::SortedBy;

/// Returns the query's last ORDER BY by the names of its columns, or else a value in it that is not selected.
pub(super) fn of_result(plan: &LogicalPlan, names: &[String]) -> Result<Vec<SortedBy>, String> {
    let LogicalPlan::Projection(last) = plan else { return Ok(Vec::new()) };
    let sorted = if let LogicalPlan::Limit(limit) = &*last.input { &limit.input } else { &last.input };
    let LogicalPlan::Sort(sort) = &**sorted else { return Ok(Vec::new()) };
    let column = |by: &datafusion::logical_expr::SortExpr| {
        let at = last.expr.iter().position(|selected| selected.clone().unalias() == by.expr);
        let shown = || if let Df::Column(column) = &by.expr { format!("`{}`", column.name) } else { String::new() };
        let shown = || {
            Some(shown())
                .filter(|name| !name.is_empty() && !name.contains("sort key"))
                .unwrap_or("each of its values".to_owned())
        };
        Ok(SortedBy { column: names[at.ok_or_else(shown)?].clone(), descending: !by.asc, nulls_first: by.nulls_first })
    };
    sort.expr.iter().map(column).collect()
}

/// Fails if the rows come from a subquery's ORDER BY, which `what` would be expected to follow.
pub(super) fn refuse_if_sorted(input: &LogicalPlan, what: &str) -> Result<()> {
    match input {
        LogicalPlan::Sort(_) => {
            Err(Error::invalid(format!("in a view, {what} does not follow the ORDER BY of a subquery"))
                .with_help("give it an ORDER BY of its own"))
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Limit(_) => {
            refuse_if_sorted(input.inputs()[0], what)
        }
        _ => Ok(()),
    }
}

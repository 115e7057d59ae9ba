//! Tells each scan of an optimised plan about the filter, the order and the LIMIT above it.
//!
//! The plan keeps those nodes, so a scan may give more rows than they let through, and in any order.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, SkipType, SortExpr};

use super::TopicTable;

/// What a query does with a scan's rows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pushdown {
    pub filter: Option<Expr>,
    /// Only this many of the rows that pass the filter are used: the first, in this order.
    pub first: Option<(usize, Vec<SortExpr>)>,
}

pub(crate) fn push_into_scans(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |node: LogicalPlan| {
        let Some(table) = with_pushdown(&node, Pushdown::default()) else { return Ok(Transformed::no(node)) };
        let source = provider_as_source(Arc::new(table));
        node.transform_down(|below| match below {
            LogicalPlan::TableScan(mut scan) => {
                scan.source = source.clone();
                Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
            }
            other => Ok(Transformed::no(other)),
        })
    };
    plan.transform_down_with_subqueries(rewrite).data()
}

/// Follows `node` down to a scan that has not been told yet, if only nodes that a scan can learn from are between.
#[recursive::recursive]
fn with_pushdown(node: &LogicalPlan, mut above: Pushdown) -> Option<TopicTable> {
    let is_top = above.filter.is_none() && above.first.is_none();
    match node {
        LogicalPlan::TableScan(scan) if !is_top || scan.fetch.is_some() => {
            let table = TopicTable::of(scan).filter(|table| table.pushdown.is_none())?;
            if is_top {
                above.first = scan.fetch.map(|rows| (rows.saturating_add(scan.skip.unwrap_or(0)), Vec::new()));
            }
            Some(TopicTable { pushdown: Some(above), ..table })
        }
        LogicalPlan::Limit(limit) if is_top => match (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?) {
            (SkipType::Literal(skip), FetchType::Literal(Some(rows))) => {
                with_pushdown(&limit.input, Pushdown { first: Some((skip.saturating_add(rows), Vec::new())), ..above })
            }
            _ => None,
        },
        LogicalPlan::Sort(sort) if is_top => {
            with_pushdown(&sort.input, Pushdown { first: Some((sort.fetch?, sort.expr.clone())), ..above })
        }
        LogicalPlan::Filter(filter) if above.filter.is_none() => {
            with_pushdown(&filter.input, Pushdown { filter: Some(filter.predicate.clone()), ..above })
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) if !is_top && above.filter.is_none() => {
            let input = node.inputs()[0];
            for by in above.first.iter_mut().flat_map(|(_, order)| order) {
                let at = node.schema().index_of_column(by.expr.try_as_col()?).ok()?;
                by.expr = match node {
                    LogicalPlan::Projection(projection) => projection.expr[at].clone().unalias(),
                    _ => Expr::Column(input.schema().qualified_field(at).into()),
                };
            }
            with_pushdown(input, above)
        }
        _ => None,
    }
}

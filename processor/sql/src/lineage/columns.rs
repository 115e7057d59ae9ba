//! Finds the columns of tables and views that each column of a query is computed from.
//!
//! A column that only decides which rows there are, as in WHERE or ON, is not counted.

use std::collections::BTreeSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use crate::batch::{Field, TopicTable};
use crate::binder::ViewUse;
use crate::streaming::{Kind, Streaming};

/// Pairs of a table or a view, and one of its columns.
pub(super) type Origins = BTreeSet<(String, String)>;

/// The origins of each column of a plan node.
#[derive(Clone)]
struct Traced<'a>(&'a DFSchema, Vec<Origins>);

fn of_column(column: &Column, scopes: &[Traced<'_>]) -> Origins {
    let found = scopes.iter().find_map(|Traced(schema, origins)| origins.get(schema.maybe_index_of_column(column)?));
    found.cloned().unwrap_or_default()
}

/// `scopes` are the node's inputs, followed by those of the queries around it.
fn of_expr(expr: &Expr, scopes: &[Traced<'_>], views: &[ViewUse]) -> Origins {
    let mut origins = Origins::new();
    let _ = expr.apply(|part| {
        match part {
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => origins.extend(of_column(column, scopes)),
            Expr::ScalarSubquery(query) => origins.extend(trace(&query.subquery, scopes, views).into_iter().flatten()),
            Expr::InSubquery(test) => {
                origins.extend(trace(&test.subquery.subquery, scopes, views).into_iter().flatten())
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    });
    origins
}

#[recursive::recursive]
fn trace(plan: &LogicalPlan, outer: &[Traced<'_>], views: &[ViewUse]) -> Vec<Origins> {
    let one = |table: &String, column: &String| Origins::from([(table.clone(), column.clone())]);
    if let LogicalPlan::SubqueryAlias(alias) = plan
        && let Some(view) = views.iter().find(|view| view.qualifier == alias.alias.table())
    {
        return view.columns.iter().map(|column| one(&view.name, column)).collect();
    }
    let mut scopes = outer.to_vec();
    // The right side of a lateral join sees the left side.
    for (at, input) in plan.inputs().into_iter().enumerate() {
        scopes.insert(at, Traced(input.schema(), trace(input, &scopes, views)));
    }
    let (inputs, width) = (&scopes[..plan.inputs().len()], plan.schema().fields().len());
    let of = |expr: &Expr| of_expr(expr, &scopes, views);
    let first = || inputs.iter().take(1).flat_map(|input| input.1.clone());
    let all = || Origins::from_iter(inputs.iter().flat_map(|input| input.1.iter().flatten().cloned()));
    let mut origins: Vec<_> = match plan {
        LogicalPlan::TableScan(scan) if let Some(scanned) = TopicTable::of(scan) => {
            let column = |field: &Field| match field {
                Field::Column(at) => Some(*at),
                Field::Window(_) => scanned.window.map(|(_, time)| time),
            };
            let table = &scanned.table;
            scanned
                .fields
                .iter()
                .filter_map(column)
                .map(|at| one(&table.entry.name, &table.def.columns[at].name))
                .collect()
        }
        LogicalPlan::Projection(projection) => projection.expr.iter().map(of).collect(),
        LogicalPlan::Distinct(Distinct::On(distinct)) => distinct.select_expr.iter().map(of).collect(),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.iter().chain(&aggregate.aggr_expr).map(of).collect(),
        LogicalPlan::Window(window) => first().chain(window.window_expr.iter().map(of)).collect(),
        LogicalPlan::Unnest(unnest) => unnest.dependency_indices.iter().map(|at| inputs[0].1[*at].clone()).collect(),
        LogicalPlan::Join(_) => plan.schema().columns().iter().map(|column| of_column(column, inputs)).collect(),
        LogicalPlan::Extension(extension) => match Streaming::of(extension).map(|node| &*node.kind) {
            Some(Kind::Windows { time, .. } | Kind::Sessions { time, .. }) => {
                first().chain(std::iter::repeat(of(time))).take(width).collect()
            }
            Some(Kind::Pattern(pattern)) => pattern.partition.iter().map(of).collect(),
            None => Vec::new(),
        },
        _ => (0..width).map(|at| inputs.iter().filter_map(|it| it.1.get(at)).flatten().cloned().collect()).collect(),
    };
    // A column whose origins are not known, such as a measure of a pattern, may come from any column of the input.
    origins.resize_with(width, all);
    origins
}

pub(super) fn origins(plan: &LogicalPlan, views: &[ViewUse]) -> Vec<Origins> {
    trace(plan, &[], views)
}

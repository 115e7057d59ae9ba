//! `FROM t CROSS JOIN UNNEST(t.items) AS u(item)`. DataFusion plans it as a join that it cannot run, so it is rewritten
//! to unnest the array beside each row.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, JoinType, NullHandling, Result as DfResult, UnnestOptions, plan_err};
use datafusion::functions::core::get_field;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::TableFactor;
use logmill_proto::{Error, Result};

use crate::error::SqlResult;

/// An array of rows, with a column for each field.
pub(super) fn unnest_rows(unnest: &TableFactor, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    let mut unnamed = unnest.clone();
    if let TableFactor::UNNEST { alias, .. } = &mut unnamed {
        *alias = None;
    }
    let elements = context.plan(unnamed).sql()?;
    let DataType::Struct(fields) = elements.schema().field(0).data_type().clone() else {
        return Err(Error::invalid("UNNEST is given several column names, and its array's elements are not rows"));
    };
    let element = Expr::Column(elements.schema().qualified_field(0).into());
    let fields =
        fields.iter().map(|field| get_field().call(vec![element.clone(), lit(field.name())]).alias(field.name()));
    LogicalPlanBuilder::from(elements).project(fields).and_then(LogicalPlanBuilder::build).sql()
}

fn columns(plan: &LogicalPlan) -> impl Iterator<Item = Expr> + use<> {
    plan.schema().columns().into_iter().map(Expr::Column)
}

/// Does to each row of `left` what `right` does to no row. Returns that plan, and the right's columns over it.
fn graft(right: &LogicalPlan, left: &LogicalPlan, nulls: NullHandling) -> DfResult<Option<(LogicalPlan, Vec<Expr>)>> {
    let inner = match right {
        LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => return Ok(Some((left.clone(), Vec::new()))),
        LogicalPlan::Subquery(subquery) => &subquery.subquery,
        LogicalPlan::SubqueryAlias(alias) => &alias.input,
        LogicalPlan::Projection(projection) => &projection.input,
        LogicalPlan::Unnest(unnest) if unnest.struct_type_columns.is_empty() => &unnest.input,
        _ => return Ok(None),
    };
    let Some((plan, mut own)) = graft(inner, left, nulls)? else { return Ok(None) };
    match right {
        LogicalPlan::Projection(projection) => {
            let resolve = |part| match part {
                Expr::Column(column) => Ok(Transformed::yes(own[inner.schema().index_of_column(&column)?].clone())),
                Expr::OuterReferenceColumn(_, column) => Ok(Transformed::yes(Expr::Column(column))),
                other => Ok(Transformed::no(other)),
            };
            let exprs = projection.expr.iter().map(|expr| expr.clone().unalias().transform_up(resolve).data());
            Ok(Some((plan, exprs.collect::<DfResult<_>>()?)))
        }
        LogicalPlan::Unnest(unnest) => {
            let (mut passed, mut arrays): (Vec<_>, _) = (columns(&plan).collect(), Vec::new());
            for (at, _) in &unnest.list_type_columns {
                let element = arrays.push_mut(Column::new_unqualified(format!("element {}", passed.len())));
                passed.push(std::mem::replace(&mut own[*at], Expr::Column(element.clone())).alias(&element.name));
            }
            let options = UnnestOptions { null_handling: nulls, ..Default::default() };
            Ok(Some((
                LogicalPlanBuilder::from(plan)
                    .project(passed)?
                    .unnest_columns_with_options(arrays, options)?
                    .build()?,
                own,
            )))
        }
        _ => Ok(Some((plan, own))),
    }
}

fn rewrite(join: &Join) -> DfResult<Option<LogicalPlan>> {
    let nulls =
        if join.join_type == JoinType::Left { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
    let unnests = join.right.exists(|plan| Ok(matches!(plan, LogicalPlan::Unnest(_) | LogicalPlan::Subquery(_))))?;
    let Some((plan, own)) = unnests.then(|| graft(&join.right, &join.left, nulls)).transpose()?.flatten() else {
        return Ok(None);
    };
    let condition = join.filter.clone().filter(|condition| *condition != lit(true));
    if !join.on.is_empty()
        || join.join_type != JoinType::Inner && (join.join_type != JoinType::Left || condition.is_some())
    {
        return plan_err!("UNNEST can follow CROSS JOIN, JOIN … ON, or LEFT JOIN … ON TRUE");
    }
    let named = own
        .into_iter()
        .zip(join.right.schema().iter())
        .map(|(expr, (table, field))| expr.alias_qualified(table.cloned(), field.name()));
    let joined = LogicalPlanBuilder::from(plan).project(columns(&join.left).chain(named))?;
    condition.into_iter().try_fold(joined, LogicalPlanBuilder::filter)?.build().map(Some)
}

pub(crate) fn unnest_beside(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|plan| {
        let rewritten = if let LogicalPlan::Join(join) = &plan { rewrite(join)? } else { None };
        Ok(rewritten.map_or(Transformed::no(plan), Transformed::yes))
    });
    rewritten.data().sql()
}

//! Binds ASOF JOIN, which pairs each left row with the nearest right row of its key.

use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    AsOfJoin, AsOfMatch, BinaryExpr, Expr, JoinConstraint, JoinType, LogicalPlan, Operator,
};
use logmill_types::{Error, Result};

use super::relation::filter;
use crate::error::SqlResult;

pub(super) fn misused() -> Error {
    Error::invalid("ASOF JOIN needs ON with one of <, <=, > or >= between its two sides, and otherwise only equalities")
        .with_help("write, for example, ASOF LEFT JOIN prices p ON t.symbol = p.symbol AND t.at >= p.at")
}

pub(super) fn plan(left: LogicalPlan, kind: JoinType, right: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
    let is_of = |value: &Expr, side: &LogicalPlan| {
        value.any_column_refs() && value.column_refs().iter().all(|column| side.schema().columns().contains(column))
    };
    let (mut keys, mut nearest) = (Vec::new(), Vec::new());
    for part in split_conjunction_owned(condition) {
        let Expr::BinaryExpr(BinaryExpr { left: a, op, right: b }) = part else { return Err(misused()) };
        let (own, op, theirs) = if is_of(&a, &left) { (*a, Some(op), *b) } else { (*b, op.swap(), *a) };
        match op.filter(|_| is_of(&own, &left) && is_of(&theirs, &right)).ok_or_else(misused)? {
            Operator::Eq => keys.push((own, theirs)),
            op @ (Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq) => {
                nearest.push(AsOfMatch::new(own, op, theirs))
            }
            _ => return Err(misused()),
        }
    }
    let Ok([nearest]) = <[_; 1]>::try_from(nearest) else { return Err(misused()) };
    // A matched row has a time, but an expression over a row of NULLs can have a value too. So the side is marked.
    let mark = format!("has a match in {}", right.schema().columns()[0].flat_name());
    let marked = super::relation::columns_of(&right).chain([datafusion::logical_expr::lit(true).alias(&mark)]);
    let right = if kind == JoinType::Inner { super::relation::project(right.clone(), marked)? } else { right };
    let join = AsOfJoin::try_new(left.into(), right.into(), keys, nearest, JoinConstraint::On).sql()?;
    filter(
        LogicalPlan::AsOfJoin(join),
        (kind == JoinType::Inner).then(|| super::relation::unqualified(&mark).is_not_null()),
    )
}

//! Derives from a join's conditions how far apart the event times of two matching rows can be.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Expr as Df, ExprSchemable, Operator};
use logmill_types::time::Millis;

use super::relation::{Relation, Role, Value};
use super::{constant, fixed_nanos};
use crate::functions::LibraryCall;

/// One side's event time, and how much later the event time of a match can be.
pub(super) struct Reach {
    pub time: Value,
    pub role: Role,
    pub after: Millis,
}

/// Parses an expression as a column plus a constant number of nanoseconds.
fn shifted<'a>(expr: &'a Df, schema: &DFSchema) -> Option<(&'a Df, i64)> {
    let length = |expr| fixed_nanos(&constant(expr)?);
    let add = |(column, nanos): (_, i64), more| Some((column, nanos.checked_add(more)?));
    match expr {
        Df::Column(_) => Some((expr, 0)),
        Df::Cast(cast) => match (cast.expr.get_type(schema).ok()?, cast.field.data_type()) {
            (DataType::Timestamp(from, None), DataType::Timestamp(to, None)) if from <= *to => {
                shifted(&cast.expr, schema)
            }
            _ => None,
        },
        _ if let Some((call, [left, right])) = LibraryCall::of(expr) => match (call.function.name, length(right)) {
            ("-", Some(nanos)) => add(shifted(left, schema)?, -nanos),
            ("+", Some(nanos)) => add(shifted(left, schema)?, nanos),
            ("+", None) => add(shifted(right, schema)?, length(left)?),
            _ => None,
        },
        _ => None,
    }
}

/// Each `(a, b)` for which the condition says that a is at most b.
fn orderings(condition: &Df) -> Vec<(&Df, &Df)> {
    match condition {
        Df::Between(range) if !range.negated => vec![(&range.low, &range.expr), (&range.expr, &range.high)],
        Df::BinaryExpr(BinaryExpr { left, op: Operator::Lt | Operator::LtEq, right }) => vec![(left, right)],
        Df::BinaryExpr(BinaryExpr { left, op: Operator::Gt | Operator::GtEq, right }) => vec![(right, left)],
        _ => Vec::new(),
    }
}

/// Whether the conditions keep two times within some distance of each other, as those of an interval join do.
pub(super) fn bounds_times(conditions: &[Df], schema: &DFSchema) -> bool {
    let time =
        |expr| Some(shifted(expr, schema)?.0).filter(|it| matches!(it.get_type(schema), Ok(DataType::Timestamp(..))));
    let pairs: Vec<_> =
        conditions.iter().flat_map(orderings).filter_map(|(low, high)| time(low).zip(time(high))).collect();
    pairs.iter().any(|(low, high)| pairs.contains(&(high, low)))
}

/// Returns each side's time bound, if the conditions bound both. `schema` is the schema of a joined row.
pub(super) fn reaches(conditions: &[Df], sides: [(&Relation, &DFSchema); 2], schema: &DFSchema) -> Option<[Reach; 2]> {
    let time = |column: &Df| {
        let side =
            sides.iter().position(|(_, schema)| column.try_as_col().is_some_and(|column| schema.has_column(column)))?;
        let time = sides[side].0.value(column, sides[side].1).ok()?;
        Some((side, sides[side].0.role(&time).filter(Role::is_time)?, time))
    };
    // Each bound says that `later` is at most some number of milliseconds after `own`.
    let bound = |(low, high)| {
        let ((later, ahead), (own, more)) = (shifted(low, schema)?, shifted(high, schema)?);
        Some((own, later, -(ahead.checked_sub(more)?).div_euclid(1_000_000)))
    };
    let bounds: Vec<_> = conditions.iter().flat_map(orderings).filter_map(bound).collect();
    let reach = |own, other, wanted: usize| {
        let after = bounds.iter().filter(|bound| (bound.0, bound.1) == (own, other)).map(|bound| bound.2).min()?;
        time(own).filter(|(side, ..)| *side == wanted).map(|(_, role, time)| Reach { time, role, after })
    };
    bounds.iter().find_map(|(own, other, _)| Some([reach(*own, *other, 0)?, reach(*other, *own, 1)?]))
}

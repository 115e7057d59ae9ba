//! Finds the simpler conditions that a condition with OR implies.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

/// Returns the two sides of each equality that holds wherever the condition does, whichever branch of an OR is true.
#[recursive::recursive]
pub(super) fn required_equalities(condition: &Expr) -> Vec<(&Expr, &Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return Vec::new() };
    match op {
        Operator::Eq => vec![(left, right)],
        Operator::And => [required_equalities(left), required_equalities(right)].concat(),
        Operator::Or => {
            let (mut shared, others) = (required_equalities(left), required_equalities(right));
            shared.retain(|(a, b)| others.contains(&(a, b)) || others.contains(&(b, a)));
            shared
        }
        _ => Vec::new(),
    }
}

/// Returns what the condition implies about the columns of `schema` alone. The result cannot raise an error, so it may
/// be tested before the conditions that guard the original.
#[recursive::recursive]
pub(super) fn implied_within(condition: &Expr, schema: &DFSchema) -> Option<Expr> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            [left, right].into_iter().filter_map(|side| implied_within(side, schema)).reduce(Expr::and)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some(implied_within(left, schema)?.or(implied_within(right, schema)?))
        }
        test => (test.any_column_refs() && cannot_fail(test, schema)).then(|| test.clone()),
    }
}

/// Whether the expression uses only columns of `schema`, and has a value for every row.
#[recursive::recursive]
pub(super) fn cannot_fail(expr: &Expr, schema: &DFSchema) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let all = |parts: &[&Expr]| parts.iter().all(|part| cannot_fail(part, schema));
    match expr {
        Expr::Column(column) => schema.iter().any(|(table, field)| *column == (table, field).into()),
        Expr::Literal(..) => true,
        Expr::Not(inner) | Expr::IsNull(inner) | Expr::IsNotNull(inner) => all(&[inner]),
        Expr::BinaryExpr(BinaryExpr { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right }) => all(&[left, right]),
        Expr::Between(range) => all(&[&range.expr, &range.low, &range.high]),
        Expr::InList(list) => all(&[&list.expr]) && list.list.iter().all(|item| all(&[item])),
        Expr::Cast(cast) => {
            all(&[&cast.expr]) && cast.expr.get_type(schema).is_ok_and(|from| widens(&from, cast.field.data_type()))
        }
        _ => false,
    }
}

fn widens(from: &DataType, to: &DataType) -> bool {
    let whole_digits = |precision: &u8, scale: &i8| i16::from(*precision) - i16::from(*scale);
    match (from, to) {
        (DataType::Decimal128(a, b), DataType::Decimal128(c, d)) => whole_digits(a, b) <= whole_digits(c, d) && b <= d,
        (_, DataType::Float64) => from.is_numeric(),
        _ => from.is_signed_integer() && to.is_signed_integer() && from.primitive_width() <= to.primitive_width(),
    }
}

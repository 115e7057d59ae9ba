//! A number with a point is planned as a DOUBLE. As text, it reaches a DECIMAL with all of its digits.

use datafusion::sql::sqlparser::ast::{
    DataType, Expr, Query, SelectItem, SetExpr, UnaryOperator, Value, ValueWithSpan,
};
use logmill_formats::ColumnType;

fn digits(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value(ValueWithSpan { value: Value::Number(text, _), .. }) => Some(text.clone()),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => digits(expr).map(|text| format!("-{text}")),
        _ => None,
    }
}

fn quote(number: &mut Expr) {
    if let Some(text) = digits(number) {
        *number = Expr::value(Value::SingleQuotedString(text));
    }
}

pub(super) fn keep_cast_digits(expr: &mut Expr) {
    if let Expr::Cast { expr, data_type: DataType::Decimal(_) | DataType::Numeric(_), .. } = expr
        && digits(expr).is_some_and(|text| !text.contains(['e', 'E']))
    {
        quote(expr);
    }
}

/// `kinds` are the types of the columns that the query's rows go into.
pub(crate) fn keep_inserted_digits(query: &mut Query, kinds: &[ColumnType]) {
    let keep = |(expr, kind): (&mut Expr, &ColumnType)| {
        if matches!(kind, ColumnType::Decimal { .. }) {
            quote(expr);
        }
    };
    match &mut *query.body {
        SetExpr::Values(values) => values.rows.iter_mut().flat_map(|row| row.iter_mut().zip(kinds)).for_each(keep),
        SetExpr::Select(select) => {
            // After a `*` the positions are not known.
            let items = select.projection.iter_mut().map_while(|item| match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
                _ => None,
            });
            items.zip(kinds).for_each(keep);
        }
        _ => {}
    }
}

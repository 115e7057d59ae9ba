//! Parses `INTERVAL '1' HOUR`, `INTERVAL '1 hour'` and `INTERVAL 1 HOUR` as a fixed length of time.

use datafusion::sql::sqlparser::ast::{Expr, Interval, UnaryOperator};
use logmill_types::time::Millis;
use logmill_types::units::{excerpt, parse_duration};
use logmill_types::{Error, Result};

/// The longest interval in months: ten thousand years, which covers the range of any timestamp.
const MAX_MONTHS: i64 = 120_000;

/// Returns an interval's length in months, or `None` unless it is a number of months, quarters or years.
pub(super) fn to_months(expr: &Expr) -> Option<i64> {
    let Expr::Interval(Interval { value, leading_field, last_field: None, .. }) = expr else { return None };
    let unit = leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
    let text = format!("{} {unit}", value.to_string().trim_matches('\'')).to_ascii_lowercase();
    let (count, unit) = text.trim().split_once(' ')?;
    let units = [("month", 1), ("quarter", 3), ("year", 12)];
    let (_, months) = units.into_iter().find(|(name, _)| *name == unit.trim().trim_end_matches('s'))?;
    count.parse::<i64>().ok()?.checked_mul(months).filter(|months| months.abs() <= MAX_MONTHS)
}

pub(crate) fn to_millis(expr: &Expr) -> Result<Millis> {
    let millis = match expr {
        Expr::Nested(inner) => return to_millis(inner),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => return Ok(-to_millis(expr)?),
        Expr::Interval(Interval { value, leading_field, last_field: None, .. }) => {
            let unit = leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
            let text = format!("{} {unit}", value.to_string().trim_matches('\''));
            let (sign, length) = text.strip_prefix('-').map_or((1, text.as_str()), |length| (-1, length));
            parse_duration(length).ok().map(|millis| sign * millis)
        }
        _ => None,
    };
    millis.ok_or_else(|| {
        Error::invalid(format!("`{}` is not a fixed length of time", excerpt(&expr.to_string())))
            .with_help("write a number of one unit, from milliseconds to weeks, such as INTERVAL '15' MINUTE")
    })
}

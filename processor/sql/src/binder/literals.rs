//! Binds number, string and interval literals.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;
use datafusion::sql::sqlparser::ast::{self, Value};
use logmill_expressions::Decimal;
use logmill_formats::ColumnType;
use logmill_text::intervals::{Interval, Unit};
use logmill_types::units::excerpt;
use logmill_types::{Error, Result};

use super::scope::Scope;
use super::typed::{Typed, call};
use super::unsupported;

/// Parses a decimal literal. Returns `None` unless the text is a number of up to 38 digits.
pub(super) fn decimal(text: &str) -> Option<Typed> {
    let number = Decimal::parse(text)?;
    let kind @ ColumnType::Decimal { precision, scale } = number.kind() else { return None };
    Some(Typed::new(lit(ScalarValue::Decimal128(Some(number.unscaled), precision, scale as i8)), &kind))
}

/// Parses a number literal, which is exact unless it needs more than 38 digits.
pub(super) fn number(text: &str) -> Result<Typed> {
    let exact = text.parse().ok().map(Typed::integer).or_else(|| decimal(text));
    exact.map_or_else(|| Typed::untyped(Some(text)).cast(&ColumnType::Double), Ok)
}

pub(super) fn value(value: &Value) -> Result<Typed> {
    match value {
        Value::Null => Ok(Typed::untyped(None)),
        Value::Boolean(value) => Ok(Typed::boolean(lit(*value))),
        Value::Number(digits, false) => number(digits),
        Value::SingleQuotedString(text)
        | Value::EscapedStringLiteral(text)
        | Value::UnicodeStringLiteral(text)
        | Value::NationalStringLiteral(text) => Ok(Typed::untyped(Some(text))),
        Value::DollarQuotedString(text) => Ok(Typed::untyped(Some(&text.value))),
        Value::HexStringLiteral(digits) => Typed::untyped(Some(&format!("\\x{digits}"))).cast(&ColumnType::Bytes),
        other => Err(unsupported(format!("`{other}`"))),
    }
}

pub(super) fn interval_constant(Interval { months, days, nanos }: Interval) -> Typed {
    let value = ScalarValue::new_interval_mdn(months, days, nanos);
    Typed::new(lit(value), &ColumnType::Interval)
}

impl Scope<'_, '_> {
    /// Binds an interval. A bare number is in the last unit, and is truncated: `INTERVAL '1.5' DAY` is one day.
    pub(super) fn interval(&mut self, written: &ast::Interval) -> Result<Typed> {
        let invalid = || {
            Error::invalid(format!("`{}` is not an interval", excerpt(&written.to_string())))
                .with_help("write INTERVAL '15' MINUTE, INTERVAL '1 day 02:00:00' or INTERVAL 'P1DT2H'")
        };
        let unit = |field: &Option<ast::DateTimeField>| {
            field.as_ref().map(|it| Unit::named(&it.to_string()).ok_or_else(invalid)).transpose()
        };
        let (first, last) = (unit(&written.leading_field)?, unit(&written.last_field)?);
        let digits =
            written.fractional_seconds_precision.or(written.leading_precision.filter(|_| first == Some(Unit::SECOND)));
        super::refuse([(digits.is_some_and(|digits| digits < 3), "an interval with fewer than 3 digits of a second")])?;

        let (count, unit) = (self.expression(&written.value)?, last.or(first));
        let Some(text) = count.constant().filter(|_| count.kind == ColumnType::String).map(ScalarValue::to_string)
        else {
            let one = Interval::parse("1", unit.ok_or_else(invalid)?).ok_or_else(invalid)?;
            return call("*", [interval_constant(one), count]);
        };
        let is_short = (first, last) == (Some(Unit::MINUTE), Some(Unit::SECOND)) && text.matches(':').count() == 1;
        let text = if is_short && !text.contains('.') { text + ".0" } else { text };
        let interval = Interval::parse(&text, unit.unwrap_or(Unit::SECOND)).ok_or_else(invalid)?;
        let is_cut =
            |unit: &Unit| [Unit::Months(12), Unit::Months(1), Unit::Days(1), Unit::HOUR, Unit::MINUTE].contains(unit);
        Ok(interval_constant(unit.filter(is_cut).map_or(interval, |unit| interval.truncated(unit))))
    }
}

//! Binds prefix and infix operators.

use datafusion::logical_expr::{Operator, binary_expr};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator as Sql, UnaryOperator, Value};
use logmill_formats::ColumnType;
use logmill_types::Result;

use super::casts::unify;
use super::comparisons::{comparison_operator, like};
use super::scope::Scope;
use super::typed::{Hint, Typed, call};
use super::{literals, unsupported};

impl Scope<'_, '_> {
    pub(super) fn unary(&mut self, op: UnaryOperator, operand: &ast::Expr) -> Result<Typed> {
        if op == UnaryOperator::Minus
            && let ast::Expr::Value(literal) = operand
            && let Value::Number(digits, false) = &literal.value
        {
            return literals::number(&format!("-{digits}"));
        }
        let value = self.expression(operand)?;
        match op {
            UnaryOperator::Not => Ok(Typed::boolean(!value.require(&ColumnType::Boolean, "NOT")?)),
            UnaryOperator::Minus if value.kind.is_integer() => Ok(value.with_expr(-value.expr.clone())),
            UnaryOperator::Plus if value.kind.is_number() => Ok(value),
            UnaryOperator::Minus | UnaryOperator::BitwiseNot => call(&op.to_string(), [value]),
            _ => Err(unsupported(format!("the operator {op} on {}", value.kind))),
        }
    }

    pub(super) fn binary(&mut self, left: &ast::Expr, op: &Sql, right: &ast::Expr) -> Result<Typed> {
        let name = op.to_string();
        if let Some(op) = comparison_operator(op) {
            return self.comparison(left, op, right).map(Typed::boolean);
        } else if matches!(op, Sql::And | Sql::Or) {
            let (left, right) = (self.condition(left, &name)?, self.condition(right, &name)?);
            return Ok(Typed::boolean(if *op == Sql::And { left.and(right) } else { left.or(right) }));
        }
        let (left, right) = (self.expression(left)?, self.expression(right)?);
        let negated = |matches: Typed| if name.starts_with('!') { Typed::boolean(!matches.expr) } else { matches };
        match op {
            Sql::Plus => arithmetic(left, Operator::Plus, right),
            Sql::Minus => arithmetic(left, Operator::Minus, right),
            Sql::Multiply => arithmetic(left, Operator::Multiply, right),
            Sql::Divide => arithmetic(left, Operator::Divide, right),
            Sql::Modulo => arithmetic(left, Operator::Modulo, right),
            Sql::BitwiseXor => call("power", [left, right]),
            Sql::StringConcat => concatenation(left, right),
            Sql::PGBitwiseShiftLeft | Sql::PGBitwiseShiftRight => call(&name, [left.narrowed()?, right]),
            Sql::PGStartsWith => call("starts_with", [left, right]),
            Sql::PGRegexMatch | Sql::PGRegexNotMatch => call("regexp_like", [left, right]).map(negated),
            Sql::PGRegexIMatch | Sql::PGRegexNotIMatch => {
                call("regexp_like", [left, right, Typed::text("i")]).map(negated)
            }
            Sql::PGLikeMatch | Sql::PGNotLikeMatch => like("is like", vec![left, right]).map(negated),
            Sql::PGILikeMatch | Sql::PGNotILikeMatch => like("is ilike", vec![left, right]).map(negated),
            _ if !logmill_expressions::library().named(&name).is_empty() => call(&name, [left, right]),
            _ => Err(unsupported(format!("the operator {op}"))),
        }
    }
}

pub(super) fn arithmetic(left: Typed, op: Operator, right: Typed) -> Result<Typed> {
    let is = |test: fn(&ColumnType) -> bool| [&left, &right].map(|it| it.known_type().is_some_and(test));
    let is_literal = [&left, &right].map(|it| it.known_type().is_none());
    let is_whole = is(ColumnType::is_integer);
    let gives_fraction = op == Operator::Divide && [left.hint, right.hint].contains(&Hint::Decimal);
    if (0..2).all(|at| is_whole[at] || is_literal[at] && is_whole[1 - at]) && !gives_fraction {
        let both = unify(vec![left, right], &op.to_string())?;
        // The remainder of the minimum integer divided by -1 is 0, even though the quotient overflows.
        let is_plain = op != Operator::Modulo || both[1].constant().is_some_and(|it| it.to_string() != "-1");
        return match is_plain {
            true => Ok(both[0].with_expr(binary_expr(both[0].expr.clone(), op, both[1].expr.clone()))),
            false => call("%", both.clone())?.cast(&both[0].kind).map(|rest| rest.hinted(both[0].hint)),
        };
    }
    // A date and a time of day, or a date and an interval, make a clock time.
    let has_date = is(|kind| *kind == ColumnType::Date).contains(&true);
    let both = match is(ColumnType::is_float) {
        [true, false] | [false, true] if is_literal.contains(&true) && op != Operator::Multiply => {
            unify(vec![left, right], "it")?
        }
        _ => vec![left, right],
    };
    let result = call(&op.to_string(), both)?;
    let is_clock_time = has_date && matches!(result.kind, ColumnType::Timestamp { .. });
    Ok(if is_clock_time { result.hinted(Hint::ClockTime) } else { result })
}

/// `||` joins arrays, bytes, or text with any other value.
fn concatenation(left: Typed, right: Typed) -> Result<Typed> {
    let item = |value: &Typed| if let ColumnType::Array(item) = &value.kind { Some(item.is_nested()) } else { None };
    let is_text = [&left, &right].map(|it| it.kind == ColumnType::String);
    let has_bytes = [&left, &right].iter().all(|it| it.known_type().is_none_or(|kind| *kind == ColumnType::Bytes));
    match (item(&left), item(&right)) {
        (Some(_), None) if right.known_type().is_some() => call("array_append", [left, right]),
        (None, Some(_)) if left.known_type().is_some() => call("array_prepend", [left, right]),
        (Some(_), _) | (_, Some(_)) => call("array_cat", [left, right]),
        _ if is_text == [true; 2] || is_text.contains(&true) && !has_bytes => {
            let [left, right] = [left, right].map(|value| value.cast(&ColumnType::String).map(|text| text.expr));
            Ok(Typed::new(binary_expr(left?, Operator::StringConcat, right?), &ColumnType::String))
        }
        _ => call("||", [left, right]),
    }
}

//! Binds operators.

use logmill_types::Result;
use sqlparser::ast::{self, BinaryOperator, UnaryOperator};

use super::coercion::common_type;
use super::expr::{array_type, constant, negate_if, predicate};
use super::literals::integer;
use super::{Binder, Typed, known_or_text};
use crate::error::{bad_value, unknown_function, unsupported};
use crate::plan::{Comparison, Expr, Operator, PatternSyntax, SubqueryKind};
use crate::types::*;
use crate::value::Value;

/// Returns an operator's symbol, without any `OPERATOR(pg_catalog.…)` around it.
fn symbol(operator: &BinaryOperator) -> String {
    match operator {
        BinaryOperator::PGCustomBinaryOperator(parts) => match parts.as_slice() {
            [schema, symbol] if schema.eq_ignore_ascii_case("pg_catalog") => symbol.clone(),
            parts => parts.join("."),
        },
        other => other.to_string(),
    }
}

fn comparison_of(symbol: &str) -> Option<Comparison> {
    Some(match symbol {
        "=" => Comparison::Equal,
        "<>" | "!=" => Comparison::NotEqual,
        "<" => Comparison::Less,
        "<=" => Comparison::LessOrEqual,
        ">" => Comparison::Greater,
        ">=" => Comparison::GreaterOrEqual,
        _ => {
            let ignores_case = symbol.ends_with('*');
            let syntax = match symbol.trim_start_matches('!').trim_end_matches('*') {
                "~" => PatternSyntax::Regex { ignores_case },
                "~~" => PatternSyntax::Like { ignores_case, escape: Some('\\') },
                _ => return None,
            };
            Comparison::Matches { syntax, negated: symbol.starts_with('!') }
        }
    })
}

impl Binder {
    pub(super) fn unary(&mut self, operator: &UnaryOperator, operand: &ast::Expr) -> Result<Typed> {
        match (operator, operand) {
            (UnaryOperator::Not, _) => Ok(negate_if(true, Typed { expr: self.expr_as(operand, BOOL)?, kind: BOOL })),
            (
                UnaryOperator::Minus,
                ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }),
            ) => integer(&format!("-{digits}")),
            (UnaryOperator::Minus | UnaryOperator::Plus, _) => {
                let operand = self.expr(operand)?;
                self.builtin(&operator.to_string(), vec![constant(0, INT2), operand])
            }
            _ => Err(unsupported(format_args!("the operator {operator}"))),
        }
    }

    pub(super) fn binary(&mut self, left: &ast::Expr, operator: &BinaryOperator, right: &ast::Expr) -> Result<Typed> {
        if matches!(operator, BinaryOperator::And | BinaryOperator::Or) {
            return self.connective(left, operator, right);
        }
        let symbol = symbol(operator);
        match comparison_of(&symbol) {
            Some(comparison @ Comparison::Matches { .. }) => Ok(predicate(
                Operator::Compare(comparison),
                vec![self.expr_as(left, TEXT)?, self.expr_as(right, TEXT)?],
            )),
            Some(comparison) => self.comparison(Operator::Compare(comparison), &[left, right]),
            None if symbol == "||" => self.concatenation(left, right),
            None => self.builtin_on(&symbol, [left, right]),
        }
    }

    /// Binds a whole chain of AND, or of OR, as one call.
    fn connective(&mut self, mut left: &ast::Expr, operator: &BinaryOperator, right: &ast::Expr) -> Result<Typed> {
        let mut operands = vec![right];
        while let ast::Expr::BinaryOp { left: earlier, op, right } = left
            && op == operator
        {
            operands.push(right);
            left = earlier;
        }
        operands.push(left);
        let operands = operands.into_iter().rev().map(|operand| self.expr_as(operand, BOOL)).collect::<Result<_>>()?;
        Ok(predicate(if *operator == BinaryOperator::And { Operator::And } else { Operator::Or }, operands))
    }

    pub(super) fn comparison(&mut self, operator: Operator, operands: &[&ast::Expr]) -> Result<Typed> {
        let operands = self.exprs(operands.iter().copied())?;
        Ok(predicate(operator, self.comparable(operands)?))
    }

    fn concatenation(&mut self, left: &ast::Expr, right: &ast::Expr) -> Result<Typed> {
        let (left, right) = (self.expr(left)?, self.expr(right)?);
        let is_array = |value: &Typed| element_of(value.kind).is_some();
        let is_text = |value: &Typed| is_string(known_or_text(value.kind));
        if is_array(&left) || is_array(&right) {
            let as_array = |value: Typed| match value.kind {
                _ if is_array(&value) || value.kind == UNKNOWN => Ok(value),
                kind => {
                    array_type(kind).map(|kind| Typed { expr: Expr::Call(Operator::Array, vec![value.expr]), kind })
                }
            };
            return self.builtin("array_cat", vec![as_array(left)?, as_array(right)?]);
        }
        if !is_text(&left) && !is_text(&right) {
            let (left, right) = (format_type(left.kind, -1), format_type(right.kind, -1));
            return Err(unknown_function(format_args!("the operator {left} || {right}")));
        }
        let operands = vec![self.cast(left, TEXT)?, self.cast(right, TEXT)?];
        self.builtin("textcat", operands)
    }

    pub(super) fn like(
        &mut self,
        text: &ast::Expr,
        pattern: &ast::Expr,
        escape: Option<&ast::Expr>,
        ignores_case: bool,
    ) -> Result<Typed> {
        let escape = match escape.map(|escape| self.expr_as(escape, TEXT)).transpose()? {
            None => Some('\\'),
            Some(Expr::Constant(Value::Text(text))) if text.chars().count() <= 1 => text.chars().next(),
            Some(_) => return Err(unsupported("an ESCAPE that is not a literal of one character")),
        };
        let comparison = Comparison::Matches { syntax: PatternSyntax::Like { ignores_case, escape }, negated: false };
        Ok(predicate(Operator::Compare(comparison), vec![self.expr_as(text, TEXT)?, self.expr_as(pattern, TEXT)?]))
    }

    pub(super) fn in_list(&mut self, value: &ast::Expr, list: &[ast::Expr]) -> Result<Typed> {
        let operands = self.exprs([value].into_iter().chain(list))?;
        let mut items = self.comparable(operands)?;
        let value = items.remove(0);
        Ok(quantify(value, Comparison::Equal, Expr::Call(Operator::Array, items), false))
    }

    pub(super) fn any_or_all(
        &mut self,
        left: &ast::Expr,
        operator: &BinaryOperator,
        right: &ast::Expr,
        all: bool,
    ) -> Result<Typed> {
        let comparison = comparison_of(&symbol(operator));
        let comparison = comparison.ok_or_else(|| unsupported(format_args!("{operator} with ANY or ALL")))?;
        let value = self.expr(left)?;
        let array = match right {
            ast::Expr::Subquery(query) => self.subquery(SubqueryKind::Array, query)?,
            right => self.expr(right)?,
        };
        self.quantified(value, comparison, array, all)
    }

    pub(super) fn quantified(
        &mut self,
        value: Typed,
        comparison: Comparison,
        array: Typed,
        all: bool,
    ) -> Result<Typed> {
        let is_pattern = matches!(comparison, Comparison::Matches { .. });
        let array = match (array.kind, known_or_text(value.kind)) {
            (UNKNOWN, kind) => {
                self.cast(array, array_type(if is_pattern || kind == VARCHAR { TEXT } else { kind })?)?
            }
            _ => array,
        };
        let element = element_of(array.kind).ok_or_else(|| bad_value("ANY and ALL need an array or a subquery"))?;
        let kind = common_type([value.kind, element].into_iter().chain(is_pattern.then_some(TEXT)))?;
        let value = if value.kind == UNKNOWN { self.coerce(value, kind)? } else { value.expr };
        Ok(quantify(value, comparison, array.expr, all))
    }
}

fn quantify(value: Expr, comparison: Comparison, array: Expr, all: bool) -> Typed {
    match (comparison, all) {
        (Comparison::Equal, false) | (Comparison::NotEqual, true) if array.columns().is_empty() => {
            negate_if(all, predicate(Operator::InSet, vec![value, array]))
        }
        _ => predicate(Operator::Quantified { comparison, all }, vec![value, array]),
    }
}

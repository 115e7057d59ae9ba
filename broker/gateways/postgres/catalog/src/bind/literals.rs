//! Binds literals, parameters and the types that casts name.

use logmill_types::Result;
use sqlparser::ast;

use super::expr::constant;
use super::{Binder, Typed};
use crate::error::{not_found, syntax, unsupported};
use crate::plan::Expr;
use crate::types::*;
use crate::value::Value;

impl Binder {
    pub(super) fn literal(&mut self, value: &ast::Value) -> Result<Typed> {
        match value {
            ast::Value::Null => Ok(constant(Value::Null, UNKNOWN)),
            ast::Value::Boolean(value) => Ok(constant(*value, BOOL)),
            ast::Value::Number(digits, false) => integer(digits),
            ast::Value::SingleQuotedString(text)
            | ast::Value::EscapedStringLiteral(text)
            | ast::Value::UnicodeStringLiteral(text)
            | ast::Value::DollarQuotedString(ast::DollarQuotedString { value: text, .. }) => {
                Ok(constant(text.as_str(), UNKNOWN))
            }
            ast::Value::Placeholder(name) => {
                let number = name.strip_prefix('$').and_then(|digits| digits.parse::<u16>().ok());
                let position = number.and_then(|number| usize::from(number).checked_sub(1));
                let position = position.ok_or_else(|| syntax(format_args!("there is no parameter {name}")))?;
                self.parameters.resize(self.parameters.len().max(position + 1), UNKNOWN);
                Ok(Typed { expr: Expr::Parameter(position), kind: self.parameters[position] })
            }
            other => Err(unsupported(format_args!("the literal {other}"))),
        }
    }

    pub(super) fn cast_to_named(&mut self, value: Typed, name: &str) -> Result<Typed> {
        let kind = type_named(name).ok_or_else(|| not_found("type", name))?;
        let value = self.cast(value, kind)?;
        let modifier = name.split_once('(').map(|(_, rest)| rest.trim_end_matches(')').parse::<i32>());
        let length = match (kind, modifier) {
            (BPCHAR, None) if name.to_ascii_lowercase().starts_with("char") => 1,
            (_, None) => return Ok(value),
            (VARCHAR, Some(Ok(length @ 1..))) | (BPCHAR, Some(Ok(length @ 1))) => length,
            _ => return Err(unsupported(format_args!("a cast to {name}"))),
        };
        Ok(Typed { kind, ..self.builtin("left", vec![value, constant(length, INT4)])? })
    }
}

pub fn integer(digits: &str) -> Result<Typed> {
    let number: i64 = digits.parse().map_err(|_| unsupported(format_args!("the number {digits}")))?;
    Ok(constant(number, if i32::try_from(number).is_ok() { INT4 } else { INT8 }))
}

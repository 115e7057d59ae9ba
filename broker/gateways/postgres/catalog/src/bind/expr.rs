//! Binds expressions.

use std::sync::Arc;

use logmill_types::Result;
use recursive::recursive;
use sqlparser::ast::{self, AccessExpr, CastKind, Subscript, TrimWhereField};

use super::{Binder, Typed, known_or_text};
use crate::Oid;
use crate::error::{not_found, syntax, unknown_column, unsupported};
use crate::functions::is_called_without_brackets;
use crate::names::fold;
use crate::plan::{Comparison, Expr, Operator, PatternSyntax, SubqueryKind};
use crate::types::*;
use crate::value::Value;

pub fn constant(value: impl Into<Value>, kind: Oid) -> Typed {
    Typed { expr: Expr::Constant(value.into()), kind }
}

/// Applies an operator whose result is true, false or NULL.
pub fn predicate(operator: Operator, operands: Vec<Expr>) -> Typed {
    Typed { expr: Expr::Call(operator, operands), kind: BOOL }
}

pub fn negate_if(negated: bool, value: Typed) -> Typed {
    if negated { predicate(Operator::Not, vec![value.expr]) } else { value }
}

pub fn array_type(element: Oid) -> Result<Oid> {
    array_of(element).ok_or_else(|| unsupported(format_args!("an array of {}", format_type(element, -1))))
}

impl Binder {
    #[recursive]
    pub(super) fn expr(&mut self, expr: &ast::Expr) -> Result<Typed> {
        self.nested(|binder| binder.expr_here(expr))
    }

    pub(super) fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn expr_as(&mut self, expr: &ast::Expr, kind: Oid) -> Result<Expr> {
        let value = self.expr(expr)?;
        self.coerce(value, kind)
    }

    fn expr_here(&mut self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr as Ast;
        match expr {
            Ast::Identifier(name) if is_called_without_brackets(name) => self.builtin(&fold(name), Vec::new()),
            Ast::Identifier(name) => self.column(vec![fold(name)]),
            Ast::CompoundIdentifier(parts) => self.column(parts.iter().map(fold).collect()),
            Ast::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Ast::Value(value) => self.literal(&value.value),
            Ast::Nested(inner) => self.expr(inner),
            Ast::Collate { collation, .. } => Err(not_found("collation", collation)),
            Ast::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, format: None } => {
                let value = match &**expr {
                    Ast::Array(array) if array.elem.is_empty() => constant("{}", UNKNOWN),
                    expr => self.expr(expr)?,
                };
                self.cast_to_named(value, &data_type.to_string())
            }
            Ast::TypedString(literal) => {
                let value = self.literal(&literal.value.value)?;
                self.cast_to_named(value, &literal.data_type.to_string())
            }
            Ast::UnaryOp { op, expr } => self.unary(op, expr),
            Ast::BinaryOp { left, op, right } => self.binary(left, op, right),
            Ast::IsNull(inner) | Ast::IsNotNull(inner) => {
                let operands = vec![self.expr(inner)?.expr, Expr::Constant(Value::Null)];
                Ok(negate_if(matches!(expr, Ast::IsNotNull(_)), predicate(Operator::NotDistinct, operands)))
            }
            Ast::IsTrue(inner) | Ast::IsNotTrue(inner) | Ast::IsFalse(inner) | Ast::IsNotFalse(inner) => {
                let wanted = matches!(expr, Ast::IsTrue(_) | Ast::IsNotTrue(_));
                let test =
                    predicate(Operator::NotDistinct, vec![self.expr_as(inner, BOOL)?, Expr::Constant(wanted.into())]);
                Ok(negate_if(matches!(expr, Ast::IsNotTrue(_) | Ast::IsNotFalse(_)), test))
            }
            Ast::IsDistinctFrom(left, right) | Ast::IsNotDistinctFrom(left, right) => {
                let test = self.comparison(Operator::NotDistinct, &[left, right])?;
                Ok(negate_if(matches!(expr, Ast::IsDistinctFrom(..)), test))
            }
            Ast::Between { expr, negated, low, high } => {
                Ok(negate_if(*negated, self.comparison(Operator::Between, &[expr, low, high])?))
            }
            Ast::InList { expr, list, negated } => Ok(negate_if(*negated, self.in_list(expr, list)?)),
            Ast::InSubquery { expr, subquery, negated } => {
                let (value, array) = (self.expr(expr)?, self.subquery(SubqueryKind::Array, subquery)?);
                Ok(negate_if(*negated, self.quantified(value, Comparison::Equal, array, false)?))
            }
            Ast::AnyOp { left, compare_op, right, .. } => self.any_or_all(left, compare_op, right, false),
            Ast::AllOp { left, compare_op, right } => self.any_or_all(left, compare_op, right, true),
            Ast::Like { negated, any: false, expr: text, pattern, escape_char }
            | Ast::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let ignores_case = matches!(expr, Ast::ILike { .. });
                Ok(negate_if(*negated, self.like(text, pattern, escape_char.as_deref(), ignores_case)?))
            }
            Ast::Like { negated, any: true, expr: text, pattern, escape_char: None }
            | Ast::ILike { negated, any: true, expr: text, pattern, escape_char: None } => {
                let syntax =
                    PatternSyntax::Like { ignores_case: matches!(expr, Ast::ILike { .. }), escape: Some('\\') };
                let (text, patterns) = (self.expr(text)?, self.expr(pattern)?);
                self.quantified(text, Comparison::Matches { syntax, negated: *negated }, patterns, false)
            }
            Ast::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Ast::Exists { subquery, negated } => {
                Ok(negate_if(*negated, self.subquery(SubqueryKind::Exists, subquery)?))
            }
            Ast::Subquery(query) => self.subquery(SubqueryKind::Scalar, query),
            Ast::Array(array) if array.named => {
                let items = self.exprs(&array.elem)?;
                let (items, element) = self.unify(items)?;
                Ok(Typed { expr: Expr::Call(Operator::Array, items), kind: array_type(element)? })
            }
            Ast::Function(function) => self.call(function),
            Ast::Position { expr, r#in } => self.builtin_on("strpos", [&**r#in, expr]),
            Ast::Substring { expr, substring_from: Some(start), substring_for, .. } => {
                self.builtin_on("substring", [&**expr, start].into_iter().chain(substring_for.as_deref()))
            }
            Ast::Trim { trim_where, trim_what, expr, trim_characters } => {
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.builtin_on(trim_function(trim_where.as_ref()), [&**expr].into_iter().chain(characters))
            }
            other => Err(unsupported(format_args!("the expression {other}"))),
        }
    }

    /// Binds subscripts and fields, as in `i.indkey[0]` or `(keys).n`.
    fn access(&mut self, root: &ast::Expr, mut chain: &[AccessExpr]) -> Result<Typed> {
        let mut value = match root {
            ast::Expr::Identifier(first) => {
                let mut parts = vec![fold(first)];
                while let [AccessExpr::Dot(ast::Expr::Identifier(part)), rest @ ..] = chain {
                    parts.push(fold(part));
                    chain = rest;
                }
                self.column(parts)?
            }
            root => self.expr(root)?,
        };
        for access in chain {
            value = match access {
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    let index = self.expr(index)?;
                    self.builtin("[]", vec![value, index])?
                }
                AccessExpr::Dot(ast::Expr::Identifier(name)) => {
                    let (name, fields) = (fold(name), fields_of(value.kind));
                    let found = fields.iter().position(|(field, _)| *field == name);
                    let position = found.ok_or_else(|| unknown_column(name))?;
                    Typed { expr: Expr::Call(Operator::Field(position), vec![value.expr]), kind: fields[position].1 }
                }
                other => return Err(unsupported(other)),
            };
        }
        Ok(value)
    }

    fn case(
        &mut self,
        subject: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        default: Option<&ast::Expr>,
    ) -> Result<Typed> {
        let tests = self.exprs(subject.into_iter().chain(branches.iter().map(|branch| &branch.condition)))?;
        let tests = match subject {
            Some(_) => self.comparable(tests)?,
            None => tests.into_iter().map(|test| self.coerce(test, BOOL)).collect::<Result<_>>()?,
        };
        // The default comes first, because PostgreSQL prefers its type.
        let results = self.exprs(default.into_iter().chain(branches.iter().map(|branch| &branch.result)))?;
        let (results, kind) = self.unify(results)?;
        let (mut tests, mut results) = (tests.into_iter(), results.into_iter());
        let (first, last) = (subject.and_then(|_| tests.next()), default.and_then(|_| results.next()));
        let pairs = tests.zip(results).flat_map(|(test, result)| [test, result]);
        let operator = if subject.is_some() { Operator::Switch } else { Operator::Case };
        Ok(Typed { expr: Expr::Call(operator, first.into_iter().chain(pairs).chain(last).collect()), kind })
    }

    pub(super) fn subquery(&mut self, form: SubqueryKind, query: &ast::Query) -> Result<Typed> {
        let query = self.query(query, None)?;
        let kind = match (form, query.columns.as_slice()) {
            (SubqueryKind::Exists, _) => BOOL,
            (SubqueryKind::Scalar, [(_, kind)]) => known_or_text(*kind),
            (SubqueryKind::Array, [(_, kind)]) => array_type(known_or_text(*kind))?,
            _ => return Err(syntax("the subquery must return one column")),
        };
        Ok(Typed { expr: Expr::Subquery(form, Arc::new(query)), kind })
    }
}

pub fn trim_function(side: Option<&TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        Some(TrimWhereField::Both) | None => "btrim",
    }
}

//! Binds comparisons and other predicates, and builds the keys by which values are sorted and grouped.

use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Operator, SortExpr, binary_expr, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, FunctionArguments, JsonPredicateType, OrderBySort};
use logmill_expressions::{MAX_PRECISION, digits_of};
use logmill_formats::ColumnType;
use logmill_types::{Error, ErrorKind, Result};

use super::casts::meet;
use super::scope::Scope;
use super::typed::{Hint, Typed, call};
use super::{Binder, refuse, unsupported};
use crate::functions::size;
use crate::syntax::plain_argument;

/// The node limit for an operand that is copied into the plan several times. Nesting would multiply its size.
const MAX_REPEATED_PARTS: usize = 2000;

pub(super) fn comparison_operator(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

fn is_ordering(op: Operator) -> bool {
    matches!(op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
}

pub(super) fn repeatable(value: Typed) -> Result<Typed> {
    if size(&value.expr) > MAX_REPEATED_PARTS {
        return Err(
            Error::new(ErrorKind::TooLarge, "an expression is nested too deeply").with_help("split it with a subquery")
        );
    }
    Ok(value)
}

/// A value that Arrow compares as SQL compares this one. For an interval that is its length.
pub(super) fn comparison_key(value: Typed) -> Result<Typed> {
    match &value.kind {
        ColumnType::Interval => call("nanoseconds of", [value]),
        kind if kind.contains(|kind| matches!(kind, ColumnType::Json | ColumnType::Interval)) => {
            Err(Error::invalid(format!("values of the type {kind} cannot be compared"))
                .with_help("compare their parts, as with ->> 'name'"))
        }
        _ => Ok(value),
    }
}

/// Adds zero to a float, because DataFusion tells -0.0 from 0.0 in a sort, in CASE and among distinct values.
pub(super) fn without_negative_zero(value: Typed) -> Result<Typed> {
    if !value.kind.is_float() {
        return Ok(value);
    }
    let zero = Typed::integer(0).cast(&value.kind)?;
    call("+", [value, zero])
}

impl Binder<'_> {
    /// Returns the expression that a value is sorted by.
    pub(super) fn sort_key(&self, value: Typed) -> Result<Expr> {
        let value = if self.is_job() { value } else { without_negative_zero(value)? };
        Ok(comparison_key(value)?.expr)
    }
}

/// Builds a sort expression. NULL is the greatest value, unless the query says otherwise.
pub(super) fn sort_expr(key: Expr, by: &ast::OrderByExpr) -> Result<SortExpr> {
    refuse([
        (by.with_fill.is_some(), "WITH FILL"),
        (matches!(by.options.sort, Some(OrderBySort::Using(_))), "ORDER BY … USING"),
    ])?;
    let is_descending = by.options.sort == Some(OrderBySort::Desc);
    Ok(key.sort(!is_descending, by.options.nulls_first.unwrap_or(is_descending)))
}

/// Casts the values to one type in which Arrow compares them correctly.
pub(super) fn comparable(values: Vec<Typed>, op: Operator) -> Result<Vec<Expr>> {
    let (values, mut kind) = meet(values, &format!("`{op}`"))?;
    if kind == ColumnType::Float && values.iter().any(|value| value.kind != kind) {
        kind = ColumnType::Double;
    }
    // Nanoseconds since 1970 reach only to the year 2262.
    let is_beyond = |value: &Typed| {
        value.kind == ColumnType::Date || value.constant().is_some() && value.clone().cast(&kind).is_err()
    };
    let is_wide = kind == ColumnType::Timestamp { digits: 9 } && values.iter().any(is_beyond);
    let key = |value: Typed| if is_wide { call("nanoseconds of", [value]) } else { comparison_key(value.cast(&kind)?) };
    values.into_iter().map(|value| Ok(key(value)?.expr)).collect()
}

pub(super) fn compare(left: Typed, op: Operator, right: Typed) -> Result<Expr> {
    let is_too_wide = |(a, b): ((u8, u8), (u8, u8))| a.0.max(b.0) + a.1.max(b.1) > MAX_PRECISION;
    let is_join_key = op == Operator::Eq && left.constant().or(right.constant()).is_none();
    let has_no_common_type = digits_of(&left.kind).zip(digits_of(&right.kind)).is_some_and(is_too_wide) && !is_join_key;
    let is_total = matches!(op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom);
    if !is_total && (has_no_common_type || is_ordering(op) && (left.kind.is_nested() || right.kind.is_nested())) {
        return Ok(binary_expr(call("order of", [comparison_key(left)?, right])?.expr, op, lit(0i32)));
    }
    let mut both = comparable(vec![left, right], op)?;
    Ok(binary_expr(both.remove(0), op, both.remove(0)))
}

/// Compares two rows. They are equal if all fields are, and otherwise the first unequal pair decides their order.
pub(super) fn compare_rows(left: Vec<Typed>, op: Operator, right: Vec<Typed>) -> Result<Expr> {
    if left.len() != right.len() {
        return Err(Error::invalid(format!("rows of {} and {} values cannot be compared", left.len(), right.len())));
    }
    let mut pairs = left.into_iter().zip(right).rev();
    let (left, right) = pairs.next().ok_or_else(|| unsupported("a row without values"))?;
    pairs.try_fold(compare(left, op, right)?, |later, (left, right)| match op {
        Operator::Eq | Operator::IsNotDistinctFrom => Ok(compare(left, op, right)?.and(later)),
        Operator::NotEq | Operator::IsDistinctFrom => Ok(compare(left, op, right)?.or(later)),
        _ => {
            let strictly = if matches!(op, Operator::Lt | Operator::LtEq) { Operator::Lt } else { Operator::Gt };
            let (left, right) = (repeatable(left)?, repeatable(right)?);
            Ok(compare(left.clone(), strictly, right.clone())?.or(compare(left, Operator::Eq, right)?.and(later)))
        }
    })
}

/// Binds LIKE or a related predicate. `args` are the text, the pattern and an optional escape character.
pub(super) fn like(function: &str, args: Vec<Typed>) -> Result<Typed> {
    let is_plain = |pattern: &Typed| pattern.constant_text().is_some_and(|it| !it.contains('\\'));
    match &args[..] {
        [text, pattern] if function == "is like" && text.kind == ColumnType::String && is_plain(pattern) => {
            Ok(Typed::boolean(text.expr.clone().like(pattern.expr.clone())))
        }
        _ => call(function, args),
    }
}

/// The values of `(a, b)` or `ROW(a, b)`.
fn row_values(expr: &ast::Expr) -> Option<Vec<&ast::Expr>> {
    match expr {
        ast::Expr::Nested(inner) => row_values(inner),
        ast::Expr::Tuple(values) => Some(values.iter().collect()),
        ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. })
            if name.to_string().eq_ignore_ascii_case("row") =>
        {
            list.args.iter().map(plain_argument).collect()
        }
        _ => None,
    }
}

impl Scope<'_, '_> {
    /// Binds the values of a row constructor, or else the single value.
    pub(super) fn operands(&mut self, expr: &ast::Expr) -> Result<Vec<Typed>> {
        self.expressions(row_values(expr).unwrap_or_else(|| vec![expr]))
    }

    pub(super) fn comparison(&mut self, left: &ast::Expr, op: Operator, right: &ast::Expr) -> Result<Expr> {
        match row_values(left).and(row_values(right)) {
            Some(_) => compare_rows(self.operands(left)?, op, self.operands(right)?),
            None => compare(self.expression(left)?, op, self.expression(right)?),
        }
    }

    pub(super) fn predicate(&mut self, expr: &ast::Expr) -> Result<Expr> {
        use ast::Expr as Sql;
        let (negated, holds) = match expr {
            Sql::IsTrue(inner) | Sql::IsNotTrue(inner) => {
                (matches!(expr, Sql::IsNotTrue(_)), self.condition(inner, "IS TRUE")?.is_true())
            }
            Sql::IsFalse(inner) | Sql::IsNotFalse(inner) => {
                (matches!(expr, Sql::IsNotFalse(_)), self.condition(inner, "IS FALSE")?.is_false())
            }
            Sql::IsUnknown(inner) | Sql::IsNotUnknown(inner) => {
                (matches!(expr, Sql::IsNotUnknown(_)), self.condition(inner, "IS UNKNOWN")?.is_null())
            }
            Sql::IsNull(inner) | Sql::IsNotNull(inner) => {
                let test = if matches!(expr, Sql::IsNull(_)) { Expr::is_null } else { Expr::is_not_null };
                (false, conjunction(self.operands(inner)?.into_iter().map(|it| test(it.expr))).unwrap_or(lit(true)))
            }
            Sql::IsDistinctFrom(left, right) => (false, self.comparison(left, Operator::IsDistinctFrom, right)?),
            Sql::IsNotDistinctFrom(left, right) => (false, self.comparison(left, Operator::IsNotDistinctFrom, right)?),
            Sql::Between { expr, negated, low, high } => (*negated, self.between(expr, low, high)?),
            Sql::InList { expr, list, negated } => (*negated, self.in_list(expr, list)?),
            Sql::InSubquery { expr, subquery, negated } => (*negated, self.any_row(expr, Operator::Eq, subquery)?),
            Sql::Exists { subquery, negated } => return self.exists(subquery, *negated),
            Sql::AnyOp { left, compare_op, right, .. } => (false, self.any(left, compare_op, right, false)?),
            Sql::AllOp { left, compare_op, right } => (true, self.any(left, compare_op, right, true)?),
            Sql::Like { negated, any: false, expr, pattern, escape_char } => {
                (*negated, self.like("is like", expr, pattern, escape_char)?)
            }
            Sql::ILike { negated, any: false, expr, pattern, escape_char } => {
                (*negated, self.like("is ilike", expr, pattern, escape_char)?)
            }
            Sql::SimilarTo { negated, expr, pattern, escape_char } => {
                (*negated, self.like("is similar", expr, pattern, escape_char)?)
            }
            Sql::RLike { negated, expr, pattern, .. } => (*negated, self.like("regexp", expr, pattern, &None)?),
            Sql::IsJson { expr, kind, unique_keys, negated } => {
                refuse([(unique_keys.is_some(), "IS JSON with UNIQUE KEYS")])?;
                let (types, is_excluded) = match kind {
                    None | Some(JsonPredicateType::Value) => (&["invalid"][..], true),
                    Some(JsonPredicateType::Scalar) => (&["invalid", "array", "object"][..], true),
                    Some(JsonPredicateType::Array) => (&["array"][..], false),
                    Some(JsonPredicateType::Object) => (&["object"][..], false),
                };
                let text = self.expression(expr)?;
                let text = if text.hint == Hint::Untyped { text.cast(&ColumnType::String)? } else { text };
                let own = call("json type", [text.hinted(Hint::None)])?.expr;
                (*negated, own.in_list(types.iter().map(|name| lit(*name)).collect(), is_excluded))
            }
            other => return Err(unsupported(format!("`{other}`"))),
        };
        Ok(if negated { !holds } else { holds })
    }

    pub(super) fn sort_exprs(&mut self, order: &[ast::OrderByExpr]) -> Result<Vec<SortExpr>> {
        let values = self.expressions(order.iter().map(|by| &by.expr))?;
        values.into_iter().zip(order).map(|(value, by)| sort_expr(self.binder.sort_key(value)?, by)).collect()
    }

    fn like(
        &mut self,
        function: &str,
        text: &ast::Expr,
        pattern: &ast::Expr,
        escape: &Option<Box<ast::Expr>>,
    ) -> Result<Expr> {
        Ok(like(function, self.expressions([text, pattern].into_iter().chain(escape.as_deref()))?)?.expr)
    }

    fn between(&mut self, value: &ast::Expr, low: &ast::Expr, high: &ast::Expr) -> Result<Expr> {
        let values = self.expressions([value, low, high])?;
        if values.iter().any(|value| {
            value.kind.is_nested() || matches!(value.kind, ColumnType::Decimal { precision: MAX_PRECISION, .. })
        }) {
            let (value, [low, high]) = (repeatable(values[0].clone())?, [1, 2].map(|at| values[at].clone()));
            return Ok(compare(value.clone(), Operator::GtEq, low)?.and(compare(value, Operator::LtEq, high)?));
        }
        let mut values = comparable(values, Operator::LtEq)?;
        Ok(values.remove(0).between(values.remove(0), values.remove(0)))
    }

    fn in_list(&mut self, value: &ast::Expr, list: &[ast::Expr]) -> Result<Expr> {
        if row_values(value).is_none() {
            let mut values = comparable(self.expressions([value].into_iter().chain(list))?, Operator::Eq)?;
            return Ok(values.remove(0).in_list(values, false));
        }
        let row = self.operands(value)?.into_iter().map(repeatable).collect::<Result<Vec<_>>>()?;
        let test = |item: &ast::Expr| compare_rows(row.clone(), Operator::Eq, self.operands(item)?);
        let mut tests = list.iter().map(test).collect::<Result<Vec<_>>>()?;
        // The tests are combined in pairs, so that a long list does not produce a deep tree.
        while tests.len() > 1 {
            tests = tests.chunks(2).filter_map(|pair| pair.iter().cloned().reduce(Expr::or)).collect();
        }
        Ok(tests.pop().unwrap_or(lit(false)))
    }

    /// Whether the comparison, or with `is_opposite` its opposite, holds for any row of a subquery or element of an array.
    fn any(&mut self, left: &ast::Expr, op: &BinaryOperator, right: &ast::Expr, is_opposite: bool) -> Result<Expr> {
        let known = comparison_operator(op).filter(|op| *op != Operator::IsNotDistinctFrom);
        let op = known
            .and_then(|op| if is_opposite { op.negate() } else { Some(op) })
            .ok_or_else(|| unsupported(format!("{op} with ANY or ALL")))?;
        if let ast::Expr::Subquery(query) = right {
            return self.any_row(left, op, query);
        }
        let orders = Typed::text(&op.to_string().replace("!=", "<>"));
        Ok(call("any of", [self.expression(left)?, self.expression(right)?, orders])?.expr)
    }
}

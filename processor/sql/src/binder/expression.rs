//! Binds each kind of expression, or delegates it to the module for that kind.

use datafusion::functions::core::named_struct;
use datafusion::logical_expr::{Case, Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, CastKind, CeilFloorKind, DateTimeField, Subscript, TrimWhereField,
};
use logmill_formats::{Column, ColumnType};
use logmill_types::{Error, Result};

use super::casts::unify;
use super::comparisons::{comparable, without_negative_zero};
use super::relation::Output;
use super::scope::{Scope, field};
use super::typed::{Hint, Typed, call, call_returning};
use super::{literals, refuse, unsupported};

impl Scope<'_, '_> {
    pub(super) fn expressions<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expression(expr)).collect()
    }

    pub(super) fn condition(&mut self, expr: &ast::Expr, place: &str) -> Result<Expr> {
        self.expression(expr)?.require(&ColumnType::Boolean, place)
    }

    /// Binds and names an expression. A column or field keeps its name, and anything else is named by its text.
    pub(super) fn named(&mut self, expr: &ast::Expr) -> Result<Output> {
        match expr {
            ast::Expr::Identifier(name) => self.column(std::slice::from_ref(name)),
            ast::Expr::CompoundIdentifier(names) => self.column(names),
            ast::Expr::CompoundFieldAccess { root, access_chain } => {
                let (name, value) = self.access(root, access_chain)?;
                Ok(Output { name: name.unwrap_or_else(|| expr.to_string()), value })
            }
            _ if self.binder.session.has_postgres_names => {
                Ok(Output { value: self.expression(expr)?, name: postgres_name(expr) })
            }
            _ => Ok(Output { value: self.expression(expr)?, name: expr.to_string() }),
        }
    }

    #[recursive::recursive]
    pub(super) fn expression(&mut self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr as Sql;
        self.binder.session.cancelled.iter().try_for_each(|flag| crate::error::SqlResult::sql(flag.check()))?;
        match expr {
            Sql::Identifier(_) | Sql::CompoundIdentifier(_) | Sql::CompoundFieldAccess { .. } => {
                Ok(self.named(expr)?.value)
            }
            Sql::Nested(inner) => self.expression(inner),
            Sql::Value(value) if let ast::Value::Placeholder(name) = &value.value => self.binder.parameter(name),
            Sql::Value(value) => literals::value(&value.value),
            Sql::TypedString(typed) => literals::value(&typed.value.value)?.cast_as_written(&typed.data_type, false),
            Sql::Interval(interval) => self.interval(interval),
            Sql::Cast { kind, expr, data_type, format: None } => self
                .expression(expr)?
                .cast_as_written(data_type, matches!(kind, CastKind::TryCast | CastKind::SafeCast)),
            Sql::UnaryOp { op, expr } => self.unary(*op, expr),
            Sql::BinaryOp { left, op, right } => self.binary(left, op, right),
            Sql::Function(function) => self.function(function),
            Sql::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Sql::Subquery(query) => self.scalar_subquery(query),
            Sql::Tuple(values) => anonymous_row(self.expressions(values)?),
            Sql::Dictionary(fields) => row(fields
                .iter()
                .map(|it| Ok(Output { name: it.key.value.clone(), value: self.expression(&it.value)? }))
                .collect::<Result<_>>()?),
            Sql::Array(array) => self::array(self.expressions(&array.elem)?),
            Sql::Map(map) => {
                let keys = array(self.expressions(map.entries.iter().map(|entry| &*entry.key))?)?;
                call("map of", [keys, array(self.expressions(map.entries.iter().map(|entry| &*entry.value))?)?])
            }
            Sql::Collate { expr, collation } if ["\"C\"", "\"POSIX\""].contains(&collation.to_string().as_str()) => {
                self.expression(expr)
            }
            _ if let Some(call) = self.special_call(expr)? => Ok(call),
            _ => self.predicate(expr).map(Typed::boolean),
        }
    }

    /// Binds the functions that have keywords between their arguments, such as EXTRACT.
    fn special_call(&mut self, expr: &ast::Expr) -> Result<Option<Typed>> {
        use ast::Expr as Sql;
        let unit = |field: &DateTimeField| Typed::text(field.to_string().trim_matches('\''));
        let (name, args) = match expr {
            Sql::AtTimeZone { timestamp, time_zone } => ("timezone", self.expressions([&**time_zone, timestamp])?),
            Sql::Extract { field, expr, .. } => ("extract", vec![unit(field), self.expression(expr)?]),
            Sql::Position { expr, r#in } => ("strpos", self.expressions([&**r#in, expr])?),
            Sql::Ceil { expr: value, field } | Sql::Floor { expr: value, field } => {
                let (is_ceil, value) = (matches!(expr, Sql::Ceil { .. }), self.expression(value)?);
                match field {
                    CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) => {
                        (if is_ceil { "ceil" } else { "floor" }, vec![value])
                    }
                    CeilFloorKind::DateTimeField(field) => {
                        (if is_ceil { "ceil to" } else { "date_trunc" }, vec![unit(field), value])
                    }
                    CeilFloorKind::Scale(_) => return Err(unsupported(format!("`{expr}`"))),
                }
            }
            Sql::Substring { expr, substring_from, substring_for, shorthand, .. } => {
                let start = substring_from.as_ref().map_or(Ok(Typed::integer(1)), |start| self.expression(start))?;
                let args = [vec![self.expression(expr)?, start], self.expressions(substring_for.as_deref())?].concat();
                (if *shorthand { "substr" } else { "substring" }, args)
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    Some(TrimWhereField::Both) | None => "btrim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                (name, self.expressions([&**expr].into_iter().chain(characters))?)
            }
            Sql::Overlay { expr, overlay_what, overlay_from, overlay_for } => (
                "overlay",
                self.expressions([expr, overlay_what, overlay_from].into_iter().chain(overlay_for).map(|it| &**it))?,
            ),
            _ => return Ok(None),
        };
        self.scalar_call(name, args).map(Some)
    }

    fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Typed> {
        let whens = branches.iter().map(|branch| &branch.condition);
        let mut conditions = match operand {
            Some(operand) => {
                let values = self.expressions([operand].into_iter().chain(whens))?;
                comparable(values.into_iter().map(without_negative_zero).collect::<Result<_>>()?, Operator::Eq)?
            }
            None => whens.map(|condition| self.condition(condition, "WHEN")).collect::<Result<_>>()?,
        };
        let operand = operand.map(|_| conditions.remove(0));
        choose(operand, conditions, self.expressions(branches.iter().map(|branch| &branch.result).chain(otherwise))?)
    }

    /// Binds subscripts and field accesses. If the chain ends in a field, this also returns the field's name.
    fn access(&mut self, root: &ast::Expr, chain: &[AccessExpr]) -> Result<(Option<String>, Typed)> {
        let name = |step: &AccessExpr| {
            if let AccessExpr::Dot(ast::Expr::Identifier(name)) = step { Some(name.clone()) } else { None }
        };
        let mut names = match root {
            ast::Expr::Identifier(name) => vec![name.clone()],
            ast::Expr::CompoundIdentifier(names) => names.clone(),
            _ => Vec::new(),
        };
        let leading = if names.is_empty() { 0 } else { chain.iter().map_while(name).count() };
        names.extend(chain[..leading].iter().filter_map(name));
        let mut value = if names.is_empty() { self.expression(root)? } else { self.column(&names)?.value };
        let mut last = None;
        for step in &chain[leading..] {
            (last, value) = match step {
                AccessExpr::Subscript(subscript) => (None, self.subscript(value, subscript)?),
                AccessExpr::Dot(written) => {
                    let name = name(step).ok_or_else(|| unsupported(format!("`.{written}`")))?;
                    field(value, &name.value).map(|field| (Some(field.name), field.value))?
                }
            };
        }
        Ok((last, value))
    }

    fn subscript(&mut self, of: Typed, subscript: &Subscript) -> Result<Typed> {
        let index = match subscript {
            Subscript::Index { index } => self.expression(index)?,
            Subscript::Slice { lower_bound, upper_bound, stride } => {
                refuse([(stride.is_some(), "a slice with a stride")])?;
                let mut bound = |given: &Option<ast::Expr>, default| {
                    given.as_ref().map_or(Ok(Typed::integer(default)), |it| self.expression(it))
                };
                return call("slice of", [of, bound(lower_bound, 1)?, bound(upper_bound, i64::MAX)?]);
            }
        };
        match of.kind.clone() {
            ColumnType::Array(_) => call("element at", [of, index]),
            ColumnType::Map(key, value) => {
                let index = unify(vec![index, Typed::null(&key)?], "a map's key")?.swap_remove(0);
                call("value at", [of.cast(&ColumnType::Map(index.kind.clone().into(), value))?, index])
            }
            ColumnType::Row(_) if let Some(name) = index.constant() => Ok(field(of, &name.to_string())?.value),
            ColumnType::Json => call("->", [of, index]),
            other => Err(Error::invalid(format!("{other} has no subscripts"))),
        }
    }
}

/// Returns the name that PostgreSQL gives a call, or a cast of a column. Anything else is named by its text.
fn postgres_name(expr: &ast::Expr) -> String {
    match expr {
        ast::Expr::Function(function) => function.name.to_string().to_lowercase(),
        ast::Expr::Cast { expr: inner, .. } if matches!(**inner, ast::Expr::Function(_)) => postgres_name(inner),
        ast::Expr::Cast { expr: inner, .. } if let ast::Expr::Identifier(name) = &**inner => name.value.clone(),
        other => other.to_string(),
    }
}

/// Builds a CASE. `results` has one entry for each condition, and optionally a last one for ELSE.
fn choose(operand: Option<Expr>, conditions: Vec<Expr>, results: Vec<Typed>) -> Result<Typed> {
    let results = unify(results, "CASE")?;
    let first = results[0].with_expr(Expr::default());
    let mut results = results.into_iter().map(|result| Box::new(result.expr));
    let branches = conditions.into_iter().map(Box::new).zip(results.by_ref()).collect();
    Ok(first.with_expr(Expr::Case(Case::new(operand.map(Box::new), branches, results.next()))))
}

/// Builds a CASE that has one condition and an ELSE.
pub(super) fn if_else(condition: Expr, then: Typed, otherwise: Typed) -> Result<Typed> {
    choose(None, vec![condition], vec![then, otherwise])
}

pub(super) fn array(items: Vec<Typed>) -> Result<Typed> {
    if !items.is_empty() {
        return call("array of", items);
    }
    Ok(call_returning("array of", items, Some(&ColumnType::Array(ColumnType::String.into())))?.hinted(Hint::Untyped))
}

pub(super) fn row(fields: Vec<Output>) -> Result<Typed> {
    let columns: Vec<_> = fields.iter().map(|field| Column::new(&field.name, field.value.kind.clone())).collect();
    let is_repeated = |at: usize| columns[..at].iter().any(|other| other.name == columns[at].name);
    let kind = ColumnType::Row(columns.clone().into());
    if ColumnType::holding(&kind.arrow()).is_none() || (0..columns.len()).any(is_repeated) {
        return Err(Error::invalid(format!(
            "a ROW needs fields with different names, and is nested at most {} deep",
            ColumnType::MAX_DEPTH
        )));
    }
    let args = fields.into_iter().flat_map(|field| [lit(field.name), field.value.expr]);
    Ok(Typed::new(named_struct().call(args.collect()), &kind))
}

/// Builds a ROW whose fields are named `f1`, `f2` and so on.
pub(super) fn anonymous_row(values: Vec<Typed>) -> Result<Typed> {
    row((1..).zip(values).map(|(number, value)| Output { name: format!("f{number}"), value }).collect())
}

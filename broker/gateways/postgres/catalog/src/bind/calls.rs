//! Binds calls of functions, aggregates and `row_number`.

use logmill_types::{Error, Result};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments};

use super::coercion::{common_type, is_implicit};
use super::expr::constant;
use super::query::direction;
use super::scope::Stage;
use super::{Binder, Typed, known_or_text, position_in, refuse};
use crate::Oid;
use crate::error::{syntax, unknown_function, unsupported};
use crate::functions::{self, AggregateKind, Function};
use crate::names::QualifiedName;
use crate::plan::{Aggregate, Column, Direction, Expr, Operator, RowNumber, SubqueryKind};
use crate::types::*;

impl Binder {
    pub(super) fn call(&mut self, call: &ast::Function) -> Result<Typed> {
        let name = QualifiedName::new(&call.name);
        let builtin = if name.can_be_in("pg_catalog") { name.name.as_str() } else { "" };
        let has_other_clause = call.uses_odbc_syntax
            || !matches!(call.parameters, FunctionArguments::None)
            || !call.within_group.is_empty()
            || call.null_treatment.is_some();
        refuse(has_other_clause, "that form of a call")?;
        let list = match &call.args {
            FunctionArguments::Subquery(query) if builtin == "array" => {
                return self.subquery(SubqueryKind::Array, query);
            }
            FunctionArguments::Subquery(_) => return Err(syntax("a subquery needs brackets of its own")),
            FunctionArguments::List(list) => Some(list),
            FunctionArguments::None => None,
        };
        if let (Some(kind), Some(list), None) = (AggregateKind::named(builtin), list, &call.over) {
            return self.aggregate(&name, kind, list, call.filter.as_deref());
        }
        let has_modifier = list.is_some_and(|list| list.duplicate_treatment.is_some() || !list.clauses.is_empty());
        if has_modifier || call.filter.is_some() {
            return Err(unsupported(format_args!("DISTINCT, ORDER BY or FILTER in a call of {name}")));
        }
        let arguments = list.map_or(&[][..], |list| &list.args);
        match &call.over {
            Some(ast::WindowType::WindowSpec(window)) if builtin == "row_number" && arguments.is_empty() => {
                return self.row_number(window);
            }
            Some(_) => return Err(unsupported("a window function other than row_number() OVER (…)")),
            None => {}
        }
        if functions::named(&name).any(|function| function.returns_set) {
            self.require_stage(Stage::Sets, "a set-returning function")?;
            let arguments = self.at_stage(Stage::Windows, |binder| binder.arguments(arguments))?;
            let Typed { expr, kind } = self.function(&name, arguments)?;
            let index = position_in(&mut self.scope.computed.sets, expr);
            return Ok(Typed { expr: Expr::Column(Column { slot: self.scope.computed.set_slot, index }), kind });
        }
        let arguments = self.arguments(arguments)?;
        match (builtin, arguments.as_slice()) {
            ("coalesce", [_, ..]) => {
                let (operands, kind) = self.unify(arguments)?;
                Ok(Typed { expr: Expr::Call(Operator::Coalesce, operands), kind })
            }
            ("nullif", [first, second]) => {
                let kind = known_or_text(if first.kind == UNKNOWN { second.kind } else { first.kind });
                Ok(Typed { expr: Expr::Call(Operator::NullIf, self.comparable(arguments)?), kind })
            }
            _ => self.function(&name, arguments),
        }
    }

    pub(super) fn arguments(&mut self, arguments: &[FunctionArg]) -> Result<Vec<Typed>> {
        let bind = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.expr(expr),
            other => Err(unsupported(format_args!("the argument {other}"))),
        };
        arguments.iter().map(bind).collect()
    }

    pub(super) fn builtin(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        self.function(&QualifiedName { schema: None, name: name.to_owned() }, arguments)
    }

    pub(super) fn builtin_on<'e>(
        &mut self,
        name: &str,
        exprs: impl IntoIterator<Item = &'e ast::Expr>,
    ) -> Result<Typed> {
        let arguments = self.exprs(exprs)?;
        self.builtin(name, arguments)
    }

    /// Binds a call of a function. If it returns a set, the type is that of one row.
    pub(super) fn function(&mut self, name: &QualifiedName, arguments: Vec<Typed>) -> Result<Typed> {
        let given: Vec<Oid> = arguments.iter().map(|argument| argument.kind).collect();
        let found = functions::named(name).find_map(|function| Some((function, signature(function, &given)?)));
        let (function, (kinds, kind)) = found.ok_or_else(|| no_such_function(name, &given))?;
        let operands = arguments.into_iter().zip(&kinds).map(|(argument, kind)| self.coerce(argument, *kind));
        let operands = operands.collect::<Result<_>>()?;
        Ok(Typed { expr: Expr::Call(Operator::Function(function, kinds), operands), kind })
    }

    fn require_stage(&self, stage: Stage, what: &str) -> Result<()> {
        if self.scope.stage < stage { Err(syntax(format_args!("{what} is not allowed here"))) } else { Ok(()) }
    }

    fn sort_keys(&mut self, order: &[ast::OrderByExpr]) -> Result<Vec<(Expr, Direction)>> {
        order.iter().map(|key| Ok((self.expr(&key.expr)?.expr, direction(key)?))).collect()
    }

    fn aggregate(
        &mut self,
        name: &QualifiedName,
        kind: AggregateKind,
        list: &ast::FunctionArgumentList,
        filter: Option<&ast::Expr>,
    ) -> Result<Typed> {
        self.require_stage(Stage::Aggregates, "an aggregate")?;
        self.at_stage(Stage::Rows, |binder| {
            let arguments = match list.args.as_slice() {
                [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if kind == AggregateKind::Count => {
                    vec![constant(true, BOOL)]
                }
                arguments => binder.arguments(arguments)?,
            };
            let resolved =
                arguments.into_iter().map(|value| binder.resolve(value).map(|value| (value.expr, value.kind)));
            let (arguments, kinds): (Vec<_>, Vec<_>) = resolved.collect::<Result<_>>()?;
            let result = kind.result(&kinds).ok_or_else(|| no_such_function(name, &kinds))?;
            // SQL gives such an aggregate to the outer query.
            let columns: Vec<_> = arguments.iter().flat_map(Expr::columns).collect();
            let is_outer =
                !columns.is_empty() && !columns.iter().any(|column| binder.scope.slots.contains(&column.slot));
            refuse(is_outer, "an aggregate of only an outer query's columns")?;
            let order = match list.clauses.as_slice() {
                [] => Vec::new(),
                [FunctionArgumentClause::OrderBy(order)] => binder.sort_keys(order)?,
                _ => return Err(unsupported("that clause of an aggregate")),
            };
            let filter = filter.map(|filter| binder.expr_as(filter, BOOL)).transpose()?;
            let distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
            let computed = &mut binder.scope.computed;
            let index = position_in(&mut computed.aggregates, Aggregate { kind, arguments, distinct, filter, order });
            Ok(Typed { expr: Expr::Column(Column { slot: computed.aggregate_slot, index }), kind: result })
        })
    }

    fn row_number(&mut self, window: &ast::WindowSpec) -> Result<Typed> {
        self.require_stage(Stage::Windows, "a window function")?;
        refuse(window.window_name.is_some() || window.window_frame.is_some(), "a named window or a frame")?;
        let call = self.at_stage(Stage::Aggregates, |binder| {
            let partition_by = binder.exprs(&window.partition_by)?.into_iter().map(|key| key.expr).collect();
            Ok(RowNumber { partition_by, order: binder.sort_keys(&window.order_by)? })
        })?;
        let index = position_in(&mut self.scope.computed.row_numbers, call);
        Ok(Typed { expr: Expr::Column(Column { slot: self.scope.computed.window_slot, index }), kind: INT8 })
    }
}

/// Returns the types that a function's arguments and result have in a call, or `None` if the arguments do not fit.
fn signature(function: &Function, given: &[Oid]) -> Option<(Vec<Oid>, Oid)> {
    if given.len() < function.required || given.len() > function.parameters.len() && !function.is_variadic {
        return None;
    }
    let parameters = function.parameters.iter().chain(function.parameters.last().into_iter().cycle());
    let pairs = || given.iter().copied().zip(parameters.clone().copied());
    let elements = pairs().filter_map(|(given, wanted)| match wanted {
        ANY_ARRAY => element_of(given),
        ANY_ELEMENT => Some(given),
        _ => None,
    });
    let element = common_type(elements).ok()?;
    let concrete = |wanted, given| match wanted {
        ANY => Some(known_or_text(given)),
        ANY_ARRAY => array_of(element),
        ANY_ELEMENT => Some(element),
        ELEMENT_RECORD => Some(ELEMENT_RECORD + element),
        wanted => Some(wanted),
    };
    let kinds = pairs().map(|(given, wanted)| concrete(wanted, given).filter(|kind| is_implicit(given, *kind)));
    Some((kinds.collect::<Option<_>>()?, concrete(function.result, UNKNOWN)?))
}

fn no_such_function(name: &QualifiedName, given: &[Oid]) -> Error {
    let kinds: Vec<_> = given.iter().map(|kind| format_type(*kind, -1)).collect();
    unknown_function(format_args!("{name}({})", kinds.join(", ")))
}

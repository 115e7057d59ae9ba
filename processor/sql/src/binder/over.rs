//! Binds OVER clauses and window functions.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    self as df, Expr, LogicalPlan, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
    lit,
};
use datafusion::sql::sqlparser::ast::{self, NamedWindowExpr, WindowSpec, WindowType};
use logmill_formats::ColumnType;
use logmill_types::{Error, Result};

use super::aggregates::Clauses;
use super::casts::unify;
use super::expression::if_else;
use super::relation::same_name;
use super::scope::{Calls, Scope, Step};
use super::typed::{Typed, call, cannot_take};
use crate::error::SqlResult;
use crate::functions::BASE;

pub(super) const FUNCTIONS: [&str; 11] = [
    "cume_dist",
    "dense_rank",
    "first_value",
    "lag",
    "last_value",
    "lead",
    "nth_value",
    "ntile",
    "percent_rank",
    "rank",
    "row_number",
];

#[derive(Clone)]
pub(super) struct Window {
    pub partition: Vec<Expr>,
    pub order: Vec<SortExpr>,
    pub frame: WindowFrame,
}

impl Window {
    /// Creates a window with SQL's default frame, which ends at the last peer of the current row.
    pub fn new(partition: Vec<Expr>, order: Vec<SortExpr>) -> Self {
        Self { frame: WindowFrame::new((!order.is_empty()).then_some(false)), partition, order }
    }
}

/// Reads a constant row count, which must be at least `least`.
fn count(value: &Typed, what: &str, least: i64) -> Result<i64> {
    let number =
        value.clone().require(&ColumnType::BigInt, what)?.as_literal().and_then(|it| i64::try_from(it.clone()).ok());
    let range = least..=i64::from(i32::MAX);
    number
        .filter(|number| range.contains(number))
        .ok_or_else(|| Error::invalid(format!("{what} must be a constant from {least} to {}", range.end())))
}

impl Scope<'_, '_> {
    /// Merges `spec` with the named window that it refers to. Only the first `visible` windows can be referred to.
    fn complete(&self, spec: &WindowSpec, visible: usize) -> Result<WindowSpec> {
        let Some(name) = &spec.window_name else { return Ok(spec.clone()) };
        let at = self.windows[..visible].iter().position(|window| same_name(&window.0.value, &name.value));
        let at = at.ok_or_else(|| Error::invalid(format!("there is no window `{}`", name.value)))?;
        let base = match &self.windows[at].1 {
            NamedWindowExpr::WindowSpec(spec) => self.complete(spec, at)?,
            NamedWindowExpr::NamedWindow(name) => self.complete(&reference(name), at)?,
        };
        let is_replaced = !spec.order_by.is_empty() && !base.order_by.is_empty()
            || spec.window_frame.is_some() && base.window_frame.is_some();
        if is_replaced || !spec.partition_by.is_empty() {
            return Err(Error::invalid(format!("a window can add to `{}`, but not change it", name.value)));
        }
        let order_by = [base.order_by, spec.order_by.clone()].concat();
        Ok(WindowSpec { order_by, window_frame: base.window_frame.or(spec.window_frame.clone()), ..base })
    }

    pub(super) fn window(&mut self, over: &WindowType) -> Result<Window> {
        let spec = match over {
            WindowType::WindowSpec(spec) => self.complete(spec, self.windows.len())?,
            WindowType::NamedWindow(name) => self.complete(&reference(name), self.windows.len())?,
        };
        let keys = self.expressions(&spec.partition_by)?;
        let partition = keys.into_iter().map(|key| self.binder.sort_key(key)).collect::<Result<_>>()?;
        let mut window = Window::new(partition, self.sort_exprs(&spec.order_by)?);
        let Some(frame) = &spec.window_frame else { return Ok(window) };
        let units = WindowFrameUnits::from(frame.units);
        let end = frame.end_bound.as_ref().unwrap_or(&ast::WindowFrameBound::CurrentRow);
        let position = |bound: &ast::WindowFrameBound| match bound {
            ast::WindowFrameBound::Preceding(offset) => i8::from(offset.is_some()) - 2,
            ast::WindowFrameBound::CurrentRow => 0,
            ast::WindowFrameBound::Following(offset) => 2 - i8::from(offset.is_some()),
        };
        if position(&frame.start_bound) > position(end).min(1) || position(end) == -2 {
            return Err(Error::invalid("a window's frame cannot end before it begins"));
        }
        let mut bound = |bound: &ast::WindowFrameBound| match bound {
            ast::WindowFrameBound::CurrentRow => Ok(WindowFrameBound::CurrentRow),
            ast::WindowFrameBound::Preceding(by) => {
                self.offset(by.as_deref(), units, &spec).map(WindowFrameBound::Preceding)
            }
            ast::WindowFrameBound::Following(by) => {
                self.offset(by.as_deref(), units, &spec).map(WindowFrameBound::Following)
            }
        };
        window.frame = WindowFrame::new_bounds(units, bound(&frame.start_bound)?, bound(end)?);
        window.frame.regularize_order_bys(&mut window.order).sql()?;
        Ok(window)
    }

    /// Binds the offset of a frame bound. A NULL result means UNBOUNDED.
    fn offset(
        &mut self,
        written: Option<&ast::Expr>,
        units: WindowFrameUnits,
        spec: &WindowSpec,
    ) -> Result<ScalarValue> {
        let Some(offset) = written.map(|offset| self.expression(offset)).transpose()? else {
            return Ok(ScalarValue::UInt64(None));
        };
        let kind = match (units, &spec.order_by[..]) {
            (WindowFrameUnits::Range, [by]) => self.expression(&by.expr)?.kind,
            (WindowFrameUnits::Range, _) => {
                return Err(Error::invalid("RANGE with an offset needs one value in ORDER BY"));
            }
            _ => return Ok(ScalarValue::UInt64(Some(count(&offset, "a frame's offset", 0)? as u64))),
        };
        let wanted = if kind.is_number() { kind.clone() } else { ColumnType::Interval };
        let fitted = offset.clone().cast(&wanted).ok().filter(|_| kind != ColumnType::Interval);
        let order =
            |other: Typed| i32::try_from(call("order of", [fitted.clone()?, other]).ok()?.constant()?.clone()).ok();
        let is_valid = (wanted.is_float() || order(offset) == Some(0)) && order(Typed::untyped(Some("0"))) >= Some(0);
        let invalid = || {
            Error::invalid(format!("the offset of a RANGE over {kind} must be a constant {wanted}, and not negative"))
        };
        fitted.as_ref().and_then(Typed::constant).filter(|_| is_valid).cloned().ok_or_else(invalid)
    }

    pub(super) fn add_window_call(
        &mut self,
        fun: WindowFunctionDefinition,
        args: Vec<Expr>,
        window: &Window,
        clauses: &Clauses,
    ) -> Expr {
        let params = WindowFunctionParams {
            args,
            partition_by: window.partition.clone(),
            order_by: window.order.clone(),
            window_frame: window.frame.clone(),
            filter: clauses.filter.clone().map(Box::new),
            null_treatment: clauses.nulls,
            distinct: clauses.is_distinct,
        };
        let name = clauses.shown.split(" OVER ").next().unwrap_or_default();
        self.calls.add(Step::Window, name, Expr::WindowFunction(Box::new(WindowFunction { fun, params })), self.input)
    }

    pub(super) fn window_function(&mut self, name: &str, args: Vec<Typed>, clauses: &Clauses) -> Result<Typed> {
        let window = clauses.window.as_ref().ok_or_else(|| Error::internal("a window function has no window"))?;
        let mut call = |args| self.add_window_call(BASE.window_functions()[name].clone().into(), args, window, clauses);
        let offset =
            || args.get(1).map_or(Ok(1), |offset| count(offset, "the offset of LAG or LEAD", i32::MIN.into())).map(lit);
        match (name, &args[..]) {
            ("row_number" | "rank" | "dense_rank", []) => Typed::foreign(call(Vec::new()), &DataType::UInt64),
            ("percent_rank" | "cume_dist", []) => Typed::foreign(call(Vec::new()), &DataType::Float64),
            ("ntile", [buckets]) => {
                Typed::foreign(call(vec![lit(count(buckets, "the number of tiles", 1)?)]), &DataType::UInt64)
            }
            ("first_value" | "last_value", [value]) => Ok(value.with_expr(call(vec![value.expr.clone()]))),
            ("nth_value", [value, number]) => {
                Ok(value.with_expr(call(vec![value.expr.clone(), lit(count(number, "the number of the row", 1)?)])))
            }
            ("lag" | "lead", [value] | [value, _]) => Ok(value.with_expr(call(vec![value.expr.clone(), offset()?]))),
            ("lag" | "lead", [value, _, default]) => {
                let both = unify(vec![value.clone(), default.clone()], "LAG or LEAD")?;
                if both[1].constant().is_some() {
                    return Ok(both[0].with_expr(call(vec![both[0].expr.clone(), offset()?, both[1].expr.clone()])));
                }
                // DataFusion takes only a constant default.
                super::refuse([(clauses.nulls.is_some(), "IGNORE NULLS with a default that is not a constant")])?;
                let (has_row, found) = (call(vec![lit(true), offset()?]), call(vec![both[0].expr.clone(), offset()?]));
                if_else(has_row, both[0].with_expr(found), both[1].clone())
            }
            _ => Err(cannot_take(name, &args)),
        }
    }
}

fn reference(name: &ast::Ident) -> WindowSpec {
    WindowSpec { window_name: Some(name.clone()), partition_by: Vec::new(), order_by: Vec::new(), window_frame: None }
}

/// Adds a node for each order that the calls need. A ranking comes last, where a job's planner looks for its limit.
pub(super) fn add_windows(mut plan: LogicalPlan, calls: &Calls) -> Result<LogicalPlan> {
    let function = |call: &Expr| if let Expr::WindowFunction(call) = call { Some(call.clone()) } else { None };
    let order = |call: &Expr| function(call).map(|call| (call.params.partition_by, call.params.order_by));
    let is_ranking = |call: &Expr| {
        function(call).is_some_and(|call| ["row_number", "rank", "dense_rank"].contains(&call.fun.name()))
    };
    let mut waiting: Vec<_> = calls.of(Step::Window).collect();
    let rankings: Vec<_> = waiting.iter().filter(|(_, call)| is_ranking(call)).map(|(_, call)| order(call)).collect();
    waiting.sort_by_key(|(_, call)| rankings.contains(&order(call)));
    while let Some(first) = waiting.first().map(|(_, call)| order(call)) {
        let alike =
            waiting.extract_if(.., |(_, call)| order(call) == first).map(|(name, call)| call.clone().alias(name));
        plan = LogicalPlan::Window(df::Window::try_new(alike.collect(), plan.into()).sql()?);
    }
    Ok(plan)
}

//! Plans a view's filter on `now()`. For a given row, each condition may change its result at most once.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Between, BinaryExpr, Expr as Df, ExprSchemable, Filter, JoinType, LogicalPlan, Operator,
};
use logmill_formats::ColumnType;
use logmill_types::{Error, Result};

use super::layout::Layout;
use super::relation::Relation;
use super::{Planner, number};
use crate::error::SqlResult;
use crate::functions::LibraryCall;
use crate::plan::{ClockFilter, Op};

pub(super) fn calls_now(expr: &Df) -> bool {
    expr.exists(|part| Ok(is_now(part))).unwrap_or(true)
}

fn is_now(expr: &Df) -> bool {
    matches!(expr, Df::ScalarFunction(call) if call.name() == "now")
}

fn has_clock_condition(node: &LogicalPlan) -> bool {
    let has_filter = |part: &Df| match part {
        Df::AggregateFunction(call) => call.params.filter.as_deref().is_some_and(calls_now),
        Df::WindowFunction(call) => call.params.filter.as_deref().is_some_and(calls_now),
        _ => false,
    };
    let is_condition = matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
    let has_one = |expr: &Df| is_condition && calls_now(expr) || expr.exists(|it| Ok(has_filter(it))).unwrap_or(true);
    node.expressions().iter().any(has_one)
}

pub(crate) fn filters_by_clock(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(has_clock_condition(node))).unwrap_or(true)
}

/// Moves the conditions on `now()` out of inner joins into filters, and refuses those that stand anywhere else.
pub(super) fn into_filters(plan: LogicalPlan) -> Result<LogicalPlan> {
    let moved = plan.transform_up(|node| match node {
        LogicalPlan::Join(mut join) if join.join_type == JoinType::Inner => {
            let conditions = join.filter.iter().flat_map(split_conjunction).cloned();
            let (by_clock, others): (Vec<_>, Vec<_>) = conditions.partition(calls_now);
            let Some(by_clock) = conjunction(by_clock) else { return Ok(Transformed::no(LogicalPlan::Join(join))) };
            join.filter = conjunction(others);
            Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(by_clock, LogicalPlan::Join(join).into())?)))
        }
        other => Ok(Transformed::no(other)),
    });
    let plan = moved.sql()?.data;
    if plan.exists(|node| Ok(!matches!(node, LogicalPlan::Filter(_)) && has_clock_condition(node))).sql()? {
        return Err(Error::invalid("a condition on `now()` in ON or FILTER cannot be kept true as time passes")
            .with_help("put it in WHERE, in a subquery if need be"));
    }
    Ok(plan)
}

/// How a value moves as the clock advances. False is less than NULL, and NULL is less than true.
#[derive(Clone, Copy, PartialEq)]
enum Trend {
    Still,
    Rising,
    Falling,
}

impl Trend {
    fn reversed(self) -> Self {
        match self {
            Self::Still => Self::Still,
            Self::Rising => Self::Falling,
            Self::Falling => Self::Rising,
        }
    }

    fn plus(self, other: Self) -> Option<Self> {
        if self == Self::Still { Some(other) } else { Some(self).filter(|_| other == self || other == Self::Still) }
    }
}

fn library_call(expr: &Df) -> Option<(&str, &[Df], &ColumnType)> {
    LibraryCall::of(expr).map(|(call, args)| (call.function.name, args, &call.returns))
}

fn is_unit(expr: &Df, units: &[&str]) -> bool {
    let name = expr.as_literal().and_then(|value| value.try_as_str().flatten()).unwrap_or_default();
    units.iter().any(|unit| name.trim_end_matches(['s', 'S']).eq_ignore_ascii_case(unit))
}

const MONTHLY: [&str; 3] = ["month", "quarter", "year"];
const DAILY: [&str; 2] = ["day", "week"];
const SHORTER: [&str; 5] = ["hour", "minute", "second", "millisecond", "microsecond"];

/// Whether the expression's value is always a midnight.
fn is_whole_day(expr: &Df) -> bool {
    match (expr, library_call(expr)) {
        (_, Some((_, _, ColumnType::Date))) => true,
        (_, Some(("date_trunc", [unit, _], _))) => is_unit(unit, &MONTHLY) || is_unit(unit, &DAILY),
        (_, Some(("cast of", [inner], _))) => is_whole_day(inner),
        (Df::Cast(cast), _) => is_whole_day(&cast.expr),
        _ => false,
    }
}

struct Trends<'a>(&'a DFSchema);

impl Trends<'_> {
    /// Returns the expression's trend, or `None` if it can both rise and fall.
    fn of(&self, expr: &Df) -> Option<Trend> {
        use Operator::{And, Divide, Gt, GtEq, Lt, LtEq, Minus, Multiply, Or, Plus};
        match expr {
            _ if !calls_now(expr) => Some(Trend::Still),
            _ if is_now(expr) => Some(Trend::Rising),
            Df::Cast(cast) => self.of(&cast.expr),
            Df::Not(inner) | Df::Negative(inner) => self.of(inner).map(Trend::reversed),
            Df::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                And | Or | Plus => self.of(left)?.plus(self.of(right)?),
                Minus | Gt | GtEq => self.of_difference(left, right),
                Lt | LtEq => self.of_difference(right, left),
                Multiply | Divide => self.of_scaled(left, right),
                _ => None,
            },
            _ => self.of_call(expr),
        }
    }

    fn of_difference(&self, left: &Df, right: &Df) -> Option<Trend> {
        self.of(left)?.plus(self.of(right)?.reversed())
    }

    fn of_scaled(&self, value: &Df, factor: &Df) -> Option<Trend> {
        self.of(value).filter(|_| factor.as_literal().and_then(number).is_some_and(|factor| factor > 0.0))
    }

    fn of_call(&self, expr: &Df) -> Option<Trend> {
        let (name, args, returns) = library_call(expr)?;
        // A month before March 29 at 00:00 is earlier than a month before March 28 at 23:00.
        let is_even_shift = |time: &Df, by: &Df| {
            let has_no_months =
                matches!(by.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(it))) if it.months == 0);
            let is_interval = matches!(by.get_type(self.0), Ok(DataType::Interval(_)));
            !is_interval || has_no_months || !calls_now(time) || is_whole_day(time)
        };
        let is_fixed = |unit: &Df| is_unit(unit, &DAILY) || is_unit(unit, &SHORTER);
        let keeps_order = returns.is_number() || matches!(returns, ColumnType::Date | ColumnType::Timestamp { .. });
        match (name, args) {
            ("+", [a, b]) if is_even_shift(a, b) && is_even_shift(b, a) => self.of(a)?.plus(self.of(b)?),
            ("-" | "order of", [a, b]) if is_even_shift(a, b) => self.of_difference(a, b),
            ("*" | "/", [value, factor]) => self.of_scaled(value, factor),
            // A zone's local time can move backwards, but its date does not.
            ("cast of" | "date_trunc", [.., time])
                if is_whole_day(expr)
                    && let Some(("timezone", [_, instant], _)) = library_call(time) =>
            {
                self.of(instant)
            }
            ("instant in", [_, time]) if is_whole_day(time) => self.of(time),
            ("cast of", [value]) if keeps_order => self.of(value),
            ("nanoseconds of" | "unix_timestamp" | "year", [time]) | ("date_trunc", [_, time, ..]) => self.of(time),
            ("extract", [unit, time]) if is_unit(unit, &["epoch", "year"]) => self.of(time),
            ("timestampdiff", [unit, from, to]) if is_fixed(unit) => self.of_difference(to, from),
            ("timestampadd", [unit, count, time]) if is_fixed(unit) => self.of(count)?.plus(self.of(time)?),
            _ => None,
        }
    }
}

/// Splits an equality or a range, which holds only between two times, into two one-sided conditions.
fn one_sided(condition: &Df) -> Vec<Df> {
    let range =
        |value: &Df, low: &Df, high: &Df| vec![value.clone().gt_eq(low.clone()), value.clone().lt_eq(high.clone())];
    match condition {
        Df::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => range(left, right, right),
        Df::Between(Between { expr, negated: false, low, high }) => range(expr, low, high),
        other => vec![other.clone()],
    }
}

fn unsteady() -> Error {
    Error::invalid("a view cannot follow this condition on `now()`, since a row could enter and leave many times")
        .with_help(
            "compare a column with now(), as in `at > now() - INTERVAL '1' HOUR`. \
            Add months to the column, as in `at + INTERVAL '1' MONTH > now()`",
        )
}

impl Planner<'_> {
    pub(super) fn clock_filter(&mut self, input: Relation, conditions: &[&Df], schema: &DFSchema) -> Result<Relation> {
        let mut layout = Layout::new(self, input)?;
        let mut read: Vec<_> = conditions.iter().flat_map(|condition| condition.column_refs()).collect();
        read.sort();
        read.dedup();
        let read: Vec<_> = read.into_iter().cloned().map(Df::Column).collect();
        let keys = layout.key_by(layout.relation.values(&read, schema)?);

        let (laid_out, mut filter) = (layout.carry(0)?, ClockFilter::default());
        for condition in conditions.iter().copied().flat_map(one_sided) {
            let stored = laid_out.scope(schema).convert(&condition)?;
            match Trends(schema).of(&condition).filter(|_| !stored.is_random()).ok_or_else(unsteady)? {
                Trend::Falling => filter.stays.push(stored),
                _ => filter.enters.push(stored),
            }
        }
        let rows_leave = !filter.stays.is_empty();
        let mut relation = layout.through(self, Op::ClockFilter(filter), Some(&keys), Vec::new())?;
        relation.facts.changes |= rows_leave;
        // A row can enter after the watermark has passed it.
        relation.facts.time_lost_by = relation.facts.time_lost_after("a filter on now()");
        relation.facts.roles.clear();
        Ok(relation)
    }
}

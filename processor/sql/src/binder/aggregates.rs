//! Binds aggregate calls. Both engines implement a few basic aggregates, and this module builds the rest from them.

use arrow::datatypes::DataType;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Operator, SortExpr, cast, lit};
use datafusion::sql::sqlparser::ast;
use logmill_expressions::{MAX_PRECISION, digits_of};
use logmill_formats::ColumnType;
use logmill_text::intervals::Interval;
use logmill_types::{Error, Result};

use super::calls::{Arguments, coerced, first_not_null};
use super::comparisons::{comparison_key, without_negative_zero};
use super::expression::if_else;
use super::operators::arithmetic;
use super::over::{self, Window};
use super::scope::{Scope, Step};
use super::typed::{Hint, Typed, call, cannot_take};
use super::{literals, refuse};
use crate::error::SqlResult;
use crate::functions::{BASE, ordered_set_aggregate};

pub(super) const FUNCTIONS: [&str; 45] = [
    "any_value",
    "approx_distinct",
    "approx_median",
    "approx_percentile_cont",
    "approx_percentile_cont_with_weight",
    "array_agg",
    "avg",
    "bit_and",
    "bit_or",
    "bit_xor",
    "bool_and",
    "bool_or",
    "corr",
    "count",
    "covar_pop",
    "covar_samp",
    "first_value",
    "grouping",
    "json_agg",
    "last_value",
    "listagg",
    "max",
    "max_by",
    "median",
    "min",
    "min_by",
    "mode",
    "nth_value",
    "percentile_cont",
    "percentile_disc",
    "regr_avgx",
    "regr_avgy",
    "regr_count",
    "regr_intercept",
    "regr_r2",
    "regr_slope",
    "regr_sxx",
    "regr_sxy",
    "regr_syy",
    "stddev",
    "stddev_pop",
    "string_agg",
    "sum",
    "var",
    "var_pop",
];

/// The aggregates that take their values from WITHIN GROUP.
const ORDERED_SET: [&str; 5] =
    ["approx_percentile_cont", "approx_percentile_cont_with_weight", "mode", "percentile_cont", "percentile_disc"];

/// The aggregates whose result depends on the order of their input rows.
const ORDERED: [&str; 8] =
    ["any_value", "array_agg", "first_value", "json_agg", "last_value", "listagg", "nth_value", "string_agg"];

/// The parts of an aggregate call other than its function and its arguments.
#[derive(Clone, Default)]
pub(super) struct Clauses {
    /// The call as it is written.
    pub shown: String,
    pub is_distinct: bool,
    pub filter: Option<Expr>,
    pub order: Vec<SortExpr>,
    pub nulls: Option<NullTreatment>,
    pub window: Option<Window>,
}

impl Clauses {
    /// The clauses of a call that the binder adds over `window`.
    pub fn over(shown: &str, window: Window) -> Self {
        Self { shown: shown.to_owned(), window: Some(window), ..Self::default() }
    }
}

/// The call of one of DataFusion's aggregates, and the type of its result.
pub(super) fn basic_call(name: &str, args: &[Typed], clauses: &Clauses) -> Result<(AggregateFunction, DataType)> {
    let function = match name {
        "mode" => ordered_set_aggregate("mode"),
        "percentile_disc" => ordered_set_aggregate("percentile_disc"),
        _ if let Some(function) = BASE.aggregate_functions().get(name) => function.clone(),
        _ => return Err(Error::internal(format!("there is no aggregate `{name}`"))),
    };
    let (args, fields) = coerced(name, args, |given| fields_with_udf(given, &*function))?;
    let result = function.return_field(&fields).sql()?.data_type().clone();
    let Clauses { is_distinct, filter, order, nulls, .. } = clauses.clone();
    Ok((AggregateFunction::new_udf(function, args, is_distinct, filter.map(Box::new), order, nulls), result))
}

fn fraction(value: &Typed, is_descending: bool) -> Result<Typed> {
    let number = value.clone().cast(&ColumnType::Double)?.constant().and_then(|it| f64::try_from(it.clone()).ok());
    let number = number
        .filter(|it| (0.0..=1.0).contains(it))
        .ok_or_else(|| Error::invalid("a percentile's fraction must be a constant from 0 to 1"))?;
    Ok(Typed::double(if is_descending { 1.0 - number } else { number }))
}

impl Scope<'_, '_> {
    pub(super) fn aggregate_or_window(
        &mut self,
        name: &str,
        function: &ast::Function,
        arguments: &Arguments<'_>,
    ) -> Result<Typed> {
        let (shown, is_window) = (function.to_string(), function.over.is_some());
        let is_only_window = over::FUNCTIONS.contains(&name) && (is_window || !FUNCTIONS.contains(&name));
        let has_within_group = !function.within_group.is_empty();
        let is_ordered_set = ORDERED_SET.contains(&name) && has_within_group;
        let order = if has_within_group { &function.within_group[..] } else { arguments.order };
        if is_only_window && !is_window {
            return Err(Error::invalid(format!("`{name}` needs OVER (…)")));
        } else if !is_only_window && !FUNCTIONS.contains(&name) {
            return Err(Error::invalid(format!("`{name}` is no aggregate or window function, so it takes no OVER")));
        }
        self.allow(if is_window { Step::Window } else { Step::Aggregate }, &shown)?;
        let has_row_filter = arguments.is_distinct || function.filter.is_some();
        let can_skip_nulls = ["array_agg", "first_value", "last_value", "nth_value", "lag", "lead"].contains(&name);
        refuse([
            (!arguments.named.is_empty(), "a named argument of an aggregate"),
            (arguments.has_star && name != "count", "`*` in any aggregate but count"),
            (has_within_group && !arguments.order.is_empty(), "ORDER BY beside WITHIN GROUP"),
            (has_within_group && !is_ordered_set && !ORDERED.contains(&name), "WITHIN GROUP after this function"),
            (is_ordered_set && order.len() > 1, "WITHIN GROUP with two values"),
            (is_window && !order.is_empty(), "a window function with an order of its own"),
            (is_only_window && has_row_filter, "DISTINCT or FILTER in this window function"),
            (arguments.nulls.is_some() && !can_skip_nulls, "IGNORE NULLS or RESPECT NULLS in this function"),
        ])?;

        let inside = if is_window { ("a window function", Step::Aggregate) } else { ("an aggregate", Step::Row) };
        let (args, clauses) = self.within(inside.0, inside.1, |scope| {
            let values =
                order.iter().map(|by| &by.expr).filter(|_| is_ordered_set).chain(arguments.values.iter().copied());
            let args = if arguments.has_star { vec![Typed::integer(1)] } else { scope.expressions(values)? };
            let order = scope.sort_exprs(order)?;
            let filter = function.filter.as_ref().map(|filter| scope.condition(filter, "FILTER")).transpose()?;
            let order = if is_ordered_set || ORDERED.contains(&name) { order } else { Vec::new() };
            let nulls =
                (arguments.nulls == Some(ast::NullTreatment::IgnoreNulls)).then_some(NullTreatment::IgnoreNulls);
            let window = function.over.as_ref().map(|over| scope.window(over)).transpose()?;
            let clauses = Clauses { shown, is_distinct: arguments.is_distinct, filter, order, nulls, window };
            Ok((args, clauses))
        })?;
        let is_outer =
            args.iter().any(|arg| arg.expr.contains_outer()) && !args.iter().any(|arg| arg.expr.any_column_refs());
        refuse([(is_outer, "an aggregate in a subquery, of only the outer query's columns,")])?;
        if is_only_window { self.window_function(name, args, &clauses) } else { self.aggregate(name, args, clauses) }
    }

    fn basic(&mut self, name: &str, args: &[Typed], clauses: &Clauses) -> Result<Typed> {
        let (mut args, mut clauses) = (args.to_vec(), clauses.clone());
        let compares_values = clauses.is_distinct || name == "approx_distinct" || name == "mode";
        if compares_values && !self.binder.is_job() {
            let value = without_negative_zero(args[0].clone())?;
            clauses.order.iter_mut().filter(|by| by.expr == args[0].expr).for_each(|by| by.expr = value.expr.clone());
            args[0] = value;
        }
        let (call, result) = basic_call(name, &args, &clauses)?;
        let column = self.add_call(call, &clauses);
        let keeps_type = !["count", "sum", "string_agg"].contains(&name);
        match args.first().filter(|value| keeps_type && value.kind.arrow() == result) {
            Some(value) => Ok(value.with_expr(column)),
            None => Typed::foreign(column, &result),
        }
    }

    fn aggregate(&mut self, name: &str, args: Vec<Typed>, mut clauses: Clauses) -> Result<Typed> {
        let mismatch = || cannot_take(name, &args);
        let double = |value: &Typed| {
            if value.kind.is_number() { value.clone().cast(&ColumnType::Double) } else { Err(mismatch()) }
        };
        let is_descending = ORDERED_SET.contains(&name) && clauses.order.pop().is_some_and(|by| !by.asc);
        let has_intervals = args.iter().any(|arg| arg.kind.contains(|it| *it == ColumnType::Interval));
        refuse([(clauses.is_distinct && name != "count" && has_intervals, "DISTINCT of intervals in this aggregate")])?;
        let is_plain = clauses.window.is_none() && !clauses.is_distinct;
        match (name, &args[..]) {
            ("count" | "approx_distinct", [value]) if clauses.is_distinct || name != "count" => {
                self.basic(name, &[comparison_key(value.clone())?], &clauses)
            }
            ("count" | "first_value" | "last_value", [_]) | ("nth_value", [_, _]) => self.basic(name, &args, &clauses),
            ("any_value", [_]) => {
                self.basic("first_value", &args, &Clauses { nulls: Some(NullTreatment::IgnoreNulls), ..clauses })
            }
            ("grouping", [_, ..]) => {
                let call = BASE.aggregate_functions()[name].call(args.iter().map(|arg| arg.expr.clone()).collect());
                Ok(Typed::new(self.calls.add(Step::Aggregate, &clauses.shown, call, self.input), &ColumnType::Int))
            }
            ("bool_and" | "bool_or", [value]) if value.kind == ColumnType::Boolean => self.basic(name, &args, &clauses),
            ("bit_and" | "bit_or" | "bit_xor", [value]) if value.kind.is_integer() => self.basic(name, &args, &clauses),

            ("sum", [value]) if value.kind.is_number() || value.kind == ColumnType::Interval => {
                self.sum(value, &clauses)
            }
            ("avg", [value]) if value.kind.is_float() => self.basic(name, &[double(value)?], &clauses),
            ("avg", [value]) if value.kind == ColumnType::Interval => {
                call("/", [self.sum(value, &clauses)?, self.basic("count", &args, &clauses)?])
            }
            ("avg", [value]) if value.kind.is_number() => {
                let decimal = ColumnType::Decimal { precision: 19, scale: 0 };
                let wide = if value.kind == ColumnType::BigInt { value.clone().cast(&decimal)? } else { value.clone() };
                let (sum, count) = (self.sum(&wide, &clauses)?, self.basic("count", &args, &clauses)?);
                call("mean of", [sum, count, Typed::null(&value.kind)?])
            }

            ("min" | "max", [value]) if value.kind != ColumnType::Interval => {
                self.basic(name, &[comparison_key(value.clone())?], &clauses)
            }
            ("min" | "max", [value]) => self.aggregate(&format!("{name}_by"), vec![value.clone(); 2], clauses),
            ("min_by" | "max_by", [value, by]) => {
                refuse([(!is_plain, "OVER or DISTINCT with this aggregate of this type")])?;
                clauses.order = vec![comparison_key(by.clone())?.expr.sort(name.starts_with("min"), false)];
                clauses.filter = conjunction(clauses.filter.into_iter().chain([by.expr.clone().is_not_null()]));
                self.basic("first_value", std::slice::from_ref(value), &clauses)
            }

            ("json_agg", [_]) => call("to_json", [self.aggregate("array_agg", args, clauses)?]),
            ("array_agg", [_]) => self.in_order(name, args, clauses),
            ("listagg", [value]) => self.aggregate("string_agg", vec![value.clone(), Typed::text(",")], clauses),
            ("string_agg" | "listagg", [value, separator])
                if value.kind == ColumnType::String && separator.kind == value.kind =>
            {
                refuse([(separator.constant().is_none(), "a separator that is not a constant")])?;
                if clauses.order.is_empty() && !clauses.is_distinct || self.binder.is_job() {
                    return self.in_order("string_agg", args, clauses);
                }
                // This goes through `array_agg`, since DataFusion cannot give two string aggregates different orders.
                clauses.filter = conjunction(clauses.filter.into_iter().chain([value.expr.clone().is_not_null()]));
                let separator = separator.clone().cast(&ColumnType::String)?;
                let separator = first_not_null(vec![separator, Typed::text("")])?;
                call("array_to_string", [self.in_order("array_agg", vec![value.clone()], clauses)?, separator])
            }

            ("mode", [value]) | ("percentile_disc", [value, _]) => {
                refuse([(!is_plain, "OVER or DISTINCT with this aggregate")])?;
                let fraction = args.get(1).map(|it| fraction(it, false)).transpose()?;
                let mut args = vec![comparison_key(value.clone())?, Typed::boolean(lit(is_descending))];
                args.extend(fraction);
                let chosen = self.basic(name, &args, &clauses)?;
                if value.kind == ColumnType::Interval { of_nanoseconds(chosen) } else { Ok(chosen) }
            }
            // The mean of the two middle values is exact.
            ("median", [value]) if matches!(value.kind, ColumnType::Decimal { .. }) && is_plain => {
                let half = literals::number("0.5")?;
                let mut middle = |is_descending| {
                    let args = [value.clone(), Typed::boolean(lit(is_descending)), fraction(&half, false)?];
                    self.basic("percentile_disc", &args, &clauses)
                };
                arithmetic(arithmetic(middle(false)?, Operator::Plus, middle(true)?)?, Operator::Multiply, half)
            }
            ("median" | "percentile_cont", [value, rest @ ..]) if value.kind == ColumnType::Interval => {
                let rest = rest.iter().map(|it| fraction(it, is_descending));
                let length = comparison_key(value.clone())?.cast(&ColumnType::Double);
                let args = [length].into_iter().chain(rest).collect::<Result<_>>()?;
                of_nanoseconds(self.aggregate(name, args, clauses)?)
            }
            // DataFusion returns zero for a single value, even if that value is NaN or infinite.
            ("stddev_pop" | "var_pop", [value]) if value.kind.is_float() && !self.binder.is_job() => {
                let values = [double(value)?];
                let (spread, greatest) = (self.basic(name, &values, &clauses)?, self.basic("max", &values, &clauses)?);
                call("+", [spread, call("*", [greatest, Typed::double(0.0)])?])
            }
            ("median" | "approx_median" | "stddev" | "stddev_pop" | "var" | "var_pop", [value]) => {
                self.basic(name, &[double(value)?], &clauses)
            }
            ("percentile_cont" | "approx_percentile_cont", [value, part]) => {
                self.basic(name, &[double(value)?, fraction(part, is_descending)?], &clauses)
            }
            ("approx_percentile_cont_with_weight", [value, weight, part]) => {
                self.basic(name, &[double(value)?, double(weight)?, fraction(part, is_descending)?], &clauses)
            }
            // A horizontal line is a perfect fit, but DataFusion returns NULL for it.
            ("regr_r2", [y, x]) => {
                let pair = [double(y)?, double(x)?];
                let [fit, xs, ys] = [name, "regr_sxx", "regr_syy"].map(|name| self.basic(name, &pair, &clauses));
                let is_level = xs?.expr.not_eq(lit(0.0)).and(ys?.expr.eq(lit(0.0)));
                if_else(is_level, Typed::double(1.0), fit?)
            }
            (_, [y, x]) if ["corr", "covar_", "regr_"].iter().any(|start| name.starts_with(start)) => {
                self.basic(name, &[double(y)?, double(x)?], &clauses)
            }
            _ => Err(mismatch()),
        }
    }

    /// Binds an order-sensitive aggregate. With DISTINCT and no ORDER BY, the values themselves decide the order.
    fn in_order(&mut self, name: &str, args: Vec<Typed>, mut clauses: Clauses) -> Result<Typed> {
        if clauses.is_distinct && clauses.window.is_none() {
            let is_ascending = clauses.order.first().is_none_or(|by| by.asc);
            let nulls_first = clauses.order.first().is_some_and(|by| by.nulls_first);
            let own = self.binder.sort_key(args[0].clone())?;
            if clauses.order.iter().any(|by| by.expr != own) {
                return Err(Error::invalid("an aggregate of DISTINCT values can be ordered only by those values"));
            }
            clauses.order = vec![args[0].expr.clone().sort(is_ascending, nulls_first)];
        }
        self.basic(name, &args, &clauses)
    }

    fn sum(&mut self, value: &Typed, clauses: &Clauses) -> Result<Typed> {
        if value.kind == ColumnType::Interval {
            let part = |at| self.sum(&call("interval part", [value.clone(), Typed::integer(at)])?, clauses);
            return call("interval of", (0..3).map(part).collect::<Result<Vec<_>>>()?);
        }
        let hint = if value.kind == ColumnType::BigInt && !value.is_narrow() { Hint::Decimal } else { Hint::None };
        // DataFusion's sums wrap on overflow. So sum in a wider type, and let the cast back fail if it does not fit.
        let (wide, kind) = match digits_of(&value.kind).filter(|_| !self.binder.is_job()) {
            Some(_) if value.kind == ColumnType::BigInt && !(clauses.is_distinct && clauses.window.is_some()) => {
                (DataType::Decimal128(20, 0), ColumnType::BigInt)
            }
            Some((whole, scale)) if whole + scale + 10 > MAX_PRECISION => {
                (DataType::Decimal256(60, scale as i8), ColumnType::Decimal { precision: MAX_PRECISION, scale })
            }
            _ => return Ok(self.basic("sum", std::slice::from_ref(value), clauses)?.hinted(hint)),
        };
        let (mut call, _) = basic_call("sum", std::slice::from_ref(value), clauses)?;
        call.params.args = vec![cast(value.expr.clone(), wide)];
        Ok(Typed::new(cast(self.add_call(call, clauses), kind.arrow()), &kind).hinted(hint))
    }

    fn add_call(&mut self, call: AggregateFunction, clauses: &Clauses) -> Expr {
        match &clauses.window {
            Some(window) => self.add_window_call(call.func.into(), call.params.args, window, clauses),
            None => self.calls.add(Step::Aggregate, &clauses.shown, Expr::AggregateFunction(call), self.input),
        }
    }
}

/// Converts a length in nanoseconds to an interval of days and smaller units.
fn of_nanoseconds(length: Typed) -> Result<Typed> {
    let micros = arithmetic(length, Operator::Divide, Typed::integer(1000))?;
    let one_micro = literals::interval_constant(Interval { nanos: 1000, ..Interval::default() });
    call("justify_hours", [call("*", [one_micro, micros])?])
}

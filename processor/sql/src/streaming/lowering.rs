//! Lowers windows and sessions to plain SQL for a SELECT. Sessions share no code with jobs, so each checks the other.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, NullHandling, Result as DfResult, UnnestOptions};
use datafusion::functions_aggregate::min_max::max_udaf;
use datafusion::functions_window::expr_fn::lag;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Volatility, cast, create_udf,
    ident, lit, when,
};
use logmill_types::time::Millis;
use logmill_types::{Error, Result};

use super::{Kind, Streaming};
use crate::error::{SqlResult, external};
use crate::window::{Bound, Window, to_millis};

const START: &str = "start of the window";
const END: &str = "end of the window";

/// A function of a time in milliseconds.
fn of_millis(
    (name, result): (&str, DataType),
    (time, input): (&Expr, &LogicalPlan),
    compute: impl Fn(arrow::array::TimestampMillisecondArray) -> ArrayRef + Send + Sync + 'static,
) -> DfResult<Expr> {
    let invoke = move |args: &[ColumnarValue]| {
        Ok(ColumnarValue::Array(compute(to_millis(&ColumnarValue::values_to_arrays(args)?[0]))))
    };
    let function =
        create_udf(name, vec![time.get_type(input.schema())?], result, Volatility::Immutable, Arc::new(invoke));
    Ok(function.call(vec![time.clone()]).alias(name))
}

fn with(input: &LogicalPlan, added: impl IntoIterator<Item = Expr>) -> DfResult<LogicalPlanBuilder> {
    LogicalPlanBuilder::from(input.clone()).project(input.schema().columns().into_iter().map(Expr::Column).chain(added))
}

fn windows(input: &LogicalPlan, window: Window, time: &Expr) -> DfResult<LogicalPlanBuilder> {
    let bounds = |name, bound: Bound| {
        of_millis((name, DataType::new_list(DataType::Int64, true)), (time, input), move |times| {
            let each = times.iter().map(|time| Some(window.spans(time?).map(move |span| Some(bound.of(span)))));
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(each))
        })
    };
    let options = UnnestOptions { null_handling: NullHandling::Drop, ..Default::default() };
    with(input, [bounds(START, Bound::Start)?, bounds(END, Bound::End)?])?
        .unnest_columns_with_options([START, END].map(Column::new_unqualified).into(), options)
}

fn sessions(input: &LogicalPlan, gap: Millis, partition: &[Expr], time: &Expr) -> DfResult<LogicalPlanBuilder> {
    const TIME: &str = "time of the row";
    const BEFORE: &str = "time of the row before";
    let millis =
        of_millis((TIME, DataType::Int64), (time, input), |times| Arc::new(times.reinterpret_cast::<Int64Type>()))?;
    let in_order = |call: Expr| call.partition_by(partition.to_vec()).order_by(vec![ident(TIME).sort(true, false)]);
    let max = |value| Expr::from(WindowFunction::new(max_udaf(), vec![value]));
    let if_first = when((ident(TIME) - ident(BEFORE)).lt_eq(lit(gap)).is_not_true(), ident(TIME)).end()?;
    let with_peers = datafusion::logical_expr::WindowFrame::new(Some(false));
    let rows = with(input, [millis])?
        .filter(ident(TIME).is_not_null())?
        .window([in_order(lag(ident(TIME), Some(1), None)).build()?.alias(BEFORE)])?
        .window([in_order(max(if_first)).window_frame(with_peers).build()?.alias(START)])?;
    rows.window([max(ident(TIME) + lit(gap)).partition_by([partition, &[ident(START)]].concat()).build()?.alias(END)])
}

pub(crate) fn lower(plan: LogicalPlan) -> Result<LogicalPlan> {
    let lowered = plan.transform_up_with_subqueries(|plan| {
        let LogicalPlan::Extension(extension) = &plan else { return Ok(Transformed::no(plan)) };
        let Some(Streaming { kind, input, .. }) = Streaming::of(extension) else { return Ok(Transformed::no(plan)) };
        let rows = match &**kind {
            Kind::Windows { window, time } => windows(input, *window, time)?,
            Kind::Sessions { gap, partition, time } => sessions(input, *gap, partition, time)?,
            Kind::Pattern(_) => {
                let refusal = Error::invalid("MATCH_RECOGNIZE runs only in a view or a job");
                let help = "write CREATE MATERIALIZED VIEW name AS before the query, and then read the view";
                return Err(external(refusal.with_help(help)));
            }
        };
        let bounds = [ident(START), ident(END), ident(END) - lit(1i64)].into_iter().zip(Bound::ALL.map(Bound::column));
        let bounds = bounds.map(|(value, column)| cast(value, column.kind.arrow()).alias(column.name));
        rows.project(input.schema().columns().into_iter().map(Expr::Column).chain(bounds))?
            .build()
            .map(Transformed::yes)
    });
    lowered.data().sql()
}

//! Plans window functions over rows that can change, or that are not in order of an event time.

use arrow::datatypes::FieldRef;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{Expr as Df, WindowFrameBound, WindowFrameUnits};
use logmill_formats::{Column, ColumnType};
use logmill_types::{Error, ErrorKind, Result};

use super::layout::Layout;
use super::over::function;
use super::relation::{Relation, Value};
use super::{Planner, constant, number, rank};
use crate::expr::convert::unsupported;
use crate::plan::{Call, Distance, FrameBound, Op, OverWindow, Pick, WindowFrame, WindowResult};

/// The most rows or groups that a frame may reach from the current row. Each change walks that far.
const MAX_OFFSET: i64 = 10_000;

fn offset(value: &ScalarValue) -> Result<i64> {
    let count = number(value).unwrap_or_default() as i64;
    if count.abs() <= MAX_OFFSET {
        return Ok(count);
    }
    let problem = format!("a window function reaches {} rows, and in a view the limit is {MAX_OFFSET}", count.abs());
    Err(Error::new(ErrorKind::TooLarge, problem).with_help("use UNBOUNDED or RANGE, or the SELECT that reads the view"))
}

fn distance(value: &ScalarValue, sorted: &ColumnType) -> Option<Distance> {
    let exact = |value: i128| Distance::Exact((value >> 64) as i64, value as u64);
    Some(match (value, sorted) {
        (ScalarValue::IntervalMonthDayNano(Some(by)), _) => {
            let (months, days) = if *sorted == ColumnType::Time { (0, 0) } else { (by.months, by.days) };
            let nanos_per_unit = match sorted {
                ColumnType::Date => 86_400_000_000_000,
                ColumnType::Time => 1000,
                _ => 1_000_000_000 / sorted.units_per_second(),
            };
            Distance::Time { months, days, nanos: by.nanoseconds, nanos_per_unit }
        }
        (_, ColumnType::Float | ColumnType::Double) => Distance::Float(number(value)?.to_bits()),
        (ScalarValue::Decimal128(Some(by), ..), _) => exact(*by),
        _ => exact(i64::try_from(value.cast_to(&ColumnType::BigInt.arrow()).ok()?).ok()?.into()),
    })
}

struct Builder<'a> {
    layout: Layout,
    schema: &'a DFSchema,
    plan: OverWindow,
}

impl Builder<'_> {
    fn bound(&self, bound: &WindowFrameBound, units: WindowFrameUnits) -> Result<FrameBound> {
        let counted = if units == WindowFrameUnits::Rows { FrameBound::Rows } else { FrameBound::Groups };
        let (is_before, value) = match bound {
            WindowFrameBound::CurrentRow if self.plan.declared == 0 && units != WindowFrameUnits::Rows => {
                return Ok(FrameBound::Unbounded);
            }
            WindowFrameBound::CurrentRow => return Ok(counted(0)),
            _ if bound.is_unbounded() => return Ok(FrameBound::Unbounded),
            WindowFrameBound::Preceding(value) => (true, value),
            WindowFrameBound::Following(value) => (false, value),
        };
        if units != WindowFrameUnits::Range {
            return offset(value).map(|count| counted(if is_before { -count } else { count }));
        }
        let by = distance(value, &self.layout.columns()[self.plan.order[0].at].kind);
        Ok(FrameBound::Range { is_before, by: by.ok_or_else(|| unsupported(&format!("the RANGE `{bound}`")))? })
    }

    fn frame(&mut self, start: FrameBound, end: FrameBound) -> usize {
        let (frame, frames) = (WindowFrame { start, end }, &mut self.plan.frames);
        frames.iter().position(|known| *known == frame).unwrap_or_else(|| {
            frames.push(frame);
            frames.len() - 1
        })
    }

    fn written_frame(
        &mut self,
        WindowFunctionParams { window_frame: frame, .. }: &WindowFunctionParams,
    ) -> Result<usize> {
        Ok(self.frame(self.bound(&frame.start_bound, frame.units)?, self.bound(&frame.end_bound, frame.units)?))
    }

    fn add_call(&mut self, call: Call, frame: usize) -> usize {
        self.plan.calls.push(call);
        self.plan.frame_of_call.push(frame);
        self.plan.calls.len() - 1
    }

    fn pick(&mut self, name: &str, params: &WindowFunctionParams) -> Result<(Pick, ColumnType)> {
        let value = self.layout.relation.value(&params.args[0], self.schema)?;
        let count = params.args.get(1).and_then(constant).map_or(Ok(1), |count| offset(&count))?;
        let skips_nulls = params.null_treatment == Some(NullTreatment::IgnoreNulls);
        let step = if name == "lag" { -count } else { count };
        let (frame, number, from_end) = match (name, step) {
            ("lag" | "lead", ..=-1) if skips_nulls => {
                (self.frame(FrameBound::Unbounded, FrameBound::Rows(-1)), -step, true)
            }
            ("lag" | "lead", 1..) if skips_nulls => {
                (self.frame(FrameBound::Rows(1), FrameBound::Unbounded), step, false)
            }
            ("lag" | "lead", _) => (self.frame(FrameBound::Rows(step), FrameBound::Rows(step)), 1, false),
            _ => (self.written_frame(params)?, count, name == "last_value"),
        };
        let default = |default: &Df| self.layout.relation.value(default, self.schema)?.cast(value.column.kind.clone());
        let otherwise = params.args.get(2).map(default).transpose()?.map(|default| self.layout.place(default));
        let kind = value.column.kind.clone();
        Ok((Pick { frame, at: self.layout.place(value), number, from_end, skips_nulls, otherwise }, kind))
    }

    /// Adds a function's result, and returns its type.
    fn add(&mut self, expr: &Df) -> Result<ColumnType> {
        let call @ WindowFunction { fun, params } = function(expr)?;
        let (result, kind) = match fun.name() {
            _ if let Some(numbering) = rank::numbering(call) => (WindowResult::Number(numbering), ColumnType::BigInt),
            "percent_rank" => (WindowResult::PercentRank, ColumnType::Double),
            "cume_dist" => {
                let frame = self.frame(FrameBound::Unbounded, FrameBound::Groups(0));
                (WindowResult::CumeDist(self.add_call(Call::counting("cume_dist()"), frame)), ColumnType::Double)
            }
            "ntile" => {
                let tiles = params.args.first().and_then(constant).as_ref().and_then(number).unwrap_or(1.0);
                (WindowResult::Tile(tiles as i64), ColumnType::BigInt)
            }
            name @ ("lag" | "lead" | "first_value" | "last_value" | "nth_value")
                if params.filter.is_none() && !params.distinct =>
            {
                self.pick(name, params).map(|(pick, kind)| (WindowResult::Pick(pick), kind))?
            }
            _ => {
                let (frame, call) = (self.written_frame(params)?, self.layout.window_call(expr, true, self.schema)?);
                let kind = call.result.kind.clone();
                (WindowResult::Call(self.add_call(call, frame)), kind)
            }
        };
        self.plan.results.push(result);
        Ok(kind)
    }
}

impl Planner<'_> {
    /// Plans one operator for calls that share a partitioning and an order. Their results become the last columns of
    /// the relation and of its base, as `fields`.
    pub(super) fn over_window(
        &mut self,
        relation: Relation,
        (exprs, fields): (&[Df], &[FieldRef]),
        schema: &DFSchema,
    ) -> Result<Relation> {
        let WindowFunctionParams { partition_by, order_by, .. } = &function(&exprs[0])?.params;
        let mut layout = Layout::new(self, relation)?;
        let keys = layout.key_by(layout.relation.values(partition_by, schema)?);
        let first = order_by.first().map(|first| layout.relation.value(&first.expr, schema)).transpose()?;
        let order = [layout.sort_by(order_by, schema)?, layout.tie_breakers(false)].concat();
        let window_end = keys.window_end.as_ref().filter(|_| !layout.relation.facts.changes);
        window_end.iter().for_each(|(_, role)| self.wait_for(role));
        let closing = window_end.map(|(end, _)| *end);
        if let Some(first) = first.filter(|_| closing.is_none()) {
            self.warn_of_kept_rows(&layout.relation, &first);
        }

        let (frames, calls, frame_of_call, results) = Default::default();
        let plan = OverWindow { order, declared: order_by.len(), frames, calls, frame_of_call, results, closing };
        let mut builder = Builder { layout, schema, plan };
        let column = |(expr, field): (&Df, &FieldRef)| Ok(Column::new(field.name(), builder.add(expr)?));
        let added = exprs.iter().zip(fields).map(column).collect::<Result<Vec<_>>>()?;
        let mut relation = builder.layout.through(self, Op::OverWindow(builder.plan.into()), Some(&keys), added)?;
        match closing {
            Some(_) => relation.facts.roles.retain(|(at, role)| role.is_window() && *at < keys.keying.width),
            None => relation.facts.lose_time("a window function whose results can change"),
        }
        relation.add_fields(relation.over.len() - fields.len().., fields).map(|()| relation)
    }

    /// Warns if an OVER in order of time could have freed its rows, but for how it is written or what it reads.
    fn warn_of_kept_rows(&mut self, input: &Relation, first: &Value) {
        let what = format!("OVER (ORDER BY {}) keeps every row", first.column.name);
        if input.role(first).is_some_and(|role| role.is_time()) {
            self.warn(format!(
                "{what}, so its state grows without limit. To free rows by event time it must be ascending, and \
                 have only aggregates, LAG and ROW_NUMBER, with frames that end at the current row"
            ));
        } else if matches!(first.column.kind, ColumnType::Timestamp { .. }) {
            self.warn_of_lost_time(&what, &input.facts);
        }
    }
}

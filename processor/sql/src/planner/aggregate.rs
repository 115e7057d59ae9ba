//! Plans GROUP BY and aggregate calls, including those in other clauses.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::{AggregateFunction, AggregateFunctionParams, NullTreatment};
use datafusion::logical_expr::{self as df, Expr as Df, ExprSchemable, SortExpr};
use logmill_formats::{Column, ColumnType};
use logmill_types::{Error, Result};

use super::layout::Layout;
use super::relation::{Base, Facts, Meaning, Relation, Value};
use super::types::storable;
use super::{Planner, constant, order, rewrites};
use crate::error::SqlResult;
use crate::expr::convert::{only_where, unsupported};
use crate::plan::{Call, Closing, Emit, Function, Measure, Op, Port, Route, is_written_once};

fn basic_function(name: &str) -> Option<Function> {
    let variance = |of_sample, root| Function::Variance { of_sample, root };
    Some(match name {
        "count" => Function::Count,
        "sum" => Function::Sum,
        "avg" => Function::Average,
        "min" | "bool_and" => Function::Min,
        "max" | "bool_or" => Function::Max,
        "var" => variance(true, false),
        "var_pop" => variance(false, false),
        "stddev" => variance(true, true),
        "stddev_pop" => variance(false, true),
        _ => return None,
    })
}

/// The parts of a call that GROUP BY and OVER have in common.
pub(super) struct CallSyntax<'a> {
    pub function: &'a str,
    pub args: &'a [Df],
    pub distinct: bool,
    pub filter: Option<&'a Df>,
    pub order_by: &'a [SortExpr],
    pub nulls: Option<NullTreatment>,
    /// The whole call expression.
    pub expr: &'a Df,
}

impl<'a> CallSyntax<'a> {
    pub fn of(expr: &'a Df) -> Result<Self> {
        match expr {
            Df::Alias(alias) => Self::of(&alias.expr),
            Df::AggregateFunction(AggregateFunction { func, params }) => {
                let AggregateFunctionParams { args, distinct, filter, order_by, null_treatment } = params;
                let (distinct, filter, nulls) = (*distinct, filter.as_deref(), *null_treatment);
                Ok(Self { function: func.name(), args, distinct, filter, order_by, nulls, expr })
            }
            _ => Err(unsupported(&format!("`{expr}`"))),
        }
    }

    fn measure(&self, name: &str) -> Result<Measure> {
        // The binder has checked the arguments after the first.
        let setting = |at: usize| self.args.get(at).and_then(constant).unwrap_or(ScalarValue::Null);
        let (fraction, descending) = (|at| super::number(&setting(at)).unwrap_or(0.5), setting(1) == true.into());
        match self.function {
            "median" | "approx_median" | "percentile_cont" | "approx_percentile_cont" => {
                Ok(Measure::Percentile { fraction: fraction(1), approximate: self.function.starts_with("approx") })
            }
            "percentile_disc" => Ok(Measure::DiscretePercentile { fraction: fraction(2), descending }),
            "mode" => Ok(Measure::Mode { descending }),
            "bit_and" => Ok(Measure::BitAnd),
            "bit_or" => Ok(Measure::BitOr),
            "bit_xor" => Ok(Measure::BitXor),
            "string_agg" => Ok(Measure::Concatenation {
                separator: setting(1).try_as_str().flatten().unwrap_or_default().to_owned(),
            }),
            _ if self.args.len() > 1 => Err(unsupported(&format!("`{name}`, which needs one argument"))),
            "first_value" => Ok(Measure::Basic(Function::Min)),
            "last_value" => Ok(Measure::Basic(Function::Max)),
            "array_agg" => Ok(Measure::Array),
            "approx_distinct" => Ok(Measure::DistinctEstimate),
            other => basic_function(other).map(Measure::Basic).ok_or_else(|| {
                unsupported(&format!("the aggregate `{other}`"))
                    .with_help("docs/sql.md lists the aggregates that a job has")
            }),
        }
    }
}

/// Spells a call as its query most likely did, for messages.
fn call_name(call: &Df) -> Result<String> {
    let unqualified = call.clone().transform(|expr| match expr {
        Df::Column(column) => Ok(Transformed::yes(df::ident(column.name))),
        other => Ok(Transformed::no(other)),
    });
    let name = unqualified.sql()?.data.human_display().to_string();
    Ok(name.strip_prefix("count(1)").map(|rest| format!("count(*){rest}")).unwrap_or(name))
}

impl Layout {
    pub(super) fn call(&mut self, call: &CallSyntax<'_>, retracts: bool, schema: &DFSchema) -> Result<Call> {
        let (name, result_type) = (call_name(call.expr)?, call.expr.get_type(schema).sql()?);
        let measure = call.measure(&name)?;
        let picks = matches!(call.function, "first_value" | "last_value");
        let is_extreme = matches!(measure, Measure::Basic(Function::Min | Function::Max));
        let distinct = call.distinct && !is_extreme && measure != Measure::DistinctEstimate;
        let counts_rows = call.function == "count"
            && !distinct
            && call.args.iter().all(|arg| matches!(arg, Df::Literal(value, _) if !ScalarValue::is_null(value)));

        let given =
            call.args.first().filter(|_| !counts_rows).map(|arg| self.relation.value(arg, schema)).transpose()?;
        // A row that the filter leaves out must not make the argument fail.
        let guard = |given: Value| match call.filter.filter(|_| given.expr.as_column().is_none()) {
            Some(filter) => {
                Ok(Value { expr: only_where(self.relation.scope(schema).convert(filter)?, given.expr)?, ..given })
            }
            None => Ok::<_, Error>(given),
        };
        let given = given.map(guard).transpose()?;
        let argument = match (given, &measure) {
            (Some(given), Measure::Percentile { .. } | Measure::Basic(Function::Variance { .. })) => {
                Some(given.cast(ColumnType::Double)?)
            }
            (Some(given), Measure::Concatenation { .. }) => Some(given.cast(ColumnType::String)?),
            (given, _) => given,
        };
        let kind = match (&measure, argument.as_ref().map(|argument| argument.column.kind.clone())) {
            (Measure::Concatenation { .. }, _) => ColumnType::String,
            (Measure::Percentile { .. }, _) => ColumnType::Double,
            (Measure::DistinctEstimate | Measure::Basic(Function::Count), _) => ColumnType::BigInt,
            (Measure::Array, Some(item)) => storable(&name, &ColumnType::Array(item.into()).arrow())?,
            (_, Some(kind)) if is_extreme => kind,
            _ => storable(&name, &result_type)?,
        };
        let mut order = Vec::new();
        if picks || matches!(measure, Measure::Array | Measure::Concatenation { .. }) {
            order = self.sort_by(call.order_by, schema)?;
            order.extend(if distinct { Vec::new() } else { self.tie_breakers(false) });
        }
        let keeps_nulls = (picks || measure == Measure::Array) && call.nulls != Some(NullTreatment::IgnoreNulls);
        let argument = argument.map(|argument| (self.place(argument.clone()), argument.column.kind));
        let filter = call.filter.map(|filter| self.place_condition(filter, schema)).transpose()?;
        let result = Column::new(name, kind);
        Ok(Call { keeps_nulls, argument, filter, distinct, order, retracts, ..Call::new(measure, result) })
    }

    /// Adds a column for the condition's result, and returns its position.
    pub(super) fn place_condition(&mut self, condition: &Df, schema: &DFSchema) -> Result<usize> {
        let answer = self.relation.value(condition, schema)?.cast(ColumnType::Boolean)?;
        Ok(self.place(answer))
    }
}

impl Planner<'_> {
    /// Plans an aggregate. Only the last follows `emit`. Others emit each window once, so more windows can follow.
    pub(super) fn aggregate(&mut self, aggregate: &df::Aggregate, is_last: bool) -> Result<Relation> {
        let (input, schema) = (self.relation(&aggregate.input, false)?, aggregate.input.schema());
        let mut layout = Layout::new(self, input)?;
        let values = layout.relation.values(&aggregate.group_expr, schema)?;
        let (keys, retracts) = (layout.key_by(values.clone()), layout.relation.facts.changes);
        let call = |expr| layout.call(&CallSyntax::of(expr)?, retracts, schema);
        let mut calls = aggregate.aggr_expr.iter().map(call).collect::<Result<Vec<_>>>()?;
        rewrites::share_sets(&mut calls);
        for (expr, call) in aggregate.aggr_expr.iter().zip(&calls) {
            if matches!(call.measure, Measure::Array | Measure::Concatenation { .. })
                && CallSyntax::of(expr)?.order_by.is_empty()
            {
                order::refuse_if_sorted(&aggregate.input, &format!("`{}`", call.result.name))?;
            }
        }

        let emit = if is_last { self.options.emit } else { Emit::Final };
        let closing = keys.window_end.as_ref().map(|(end, _)| Closing { end: *end, emit });
        keys.window_end.iter().for_each(|(_, role)| self.wait_for(role));
        let changes = closing.is_none() || is_last && !is_written_once(&self.options);

        let key_columns = &layout.columns()[..keys.keying.width];
        let columns: Vec<_> = key_columns.iter().cloned().chain(calls.iter().map(|call| call.result.clone())).collect();
        let slices = self.slice(&mut layout, keys.keying, &calls);
        let port = match self.merge_sessions(&layout, keys.keying, &calls)? {
            Some(node) => Port::local(node),
            None => {
                let (rows, op) =
                    (Port::local(layout.node(self)?), Op::LocalAggregate { calls: calls.clone(), sessions: None });
                let node = self.add(op, vec![rows], keys.keying, key_columns.to_vec())?;
                // Without keys, each task's local aggregation emits a row, so all rows must be shuffled to one task.
                Port { node, route: if keys.keying.width == 0 { Route::ByKey } else { keys.route } }
            }
        };
        let op = Op::Aggregate { calls, closing, shown: None, slices, upserts: false };
        let node = self.add(op, vec![port], keys.keying, columns.clone())?;

        let windows =
            values.iter().zip(&keys.positions).filter_map(|(value, at)| Some((*at, layout.relation.role(value)?)));
        let is_fixed = |meaning| matches!(meaning, Meaning::Bound(_, Some(window)) if window.is_fixed());
        let bounds = windows.clone().filter(|(_, role)| is_fixed(role.meaning)).map(|(at, _)| at).collect();
        let key = Some(values.iter().map(|value| value.column.name.clone()).zip(keys.positions.clone()).collect());
        let spread = Some((0..keys.keying.hashed).collect());
        let roles = windows.filter(|(_, role)| role.is_window() && !changes).collect();
        let time_lost_by =
            layout.relation.facts.time_lost_after("a GROUP BY whose rows can change").filter(|_| changes);
        let facts = Facts { key, in_order: true, shows_key: true, bounds, spread, roles, changes, time_lost_by };
        let positions = keys.positions.iter().copied().chain(keys.keying.width..columns.len());
        let mut relation = Relation::new(Base::Node(node), columns, facts);
        relation.add_fields(positions, aggregate.schema.fields())?;
        Ok(relation)
    }
}

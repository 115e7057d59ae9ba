//! Reduces a logical plan to one stage if it has only one table, filters, projections and at most one aggregate.

use std::cell::Cell;

use datafusion::logical_expr::{self as df, LogicalPlan};
use logmill_formats::{Column, ColumnType};
use logmill_types::{Error, Result};

use crate::batch::{Field, TopicTable};
use crate::expr::Expr;
use crate::expr::convert::{Scope, only_where};
use crate::plan::{Call, Function, GroupKey, KeySource};

/// A query in one-stage form. Until the planner renumbers them, source columns are positions in `source.fields`.
pub(super) struct QueryShape {
    pub source: TopicTable,
    pub filters: Vec<Expr>,
    pub grouping: Option<Grouping>,
    /// The query's columns so far, over the source or over the grouping, each with whether it has been used.
    pub columns: Vec<(Expr, Cell<bool>)>,
}

pub(super) struct Grouping {
    pub keys: Vec<GroupKey>,
    pub calls: Vec<Call>,
    pub having: Vec<Expr>,
    /// Each key and then each result, cast from the type that state holds to the one that the query expects.
    pub restored: Vec<Expr>,
}

fn needs_graph() -> Error {
    Error::invalid("it has more than one stage")
}

/// The type that holds an expression's values in a topic or in state.
pub(super) fn storable(name: &str, data_type: &arrow::datatypes::DataType) -> Result<ColumnType> {
    ColumnType::holding(data_type).ok_or_else(|| {
        Error::invalid(format!("`{name}` has the type {data_type}, which a topic cannot hold"))
            .with_help("CAST it to a number or a string")
    })
}

fn unused(columns: impl IntoIterator<Item = Expr>) -> Vec<(Expr, Cell<bool>)> {
    columns.into_iter().map(|expr| (expr, Cell::new(false))).collect()
}

impl QueryShape {
    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        match plan {
            LogicalPlan::TableScan(scan) => {
                let source = TopicTable::of(scan).ok_or_else(needs_graph)?;
                let columns = unused((0..source.fields.len()).map(Expr::column));
                Ok(Self { source, filters: Vec::new(), grouping: None, columns })
            }
            LogicalPlan::SubqueryAlias(alias) => Self::of(&alias.input),
            LogicalPlan::Projection(projection) => {
                let shape = Self::of(&projection.input)?;
                let scope = Scope::new(projection.input.schema(), &shape.columns);
                let columns = projection.expr.iter().map(|expr| scope.convert(expr)).collect::<Result<Vec<_>>>()?;
                Ok(Self { columns: unused(columns), ..shape })
            }
            LogicalPlan::Filter(filter) => {
                let mut shape = Self::of(&filter.input)?;
                let predicate = Scope::new(filter.input.schema(), &shape.columns).convert(&filter.predicate)?;
                shape.grouping.as_mut().map_or(&mut shape.filters, |grouping| &mut grouping.having).push(predicate);
                Ok(shape)
            }
            LogicalPlan::Aggregate(aggregate) => {
                Self::grouped(&aggregate.input, &aggregate.group_expr, &aggregate.aggr_expr)
            }
            _ => Err(needs_graph()),
        }
    }

    /// Whether the operators of one stage can run it.
    pub fn is_simple(&self) -> bool {
        use ColumnType::{Bytes, Interval, Json, Uuid};
        let TopicTable { table, window, as_of, .. } = &self.source;
        let needs_cells = |grouping: &Grouping| {
            let arguments = grouping.calls.iter().filter_map(|call| Some(&call.argument.as_ref()?.1));
            let mut kinds = grouping.keys.iter().map(|key| &key.column.kind).chain(arguments);
            kinds.any(|kind| kind.is_nested() || matches!(kind, Bytes | Json | Interval | Uuid))
        };
        let takes_retractions = table.changing_key().is_some() && (self.grouping.is_some() || window.is_some());
        // Without a window, distinct values outgrow the cache. A graph keeps those of a group together, in pages.
        let keeps_values =
            window.is_none() && self.grouping.iter().flat_map(|grouping| &grouping.calls).any(|call| call.distinct);
        window.is_none_or(|(window, _)| window.is_fixed())
            && !keeps_values
            && as_of.is_none()
            && !table.def.reading.has_change_events()
            && !takes_retractions
            && !self.grouping.iter().any(needs_cells)
    }

    fn grouped(input: &LogicalPlan, keys: &[df::Expr], calls: &[df::Expr]) -> Result<Self> {
        let shape = Self::of(input)?;
        if shape.grouping.is_some() {
            return Err(needs_graph());
        }
        let scope = Scope::new(input.schema(), &shape.columns);
        let group_keys = keys.iter().map(|key| shape.group_key(&scope, key)).collect::<Result<_>>()?;
        let aggregates = calls.iter().map(|call| aggregate_call(&scope, call)).collect::<Result<_>>()?;
        let mut grouping = Grouping { keys: group_keys, calls: aggregates, having: Vec::new(), restored: Vec::new() };

        let stored = grouping.keys.iter().map(|key| &key.column).chain(grouping.calls.iter().map(|call| &call.result));
        let as_planned = stored
            .zip(keys.iter().chain(calls))
            .enumerate()
            .map(|(at, (column, expr))| Expr::column(at).restore(&column.kind.arrow(), &scope.type_of(expr)?));
        grouping.restored = as_planned.collect::<Result<_>>()?;
        let columns = unused(grouping.restored.clone());
        Ok(Self { grouping: Some(grouping), columns, ..shape })
    }

    fn group_key(&self, scope: &Scope<'_>, key: &df::Expr) -> Result<GroupKey> {
        let (expr, data_type) = (scope.convert(key)?, scope.type_of(key)?);
        let name = key.qualified_name().1;
        let kind = storable(&name, &data_type)?;
        let source = match expr.as_column().map(|at| self.source.fields[at]) {
            Some(Field::Window(bound)) => KeySource::Window(bound),
            _ => KeySource::Value(expr.cast(&data_type, &kind.arrow())?),
        };
        Ok(GroupKey { column: Column::new(name, kind), source })
    }
}

pub(super) fn basic_function(name: &str) -> Option<Function> {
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

fn aggregate_call(scope: &Scope<'_>, expr: &df::Expr) -> Result<Call> {
    let df::Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else { return Err(needs_graph()) };
    let function = basic_function(call.func.name()).ok_or_else(needs_graph)?;
    let name = expr.human_display().to_string();
    let [given] = &call.params.args[..] else { return Err(needs_graph()) };
    let given_type = scope.type_of(given)?;
    let kind = match function {
        Function::Variance { .. } => ColumnType::Double,
        _ => storable(&name, &given_type)?,
    };
    let (value, distinct) =
        (scope.convert(given)?, call.params.distinct && !matches!(function, Function::Min | Function::Max));
    let counts_rows = function == Function::Count && !distinct && value.is_constant_value();
    let value = value.cast(&given_type, &kind.arrow())?;
    let argument = match &call.params.filter {
        Some(filter) => Some((only_where(scope.convert(filter)?, value)?, kind)),
        None => Some((value, kind)).filter(|_| !counts_rows),
    };
    let result = Column::new(name.clone(), storable(&name, &scope.type_of(expr)?)?);
    Ok(Call { function, argument, distinct, result })
}

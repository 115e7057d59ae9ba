//! Plans the operators that process each key's rows in time order: OVER, LAG and sessions.

use arrow::datatypes::Field;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{self as df, Expr as Df, SortExpr, WindowFrameBound, WindowFrameUnits};
use logmill_formats::{Column, ColumnType};
use logmill_types::time::Millis;
use logmill_types::{Error, Result};

use super::aggregate::CallSyntax;
use super::layout::{Keys, Layout};
use super::relation::{Base, Meaning, Relation, Role, Value};
use super::scan::no_event_time;
use super::{Planner, constant, fixed_nanos, number, order, rank};
use crate::expr::convert::unsupported;
use crate::plan::{Call, Frame, Function, Measure, Numbering, Op, Over, Sequence};
use crate::window::Bound;

/// The keying and ordering of an input, before the operator that uses them is added.
pub(super) struct Sequenced {
    pub layout: Layout,
    pub keys: Keys,
    pub sequence: Sequence,
    role: Role,
}

impl Sequenced {
    /// Adds the operator. If it delays rows, only the sort time and windows on it keep their watermark guarantees.
    fn through(self, planner: &mut Planner<'_>, op: Op, added: Vec<Column>) -> Result<Relation> {
        let mut relation = self.layout.through(planner, op, Some(&self.keys), added)?;
        let is_source_time = !self.role.unchecked.is_empty();
        relation.facts.roles.retain(|(at, role)| {
            !self.sequence.waits || *at == self.sequence.time.at || is_source_time && role.is_window()
        });
        relation.facts.note_waiting_by(self.sequence.waits.then_some(self.sequence.time.at));
        Ok(relation)
    }
}

pub(super) fn function(expr: &Df) -> Result<&WindowFunction> {
    match expr {
        Df::Alias(alias) => function(&alias.expr),
        Df::WindowFunction(function) => Ok(function),
        other => Err(unsupported(&format!("`{other}`"))),
    }
}

fn whole_number(value: &ScalarValue) -> Option<i64> {
    number(value).filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number.min(1e18) as i64)
}

/// Returns a call's frame, if the call can be computed as rows arrive in order. A RANGE is measured in nanoseconds.
fn frame(call: &WindowFunction) -> Option<Frame> {
    let WindowFunctionParams { args, window_frame: frame, null_treatment, .. } = &call.params;
    let is_aggregate = matches!(call.fun, df::WindowFunctionDefinition::AggregateUDF(_));
    let before = match (call.fun.name(), &frame.start_bound, frame.units) {
        ("row_number", ..) => return Some(Frame::Rows(None)),
        ("lag", ..) if *null_treatment != Some(NullTreatment::IgnoreNulls) => {
            return Some(Frame::Rows(Some(args.get(1).map_or(Some(1), |offset| whole_number(&constant(offset)?))?)));
        }
        (name, ..) if !is_aggregate && !["first_value", "last_value"].contains(&name) => return None,
        _ if frame.end_bound != WindowFrameBound::CurrentRow || frame.units == WindowFrameUnits::Groups => return None,
        (_, WindowFrameBound::Preceding(before), _) if before.is_null() => None,
        (_, WindowFrameBound::CurrentRow, _) => Some(0),
        (_, WindowFrameBound::Preceding(before), WindowFrameUnits::Rows) => Some(whole_number(before)?),
        (_, WindowFrameBound::Preceding(before), _) => Some(fixed_nanos(before).filter(|nanos| *nanos >= 0)?),
        _ => return None,
    };
    Some(if frame.units == WindowFrameUnits::Rows { Frame::Rows(before) } else { Frame::Range(before) })
}

impl Relation {
    /// The role of the first sort value, if rows never change and the order begins with a time, ascending.
    fn order_in_time(&self, order: &[SortExpr], schema: &DFSchema) -> Option<Role> {
        let first = order.first().filter(|first| first.asc && !self.facts.changes)?;
        self.role(&self.value(&first.expr, schema).ok()?)
            .filter(|role| role.is_time() || role.meaning == Meaning::Arrival)
    }
}

impl Layout {
    /// Plans an aggregate that has an OVER clause.
    pub(super) fn window_call(&mut self, expr: &Df, retracts: bool, schema: &DFSchema) -> Result<Call> {
        let WindowFunction { fun, params } = function(expr)?;
        let (function, distinct, filter) = (fun.name(), params.distinct, params.filter.as_deref());
        let is_ordered = matches!(function, "first_value" | "last_value" | "array_agg" | "string_agg");
        let order_by = if is_ordered && !distinct { &params.order_by[..] } else { &[] };
        let syntax =
            CallSyntax { function, args: &params.args, distinct, filter, order_by, nulls: params.null_treatment, expr };
        let mut call = self.call(&syntax, retracts, schema)?;
        // The result is named without its window.
        let name = &mut call.result.name;
        for clause in [" PARTITION BY", " ORDER BY"] {
            name.truncate(name.find(clause).unwrap_or(name.len()));
        }
        Ok(call)
    }
}

impl Planner<'_> {
    pub(super) fn sequenced(
        &mut self,
        what: &str,
        relation: Relation,
        (partition, order): (&[Df], &[SortExpr]),
        schema: &DFSchema,
    ) -> Result<Sequenced> {
        if relation.facts.changes {
            let cause = relation.facts.time_lost_by.map(|cause| format!(", as they can after {cause}"));
            return Err(unsupported(&format!("{what} over rows that can change{}", cause.unwrap_or_default()))
                .with_help("read a table without a primary key, or windows that are written once"));
        }
        let Some(first) = order.first().filter(|first| first.asc) else {
            return Err(Error::invalid(format!("{what} must begin its ORDER BY with an event time, ascending")));
        };
        let time = relation.value(&first.expr, schema)?;
        let role = relation.role(&time).filter(|role| role.is_time() || role.meaning == Meaning::Arrival);
        let role = role.ok_or_else(|| no_event_time(what, &time))?;
        self.wait_in_order(&role);

        let mut layout = Layout::of(relation);
        let keys = layout.key_by(layout.relation.values(partition, schema)?);
        let order = [layout.sort_by(order, schema)?, layout.tie_breakers(false)].concat();
        let sequence = Sequence { time: time.clock(order[0].at), order, waits: role.is_time() };
        Ok(Sequenced { layout, keys, sequence, role })
    }

    pub(super) fn sessions(
        &mut self,
        relation: Relation,
        gap: Millis,
        partition: &[Df],
        time: &Df,
        schema: &DFSchema,
    ) -> Result<Relation> {
        let mut rows = self.sequenced("a session", relation, (partition, &[time.clone().sort(true, false)]), schema)?;
        if !rows.sequence.waits {
            return Err(no_event_time("a session", &rows.layout.relation.value(time, schema)?));
        }
        rows.sequence.order.truncate(1);
        let (op, inputs) = (Op::Session { sequence: rows.sequence.clone(), gap }, rows.role.inputs.clone());
        let mut relation = rows.through(self, op, Bound::ALL.map(Bound::column).into())?;
        relation.facts.roles.clear();
        relation.add_bounds(None, Some(&inputs)).map(|()| relation)
    }

    /// Plans one operator for the calls that share a partitioning, an order and a frame.
    fn frames(
        &mut self,
        relation: Relation,
        exprs: &[&Df],
        frame: Frame,
        schema: &DFSchema,
    ) -> Result<(Relation, Vec<usize>)> {
        let WindowFunctionParams { partition_by, order_by, .. } = &function(exprs[0])?.params;
        let mut rows = self.sequenced("OVER", relation, (partition_by, order_by), schema)?;
        let frame = match frame {
            Frame::Range(nanos) => {
                Frame::Range(nanos.map(|nanos| nanos / (1_000_000 / rows.sequence.time.units_per_milli)))
            }
            rows => rows,
        };
        let (mut calls, mut lags, mut lagged, mut places) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for expr in exprs {
            let WindowFunction { fun, params } = function(expr)?;
            let (function, args) = (fun.name(), &params.args[..]);
            places.push(if function == "lag" { (true, lags.len()) } else { (false, calls.len()) });
            if function == "lag" {
                let value = rows.layout.relation.value(&args[0], schema)?;
                let otherwise = args
                    .get(2)
                    .map(|default| rows.layout.relation.value(default, schema)?.cast(value.column.kind.clone()));
                lagged.push(Column::new(format!("lag({})", value.column.name), value.column.kind.clone()));
                lags.push((rows.layout.place(value), otherwise.transpose()?.map(|default| rows.layout.place(default))));
            } else if function == "row_number" {
                calls.push(Call::counting("row_number()"));
            } else {
                let retracts = matches!(frame, Frame::Rows(Some(_)) | Frame::Range(Some(_)));
                calls.push(rows.layout.window_call(expr, retracts, schema)?);
            }
        }
        let added: Vec<_> = calls.iter().map(|call| call.result.clone()).chain(lagged).collect();
        let places = places
            .into_iter()
            .map(|(is_lag, at)| added.len() - at - if is_lag { calls.len() } else { 0 })
            .collect::<Vec<_>>();
        let op = Op::Over(Over { sequence: rows.sequence.clone(), declared: order_by.len(), frame, calls, lags });
        let relation = rows.through(self, op, added)?;
        let positions = places.into_iter().map(|from_end| relation.over.len() - from_end).collect();
        Ok((relation, positions))
    }

    /// Numbers rows that have no key, such as a union's, in the order of `call`. The number becomes part of their key,
    /// so each operator that sorts them again breaks ties in the same way.
    fn number_rows(&mut self, relation: Relation, call: &WindowFunction, schema: &DFSchema) -> Result<Relation> {
        let WindowFunctionParams { partition_by, order_by, .. } = &call.params;
        let rows = self.sequenced("OVER", relation, (partition_by, order_by), schema)?;
        let (number, sequence) = (Call::counting("_number"), rows.sequence.clone());
        // The time is part of the key, because the numbers start again if a partition's state expires.
        let key: Vec<_> = (0..rows.keys.keying.width).chain([sequence.time.at]).collect();
        let added = vec![number.result.clone()];
        let (declared, frame) = (order_by.len(), Frame::Rows(None));
        let op = Op::Over(Over { sequence, declared, frame, calls: vec![number], lags: Vec::new() });
        let mut relation = rows.through(self, op, added)?;
        let key = key.into_iter().chain([relation.over.len() - 1]);
        relation.facts.key = Some(key.map(|at| (relation.over[at].name.clone(), at)).collect());
        Ok(relation)
    }

    /// Plans a row number within the copies of each whole row, which needs only a count for each.
    fn copy_numbers(&mut self, relation: Relation, result: &Field) -> Result<Relation> {
        let rows = self.follow_latest(relation)?;
        let (fields, values) = (rows.names_and_types.clone(), (0..rows.columns.len()).map(|at| rows.column(at)));
        let values = values.collect::<Result<_>>()?;
        let (mut relation, _) = self.number_copies(rows, values)?;
        for (at, (name, data_type)) in fields.iter().enumerate() {
            relation.add_stored(at, name, data_type)?;
        }
        relation.add_stored(fields.len(), result.name(), result.data_type()).map(|()| relation)
    }

    /// Plans a window node. `conditions` come from a filter on its output, and one of them may limit a ranking.
    /// `is_sorted_again` says that the next operator relies on getting the rows in the window's order.
    pub(super) fn over(&mut self, window: &df::Window, conditions: &[&Df], is_sorted_again: bool) -> Result<Relation> {
        let (mut relation, schema) = (self.relation(&window.input, false)?, window.input.schema());
        let (width, exprs) = (relation.columns.len(), &window.window_expr);
        let result = |at: usize| window.schema.field(width + at);
        let limit =
            |at| Some((at, rank::numbering(function(&exprs[at]).ok()?)?, rank::limit(result(at).name(), conditions)?));
        let WindowFunctionParams { partition_by, order_by, .. } = &function(&exprs[0])?.params;
        if order_by.is_empty() && exprs.iter().filter_map(|it| rank::numbering(function(it).ok()?)).next().is_some() {
            order::refuse_if_sorted(&window.input, "a ranking")?;
        }
        let in_time = relation.order_in_time(order_by, schema);
        let mut ranking = (0..exprs.len()).find_map(limit);
        let is_window = |key: &Value| relation.role(key).is_some_and(|role| role.is_window());
        let could_wait = ranking.is_some_and(|(_, numbering, _)| numbering == Numbering::RowNumber)
            && in_time.as_ref().is_some_and(Role::is_time)
            && !relation.values(partition_by, schema)?.iter().any(is_window);
        let deduplication = could_wait.then(|| self.deduplications.next_that_waits()).flatten();
        ranking = ranking.filter(|_| deduplication.is_none());
        let fits = |at: usize| {
            ranking.is_some_and(|(ranked, ..)| ranked == at)
                || in_time.is_some() && function(&exprs[at]).ok().and_then(frame).is_some()
        };
        if !(0..exprs.len()).all(fits) {
            let fields = &window.schema.fields()[width..];
            let is_by_row =
                order_by.is_empty() && partition_by.iter().map(Df::try_as_col).eq(schema.columns().iter().map(Some));
            return match &exprs[..] {
                [only] if is_by_row && function(only)?.fun.name() == "row_number" => {
                    self.copy_numbers(relation, &fields[0])
                }
                _ => self.over_window(relation, (exprs, fields), schema),
            };
        }

        let (mut waiting, mut planned): (Vec<_>, Vec<_>) =
            ((0..exprs.len()).filter(|at| ranking.is_none_or(|(ranked, ..)| ranked != *at)).collect(), Vec::new());
        let shape = |at: usize| function(&exprs[at]).ok().and_then(frame);
        let counts_rows = |at: &&usize| matches!(shape(**at), Some(Frame::Rows(_)));
        if let Some(&first) = waiting.iter().find(counts_rows).filter(|_| relation.facts.key.is_none())
            && (is_sorted_again || ranking.is_some() || waiting.iter().any(|at| shape(*at) != shape(first)))
        {
            relation = self.number_rows(relation, function(&exprs[first])?, schema)?;
        }
        while let Some(first) = waiting.first().and_then(|first| shape(*first)) {
            let alike: Vec<_> = waiting.extract_if(.., |at| shape(*at) == Some(first)).collect();
            let positions;
            (relation, positions) =
                self.frames(relation, &alike.iter().map(|at| &exprs[*at]).collect::<Vec<_>>(), first, schema)?;
            for (at, position) in alike.into_iter().zip(positions) {
                relation.add_stored(position, result(at).name(), result(at).data_type())?;
                planned.push(at);
            }
        }
        if let Some((at, numbering, limit)) = ranking {
            relation = self.rank(relation, numbering, limit, (partition_by, order_by), schema)?;
            relation.add_stored(relation.over.len() - 1, result(at).name(), result(at).data_type())?;
            planned.push(at);
        }
        if let Some((number, Base::Node(node))) = deduplication.zip(Some(&relation.base)) {
            self.deduplications.nodes.push((number, *node));
        }
        let results = (0..exprs.len()).filter_map(|at| Some(width + planned.iter().position(|done| *done == at)?));
        relation.select((0..width).chain(results));
        Ok(relation)
    }
}

impl Call {
    pub(super) fn counting(name: &str) -> Self {
        let (measure, result) = (Measure::Basic(Function::Count), Column::new(name, ColumnType::BigInt));
        Self {
            measure,
            result,
            argument: None,
            filter: None,
            keeps_nulls: false,
            distinct: false,
            order: Vec::new(),
            retracts: false,
            is_retired: false,
            set: None,
        }
    }
}

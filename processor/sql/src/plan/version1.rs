//! Converts the plans of version 1, which format 5 stored for a job with one table and one stage.
//!
//! The result has the nodes that the planner makes for the same query, so a replacement can keep the job's state.

use logmill_formats::{Column, ColumnType};
use logmill_types::{Error, Result};
use serde::Deserialize;

use super::*;
use crate::expr::Expr;
use crate::table::TableKey;
use crate::window::Bound;

/// The id of such a plan's operator, in its state keys and on its edges. The next id is also in use.
pub(crate) const ONE_STAGE_OPERATOR: u32 = 2;

#[derive(Deserialize)]
pub(super) struct OneStagePlan {
    source: OneStageSource,
    filters: Vec<Expr>,
    body: Body,
    columns: Vec<Column>,
    options: JobOptions,
    #[serde(default)]
    encoding: Option<Encoding>,
}

#[derive(Deserialize)]
struct OneStageSource {
    #[serde(flatten)]
    source: Source,
    /// If false, the expressions use no bound, and the aggregate assigns the windows.
    row_per_window: bool,
}

#[derive(Deserialize)]
enum Body {
    /// `key` holds positions in `values`.
    Append {
        values: Vec<Expr>,
        key: Vec<usize>,
    },
    Latest {
        key: TableKey,
        values: Vec<Expr>,
    },
    Aggregate(Grouping),
}

#[derive(Deserialize)]
struct Grouping {
    keys: Vec<GroupKey>,
    calls: Vec<GroupCall>,
    /// Both these and `values` read a row of the keys followed by the calls' results.
    having: Vec<Expr>,
    values: Vec<Expr>,
    /// The name and the position among `keys` of each column of the output's key.
    output_key: Vec<(String, usize)>,
    #[serde(default)]
    view_time: Option<ViewTime>,
}

#[derive(Deserialize)]
struct GroupKey {
    column: Column,
    source: KeySource,
}

#[derive(Deserialize)]
enum KeySource {
    Value(Expr),
    Window(Bound),
}

#[derive(Deserialize)]
struct GroupCall {
    function: Function,
    /// A FILTER is folded into it.
    argument: Option<(Expr, ColumnType)>,
    distinct: bool,
    result: Column,
}

fn calc(filters: Vec<Expr>, values: impl IntoIterator<Item = Expr>) -> Calc {
    Calc { filters, values: values.into_iter().map(Some).collect(), keeps_retractions: false }
}

impl Plan {
    /// Adds a node that reads the last one, if there is one.
    fn chain(&mut self, op: Op, (route, keying): (Route, Keying), columns: Vec<Column>) {
        let inputs = self.nodes.len().checked_sub(1).map(|node| Port { node, route }).into_iter().collect();
        let name = Some(ONE_STAGE_OPERATOR as usize + 2 + self.nodes.len());
        self.nodes.push(Node { op, inputs, keying, columns, name });
    }

    fn chain_locally(&mut self, op: Op, columns: Vec<Column>) {
        self.chain(op, (Route::Local, Keying::default()), columns);
    }
}

impl OneStagePlan {
    pub fn convert(self) -> Result<Plan> {
        let Self { source: OneStageSource { source, row_per_window }, filters, body, columns, options, encoding } =
            self;
        // The plan did not name its topic. Only a view's name is ever needed, and that is its topic's too.
        let input = Input { topic: source.table.clone(), event_time: source.event_time.clone(), ..Input::default() };
        let mut plan = Plan { encoding, is_optimized: true, ..Plan::new(vec![input], Vec::new(), options) };
        let mut scan = Box::new(Scan { input: 0, source, calc: calc(filters.clone(), []), changes: None });
        let write = match body {
            Body::Append { values, key } => {
                let key_columns: Vec<_> = key.iter().map(|at| columns[*at].clone()).collect();
                scan.calc = calc(filters, key.iter().map(|at| values[*at].clone()).chain(values.clone()));
                plan.chain_locally(Op::Scan(scan), [&key_columns[..], &columns].concat());
                Write {
                    key: Some(key_columns).filter(|key| !key.is_empty()),
                    columns,
                    rows_change: false,
                    spread: None,
                }
            }
            Body::Latest { key, values } => {
                let (changes, width) = (Changes { key: key.clone(), by_event_time: false }, key.columns.len());
                let scanned = changes.columns(false, &columns);
                (scan.calc, scan.changes) = (calc(filters, values), Some(changes));
                plan.chain_locally(Op::Scan(scan), scanned);
                let (op, keying) =
                    (Op::Latest { in_order: key.from_record, upserts: true }, Keying { hashed: width, width });
                plan.chain(op, (Route::ByKey, keying), [&key.columns[..], &columns].concat());
                plan.text_key = Some(key.columns.clone());
                Write { key: Some(key.columns), columns, rows_change: true, spread: Some((0..width).collect()) }
            }
            Body::Aggregate(grouping) => {
                // Tumbling windows were sliced too, which decides what the times in stored messages mean.
                scan.source.by_slice = !row_per_window && scan.source.window.is_some();
                grouping.convert(&mut plan, scan, columns)?
            }
        };
        plan.chain_locally(Op::Write(write), Vec::new());
        Ok(plan)
    }
}

impl Grouping {
    fn convert(mut self, plan: &mut Plan, mut scan: Box<Scan>, columns: Vec<Column>) -> Result<Write> {
        // A node's key has its window's bounds last.
        let mut order: Vec<_> = (0..self.keys.len()).collect();
        order.sort_by_key(|at| matches!(self.keys[*at].source, KeySource::Window(_)));
        let moved = |old: usize| order.iter().position(|at| *at == old).unwrap_or(old);
        let (mut scanned, mut bounds) = (Vec::new(), Vec::new());
        for (at, GroupKey { column, source }) in order.iter().map(|old| &self.keys[*old]).enumerate() {
            scanned.push(column.clone());
            scan.calc.values.push(Some(match source {
                KeySource::Value(expr) => expr.clone(),
                KeySource::Window(bound) => {
                    bounds.push((at, *bound));
                    Expr::column(scan.source.columns.len() + *bound as usize)
                }
            }));
        }
        let (key, window) = (scanned.clone(), scan.source.window);
        let keying = Keying { hashed: key.len() - bounds.len(), width: key.len() };

        let used: Vec<_> = self.having.iter().chain(&self.values).flat_map(Expr::columns).collect();
        let mut calls = Vec::new();
        for (at, GroupCall { function, argument, distinct, result }) in (keying.width..).zip(self.calls) {
            let is_retired = !used.contains(&at) && argument.is_some();
            let argument = argument.map(|(expr, kind)| {
                scan.calc.values.push(Some(expr));
                scanned.push(Column::new(format!("argument of {}", result.name), kind.clone()));
                (scanned.len() - 1, kind)
            });
            calls.push(Call { argument, distinct, is_retired, ..Call::new(Measure::Basic(function), result) });
        }

        let ends = bounds.iter().filter_map(|(at, bound)| Clock::of_window_end(*at, *bound, window));
        let closing = ends.min_by_key(|end| end.start_of.is_some()).map(|end| Closing { end, emit: plan.options.emit });
        if closing.is_none() && !bounds.is_empty() {
            return Err(Error::internal("the plan groups by a window that its source lacks"));
        }
        let rows_change = closing.is_none() || !is_written_once(&plan.options);
        let slices = window.filter(|_| scan.source.by_slice).map(|window| Slices { window, bounds });
        let results = key.iter().cloned().chain(calls.iter().map(|call| call.result.clone())).collect();
        plan.chain_locally(Op::Scan(scan), scanned);
        plan.chain(Op::LocalAggregate { calls: calls.clone(), sessions: None }, (Route::Local, keying), key.clone());
        let op = Op::Aggregate { calls, closing, shown: None, slices, upserts: rows_change };
        plan.chain(op, (Route::ByKey, keying), results);

        self.having.iter_mut().chain(&mut self.values).flat_map(Expr::columns_mut).for_each(|at| *at = moved(*at));
        let (written_key, parts): (Vec<_>, Vec<_>) = self
            .output_key
            .iter()
            .map(|(name, at)| (Column::new(name, key[moved(*at)].kind.clone()), moved(*at)))
            .unzip();
        let values = parts.iter().map(|at| Expr::column(*at)).chain(self.values);
        plan.chain_locally(Op::Calc(calc(self.having, values)), [&written_key[..], &columns].concat());
        (plan.text_key, plan.view_time) = (Some(key[..keying.hashed].to_vec()), self.view_time);
        plan.inputs[0].holds_watermark = closing.is_some();
        let spread = (0..keying.hashed).map(|at| parts.iter().position(|part| *part == at)).collect();
        Ok(Write { key: Some(written_key), columns, rows_change, spread })
    }
}

//! Rewrites an aggregate's input so that fewer rows are made and kept. None changes the aggregate's result.

use logmill_types::Result;

use super::Planner;
use super::layout::Layout;
use super::relation::Base;
use crate::expr::Expr;
use crate::plan::{Calc, Call, Clock, Keying, Node, Op, Port, SessionSlices, SharedSet, Slices};
use crate::window::Bound;

/// A shared set has one bit of a number for each call.
const MAX_CALLS_PER_SET: usize = 62;

/// Has the DISTINCT calls of one argument share a set of its values, if no row is ever retracted.
pub(super) fn share_sets(calls: &mut [Call]) {
    for at in 0..calls.len() {
        if !calls[at].distinct || calls[at].retracts || calls[at].reads_bag() {
            continue;
        }
        let last = calls[..at].iter().rev().filter(|it| it.argument == calls[at].argument).find_map(|it| it.set);
        let next = last.map(|set| SharedSet { bit: set.bit + 1, ..set }).filter(|set| set.bit < MAX_CALLS_PER_SET);
        calls[at].set = Some(next.unwrap_or(SharedSet { number: at, bit: 0 }));
    }
}

impl Layout {
    /// Returns each key that is a bound of the base's window, whose bounds are its last columns. It is `None` if the
    /// bounds are also used in another way.
    fn bounds_in_key(&self, keying: Keying, calls: &[Call]) -> Option<Vec<(usize, Bound)>> {
        let first = self.relation.over.len().checked_sub(Bound::ALL.len())?;
        let uses_bounds = |expr: &Expr| expr.columns().any(|at| at >= first);
        let uses = self.exprs().enumerate().filter(|(_, expr)| uses_bounds(expr)).map(|(at, expr)| {
            let is_only_key =
                (keying.hashed..keying.width).contains(&at) && !calls.iter().flat_map(Call::reads).any(|it| it == at);
            Some((at, Bound::ALL[expr.as_column().filter(|_| is_only_key)? - first]))
        });
        let bounds = uses.collect::<Option<Vec<_>>>()?;
        Some(bounds).filter(|bounds| !bounds.is_empty() && !self.relation.filters.iter().any(uses_bounds))
    }
}

impl Planner<'_> {
    /// Makes overlapping windows give each row once, for its slice, if the aggregate only groups by their bounds.
    pub(super) fn slice(&mut self, layout: &mut Layout, keying: Keying, calls: &[Call]) -> Option<Slices> {
        let bounds = layout.bounds_in_key(keying, calls).filter(|_| self.is_optimized)?;
        let (window, by_slice) = match &mut layout.relation.base {
            Base::Table(table) => (table.source.window?, &mut table.source.by_slice),
            Base::Node(node) => match &mut self.nodes[*node].op {
                Op::Windows { window, by_slice, .. } => (*window, by_slice),
                _ => return None,
            },
        };
        *by_slice = window.per_record() > 1 && window.calendar.is_plain();
        by_slice.then_some(Slices { window, bounds })
    }

    /// Replaces a session window by nodes that merge totals, if the aggregate groups by the sessions and keeps no
    /// elements. Returns the node that gives the aggregate its parts.
    pub(super) fn merge_sessions(&mut self, layout: &Layout, keying: Keying, calls: &[Call]) -> Result<Option<usize>> {
        let Base::Node(session) = layout.relation.base else { return Ok(None) };
        let Node { op: Op::Session { sequence, gap }, keying: own, inputs, .. } = self.nodes[session].clone() else {
            return Ok(None);
        };
        let by_session = layout.exprs().take(own.width).map(Expr::as_column).eq((0..own.width).map(Some));
        let is_simple = by_session && layout.relation.filters.is_empty() && !calls.iter().any(Call::keeps_elements);
        let bounds = layout.bounds_in_key(keying, calls).filter(|_| is_simple && self.is_optimized);
        let Some(bounds) = bounds.filter(|bounds| bounds.iter().map(|(at, _)| *at).eq(own.width..keying.width)) else {
            return Ok(None);
        };

        // The rows have their time in place of each bound.
        let (mut calc, mut columns, Port { node: before, route }) = (layout.calc()?, layout.columns(), inputs[0]);
        let time = &self.nodes[before].columns[sequence.time.at];
        for (at, _) in &bounds {
            (calc.values[*at], columns[*at]) = (Some(Expr::column(sequence.time.at)), time.clone());
        }
        let rows = self.compute(before, calc, columns)?;
        let sessions = Some(SessionSlices { time: Clock { at: own.width, ..sequence.time }, gap });
        let key = layout.columns()[..keying.width].to_vec();
        let op = Op::LocalAggregate { calls: calls.to_vec(), sessions };
        let node = self.add(op, vec![Port::local(rows)], own, key[..own.width].to_vec())?;
        let op = Op::SessionMerger { gap, bounds: bounds.into_iter().map(|(_, bound)| bound).collect() };
        self.add(op, vec![Port { node, route }], own, key).map(Some)
    }

    /// Returns a node that computes values from the rows of `node`. A scan that nothing else reads does that itself.
    fn compute(&mut self, node: usize, mut calc: Calc, columns: Vec<logmill_formats::Column>) -> Result<usize> {
        let Op::Scan(mut scan) = self.nodes[node].op.clone() else {
            return self.add(Op::Calc(calc), vec![Port::local(node)], Keying::default(), columns);
        };
        if scan.calc.values.iter().flatten().any(Expr::is_random) {
            return self.add(Op::Calc(calc), vec![Port::local(node)], Keying::default(), columns);
        }
        for value in calc.values.iter_mut().flatten() {
            *value = value.over(&scan.calc.values)?;
        }
        scan.calc.values = calc.values;
        self.add(Op::Scan(scan), Vec::new(), Keying::default(), columns)
    }
}

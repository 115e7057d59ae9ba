//! Prunes the columns that nothing reads. A pruned column is passed on as NULL, so no position changes.

use std::collections::BTreeSet;

use logmill_types::Result;

use super::source::narrow_columns;
use crate::expr::Expr;
use crate::plan::{Calc, Call, Changes, Clock, Node, Op, Scan, Sequence, TermValue, Test};

type Positions = BTreeSet<usize>;

impl Sequence {
    fn reads(&self) -> impl Iterator<Item = usize> {
        self.order.iter().map(|by| by.at)
    }
}

impl Calc {
    /// Drops the values that are not `wanted`. `first` is the position of the first value in the node's rows.
    fn keep_only(&mut self, wanted: &Positions, first: usize) {
        (first..).zip(&mut self.values).filter(|(at, _)| !wanted.contains(at)).for_each(|(_, value)| *value = None);
    }

    fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.filters.iter_mut().chain(self.values.iter_mut().flatten())
    }
}

/// Returns the input columns that a node needs for its `wanted` outputs. A second input's positions start at `left`.
fn reads(node: &mut Node, mut wanted: Positions, left: usize) -> Result<Positions> {
    let (key, all, total) = (node.keying.width, 0..left, node.columns.len());
    let at = |clock: &Clock| clock.at;
    match &mut node.op {
        Op::Scan(scan) => {
            let Scan { source, calc, .. } = &mut **scan;
            calc.keep_only(&wanted, total - calc.values.len());
            narrow_columns(source, calc.exprs().flat_map(Expr::columns_mut).collect())?;
        }
        Op::Calc(calc) => {
            calc.keep_only(&wanted, 0);
            return Ok(calc.exprs().flat_map(|expr| expr.columns().collect::<Vec<_>>()).collect());
        }
        Op::Union => {
            return Ok((0..node.inputs.len())
                .flat_map(|input| wanted.iter().map(move |at| input * left + at))
                .collect());
        }
        Op::Aggregate { .. } | Op::SessionMerger { .. } | Op::Materialize | Op::Copies | Op::Repeat | Op::Write(_) => {
            return Ok(all.collect());
        }
        Op::LocalAggregate { calls, sessions } => {
            wanted = calls.iter().flat_map(Call::reads).chain(sessions.map(|sessions| sessions.time.at)).collect()
        }
        op @ (Op::Latest { .. } | Op::ChangeEvents) => {
            let between =
                Changes::VERSION_CELLS + if matches!(op, Op::ChangeEvents) { Changes::EVENT_CELLS } else { 0 };
            wanted = wanted.iter().map(|at| if *at < key { *at } else { at + between }).collect()
        }
        Op::Join(join) => {
            wanted.extend(join.condition.iter().flat_map(Expr::columns).chain(left..left + key));
            wanted.extend(join.equal.iter().flat_map(|[own, other]| [*own, left + other]));
            for (side, first) in join.sides.iter().zip([0, left]) {
                wanted.extend(side.expiry.iter().map(|expiry| first + expiry.at));
            }
            return Ok(wanted.into_iter().chain(0..key).collect());
        }
        Op::Temporal(temporal) => {
            wanted.extend(temporal.condition.iter().flat_map(Expr::columns).chain(temporal.as_of.iter().map(at)));
            let in_changes = |at: usize| if at < left { at } else { at + key + Changes::VERSION_CELLS };
            return Ok(wanted.into_iter().map(in_changes).chain(0..key).collect());
        }
        Op::Lookup(lookup) => {
            wanted.extend(lookup.condition.iter().flat_map(Expr::columns));
            return Ok(wanted.into_iter().chain(0..key).chain(left..left + key).collect());
        }
        Op::AsOfJoin(join) => {
            wanted.extend(join.ties.iter().map(|by| left + by.at));
            return Ok(wanted.into_iter().chain(0..=key).chain(left..=left + key).collect());
        }
        Op::OverWindow(over) => {
            wanted.extend(over.order.iter().map(|by| by.at).chain(over.calls.iter().flat_map(Call::reads)));
            wanted.extend(over.picks().flat_map(|(_, pick)| pick.otherwise.into_iter().chain([pick.at])));
        }
        Op::ClockFilter(_) | Op::Values(_) => {}
        Op::Windows { time, .. } => _ = wanted.insert(time.at),
        Op::Unnest { arrays, .. } => wanted.extend(0..*arrays),
        Op::Rank(rank) => wanted.extend(rank.order.iter().map(|by| by.at)),
        Op::Session { sequence, .. } => wanted.extend(sequence.reads()),
        Op::Over(over) => {
            let lags = over.lags.iter().flat_map(|(at, otherwise)| otherwise.iter().chain([at]).copied());
            wanted.extend(over.sequence.reads().chain(over.calls.iter().flat_map(Call::reads)).chain(lags));
        }
        Op::Pattern(pattern) => {
            let tests = pattern.variables.iter().map(|(_, test)| test);
            let tests = tests.filter_map(|test| if let Test::Column(at) = test { Some(*at) } else { None });
            wanted = pattern.sequence.reads().chain(tests).collect();
            for term in &pattern.terms {
                match &term.value {
                    TermValue::First { at, .. } | TermValue::Last { at, .. } => _ = wanted.insert(*at),
                    TermValue::Aggregate(call) => wanted.extend(call.reads()),
                    TermValue::Classifier => {}
                }
            }
        }
    }
    Ok(wanted.into_iter().filter(|at| all.contains(at)).chain(0..key).collect())
}

pub(super) fn prune(nodes: &mut [Node]) -> Result<()> {
    let mut wanted = vec![Positions::new(); nodes.len()];
    for id in (0..nodes.len()).rev() {
        let inputs: Vec<_> = nodes[id].inputs.iter().map(|port| (port.node, nodes[port.node].columns.len())).collect();
        let (read, mut first) =
            (reads(&mut nodes[id], std::mem::take(&mut wanted[id]), inputs.first().map_or(0, |(_, width)| *width))?, 0);
        for (input, width) in inputs {
            wanted[input].extend(read.range(first..first + width).map(|at| at - first));
            first += width;
        }
    }
    Ok(())
}

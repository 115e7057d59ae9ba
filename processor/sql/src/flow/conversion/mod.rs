//! Converts the state that format 5 stored, once, before its task does anything else.
//!
//! Each step deletes the old entries that it has converted, so the work goes on after a crash, a rescale or a restore.
//! A converted plan keeps its keys' owners, so no entry leaves its task.

mod aggregate;
mod latest;
mod windows;

use std::collections::VecDeque;

use bytes::Bytes;
use logmill_runtime::{State, StepBuilder};
use logmill_types::Result;

use super::moving::hash_at;
use super::rows::Rows;
use super::space::Space;
use crate::plan::{ONE_STAGE_OPERATOR, Op, Plan};

const ENTRIES_PER_SCAN: usize = 64;

/// Old keys from `from` until `to`, and the node that they belong to.
struct Range {
    node: usize,
    from: Vec<u8>,
    to: Vec<u8>,
    convert: Convert,
}

type Convert = fn(&Plan, usize, &[(Bytes, Bytes)], &mut State) -> Result<()>;

pub(super) struct Conversion(VecDeque<Range>);

fn discard(_: &Plan, _: usize, _: &[(Bytes, Bytes)], _: &mut State) -> Result<()> {
    Ok(())
}

/// The one stateful node of a plan that had one stage.
fn one_stage_node(plan: &Plan) -> Option<usize> {
    plan.text_key.as_ref().and(plan.nodes.iter().position(|node| node.op.has_state()))
}

fn is_aggregate(plan: &Plan, node: usize) -> bool {
    matches!(plan.nodes[node].op, Op::Aggregate { .. })
}

/// If the key is of a plan that had one stage, returns the hash that places it, unless every task needs it.
pub(super) fn place(plan: &Plan, key: &[u8]) -> Option<Option<u32>> {
    let node = one_stage_node(plan)?;
    match hash_at(key, 0)?.checked_sub(ONE_STAGE_OPERATOR)? {
        0 if is_aggregate(plan, node) => Some(hash_at(key, aggregate::HASH_AT)),
        0 => Some(hash_at(key, latest::HASH_AT)),
        1 => Some(hash_at(key, latest::DELETION_HASH_AT)),
        _ => None,
    }
}

/// Converts a message that a task of a plan with one stage has sent. Returns its rows, with the node that wrote them.
pub(super) fn message(plan: &Plan, message: &[u8]) -> Result<Option<(usize, Rows)>> {
    let Some(node) = one_stage_node(plan) else { return Ok(None) };
    let rows = if is_aggregate(plan, node) { aggregate::message } else { latest::message }(plan, node, message)?;
    Ok(Some((plan.nodes[node].inputs[0].node, rows)))
}

impl Conversion {
    /// Returns `None` if the state has no old entry.
    pub fn find(plan: &Plan, state: &State) -> Result<Option<Self>> {
        let mut ranges = Vec::new();
        if let Some(node) = one_stage_node(plan) {
            let convert = if is_aggregate(plan, node) { aggregate::entries } else { latest::entries };
            let id = |after: u32| (ONE_STAGE_OPERATOR + after).to_be_bytes().to_vec();
            ranges.push(Range { node, from: id(0), to: id(1), convert });
            ranges.push(Range { node, from: id(1), to: id(2), convert: discard });
        }
        for (node, name) in (0..plan.nodes.len()).map(|node| (node, plan.name(node))) {
            if let Op::Aggregate { closing: Some(_), .. } = plan.nodes[node].op {
                for (space, convert) in [(Space::Groups, windows::entries as Convert), (Space::EventTimers, discard)] {
                    ranges.push(Range { node, from: space.prefix(name).into(), to: space.end(name).into(), convert });
                }
            }
        }
        let mut found = VecDeque::new();
        for range in ranges {
            found.extend(state.scan(&range.from, &range.to, 1)?.pop().map(|_| range));
        }
        Ok((!found.is_empty()).then_some(Self(found)))
    }

    /// Converts entries while the step has room, and returns whether all are done.
    pub fn advance(&mut self, plan: &Plan, step: &mut StepBuilder) -> Result<bool> {
        while let Some(range) = self.0.front_mut().filter(|_| !step.is_full(0)) {
            let entries = step.state.scan(&range.from, &range.to, ENTRIES_PER_SCAN)?;
            let Some((last, _)) = entries.last() else {
                self.0.pop_front();
                continue;
            };
            range.from = [last, &[0][..]].concat();
            (range.convert)(plan, range.node, &entries, &mut step.state)?;
            entries.into_iter().for_each(|(key, value)| step.state.delete(key, value.len()));
        }
        Ok(self.0.is_empty())
    }
}

//! Chooses the order of a join's tables, and applies each condition as early as it can be.

use std::collections::BTreeSet;

use logmill_types::Result;

use crate::error::syntax;
use crate::plan::{Comparison, Expr, JoinStep, Operator, Scan, Slot};

type Slots = BTreeSet<Slot>;

/// Tables that can be joined in any order in which each comes after the slots that it reads.
#[derive(Default)]
pub struct Join {
    members: Vec<Member>,
    conditions: Vec<Condition>,
}

struct Member {
    fills: Slots,
    reads: Slots,
    rows: MemberRows,
}

enum MemberRows {
    Scan(Scan),
    /// The nullable side of an outer join, whose conditions include the join's ON.
    Optional(Join),
}

struct Condition {
    expr: Expr,
    reads: Slots,
    /// What each side reads, if it is an equality.
    sides: Option<[Slots; 2]>,
}

/// How attractive a member is as the next step, from the least to the most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Unrestricted,
    Filtered,
    FilteredByEquality,
    Optional,
    Keyed,
}

fn slots_of(expr: &Expr) -> Slots {
    expr.columns().into_iter().map(|column| column.slot).collect()
}

fn is_only(slots: &Slots, slot: Slot) -> bool {
    slots.len() == 1 && slots.contains(&slot)
}

impl Join {
    pub fn of(scan: Scan) -> Self {
        let reads = scan.outer_columns.iter().map(|column| column.slot).collect();
        let member = Member { fills: Slots::from([scan.slot]), reads, rows: MemberRows::Scan(scan) };
        Self { members: vec![member], conditions: Vec::new() }
    }

    pub fn add_inner(&mut self, other: Self) {
        self.members.extend(other.members);
        self.conditions.extend(other.conditions);
    }

    pub fn add_optional(&mut self, other: Self) {
        let fills = other.fills();
        let reads = other.members.iter().map(|member| &member.reads);
        let reads = reads.chain(other.conditions.iter().map(|condition| &condition.reads)).flatten();
        let reads = reads.filter(|slot| !fills.contains(slot)).copied().collect();
        self.members.push(Member { fills, reads, rows: MemberRows::Optional(other) });
    }

    pub fn require(&mut self, expr: Expr) {
        let sides = match expr {
            Expr::Call(Operator::And, operands) => {
                return operands.into_iter().for_each(|operand| self.require(operand));
            }
            Expr::Call(Operator::Compare(Comparison::Equal), ref sides) => {
                Some([slots_of(&sides[0]), slots_of(&sides[1])])
            }
            _ => None,
        };
        self.conditions.push(Condition { reads: slots_of(&expr), sides, expr });
    }

    fn fills(&self) -> Slots {
        self.members.iter().flat_map(|member| &member.fills).copied().collect()
    }

    fn rank(&self, member: &Member, unfilled: &Slots) -> Rank {
        let MemberRows::Scan(scan) = &member.rows else { return Rank::Optional };
        let ranks = self.conditions.iter().map(|condition| match condition.key_side(scan.slot, unfilled) {
            Some(_) => Rank::Keyed,
            None if !is_only(&condition.reads, scan.slot) => Rank::Unrestricted,
            None if condition.sides.is_some() => Rank::FilteredByEquality,
            None => Rank::Filtered,
        });
        ranks.max().unwrap_or(Rank::Unrestricted)
    }

    /// Moves the conditions that a scan can apply into it.
    fn restrict(&mut self, scan: &mut Scan, unfilled: &Slots) {
        for condition in std::mem::take(&mut self.conditions) {
            match (condition.key_side(scan.slot, unfilled), condition) {
                (Some(side), Condition { expr: Expr::Call(_, mut sides), .. }) => {
                    scan.keys.push(sides.swap_remove(side));
                    scan.probes.extend(sides);
                }
                (_, condition) if is_only(&condition.reads, scan.slot) => scan.filters.push(condition.expr),
                (_, condition) => self.conditions.push(condition),
            }
        }
    }
}

impl Condition {
    /// Returns the side of an equality that reads only `slot`, if the other side reads slots that are already filled.
    fn key_side(&self, slot: Slot, unfilled: &Slots) -> Option<usize> {
        let sides = self.sides.as_ref()?;
        (0..2).find(|side| {
            let other = &sides[1 - side];
            is_only(&sides[*side], slot) && !other.is_empty() && other.is_disjoint(unfilled)
        })
    }
}

pub fn plan(mut join: Join) -> Result<Vec<JoinStep>> {
    let (mut steps, mut unfilled) = (Vec::new(), join.fills());
    loop {
        let ready = join.conditions.extract_if(.., |condition| condition.reads.is_disjoint(&unfilled));
        let ready: Vec<_> = ready.map(|condition| condition.expr).collect();
        if !ready.is_empty() {
            steps.push(JoinStep::Filter(ready));
        }
        if join.members.is_empty() {
            return Ok(steps);
        }
        // Among equals, the last of the reversed list is the first that the query names.
        let candidates =
            join.members.iter().enumerate().rev().filter(|(_, member)| member.reads.is_disjoint(&unfilled));
        let best = candidates.max_by_key(|(_, member)| join.rank(member, &unfilled));
        let (position, _) = best.ok_or_else(|| syntax("a RIGHT JOIN cannot refer to its left side with LATERAL"))?;
        let member = join.members.remove(position);
        steps.push(match member.rows {
            MemberRows::Scan(mut scan) => {
                join.restrict(&mut scan, &unfilled);
                JoinStep::Scan(scan)
            }
            MemberRows::Optional(inner) => {
                JoinStep::Optional { steps: plan(inner)?, slots: member.fills.iter().copied().collect() }
            }
        });
        unfilled.retain(|slot| !member.fills.contains(slot));
    }
}

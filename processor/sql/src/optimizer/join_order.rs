//! Chooses the order of a job's joins.
//!
//! A join stores both its inputs, so small intermediate results mean little state and little work for each change.
//! The inputs of neighbouring joins are collected with all their conditions, and then put together again greedily:
//! first by equalities, and among those the smallest result first. A cross join comes only when nothing else is left.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Join, JoinType, LogicalPlan, Operator};

use super::estimates::{Estimate, Sizes, column_in};
use super::implications::{cannot_fail, implied_within, required_equalities};
use super::nodes::{self, conditions_of, exprs, is_broadcast, scanned_tables};
use crate::batch::TopicTable;

/// The most branches of an OR that become joins of their own.
const MAX_BRANCHES: usize = 4;

#[recursive::recursive]
pub(super) fn reorder(plan: LogicalPlan, sizes: &Sizes) -> Result<LogicalPlan> {
    if !starts_joins(&plan) {
        return Ok(plan.map_children(|input| reorder(input, sizes).map(Transformed::yes))?.data);
    }
    let mut graph = Graph { sizes, parts: Vec::new(), pending: Vec::new(), conditions: Vec::new(), known: Vec::new() };
    // Interval and window joins are recognised by their inputs, so streams stay in an order that has no cross join.
    let is_timed = |table: &TopicTable| table.table.def.event_time.is_some() && table.table.changing_key().is_none();
    if scanned_tables(&plan).iter().any(is_timed) && !has_cross_join(&plan) {
        return as_written(plan, sizes);
    }
    graph.collect(&plan)?;
    graph.add_implied();
    nodes::select(graph.build()?, &plan.schema().columns())
}

fn is_temporal(side: &LogicalPlan) -> bool {
    match side {
        LogicalPlan::TableScan(scan) => TopicTable::of(scan).is_some_and(|table| table.as_of.is_some()),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) | LogicalPlan::Projection(_) => {
            is_temporal(side.inputs()[0])
        }
        _ => false,
    }
}

/// Whether the plan is a join that can move, with any filters on its rows.
fn starts_joins(plan: &LogicalPlan) -> bool {
    use JoinType::*;
    match plan {
        LogicalPlan::Filter(filter) => !filter.predicate.is_volatile() && starts_joins(&filter.input),
        LogicalPlan::Join(join) => {
            matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti | LeftMark)
                && !(join.null_aware
                    || is_temporal(&join.right)
                    || is_broadcast(&join.left)
                    || is_broadcast(&join.right))
                && !join.filter.as_ref().is_some_and(Expr::is_volatile)
        }
        _ => false,
    }
}

/// Whether one of the joins at the top of the plan has no key, other than an interval join.
fn has_cross_join(plan: &LogicalPlan) -> bool {
    let is_range = |part: &Expr| !matches!(part, Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }));
    let is_cross = |join: &Join| join.on.is_empty() && !conditions_of(join).iter().any(is_range);
    starts_joins(plan)
        && (matches!(plan, LogicalPlan::Join(join) if join.join_type == JoinType::Inner && is_cross(join))
            || plan.inputs().into_iter().any(has_cross_join))
}

#[recursive::recursive]
fn as_written(plan: LogicalPlan, sizes: &Sizes) -> Result<LogicalPlan> {
    let next = |input| if starts_joins(&input) { as_written(input, sizes) } else { reorder(input, sizes) };
    let mut plan = plan.map_children(|input| next(input).map(Transformed::yes))?.data;
    if let LogicalPlan::Join(join) = &mut plan
        && let Some(condition) = join.filter.take()
    {
        let both = join.left.schema().join(join.right.schema())?;
        let shared = split_conjunction(&condition).into_iter().flat_map(|part| shared_equalities(part, &both));
        join.filter = Some(shared.fold(condition.clone(), Expr::and));
    }
    Ok(plan)
}

/// The equalities of columns that every branch of an OR has.
fn shared_equalities(condition: &Expr, schema: &DFSchema) -> Vec<Expr> {
    let is_or = matches!(condition, Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }));
    let is_column = |side: &Expr| column_in(side).is_some() && cannot_fail(side, schema);
    let shared = required_equalities(condition).into_iter().filter(|(a, b)| is_or && is_column(a) && is_column(b));
    shared.map(|(a, b)| a.clone().eq(b.clone())).collect()
}

/// Whether the plan has exactly one row, as an aggregate without GROUP BY has.
fn is_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) => is_one_row(plan.inputs()[0]),
        _ => false,
    }
}

/// An input, or several that have been joined.
struct Part {
    plan: LogicalPlan,
    columns: Vec<Column>,
    estimate: Estimate,
}

impl Part {
    fn new(plan: LogicalPlan, estimate: Estimate) -> Self {
        Self { columns: plan.schema().columns(), plan, estimate }
    }

    fn has_all(&self, expr: &Expr) -> bool {
        expr.column_refs().into_iter().all(|column| self.columns.contains(column))
    }

    fn has_any(&self, expr: &Expr) -> bool {
        expr.column_refs().into_iter().any(|column| self.columns.contains(column))
    }

    /// Whether the condition uses no other columns than those of this part and `other`.
    fn covers_with(&self, other: &Self, expr: &Expr) -> bool {
        expr.column_refs().into_iter().all(|column| self.columns.contains(column) || other.columns.contains(column))
    }

    fn is_equated_with(&self, other: &Self, condition: &Expr) -> bool {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) = condition
        else {
            return false;
        };
        let spans = |own: &Expr, theirs: &Expr| self.has_all(own) && other.has_all(theirs);
        left.any_column_refs() && right.any_column_refs() && (spans(left, right) || spans(right, left))
    }

    /// Returns the branches of an OR if each has an equality of its own between the two parts.
    fn branches_with<'a>(&self, other: &Self, condition: &'a Expr) -> Option<Vec<&'a Expr>> {
        let branches = split_binary(condition, Operator::Or);
        let has_key = |branch: &&Expr| {
            split_conjunction(branch).into_iter().any(|part| {
                let both = self.plan.schema().join(other.plan.schema());
                self.is_equated_with(other, part) && both.is_ok_and(|both| cannot_fail(part, &both))
            })
        };
        ((2..=MAX_BRANCHES).contains(&branches.len()) && branches.iter().all(has_key)).then_some(branches)
    }
}

/// The right side of a left, semi, anti or mark join. It can be joined to any part that has the columns it needs.
struct Pending {
    kind: JoinType,
    right: Part,
    conditions: Vec<Expr>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Link {
    Equality,
    OtherCondition,
    None,
}

#[derive(Clone, Copy)]
enum Choice {
    Parts(usize, usize),
    Pending { part: usize, pending: usize },
}

struct Graph<'a> {
    sizes: &'a Sizes,
    /// In the order in which they are written.
    parts: Vec<Part>,
    pending: Vec<Pending>,
    /// The conditions of inner joins and filters that have no place yet.
    conditions: Vec<Expr>,
    /// As for [`Estimate::joined`].
    known: Vec<(Column, f64)>,
}

impl Graph<'_> {
    fn part(&self, plan: &LogicalPlan) -> Result<Part> {
        Ok(Part::new(reorder(plan.clone(), self.sizes)?, Estimate::of(plan, self.sizes)))
    }

    #[recursive::recursive]
    fn collect(&mut self, plan: &LogicalPlan) -> Result<()> {
        match plan {
            LogicalPlan::Filter(filter) if starts_joins(plan) => {
                self.collect(&filter.input)?;
                self.conditions.extend(split_conjunction(&filter.predicate).into_iter().cloned());
            }
            LogicalPlan::Join(join) if starts_joins(plan) => {
                let (kind, mut conditions) = (join.join_type, conditions_of(join));
                let both = join.left.schema().join(join.right.schema())?;
                conditions.extend(conditions.iter().flat_map(|it| shared_equalities(it, &both)).collect::<Vec<_>>());
                self.collect(&join.left)?;
                if kind == JoinType::Inner || kind == JoinType::Left && conditions.is_empty() && is_one_row(&join.right)
                {
                    self.collect(&join.right)?;
                    self.conditions.extend(conditions);
                } else {
                    self.pending.push(Pending { kind, right: self.part(&join.right)?, conditions });
                }
            }
            _ => self.parts.push(self.part(plan)?),
        }
        Ok(())
    }

    /// Adds what each OR over several parts says about one of them, and notes which columns refer to a key.
    fn add_implied(&mut self) {
        for condition in self.conditions.clone() {
            let is_or = matches!(condition, Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }));
            let parts = self.parts.iter().filter(|part| is_or && !part.has_all(&condition));
            self.conditions.extend(parts.filter_map(|part| implied_within(&condition, part.plan.schema())));
        }
        let pairs = self.conditions.iter().flat_map(required_equalities);
        for (a, b) in pairs.filter_map(|(a, b)| column_in(a).zip(column_in(b))) {
            for key in self.parts.iter().flat_map(|part| &part.estimate.keys) {
                if key.columns.len() == 1 && [a, b].contains(&&key.columns[0]) {
                    self.known.extend([a, b].map(|column| (column.clone(), key.values)));
                }
            }
        }
    }

    /// Filters a part by the conditions that need nothing else.
    fn filtered(&mut self, part: Part) -> Result<Part> {
        let own: Vec<_> = self.conditions.extract_if(.., |condition| part.has_all(condition)).collect();
        Ok(Part { estimate: part.estimate.filtered(&own), plan: nodes::filter(part.plan, own)?, ..part })
    }

    fn between(&self, left: &Part, right: &Part) -> Vec<Expr> {
        self.conditions.iter().filter(|condition| left.covers_with(right, condition)).cloned().collect()
    }

    fn judge(&self, choice: Choice) -> Option<(Link, Estimate)> {
        let (left, kind, right, conditions) = match choice {
            Choice::Parts(left, right) => {
                let (left, right) = (&self.parts[left], &self.parts[right]);
                (left, JoinType::Inner, right, self.between(left, right))
            }
            Choice::Pending { part, pending } => {
                let (left, Pending { kind, right, conditions }) = (&self.parts[part], &self.pending[pending]);
                conditions.iter().all(|condition| left.covers_with(right, condition)).then_some(())?;
                (left, *kind, right, conditions.clone())
            }
        };
        let has_key = |it: &Expr| {
            left.is_equated_with(right, it) || kind == JoinType::Inner && left.branches_with(right, it).is_some()
        };
        let link = match () {
            _ if conditions.iter().any(has_key) => Link::Equality,
            _ if conditions.iter().any(|condition| left.has_any(condition)) => Link::OtherCondition,
            _ => Link::None,
        };
        Some((link, left.estimate.joined(kind, &right.estimate, &conditions, &self.known)))
    }

    /// Returns the best next join. Of equally good ones, it is the one that is written first.
    fn choose(&self) -> Option<(Choice, Estimate)> {
        let pairs = (1..self.parts.len()).flat_map(|right| (0..right).map(move |left| Choice::Parts(left, right)));
        let hosts = |pending| (0..self.parts.len()).map(move |part| Choice::Pending { part, pending });
        let choices = pairs.chain((0..self.pending.len()).flat_map(hosts));
        let judged = choices.filter_map(|choice| Some((choice, self.judge(choice)?)));
        let best = judged.reduce(|best, next| {
            let ((best_link, smallest), (link, estimate)) = (&best.1, &next.1);
            if (link, estimate.rows * 1.01) < (best_link, smallest.rows) { next } else { best }
        });
        best.map(|(choice, (_, estimate))| (choice, estimate))
    }

    fn inner_join(&mut self, left: &Part, right: &Part) -> Result<LogicalPlan> {
        let conditions: Vec<_> = self.conditions.extract_if(.., |it| left.covers_with(right, it)).collect();
        let join =
            |conditions: Vec<Expr>| nodes::join(left.plan.clone(), JoinType::Inner, right.plan.clone(), conditions);
        let branches = conditions.iter().find_map(|condition| left.branches_with(right, condition));
        let Some(branches) = branches.filter(|_| !conditions.iter().any(|it| left.is_equated_with(right, it))) else {
            return join(conditions);
        };
        // Each branch is a join on its own keys. A pair belongs to the first branch that holds for it.
        let (columns, mut joins) = ([&left.columns[..], &right.columns].concat(), Vec::new());
        for (at, branch) in branches.iter().enumerate() {
            let earlier = branches[..at].iter().map(|earlier| Expr::clone(earlier).is_not_true());
            let own = conditions.iter().cloned().chain(earlier).chain([Expr::clone(branch)]);
            joins.push((join(own.collect())?, exprs(&columns).collect()));
        }
        nodes::union(joins, &columns)
    }

    fn build(mut self) -> Result<LogicalPlan> {
        self.parts =
            std::mem::take(&mut self.parts).into_iter().map(|part| self.filtered(part)).collect::<Result<_>>()?;
        while let Some((choice, estimate)) = self.choose() {
            let (at, plan) = match choice {
                Choice::Parts(at, right) => {
                    let (right, left) = (self.parts.remove(right), self.parts.remove(at));
                    (at, self.inner_join(&left, &right)?)
                }
                Choice::Pending { part, pending } => {
                    let Pending { kind, right, conditions } = self.pending.remove(pending);
                    (part, nodes::join(self.parts.remove(part).plan, kind, right.plan, conditions)?)
                }
            };
            let joined = self.filtered(Part::new(plan, estimate))?;
            self.parts.insert(at, joined);
        }
        match self.parts.pop() {
            Some(whole) if self.pending.is_empty() && self.conditions.is_empty() => Ok(whole.plan),
            _ => datafusion::common::internal_err!("a join's condition has found no place"),
        }
    }
}

//! Plans regular, interval and window joins.

use datafusion::common::{DFSchema, JoinType, NullEquality};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self as df, Expr as Df, lit};
use logmill_formats::{Column, ColumnType};
use logmill_types::time::Millis;
use logmill_types::{Error, Result};

use super::layout::Layout;
use super::relation::{Base, Facts, Meaning, Relation, Role, Value};
use super::require_deterministic;
use super::{Planner, interval};
use crate::error::SqlResult;
use crate::expr::Expr;
use crate::expr::convert::unsupported;
use crate::optimizer::{has_few_rows, is_broadcast, scanned_tables};
use crate::plan::explain::list;
use crate::plan::{Alone, Clock, Join, Keying, Node, Op, Port, Route, Side};

/// A row that stays in its task is compared with the broadcast row of each window that it can match.
const MAX_BROADCAST_WINDOWS: Millis = 8;

/// Returns when each side emits a row without a partner, and which sides' columns the join outputs.
fn manner(join_type: JoinType) -> ([Alone; 2], [bool; 2]) {
    use Alone::*;
    match join_type {
        JoinType::Inner => ([Never, Never], [true, true]),
        JoinType::Left => ([IfUnmatched, Never], [true, true]),
        JoinType::Right => ([Never, IfUnmatched], [true, true]),
        JoinType::Full => ([IfUnmatched, IfUnmatched], [true, true]),
        JoinType::LeftSemi => ([IfMatched, Never], [true, false]),
        JoinType::RightSemi => ([Never, IfMatched], [false, true]),
        JoinType::LeftAnti => ([IfUnmatched, Never], [true, false]),
        JoinType::RightAnti => ([Never, IfUnmatched], [false, true]),
        JoinType::LeftMark => ([Marked, Never], [true, false]),
        JoinType::RightMark => ([Never, Marked], [false, true]),
    }
}

/// Returns the join's conditions other than the equalities in `on`.
pub(super) fn conditions(join: &df::Join) -> Vec<Df> {
    join.filter.iter().flat_map(split_conjunction).filter(|part| **part != lit(true)).cloned().collect()
}

impl Relation {
    /// Appends the columns of `other`, whose expressions must already be over the whole joined row.
    pub(super) fn extend(&mut self, other: &Self) {
        self.over.extend_from_slice(&other.over[self.over.len()..]);
        self.columns.extend_from_slice(&other.columns);
        self.names_and_types.extend_from_slice(&other.names_and_types);
    }

    pub(super) fn tests(&self, conditions: &[Df], schema: &DFSchema) -> Result<Vec<Expr>> {
        let tests =
            conditions.iter().map(|condition| self.scope(schema).convert(condition)).collect::<Result<Vec<_>>>()?;
        tests.iter().try_for_each(require_deterministic).map(|()| tests)
    }
}

/// Returns the key of a join's rows. A side whose own key is part of the join key adds nothing to the other side's key.
fn joined_key(
    facts: [&Facts; 2],
    firsts: [usize; 2],
    width: usize,
    (alone, shown): ([Alone; 2], [bool; 2]),
) -> Option<Vec<(String, usize)>> {
    let is_determined = |side: usize| {
        let is_joined_on = |(_, at): &(String, usize)| (firsts[side]..firsts[side] + width).contains(at);
        !shown[side]
            || alone[side] == Alone::Never && facts[side].key.as_ref().is_some_and(|key| key.iter().all(is_joined_on))
    };
    match (0..2).rev().find(|side| is_determined(*side) && shown[1 - side]) {
        Some(side) => facts[1 - side].key.clone(),
        // In a full join, a row of NULLs from either side could not be told from a NULL-padded one.
        None if alone == [Alone::IfUnmatched; 2] => None,
        None => Some([facts[0].key.clone()?, facts[1].key.clone()?].concat()),
    }
}

impl Planner<'_> {
    /// Whether the rows are those of an aggregate with one row for each window, and few windows end within `span`.
    fn has_few_rows(&self, relation: &Relation, span: Millis) -> bool {
        let Base::Node(node) = relation.base else { return false };
        let (Node { op, keying, .. }, roles) = (&self.nodes[node], &relation.facts.roles);
        let is_rare = |at: usize| {
            let window = roles.iter().find(|(own, _)| *own == at).map(|(_, role)| role.meaning);
            let Some(Meaning::Bound(_, Some(window))) = window else { return false };
            window.calendar.in_months || span / window.slide <= MAX_BROADCAST_WINDOWS
        };
        matches!(op, Op::Aggregate { closing: Some(_), .. }) && (0..keying.width).all(is_rare)
    }

    fn warn_of_cross_join(&mut self, join: &df::Join) {
        if has_few_rows(&join.left) || has_few_rows(&join.right) {
            return;
        }
        let [left, right] = [&join.left, &join.right].map(|side| {
            let names = scanned_tables(side).into_iter().map(|table| format!("`{}`", table.table.entry.name));
            list(names.collect::<std::collections::BTreeSet<_>>())
        });
        self.warn(format!(
            "the join of {left} with {right} is a cross join, since no equality connects them. \
             One task compares every row of one side with every row of the other"
        ));
    }

    pub(super) fn join(&mut self, join: &df::Join) -> Result<Relation> {
        let (left, right) = (self.relation(&join.left, false)?, self.relation(&join.right, false)?);
        if matches!(&right.base, Base::Table(table) if table.as_of.is_some()) {
            return self.temporal_join(join, left, right);
        }
        let (schemas, (alone, shown)) = ([&**join.left.schema(), &**join.right.schema()], manner(join.join_type));
        let (schema, mut conditions) = (schemas[0].join(schemas[1]).sql()?, conditions(join));
        if join.null_aware && alone.contains(&Alone::Marked) {
            return Err(unsupported(
                "IN with a subquery, other than as one of the conditions that WHERE joins with AND",
            )
            .with_help("use EXISTS"));
        }
        // For NOT IN, a NULL on either side excludes a row, just as a match does.
        let (unsure, on) =
            join.on.split_at(if join.null_aware { join.null_aware_value_keys.max(1).min(join.on.len()) } else { 0 });
        conditions.extend(unsure.iter().map(|(left, right)| left.clone().eq(right.clone()).is_not_false()));

        let mut layouts = [Layout::new(self, left)?, Layout::new(self, right)?];
        let mut keys: Vec<[Value; 2]> = Vec::new();
        for (left, right) in on {
            keys.push([layouts[0].relation.value(left, schemas[0])?, layouts[1].relation.value(right, schemas[1])?]);
        }
        let windows = |key: &[Value; 2]| {
            let roles = [layouts[0].relation.role(&key[0])?, layouts[1].relation.role(&key[1])?];
            let ends = [roles[0].window_end(0)?, roles[1].window_end(0)?];
            (ends[0].start_of == ends[1].start_of && ends[0].plus == ends[1].plus).then_some((roles, ends[0]))
        };
        keys.sort_by_key(|key| windows(key).map(|(_, end)| end.start_of.is_none()));
        let hashed = keys.iter().filter(|key| windows(key).is_none()).count();
        let window = keys.last().and_then(windows);
        let reaches =
            interval::reaches(&conditions, [0, 1].map(|side| (&layouts[side].relation, schemas[side])), &schema);

        let mut broadcast = [is_broadcast(&join.left), is_broadcast(&join.right)];
        let is_regular = window.is_none() && reaches.is_none();
        let time_lost_by =
            layouts.iter().find_map(|it| it.relation.facts.time_lost_after("a regular join")).filter(|_| is_regular);
        if let Some(side) = layouts.iter().find(|it| it.relation.facts.time_lost_by.is_some())
            && is_regular
            && interval::bounds_times(&conditions, &schema)
        {
            self.warn_of_lost_time("the join on a range of time keeps every row", &side.relation.facts);
        }
        if keys.is_empty() && is_regular && broadcast == [false; 2] {
            self.warn_of_cross_join(join);
        }
        let span =
            reaches.as_ref().map(|[left, right]| left.after.saturating_add(right.after)).filter(|_| window.is_none());
        let may_broadcast = |side: &usize| {
            let is_timed = window.is_some() || span.is_some();
            let can_stay = alone[*side] == Alone::Never && !layouts[1 - side].relation.facts.changes;
            is_timed && can_stay && self.has_few_rows(&layouts[*side].relation, span.unwrap_or(0))
        };
        // The other side's rows then stay where they are, in order of time, and need no group and timer for each key.
        let mut equal = Vec::new();
        if let Some(side) = (0..2).rev().find(may_broadcast).filter(|_| self.may_broadcast && broadcast == [false; 2]) {
            (broadcast[side], self.has_broadcast, equal) = (true, true, keys.drain(..hashed).collect());
        }
        let keying = Keying { hashed: hashed - equal.len(), width: keys.len() };
        let mut equal_at = vec![[0; 2]; equal.len()];
        if (0..2).any(|side| broadcast[side] && (broadcast[1 - side] || alone[side] != Alone::Never)) {
            return Err(Error::invalid(
                "only one side of a join can be broadcast, and not one whose rows are kept without a match",
            ));
        }
        let (mut sides, mut ports, mut relations) = (Vec::new(), Vec::new(), Vec::new());
        for (side, layout) in layouts.iter_mut().enumerate() {
            keys.iter().for_each(|key| _ = layout.push(key[side].clone()));
            let mut plan = Side { alone: alone[side], expiry: None, reach: None };
            let mut time = None;
            if let Some((roles, end)) = &window {
                self.wait_for(&roles[side]);
                plan.expiry = Some(Clock { at: keying.width - 1, ..*end });
            } else if let Some(reach) = reaches.as_ref().map(|reaches| &reaches[side]) {
                self.wait_in_order(&reach.role);
                let clock = reach.time.clock(layout.push(reach.time.clone()));
                (plan.reach, plan.expiry) =
                    (Some((clock, reach.after)), Some(Clock { plus: reach.after + 1, ..clock }));
                time = Some(reach.time.expr.clone());
            }
            equal.iter().zip(&mut equal_at).for_each(|(pair, at)| at[side] = layout.push(pair[side].clone()));
            let is_held = |(at, role): &(usize, Role)| match &time {
                Some(time) => time.as_column() == Some(*at),
                None => {
                    role.is_window() && keys[keying.hashed..].iter().any(|key| key[side].expr.as_column() == Some(*at))
                }
            };
            let is_never_padded = shown[side] && (alone[1 - side] == Alone::Never || !shown[1 - side]);
            layout.relation.facts.roles.retain(|role| is_never_padded && is_held(role));
            layout.relation.facts.note_waiting_by(time.and_then(|time| time.as_column()));
            relations.push(layout.carry(relations.first().map_or(0, |left: &Relation| left.over.len()))?);
            let hashed = keys[..keying.hashed].iter().map(|key| key[side].expr.as_column()).collect::<Option<Vec<_>>>();
            let is_at_owner = hashed.is_some() && hashed == layout.relation.facts.spread;
            let route = match broadcast[side] {
                true => Route::Broadcast,
                // A retraction must find its row, even after a rescale has moved the row.
                false if broadcast[1 - side] && !layout.relation.facts.changes || is_at_owner => Route::Local,
                false => Route::ByKey,
            };
            ports.push(Port { node: layout.node(self)?, route });
            sides.push(plan);
        }

        let (left, right, firsts) = (&relations[0], &relations[1], [0, relations[0].over.len()]);
        let mut relation = left.clone();
        relation.extend(right);
        let whole_side = (0..2).find(|side| shown[*side] && (alone[1 - side] == Alone::Never || !shown[1 - side]));
        let changes = left.facts.changes || right.facts.changes || sides.iter().any(Side::retracts);
        let key = joined_key([&left.facts, &right.facts], firsts, keying.width, (alone, shown));
        let hashed = |side: usize| (firsts[side]..firsts[side] + keying.hashed).collect();
        let spread = whole_side.filter(|_| broadcast == [false; 2]).map(hashed);
        let roles = [left.facts.roles.clone(), right.facts.roles.clone()].concat();
        relation.facts = Facts { changes, key, spread, roles, time_lost_by, ..Facts::default() };
        let plan = Join {
            condition: relation.tests(&conditions, &schema)?,
            sides: [sides[0].clone(), sides[1].clone()],
            writes_pairs: shown == [true; 2],
            nulls_match: join.null_equality == NullEquality::NullEqualsNull,
            equal: equal_at,
        };
        relation.select((0..relation.columns.len()).filter(|at| shown[usize::from(*at >= left.columns.len())]));
        if alone.contains(&Alone::Marked) {
            relation.over.push(Column::new("mark", ColumnType::Boolean));
            relation.add_stored(relation.over.len() - 1, "mark", &ColumnType::Boolean.arrow())?;
        }
        relation.base = Base::Node(self.add(Op::Join(Box::new(plan)), ports, keying, relation.over.clone())?);
        Ok(relation)
    }
}

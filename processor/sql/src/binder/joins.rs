//! Binds the FROM clause and its joins.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{self as df, Expr, JoinType, LogicalPlan, Operator, lit};
use datafusion::sql::sqlparser::ast::{JoinConstraint, JoinOperator, Select, TableFactor, TableWithJoins};
use logmill_types::{Error, Result};

use super::calls::first_not_null;
use super::casts::unify;
use super::comparisons::compare;
use super::relation::{Named, Relation, alias, filter};
use super::scope::Scope;
use super::unnest::Unnest;
use super::{Binder, as_of, unsupported};
use crate::error::SqlResult;
use crate::syntax::{BROADCAST, broadcast_names};

fn join_plan(left: LogicalPlan, kind: JoinType, right: LogicalPlan, condition: Option<Expr>) -> Result<LogicalPlan> {
    let (constraint, nulls) = (df::JoinConstraint::On, NullEquality::NullEqualsNothing);
    df::Join::try_new(Arc::new(left), Arc::new(right), Vec::new(), condition, kind, constraint, nulls, false)
        .map(LogicalPlan::Join)
        .sql()
}

/// Returns the columns of both sides. Fails if a table name appears on both.
pub(super) fn both_sides(left: &[Named], right: &Relation) -> Result<Vec<Named>> {
    match left.iter().filter_map(|column| column.table.as_ref()).find(|table| right.has_table(table)) {
        Some(table) => {
            Err(Error::invalid(format!("FROM has two tables named `{table}`"))
                .with_help("give one another name with AS"))
        }
        None => Ok([left, &right.columns].concat()),
    }
}

impl Binder<'_> {
    pub(super) fn from(&mut self, select: &Select) -> Result<Relation> {
        let around = std::mem::replace(&mut self.broadcasts, broadcast_names(select));
        let all = select.from.iter().try_fold(None, |before, item| self.joined(before, item).map(Some))?;
        match std::mem::replace(&mut self.broadcasts, around).first() {
            Some(name) => {
                Err(Error::invalid(format!("the hint says to broadcast `{name}`, which is no side of a join"))
                    .with_help("name a table of the same SELECT, by its alias if it has one"))
            }
            None => Ok(all.unwrap_or_else(Relation::one_row)),
        }
    }

    /// Binds one item of the FROM list, and joins it to the items before it.
    pub(super) fn joined(&mut self, mut before: Option<Relation>, item: &TableWithJoins) -> Result<Relation> {
        let is_lateral = Unnest::of(&item.relation)?.is_some()
            || matches!(item.relation, TableFactor::Derived { lateral: true, .. });
        let mut relation = match before.take_if(|_| is_lateral) {
            Some(before) => self.join(before, JoinType::Inner, &item.relation, &JoinConstraint::None)?,
            None => self.factor(&item.relation, None)?,
        };
        for join in &item.joins {
            let (kind, constraint) = match &join.join_operator {
                JoinOperator::CrossJoin(constraint @ JoinConstraint::None) => (JoinType::Inner, constraint),
                JoinOperator::Join(constraint) | JoinOperator::Inner(constraint) => (JoinType::Inner, constraint),
                JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => (JoinType::Left, constraint),
                JoinOperator::Right(constraint) | JoinOperator::RightOuter(constraint) => (JoinType::Right, constraint),
                JoinOperator::FullOuter(constraint) => (JoinType::Full, constraint),
                JoinOperator::Semi(constraint) | JoinOperator::LeftSemi(constraint) => (JoinType::LeftSemi, constraint),
                JoinOperator::Anti(constraint) | JoinOperator::LeftAnti(constraint) => (JoinType::LeftAnti, constraint),
                JoinOperator::RightSemi(constraint) => (JoinType::RightSemi, constraint),
                JoinOperator::RightAnti(constraint) => (JoinType::RightAnti, constraint),
                _ => return Err(unsupported(format!("`{}`", join.to_string().trim()))),
            };
            // The parser's flag for GLOBAL stands for ASOF.
            if join.global {
                relation = self.as_of_join(relation, kind, &join.relation, constraint)?;
                continue;
            }
            if *constraint == JoinConstraint::None && !matches!(join.join_operator, JoinOperator::CrossJoin(_)) {
                return Err(
                    Error::invalid("a JOIN needs ON or USING").with_help("write CROSS JOIN for every pair of rows")
                );
            }
            relation = self.join(relation, kind, &join.relation, constraint)?;
        }
        before
            .into_iter()
            .try_fold(relation, |right, left| self.join_relations(left, JoinType::Inner, right, &JoinConstraint::None))
    }

    fn join(
        &mut self,
        left: Relation,
        kind: JoinType,
        right: &TableFactor,
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        let Some(unnest) = Unnest::of(right)? else {
            let right = self.factor(right, Some(&left))?;
            return self.join_relations(left, kind, right, constraint);
        };
        let relation = self.unnest_beside(left, &unnest, kind == JoinType::Left)?;
        let condition = match constraint {
            JoinConstraint::On(condition) => {
                Ok(Some(Scope::new(self, &relation, "ON").condition(condition, "ON")?).filter(|it| *it != lit(true)))
            }
            JoinConstraint::None => Ok(None),
            _ => Err(()),
        };
        match (kind, condition) {
            (JoinType::Inner, Ok(condition)) | (JoinType::Left, Ok(condition @ None)) => {
                Ok(Relation { plan: filter(relation.plan, condition)?, ..relation })
            }
            _ => Err(Error::invalid("UNNEST can follow CROSS JOIN, JOIN … ON, or LEFT JOIN … ON TRUE")),
        }
    }

    fn as_of_join(
        &mut self,
        left: Relation,
        kind: JoinType,
        right: &TableFactor,
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        let (JoinType::Inner | JoinType::Left, JoinConstraint::On(condition)) = (kind, constraint) else {
            return Err(as_of::misused());
        };
        let right = self.factor(right, None)?;
        let plan = join_plan(left.plan.clone(), JoinType::Inner, right.plan.clone(), None)?;
        let pairs = Relation { plan, columns: both_sides(&left.columns, &right)? };
        let condition = Scope::new(self, &pairs, "ON").condition(condition, "ON")?;
        Ok(Relation { plan: as_of::plan(left.plan, kind, right.plan, condition)?, ..pairs })
    }

    fn join_relations(
        &mut self,
        left: Relation,
        kind: JoinType,
        right: Relation,
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        let (left, right) = (self.mark_broadcast(left)?, self.mark_broadcast(right)?);
        let plan = join_plan(left.plan.clone(), JoinType::Inner, right.plan.clone(), None)?;
        let mut pairs = Relation { plan, columns: both_sides(&left.columns, &right)? };
        let condition = match constraint {
            JoinConstraint::None => None,
            JoinConstraint::On(condition) => Some(Scope::new(self, &pairs, "ON").condition(condition, "ON")?),
            JoinConstraint::Using(names) => {
                let names =
                    names.iter().flat_map(|name| &name.0).filter_map(|part| Some(part.as_ident()?.value.as_str()));
                merge(&mut pairs, [&left, &right], kind, names.collect())?
            }
            JoinConstraint::Natural => {
                let names = left.columns_in(None).map(|column| column.name.as_str());
                let shared = names.filter(|name| !matches!(right.find(None, name), Ok(None)));
                merge(&mut pairs, [&left, &right], kind, shared.collect())?
            }
        };
        let columns = match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => left.columns,
            JoinType::RightSemi | JoinType::RightAnti => right.columns,
            _ => pairs.columns,
        };
        let condition = condition.or((kind != JoinType::Inner).then(|| lit(true)));
        Ok(Relation { plan: join_plan(left.plan, kind, right.plan, condition)?, columns })
    }

    fn mark_broadcast(&mut self, side: Relation) -> Result<Relation> {
        let is_it = |name: &String| side.columns_in(Some(name)).count() == side.columns.len();
        let qualifier = side.plan.schema().iter().find_map(|(table, _)| table.cloned());
        let (Some(at), Some(qualifier)) = (self.broadcasts.iter().position(is_it), qualifier) else { return Ok(side) };
        self.broadcasts.remove(at);
        Ok(Relation { plan: alias(alias(side.plan, BROADCAST)?, qualifier.table())?, ..side })
    }
}

/// Binds USING. Each pair of columns becomes one, which comes first and has the value of whichever side has the row.
fn merge(pairs: &mut Relation, sides: [&Relation; 2], kind: JoinType, names: Vec<&str>) -> Result<Option<Expr>> {
    let (mut merged, mut conditions) = (Vec::new(), Vec::new());
    for name in names {
        let find = |side: usize| {
            let which = ["left", "right"][side];
            let missing = || Error::invalid(format!("USING names `{name}`, which the {which} side does not have"));
            sides[side].find(None, name)?.ok_or_else(missing)
        };
        let (left, right) = (find(0)?, find(1)?);
        let both = vec![left.value.clone(), right.value.clone()];
        for column in &mut pairs.columns {
            column.is_merged |= both.contains(&column.value);
        }
        conditions.push(compare(left.value.clone(), Operator::Eq, right.value.clone())?);
        let value = match kind {
            JoinType::Full => first_not_null(both)?,
            _ => unify(both, "USING")?.swap_remove(usize::from(kind == JoinType::Right)),
        };
        merged.push(Named::new(None, &left.name, value));
    }
    pairs.columns.splice(..0, merged);
    Ok(conjunction(conditions))
}

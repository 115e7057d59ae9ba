//! Binds GROUP BY and DISTINCT. Each adds an aggregate node, and later expressions are rewritten to use its columns.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr};
use logmill_types::{Error, ErrorKind, Result};

use super::aggregates::{Clauses, basic_call};
use super::comparisons::comparison_key;
use super::relation::{Named, Output, Relation, compute};
use super::scope::{Calls, Scope, Step};
use super::typed::Typed;
use super::{free_name, refuse};
use crate::error::SqlResult;

const MAX_GROUPING_SETS: usize = 4096;

#[derive(Default)]
pub(super) struct Grouping {
    pub keys: Vec<Output>,
    /// The grouping sets, as positions among the keys. It is empty unless the query has GROUPING SETS, ROLLUP or CUBE.
    pub sets: Vec<Vec<usize>>,
    /// Whether the sets become a plain aggregate. Only an uncorrelated ad hoc query can do without that.
    pub expands_sets: bool,
}

/// Expressions over a grouping's input, each with the column that holds it afterwards.
#[derive(Default)]
pub(super) struct Grouped(pub Vec<(Expr, Expr)>);

impl Scope<'_, '_> {
    /// Binds the GROUP BY clause. Returns `None` if the query has none.
    pub(super) fn group_by(&mut self, clause: &GroupByExpr) -> Result<Option<Grouping>> {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = clause;
        refuse([(!modifiers.is_empty(), "WITH after GROUP BY")])?;
        let GroupByExpr::Expressions(items, _) = clause else {
            let is_key = |output: &&Output| self.calls.step_of(&output.value.expr) == Step::Row;
            return Ok(Some(Grouping::by(self.outputs.iter().filter(is_key).cloned().collect())));
        };
        let (mut keys, mut sets) = (Vec::new(), vec![Vec::new()]);
        for item in items {
            let mut lists = |lists: &[Vec<ast::Expr>]| {
                lists.iter().map(|list| self.add_keys(list, &mut keys)).collect::<Result<Vec<_>>>()
            };
            let choices = match item {
                ast::Expr::GroupingSets(given) => lists(given)?,
                ast::Expr::Rollup(given) => {
                    lists(given).map(|lists| (0..=lists.len()).rev().map(|kept| lists[..kept].concat()).collect())?
                }
                ast::Expr::Cube(given) => lists(given)?
                    .into_iter()
                    .try_fold(vec![Vec::new()], |sets, list| combine(&sets, &[list, Vec::new()]))?,
                ast::Expr::Tuple(list) => vec![self.add_keys(list, &mut keys)?],
                key => vec![self.add_keys(std::slice::from_ref(key), &mut keys)?],
            };
            sets = combine(&sets, &choices)?;
        }
        let expands_sets = self.binder.is_job() || !self.binder.outer.is_empty();
        let sets = if sets.len() > 1 { sets } else { Vec::new() };
        Ok((!items.is_empty()).then_some(Grouping { keys, sets, expands_sets }))
    }

    /// Adds the keys and returns their positions. A name resolves to an input column first, and then to an output.
    fn add_keys(&mut self, written: &[ast::Expr], keys: &mut Vec<Output>) -> Result<Vec<usize>> {
        let add = |expr: &ast::Expr| {
            let key = self.output_at(expr)?.map_or_else(|| self.named(expr), Ok)?;
            self.allow(self.calls.step_of(&key.value.expr), &key.name)?;
            let known = keys.iter().position(|known| known.value.expr == key.value.expr);
            keys.extend(known.is_none().then_some(key));
            Ok(known.unwrap_or(keys.len() - 1))
        };
        written.iter().map(add).collect()
    }
}

/// Returns the cross product of `sets` and `choices`.
fn combine(sets: &[Vec<usize>], choices: &[Vec<usize>]) -> Result<Vec<Vec<usize>>> {
    if sets.len() * choices.len() > MAX_GROUPING_SETS {
        let problem = format!("GROUP BY has more than {MAX_GROUPING_SETS} grouping sets");
        return Err(Error::new(ErrorKind::TooLarge, problem));
    }
    let joined = |set: &Vec<usize>, choice: &Vec<usize>| {
        Vec::from_iter(set.iter().chain(choice).copied().collect::<std::collections::BTreeSet<_>>())
    };
    Ok(sets.iter().flat_map(|set| choices.iter().map(move |choice| joined(set, choice))).collect())
}

impl Grouping {
    pub fn by(keys: Vec<Output>) -> Self {
        Self { keys, ..Self::default() }
    }

    /// The non-key columns that have one value in each group, because the keys include their table's primary key.
    pub fn dependent_columns<'a>(&self, input: &'a Relation) -> impl Iterator<Item = &'a Named> {
        let is_key = |expr: &Expr| self.sets.is_empty() && self.keys.iter().any(|key| key.value.expr == *expr);
        input.columns.iter().filter(move |column| {
            !is_key(&column.value.expr) && column.key.as_ref().is_some_and(|key| key.iter().all(is_key))
        })
    }

    /// Adds the aggregate and its calls to the plan. Each group also keeps its first value of each of `carried`.
    pub fn add_to(&self, plan: LogicalPlan, calls: &Calls, mut carried: Vec<Output>) -> Result<(LogicalPlan, Grouped)> {
        let compared =
            self.keys.iter().map(|key| Ok(comparison_key(key.value.clone())?.expr)).collect::<Result<Vec<_>>>()?;
        let named: Vec<_> = self.keys.iter().map(|key| key.name.as_str()).zip(&compared).collect();
        let (plan, columns) = compute(plan, &named, &calls.names())?;
        let mut grouped = Grouped::default();
        for ((key, compared), column) in self.keys.iter().zip(&compared).zip(&columns) {
            if key.value.expr == *compared {
                grouped.0.push((key.value.expr.clone(), column.clone()));
            } else {
                refuse([(!self.sets.is_empty(), "an interval in a grouping set")])?;
                carried.push(key.clone());
            }
        }

        let mut aggregates = Vec::new();
        for (name, call) in calls.of(Step::Aggregate) {
            let is_grouping = matches!(call, Expr::AggregateFunction(call) if call.func.name() == "grouping");
            aggregates.push(if is_grouping { grouped.rewrite(call.clone())? } else { call.clone() }.alias(name));
        }
        let mut taken = calls.names();
        for Output { name, value } in carried {
            let name = free_name(&name, |name| {
                plan.schema().has_column_with_unqualified_name(name) || taken.iter().any(|it| it == name)
            });
            let (first, _) = basic_call("first_value", std::slice::from_ref(&value), &Clauses::default())?;
            aggregates.push(Expr::AggregateFunction(first).alias(&name));
            grouped.0.push((value.expr, super::relation::unqualified(taken.push_mut(name))));
        }

        if self.expands_sets && !self.sets.is_empty() {
            return Ok((super::grouping_sets::expand(plan, &columns, &self.sets, aggregates)?, grouped));
        }
        let set = |positions: &Vec<usize>| positions.iter().map(|at| columns[*at].clone()).collect();
        let mut keys = match self.sets.is_empty() {
            true => columns.clone(),
            false => vec![Expr::GroupingSet(GroupingSet::GroupingSets(self.sets.iter().map(set).collect()))],
        };
        let mut seen = std::collections::HashSet::new();
        keys.retain(|key| seen.insert(key.to_string()));
        if keys.is_empty() && aggregates.is_empty() {
            // The aggregate has one row, and DataFusion needs at least one expression to compute.
            let (count, _) = basic_call("count", &[Typed::integer(1)], &Clauses::default())?;
            aggregates.push(Expr::AggregateFunction(count).alias("rows of the group"));
        }
        Ok((LogicalPlan::Aggregate(Aggregate::try_new(plan.into(), keys, aggregates).sql()?), grouped))
    }
}

impl Grouped {
    /// Rewrites `expr` over the aggregate. A nested constant is kept, because a function may need it as a constant.
    pub fn rewrite(&self, expr: Expr) -> Result<Expr> {
        let column = |part: &Expr| self.0.iter().find(|(known, _)| known == part).map(|(_, column)| column.clone());
        let replace = |part: Expr| match column(&part).filter(|_| part.as_literal().is_none()) {
            Some(column) => Ok(Transformed::new(column, true, TreeNodeRecursion::Jump)),
            None => Ok(Transformed::no(part)),
        };
        column(&expr).map_or_else(|| expr.transform_down(replace).map(|done| done.data).sql(), Ok)
    }
}

/// Finds the first column that `expr` uses but that is neither in the plan nor added by a later call.
pub(super) fn missing_column(expr: &Expr, plan: &LogicalPlan, calls: &[String]) -> Option<String> {
    let mut used: Vec<_> = expr.column_refs().into_iter().cloned().collect();
    let _ = expr.apply(|part| {
        let inner = match part {
            Expr::ScalarSubquery(inner) => inner,
            Expr::Exists(exists) => &exists.subquery,
            Expr::InSubquery(inner) => &inner.subquery,
            Expr::SetComparison(inner) => &inner.subquery,
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        used.extend(inner.outer_ref_columns.iter().filter_map(|outer| match outer {
            Expr::OuterReferenceColumn(_, column) => Some(column.clone()),
            _ => None,
        }));
        Ok(TreeNodeRecursion::Continue)
    });
    let is_there = |column: &datafusion::common::Column| {
        plan.schema().columns().contains(column) || column.relation.is_none() && calls.contains(&column.name)
    };
    used.into_iter().filter(|column| !is_there(column)).map(|column| column.name).min()
}

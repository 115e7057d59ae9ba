//! Turns subqueries in any position, and LATERAL, into joins. The plainest forms are left to DataFusion's rules.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, Values, binary_expr, lit,
    when,
};

use super::correlation::{Budget, Domain, is_correlated, outer_references, references_to};
use super::nodes::{self, conditions_of, exprs, same_values, unsupported};

/// With `takes_comparisons`, it also rewrites each IN, ANY and ALL that DataFusion would make a cross join.
pub(super) fn into_joins(plan: LogicalPlan, takes_comparisons: bool) -> Result<LogicalPlan> {
    Rewriter { budget: Budget::default(), takes_comparisons, takes_all: false }.plan(plan)
}

fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(exists) => Some(&exists.subquery),
        Expr::InSubquery(within) => Some(&within.subquery),
        Expr::SetComparison(comparison) => Some(&comparison.subquery),
        _ => None,
    }
}

fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(subquery_of(part).is_some())).unwrap_or(true)
}

/// A test of a subquery's rows: whether it has any, or any that compares with a value.
struct Test<'a> {
    rows: &'a LogicalPlan,
    comparison: Option<(&'a Expr, Operator)>,
    is_negated: bool,
}

impl<'a> Test<'a> {
    fn of(expr: &'a Expr) -> Option<Self> {
        let (comparison, is_negated) = match expr {
            Expr::Not(inner) => return Self::of(inner).map(|test| Self { is_negated: !test.is_negated, ..test }),
            Expr::Exists(exists) => (None, exists.negated),
            Expr::InSubquery(within) => (Some((&*within.expr, Operator::Eq)), within.negated),
            // The binder writes ALL as a negated ANY.
            Expr::SetComparison(comparison) => (Some((&*comparison.expr, comparison.op)), false),
            _ => return None,
        };
        Some(Self { rows: &subquery_of(expr)?.subquery, comparison, is_negated })
    }
}

/// Whether only the filters at the top of a subquery refer to the outer query.
fn has_plain_filters(plan: &LogicalPlan, only_equalities: bool) -> bool {
    let is_equality = |part: &Expr| {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = part else { return false };
        let is_outer = |side: &Expr| matches!(side, Expr::OuterReferenceColumn(..));
        is_outer(left) && right.try_as_col().is_some() || is_outer(right) && left.try_as_col().is_some()
    };
    match plan {
        _ if !is_correlated(plan) => true,
        LogicalPlan::Filter(filter) => {
            let mut correlated = split_conjunction(&filter.predicate).into_iter().filter(|part| part.contains_outer());
            correlated.all(|part| !has_subquery(part) && (!only_equalities || is_equality(part)))
                && has_plain_filters(&filter.input, only_equalities)
        }
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            !plan.contains_outer_reference() && has_plain_filters(plan.inputs()[0], only_equalities)
        }
        _ => false,
    }
}

/// Whether a scalar subquery is one aggregate, of rows that equalities choose.
fn is_plain_aggregate(plan: &LogicalPlan) -> bool {
    match plan {
        _ if plan.contains_outer_reference() => false,
        LogicalPlan::Projection(projection) => {
            !projection.expr.iter().any(has_subquery) && is_plain_aggregate(&projection.input)
        }
        LogicalPlan::Aggregate(aggregate) => {
            aggregate.group_expr.is_empty() && has_plain_filters(&aggregate.input, true)
        }
        _ => false,
    }
}

/// A subquery that is ready to be joined to the outer query.
#[derive(Clone)]
struct Inner {
    plan: LogicalPlan,
    /// Its one column, if it is used.
    value: Option<Column>,
    /// The outer columns that it uses, and its own columns that hold their values.
    outer: Vec<Column>,
    held: Vec<Column>,
}

impl Inner {
    fn join_to(self, left: LogicalPlan, kind: JoinType, condition: Option<Expr>) -> Result<LogicalPlan> {
        nodes::join(left, kind, self.plan, same_values(&self.outer, &self.held).into_iter().chain(condition))
    }

    /// Joins it to `left`, and returns the column that says whether a row has a match.
    fn mark(self, left: &mut LogicalPlan, condition: Option<Expr>) -> Result<Expr> {
        *left = self.join_to(std::mem::take(left), JoinType::LeftMark, condition)?;
        Ok(Expr::Column(left.schema().columns().swap_remove(left.schema().fields().len() - 1)))
    }

    fn compared(&self, comparison: Option<(&Expr, Operator)>) -> Option<Expr> {
        let ((value, op), own) = comparison.zip(self.value.clone())?;
        Some(binary_expr(value.clone(), op, Expr::Column(own)))
    }
}

struct Rewriter {
    budget: Budget,
    takes_comparisons: bool,
    /// It is set inside a subquery that is being rewritten, where no other may remain.
    takes_all: bool,
}

impl Rewriter {
    #[recursive::recursive]
    fn plan(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let plan = plan.map_children(|input| self.plan(input).map(Transformed::yes))?.data;
        let within = |wrapped: LogicalPlan| wrapped.map_children(|inner| self.plan(inner).map(Transformed::yes));
        let plan = plan.map_subqueries(within)?.data;
        match plan {
            LogicalPlan::Join(join) if !references_to(&join.left, &join.right).is_empty() => self.lateral(&join),
            LogicalPlan::Values(values)
                if values.values.iter().flatten().any(|it| it.contains_outer() || has_subquery(it)) =>
            {
                self.plan(values_as_union(values)?)
            }
            plan if !plan.expressions().iter().any(has_subquery) => Ok(plan),
            LogicalPlan::Join(join) => self.join(&join),
            LogicalPlan::Filter(filter) => self.filter(&filter.input, filter.predicate),
            LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) => {
                let (outer, names) = (plan.inputs()[0], plan.schema().columns());
                let (mut input, may_stay) = (outer.clone(), matches!(plan, LogicalPlan::Projection(_)));
                let values = plan.expressions().into_iter().map(|it| self.expression(it, &mut input, outer, may_stay));
                let values = values.collect::<Result<Vec<_>>>()?;
                match may_stay {
                    true => nodes::project_as(input, values, &names),
                    false => nodes::select(plan.with_new_exprs(values, vec![input])?, &names),
                }
            }
            _ => Err(unsupported("a subquery in this place")),
        }
    }

    /// Whether DataFusion's rules make a good join of this subquery, in a filter or a projection over `outer`.
    fn is_plain(&self, expr: &Expr, outer: &LogicalPlan) -> bool {
        let Some(Subquery { subquery, .. }) = subquery_of(expr).filter(|_| !self.takes_all) else { return false };
        let mut own = Vec::new();
        let _ = subquery.apply(|node| {
            own.extend(node.all_out_ref_exprs());
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Stop)
        });
        let columns = outer.schema().columns();
        let is_near =
            own.iter().all(|it| matches!(it, Expr::OuterReferenceColumn(_, column) if columns.contains(column)));
        is_near
            && match expr {
                Expr::ScalarSubquery(_) => own.is_empty() || is_plain_aggregate(subquery),
                Expr::Exists(_) => own.is_empty() || has_plain_filters(subquery, false),
                Expr::InSubquery(within) if !within.negated || !self.takes_comparisons => {
                    !has_subquery(&within.expr)
                        && !within.expr.contains_outer()
                        && (own.is_empty() || has_plain_filters(subquery, true))
                }
                _ => false,
            }
    }

    fn without_subqueries(&mut self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let around = std::mem::replace(&mut self.takes_all, true);
        let plan = self.plan(plan.clone());
        self.takes_all = around;
        plan
    }

    fn inner(&mut self, subquery: &LogicalPlan, outer: &LogicalPlan, has_value: bool) -> Result<Inner> {
        let subquery = self.without_subqueries(subquery)?;
        let columns = references_to(outer, &subquery);
        let (plan, held) = Domain { outer, columns: columns.clone(), budget: &mut self.budget }.push(&subquery)?;
        let value = subquery.schema().columns().into_iter().take(usize::from(has_value || held.is_empty()));
        let plan = nodes::select(plan, &[held, value.collect()].concat())?;
        self.named(plan, columns, has_value)
    }

    /// Gives a new name to a plan whose first columns hold the values of `outer`.
    fn named(&mut self, plan: LogicalPlan, outer: Vec<Column>, has_value: bool) -> Result<Inner> {
        let plan = nodes::alias(plan, &self.budget.new_name("inner query"))?;
        let mut held = plan.schema().columns();
        let value = held.split_off(outer.len()).pop().filter(|_| has_value);
        Ok(Inner { plan, value, outer, held })
    }

    /// Returns a join's side and its condition, which match if comparing `value` with some row is unknown. The side
    /// has at most two rows for each value of the domain.
    fn unknown(&mut self, inner: &Inner, value: &Expr) -> Result<(Inner, Option<Expr>)> {
        let names = [inner.held.clone(), vec![Column::new_unqualified("is NULL")]].concat();
        let values = exprs(&inner.held).chain(inner.value.clone().map(|own| Expr::Column(own).is_null()));
        let nulls = nodes::distinct(nodes::project_as(self.budget.copy(&inner.plan)?, values, &names)?, &names)?;
        let nulls = self.named(nulls, inner.outer.clone(), true)?;
        let condition = nulls.value.clone().map(|is_null| Expr::Column(is_null).or(value.clone().is_null()));
        Ok((nulls, condition))
    }

    /// Joins the expression's subqueries to `input`, which has the rows of `outer`. Returns the expression over that.
    fn expression(&mut self, expr: Expr, input: &mut LogicalPlan, outer: &LogicalPlan, may_stay: bool) -> Result<Expr> {
        let replace = |part: Expr| {
            let Some(Subquery { subquery, .. }) = subquery_of(&part) else { return Ok(Transformed::no(part)) };
            if may_stay && self.is_plain(&part, outer) {
                return Ok(Transformed::no(part));
            }
            let Some(Test { comparison, is_negated, .. }) = Test::of(&part) else {
                let inner = self.inner(subquery, outer, true)?;
                let value = inner.value.clone().map(Expr::Column).unwrap_or_default();
                *input = inner.join_to(std::mem::take(input), JoinType::Left, None)?;
                return Ok(Transformed::yes(value));
            };
            let inner = self.inner(subquery, outer, comparison.is_some())?;
            let mut holds = inner.clone().mark(input, inner.compared(comparison))?;
            if let Some((value, _)) = comparison {
                let (nulls, condition) = self.unknown(&inner, value)?;
                let is_unknown = nulls.mark(input, condition)?;
                holds =
                    when(holds, lit(true)).when(is_unknown, lit(ScalarValue::Boolean(None))).otherwise(!lit(true))?;
            }
            Ok(Transformed::yes(if is_negated { !holds } else { holds }))
        };
        expr.transform_up(replace).data()
    }

    fn filter(&mut self, original: &LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
        let is_rewritten = |part: &Expr| Ok(subquery_of(part).is_some() && !self.is_plain(part, original));
        if !predicate.exists(is_rewritten)? {
            return nodes::filter(original.clone(), [predicate]);
        }
        // The other conditions go first, so that the domain has only the rows that pass them.
        let (later, first): (Vec<_>, Vec<_>) =
            split_conjunction_owned(predicate).into_iter().partition(|part| has_subquery(part) || part.is_volatile());
        let outer = nodes::filter(original.clone(), first)?;
        let (mut input, mut conditions) = (outer.clone(), Vec::new());
        for part in later {
            let is_lone = |test: &Test<'_>| test.comparison.is_none_or(|(value, _)| !has_subquery(value));
            let Some(test) = Test::of(&part).filter(|test| is_lone(test) && !self.is_plain(&part, &outer)) else {
                conditions.push(self.expression(part, &mut input, &outer, true)?);
                continue;
            };
            let inner = self.inner(test.rows, &outer, test.comparison.is_some())?;
            let kind = if test.is_negated { JoinType::LeftAnti } else { JoinType::LeftSemi };
            input = inner.clone().join_to(input, kind, inner.compared(test.comparison))?;
            if let Some((value, _)) = test.comparison.filter(|_| test.is_negated) {
                let (nulls, condition) = self.unknown(&inner, value)?;
                input = nulls.join_to(input, kind, condition)?;
            }
        }
        nodes::select(nodes::filter(input, conditions)?, &original.schema().columns())
    }

    /// Rewrites a join whose condition has subqueries. For an outer join, each is joined to the side that it uses.
    fn join(&mut self, join: &Join) -> Result<LogicalPlan> {
        let (originals, condition) =
            ([&*join.left, &*join.right], conjunction(conditions_of(join)).unwrap_or(lit(true)));
        let mut sides = originals.map(LogicalPlan::clone);
        if join.join_type == JoinType::Inner {
            let [left, right] = sides;
            return self.filter(&nodes::join(left, JoinType::Inner, right, [])?, condition);
        }
        let replace = |part: Expr| {
            let Some(Subquery { subquery, .. }) = subquery_of(&part) else { return Ok(Transformed::no(part)) };
            let used = [outer_references(subquery), part.column_refs().into_iter().cloned().collect()].concat();
            let is_used = |side: &LogicalPlan| side.schema().columns().iter().any(|column| used.contains(column));
            let side = match sides.each_ref().map(is_used) {
                [true, true] => return Err(unsupported("a subquery that uses both sides of an outer join in its ON")),
                [_, uses_right] => usize::from(uses_right),
            };
            self.expression(part, &mut sides[side], originals[side], false).map(Transformed::yes)
        };
        let condition = condition.transform_up(replace)?.data;
        let [left, right] = sides;
        nodes::select(nodes::join(left, join.join_type, right, [condition])?, &join.schema.columns())
    }

    fn lateral(&mut self, join: &Join) -> Result<LogicalPlan> {
        if !matches!(join.join_type, JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti) {
            return Err(unsupported("LATERAL on the right of a RIGHT or FULL JOIN"));
        }
        let right = self.without_subqueries(&join.right)?;
        let columns = references_to(&join.left, &right);
        let (right, held) =
            Domain { outer: &join.left, columns: columns.clone(), budget: &mut self.budget }.push(&right)?;
        let conditions = [same_values(&columns, &held), conditions_of(join)].concat();
        let joined = match nodes::join(LogicalPlan::clone(&join.left), join.join_type, right, conditions)? {
            LogicalPlan::Join(joined) if joined.filter.iter().any(has_subquery) => self.join(&joined)?,
            joined => joined,
        };
        nodes::select(joined, &join.schema.columns())
    }
}

fn values_as_union(Values { schema, values }: Values) -> Result<LogicalPlan> {
    let one_row = LogicalPlanBuilder::empty(true).build()?;
    nodes::union(values.into_iter().map(|row| (one_row.clone(), row)).collect(), &schema.columns())
}

//! Rewrites a correlated subquery so that it runs once for all outer rows.
//!
//! The domain is the distinct values of the outer columns that the subquery uses. The rewritten plan has a column for
//! each of those, and gives the subquery's rows for every row of the domain. This is the method of Neumann and Kemper's
//! "Unnesting Arbitrary Queries".

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, FetchType, Join, JoinType, Limit, LogicalPlan, LogicalPlanBuilder, SkipType,
    Window, lit, when,
};
use logmill_types::{Error, ErrorKind};

use super::implications::required_equalities;
use super::nodes::{self, conditions_of, exprs, same_values, unsupported};
use crate::error::external;

/// The most nodes that copies of outer queries may add to a plan. Each level of nesting can double it.
const MAX_COPIED_NODES: usize = 4000;

/// The aggregates that give 0 for no rows. All others give NULL.
const COUNTS: [&str; 3] = ["count", "approx_distinct", "regr_count"];

/// Returns the columns of enclosing queries that the plan or its subqueries use, each once.
pub(super) fn outer_references(plan: &LogicalPlan) -> Vec<Column> {
    let mut found = Vec::new();
    let mut look = |expr: &Expr| {
        if let Expr::OuterReferenceColumn(_, column) = expr
            && !found.contains(column)
        {
            found.push(column.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    let _ = plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut look)));
    found
}

pub(super) fn is_correlated(plan: &LogicalPlan) -> bool {
    !outer_references(plan).is_empty()
}

/// Those of a subquery's outer references that are to columns of `outer`.
pub(super) fn references_to(outer: &LogicalPlan, subquery: &LogicalPlan) -> Vec<Column> {
    let (own, mut references) = (outer.schema().columns(), outer_references(subquery));
    references.retain(|column| own.contains(column));
    references
}

/// What the rewrites of one statement have used up.
#[derive(Default)]
pub(super) struct Budget {
    names: usize,
    copied_nodes: usize,
}

impl Budget {
    pub fn new_name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem} {}", self.names)
    }

    pub fn copy(&mut self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        plan.apply_with_subqueries(|_| {
            self.copied_nodes += 1;
            if self.copied_nodes <= MAX_COPIED_NODES {
                return Ok(TreeNodeRecursion::Continue);
            }
            let problem = "the query's subqueries are nested too deeply";
            Err(external(Error::new(ErrorKind::TooLarge, problem).with_help("split it into views")))
        })?;
        Ok(plan.clone())
    }
}

/// A plan, and its columns that hold the values of the domain.
pub(super) type Pushed = (LogicalPlan, Vec<Column>);

pub(super) struct Domain<'a> {
    pub outer: &'a LogicalPlan,
    pub columns: Vec<Column>,
    pub budget: &'a mut Budget,
}

impl Domain<'_> {
    fn new_columns(&mut self) -> Vec<Column> {
        let name = |column: &Column| Column::new_unqualified(self.budget.new_name(&format!("outer {}", column.name)));
        self.columns.iter().map(name).collect()
    }

    fn rows(&mut self) -> Result<Pushed> {
        let (rows, names) = (nodes::distinct(self.budget.copy(self.outer)?, &self.columns)?, self.new_columns());
        Ok((nodes::project_as(rows, exprs(&self.columns), &names)?, names))
    }

    fn is_used_by(&self, plan: &LogicalPlan) -> bool {
        outer_references(plan).iter().any(|column| self.columns.contains(column))
    }

    /// Replaces the references to the domain by the columns that hold its values.
    pub fn bind(&self, expr: &Expr, held: &[Column]) -> Result<Expr> {
        let replace = |part: Expr| match &part {
            Expr::OuterReferenceColumn(_, column) if let Some(at) = self.columns.iter().position(|it| it == column) => {
                Ok(Transformed::yes(Expr::Column(held[at].clone())))
            }
            _ => Ok(Transformed::no(part)),
        };
        expr.clone().transform_up(replace).data()
    }

    fn bind_all<'e>(&self, all: impl IntoIterator<Item = &'e Expr>, held: &[Column]) -> Result<Vec<Expr>> {
        all.into_iter().map(|expr| self.bind(expr, held)).collect()
    }

    /// Rewrites a plan that has no subqueries. It keeps all its columns under their names.
    #[recursive::recursive]
    pub fn push(&mut self, plan: &LogicalPlan) -> Result<Pushed> {
        match plan {
            _ if self.columns.is_empty() => Ok((plan.clone(), Vec::new())),
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => self.rows(),
            _ if !self.is_used_by(plan) => {
                let (domain, held) = self.rows()?;
                Ok((nodes::join(plan.clone(), JoinType::Inner, domain, [])?, held))
            }
            LogicalPlan::Filter(filter) => {
                let equated = self.equated(&filter.input, &filter.predicate)?;
                let (input, held) = equated.map_or_else(|| self.push(&filter.input), Ok)?;
                Ok((nodes::filter(input, [self.bind(&filter.predicate, &held)?])?, held))
            }
            LogicalPlan::Projection(projection) => {
                let (input, held) = self.push(&projection.input)?;
                let values = self.bind_all(&projection.expr, &held)?.into_iter().chain(exprs(&held));
                Ok((nodes::project_as(input, values, &[plan.schema().columns(), held.clone()].concat())?, held))
            }
            LogicalPlan::SubqueryAlias(alias) => {
                let ((input, held), own) = (self.push(&alias.input)?, alias.input.schema().columns());
                let aliased = nodes::alias(nodes::select(input, &[&own[..], &held].concat())?, alias.alias.table())?;
                let held = aliased.schema().columns().split_off(own.len());
                Ok((aliased, held))
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Window(window) => {
                let (input, held) = self.push(&window.input)?;
                let partition = |mut part: Expr| {
                    if let Expr::WindowFunction(call) = &mut part {
                        call.params.partition_by.extend(exprs(&held));
                    }
                    Ok(Transformed::yes(part))
                };
                let calls = self.bind_all(&window.window_expr, &held)?.into_iter();
                let calls = calls.map(|call| call.transform_up(partition).data()).collect::<Result<_>>()?;
                Ok((LogicalPlan::Window(Window::try_new(calls, input.into())?), held))
            }
            LogicalPlan::Sort(sort) => self.push(&sort.input),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Union(union) => {
                let mut inputs = Vec::new();
                for input in &union.inputs {
                    let (pushed, held) = self.push(input)?;
                    inputs.push((pushed, exprs(&input.schema().columns()).chain(exprs(&held)).collect()));
                }
                let held = self.new_columns();
                Ok((nodes::union(inputs, &[plan.schema().columns(), held.clone()].concat())?, held))
            }
            LogicalPlan::Unnest(unnest) => {
                let (input, held) = self.push(&unnest.input)?;
                let (columns, options) = (unnest.exec_columns.clone(), unnest.options.clone());
                Ok((LogicalPlanBuilder::from(input).unnest_columns_with_options(columns, options)?.build()?, held))
            }
            _ => Err(unsupported("a reference to the outer query in a time window, a pattern, ASOF JOIN or recursion")),
        }
    }

    /// If the filter equates each column of the domain with a value of its input, those values can stand for the
    /// domain. The outer query is then not needed.
    fn equated(&mut self, input: &LogicalPlan, predicate: &Expr) -> Result<Option<Pushed>> {
        let equalities = required_equalities(predicate);
        let value_of = |column: &Column| {
            let mut both_ways = equalities.iter().flat_map(|(left, right)| [(left, right), (right, left)]);
            let is_it = |own: &Expr| matches!(own, Expr::OuterReferenceColumn(_, it) if it == column);
            // A float equals values that are not the same as it: 0 equals -0.
            let is_exact = |value: &Expr| value.get_type(input.schema()).is_ok_and(|kind| !kind.is_floating());
            let found = both_ways.find(|(own, value)| is_it(own) && value.try_as_col().is_some() && is_exact(value));
            found.map(|(_, value)| Expr::clone(value))
        };
        let values = self.columns.iter().map(value_of).collect::<Option<Vec<_>>>();
        let Some(values) = values.filter(|_| !self.is_used_by(input)) else { return Ok(None) };
        let (own, held) = (input.schema().columns(), self.new_columns());
        let plan = nodes::project_as(input.clone(), exprs(&own).chain(values), &[own.clone(), held.clone()].concat())?;
        Ok(Some((plan, held)))
    }

    fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Pushed> {
        let (input, held) = self.push(&aggregate.input)?;
        let keys = aggregate.group_expr.iter().cloned().chain(exprs(&held)).collect();
        let grouped = Aggregate::try_new(input.into(), keys, self.bind_all(&aggregate.aggr_expr, &held)?)?;
        if !aggregate.group_expr.is_empty() {
            return Ok((LogicalPlan::Aggregate(grouped), held));
        }
        // Without GROUP BY there is a row even for a value of the domain that no input row has.
        let ((domain, all), own) = (self.rows()?, aggregate.schema.columns());
        let joined = nodes::join(domain, JoinType::Left, LogicalPlan::Aggregate(grouped), same_values(&all, &held))?;
        let mut values = Vec::new();
        for (call, result) in aggregate.aggr_expr.iter().zip(exprs(&own)) {
            let is_count =
                matches!(call.clone().unalias(), Expr::AggregateFunction(it) if COUNTS.contains(&it.func.name()));
            values.push(match is_count {
                true => {
                    let zero = lit(datafusion::common::ScalarValue::new_zero(&result.get_type(joined.schema())?)?);
                    when(result.clone().is_null(), zero).otherwise(result)?
                }
                false => result,
            });
        }
        Ok((nodes::project_as(joined, values.into_iter().chain(exprs(&all)), &[own, all.clone()].concat())?, all))
    }

    /// A LIMIT for each outer row is a ranking within each value of the domain.
    fn limit(&mut self, limit: &Limit) -> Result<Pushed> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) = (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Err(unsupported("a LIMIT that is not a constant"));
        };
        let (input, held) = self.push(&limit.input)?;
        let order = if let LogicalPlan::Sort(sort) = &*limit.input { &sort.expr[..] } else { &[] };
        let order = order.iter().map(|by| Ok(by.with_expr(self.bind(&by.expr, &held)?))).collect::<Result<_>>()?;
        let (name, columns) = (self.budget.new_name("place"), input.schema().columns());
        let call = nodes::row_number(exprs(&held).collect(), order)?.alias(&name);
        let ranked = LogicalPlan::Window(Window::try_new(vec![call], input.into())?);
        let place = Expr::Column(Column::new_unqualified(name));
        let within = fetch.map(|fetch| place.clone().lt_eq(lit((skip + fetch) as u64)));
        let conditions = within.into_iter().chain((skip > 0).then(|| place.gt(lit(skip as u64))));
        Ok((nodes::select(nodes::filter(ranked, conditions)?, &columns)?, held))
    }

    fn join(&mut self, join: &Join) -> Result<Pushed> {
        use JoinType::*;
        // A side needs the domain if it uses it, or if the join keeps its rows without a match.
        let kind = join.join_type;
        let right = matches!(kind, Right | Full | RightSemi | RightAnti | RightMark) || self.is_used_by(&join.right);
        let left =
            matches!(kind, Left | Full | LeftSemi | LeftAnti | LeftMark) || self.is_used_by(&join.left) || !right;
        let mut side =
            |plan: &LogicalPlan, is_needed| if is_needed { self.push(plan) } else { Ok((plan.clone(), vec![])) };
        let ((left, on_left), (right, on_right)) = (side(&join.left, left)?, side(&join.right, right)?);
        let keeps_right = matches!(kind, Right | RightSemi | RightAnti | RightMark) || on_left.is_empty();
        let held = if keeps_right { &on_right } else { &on_left }.clone();
        let conditions = [same_values(&on_left, &on_right), self.bind_all(&conditions_of(join), &held)?].concat();
        let joined = nodes::join(left, kind, right, conditions)?;
        if kind != Full {
            return Ok((joined, held));
        }
        let (own, held) = (join.schema.columns(), self.new_columns());
        let either = |(left, right): (Expr, Expr)| when(left.clone().is_null(), right).otherwise(left);
        let values = exprs(&own).map(Ok).chain(exprs(&on_left).zip(exprs(&on_right)).map(either));
        Ok((nodes::project_as(joined, values.collect::<Result<Vec<_>>>()?, &[own, held.clone()].concat())?, held))
    }
}

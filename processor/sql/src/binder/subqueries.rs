//! Binds subqueries in expressions. The optimizer later turns each into a join.

use datafusion::common::{ScalarValue, Spans};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Operator, Subquery, lit, when};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Query};
use logmill_formats::ColumnType;
use logmill_types::units::counted;
use logmill_types::{Error, Result};

use super::aggregates::{Clauses, basic_call};
use super::comparisons::{comparable, compare_rows};
use super::relation::{Relation, Rows, filter, project};
use super::scope::{Scope, Step, as_outer};
use super::typed::{Typed, call};
use crate::error::SqlResult;

fn subquery(plan: LogicalPlan) -> Subquery {
    Subquery { outer_ref_columns: plan.all_out_ref_exprs(), subquery: plan.into(), spans: Spans::new() }
}

/// Builds an EXISTS test for a row of `rows` that meets the condition.
fn has_row(rows: &Relation, condition: Expr) -> Result<Expr> {
    Ok(Expr::Exists(Exists::new(subquery(filter(rows.plan.clone(), Some(condition))?), false)))
}

impl Scope<'_, '_> {
    fn inner_rows(&mut self, query: &Query, columns: Option<usize>) -> Result<Rows> {
        self.binder.outer.push(self.input.clone());
        let rows = self.binder.query(query, &[]);
        self.binder.outer.pop();
        match (rows?, columns) {
            (rows, Some(wanted)) if rows.outputs.len() != wanted => {
                let (wanted, given) = (counted(wanted as u64, "column"), rows.outputs.len());
                Err(Error::invalid(format!("the subquery must have {wanted}, and has {given}")))
            }
            (rows, _) => Ok(rows),
        }
    }

    pub(super) fn exists(&mut self, query: &Query, negated: bool) -> Result<Expr> {
        Ok(Expr::Exists(Exists::new(subquery(self.inner_rows(query, None)?.project()?), negated)))
    }

    pub(super) fn scalar_subquery(&mut self, query: &Query) -> Result<Typed> {
        let rows = self.inner_rows(query, Some(1))?;
        let value = rows.outputs[0].value.clone();
        if rows.plan.max_rows().is_some_and(|most| most <= 1) {
            let plan = project(rows.plan, [value.expr.clone().alias("the subquery's value")])?;
            return Ok(value.with_expr(Expr::ScalarSubquery(subquery(plan))));
        }
        // A join would repeat the outer row for a second inner one, where SQL wants an error.
        let (all, kind) = basic_call("array_agg", std::slice::from_ref(&value), &Clauses::default())?;
        let calls = vec![Expr::AggregateFunction(all).alias("the subquery's rows")];
        let all = Aggregate::try_new(rows.plan.into(), Vec::new(), calls);
        let all = Typed::foreign(Expr::ScalarSubquery(subquery(LogicalPlan::Aggregate(all.sql()?))), &kind)?;
        Ok(value.with_expr(call("only row", [all])?.expr))
    }

    /// The subquery's rows, and the comparison of `left` with one of them.
    fn matches(&mut self, left: &[Typed], op: Operator, query: &Query) -> Result<(Relation, Expr)> {
        let is_computed_later = left.iter().any(|value| self.calls.step_of(&value.expr) > Step::Row);
        super::refuse([(is_computed_later, "a comparison of several aggregates with a subquery's rows")])?;
        let rows = self.inner_rows(query, Some(left.len()))?;
        let rows = self.binder.relation(rows, None)?;
        let left = left
            .iter()
            .map(|value| if value.constant().is_some() { Ok(value.clone()) } else { as_outer(value, self.input) });
        let right = rows.columns.iter().map(|column| column.value.clone()).collect();
        Ok((rows, compare_rows(left.collect::<Result<_>>()?, op, right)?))
    }

    /// `left` and the subquery's one column, in the type in which they are compared.
    fn compared_with(&mut self, left: Typed, op: Operator, query: &Query) -> Result<(Box<Expr>, Subquery)> {
        let mut rows = self.inner_rows(query, Some(1))?;
        let mut both = comparable(vec![left, rows.outputs.remove(0).value], op)?;
        Ok((both.remove(0).into(), subquery(project(rows.plan, [both.remove(0).alias("the subquery's value")])?)))
    }

    /// Binds ANY over a subquery. If the comparison holds for no row and is unknown for some, the result is unknown.
    pub(super) fn any_row(&mut self, left: &ast::Expr, op: Operator, query: &Query) -> Result<Expr> {
        let mut left = self.operands(left)?;
        if left.len() > 1 {
            let (rows, holds) = self.matches(&left, op, query)?;
            let unknown = lit(ScalarValue::Boolean(None));
            return when(has_row(&rows, holds.clone())?, lit(true))
                .when(has_row(&rows, holds.is_null())?, unknown)
                .otherwise(lit(false))
                .sql();
        }
        let (expr, subquery) = self.compared_with(left.remove(0), op, query)?;
        Ok(match op == Operator::Eq && !self.binder.is_job() {
            true => Expr::InSubquery(InSubquery::new(expr, subquery, false)),
            false => Expr::SetComparison(SetComparison::new(expr, subquery, op, SetQuantifier::Any)),
        })
    }

    /// Binds the condition of WHERE or HAVING. These treat unknown as false, so IN needs only one join.
    pub(super) fn filter_condition(&mut self, expr: &ast::Expr) -> Result<Expr> {
        self.filter_part(expr, true)
    }

    /// Binds one part of a filter. `is_required` is true if no OR encloses the part.
    #[recursive::recursive]
    fn filter_part(&mut self, expr: &ast::Expr, is_required: bool) -> Result<Expr> {
        match expr {
            ast::Expr::Nested(inner) => self.filter_part(inner, is_required),
            ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                Ok(self.filter_part(left, is_required)?.and(self.filter_part(right, is_required)?))
            }
            ast::Expr::BinaryOp { left, op: BinaryOperator::Or, right } => {
                Ok(self.filter_part(left, false)?.or(self.filter_part(right, false)?))
            }
            ast::Expr::InSubquery { expr: left, subquery, negated } => match &self.operands(left)?[..] {
                [left] if is_required => {
                    let (left, subquery) = self.compared_with(left.clone(), Operator::Eq, subquery)?;
                    Ok(Expr::InSubquery(InSubquery::new(left, subquery, *negated)))
                }
                left if !negated && self.clause() == "WHERE" => {
                    self.matches(left, Operator::Eq, subquery).and_then(|(rows, holds)| has_row(&rows, holds))
                }
                _ => self.predicate(expr),
            },
            _ => self.expression(expr)?.require(&ColumnType::Boolean, self.clause()),
        }
    }
}

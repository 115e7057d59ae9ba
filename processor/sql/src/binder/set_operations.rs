//! Binds UNION, INTERSECT and EXCEPT.

use datafusion::common::NullEquality;
use datafusion::logical_expr::{Join, JoinConstraint, JoinType, LogicalPlan, Union};
use datafusion::sql::sqlparser::ast::{SetOperator, SetQuantifier};
use logmill_types::{Error, Result};

use super::aggregates::Clauses;
use super::casts::unify;
use super::comparisons::comparison_key;
use super::grouping::Grouping;
use super::over::{Window, add_windows};
use super::relation::{Output, Relation, Rows};
use super::scope::{Calls, Scope};
use super::{Binder, unsupported};
use crate::error::SqlResult;

fn distinct(Rows { plan, outputs }: Rows) -> Result<Rows> {
    let (plan, grouped) = Grouping::by(outputs.clone()).add_to(plan, &Calls::default(), Vec::new())?;
    let moved =
        |Output { name, value }| Ok(Output { name, value: value.with_expr(grouped.rewrite(value.expr.clone())?) });
    Ok(Rows { plan, outputs: outputs.into_iter().map(moved).collect::<Result<_>>()? })
}

impl Binder<'_> {
    /// Adds a column that numbers the copies of each row.
    fn with_copy_numbers(&mut self, rows: Rows) -> Result<Relation> {
        let input = self.relation(rows, None)?;
        let whole_row =
            input.columns.iter().map(|column| self.sort_key(column.value.clone())).collect::<Result<_>>()?;
        let mut scope = Scope::new(self, &input, "ALL");
        let value = scope.window_function(
            "row_number",
            Vec::new(),
            &Clauses::over("_copy", Window::new(whole_row, Vec::new())),
        )?;
        let (plan, mut outputs) = (add_windows(input.plan.clone(), &scope.calls)?, input.clone().into_rows().outputs);
        outputs.push(Output { name: "_copy".to_owned(), value });
        self.relation(Rows { plan, outputs }, None)
    }

    pub(super) fn set_operation(
        &mut self,
        op: SetOperator,
        quantifier: SetQuantifier,
        [mut left, mut right]: [Rows; 2],
    ) -> Result<Rows> {
        match quantifier {
            SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None => {}
            by_name => return Err(unsupported(format!("{op} {by_name}"))),
        }
        let (width, other_width) = (left.outputs.len(), right.outputs.len());
        if width != other_width {
            return Err(Error::invalid(format!("the two sides of {op} have {width} and {other_width} columns")));
        }
        for (left, right) in left.outputs.iter_mut().zip(&mut right.outputs) {
            let mut both = unify(vec![left.value.clone(), right.value.clone()], &op.to_string())?;
            (left.value, right.value) = (both.remove(0), both.remove(0));
            right.name.clone_from(&left.name);
        }

        if op == SetOperator::Union {
            let outputs = left.outputs.clone();
            let union = Union::try_new_with_loose_types(vec![left.project()?.into(), right.project()?.into()]).sql()?;
            let all = self.relation_of(LogicalPlan::Union(union), &outputs, None)?.into_rows();
            return if quantifier == SetQuantifier::All { Ok(all) } else { distinct(all) };
        }
        // With ALL, the first copy of a row meets the other side's first, the second its second, and so on.
        let (left, right) = match quantifier {
            SetQuantifier::All => (self.with_copy_numbers(left)?, self.with_copy_numbers(right)?),
            _ => (self.relation(distinct(left)?, None)?, self.relation(right, None)?),
        };
        let pairs = left.columns.iter().zip(&right.columns);
        let on = pairs.map(|(left, right)| {
            Ok((comparison_key(left.value.clone())?.expr, comparison_key(right.value.clone())?.expr))
        });
        let on = on.collect::<Result<_>>()?;
        let kind = if op == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
        let (Rows { plan, mut outputs }, nulls) = (left.into_rows(), NullEquality::NullEqualsNull);
        outputs.truncate(width);
        let join =
            Join::try_new(plan.into(), right.plan.into(), on, None, kind, JoinConstraint::On, nulls, false).sql()?;
        Ok(Rows { plan: LogicalPlan::Join(join), outputs })
    }
}

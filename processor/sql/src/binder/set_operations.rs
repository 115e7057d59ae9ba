//! Binds UNION, INTERSECT and EXCEPT.

use datafusion::common::NullEquality;
use datafusion::logical_expr::{Join, JoinConstraint, JoinType, LogicalPlan, Union};
use datafusion::sql::sqlparser::ast::{SetOperator, SetQuantifier};
use logmill_types::{Error, Result};

use super::casts::unify;
use super::comparisons::comparison_key;
use super::grouping::Grouping;
use super::relation::{Output, Rows};
use super::scope::Calls;
use super::{Binder, unsupported};
use crate::error::SqlResult;

fn distinct(Rows { plan, outputs }: Rows) -> Result<Rows> {
    let (plan, grouped) = Grouping::by(outputs.clone()).add_to(plan, &Calls::default(), Vec::new())?;
    let moved =
        |Output { name, value }| Ok(Output { name, value: value.with_expr(grouped.rewrite(value.expr.clone())?) });
    Ok(Rows { plan, outputs: outputs.into_iter().map(moved).collect::<Result<_>>()? })
}

impl Binder<'_> {
    pub(super) fn set_operation(
        &mut self,
        op: SetOperator,
        quantifier: SetQuantifier,
        [mut left, mut right]: [Rows; 2],
    ) -> Result<Rows> {
        match quantifier {
            SetQuantifier::All if op != SetOperator::Union => {
                return Err(unsupported(format!("{op} ALL"))
                    .with_help("leave out ALL, or join the two sides' counts of each row"));
            }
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
        let (left, right) = (self.relation(distinct(left)?, None)?, self.relation(right, None)?);
        let pairs = left.columns.iter().zip(&right.columns);
        let on = pairs.map(|(left, right)| {
            Ok((comparison_key(left.value.clone())?.expr, comparison_key(right.value.clone())?.expr))
        });
        let on = on.collect::<Result<_>>()?;
        let kind = if op == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
        let (Rows { plan, outputs }, nulls) = (left.into_rows(), NullEquality::NullEqualsNull);
        let join =
            Join::try_new(plan.into(), right.plan.into(), on, None, kind, JoinConstraint::On, nulls, false).sql()?;
        Ok(Rows { plan: LogicalPlan::Join(join), outputs })
    }
}

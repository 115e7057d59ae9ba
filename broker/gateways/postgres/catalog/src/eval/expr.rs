//! Evaluates expressions on the rows that are in the slots.

use logmill_types::Result;
use recursive::recursive;

use super::Evaluator;
use crate::error::bad_value;
use crate::functions::Call;
use crate::plan::{Comparison, Expr, Operator, Query, SubqueryKind};
use crate::value::Value;

/// Each value counts as a step for every so many of its bytes, which also bounds the memory of passing values.
const BYTES_PER_STEP: usize = 8;

impl Evaluator<'_> {
    pub(super) fn eval(&mut self, expr: &Expr) -> Result<Value> {
        let value = match expr {
            Expr::Constant(value) => value.clone(),
            Expr::Parameter(position) => self.parameters[*position].clone(),
            Expr::ObjectName(position) => self.object_names[*position].clone(),
            Expr::Column(column) => self.slots[column.slot].0.as_ref().map(|row| row[column.index].clone()).into(),
            Expr::Call(operator, operands) => self.call(operator, operands)?,
            Expr::Subquery(kind, query) => self.subquery(*kind, query)?,
        };
        self.budget.work(1 + value.heap_bytes() / BYTES_PER_STEP)?;
        Ok(value)
    }

    pub(super) fn eval_all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Value>> {
        exprs.into_iter().map(|expr| self.eval(expr)).collect()
    }

    /// Evaluates expressions whose values will be kept.
    pub(super) fn kept<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Value>> {
        let values = self.eval_all(exprs)?;
        self.keep(values)
    }

    /// Whether a condition is true. One that is left out is.
    pub(super) fn holds(&mut self, condition: Option<&Expr>) -> Result<bool> {
        condition.map_or(Ok(true), |condition| Ok(self.eval(condition)? == Value::Boolean(true)))
    }

    fn subquery(&mut self, kind: SubqueryKind, query: &Query) -> Result<Value> {
        let rows = self.cached_query(query)?;
        match (kind, rows.as_slice()) {
            (SubqueryKind::Exists, rows) => Ok((!rows.is_empty()).into()),
            (SubqueryKind::Array, rows) => Ok(Value::array(rows.iter().map(|row| row[0].clone()))),
            (SubqueryKind::Scalar, []) => Ok(Value::Null),
            (SubqueryKind::Scalar, [row]) => Ok(row[0].clone()),
            (SubqueryKind::Scalar, _) => Err(bad_value("a subquery that is used as a value returned several rows")),
        }
    }

    #[recursive]
    fn call(&mut self, operator: &Operator, operands: &[Expr]) -> Result<Value> {
        match operator {
            Operator::And | Operator::Or => {
                let decisive = *operator == Operator::Or;
                connect(decisive, operands.iter().map(|operand| Ok(self.eval(operand)?.boolean())))
            }
            Operator::Not => Ok(self.eval(&operands[0])?.boolean().map(|value| !value).into()),
            Operator::Case => self.choose(&true.into(), operands),
            Operator::Switch => {
                let subject = self.eval(&operands[0])?;
                self.choose(&subject, &operands[1..])
            }
            Operator::Coalesce => {
                let mut values = operands.iter().map(|operand| self.eval(operand));
                values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))
            }
            Operator::NullIf => {
                let value = self.eval(&operands[0])?;
                Ok(if value == self.eval(&operands[1])? { Value::Null } else { value })
            }
            Operator::NotDistinct => Ok((self.eval(&operands[0])? == self.eval(&operands[1])?).into()),
            Operator::Between => {
                let values = self.eval_all(operands)?;
                let bounds = [Comparison::GreaterOrEqual, Comparison::LessOrEqual].into_iter().zip(&values[1..]);
                connect(false, bounds.map(|(comparison, bound)| self.compare(comparison, &values[0], bound)))
            }
            Operator::Compare(comparison) => {
                let (left, right) = (self.eval(&operands[0])?, self.eval(&operands[1])?);
                Ok(self.compare(*comparison, &left, &right)?.into())
            }
            Operator::Quantified { comparison, all } => match (self.eval(&operands[0])?, self.eval(&operands[1])?) {
                (_, Value::Null) => Ok(Value::Null),
                (left, array) => connect(!all, array.items().iter().map(|item| self.compare(*comparison, &left, item))),
            },
            Operator::InSet => self.in_set(&operands[0], &operands[1]),
            Operator::Array => Ok(Value::array(self.eval_all(operands)?)),
            Operator::Field(position) => Ok(self.eval(&operands[0])?.items().get(*position).cloned().into()),
            Operator::Cast { from, to } => {
                let value = self.eval(&operands[0])?;
                self.cast(&value, *from, *to)
            }
            Operator::Function(function, kinds) => {
                let arguments = self.eval_all(operands)?;
                if !function.takes_nulls && arguments.iter().any(Value::is_null) {
                    return Ok(Value::Null);
                }
                self.budget.work(4)?;
                (function.run)(&Call { arguments: &arguments, kinds, catalog: self.catalog })
            }
        }
    }

    /// Returns the result of the first pair that starts with `subject`, or else the operand after the pairs.
    fn choose(&mut self, subject: &Value, operands: &[Expr]) -> Result<Value> {
        for branch in operands.chunks(2) {
            let value = self.eval(&branch[0])?;
            match branch.get(1) {
                Some(result) if value == *subject && !value.is_null() => return self.eval(result),
                Some(_) => {}
                None => return Ok(value),
            }
        }
        Ok(Value::Null)
    }

    fn compare(&mut self, comparison: Comparison, left: &Value, right: &Value) -> Result<Option<bool>> {
        if left.is_null() || right.is_null() {
            return Ok(None);
        }
        Ok(Some(match comparison {
            Comparison::Equal => left == right,
            Comparison::NotEqual => left != right,
            Comparison::Less => left < right,
            Comparison::LessOrEqual => left <= right,
            Comparison::Greater => left > right,
            Comparison::GreaterOrEqual => left >= right,
            Comparison::Matches { syntax, negated } => {
                let (text, pattern) = (left.text().unwrap_or_default(), right.text().unwrap_or_default());
                self.patterns.matches(text, pattern, syntax, &mut self.budget)? != negated
            }
        }))
    }

    fn in_set(&mut self, value: &Expr, array: &Expr) -> Result<Value> {
        let key: *const Expr = array;
        if !self.sets.contains_key(&key) {
            let array = self.eval(array)?;
            self.budget.allocate(array.heap_bytes())?;
            self.sets.insert(key, (!array.is_null()).then(|| array.items().iter().cloned().collect()));
        }
        let value = self.eval(value)?;
        Ok(match &self.sets[&key] {
            Some(set) if set.is_empty() => false.into(),
            Some(set) if !value.is_null() && set.contains(&value) => true.into(),
            Some(set) if !value.is_null() && !set.contains(&Value::Null) => false.into(),
            _ => Value::Null,
        })
    }
}

/// Computes OR if `decisive` is true, and AND if it is false. It stops at the first operand that has that value.
fn connect(decisive: bool, operands: impl Iterator<Item = Result<Option<bool>>>) -> Result<Value> {
    let mut result = Some(!decisive);
    for operand in operands {
        match operand? {
            Some(value) if value == decisive => return Ok(decisive.into()),
            Some(_) => {}
            None => result = None,
        }
    }
    Ok(result.into())
}

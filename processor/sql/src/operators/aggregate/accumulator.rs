//! What an aggregate function remembers of one group. Any two can be merged, in any order.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use arrow::datatypes::i256;
use logmill_formats::ColumnType;
use serde::{Deserialize, Serialize};

use super::value::Value;
use crate::plan::{Call, Function};

/// What an accumulator of fixed size takes in a step, about.
const FIXED_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Accumulator {
    Count(u64),
    /// `carry` counts the wraps of `sum`, so whether a sum fits does not depend on the order of its terms.
    ExactSum {
        count: u64,
        sum: i128,
        carry: i64,
    },
    FloatSum {
        count: u64,
        sum: f64,
    },
    Min(Value<'static>),
    Max(Value<'static>),
    /// `squares` is the sum of the squared distances from the mean.
    Moments {
        count: u64,
        mean: f64,
        squares: f64,
    },
    /// Encoded values on their way to their owner, which keeps each as a state entry of its own.
    Distinct(BTreeSet<Vec<u8>>),
}

impl Accumulator {
    pub fn new(call: &Call) -> Self {
        let is_float = matches!(call.argument, Some((_, ColumnType::Float | ColumnType::Double)));
        match call.function {
            Function::Count => Self::Count(0),
            Function::Sum | Function::Average if is_float => Self::FloatSum { count: 0, sum: 0.0 },
            Function::Sum | Function::Average => Self::ExactSum { count: 0, sum: 0, carry: 0 },
            Function::Min => Self::Min(Value::Null),
            Function::Max => Self::Max(Value::Null),
            Function::Variance { .. } => Self::Moments { count: 0, mean: 0.0, squares: 0.0 },
        }
    }

    /// One for rows that have not reached their owner.
    pub fn partial(call: &Call) -> Self {
        if call.distinct { Self::Distinct(BTreeSet::new()) } else { Self::new(call) }
    }

    /// Takes in one value, unless it is NULL. Returns by how many bytes the accumulator grew.
    #[inline]
    pub fn add(&mut self, value: Value<'_>) -> usize {
        match (self, value) {
            (_, Value::Null) => {}
            (Self::Count(count), _) => *count += 1,
            (Self::ExactSum { count, sum, carry }, Value::Int(term)) => add_exact(count, sum, carry, 1, term.into()),
            (Self::ExactSum { count, sum, carry }, Value::Decimal(term)) => add_exact(count, sum, carry, 1, term),
            (Self::FloatSum { count, sum }, Value::Float(term)) => (*count, *sum) = (*count + 1, *sum + term),
            (Self::Min(least), value) => return keep_if(Ordering::Less, least, value),
            (Self::Max(greatest), value) => return keep_if(Ordering::Greater, greatest, value),
            (moments @ Self::Moments { .. }, Value::Float(mean)) => {
                moments.merge(&Self::Moments {
                    count: 1,
                    mean,
                    squares: if mean.is_finite() { 0.0 } else { f64::NAN },
                });
            }
            (Self::Distinct(seen), value) => {
                let mut encoded = Vec::new();
                value.encode(&mut encoded);
                let size = encoded.len();
                return if seen.insert(encoded) { size + DISTINCT_ENTRY_BYTES } else { 0 };
            }
            (accumulator, value) => unreachable!("{accumulator:?} was planned for another type than that of {value:?}"),
        }
        0
    }

    /// Takes in another of the same call. Returns whether that changed anything.
    pub fn merge(&mut self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Count(0) | Self::Min(Value::Null) | Self::Max(Value::Null))
            | (_, Self::ExactSum { count: 0, .. } | Self::FloatSum { count: 0, .. } | Self::Moments { count: 0, .. }) =>
            {
                return false;
            }
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::ExactSum { count, sum, carry }, Self::ExactSum { count: terms, sum: term, carry: carried }) => {
                add_exact(count, sum, carry, *terms, *term);
                *carry += carried;
            }
            (Self::FloatSum { count, sum }, Self::FloatSum { count: terms, sum: term }) => {
                (*count, *sum) = (*count + terms, *sum + term);
            }
            (Self::Min(least), Self::Min(value)) if beats(Ordering::Less, value, least) => least.clone_from(value),
            (Self::Max(most), Self::Max(value)) if beats(Ordering::Greater, value, most) => most.clone_from(value),
            (Self::Min(_) | Self::Max(_), _) => return false,
            (empty @ Self::Moments { count: 0, .. }, _) => empty.clone_from(other),
            // Chan's formula, which stays accurate when the mean is far from zero.
            (Self::Moments { count, mean, squares }, Self::Moments { count: more, mean: theirs, squares: added }) => {
                let (distance, share) = (theirs - *mean, *more as f64 / (*count + more) as f64);
                *squares += added + distance * distance * *count as f64 * share;
                *mean += distance * share;
                *count += more;
            }
            (own, other) => unreachable!("{own:?} and {other:?} are not of one call"),
        }
        true
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Min(Value::Text(text)) | Self::Max(Value::Text(text)) => FIXED_BYTES + text.len(),
            _ => FIXED_BYTES,
        }
    }

    /// `None` if the result does not fit its type.
    pub fn result(&self, call: &Call) -> Option<Value<'_>> {
        Some(match (self, call.function) {
            (Self::Count(count), _) => Value::Int(*count as i64),
            (Self::ExactSum { count: 0, .. } | Self::FloatSum { count: 0, .. } | Self::Distinct(_), _) => Value::Null,
            (Self::ExactSum { count, sum, carry }, function) => {
                let total = i256::from_i128(*sum).wrapping_add(i256::from_parts(0, (*carry).into()));
                let result = exact_result(function, (&call.argument.as_ref()?.1, &call.result.kind), *count, total)?;
                if matches!(call.result.kind, ColumnType::Decimal { .. }) {
                    Value::Decimal(result)
                } else {
                    Value::Int(result as i64)
                }
            }
            (Self::FloatSum { count, sum }, Function::Average) => Value::Float(sum / *count as f64),
            (Self::FloatSum { sum, .. }, _) => Value::Float(*sum),
            (Self::Min(value) | Self::Max(value), _) => value.clone(),
            (Self::Moments { count, squares, .. }, Function::Variance { of_sample, root }) => {
                match count.saturating_sub(of_sample.into()) {
                    0 => Value::Null,
                    freedom if root => Value::Float((squares / freedom as f64).sqrt()),
                    freedom => Value::Float(squares / freedom as f64),
                }
            }
            (Self::Moments { .. }, _) => return None,
        })
    }
}

/// What the state entry of a distinct value takes beyond the value, about.
const DISTINCT_ENTRY_BYTES: usize = 40;

#[inline]
fn add_exact(count: &mut u64, sum: &mut i128, carry: &mut i64, terms: u64, term: i128) {
    let (total, wrapped) = sum.overflowing_add(term);
    (*count, *sum) = (*count + terms, total);
    if wrapped {
        *carry += term.signum() as i64;
    }
}

#[inline]
fn beats(wanted: Ordering, candidate: &Value<'_>, best: &Value<'_>) -> bool {
    candidate.compare(best).is_none_or(|order| order == wanted)
}

#[inline]
fn keep_if(wanted: Ordering, best: &mut Value<'static>, candidate: Value<'_>) -> usize {
    if !beats(wanted, &candidate, best) {
        return 0;
    }
    let length = |value: &Value<'_>| if let Value::Text(text) = value { text.len() } else { 0 };
    let growth = length(&candidate).saturating_sub(length(best));
    *best = candidate.into_owned();
    growth
}

/// A sum or an average of exact numbers, from the argument's type to the result's. `None` if it does not fit.
pub(crate) fn exact_result(
    function: Function,
    (from, to): (&ColumnType, &ColumnType),
    count: u64,
    total: i256,
) -> Option<i128> {
    let scale = |kind: &ColumnType| if let ColumnType::Decimal { scale, .. } = kind { u32::from(*scale) } else { 0 };
    let factor = 10i128.checked_pow(scale(to).checked_sub(scale(from))?)?;
    let result = match function {
        Function::Sum if factor == 1 => total,
        _ => {
            let divisor = if function == Function::Average { count } else { 1 };
            total.checked_mul(i256::from_i128(factor))?.checked_div(i256::from_i128(divisor.into()))?
        }
    };
    result.to_i128().filter(|result| match to {
        ColumnType::Decimal { precision, .. } => result.unsigned_abs() < 10u128.pow((*precision).into()),
        _ => i64::try_from(*result).is_ok(),
    })
}

//! What an aggregate function remembers in a fixed size. Any two of one call can be merged, in any order.

use arrow::datatypes::i256;
use logmill_formats::ColumnType;
use serde::{Deserialize, Serialize};

use crate::flow::cell::{self, NULL};
use crate::flow::operators::sorted;
use crate::functions::FloatSum;
use crate::operators::exact_result;
use crate::plan::Function;
use crate::plan::graph::{Call, Measure};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::flow) enum Scalar {
    Count(i64),
    /// The sum is its upper and its lower 128 bits, so whether it fits does not depend on the order of its terms.
    Exact {
        count: i64,
        upper: i128,
        lower: i128,
    },
    Float(FloatSum),
    /// An element, or nothing.
    Least(#[serde(with = "serde_bytes")] Vec<u8>),
    Greatest(#[serde(with = "serde_bytes")] Vec<u8>),
}

impl Call {
    /// Gives `take` what a row adds to the call, if anything: its value, after what that is ordered by.
    pub(in crate::flow) fn with_element(&self, cells: &[&[u8]], take: impl FnOnce(&[u8])) {
        if self.is_retired {
            return;
        }
        let value = self.argument.as_ref().map_or(&[][..], |(at, _)| cells[*at]);
        if self.filter.is_some_and(|at| cell::int(cells[at]) == 0) || value == NULL && !self.keeps_nulls {
            return;
        }
        if self.order.is_empty() {
            return take(value);
        }
        let mut element = Vec::new();
        sorted::put_entry(&mut element, &self.order, cells, value);
        take(&element);
    }

    pub(super) fn value_of<'a>(&self, element: &'a [u8]) -> &'a [u8] {
        if self.order.is_empty() { element } else { sorted::payload(element) }
    }
}

/// The lower half is kept signed, so that a small negative sum is small when it is stored.
fn joined(upper: i128, lower: i128) -> i256 {
    i256::from_parts(0, upper).wrapping_add(i256::from_i128(lower))
}

impl Scalar {
    pub fn new(call: &Call) -> Self {
        let is_float = matches!(call.argument, Some((_, ColumnType::Float | ColumnType::Double)));
        match call.measure {
            Measure::Basic(Function::Sum | Function::Average) if is_float => Self::Float(FloatSum::new(false)),
            Measure::Basic(Function::Sum | Function::Average) => Self::Exact { count: 0, upper: 0, lower: 0 },
            Measure::Basic(Function::Variance { .. }) => Self::Float(FloatSum::new(true)),
            Measure::Basic(Function::Min) => Self::Least(Vec::new()),
            Measure::Basic(Function::Max) => Self::Greatest(Vec::new()),
            _ => Self::Count(0),
        }
    }

    fn add_exact(&mut self, terms: i64, sum: i256) {
        if let Self::Exact { count, upper, lower } = self {
            let (low, high) = joined(*upper, *lower).wrapping_add(sum).to_parts();
            (*count, *upper, *lower) = (*count + terms, high.wrapping_add(i128::from((low as i128) < 0)), low as i128);
        }
    }

    #[inline]
    pub fn add(&mut self, element: &[u8], weight: i64) {
        match self {
            Self::Count(count) => *count += weight,
            Self::Exact { .. } => {
                let term = i256::from_i128(cell::wide(element));
                self.add_exact(weight, if weight == 1 { term } else { term.wrapping_mul(weight.into()) });
            }
            Self::Float(sum) => sum.add(cell::float(element), weight),
            Self::Least(best) if best.is_empty() || *element < **best => element.clone_into(best),
            Self::Greatest(best) if *element > **best => element.clone_into(best),
            Self::Least(_) | Self::Greatest(_) => {}
        }
    }

    pub fn merge(&mut self, other: &Self) {
        match (self, other) {
            (own, Self::Count(more)) => own.add(&[], *more),
            (own, Self::Exact { count, upper, lower }) => own.add_exact(*count, joined(*upper, *lower)),
            (Self::Float(own), Self::Float(other)) => own.merge(other),
            (own, Self::Least(best) | Self::Greatest(best)) if !best.is_empty() => own.add(best, 1),
            _ => {}
        }
    }

    /// Appends the result's cell, or says why there is none.
    pub fn write(&self, call: &Call, out: &mut Vec<u8>) -> Result<(), String> {
        match (self, &call.measure) {
            (Self::Count(count), _) => cell::put_int(out, *count),
            (Self::Least(best) | Self::Greatest(best), _) if !best.is_empty() => {
                out.extend_from_slice(call.value_of(best))
            }
            (Self::Exact { count: count @ 1.., upper, lower }, Measure::Basic(function)) => {
                let kinds = call.argument.as_ref().map(|(_, kind)| (kind, &call.result.kind));
                let result =
                    kinds.and_then(|kinds| exact_result(*function, kinds, *count as u64, joined(*upper, *lower)));
                cell::put_int(
                    out,
                    result.ok_or_else(|| format!("`{}` is too large for {}", call.result.name, call.result.kind))?,
                );
            }
            (Self::Float(sum), Measure::Basic(Function::Sum)) if sum.count > 0 => cell::put_float(out, sum.sum()),
            (Self::Float(sum), Measure::Basic(Function::Average)) if sum.count > 0 => {
                cell::put_float(out, sum.sum() / sum.count as f64);
            }
            (Self::Float(sum), Measure::Basic(Function::Variance { of_sample, root }))
                if sum.count > i64::from(*of_sample) =>
            {
                let variance = sum.spread() / (sum.count - i64::from(*of_sample)) as f64;
                cell::put_float(out, if *root { variance.sqrt() } else { variance });
            }
            _ => out.extend_from_slice(NULL),
        }
        Ok(())
    }
}

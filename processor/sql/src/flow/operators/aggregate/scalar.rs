//! What an aggregate function remembers in a fixed size. Any two of one call can be merged, in any order.

use arrow::datatypes::i256;
use logmill_formats::ColumnType;
use logmill_types::varint;
use serde::{Deserialize, Serialize};

use crate::cell::{self, NULL, Short};
use crate::flow::operators::sorted;
use crate::functions::FloatSum;
use crate::plan::{Call, Function, Measure};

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
    Least(#[serde(with = "as_bytes")] Short),
    Greatest(#[serde(with = "as_bytes")] Short),
}

mod as_bytes {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Short;

    pub fn serialize<S: Serializer>(element: &Short, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(element)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Short, D::Error> {
        <&[u8]>::deserialize(deserializer).map(Short::from_slice)
    }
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

/// A sum or an average of exact numbers, from the argument's type to the result's. `None` if it does not fit.
fn exact_result(function: Function, (from, to): (&ColumnType, &ColumnType), count: u64, total: i256) -> Option<i128> {
    if let (Function::Sum, ColumnType::BigInt, false) = (function, to, matches!(from, ColumnType::Decimal { .. })) {
        return total.to_i128().filter(|total| i64::try_from(*total).is_ok());
    }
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

impl Scalar {
    pub fn new(call: &Call) -> Self {
        let is_float = matches!(call.argument, Some((_, ColumnType::Float | ColumnType::Double)));
        match call.measure {
            Measure::Basic(Function::Sum | Function::Average) if is_float => Self::Float(FloatSum::new(false)),
            Measure::Basic(Function::Sum | Function::Average) => Self::Exact { count: 0, upper: 0, lower: 0 },
            Measure::Basic(Function::Variance { .. }) => Self::Float(FloatSum::new(true)),
            Measure::Basic(Function::Min) => Self::Least(Short::new()),
            Measure::Basic(Function::Max) => Self::Greatest(Short::new()),
            _ => Self::Count(0),
        }
    }

    /// What a group begins with. If the result is computed from the group's elements, it only counts them.
    pub fn of_group(call: &Call) -> Self {
        if call.reads_bag() { Self::Count(0) } else { Self::new(call) }
    }

    pub fn exact(count: i64, sum: i256) -> Self {
        let (low, high) = sum.to_parts();
        Self::Exact { count, upper: high.wrapping_add(i128::from((low as i128) < 0)), lower: low as i128 }
    }

    #[inline]
    fn add_exact(&mut self, terms: i64, their_upper: i128, their_lower: i128) {
        let Self::Exact { count, upper, lower } = self else { return };
        match lower.checked_add(their_lower).filter(|_| their_upper == 0) {
            Some(sum) => (*count, *lower) = (*count + terms, sum),
            None => {
                *self =
                    Self::exact(*count + terms, joined(*upper, *lower).wrapping_add(joined(their_upper, their_lower)))
            }
        }
    }

    /// Adds a whole number or a decimal to a sum.
    #[inline]
    pub fn add_number(&mut self, term: i128, weight: i64) {
        match weight {
            1 => self.add_exact(1, 0, term),
            _ => _ = self.merge(&Self::exact(weight, i256::from_i128(term).wrapping_mul(weight.into()))),
        }
    }

    /// Keeps the element if it is the least or the greatest so far, and then returns how much longer it is.
    #[inline]
    pub fn offer(&mut self, element: &[u8]) -> Option<usize> {
        let best = match self {
            Self::Least(best) if best.is_empty() || cell::precedes(element, best) => best,
            Self::Greatest(best) if cell::precedes(best, element) => best,
            _ => return None,
        };
        let growth = element.len().saturating_sub(best.len());
        *best = Short::from_slice(element);
        Some(growth)
    }

    #[inline]
    pub fn add(&mut self, element: &[u8], weight: i64) {
        match self {
            Self::Count(count) => *count += weight,
            Self::Exact { .. } => self.add_number(cell::wide(element), weight),
            Self::Float(sum) => sum.add(cell::float(element), weight),
            Self::Least(_) | Self::Greatest(_) => _ = self.offer(element),
        }
    }

    /// Returns whether that may have changed it.
    #[inline]
    pub fn merge(&mut self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Count(0) | Self::Exact { count: 0, upper: 0, lower: 0 }) => return false,
            (Self::Count(count), Self::Count(more)) => *count += more,
            (own, Self::Exact { count, upper, lower }) => own.add_exact(*count, *upper, *lower),
            (Self::Float(own), Self::Float(other)) if !other.is_empty() => own.merge(other),
            (own, Self::Least(best) | Self::Greatest(best)) if !best.is_empty() => return own.offer(best).is_some(),
            _ => return false,
        }
        true
    }

    /// Appends what `postcard` makes of it. The most frequent forms are written here, since that is faster.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Count(count) => {
                out.push(0);
                varint::write_signed(out, *count);
            }
            Self::Exact { count, upper: 0, lower } if let Ok(lower) = i64::try_from(*lower) => {
                out.push(1);
                [*count, 0, lower].into_iter().for_each(|number| varint::write_signed(out, number));
            }
            Self::Least(best) | Self::Greatest(best) => {
                out.push(if matches!(self, Self::Least(_)) { 3 } else { 4 });
                varint::write_bytes(out, best);
            }
            _ => _ = postcard::to_io(self, out).expect("a Vec takes any write"),
        }
    }

    /// Takes one from the front of `input`.
    #[inline]
    pub fn decode(input: &mut &[u8]) -> Option<Self> {
        let (tag, mut rest) = input.split_first()?;
        let mut number = || varint::read(&mut rest).map(varint::unzigzag);
        let scalar = match tag {
            0 => Self::Count(number()?),
            1 if let (Some(count), Some(0), Some(lower)) = (number(), number(), number()) => {
                Self::Exact { count, upper: 0, lower: lower.into() }
            }
            3 => Self::Least(Short::from_slice(varint::read_bytes(&mut rest)?)),
            4 => Self::Greatest(Short::from_slice(varint::read_bytes(&mut rest)?)),
            _ => {
                let (scalar, after) = postcard::take_from_bytes(input).ok()?;
                rest = after;
                scalar
            }
        };
        *input = rest;
        Some(scalar)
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

#[cfg(test)]
#[test]
fn a_scalar_is_stored_as_postcard_writes_it() {
    let sums = [0, -1, i64::MAX.into(), i128::from(i64::MIN) - 1, i128::MAX].map(i256::from_i128);
    let sums = sums.into_iter().chain([i256::MIN, i256::from_parts(5, 1)]).map(|sum| Scalar::exact(-300, sum));
    let others = [Scalar::Count(i64::MIN), Scalar::Float(FloatSum::of_sum(2, 0.5)), Scalar::Least(Short::new())];
    for scalar in sums.chain(others).chain([Scalar::Greatest(Short::from_elem(7, 200))]) {
        let mut encoded = Vec::new();
        scalar.encode(&mut encoded);
        assert_eq!(encoded, postcard::to_stdvec(&scalar).unwrap());
        let mut input = &encoded[..];
        assert_eq!((Scalar::decode(&mut input), input.len()), (Some(scalar), 0));
    }
}

//! Floating-point sums that support retraction. They keep about 32 digits, so adding and then retracting a large term
//! does not erase the small terms.

use serde::{Deserialize, Serialize};

/// A number and its rounding error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Wide(f64, f64);

impl Wide {
    fn product(a: f64, b: f64) -> Self {
        let product = a * b;
        Self(product, if b.abs() == 1.0 || !product.is_finite() { 0.0 } else { a.mul_add(b, -product) })
    }

    fn times(self, factor: f64) -> Self {
        Self::product(self.0, factor).plus(Self(self.1 * factor, 0.0))
    }

    fn plus(self, other: Self) -> Self {
        let sum = self.0 + other.0;
        if !sum.is_finite() {
            return Self(sum, 0.0);
        }
        let share = sum - self.0;
        let error = (self.0 - (sum - share)) + (other.0 - share) + self.1 + other.1;
        Self(sum + error, error - ((sum + error) - sum))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FloatSum {
    pub count: i64,
    sum: Wide,
    /// The sum of squares, which is kept only for a variance.
    squares: Option<Wide>,
    /// How many terms are negative infinity, positive infinity and NaN.
    odd: [i64; 3],
}

impl FloatSum {
    pub fn new(keeps_squares: bool) -> Self {
        Self { squares: keeps_squares.then(Wide::default), ..Self::default() }
    }

    /// The sum of `count` terms that add up to `sum`.
    pub fn of_sum(count: i64, sum: f64) -> Self {
        let mut total = Self::new(false);
        total.add(sum, 1);
        Self { count, ..total }
    }

    /// The sums of `count` terms with this mean. `spread` is the sum of their squared distances from it.
    pub fn of_moments(count: i64, mean: f64, spread: f64) -> Self {
        let mut total = Self::new(true);
        total.add(if spread.is_nan() { spread } else { mean }, count);
        Self { squares: total.squares.map(|squares| squares.plus(Wide(spread, 0.0))), ..total }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::new(self.squares.is_some())
    }

    #[inline]
    pub fn add(&mut self, term: f64, weight: i64) {
        self.count += weight;
        if !term.is_finite() {
            return self.odd[if term.is_nan() { 2 } else { usize::from(term > 0.0) }] += weight;
        }
        self.sum = self.sum.plus(Wide::product(term, weight as f64));
        self.squares = self.squares.map(|squares| squares.plus(Wide::product(term, term).times(weight as f64)));
    }

    pub fn merge(&mut self, other: &Self) {
        (self.count, self.sum) = (self.count + other.count, self.sum.plus(other.sum));
        self.squares = self.squares.zip(other.squares).map(|(own, theirs)| own.plus(theirs));
        self.odd = std::array::from_fn(|at| self.odd[at] + other.odd[at]);
        if self.count == 0 {
            *self = Self::new(self.squares.is_some());
        }
    }

    pub fn sum(&self) -> f64 {
        let odd =
            [f64::NEG_INFINITY, f64::INFINITY, f64::NAN].into_iter().zip(self.odd).filter(|(_, count)| *count > 0);
        odd.fold(self.sum.0, |sum, (term, _)| sum + term)
    }

    /// The sum of the squared distances from the mean.
    pub fn spread(&self) -> f64 {
        let Some(squares) = self.squares.filter(|_| self.odd == [0; 3]) else { return f64::NAN };
        let square_of_sum = self.sum.times(self.sum.0).plus(self.sum.times(self.sum.1));
        let spread = squares.times(self.count as f64).plus(square_of_sum.times(-1.0)).0 / self.count as f64;
        // A remainder below the precision of the sums is only rounding error.
        if spread.abs() <= squares.0 * 1e-28 { 0.0 } else { spread.abs() }
    }
}

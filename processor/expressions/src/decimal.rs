//! Implements exact numbers of up to 38 digits. All rounding is half away from zero.

use std::cmp::Ordering;
use std::fmt;

use arrow::datatypes::i256;
use logmill_formats::ColumnType;
use logmill_text::numbers;

pub const MAX_PRECISION: u8 = 38;

#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    /// The number times ten to the power of `scale`.
    pub unscaled: i128,
    pub scale: u8,
}

/// The powers of ten that have up to 39 digits.
const POWERS: [i128; MAX_PRECISION as usize + 1] = {
    let (mut powers, mut exponent) = ([1; _], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Returns ten to the power of `exponent`, or `None` if that has more than 76 digits.
fn power_of_ten(exponent: u32) -> Option<i256> {
    POWERS.get(exponent as usize).copied().map(i256::from_i128).or_else(|| i256::from_i128(10).checked_pow(exponent))
}

fn rounded_quotient(dividend: i256, divisor: i256) -> Option<i256> {
    let (quotient, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?.wrapping_abs());
    let is_half_or_more = rest >= divisor.wrapping_abs() - rest;
    Some(if is_half_or_more { quotient + dividend.signum() * divisor.signum() } else { quotient })
}

impl Decimal {
    pub fn whole(unscaled: impl Into<i128>) -> Self {
        Self { unscaled: unscaled.into(), scale: 0 }
    }

    /// Parses a number at the scale that it is written with. Returns `None` unless it is a number of up to 38 digits.
    pub fn parse(text: &str) -> Option<Self> {
        let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let decimals = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
        let scale = (decimals - i64::from(exponent.parse::<i32>().ok()?)).max(0);
        let number = Self::parse_rounded(text, u8::try_from(scale).ok().filter(|scale| *scale <= MAX_PRECISION)?)?;
        number.fits(MAX_PRECISION).then_some(number)
    }

    pub(crate) fn parse_rounded(text: &str, scale: u8) -> Option<Self> {
        let cut = numbers::scaled(text.as_bytes(), scale.into()).ok()?;
        let next = if cut.exact { 0 } else { numbers::scaled(text.as_bytes(), i64::from(scale) + 1).ok()?.value % 10 };
        Some(Self { unscaled: cut.value + next / 5, scale })
    }

    /// The narrowest type that holds it.
    pub fn kind(self) -> ColumnType {
        let digits = self.unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
        ColumnType::Decimal { precision: digits.max(self.scale), scale: self.scale }
    }

    pub(crate) fn fits(self, precision: u8) -> bool {
        POWERS.get(usize::from(precision)).is_none_or(|limit| self.unscaled.unsigned_abs() < limit.unsigned_abs())
    }

    /// Returns the unscaled value at `scale`, which must be at least the number's own scale.
    fn widened(self, scale: u8) -> i256 {
        i256::from_i128(self.unscaled).wrapping_mul(i256::from_i128(POWERS[usize::from(scale - self.scale)]))
    }

    fn narrowed(digits: i256, from: u8, scale: u8) -> Option<Self> {
        let digits = match from.cmp(&scale) {
            Ordering::Equal => digits,
            Ordering::Less => digits.checked_mul(power_of_ten((scale - from).into())?)?,
            Ordering::Greater => rounded_quotient(digits, power_of_ten((from - scale).into())?)?,
        };
        Some(Self { unscaled: digits.to_i128()?, scale })
    }

    #[inline]
    pub(crate) fn rescaled(self, scale: u8) -> Option<Self> {
        if scale == self.scale { Some(self) } else { Self::narrowed(i256::from_i128(self.unscaled), self.scale, scale) }
    }

    pub(crate) fn negated(self) -> Self {
        Self { unscaled: -self.unscaled, ..self }
    }

    pub(crate) fn plus(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        if self.scale == other.scale {
            return Some(Self { unscaled: self.unscaled.checked_add(other.unscaled)?, scale });
        }
        Self::narrowed(self.widened(scale) + other.widened(scale), scale, scale)
    }

    #[inline]
    pub(crate) fn times(self, other: Self, scale: u8) -> Option<Self> {
        if let (Ok(own), Ok(theirs)) = (i64::try_from(self.unscaled), i64::try_from(other.unscaled)) {
            let product = Self { unscaled: i128::from(own) * i128::from(theirs), scale: self.scale + other.scale };
            return product.rescaled(scale);
        }
        let product = i256::from_i128(self.unscaled).wrapping_mul(i256::from_i128(other.unscaled));
        Self::narrowed(product, self.scale + other.scale, scale)
    }

    /// Divides to `scale` digits after the point. `scale` must be at least the dividend's scale.
    pub(crate) fn divided_by(self, other: Self, scale: u8) -> Option<Self> {
        let shift = power_of_ten((scale - self.scale + other.scale).into())?;
        let dividend = i256::from_i128(self.unscaled).checked_mul(shift)?;
        Self::narrowed(rounded_quotient(dividend, i256::from_i128(other.unscaled))?, scale, scale)
    }

    /// Divides by `other`, and truncates the quotient toward zero.
    pub(crate) fn whole_quotient(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        Self::narrowed(self.widened(scale).checked_div(other.widened(scale))?, 0, 0)
    }

    pub(crate) fn remainder(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        Self::narrowed(self.widened(scale).checked_rem(other.widened(scale))?, scale, scale)
    }

    /// Keeps `digits` digits after the point. A negative count zeroes digits before the point. `rounding` receives the
    /// dropped part and the unit of the last kept digit, and returns how many such units to add.
    pub(crate) fn cut(self, digits: i64, rounding: fn(i128, i128) -> i128) -> Option<Self> {
        let dropped = i64::from(self.scale).saturating_sub(digits).clamp(0, 39) as u32;
        let Some(unit) = 10i128.checked_pow(dropped) else { return Some(Self::whole(0)) };
        let kept = self.unscaled / unit + rounding(self.unscaled % unit, unit);
        match dropped.checked_sub(self.scale.into()) {
            Some(zeros) => kept.checked_mul(10i128.pow(zeros)).map(Self::whole),
            None => Some(Self { unscaled: kept, scale: self.scale - dropped as u8 }),
        }
    }

    pub(crate) fn rounded(self, digits: i64) -> Option<Self> {
        self.cut(digits, |rest, unit| if rest.abs() >= unit - rest.abs() { rest.signum() } else { 0 })
    }

    pub(crate) fn compare(self, other: Self) -> Ordering {
        let scale = self.scale.max(other.scale);
        self.widened(scale).cmp(&other.widened(scale))
    }

    /// The nearest DOUBLE.
    pub fn to_float(self) -> f64 {
        // Within these bounds both numbers are exact as DOUBLEs, so the division rounds once.
        if self.unscaled.unsigned_abs() < 1 << 53 && self.scale <= 18 {
            return self.unscaled as i64 as f64 / 10i64.pow(self.scale.into()) as f64;
        }
        self.to_string().parse().unwrap_or(f64::NAN)
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        numbers::write_decimal(&mut text, self.unscaled, self.scale.into());
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

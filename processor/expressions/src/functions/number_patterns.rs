//! `to_char` of a number, with patterns such as `FM999,990.00`.

use crate::error::{Error, Result, quoted};
use crate::function::Library;
use crate::{Decimal, MAX_PRECISION, Value};

pub(super) fn add_to(library: &mut Library) {
    library.add("to_char(decimal, format) -> string", |a| Pattern::of(a.text(1))?.format(Some(a[0].decimal()), false));
    library.add("to_char(double, format) -> string", |a| {
        let pattern = Pattern::of(a.text(1))?;
        let digits = format!("{:.*}", pattern.fraction.len(), a[0].double());
        pattern.format(Decimal::parse(&digits), digits.starts_with('-'))
    });
}

struct Pattern<'a> {
    /// Whether the pattern has `FM`, which omits padding and the trailing zeros at `9` positions.
    is_unpadded: bool,
    prefix: &'a str,
    whole: &'a str,
    has_point: bool,
    fraction: &'a str,
    suffix: &'a str,
}

impl<'a> Pattern<'a> {
    fn of(pattern: &'a str) -> Result<Self> {
        let rest = pattern.strip_prefix("FM").or(pattern.strip_prefix("fm")).unwrap_or(pattern);
        let is_decoration = |it: char| !it.is_ascii_alphanumeric() && !".,\"\\".contains(it);
        let (prefix, number) = rest.split_at(rest.len() - rest.trim_start_matches(is_decoration).len());
        let (number, suffix) = number.split_at(number.trim_end_matches(is_decoration).len());
        let (whole, fraction) = number.split_once(['.', 'D']).unwrap_or((number, ""));
        let has_only = |text: &str, allowed: &str| text.chars().all(|it| allowed.contains(it));
        if !has_only(whole, "09,G")
            || !has_only(fraction, "09")
            || number.len() > MAX_PRECISION.into()
            || !number.contains(['0', '9'])
        {
            let help = "Use 9, 0, commas and a point, and FM before them to leave out the padding";
            return Err(Error::misuse(format!("the number pattern {} is not supported. {help}", quoted(pattern))));
        }
        let is_unpadded = rest.len() < pattern.len();
        let has_point = whole.len() < number.len();
        Ok(Self { is_unpadded, prefix, whole, has_point, fraction, suffix })
    }

    /// A number that does not fit has `#` in each place. A float keeps its sign even if it is shown as zero.
    fn format(&self, number: Option<Decimal>, keeps_minus: bool) -> Result<Value<'static>> {
        let number = number.ok_or_else(|| Error::too_large("the pattern"))?;
        // If the decimal has no room for more trailing zeros, they are added as text.
        let number = number.rescaled(self.fraction.len() as u8).unwrap_or(number);
        let digits = Decimal { unscaled: number.unscaled.abs(), ..number }.to_string();
        let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
        let fraction = format!("{fraction:0<0$}", self.fraction.len());
        let places = self.whole.replace([',', 'G'], "");
        let whole = if whole == "0" && !self.fraction.is_empty() { "" } else { whole };
        let (whole, mut fraction) = match whole.len() > places.len() {
            true => ("#".repeat(places.len()), "#".repeat(fraction.len())),
            false => (format!("{whole:0>0$}", places.trim_start_matches('9').len()), fraction),
        };
        if self.is_unpadded {
            let least = self.fraction.trim_end_matches('9').len();
            fraction.truncate(fraction.trim_end_matches('0').len().max(least));
        }

        let (mut digits, mut text) = (whole.chars().rev().peekable(), String::new());
        for place in self.whole.chars().rev() {
            text.extend(if place.is_ascii_digit() { digits.next() } else { digits.peek().map(|_| ',') });
        }
        if text.is_empty() && fraction.is_empty() {
            text.push('0');
        }
        text.extend((number.unscaled < 0 || keeps_minus).then_some('-'));
        let (whole, width) =
            (text.chars().rev().collect::<String>(), if self.is_unpadded { 0 } else { self.whole.len() + 1 });
        Ok(format!("{}{whole:>width$}{}{fraction}{}", self.prefix, if self.has_point { "." } else { "" }, self.suffix)
            .into())
    }
}

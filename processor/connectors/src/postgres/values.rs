//! Formats a column's values as text for PostgreSQL. A value that the table would round or truncate is refused.

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use logmill_formats::ColumnType;
use logmill_formats::json::ColumnWriter;
use logmill_types::Result;
use logmill_types::units::excerpt;

use crate::rows::unwritable;

/// PostgreSQL's types keep microseconds, unless they are declared with fewer digits.
const USUAL_FRACTION: i32 = 6;

/// The limit within which a column stores a value unchanged. The database itself refuses all other misfits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Limit {
    None,
    /// The number of digits after the decimal point.
    Scale(i32),
    Real,
    Double,
    /// The number of fractional-second digits, and whether the type ignores a UTC offset.
    Fraction(i32, bool),
    Midnight,
    /// A length limit. The database would silently trim trailing spaces from a longer text.
    Characters(usize),
    Bytes(usize),
}

/// Returns a number's significant digits and the power of ten of the last, or `None` if it is zero or not finite.
fn significant(text: &str) -> Option<(String, i32)> {
    let text = text.trim().trim_start_matches(['-', '+']);
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    let digits =
        Some(all.trim_end_matches('0')).filter(|it| !it.is_empty() && it.bytes().all(|it| it.is_ascii_digit()))?;
    let shift = (all.len() - digits.len()) as i32 - fraction.len() as i32;
    Some((digits.trim_start_matches('0').to_owned(), exponent.parse::<i32>().ok()?.saturating_add(shift)))
}

fn has_digit_above_zero(text: &str) -> bool {
    text.bytes().any(|byte| (b'1'..=b'9').contains(&byte))
}

impl Limit {
    /// The limit for values of `kind` in a column whose PostgreSQL type is `type_name`.
    pub fn of(type_name: &str, kind: &ColumnType) -> Self {
        let arguments = type_name.split(['(', ')']).nth(1).unwrap_or_default();
        let last = arguments.rsplit(',').next().and_then(|number| number.parse::<i32>().ok());
        let (fraction, is_text) = (last.unwrap_or(USUAL_FRACTION), *kind == ColumnType::String);
        match (type_name.split(['(', ' ']).next().unwrap_or_default(), kind) {
            ("numeric", ColumnType::Decimal { scale, .. }) if last.is_none_or(|own| own >= i32::from(*scale)) => {
                Self::None
            }
            ("numeric", _) => last.map_or(Self::None, Self::Scale),
            ("money", _) => Self::Scale(2),
            ("real", ColumnType::Float) | ("double", ColumnType::Float | ColumnType::Double) => Self::None,
            ("real", _) => Self::Real,
            ("double", _) => Self::Double,
            ("timestamp", ColumnType::Timestamp { digits }) if i32::from(*digits) <= fraction => Self::None,
            ("timestamp" | "time" | "interval", _) => {
                Self::Fraction(fraction, is_text && type_name.contains("without"))
            }
            ("date", _) if is_text => Self::Midnight,
            ("character", _) => last.map_or(Self::None, |most| Self::Characters(most as usize)),
            ("name", _) => Self::Bytes(63),
            ("\"char\"", _) => Self::Bytes(1),
            _ => Self::None,
        }
    }

    fn allows(self, text: &str) -> bool {
        let is_same = |stored: Option<String>| stored.is_none_or(|stored| significant(&stored) == significant(text));
        let clock = text.find(':').map_or("", |at| text.get(at.saturating_sub(2)..).unwrap_or_default());
        let (clock, offset) = clock.split_once(['+', '-']).unwrap_or((clock, ""));
        match self {
            Self::None => true,
            Self::Scale(scale) => significant(text).is_none_or(|(_, power)| power >= -scale),
            Self::Real => is_same(text.trim().parse::<f32>().ok().map(|stored| format!("{stored:e}"))),
            Self::Double => is_same(text.trim().parse::<f64>().ok().map(|stored| format!("{stored:e}"))),
            Self::Fraction(_, true) if has_digit_above_zero(offset) => false,
            Self::Fraction(most, _) => {
                let after = text.rsplit_once('.').map_or("", |(_, after)| after);
                after.bytes().take_while(u8::is_ascii_digit).skip(most as usize).all(|digit| digit == b'0')
            }
            Self::Midnight => !has_digit_above_zero(clock),
            Self::Characters(most) => text.chars().count() <= most,
            Self::Bytes(most) => text.len() <= most,
        }
    }
}

/// The destination column for one of the rows' columns.
pub(super) struct TableColumn {
    pub name: String,
    pub type_name: String,
    /// How many levels of the value's nested arrays are written as PostgreSQL array dimensions.
    pub dimensions: usize,
    pub limit: Limit,
}

pub(super) struct ValueWriter<'a> {
    column: &'a TableColumn,
    /// The array levels, outermost first.
    lists: Vec<ListArray>,
    elements: ColumnWriter,
}

impl<'a> ValueWriter<'a> {
    pub fn new(column: &'a TableColumn, mut array: ArrayRef) -> Result<Self> {
        let mut lists = Vec::new();
        while let Some(list) = array.as_list_opt::<i32>().filter(|_| lists.len() < column.dimensions).cloned() {
            array = lists.push_mut(list).values().clone();
        }
        Ok(Self { column, lists, elements: ColumnWriter::new(&array).map_err(unwritable)? })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.lists.first().map_or_else(|| self.elements.is_null(row), |list| list.is_null(row))
    }

    /// Writes a value that is not NULL. An error is the reason why the value is refused.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
        if self.lists.is_empty() { self.write_element(row, out) } else { self.write_within(&self.lists, row, out) }
    }

    fn write_element(&self, at: usize, out: &mut Vec<u8>) -> Result<(), String> {
        if let Some(bytes) = self.elements.bytes(at) {
            out.extend_from_slice(b"\\x");
            bytes.iter().for_each(|byte| out.extend_from_slice(format!("{byte:02x}").as_bytes()));
            return Ok(());
        }
        let (start, TableColumn { name, type_name, limit, .. }) = (out.len(), self.column);
        self.elements.write_text(at, out).map_err(|cause| format!("a value {}", cause.0))?;
        if *limit != Limit::None
            && let text = String::from_utf8_lossy(&out[start..])
            && !limit.allows(&text)
        {
            return Err(format!("column `{name}` is {type_name}, which would change `{}`", excerpt(&text)));
        }
        Ok(())
    }

    /// Writes an array, or one of its elements.
    fn write_within(&self, lists: &[ListArray], at: usize, out: &mut Vec<u8>) -> Result<(), String> {
        match lists.split_first() {
            Some((list, inner)) if list.is_valid(at) => {
                out.push(b'{');
                for element in list.value_offsets()[at]..list.value_offsets()[at + 1] {
                    self.write_within(inner, element as usize, out)?;
                    out.push(b',');
                }
                out.pop_if(|last| *last == b',');
                out.push(b'}');
            }
            None if !self.elements.is_null(at) => {
                let mut text = Vec::new();
                self.write_element(at, &mut text)?;
                out.push(b'"');
                text.into_iter()
                    .for_each(|byte| out.extend(b"\"\\".contains(&byte).then_some(b'\\').into_iter().chain([byte])));
                out.push(b'"');
            }
            _ => out.extend_from_slice(b"NULL"),
        }
        Ok(())
    }
}

//! Columns of typed values, from which records can be written without going through JSON.

use std::sync::OnceLock;

use logmill_text::timestamps::Instant;

use crate::{Fault, Record};

/// A column. Each of its values is written exactly as that value's JSON would be.
pub trait Cells {
    fn cell(&self, row: usize) -> Cell<'_>;

    /// Returns the column of an array's items, of a map's keys (0) or values (1), or of one field of a row.
    fn part(&self, at: usize) -> &dyn Cells;

    /// Appends the value's JSON. It is used wherever a field's type is not the cell's own.
    fn write_json(&self, row: usize, out: &mut Vec<u8>) -> Result<(), Fault>;
}

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    /// A finite number.
    Float(f32),
    /// A finite number.
    Double(f64),
    Decimal {
        unscaled: i128,
        scale: u8,
    },
    Text(&'a str),
    Bytes(&'a [u8]),
    /// Days since 1970, in the years 0 to 9999.
    Date(i32),
    /// Nanoseconds since midnight, within the day.
    Time(i64),
    /// An instant in the years 0 to 9999.
    Instant(Instant),
    /// The items are `count` rows of the column's part, from `first` on.
    Array {
        first: usize,
        count: usize,
    },
    /// The entries are `count` rows of the column's two parts, from `first` on.
    Map {
        first: usize,
        count: usize,
    },
    Row(&'a PartNames),
    /// Any other value whose JSON is a string, or a value that has no JSON.
    Other,
}

/// For each field of a record, the part of a row that holds its value.
type Order = Vec<Option<usize>>;

/// The names of a row's parts. It remembers how they match the first record that they are written as, so it must not
/// outlive the `Writer` that it is used with.
pub struct PartNames {
    names: Vec<String>,
    /// The address of that record, and the order for it.
    matched: OnceLock<(usize, Option<Order>)>,
}

impl PartNames {
    pub fn new(names: Vec<String>) -> Self {
        Self { names, matched: OnceLock::new() }
    }

    pub(crate) fn count(&self) -> usize {
        self.names.len()
    }

    /// Returns `None` unless each part has a field of its own in `record`.
    #[inline]
    pub(crate) fn order_in(&self, record: &Record) -> Option<&[Option<usize>]> {
        let address = std::ptr::from_ref(record).addr();
        let (matched, order) = self.matched.get_or_init(|| (address, self.match_with(record)));
        order.as_deref().filter(|_| *matched == address)
    }

    fn match_with(&self, record: &Record) -> Option<Order> {
        let mut order = vec![None; record.fields.len()];
        for (part, name) in self.names.iter().enumerate() {
            if order[record.position(name)?].replace(part).is_some() {
                return None;
            }
        }
        Some(order)
    }
}

//! Defines `Value`, a single SQL value of any type, which functions take and return.

use std::borrow::Cow;
use std::cmp::Ordering;

use logmill_formats::Column;
use logmill_text::intervals::{Interval, NANOS_PER_DAY};

use crate::Decimal;

#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    Decimal(Decimal),
    Text(Cow<'a, str>),
    Json(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Uuid([u8; 16]),
    /// Days since 1970.
    Date(i32),
    /// Nanoseconds since midnight.
    Time(i64),
    /// Nanoseconds since 1970.
    Timestamp(i128),
    Interval(Interval),
    Array(Vec<Value<'a>>),
    Map(Vec<(Value<'a>, Value<'a>)>),
    Row(&'a [Column], Vec<Value<'a>>),
}

/// Each accessor also reads the types that SQL converts implicitly to the accessor's type. Signatures admit no others.
impl<'a> Value<'a> {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn boolean(&self) -> bool {
        matches!(self, Self::Boolean(true))
    }

    pub fn integer(&self) -> i64 {
        match self {
            Self::Integer(value) | Self::Time(value) => *value,
            Self::Date(days) => (*days).into(),
            Self::Decimal(value) => value.unscaled.clamp(i64::MIN.into(), i64::MAX.into()) as i64,
            _ => 0,
        }
    }

    pub fn decimal(&self) -> Decimal {
        if let Self::Decimal(value) = self { *value } else { Decimal::whole(self.integer()) }
    }

    pub fn double(&self) -> f64 {
        match self {
            Self::Double(value) => *value,
            Self::Float(value) => (*value).into(),
            Self::Decimal(value) => value.to_float(),
            other => other.integer() as f64,
        }
    }

    pub fn text(&self) -> &str {
        if let Self::Text(text) | Self::Json(text) = self { text } else { "" }
    }

    pub fn bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self { bytes } else { self.text().as_bytes() }
    }

    pub fn timestamp(&self) -> i128 {
        if let Self::Timestamp(nanos) = self { *nanos } else { i128::from(self.integer()) * i128::from(NANOS_PER_DAY) }
    }

    pub fn interval(&self) -> Interval {
        if let Self::Interval(value) = self {
            *value
        } else {
            Interval { nanos: self.integer(), ..Interval::default() }
        }
    }

    /// Returns an array's elements. A NULL array has none.
    pub fn items(&self) -> &[Value<'a>] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    /// Compares values of one type as ORDER BY does. NULL is the greatest value, and NaN the greatest number.
    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        let in_turn = |own: &[Self], theirs: &[Self]| {
            let first = own.iter().zip(theirs).map(|(own, theirs)| own.compare(theirs)).find(|order| order.is_ne());
            first.unwrap_or(own.len().cmp(&theirs.len()))
        };
        match (self, other) {
            (Self::Null, _) | (_, Self::Null) => self.is_null().cmp(&other.is_null()),
            (Self::Boolean(own), Self::Boolean(theirs)) => own.cmp(theirs),
            (Self::Float(_) | Self::Double(_), _) => {
                let (own, theirs) = (self.double(), other.double());
                own.partial_cmp(&theirs).unwrap_or(own.is_nan().cmp(&theirs.is_nan()))
            }
            (Self::Decimal(own), _) => own.compare(other.decimal()),
            (Self::Text(_) | Self::Json(_) | Self::Bytes(_), _) => self.bytes().cmp(other.bytes()),
            (Self::Uuid(own), Self::Uuid(theirs)) => own.cmp(theirs),
            (Self::Timestamp(own), _) => own.cmp(&other.timestamp()),
            (Self::Interval(own), _) => own.length().cmp(&other.interval().length()),
            (Self::Array(own), Self::Array(theirs)) | (Self::Row(_, own), Self::Row(_, theirs)) => in_turn(own, theirs),
            (Self::Map(own), Self::Map(theirs)) => {
                let flat = |entries: &[(Self, Self)]| Vec::from_iter(entries.iter().cloned().flat_map(<[_; 2]>::from));
                in_turn(&flat(own), &flat(theirs))
            }
            _ => self.integer().cmp(&other.integer()),
        }
    }

    /// Compares as `IS NOT DISTINCT FROM` does.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.compare(other).is_eq()
    }
}

macro_rules! convert_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

convert_from!(bool => Boolean, i64 => Integer, i32 => Integer, u32 => Integer, f64 => Double, Decimal => Decimal);
convert_from!(&'a str => Text, String => Text, Cow<'a, str> => Text, &'a [u8] => Bytes, Vec<u8> => Bytes);
convert_from!(Interval => Interval);

impl From<usize> for Value<'_> {
    fn from(count: usize) -> Self {
        Self::Integer(count as i64)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<'a, T: Into<Value<'a>>> FromIterator<T> for Value<'a> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}

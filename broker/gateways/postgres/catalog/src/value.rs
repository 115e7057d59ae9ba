//! The values that a catalog query computes with.

use std::rc::Rc;
use std::sync::Arc;

/// A value, whose type is known only to the plan. The derived order is SQL's, with NULL last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Boolean(bool),
    /// Any number, an object's id, or a timestamp in microseconds. The catalog holds no fractions.
    Integer(i64),
    Text(Arc<str>),
    /// An array whose first subscript is 1, or a record.
    Array(Arc<[Value]>),
    /// An array whose first subscript is 0, such as an `int2vector`.
    Vector(Arc<[Value]>),
    Null,
}

pub type Row = Rc<[Value]>;
pub type Rows = Rc<Vec<Row>>;

impl Value {
    pub fn array<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }

    pub fn vector<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::Vector(items.into_iter().map(Into::into).collect())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn boolean(&self) -> Option<bool> {
        if let Self::Boolean(value) = self { Some(*value) } else { None }
    }

    pub fn integer(&self) -> Option<i64> {
        if let Self::Integer(value) = self { Some(*value) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Returns an array's items. NULL has none.
    pub fn items(&self) -> &[Self] {
        if let Self::Array(items) | Self::Vector(items) = self { items } else { &[] }
    }

    pub fn first_subscript(&self) -> i64 {
        i64::from(!matches!(self, Self::Vector(_)))
    }

    /// Returns the bytes that the value holds outside itself, as if it shared none.
    pub fn heap_bytes(&self) -> usize {
        self.text().map_or_else(|| bytes_of(self.items()), str::len)
    }
}

pub fn bytes_of(values: &[Value]) -> usize {
    size_of_val(values) + values.iter().map(Value::heap_bytes).sum::<usize>()
}

macro_rules! conversions {
    ($($source:ty: $value:ident => $result:expr;)*) => {
        $(impl From<$source> for Value {
            fn from($value: $source) -> Self {
                $result
            }
        })*
    };
}

conversions! {
    bool: value => Self::Boolean(value);
    i32: value => Self::Integer(value.into());
    u32: value => Self::Integer(value.into());
    i64: value => Self::Integer(value);
    usize: value => Self::Integer(value as i64);
    char: value => Self::Text(value.to_string().into());
    &str: value => Self::Text(value.into());
    String: value => Self::Text(value.into());
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

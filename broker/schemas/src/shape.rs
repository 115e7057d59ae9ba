//! `Shape` is a schema's type, expressed in the column types that a table supports.

use crate::{Fault, Record};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    Boolean,
    Int,
    BigInt,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// A string. It also holds bytes as base64, and values of a mixed or recursive type as JSON.
    String,
    Date,
    Time,
    Timestamp {
        digits: u8,
    },
    Array(Box<Shape>),
    Map(Box<Shape>, Box<Shape>),
    Row(Vec<(String, Shape)>),
}

impl Shape {
    /// For a decimal whose values each have their own scale.
    pub(crate) const ANY_DECIMAL: Self = Self::Decimal { precision: 38, scale: 20 };

    pub(crate) fn decimal(precision: u64, scale: u64) -> Self {
        let precision = precision.clamp(1, 38);
        if scale <= precision { Self::Decimal { precision: precision as u8, scale: scale as u8 } } else { Self::String }
    }
}

/// Bounds a walk over types that are recursive, or that repeat each other many times over.
#[derive(Default)]
pub(crate) struct Walk {
    within: Vec<usize>,
    steps: usize,
}

impl Walk {
    /// The maximum nesting depth of a column's type, below the record itself.
    const MAX_DEPTH: usize = 16;
    const MAX_STEPS: usize = 100_000;

    /// Returns the shape of a container type, or `String` if it recurs or is too deep. `id` identifies the type.
    pub fn enter(&mut self, id: usize, shape: impl FnOnce(&mut Self) -> Result<Shape, Fault>) -> Result<Shape, Fault> {
        if self.within.contains(&id) || self.within.len() > Self::MAX_DEPTH {
            return Ok(Shape::String);
        }
        self.within.push(id);
        let shape = shape(self);
        self.within.pop();
        shape
    }

    pub fn fields<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a str>,
        mut shape: impl FnMut(&mut Self, usize) -> Result<Shape, Fault>,
    ) -> Result<Shape, Fault> {
        let mut fields = Vec::new();
        for (at, name) in names.into_iter().enumerate() {
            self.steps += 1;
            if self.steps > Self::MAX_STEPS {
                return Err(Fault::new(format!("has more than {} fields, with those inside them", Self::MAX_STEPS)));
            }
            fields.push((name.to_owned(), shape(self, at)?));
        }
        Ok(if fields.is_empty() { Shape::String } else { Shape::Row(fields) })
    }

    pub fn row(
        &mut self,
        id: usize,
        record: &Record,
        shape: impl FnMut(&mut Self, usize) -> Result<Shape, Fault>,
    ) -> Result<Shape, Fault> {
        self.enter(id, |walk| walk.fields(record.fields.iter().map(|field| field.name.as_str()), shape))
    }
}

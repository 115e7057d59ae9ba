//! A value that is to be written, whether it comes as JSON or from a column.

use logmill_text::json::{Kind, Member, Token, members};

use crate::{Cell, Cells, Fault, Record, scalars};

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Json(Token<'a>),
    /// A cell, with its column and its row.
    Cell(Cell<'a>, &'a dyn Cells, usize),
}

/// The items of an array, or the entries of a map.
pub(crate) enum Items<'a> {
    Json(&'a [Member<'a>]),
    Cells { keys: &'a dyn Cells, values: &'a dyn Cells, first: usize, count: usize },
}

/// The values of a record's fields.
pub(crate) enum Fields<'a> {
    Json(&'a [Option<Token<'a>>]),
    Cells { order: &'a [Option<usize>], column: &'a dyn Cells, row: usize },
}

impl<'a> Source<'a> {
    pub const NULL: Self = Self::Json(Token::NULL);

    #[inline]
    pub fn of(column: &'a dyn Cells, row: usize) -> Self {
        Self::Cell(column.cell(row), column, row)
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Json(Token { kind: Kind::Null, .. }) | Self::Cell(Cell::Null, ..))
    }

    /// Whether the value's JSON is a string.
    pub fn is_string(&self) -> bool {
        use Cell::*;
        match self {
            Self::Json(token) => token.is_string(),
            Self::Cell(cell, ..) => matches!(cell, Text(_) | Bytes(_) | Date(_) | Time(_) | Instant(_) | Other),
        }
    }

    pub fn write_json(&self, out: &mut Vec<u8>) -> Result<(), Fault> {
        match self {
            Self::Json(token) => token.write(out),
            Self::Cell(_, column, row) => column.write_json(*row, out)?,
        }
        Ok(())
    }

    /// Gives `read` the value as JSON.
    #[inline(never)]
    pub fn with_token<T>(&self, read: impl FnOnce(&Token<'_>) -> Result<T, Fault>) -> Result<T, Fault> {
        let mut json = Vec::new();
        read(&self.token(&mut json)?)
    }

    fn token<'t>(&'t self, json: &'t mut Vec<u8>) -> Result<Token<'t>, Fault> {
        match self {
            Self::Json(token) => Ok(*token),
            Self::Cell(Cell::Null, ..) => Ok(Token::NULL),
            Self::Cell(..) => {
                self.write_json(json)?;
                Token::parse(json).ok_or_else(|| Fault::new("is not valid JSON"))
            }
        }
    }

    /// Makes a fault that shows this value.
    #[cold]
    pub fn fault(&self, problem: impl Into<String>) -> Fault {
        self.token(&mut Vec::new()).map_or_else(|fault| fault, |token| Fault::of(&token, problem))
    }

    /// Gives `write` the members of an object or an array, which may also come as its JSON in a string.
    fn with_members(
        &self,
        of_object: bool,
        write: impl FnOnce(&[Member<'_>]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.with_token(|token| {
            let wrong = || Fault::of(token, if of_object { "is not an object" } else { "is not an array" });
            write(&members(scalars::text_of(token)?.as_bytes(), of_object).ok_or_else(wrong)?)
        })
    }

    pub fn with_items(&self, of_map: bool, write: impl FnOnce(&Items<'_>) -> Result<(), Fault>) -> Result<(), Fault> {
        match (*self, of_map) {
            (Self::Cell(Cell::Array { first, count }, column, _), false)
            | (Self::Cell(Cell::Map { first, count }, column, _), true) => {
                write(&Items::Cells { keys: column.part(0), values: column.part(of_map.into()), first, count })
            }
            _ => self.with_members(of_map, |members| write(&Items::Json(members))),
        }
    }

    pub fn with_fields(&self, of: &Record, write: impl FnOnce(&Fields<'_>) -> Result<(), Fault>) -> Result<(), Fault> {
        match *self {
            Self::Cell(Cell::Row(names), column, row) if let Some(order) = names.order_in(of) => {
                write(&Fields::Cells { order, column, row })
            }
            _ => self.with_members(true, |members| write(&Fields::Json(&of.arrange(members)?))),
        }
    }
}

impl Items<'_> {
    pub fn count(&self) -> usize {
        match self {
            Self::Json(members) => members.len(),
            Self::Cells { count, .. } => *count,
        }
    }

    /// Returns the key of a map's entry.
    pub fn key(&self, at: usize) -> Source<'_> {
        match self {
            Self::Json(members) => Source::Json(members[at].0),
            Self::Cells { keys, first, .. } => Source::of(*keys, first + at),
        }
    }

    pub fn value(&self, at: usize) -> Source<'_> {
        match self {
            Self::Json(members) => Source::Json(members[at].1),
            Self::Cells { values, first, .. } => Source::of(*values, first + at),
        }
    }
}

impl Fields<'_> {
    /// Returns the value of the record's field at this position, if one is given.
    #[inline]
    pub fn get(&self, at: usize) -> Option<Source<'_>> {
        match self {
            Self::Json(values) => values[at].map(Source::Json),
            Self::Cells { order, column, row } => order[at].map(|part| Source::of(column.part(part), *row)),
        }
    }
}

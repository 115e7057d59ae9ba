//! Checks a request's layout before it is decoded.
//!
//! The decoder allocates for as many items as a list claims to have, so a few bytes could make it request terabytes.
//! This check allocates nothing, and accepts a request only if every item is present.

use bytes::Buf;
use logmill_types::varint;

/// The limit on a request's items, enough for all of a cluster's partitions. Each takes a few hundred bytes to handle.
const MAX_ITEMS: usize = 200_000;

#[derive(Clone, Copy)]
pub(crate) enum FieldLayout {
    Fixed(usize),
    Text,
    Bytes,
    List(&'static FieldLayout),
    Struct(&'static [Field]),
}

#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub shape: FieldLayout,
    versions: (i16, i16),
}

pub(crate) const fn field(shape: FieldLayout) -> Field {
    Field { shape, versions: (0, i16::MAX) }
}

pub(crate) const I8: Field = field(FieldLayout::Fixed(1));
pub(crate) const I16: Field = field(FieldLayout::Fixed(2));
pub(crate) const I32: Field = field(FieldLayout::Fixed(4));
pub(crate) const I64: Field = field(FieldLayout::Fixed(8));
pub(crate) const UUID: Field = field(FieldLayout::Fixed(16));
pub(crate) const TEXT: Field = field(FieldLayout::Text);
pub(crate) const BYTES: Field = field(FieldLayout::Bytes);
pub(crate) const I32S: Field = field(FieldLayout::List(&FieldLayout::Fixed(4)));
pub(crate) const I64S: Field = field(FieldLayout::List(&FieldLayout::Fixed(8)));
pub(crate) const TEXTS: Field = field(FieldLayout::List(&FieldLayout::Text));

/// A list of structs with these fields.
macro_rules! structs {
    ($($field:expr),*) => {
        crate::layout::field(crate::layout::FieldLayout::List(&crate::layout::FieldLayout::Struct(&[$($field),*])))
    };
}
pub(crate) use structs;

impl Field {
    pub const fn since(self, version: i16) -> Self {
        Self { versions: (version, self.versions.1), ..self }
    }

    pub const fn until(self, version: i16) -> Self {
        Self { versions: (self.versions.0, version), ..self }
    }

    pub fn is_in(&self, version: i16) -> bool {
        (self.versions.0..=self.versions.1).contains(&version)
    }
}

struct Walk<'a> {
    input: &'a [u8],
    version: i16,
    /// In Kafka's flexible versions, lengths are varints and each struct ends with tagged fields.
    is_flexible: bool,
    items: usize,
}

/// Counts a request's items, or returns `None` if it is malformed or has too many. `frame` starts at the header.
pub(crate) fn count_items(frame: &[u8], fields: &'static [Field], version: i16, is_flexible: bool) -> Option<usize> {
    // The header's client id is never compact.
    let mut walk = Walk { input: frame.get(8..)?, version, is_flexible: false, items: 0 };
    walk.shape(FieldLayout::Text)?;
    walk.is_flexible = is_flexible;
    walk.shape(FieldLayout::Struct(&[]))?;
    walk.shape(FieldLayout::Struct(fields))?;
    Some(walk.items)
}

impl Walk<'_> {
    fn shape(&mut self, shape: FieldLayout) -> Option<()> {
        match shape {
            FieldLayout::Fixed(bytes) => self.skip(bytes),
            FieldLayout::Text => self.length(2).and_then(|length| self.skip(length)),
            FieldLayout::Bytes => self.length(4).and_then(|length| self.skip(length)),
            FieldLayout::List(item) => self.length(4).and_then(|count| self.repeat(count, |walk| walk.shape(*item))),
            FieldLayout::Struct(fields) => {
                let version = self.version;
                fields.iter().filter(|field| field.is_in(version)).try_for_each(|field| self.shape(field.shape))?;
                let tagged = if self.is_flexible { self.varint()? } else { 0 };
                self.repeat(tagged, |walk| walk.varint().and(walk.varint()).and_then(|size| walk.skip(size)))
            }
        }
    }

    fn repeat(&mut self, count: usize, item: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        self.items = self.items.checked_add(count).filter(|items| *items <= MAX_ITEMS)?;
        (0..count).try_for_each(|_| item(self))
    }

    fn skip(&mut self, bytes: usize) -> Option<()> {
        self.input.split_off(..bytes).map(drop)
    }

    /// Reads a length prefix. A null value counts as length zero.
    fn length(&mut self, bytes: usize) -> Option<usize> {
        let length = match bytes {
            _ if self.is_flexible => return Some(self.varint()?.saturating_sub(1)),
            2 => self.input.try_get_i16().ok()?.into(),
            _ => self.input.try_get_i32().ok()?,
        };
        if length == -1 { Some(0) } else { length.try_into().ok() }
    }

    fn varint(&mut self) -> Option<usize> {
        u32::try_from(varint::read(&mut self.input)?).ok().map(|value| value as usize)
    }
}

//! What some rows add to a group, as it travels to the group's owner.
//!
//! A part is the number of its rows, a scalar for each call, and then its elements, each with a weight. A group's totals
//! begin in the same way. The form is that of `codec`, but it is read and written in place, with no allocation.

use logmill_types::{Error, Result, codec, varint};

use super::Scalar;

pub(super) fn malformed() -> Error {
    Error::internal("the job's state cannot be read: a group is malformed")
}

#[inline]
pub(in crate::flow) fn put_head(out: &mut Vec<u8>, rows: i64, scalars: usize) {
    out.push(codec::VERSION);
    varint::write_signed(out, rows);
    varint::write(out, scalars as u64);
}

#[inline]
fn take_head(input: &mut &[u8]) -> Option<(i64, usize)> {
    input.split_off_first().filter(|version| **version == codec::VERSION)?;
    Some((varint::unzigzag(varint::read(input)?), varint::read(input)? as usize))
}

/// Each is a bag's entry, and what to add to it.
#[inline]
pub(in crate::flow) fn put_elements<'a>(out: &mut Vec<u8>, elements: impl ExactSizeIterator<Item = (&'a [u8], i64)>) {
    varint::write(out, elements.len() as u64);
    for (entry, weight) in elements {
        varint::write_bytes(out, entry);
        varint::write_signed(out, weight);
    }
}

#[inline]
pub(super) fn elements(mut input: &[u8]) -> impl Iterator<Item = Result<(&[u8], i64)>> {
    (0..varint::read(&mut input).unwrap_or(1)).map(move |_| {
        let element = varint::read_bytes(&mut input).zip(varint::read(&mut input).map(varint::unzigzag));
        element.ok_or_else(malformed)
    })
}

/// The rows and the scalars of some parts.
#[derive(Default)]
pub(in crate::flow) struct Sum {
    pub rows: i64,
    pub scalars: Vec<Scalar>,
}

impl Sum {
    pub fn clear(&mut self) {
        self.rows = 0;
        self.scalars.clear();
    }

    /// Adds what is at the front of `input`, and returns whether a scalar has changed.
    #[inline]
    pub fn merge(&mut self, input: &mut &[u8]) -> Result<bool> {
        let ((rows, count), mut has_changed) = (take_head(input).ok_or_else(malformed)?, false);
        self.rows += rows;
        for at in 0..count {
            let theirs = Scalar::decode(input).ok_or_else(malformed)?;
            match self.scalars.get_mut(at) {
                Some(own) => has_changed |= own.merge(&theirs),
                None => self.scalars.push(theirs),
            }
        }
        Ok(has_changed)
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        put_head(out, self.rows, self.scalars.len());
        self.scalars.iter().for_each(|scalar| scalar.encode(out));
    }
}

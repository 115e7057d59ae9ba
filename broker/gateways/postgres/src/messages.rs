//! Checks a client's message against its layout, and then decodes it.
//!
//! pgwire's decoders do not panic on a short body, but they are too lenient to be used alone. They replace bytes that
//! are not UTF-8, read a string that has no end as empty, ignore whatever follows a NUL, and reserve room for as many
//! parameters as a Bind claims to have.

use bytes::BytesMut;
use pgwire::messages::{DecodeContext, Message};

use crate::failure::{Failure, Outcome, utf8};

/// The length of a message's tag and length.
pub(crate) const HEADER_BYTES: usize = 5;

/// Reads fields from a slice. Each method returns `None` if the slice is too short.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_be_bytes)
    }

    /// Reads a string that ends with a NUL.
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.0.iter().position(|byte| *byte == 0)?;
        Some(&self.bytes(length + 1)?[..length])
    }

    /// Reads a value that follows its length. The inner `None` is NULL.
    pub fn value(&mut self) -> Option<Option<&'a [u8]>> {
        match self.i32()? {
            -1 => Some(None),
            length => self.bytes(length.try_into().ok()?).map(Some),
        }
    }

    /// Skips a count, and that many items of one size.
    fn skip_list(&mut self, item_bytes: usize) -> Option<()> {
        let count = self.u16()?;
        self.bytes(usize::from(count) * item_bytes).map(drop)
    }
}

/// One whole message, with its header.
pub(crate) struct Frame(pub BytesMut);

impl Frame {
    pub fn tag(&self) -> u8 {
        self.0[0]
    }

    pub fn body(&self) -> &[u8] {
        &self.0[HEADER_BYTES..]
    }

    /// Returns the message's strings if its body has exactly the fields that its tag calls for.
    fn strings(&self) -> Option<[&[u8]; 2]> {
        let (mut body, mut strings) = (Reader(self.body()), [&b""[..]; 2]);
        match self.tag() {
            b'Q' | b'f' => strings[0] = body.string()?,
            b'P' => {
                strings = [body.string()?, body.string()?];
                body.skip_list(4)?;
            }
            b'B' => {
                strings = [body.string()?, body.string()?];
                body.skip_list(2)?;
                (0..body.u16()?).try_for_each(|_| body.value().map(drop))?;
                body.skip_list(2)?;
            }
            b'D' | b'C' => {
                body.array().filter(|target| matches!(target, [b'S' | b'P']))?;
                strings[0] = body.string()?;
            }
            b'E' => {
                strings[0] = body.string()?;
                body.i32()?;
            }
            _ => return None,
        }
        body.0.is_empty().then_some(strings)
    }

    pub fn decode<M: Message>(mut self) -> Outcome<M> {
        let tag = char::from(self.tag());
        let malformed = || {
            Failure::protocol(format!("a message of type `{tag}` is malformed"))
                .with_hint("check that no statement or name has a NUL byte")
        };
        self.strings().ok_or_else(malformed)?.into_iter().try_for_each(|string| utf8(string).map(drop))?;
        M::decode(&mut self.0, &DecodeContext::default()).ok().flatten().ok_or_else(malformed)
    }
}

/// Makes text fit for a field that ends at the first NUL.
pub(crate) fn without_nul(text: &str) -> String {
    text.replace('\0', "\\0")
}

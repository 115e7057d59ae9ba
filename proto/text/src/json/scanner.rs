//! A JSON scanner that checks the syntax of every value without converting any but short integers.

use std::borrow::Cow;

use super::strings::next_special;
use crate::digits::{self, POWERS, word_at};

/// The nesting limit. It is deeper than any real record, and it bounds the scanner's use of the stack.
pub const MAX_DEPTH: usize = 128;

/// The result of a scan. An error names what the scanner expected at the position where it stopped.
pub type Scanned<T> = Result<T, &'static str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    /// A number, `true` or `false`.
    Plain,
    String,
    /// A string with a backslash in it.
    Escaped,
    /// An object or an array.
    Nested,
}

/// The raw text of a JSON value. The text of a string excludes its quotes.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a [u8],
}

impl<'a> Token<'a> {
    pub const NULL: Self = Self { kind: Kind::Null, text: b"" };

    /// Returns the text with its escapes resolved, using `scratch` if needed. An unpaired surrogate gives `None`.
    #[inline]
    pub fn unescaped<'s>(&self, scratch: &'s mut Vec<u8>) -> Option<&'s [u8]>
    where
        'a: 's,
    {
        if self.kind != Kind::Escaped {
            return Some(self.text);
        }
        *scratch = serde_json::from_slice::<String>(&[b"\"", self.text, b"\""].concat()).ok()?.into_bytes();
        Some(scratch)
    }

    /// Parses text that consists of exactly one JSON value.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let mut scanner = Scanner::new(text);
        scanner.value(0).ok().filter(|_| scanner.finish().is_ok())
    }

    pub fn is_string(&self) -> bool {
        matches!(self.kind, Kind::String | Kind::Escaped)
    }

    /// Returns the text with its escapes resolved, or `None` if that is not valid Unicode.
    pub fn to_str(&self) -> Option<Cow<'a, str>> {
        match self.kind {
            Kind::Escaped => String::from_utf8(self.unescaped(&mut Vec::new())?.to_vec()).ok().map(Cow::Owned),
            _ => str::from_utf8(self.text).ok().map(Cow::Borrowed),
        }
    }

    /// Appends the token to `out` as it was written.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.is_string().then_some(b'"'));
        out.extend_from_slice(if self.kind == Kind::Null { b"null" } else { self.text });
        out.extend(self.is_string().then_some(b'"'));
    }
}

/// What the scanner has learnt about a value in passing, so that its text need not be read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    None,
    /// A string of ASCII with no escapes.
    Ascii,
    /// A number of up to 15 digits, with no fraction and no exponent.
    Integer(i64),
}

#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    bytes: &'a [u8],
    pub at: usize,
}

impl<'a> Scanner<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 } }
    }

    /// Skips white space and returns the next byte without consuming it, or 0 at the end.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.bytes.get(self.at) {
                Some(next @ b'!'..) => return *next,
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                next => return next.copied().unwrap_or(0),
            }
        }
    }

    #[inline]
    pub fn take(&mut self, byte: u8) -> bool {
        // Rust 1.95 can miscompile a comparison with a constant whose result is both added and branched on.
        if self.peek() != byte {
            return false;
        }
        self.at += 1;
        true
    }

    /// Consumes `bytes` if the input continues with exactly those bytes.
    #[inline(always)]
    pub fn take_exactly(&mut self, bytes: &[u8]) -> bool {
        // Names are short, so a call to `memcmp` would cost more than the comparison.
        let next = self.bytes.get(self.at..self.at + bytes.len());
        let found = next.is_some_and(|next| match bytes.len() {
            4..8 => next.first_chunk::<4>() == bytes.first_chunk() && next.last_chunk::<4>() == bytes.last_chunk(),
            8..=16 => next.first_chunk::<8>() == bytes.first_chunk() && next.last_chunk::<8>() == bytes.last_chunk(),
            17..=32 => next.first_chunk::<16>() == bytes.first_chunk() && next.last_chunk::<16>() == bytes.last_chunk(),
            _ => next == bytes,
        });
        self.at += if found { bytes.len() } else { 0 };
        found
    }

    #[inline]
    pub fn since(&self, start: usize) -> &'a [u8] {
        &self.bytes[start..self.at]
    }

    #[inline]
    pub fn finish(&mut self) -> Scanned<()> {
        self.peek();
        if self.at == self.bytes.len() { Ok(()) } else { Err("the end of the record") }
    }

    /// Consumes the comma or `closer` after a member, and returns whether another member follows.
    #[inline(always)]
    pub fn has_more(&mut self, closer: u8) -> Scanned<bool> {
        match self.peek() {
            next if next == b',' || next == closer => {
                self.at += 1;
                Ok(next == b',')
            }
            _ => Err("a comma or a closing bracket"),
        }
    }

    /// Reads a field's name and the colon after it.
    #[inline]
    pub fn name(&mut self) -> Scanned<Token<'a>> {
        if self.peek() != b'"' {
            return Err("a field name in double quotes");
        }
        let name = self.string()?;
        if self.take(b':') { Ok(name) } else { Err("a colon") }
    }

    /// Runs `scan` on a copy. The scanner's own address is then never taken, so it can stay in registers.
    #[inline(always)]
    pub fn aside<T>(&mut self, scan: impl FnOnce(&mut Self) -> T) -> T {
        let mut copy = *self;
        let result = scan(&mut copy);
        self.at = copy.at;
        result
    }

    /// Reads a value as [`Self::value`] does, and gives a hint for the commonest kinds.
    #[inline(always)]
    pub fn hinted_value(&mut self, depth: usize) -> Scanned<(Token<'a>, Hint)> {
        let first = self.peek();
        let start = self.at;
        if first == b'"' {
            self.at = next_special::<true>(self.bytes, start + 1);
            if self.bytes.get(self.at) != Some(&b'"') {
                return Ok((self.aside(|scanner| scanner.rest_of_string(start + 1))?, Hint::None));
            }
            let text = self.since(start + 1);
            self.at += 1;
            return Ok((Token { kind: Kind::String, text }, Hint::Ascii));
        }
        match self.short_integer(first == b'-') {
            Some(value) => Ok((Token { kind: Kind::Plain, text: self.since(start) }, Hint::Integer(value))),
            None => Ok((self.aside(|scanner| scanner.value(depth))?, Hint::None)),
        }
    }

    /// Consumes a number if [`Hint::Integer`] describes it.
    #[inline(always)]
    fn short_integer(&mut self, is_negative: bool) -> Option<i64> {
        let start = self.at + usize::from(is_negative);
        let word = word_at(self.bytes, start);
        let mut count = digits::count(word);
        if count == 0 || word as u8 == b'0' && count > 1 {
            return None;
        }
        let mut value = digits::value(word, count);
        if count == 8 {
            let word = word_at(self.bytes, start + 8);
            let more = Some(digits::count(word)).filter(|more| *more < 8)?;
            (value, count) = (value * POWERS[more] + digits::value(word, more), 8 + more);
        }
        if matches!(self.bytes.get(start + count), Some(b'.' | b'e' | b'E')) {
            return None;
        }
        self.at = start + count;
        Some(if is_negative { -(value as i64) } else { value as i64 })
    }

    #[inline]
    pub fn value(&mut self, depth: usize) -> Scanned<Token<'a>> {
        let first = self.peek();
        let start = self.at;
        let kind = match first {
            b'"' => return self.string(),
            b'-' | b'0'..=b'9' => self.number().map(|()| Kind::Plain)?,
            b'{' | b'[' => self.nested(first == b'{', depth + 1).map(|()| Kind::Nested)?,
            _ if self.take_exactly(b"null") => Kind::Null,
            _ if self.take_exactly(b"true") || self.take_exactly(b"false") => Kind::Plain,
            _ => return Err("a value"),
        };
        Ok(Token { kind, text: self.since(start) })
    }

    #[inline]
    fn string(&mut self) -> Scanned<Token<'a>> {
        self.at += 1;
        self.rest_of_string(self.at)
    }

    /// Reads on to the end of the string whose text begins at `start`. It has had no escape so far.
    fn rest_of_string(&mut self, start: usize) -> Scanned<Token<'a>> {
        let mut kind = Kind::String;
        loop {
            self.at = next_special::<false>(self.bytes, self.at);
            match self.bytes.get(self.at) {
                Some(b'"') => {
                    let text = self.since(start);
                    self.at += 1;
                    return Ok(Token { kind, text });
                }
                Some(b'\\') => {
                    kind = Kind::Escaped;
                    self.escape()?;
                }
                _ => return Err("a closing quote"),
            }
        }
    }

    #[cold]
    fn escape(&mut self) -> Scanned<()> {
        self.at += match &self.bytes[self.at + 1..] {
            [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'u', rest @ ..] if rest.get(..4).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit)) => 6,
            _ => return Err("a valid escape"),
        };
        Ok(())
    }

    #[inline]
    fn skip_one_of(&mut self, bytes: [u8; 2]) -> bool {
        let found = self.bytes.get(self.at).is_some_and(|byte| bytes.contains(byte));
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn digits(&mut self) -> Scanned<()> {
        let count = self.bytes[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count > 0 { Ok(()) } else { Err("a digit") }
    }

    #[inline]
    fn number(&mut self) -> Scanned<()> {
        self.skip_one_of(*b"--");
        if !self.skip_one_of(*b"00") {
            self.digits()?;
        }
        if self.skip_one_of(*b"..") {
            self.digits()?;
        }
        if self.skip_one_of(*b"eE") {
            self.skip_one_of(*b"+-");
            self.digits()?;
        }
        Ok(())
    }

    #[inline(never)]
    fn nested(&mut self, is_object: bool, depth: usize) -> Scanned<()> {
        if depth > MAX_DEPTH {
            return Err("no more than 128 levels of nesting");
        }
        let closer = if is_object { b'}' } else { b']' };
        self.at += 1;
        let mut more = !self.take(closer);
        while more {
            if is_object {
                self.name()?;
            }
            self.value(depth)?;
            more = self.has_more(closer)?;
        }
        Ok(())
    }
}

//! The fast path that reads a struct from JSON. It reads short whole numbers and plain ASCII strings by itself.

use serde::de::{DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use super::json::{NotPlain, digit_count, plain_length};

type Result<T> = std::result::Result<T, NotPlain>;

/// A number with this many digits always fits in an `i64`.
const MAX_DIGITS: usize = 18;

#[cold]
fn skip_spaces(mut json: &[u8]) -> &[u8] {
    while let [b' ' | b'\n' | b'\r' | b'\t', rest @ ..] = json {
        json = rest;
    }
    json
}

#[inline(always)]
fn trim(json: &[u8]) -> &[u8] {
    match json {
        [b' ', rest @ ..] if rest.first() > Some(&b' ') => rest,
        [..=b' ', ..] => skip_spaces(json),
        _ => json,
    }
}

/// Returns what follows the next token, which must be `token`.
#[inline(always)]
fn after(token: u8, json: &[u8]) -> Result<&[u8]> {
    match json {
        [first, rest @ ..] if *first == token => Ok(rest),
        _ => trim(json).strip_prefix(&[token]).ok_or(NotPlain),
    }
}

/// A whole JSON text.
pub(super) struct Object<'a>(pub &'a [u8]);

impl<'a> Deserializer<'a> for Object<'a> {
    type Error = NotPlain;

    #[inline]
    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        let mut fields = Fields { rest: after(b'{', self.0)?, is_first: true };
        let value = visitor.visit_map(&mut fields)?;
        trim(after(b'}', fields.rest)?).is_empty().then_some(value).ok_or(NotPlain)
    }

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value> {
        Err(NotPlain)
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>> bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

struct Fields<'a> {
    rest: &'a [u8],
    is_first: bool,
}

/// Has `serde_json` read the first value, and returns it with what follows.
#[inline(never)]
fn read_slowly<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<(T, &'a [u8])> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter();
    let value = values.next().and_then(|value| value.ok()).ok_or(NotPlain)?;
    Ok((value, &json[values.byte_offset()..]))
}

impl<'a> MapAccess<'a> for &mut Fields<'a> {
    type Error = NotPlain;

    #[inline(always)]
    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let rest = match (std::mem::take(&mut self.is_first), trim(self.rest)) {
            (false, [b',', rest @ ..]) => trim(rest),
            (_, [b'}', ..]) => return Ok(None),
            (true, rest) => rest,
            (false, _) => return Err(NotPlain),
        };
        self.rest = rest;
        let name = Scalar(&mut self.rest).text()?;
        seed.deserialize(serde::de::value::BorrowedStrDeserializer::new(name)).map(Some)
    }

    #[inline(always)]
    fn next_value<T: Deserialize<'a>>(&mut self) -> Result<T> {
        let start = trim(after(b':', self.rest)?);
        let mut rest = start;
        let value;
        (value, self.rest) = match T::deserialize(Scalar(&mut rest)) {
            Ok(value) => (value, rest),
            Err(NotPlain) => read_slowly(start)?,
        };
        Ok(value)
    }

    fn next_value_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<T::Value> {
        self.rest = trim(after(b':', self.rest)?);
        seed.deserialize(Scalar(&mut self.rest))
    }
}

/// The text from a field's value on. Reading the value advances it.
struct Scalar<'s, 'a>(&'s mut &'a [u8]);

impl<'a> Scalar<'_, 'a> {
    #[inline(always)]
    #[allow(unsafe_code)]
    fn text(self) -> Result<&'a str> {
        let [b'"', inside @ ..] = *self.0 else { return Err(NotPlain) };
        let Some((text, [b'"', rest @ ..])) = inside.split_at_checked(plain_length(inside)) else {
            return Err(NotPlain);
        };
        *self.0 = rest;
        // SAFETY: `plain_length` counts only ASCII.
        Ok(unsafe { str::from_utf8_unchecked(text) })
    }

    /// Returns whether the number is negative, and its digits.
    #[inline(always)]
    fn number(self) -> Result<(bool, &'a [u8])> {
        let (is_negative, json) = self.0.strip_prefix(b"-").map_or((false, *self.0), |rest| (true, rest));
        let (digits, rest) = json.split_at_checked(digit_count(json)).ok_or(NotPlain)?;
        let is_plain = match digits {
            [b'0'] => !is_negative,
            [b'1'..=b'9', ..] => digits.len() <= MAX_DIGITS,
            _ => false,
        };
        *self.0 = rest;
        (is_plain && !matches!(rest, [b'.' | b'e' | b'E', ..])).then_some((is_negative, digits)).ok_or(NotPlain)
    }
}

macro_rules! numbers {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
            let (is_negative, digits) = self.number()?;
            let size = digits.iter().fold(0, |size, digit| 10 * size + u64::from(digit - b'0'));
            if is_negative { visitor.visit_i64(-(size as i64)) } else { visitor.visit_u64(size) }
        }
    )*};
}

macro_rules! not_plain {
    ($($method:ident($($argument:ty),*))*) => {$(
        fn $method<V: Visitor<'a>>(self, $(_: $argument,)* _: V) -> Result<V::Value> {
            Err(NotPlain)
        }
    )*};
}

impl<'a> Deserializer<'a> for Scalar<'_, 'a> {
    type Error = NotPlain;

    #[inline]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.0.starts_with(b"\"") { self.deserialize_str(visitor) } else { self.deserialize_i64(visitor) }
    }

    #[inline(always)]
    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.0.starts_with(b"\"") { self.text().map(drop) } else { self.number().map(drop) }?;
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_borrowed_str(self.text()?)
    }

    #[inline]
    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.0.starts_with(b"n") { Err(NotPlain) } else { visitor.visit_some(self) }
    }

    numbers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    not_plain! {
        deserialize_bool() deserialize_i128() deserialize_u128() deserialize_f32() deserialize_f64() deserialize_char()
        deserialize_bytes() deserialize_byte_buf() deserialize_unit() deserialize_unit_struct(&str)
        deserialize_newtype_struct(&str) deserialize_seq() deserialize_tuple(usize)
        deserialize_tuple_struct(&str, usize) deserialize_map() deserialize_struct(&str, &[&str])
        deserialize_enum(&str, &[&str]) deserialize_identifier()
    }
}

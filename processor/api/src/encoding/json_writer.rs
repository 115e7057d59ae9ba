//! The fast path that writes a struct as JSON. It writes whole numbers and plain ASCII strings by itself.
//!
//! In Wasm, a copy whose length is not known at compile time is a call to the host. So it copies a word at a time.

use serde::ser::{Impossible, SerializeStruct};
use serde::{Serialize, Serializer};

use super::json::{NotPlain, plain_length};

type Result<T = ()> = std::result::Result<T, NotPlain>;

/// Longer strings are worth a call.
const MAX_SHORT_BYTES: usize = 32;

const EIGHT_DIGITS: u64 = 100_000_000;

/// Appends the first `length` bytes of a little-endian word.
#[inline(always)]
fn put_word(out: &mut Vec<u8>, word: u64, length: usize) {
    let end = out.len() + length;
    out.extend_from_slice(&word.to_le_bytes());
    out.truncate(end);
}

#[inline(always)]
fn put_text(out: &mut Vec<u8>, text: &str) -> Result {
    if plain_length(text.as_bytes()) < text.len() {
        return Err(NotPlain);
    }
    out.push(b'"');
    if text.len() > MAX_SHORT_BYTES {
        out.extend_from_slice(text.as_bytes());
    } else {
        let (words, tail) = text.as_bytes().as_chunks();
        words.iter().for_each(|word| put_word(out, u64::from_le_bytes(*word), 8));
        put_word(out, tail.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)), tail.len());
    }
    out.push(b'"');
    Ok(())
}

/// Spreads a number below `EIGHT_DIGITS` over the bytes of a little-endian word, a digit in each.
#[inline(always)]
fn digits(number: u64) -> u64 {
    let halves = (number / 10_000) | (number % 10_000) << 32;
    let hundreds = ((halves * 10_486) >> 20) & 0x7f_0000_007f;
    let pairs = hundreds | (halves - 100 * hundreds) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (pairs - 10 * tens) << 8
}

fn put_number(out: &mut Vec<u8>, number: u64) {
    let (digits, zeros) = (digits(number % EIGHT_DIGITS), u64::from_le_bytes([b'0'; 8]));
    let skipped = if number < EIGHT_DIGITS {
        (digits.trailing_zeros() / 8).min(7)
    } else {
        put_number(out, number / EIGHT_DIGITS);
        0
    };
    put_word(out, (digits | zeros) >> (8 * skipped), 8 - skipped as usize);
}

/// Appends a value. The value of a field may not be a struct, so that no work is ever done more than twice.
pub(super) struct Writer<'a, const IS_FIELD: bool>(pub &'a mut Vec<u8>);

macro_rules! widened {
    ($wide:ident: $($method:ident($kind:ty))*) => {$(
        #[inline]
        fn $method(self, number: $kind) -> Result {
            self.$wide(number.into())
        }
    )*};
}

macro_rules! not_plain {
    ($($method:ident$(<$part:ident>)?($($argument:ty),*) -> $result:ty;)*) => {$(
        fn $method$(<$part: ?Sized + Serialize>)?(self, $(_: $argument),*) -> Result<$result> {
            Err(NotPlain)
        }
    )*};
}

type Never = Impossible<(), NotPlain>;

impl<'a, const IS_FIELD: bool> Serializer for Writer<'a, IS_FIELD> {
    type Ok = ();
    type Error = NotPlain;
    type SerializeStruct = Fields<'a>;
    type SerializeSeq = Never;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStructVariant = Never;

    #[inline]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Fields<'a>> {
        // The structs that `serde_json` treats specially have such names.
        if IS_FIELD || name.starts_with('$') {
            return Err(NotPlain);
        }
        self.0.push(b'{');
        Ok(Fields { out: self.0, is_first: true })
    }

    #[inline]
    fn serialize_u64(self, number: u64) -> Result {
        put_number(self.0, number);
        Ok(())
    }

    #[inline]
    fn serialize_i64(self, number: i64) -> Result {
        if number < 0 {
            self.0.push(b'-');
        }
        self.serialize_u64(number.unsigned_abs())
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Result {
        put_text(self.0, text)
    }

    #[inline]
    fn serialize_some<T: ?Sized + Serialize>(self, value: &T) -> Result {
        value.serialize(self)
    }

    fn collect_str<T: ?Sized + std::fmt::Display>(self, _: &T) -> Result {
        Err(NotPlain)
    }

    widened!(serialize_u64: serialize_u8(u8) serialize_u16(u16) serialize_u32(u32));
    widened!(serialize_i64: serialize_i8(i8) serialize_i16(i16) serialize_i32(i32));

    not_plain! {
        serialize_bool(bool) -> ();
        serialize_f32(f32) -> ();
        serialize_f64(f64) -> ();
        serialize_char(char) -> ();
        serialize_bytes(&[u8]) -> ();
        serialize_none() -> ();
        serialize_unit() -> ();
        serialize_unit_struct(&str) -> ();
        serialize_unit_variant(&str, u32, &str) -> ();
        serialize_newtype_struct<T>(&str, &T) -> ();
        serialize_newtype_variant<T>(&str, u32, &str, &T) -> ();
        serialize_seq(Option<usize>) -> Never;
        serialize_tuple(usize) -> Never;
        serialize_tuple_struct(&str, usize) -> Never;
        serialize_tuple_variant(&str, u32, &str, usize) -> Never;
        serialize_map(Option<usize>) -> Never;
        serialize_struct_variant(&str, u32, &str, usize) -> Never;
    }
}

pub(super) struct Fields<'a> {
    out: &'a mut Vec<u8>,
    is_first: bool,
}

impl SerializeStruct for Fields<'_> {
    type Ok = ();
    type Error = NotPlain;

    #[inline(always)]
    fn serialize_field<T: ?Sized + Serialize>(&mut self, name: &'static str, value: &T) -> Result {
        if !std::mem::take(&mut self.is_first) {
            self.out.push(b',');
        }
        put_text(self.out, name)?;
        self.out.push(b':');
        let start = self.out.len();
        value.serialize(Writer::<true>(self.out)).or_else(|NotPlain| {
            self.out.truncate(start);
            serde_json::to_writer(&mut *self.out, value).map_err(|_| NotPlain)
        })
    }

    #[inline]
    fn end(self) -> Result {
        self.out.push(b'}');
        Ok(())
    }
}

//! Implements BYTES functions, encodings and digests. As in Flink, a digest of text is returned as hex.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::Md5;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use super::strings::extent;
use crate::Value;
use crate::cast::{parse_bytes, parse_hex};
use crate::error::{Error, Result, quoted};
use crate::function::{Arguments, Library};
use crate::output::hex;

/// PostgreSQL begins a new line of base64 after this many bytes.
const BYTES_PER_LINE: usize = 57;

pub(super) fn add_to(library: &mut Library) {
    library.add("||(bytes, bytes) -> bytes", |a| Ok([a[0].bytes(), a[1].bytes()].concat().into()));
    library.add("length(bytes) -> int", |a| Ok(a[0].bytes().len().into()));
    library.add("octet_length(bytes) -> int", |a| Ok(a[0].bytes().len().into()));
    library.add("bit_length(bytes) -> int", |a| Ok((a[0].bytes().len() * 8).into()));
    library.add("substr(bytes, int, int?) -> bytes", part);
    library.add("substring(bytes, int, int?) -> bytes", part);
    library.add("get_byte(bytes, int) -> int", |a| {
        let byte = usize::try_from(a[1].integer()).ok().and_then(|at| a[0].bytes().get(at));
        byte.map(|byte| i32::from(*byte).into()).ok_or_else(|| Error::out_of_range("the position of a byte"))
    });

    library.add("encode(bytes, format) -> string", |a| encode(a[0].bytes(), a.text(1)));
    library.add("encode(string, format) -> string", |a| encode(a[0].bytes(), a.text(1)));
    library.add("decode(string, format) -> bytes", decode);
    library
        .add("convert_to(string, format) -> bytes", |a| require_utf8(a.text(1)).map(|()| a.values[0].bytes().into()));
    library.add("convert_from(bytes, format) -> string", |a| {
        require_utf8(a.text(1)).and_then(|()| utf8(a[0].bytes().into()))
    });
    library.add("to_base64(string) -> string", |a| Ok(BASE64_STANDARD.encode(a[0].bytes()).into()));
    library.add("to_base64(bytes) -> string", |a| Ok(BASE64_STANDARD.encode(a[0].bytes()).into()));
    library.add("from_base64(string) -> string", |a| {
        utf8(parse_base64(a.text(0)).ok_or_else(|| Error::unreadable(a.text(0), "base64"))?)
    });
    library.add("hex(string) -> string", |a| Ok(hex(a[0].bytes()).to_ascii_uppercase().into()));
    library.add("hex(bytes) -> string", |a| Ok(hex(a[0].bytes()).to_ascii_uppercase().into()));
    library.add("hex(int) -> string", |a| Ok(format!("{:X}", a[0].integer()).into()));

    library.add("md5(string) -> string", in_hex::<Md5>);
    library.add("md5(bytes) -> string", in_hex::<Md5>);
    library.add("sha1(string) -> string", |a| {
        Ok(hex(ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, a[0].bytes()).as_ref()).into())
    });
    library.add("sha224(string) -> string", in_hex::<Sha224>);
    library.add("sha256(string) -> string", in_hex::<Sha256>);
    library.add("sha384(string) -> string", in_hex::<Sha384>);
    library.add("sha512(string) -> string", in_hex::<Sha512>);
    library.add("sha224(bytes) -> bytes", digest::<Sha224>);
    library.add("sha256(bytes) -> bytes", digest::<Sha256>);
    library.add("sha384(bytes) -> bytes", digest::<Sha384>);
    library.add("sha512(bytes) -> bytes", digest::<Sha512>);
}

fn digest<D: Digest>(a: Arguments<'_>) -> Result<Value<'_>> {
    Ok(D::digest(a[0].bytes()).to_vec().into())
}

fn in_hex<D: Digest>(a: Arguments<'_>) -> Result<Value<'_>> {
    Ok(hex(&D::digest(a[0].bytes())).into())
}

fn part(a: Arguments<'_>) -> Result<Value<'_>> {
    let (before, count) = extent(a[1].integer(), a.get(2).map(Value::integer))?;
    Ok(a[0].bytes().iter().copied().skip(before as usize).take(count as usize).collect::<Vec<_>>().into())
}

fn require_utf8(name: &str) -> Result<()> {
    let is_utf8 = ["utf8", "utf-8"].iter().any(|known| name.eq_ignore_ascii_case(known));
    if is_utf8 { Ok(()) } else { Err(Error::misuse(format!("the encoding must be 'UTF8', and is {}", quoted(name)))) }
}

fn utf8(bytes: Vec<u8>) -> Result<Value<'static>> {
    String::from_utf8(bytes).map(Value::from).map_err(|_| Error::new("the bytes are not UTF-8"))
}

fn unknown_encoding(name: &str) -> Error {
    Error::misuse(format!("{} is not one of 'hex', 'base64', 'escape' and 'UTF-8'", quoted(name)))
}

fn encode(bytes: &[u8], encoding: &str) -> Result<Value<'static>> {
    let line = |bytes: &[u8]| BASE64_STANDARD.encode(bytes) + if bytes.len() == BYTES_PER_LINE { "\n" } else { "" };
    let escaped = |byte: &u8| match byte {
        b'\\' => "\\\\".to_owned(),
        1..=127 => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    Ok(Value::from(match encoding.to_ascii_lowercase().as_str() {
        "hex" => hex(bytes),
        "base64" => bytes.chunks(BYTES_PER_LINE).map(line).collect(),
        "escape" => bytes.iter().map(escaped).collect(),
        _ => return Err(unknown_encoding(encoding)),
    }))
}

fn parse_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.replace(|it: char| it.is_ascii_whitespace(), "")).ok()
}

fn decode(a: Arguments<'_>) -> Result<Value<'_>> {
    let bytes = match a.text(1).to_ascii_lowercase().as_str() {
        "hex" => parse_hex(a.text(0)),
        "base64" => parse_base64(a.text(0)),
        "escape" => parse_bytes(a.text(0)).filter(|_| !a.text(0).starts_with("\\x")),
        _ => return Err(unknown_encoding(a.text(1))),
    };
    bytes.map(Value::from).ok_or_else(|| Error::unreadable(a.text(0), a.text(1)))
}

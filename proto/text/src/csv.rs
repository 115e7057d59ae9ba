//! Reads and writes one row of CSV, following RFC 4180. An empty field is NULL, unless it is quoted.

use std::borrow::Cow;

use wide::u8x16;

pub type Field<'a> = Option<Cow<'a, [u8]>>;

/// Parses the input after an opening quote. Returns the field's text and the input after the closing quote.
fn quoted(mut rest: &[u8]) -> Option<(Cow<'_, [u8]>, &[u8])> {
    let mut before = Vec::new();
    loop {
        let quote = rest.iter().position(|byte| *byte == b'"')?;
        if rest.get(quote + 1) != Some(&b'"') {
            let text = if before.is_empty() { rest[..quote].into() } else { [&before, &rest[..quote]].concat().into() };
            return Some((text, &rest[quote + 1..]));
        }
        before.extend_from_slice(&rest[..=quote]);
        rest = &rest[quote + 2..];
    }
}

/// Parses a row, which may end with a line break, into `fields`. Parsing stops after `most + 1` fields.
pub fn read_row<'a>(row: &'a [u8], delimiter: u8, most: usize, fields: &mut Vec<Field<'a>>) -> Result<(), String> {
    let row = row.strip_prefix("\u{feff}".as_bytes()).unwrap_or(row);
    let row = row.strip_suffix(b"\n").unwrap_or(row);
    let mut rest = row.strip_suffix(b"\r").unwrap_or(row);
    fields.clear();
    while fields.len() <= most {
        let number = fields.len() + 1;
        let (field, after) = match rest.strip_prefix(b"\"") {
            Some(inside) => {
                let closed = quoted(inside).ok_or_else(|| format!("field {number} has a quote that is not closed"))?;
                (Some(closed.0), closed.1)
            }
            None => {
                let end = rest.iter().position(|byte| *byte == delimiter || *byte == b'\n').unwrap_or(rest.len());
                ((end > 0).then(|| rest[..end].into()), &rest[end..])
            }
        };
        fields.push(field);
        rest = match after {
            [] => break,
            [next, rest @ ..] if *next == delimiter => rest,
            [b'\n' | b'\r', ..] => return Err("it has several lines, and a record holds one row".to_owned()),
            _ => return Err(format!("field {number} goes on after its closing quote")),
        };
    }
    Ok(())
}

/// Appends a field that is not NULL.
pub fn write_field(out: &mut Vec<u8>, text: &[u8], delimiter: u8) {
    let start = out.len();
    out.extend_from_slice(text);
    quote_field(out, start, delimiter);
}

/// Puts the text from `start` on in quotes, if it needs them to be read as one field that is not NULL.
#[inline]
pub fn quote_field(out: &mut Vec<u8>, start: usize, delimiter: u8) {
    let text = &out[start..];
    if !text.is_empty() && !has_special(text, delimiter) && !text.starts_with("\u{feff}".as_bytes()) {
        return;
    }
    let text = out.split_off(start);
    out.push(b'"');
    out.extend(text.iter().flat_map(|byte| std::iter::repeat_n(*byte, 1 + usize::from(*byte == b'"'))));
    out.push(b'"');
}

#[inline]
fn has_special(text: &[u8], delimiter: u8) -> bool {
    let special = [delimiter, b'"', b'\r', b'\n'];
    let Some(last) = text.last_chunk() else { return text.iter().any(|byte| special.iter().any(|it| it == byte)) };
    let marks = |chunk: &[u8; 16]| {
        special.iter().fold(u8x16::splat(0), |all, byte| all | u8x16::from_array(*chunk).simd_eq(u8x16::splat(*byte)))
    };
    text.as_chunks().0.iter().fold(marks(last), |all, chunk| all | marks(chunk)).to_bitmask() != 0
}

/// Parses a delimiter: `tab`, `\t`, or one ASCII character that is not a letter, digit, quote or line break.
pub fn delimiter_named(name: &str) -> Option<u8> {
    match name.as_bytes() {
        b"\\t" | b"tab" => Some(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) && !byte.is_ascii_alphanumeric() => Some(*byte),
        _ => None,
    }
}

//! A value as it travels between operators and rests in their state. A row is its cells, one after another.
//!
//! Equal values have equal bytes, bytes sort as their values do, and no cell begins another. So keys, sorting, `min`
//! and DISTINCT need no types. The encoding is ours, so no upgrade of Arrow can change stored state.

use logmill_types::partitioner::key_hash;
use smallvec::SmallVec;

pub const NULL: &[u8] = &[1];
pub const ONE: &[u8; 2] = &[ZERO + 1, 1];

/// Ends text and nested values, and sorts before whatever could go on in its place.
const END: u8 = 0;
/// Also a boolean, a decimal without its scale, a date or a time. The tag moves away from this by the number's length.
const ZERO: u8 = 0x40;
const FLOAT: u8 = 0x60;
/// Each byte is raised by one, which UTF-8 has room for.
const TEXT: u8 = 0x70;
const NESTED: u8 = 0x80;

/// A key or a few numbers, which mostly need no allocation.
pub type Short = SmallVec<[u8; 36]>;

const MAX_INT_BYTES: usize = 17;

/// A number's cell, and how many of the bytes count. Copying them all is faster than copying only those.
#[inline]
pub fn int_cell(value: i128) -> ([u8; MAX_INT_BYTES], usize) {
    let length = 16 - (value ^ (value >> 127)).leading_zeros() as u8 / 8;
    let length = length.max(u8::from(value < 0));
    let mut cell = [if value < 0 { ZERO - length } else { ZERO + length }; MAX_INT_BYTES];
    cell[1..].copy_from_slice(&value.wrapping_shl(128 - 8 * u32::from(length)).to_be_bytes());
    (cell, 1 + usize::from(length))
}

#[inline]
pub fn put_int(out: &mut Vec<u8>, value: impl Into<i128>) {
    let (value, start) = (value.into(), out.len());
    let length = if let Ok(narrow) = i64::try_from(value) {
        let length = (8 - (narrow ^ (narrow >> 63)).leading_zeros() as u8 / 8).max(u8::from(narrow < 0));
        let mut cell = [if narrow < 0 { ZERO - length } else { ZERO + length }; 9];
        cell[1..].copy_from_slice(&narrow.wrapping_shl(64 - 8 * u32::from(length)).to_be_bytes());
        out.extend_from_slice(&cell);
        1 + usize::from(length)
    } else {
        let (cell, length) = int_cell(value);
        out.extend_from_slice(&cell);
        length
    };
    out.truncate(start + length);
}

#[inline]
pub fn ints<const N: usize>(values: &[i64; N]) -> Short {
    const { assert!(N <= 3) };
    let (mut bytes, mut end) = ([0; 36], 0);
    for (cell, length) in values.map(|value| int_cell(value.into())) {
        bytes[end..end + MAX_INT_BYTES].copy_from_slice(&cell);
        end += length;
    }
    Short::from_buf_and_len(bytes, end)
}

/// Whether `a` sorts before `b`. Most differ early, so a call to `memcmp` would cost more than the comparison.
#[inline]
pub fn precedes(mut a: &[u8], mut b: &[u8]) -> bool {
    while let Some(((x, a_rest), (y, b_rest))) = a.split_first_chunk::<8>().zip(b.split_first_chunk::<8>()) {
        if x != y {
            return u64::from_be_bytes(*x) < u64::from_be_bytes(*y);
        }
        (a, b) = (a_rest, b_rest);
    }
    a.iter().lt(b)
}

/// Whether `a` and `b` are equal. Most keys are short, so a call to `memcmp` would cost more than the comparison.
#[inline]
pub fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len()
        && match a.len() {
            0 => true,
            1..4 => a[0] == b[0] && a[a.len() / 2] == b[a.len() / 2] && a.last() == b.last(),
            4..8 => a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk(),
            8..16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
            16..=32 => a.first_chunk::<16>() == b.first_chunk() && a.last_chunk::<16>() == b.last_chunk(),
            _ => a == b,
        }
}

/// There is one zero and one NaN, which is the greatest number.
#[inline]
pub fn put_float(out: &mut Vec<u8>, value: f64) {
    let bits = if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits();
    out.push(FLOAT);
    out.extend_from_slice(&(if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }).to_be_bytes());
}

#[inline]
pub fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    out.push(TEXT);
    out.extend(text.iter().map(|byte| byte + 1));
    out.push(END);
}

/// An array, a row or a map, of the cells that `write` appends.
#[inline]
pub fn put_nested<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    out.push(NESTED);
    let written = write(out);
    out.push(END);
    written
}

/// The first cell of `cells`, which is a whole number or NULL. NULL is 0.
#[inline]
pub fn wide(cells: &[u8]) -> i128 {
    let (tag, sign) = (cells[0], if cells[0] < ZERO { -1 } else { 0 });
    if tag == NULL[0] {
        return 0;
    }
    cells[1..=usize::from(tag.abs_diff(ZERO))].iter().fold(sign, |value, byte| value << 8 | i128::from(*byte))
}

#[inline]
pub fn int(cells: &[u8]) -> i64 {
    let length = usize::from(cells[0].wrapping_sub(ZERO));
    match cells.get(1..=length) {
        Some(digits) if length <= 8 => digits.iter().fold(0, |value, byte| value << 8 | i64::from(*byte)),
        _ => wide(cells) as i64,
    }
}

#[inline]
pub fn float(cell: &[u8]) -> f64 {
    let bits = u64::from_be_bytes(std::array::from_fn(|at| cell[1 + at]));
    f64::from_bits(if bits >> 63 == 1 { bits ^ 1 << 63 } else { !bits })
}

#[inline]
pub fn text(cell: &[u8]) -> impl Iterator<Item = u8> {
    inside(cell).iter().map(|byte| byte - 1)
}

/// The cells of a nested value. NULL has none.
#[inline]
pub fn inside(cell: &[u8]) -> &[u8] {
    cell.get(1..cell.len() - 1).unwrap_or_default()
}

#[inline(always)]
fn length(cells: &[u8]) -> usize {
    match cells[0] {
        tag if tag == NULL[0] => 1,
        tag @ ..FLOAT => 1 + usize::from(tag.abs_diff(ZERO)),
        FLOAT => 9,
        TEXT => text_length(cells),
        _ => nested_length(cells),
    }
}

fn text_length(cells: &[u8]) -> usize {
    memchr::memchr(END, cells).map_or(cells.len(), |end| end + 1)
}

fn nested_length(cells: &[u8]) -> usize {
    let mut at = 1;
    while cells[at] != END {
        at += length(&cells[at..]);
    }
    at + 1
}

#[inline]
pub fn cells(mut row: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || if row.is_empty() { None } else { row.split_off(..length(row)) })
}

/// The first `count` cells, and the others.
#[inline]
pub fn split(row: &[u8], count: usize) -> (&[u8], &[u8]) {
    row.split_at(cells(row).take(count).map(<[u8]>::len).sum())
}

#[inline]
pub fn nth(row: &[u8], at: usize) -> &[u8] {
    cells(row).nth(at).unwrap_or(NULL)
}

/// Appends bytes that sort as ORDER BY would put the cell. They are not a cell.
#[inline]
pub fn put_sorted(out: &mut Vec<u8>, cell: &[u8], descending: bool, nulls_first: bool) {
    match cell {
        NULL => out.push(if nulls_first { 0 } else { 0xff }),
        _ if descending => out.extend(cell.iter().map(|byte| !byte)),
        _ => out.extend_from_slice(cell),
    }
}

/// Decides which task owns a key. One string or number hashes as its text, so a topic keyed by it needs no shuffle.
#[inline]
pub fn hash(key: &[u8]) -> u32 {
    match key.first().filter(|_| length(key) == key.len()) {
        Some(&TEXT) => key_hash(&text(key).collect::<Short>()),
        Some(tag) if tag.abs_diff(ZERO) < 8 => key_hash(itoa::Buffer::new().format(int(key)).as_bytes()),
        Some(tag) if tag.abs_diff(ZERO) <= 16 => key_hash(itoa::Buffer::new().format(wide(key)).as_bytes()),
        _ => key_hash(key),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded<T: Copy>(values: &[T], put: impl Fn(&mut Vec<u8>, T)) -> Vec<Vec<u8>> {
        let mut row = Vec::new();
        values.iter().for_each(|value| put(&mut row, *value));
        let split: Vec<_> = cells(&row).map(<[u8]>::to_vec).collect();
        assert_eq!(split.len(), values.len());
        assert!(split.is_sorted_by(|a, b| a < b && precedes(a, b) && !precedes(b, a)), "{split:?}");
        split
    }

    #[test]
    fn cells_keep_their_values_and_their_order() {
        let whole = [i128::MIN, -65_537, -257, -256, -255, -2, -1, 0, 1, 127, 128, 255, 256, 1 << 64, i128::MAX];
        assert!(encoded(&whole, put_int).iter().map(|cell| wide(cell)).eq(whole));
        let narrow = [i64::MIN, -1 << 56, -257, -1, 0, 255, 1 << 56, i64::MAX];
        assert!(encoded(&narrow, put_int).iter().map(|cell| int(cell)).eq(narrow));
        assert!(encoded(&narrow, put_int).iter().zip(narrow).all(|(cell, value)| is_same(cell, &ints(&[value]))));
        let floats = [f64::NEG_INFINITY, -1.5, -1e-300, 0.0, 1e-300, 2.0, f64::INFINITY, f64::NAN];
        assert!(encoded(&floats, put_float).iter().map(|cell| float(cell).to_bits()).eq(floats.map(f64::to_bits)));
        let texts = ["", "\0", "\0a", "a", "a\0", "ab", "é", "\u{10ffff}"].map(str::as_bytes);
        assert!(encoded(&texts, put_text).iter().map(|cell| text(cell).collect::<Vec<_>>()).eq(texts));
        let lists: [&[i64]; 4] = [&[], &[0], &[0, 256], &[1]];
        encoded(&lists, |out, list| put_nested(out, |out| list.iter().for_each(|item| put_int(out, *item))));
    }

    #[test]
    fn a_key_of_one_column_is_owned_where_a_producer_would_send_it() {
        let mut name = Vec::new();
        put_text(&mut name, b"JFK");
        assert_eq!([hash(&name), hash(&ints(&[-42]))], [key_hash(b"JFK"), key_hash(b"-42")]);
    }
}

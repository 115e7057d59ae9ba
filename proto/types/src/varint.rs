//! The variable-length integers that Kafka, Avro and Protobuf all use. Signed values are zigzag-encoded.

/// Returns `None` if the input ends first, or if the number has more than 64 bits.
#[inline]
pub fn read(input: &mut &[u8]) -> Option<u64> {
    if let [byte @ ..0x80, rest @ ..] = *input {
        *input = rest;
        return Some((*byte).into());
    }
    let mut value = 0;
    for (at, byte) in input.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * at);
        if *byte < if at < 9 { 0x80 } else { 2 } {
            *input = &input[at + 1..];
            return Some(value);
        }
    }
    None
}

#[inline]
pub fn write(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub fn write_signed(out: &mut Vec<u8>, value: i64) {
    write(out, zigzag(value));
}

/// Writes the length of `bytes`, and then the bytes.
#[inline]
pub fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Reads what [`write_bytes`] wrote. Returns `None` if the input ends first.
#[inline]
pub fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = read(input)? as usize;
    input.split_off(..length)
}

/// The number of bytes that [`write_signed`] writes.
pub fn signed_size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

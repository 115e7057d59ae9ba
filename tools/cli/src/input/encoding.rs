//! Any text as UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{READ_BYTES, Source};
use crate::output::note;

/// Passes ASCII on, which all likely encodings share. The first other bytes say which one the rest is in.
enum Detecting {
    Ascii { source: BufReader<Source>, is_at_start: bool },
    Decided(Source),
}

pub fn text(source: Source, encoding: Option<&'static Encoding>) -> Source {
    match encoding {
        Some(_) => decode(source, encoding),
        None => Box::new(Detecting::Ascii { source: BufReader::with_capacity(READ_BYTES, source), is_at_start: true }),
    }
}

/// A byte-order mark wins, and is dropped. UTF-8 is not repaired, so its faults are reported with their line.
fn decode(source: Source, encoding: Option<&'static Encoding>) -> Source {
    let encoding = encoding.filter(|encoding| *encoding != encoding_rs::UTF_8);
    Box::new(
        DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(source),
    )
}

/// Reads on until `bytes` is long enough, or the source has ended.
fn extend(bytes: &mut Vec<u8>, source: &mut impl Read, length: usize) -> io::Result<()> {
    source.take(length.saturating_sub(bytes.len()) as u64).read_to_end(bytes).map(drop)
}

impl Read for Detecting {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (source, is_at_start) = match self {
            Self::Decided(source) => return source.read(into),
            Self::Ascii { source, is_at_start } => (source, std::mem::take(is_at_start)),
        };
        let available = source.fill_buf()?;
        let offered = &available[..available.len().min(into.len())];
        let plain = Encoding::ascii_valid_up_to(offered);
        let utf_16 = match available {
            [1..0x80, 0, ..] if is_at_start => Some(UTF_16LE),
            [0, 1..0x80, ..] if is_at_start => Some(UTF_16BE),
            _ => None,
        };
        if utf_16.is_none() && (plain > 0 || offered.is_empty()) {
            return source.read(&mut into[..plain]);
        }

        let mut first = Vec::new();
        extend(&mut first, source, 1)?;
        // A sequence of UTF-8, or else as much as a byte-order mark has.
        let length = if let ones @ 3..=4 = first[0].leading_ones() { ones as usize } else { 2 };
        extend(&mut first, source, length)?;
        let has_mark = is_at_start && Encoding::for_bom(&first).is_some();
        let is_utf_8 = str::from_utf8(&first).is_ok();
        let rest: Source =
            Box::new(Cursor::new(first).chain(std::mem::replace(source, BufReader::new(Box::new(io::empty())))));
        *self = Self::Decided(if has_mark || utf_16.is_some() {
            decode(rest, utf_16)
        } else if is_utf_8 {
            rest
        } else {
            note("the input is not UTF-8, so it is read as Windows-1252. --encoding names another");
            Box::new(DecodeReaderBytesBuilder::new().encoding(Some(WINDOWS_1252)).bom_sniffing(false).build(rest))
        });
        self.read(into)
    }
}

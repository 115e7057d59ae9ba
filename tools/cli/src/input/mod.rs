//! Splits a file or a pipe into values. A value is given out as soon as its last byte has come.

mod csv;
mod json;
mod lines;

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use logmill_client::{Error, Result};
use logmill_proto::limits::MAX_BATCH_BYTES;
use logmill_proto::units::format_size;

const READ_BYTES: usize = 256 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// JSON Lines, a JSON array, or objects one after another
    Json,
    /// A header, then rows. Each row becomes a JSON object
    Csv,
    /// Each line is a value, byte for byte
    Lines,
}

impl Format {
    pub fn of_name(path: &Path) -> Self {
        let name = path.to_string_lossy().to_lowercase();
        let name = name.strip_suffix(".gz").unwrap_or(&name);
        if name.ends_with(".csv") || name.ends_with(".tsv") { Self::Csv } else { Self::Json }
    }
}

pub type Source = Box<dyn Read + Send>;

pub trait Values: Send {
    /// The next value, and the line on which it starts.
    fn next(&mut self) -> Result<Option<(&[u8], u64)>>;
}

pub fn open(source: Source, format: Format) -> Result<Box<dyn Values>> {
    let buffered = |source: Source| BufReader::with_capacity(READ_BYTES, source);
    let mut source = buffered(source);
    let is_gzip = source.fill_buf().map_err(|cause| unreadable(1, cause))?.starts_with(&GZIP_MAGIC);
    let bytes: Source = if is_gzip { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
    // A byte-order mark is dropped, and the UTF-16 that one announces becomes UTF-8.
    let text = |bytes| Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes));
    Ok(match format {
        Format::Json => Box::new(json::JsonValues::new(text(bytes))),
        Format::Csv => Box::new(csv::CsvRows::new(buffered(text(bytes)))?),
        Format::Lines => Box::new(lines::Lines::new(buffered(bytes))),
    })
}

pub fn at_line(line: u64, problem: impl Display) -> Error {
    Error::invalid(format!("line {line}: {problem}"))
}

fn unreadable(line: u64, cause: io::Error) -> Error {
    at_line(line, format_args!("the input cannot be read: {cause}"))
}

fn check_size(line: u64, bytes: usize) -> Result<()> {
    if bytes <= MAX_BATCH_BYTES {
        return Ok(());
    }
    Err(at_line(line, format_args!("the record is over {}", format_size(MAX_BATCH_BYTES as u64)))
        .with_help("look there for a quote or a bracket that is not closed, or send smaller records"))
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

#[cfg(test)]
mod tests;

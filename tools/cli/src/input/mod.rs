//! Splits a file or a pipe into values. Each value is returned as soon as its last byte has arrived.

mod csv;
mod header;
mod json;
mod lines;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use logmill_client::{Error, Result};
use logmill_types::limits::MAX_BATCH_BYTES;
use logmill_types::units::format_size;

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

fn format_of(path: &Path) -> Format {
    let name = path.to_string_lossy().to_lowercase();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    if name.ends_with(".csv") || name.ends_with(".tsv") { Format::Csv } else { Format::Json }
}

/// What a file is like, where that cannot be seen.
#[derive(Clone, Copy, Default, clap::Args)]
pub struct Options {
    /// The input's format [default: json, or csv if the name ends in .csv or .tsv]
    #[arg(long)]
    pub format: Option<Format>,

    /// Such as windows-1252, utf-16le or shift_jis [default: as a byte-order mark says, else UTF-8]
    #[arg(long, value_name = "NAME", value_parser = encoding_named)]
    encoding: Option<&'static Encoding>,

    /// What separates the fields of CSV: one character, or `tab` [default: what the header has most of]
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter)]
    delimiter: Option<u8>,

    /// The line of CSV that names the columns [default: the first that is not a title]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    header_line: Option<u64>,
}

fn encoding_named(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| Error::invalid("no encoding has that name"))
}

fn delimiter(text: &str) -> Result<u8> {
    logmill_text::csv::delimiter_named(text).ok_or_else(|| Error::invalid("give one character such as `;`, or `tab`"))
}

impl Options {
    pub fn of(format: Format) -> Self {
        Self { format: Some(format), ..Self::default() }
    }

    pub fn for_file(self, path: Option<&Path>) -> Self {
        Self { format: self.format.or(path.map(format_of)), ..self }
    }
}

pub type Source = Box<dyn Read + Send>;

pub trait Values: Send {
    /// The next value, and the line on which it starts.
    fn next(&mut self) -> Result<Option<(&[u8], u64)>>;
}

/// Opens the file at `path`, or stdin if there is no path.
pub fn source(path: Option<&Path>) -> Result<Source> {
    let Some(path) = path else { return Ok(Box::new(io::stdin())) };
    let is_file = |file: File| if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { Ok(file) };
    let unreadable = |cause| Error::invalid(format!("cannot read {}: {cause}", path.display()));
    Ok(Box::new(File::open(path).and_then(is_file).map_err(unreadable)?))
}

pub fn open(source: Source, options: Options) -> Result<Box<dyn Values>> {
    let buffered = |source: Source| BufReader::with_capacity(READ_BYTES, source);
    let mut source = buffered(source);
    let is_gzip = source.fill_buf().map_err(|cause| unreadable(1, cause))?.starts_with(&GZIP_MAGIC);
    let bytes: Source = if is_gzip { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
    let format = options.format.unwrap_or(Format::Json);
    if format != Format::Csv && (options.delimiter.is_some() || options.header_line.is_some()) {
        return Err(Error::invalid("--delimiter and --header-line are for CSV").with_help("add --format csv"));
    }
    Ok(match format {
        Format::Json => Box::new(json::JsonValues::new(text(bytes, options.encoding))),
        Format::Csv => Box::new(csv::CsvRows::new(buffered(text(bytes, options.encoding)), options)?),
        Format::Lines if options.encoding.is_some() => {
            Box::new(lines::Lines::new(buffered(text(bytes, options.encoding))))
        }
        Format::Lines => Box::new(lines::Lines::new(buffered(bytes))),
    })
}

/// Decodes to UTF-8. A BOM overrides `encoding` and is dropped. Bad UTF-8 is kept, to be reported with its line.
pub fn text(source: Source, encoding: Option<&'static Encoding>) -> Source {
    let encoding = encoding.filter(|encoding| *encoding != encoding_rs::UTF_8);
    let mut decoder = DecodeReaderBytesBuilder::new();
    Box::new(decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true).build(source))
}

/// UTF-16 without a byte-order mark can pass for UTF-8 that is full of zero bytes.
fn is_other_encoding(bytes: &[u8]) -> bool {
    bytes.contains(&0) || str::from_utf8(bytes).is_err_and(|fault| fault.error_len().is_some())
}

fn not_utf_8(line: u64, what: impl Display) -> Error {
    at_line(line, format_args!("{what} is not UTF-8"))
        .with_help("name the file's encoding with --encoding, such as windows-1252 or utf-16le")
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

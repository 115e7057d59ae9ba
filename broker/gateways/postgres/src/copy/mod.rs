//! The three formats of COPY: text, CSV and binary.
//!
//! The CSV here is PostgreSQL's, which differs from RFC 4180 and so from `logmill_text::csv`. A quote may open in the
//! middle of a field, and the quote, its escape and the text for NULL can all be chosen.

mod binary;
mod lines;
mod options;
mod writer;

use logmill_engine::connection::TextValue;
use logmill_types::units::format_size;

use self::binary::BinaryReader;
use self::lines::LineReader;
pub(crate) use self::lines::unescape;
pub(crate) use self::options::{Argument, Layout, Options};
pub(crate) use self::writer::CopyWriter;
use crate::failure::{Failure, Outcome, state};
use crate::socket::MAX_MESSAGE_BYTES;
use crate::types::Column;

/// The start of the binary format.
const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";

fn malformed(problem: impl Into<String>) -> Failure {
    Failure::new(state::BAD_COPY_FILE_FORMAT, problem)
}

/// What a format found at the start of the unread data.
enum Step {
    Row(Vec<TextValue>),
    Header,
    /// The marker for the end of the data.
    End,
}

enum Decoder<'a> {
    Lines(LineReader<'a>),
    Binary(BinaryReader<'a>),
}

/// Turns the data of COPY FROM into rows. The data may be cut into pieces at any byte.
pub(crate) struct CopyReader<'a> {
    decoder: Decoder<'a>,
    data: Vec<u8>,
    /// How much of `data` has been turned into rows.
    used: usize,
    has_ended: bool,
    pub rows: u64,
}

impl<'a> CopyReader<'a> {
    pub fn new(options: &'a Options, columns: &'a [Column]) -> Outcome<Self> {
        let decoder = match options.layout {
            Layout::Binary => Decoder::Binary(BinaryReader::new(columns)),
            Layout::Text | Layout::Csv => Decoder::Lines(LineReader::new(options, columns)?),
        };
        Ok(Self { decoder, data: Vec::new(), used: 0, has_ended: false, rows: 0 })
    }

    pub fn push(&mut self, piece: &[u8]) -> Outcome {
        self.data.drain(..std::mem::take(&mut self.used));
        if self.data.len() > MAX_MESSAGE_BYTES {
            let problem = format!("row {} is larger than {}", self.rows + 1, format_size(MAX_MESSAGE_BYTES as u64));
            return Err(Failure::too_large(problem).with_hint("check its quotes and the format"));
        }
        self.data.extend_from_slice(piece);
        Ok(())
    }

    /// Returns the next whole row. `is_last` says that no more data will come.
    pub fn next_row(&mut self, is_last: bool) -> Outcome<Option<Vec<TextValue>>> {
        loop {
            let rest = &self.data[self.used..];
            let step = match &mut self.decoder {
                Decoder::Binary(_) if self.has_ended && !rest.is_empty() => Err(malformed("data follows the trailer")),
                // PostgreSQL ignores what follows `\.`, which would silently lose rows.
                Decoder::Lines(_) if self.has_ended && !rest.trim_ascii().is_empty() => {
                    Err(malformed("data follows the line `\\.`, which marks the end")
                        .with_hint("if that line is a value, put it in quotes"))
                }
                _ if self.has_ended => Ok(None),
                Decoder::Binary(reader) => reader.step(rest, is_last),
                Decoder::Lines(reader) => reader.step(rest, is_last),
            };
            let step = step.map_err(|failure| failure.context(format_args!("row {} of COPY", self.rows + 1)))?;
            let Some((step, length)) = step else { return Ok(None) };
            self.used += length;
            match step {
                Step::Row(row) => {
                    self.rows += 1;
                    return Ok(Some(row));
                }
                Step::Header => {}
                Step::End => self.has_ended = true,
            }
        }
    }
}

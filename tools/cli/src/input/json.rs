//! Reads JSON Lines, a JSON array of objects, or concatenated objects. Each value keeps its text, on one line.

use std::io::Read;

use logmill_client::{Error, Result};
use serde_json::value::RawValue;

use super::{READ_BYTES, Source, Values, at_line, check_size, count_lines, is_other_encoding, not_utf_8, unreadable};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    TopLevel,
    ArrayStart,
    AfterElement,
    AfterComma,
}

pub struct JsonValues {
    source: Source,
    /// `buffer[start..end]` has been read and not yet given out.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    at_eof: bool,
    line: u64,
    place: Place,
    compacted: Vec<u8>,
}

impl JsonValues {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            buffer: Vec::new(),
            start: 0,
            end: 0,
            at_eof: false,
            line: 1,
            place: Place::TopLevel,
            compacted: Vec::new(),
        }
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    fn read_more(&mut self) -> Result<()> {
        check_size(self.line, self.unread().len())?;
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        self.buffer.resize(self.buffer.len().max(2 * self.end + READ_BYTES), 0);
        let read = self.source.read(&mut self.buffer[self.end..]).map_err(|cause| unreadable(self.line, cause))?;
        (self.end, self.at_eof) = (self.end + read, read == 0);
        Ok(())
    }

    fn invalid(&self, problem: &str) -> Error {
        at_line(self.line, problem).with_help("correct it, or name the input's format: --format csv, or --format lines")
    }

    /// Moves past white space and an array's punctuation. Returns whether a value follows.
    fn find_value(&mut self) -> Result<bool> {
        loop {
            self.place = match (self.unread().first(), self.place) {
                (None, Place::TopLevel) if self.at_eof => return Ok(false),
                (None, _) if self.at_eof => return Err(self.invalid("the input ends before its array does")),
                (None, _) => {
                    self.read_more()?;
                    continue;
                }
                (Some(b' ' | b'\t' | b'\r' | b'\n'), place) => place,
                (Some(b'['), Place::TopLevel) => Place::ArrayStart,
                (Some(b']'), Place::ArrayStart | Place::AfterElement) => Place::TopLevel,
                (Some(b','), Place::AfterElement) => Place::AfterComma,
                (Some(0), _) => return Err(not_utf_8(self.line, "the input")),
                (Some(_), Place::AfterElement) => return Err(self.invalid("expected `,` or `]` in the array")),
                (Some(b'{'), _) | (Some(_), Place::TopLevel) => return Ok(true),
                (Some(_), _) => return Err(self.invalid("an array's records must be objects")),
            };
            self.line += u64::from(self.buffer[self.start] == b'\n');
            self.start += 1;
        }
    }

    /// The length of the value that comes next, or `None` if more must be read to know.
    fn measure(&self) -> Result<Option<usize>> {
        let unread = self.unread();
        let measured = if unread[0] == b'{' {
            let value = serde_json::Deserializer::from_slice(unread).into_iter::<&RawValue>().next();
            value.transpose().map(|value| value.map(|value| value.get().len()))
        } else {
            // Anything else must stand alone on its line, so that a CSV file is not taken for a series of numbers.
            let Some(end) = memchr::memchr(b'\n', unread).or(self.at_eof.then_some(unread.len())) else {
                return Ok(None);
            };
            let value = serde_json::from_slice::<&RawValue>(&unread[..end]);
            return value.map(|value| Some(value.get().len())).map_err(|error| self.explain(&error));
        };
        match measured {
            // A number that is cut short by the end of the buffer can look invalid.
            Err(error) if !self.at_eof && (error.is_eof() || is_at_end(&error, unread)) => Ok(None),
            measured => measured.map_err(|error| self.explain(&error)),
        }
    }

    fn explain(&self, error: &serde_json::Error) -> Error {
        if is_other_encoding(
            &self.unread().split_inclusive(|byte| *byte == b'\n').take(error.line()).collect::<Vec<_>>().concat(),
        ) {
            return not_utf_8(self.line, "the record");
        }
        let text = error.to_string();
        let cause = if error.is_eof() { "it is cut short" } else { text.split(" at line ").next().unwrap_or_default() };
        match error.line() as u64 {
            later if later > 1 && !error.is_eof() => {
                self.invalid(&format!("the record is not valid JSON: {cause}, on line {}", self.line + later - 1))
            }
            _ => self.invalid(&format!("the record is not valid JSON: {cause}")),
        }
    }
}

fn is_at_end(error: &serde_json::Error, input: &[u8]) -> bool {
    let last_line = input.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    error.line() as u64 == count_lines(input) + 1 && error.column() >= last_line.len() && !last_line.is_empty()
}

impl Values for JsonValues {
    fn next(&mut self) -> Result<Option<(&[u8], u64)>> {
        if !self.find_value()? {
            return Ok(None);
        }
        let length = loop {
            match self.measure()? {
                Some(length) => break length,
                None => self.read_more()?,
            }
        };
        let (value, line) = (&self.buffer[self.start..self.start + length], self.line);
        self.start += length;
        self.line += count_lines(value);
        if self.place != Place::TopLevel {
            self.place = Place::AfterElement;
        }
        if memchr::memchr2(b'\n', b'\r', value).is_none() {
            return Ok(Some((value, line)));
        }
        self.compacted.clear();
        logmill_text::json::write_compact(&mut self.compacted, value);
        Ok(Some((&self.compacted, line)))
    }
}

//! Reads the rows of COPY's text and CSV formats.

use logmill_engine::connection::TextValue;
use logmill_types::units::{counted, excerpt};

use super::{Layout, Options, Step, malformed};
use crate::failure::{Outcome, utf8};
use crate::types::Column;

/// Decodes what follows a backslash. Returns the byte, and how many bytes stood for it.
pub(crate) fn unescape(rest: &[u8]) -> Option<(u8, usize)> {
    let number = |digits: &[u8], radix, most| {
        let digits = digits.iter().take(most).map_while(|digit| char::from(*digit).to_digit(radix));
        digits.fold((0, 0), |(number, count), digit| ((u32::from(number) * radix + digit) as u8, count + 1))
    };
    Some(match rest {
        [b'0'..=b'7', ..] => number(rest, 8, 3),
        [b'x', digit, ..] if digit.is_ascii_hexdigit() => {
            let (byte, count) = number(&rest[1..], 16, 2);
            (byte, count + 1)
        }
        [other, ..] => (b"bfnrtv".iter().position(|it| it == other).map_or(*other, |at| b"\x08\x0c\n\r\t\x0b"[at]), 1),
        [] => return None,
    })
}

pub(super) struct LineReader<'a> {
    options: &'a Options,
    columns: &'a [Column],
    force_not_null: Vec<bool>,
    force_null: Vec<bool>,
    awaits_header: bool,
    /// The last byte of each line, which the first line decides.
    terminator: Option<u8>,
    /// How much of the current row has been searched for its end, and the state at that point.
    searched: usize,
    is_quoted: bool,
    is_escaped: bool,
}

/// A field without its quotes and escapes.
struct Field<'a> {
    text: Vec<u8>,
    /// The field as it was written.
    raw: &'a [u8],
}

impl<'a> LineReader<'a> {
    pub fn new(options: &'a Options, columns: &'a [Column]) -> Outcome<Self> {
        Ok(Self {
            options,
            columns,
            force_not_null: options.force_not_null.selects(columns)?,
            force_null: options.force_null.selects(columns)?,
            awaits_header: options.has_header,
            terminator: None,
            searched: 0,
            is_quoted: false,
            is_escaped: false,
        })
    }

    /// Returns the position of the line break that ends the first row.
    fn find_end(&mut self, data: &[u8]) -> Option<usize> {
        let (is_csv, quote, escape) = (self.options.layout == Layout::Csv, self.options.quote, self.options.escape);
        for (at, &byte) in data.iter().enumerate().skip(self.searched) {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\r' if !self.is_quoted && self.terminator.is_none() && at + 1 == data.len() => {
                    self.searched = at;
                    return None;
                }
                b'\r' if self.terminator.is_none() && data.get(at + 1) == Some(&b'\n') => {}
                b'\r' | b'\n' if !self.is_quoted && *self.terminator.get_or_insert(byte) == byte => {
                    self.searched = 0;
                    return Some(at);
                }
                _ if !is_csv => self.is_escaped = byte == b'\\',
                _ if byte == quote => self.is_quoted = !self.is_quoted,
                _ => self.is_escaped = self.is_quoted && byte == escape,
            }
        }
        self.searched = data.len();
        None
    }

    /// Reads one field, and the delimiter after it. `rest` becomes `None` after the last field.
    fn field<'l>(&self, line: &'l [u8], rest: &mut Option<&'l [u8]>) -> Outcome<Field<'l>> {
        let Options { layout, delimiter, quote, escape, .. } = *self.options;
        let (mut text, mut at, mut is_quoted) = (Vec::new(), 0, false);
        loop {
            let (byte, length) = match line[at..] {
                [] if is_quoted => return Err(malformed("a quote is not closed")),
                [] | [b'\r'] if !is_quoted => break *rest = None,
                [first, next, ..] if is_quoted && first == escape && [escape, quote].contains(&next) => (Some(next), 2),
                [first, ..] if layout == Layout::Csv && first == quote => {
                    is_quoted = !is_quoted;
                    (None, 1)
                }
                [first, ..] if is_quoted => (Some(first), 1),
                [first, ..] if first == delimiter => break *rest = Some(&line[at + 1..]),
                [b'\r' | b'\n', ..] => {
                    let hint = if layout == Layout::Csv { "put the field in quotes" } else { "write `\\r` or `\\n`" };
                    return Err(malformed("a field has a line break").with_hint(hint));
                }
                [b'\\', ..] if layout == Layout::Text => {
                    unescape(&line[at + 1..]).map_or((None, 1), |(byte, length)| (Some(byte), length + 1))
                }
                _ => (Some(line[at]), 1),
            };
            text.extend(byte);
            at += length;
        }
        Ok(Field { text, raw: &line[..at] })
    }

    fn fields<'l>(&self, line: &'l [u8]) -> Outcome<Vec<Field<'l>>> {
        let (mut rest, mut fields) = (Some(line), Vec::with_capacity(self.columns.len()));
        for column in self.columns {
            let missing = || malformed(format!("it has no value for the column `{}`", excerpt(&column.name)));
            fields.push(self.field(rest.ok_or_else(missing)?, &mut rest)?);
        }
        if rest.is_some() {
            return Err(malformed(format!("it has more than {}", counted(self.columns.len() as u64, "field"))));
        }
        Ok(fields)
    }

    fn value(&self, (at, field): (usize, Field<'_>)) -> Outcome<TextValue> {
        let null = self.options.null.as_bytes();
        let is_null =
            if field.raw == null { !self.force_not_null[at] } else { self.force_null[at] && field.text == null };
        if is_null {
            return Ok(None);
        }
        String::from_utf8(field.text).or_else(|invalid| utf8(invalid.as_bytes()).map(str::to_owned)).map(Some)
    }

    fn check_header(&self, line: &[u8]) -> Outcome {
        for (field, column) in self.fields(line)?.iter().zip(self.columns) {
            if !field.text.eq_ignore_ascii_case(column.name.as_bytes()) {
                let (found, wanted) = (excerpt(&String::from_utf8_lossy(&field.text)), excerpt(&column.name));
                return Err(malformed(format!("the header has `{found}` in place of `{wanted}`"))
                    .with_hint("list the columns after the table's name, in the order of the header"));
            }
        }
        Ok(())
    }

    /// Whether the header has just the columns' names, in any order.
    fn names_the_columns(&self, line: &[u8]) -> bool {
        let has = |fields: &[Field<'_>], column: &Column| {
            fields.iter().any(|field| field.text.eq_ignore_ascii_case(column.name.as_bytes()))
        };
        self.fields(line).is_ok_and(|fields| self.columns.iter().all(|column| has(&fields, column)))
    }

    /// Reads the first line of `data` if it is whole, and returns its length too.
    pub fn step(&mut self, data: &[u8], is_last: bool) -> Outcome<Option<(Step, usize)>> {
        let (line, length) = match self.find_end(data) {
            Some(end) => (&data[..end], end + 1),
            None if is_last && !data.is_empty() => (data, data.len()),
            None => return Ok(None),
        };
        let step = match line {
            b"\\." | b"\\.\r" => Step::End,
            _ if std::mem::take(&mut self.awaits_header) => {
                let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
                if self.options.checks_header || self.names_the_columns(line) {
                    self.check_header(line)?;
                }
                Step::Header
            }
            _ => {
                Step::Row(self.fields(line)?.into_iter().enumerate().map(|it| self.value(it)).collect::<Outcome<_>>()?)
            }
        };
        Ok(Some((step, length)))
    }
}

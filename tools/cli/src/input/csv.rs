//! Reads CSV with a header. Each row becomes a JSON object of strings. An empty field is `null`, unless it is quoted.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Cursor, Read};

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};
use logmill_client::Result;
use logmill_text::json::write_string;
use logmill_types::units::{counted, excerpt};

use super::header::{self, Header};
use super::{Options, READ_BYTES, Source, Values, at_line, check_size, count_lines, not_utf_8, unreadable};

pub struct CsvRows {
    source: BufReader<Source>,
    parser: Reader,
    delimiter: u8,
    has_several_columns: bool,
    /// Whether the header has a space after each separator, in which case such a space is not part of a value.
    is_spaced: bool,
    /// Whether each row ends with a separator that the header lacks. The first row decides.
    ends_with_separator: Option<bool>,
    /// The line that the parser has reached.
    line: u64,
    /// Each column's name as JSON, with its colon. It is empty for an unused column at the end of a spreadsheet.
    names: Vec<String>,
    /// The current field, as raw bytes in `written` and unescaped in `text`.
    written: Vec<u8>,
    text: Vec<u8>,
    object: Vec<u8>,
}

impl CsvRows {
    pub fn new(mut source: BufReader<Source>, options: Options) -> Result<Self> {
        let Header { line, delimiter, text } = header::read(&mut source, options)?;
        let names = text.split(|byte| *byte == b'\n').next().unwrap_or_default().split(|byte| *byte == delimiter);
        let is_spaced = names.skip(1).map(|name| name.starts_with(b" ")).reduce(|a, b| a && b).unwrap_or(false);
        let mut rows = Self {
            is_spaced,
            source: BufReader::with_capacity(READ_BYTES, Box::new(Cursor::new(text).chain(source))),
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            delimiter,
            has_several_columns: false,
            ends_with_separator: None,
            line,
            names: Vec::new(),
            written: Vec::new(),
            text: Vec::new(),
            object: Vec::new(),
        };
        let mut names = Vec::new();
        rows.read_row(|_, name| names.push(name.unwrap_or_default().trim().to_owned()))?;
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let numbered =
            (names.iter().position(String::is_empty).unwrap_or(0) + 1..).map(|number| format!("column{number}"));
        let (unnamed, mut seen) =
            (numbered.into_iter().find(|name| !names.contains(name)).unwrap_or_default(), HashSet::new());
        for name in &names[..named] {
            if !seen.insert(name) {
                let problem = match name.as_str() {
                    "" => "the header has several columns without a name".to_owned(),
                    name => format!("the header has `{}` twice", excerpt(name)),
                };
                return Err(
                    at_line(line, problem).with_help("give each column a name of its own, or set --header-line")
                );
            }
            // A data frame saves its index in a column without a name.
            let name = if name.is_empty() { unnamed.as_str() } else { name };
            rows.names.push(format!("{}:", serde_json::Value::from(name)));
        }
        rows.names.resize(names.len(), String::new());
        rows.has_several_columns = names.len() > 1;
        Ok(rows)
    }

    /// Reads one field into `written` and `text`. Returns whether it ends its row, or `None` at the end of the input.
    fn read_field(&mut self) -> Result<Option<bool>> {
        self.written.clear();
        self.text.clear();
        let mut piece = [0; 256];
        loop {
            let input = self.source.fill_buf().map_err(|cause| unreadable(self.line, cause))?;
            if self.is_spaced && self.written.is_empty() && input.starts_with(b" ") {
                self.source.consume(1);
                continue;
            }
            let (outcome, read, made) = self.parser.read_field(input, &mut piece);
            self.written.extend_from_slice(&input[..read]);
            self.text.extend_from_slice(&piece[..made]);
            self.source.consume(read);
            match outcome {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => check_size(self.line, self.written.len())?,
                ReadFieldResult::Field { record_end } => return Ok(Some(record_end)),
                ReadFieldResult::End => return Ok(None),
            }
        }
    }

    /// Gives each field to `take`, with its position. Returns the row's first line and its number of fields.
    fn read_row(&mut self, mut take: impl FnMut(usize, Option<&str>)) -> Result<Option<(u64, usize)>> {
        let (mut first_line, mut bytes) = (self.line, 0);
        for at in 0.. {
            let mut field = self.read_field()?;
            // A line of spaces is blank, unless the file has only one column.
            while at == 0 && field == Some(true) && self.has_several_columns && self.written.trim_ascii().is_empty() {
                self.line += count_lines(&self.written);
                (first_line, field) = (self.line, self.read_field()?);
            }
            let Some(ends_row) = field else { break };
            let blank = self.written.iter().take_while(|byte| at == 0 && b"\r\n".contains(byte)).count();
            first_line += count_lines(&self.written[..blank]);
            self.line += count_lines(&self.written);
            bytes += self.written.len();
            check_size(first_line, bytes)?;

            let written = &self.written[blank..];
            let is_quoted = written.starts_with(b"\"");
            let body = written.strip_suffix(&[self.delimiter]).unwrap_or(written.trim_ascii_end());
            if is_quoted && (!body.ends_with(b"\"") || memchr::memchr_iter(b'"', body).count() % 2 == 1) {
                return Err(at_line(first_line, format_args!("field {} has a quote that is not closed", at + 1))
                    .with_help("end the field with a quote, and double each quote inside it"));
            }
            let text =
                str::from_utf8(&self.text).map_err(|_| not_utf_8(first_line, format_args!("field {}", at + 1)))?;
            take(at, Some(text).filter(|text| is_quoted || !text.is_empty()));
            if ends_row {
                return Ok(Some((first_line, at + 1)));
            }
        }
        Ok(None)
    }

    /// Makes the next row's object. Returns its line, and whether it has any text.
    fn read_object(&mut self) -> Result<Option<(u64, bool)>> {
        let (names, mut object) = (std::mem::take(&mut self.names), std::mem::take(&mut self.object));
        let (mut has_text, mut unnamed) = (false, None);
        object.clear();
        let row = self.read_row(|at, value| {
            let is_filled = value.is_some_and(|text| text.is_empty() || !text.trim().is_empty());
            has_text |= is_filled;
            let Some(name) = names.get(at).filter(|name| !name.is_empty()) else {
                unnamed = unnamed.or(is_filled.then_some(at));
                return;
            };
            object.push(if at == 0 { b'{' } else { b',' });
            object.extend_from_slice(name.as_bytes());
            match value {
                Some(text) => write_string(&mut object, text),
                None => object.extend_from_slice(b"null"),
            }
        });
        object.push(b'}');
        (self.names, self.object) = (names, object);
        let Some((line, fields)) = row? else { return Ok(None) };
        let named = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let has_text = has_text || !self.has_several_columns;
        let is_one_longer = fields == self.names.len() + 1 && unnamed.is_none();
        let fits = match has_text && *self.ends_with_separator.get_or_insert(is_one_longer) {
            true => is_one_longer,
            false => (named..=self.names.len()).contains(&fields) && unnamed.is_none(),
        };
        let problem = match unnamed {
            _ if !has_text || fits => return Ok(Some((line, has_text))),
            Some(at) if at < self.names.len() => {
                format!("field {} has a value, and the header has no name for it", at + 1)
            }
            _ if self.ends_with_separator == Some(true) && fields == self.names.len() => {
                "the first row has a field more than the header, and this one does not".to_owned()
            }
            _ => format!("the row has {}, and the header has {}", counted(fields as u64, "field"), self.names.len()),
        };
        Err(at_line(line, problem)
            .with_help("quote a field that holds the separator, or set --delimiter or --header-line"))
    }
}

impl Values for CsvRows {
    fn next(&mut self) -> Result<Option<(&[u8], u64)>> {
        // A spreadsheet saves a blank row as its separators alone.
        while let Some((line, has_text)) = self.read_object()? {
            if has_text {
                return Ok(Some((&self.object, line)));
            }
        }
        Ok(None)
    }
}

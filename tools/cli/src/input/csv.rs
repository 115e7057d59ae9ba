//! A header, then rows. Each row becomes a JSON object of strings. An empty field is `null`, unless it is quoted.

use std::io::{BufRead, BufReader};

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};
use logmill_client::Result;
use logmill_proto::units::{counted, excerpt};

use super::{Source, Values, at_line, check_size, count_lines, unreadable};

pub struct CsvRows {
    source: BufReader<Source>,
    parser: Reader,
    delimiter: u8,
    has_several_columns: bool,
    /// The line that the parser has reached.
    line: u64,
    /// Each column's name as JSON, with its colon.
    names: Vec<String>,
    /// One field, as it was written and as it reads.
    written: Vec<u8>,
    text: Vec<u8>,
    object: Vec<u8>,
}

/// The separator that the first line has most of, outside quotes. A comma wins a tie.
fn find_delimiter(start: &[u8]) -> u8 {
    let unquoted = start.trim_ascii_start().split(|byte| *byte == b'"').step_by(2).flatten();
    let header = unquoted.take_while(|byte| !b"\r\n".contains(byte));
    let count = |delimiter: &u8| header.clone().filter(|byte| *byte == delimiter).count();
    b"|;\t,".iter().copied().max_by_key(count).unwrap_or(b',')
}

impl CsvRows {
    pub fn new(mut source: BufReader<Source>) -> Result<Self> {
        let mut first_line = Vec::new();
        while first_line.trim_ascii().is_empty() {
            let mut limited = std::io::Read::take(&mut source, super::READ_BYTES as u64);
            if limited.read_until(b'\n', &mut first_line).map_err(|cause| unreadable(1, cause))? == 0 {
                break;
            }
            check_size(1, first_line.len())?;
        }
        let delimiter = find_delimiter(&first_line);
        let mut rows = Self {
            source: BufReader::new(Box::new(std::io::Read::chain(std::io::Cursor::new(first_line), source))),
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            delimiter,
            has_several_columns: false,
            line: 1,
            names: Vec::new(),
            written: Vec::new(),
            text: Vec::new(),
            object: Vec::new(),
        };
        let mut names = Vec::new();
        let line = rows
            .read_row(|_, name| names.push(name.unwrap_or_default().trim().to_owned()))?
            .map_or(1, |(line, _)| line);
        for (at, name) in names.iter().enumerate() {
            if names[..at].contains(name) {
                let problem = match name.as_str() {
                    "" => "the header has several columns without a name".to_owned(),
                    name => format!("the header has `{}` twice", excerpt(name)),
                };
                return Err(at_line(line, problem).with_help("the first line must give each column a name of its own"));
            }
            rows.names.push(format!("{}:", serde_json::Value::from(name.as_str())));
        }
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
            let text = str::from_utf8(&self.text).map_err(|_| {
                at_line(first_line, format_args!("field {} is not UTF-8", at + 1)).with_help("save the file as UTF-8")
            })?;
            take(at, Some(text).filter(|text| is_quoted || !text.is_empty()));
            if ends_row {
                return Ok(Some((first_line, at + 1)));
            }
        }
        Ok(None)
    }
}

impl Values for CsvRows {
    fn next(&mut self) -> Result<Option<(&[u8], u64)>> {
        let (names, mut object) = (std::mem::take(&mut self.names), std::mem::take(&mut self.object));
        object.clear();
        let row = self.read_row(|at, value| {
            object.push(if at == 0 { b'{' } else { b',' });
            object.extend_from_slice(names.get(at).map_or("", String::as_str).as_bytes());
            serde_json::to_writer(&mut object, &value).expect("a Vec takes any write");
        });
        object.push(b'}');
        (self.names, self.object) = (names, object);
        match row? {
            Some((line, fields)) if fields != self.names.len() => {
                let (has, wanted) = (counted(fields as u64, "field"), self.names.len());
                Err(at_line(line, format_args!("the row has {has}, and the header has {wanted}")).with_help(
                    "the first line must be the header, and a field that holds the separator must be quoted",
                ))
            }
            row => Ok(row.map(|(line, _)| (&self.object[..], line))),
        }
    }
}

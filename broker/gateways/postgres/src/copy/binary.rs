//! Reads the rows of COPY's binary format.

use logmill_types::units::{counted, excerpt};

use super::{SIGNATURE, Step, malformed};
use crate::failure::Outcome;
use crate::messages::Reader;
use crate::types::{Column, Format, MAX_TEXT_BYTES, read_value, too_much_text};

pub(super) struct BinaryReader<'a> {
    columns: &'a [Column],
    has_header: bool,
}

impl<'a> BinaryReader<'a> {
    pub fn new(columns: &'a [Column]) -> Self {
        Self { columns, has_header: false }
    }

    /// Reads the header, row or trailer at the start of `data` if it is whole, and returns its length too.
    pub fn step(&mut self, data: &[u8], is_last: bool) -> Outcome<Option<(Step, usize)>> {
        let mut reader = Reader(data);
        match if self.has_header { self.row(&mut reader) } else { header(&mut reader) } {
            Some(step) => {
                self.has_header = true;
                Ok(Some((step?, data.len() - reader.0.len())))
            }
            // The trailer is optional, and pgx sends none.
            None if is_last && !(self.has_header && data.is_empty()) => Err(malformed("the data is cut short")),
            None => Ok(None),
        }
    }

    /// Returns `None` if the row is not whole yet.
    fn row(&self, reader: &mut Reader<'_>) -> Option<Outcome<Step>> {
        match reader.u16()? {
            u16::MAX => return Some(Ok(Step::End)),
            count if usize::from(count) == self.columns.len() => {}
            count => {
                let problem = format!("it has {}, and not {}", counted(count.into(), "field"), self.columns.len());
                return Some(Err(malformed(problem)));
            }
        }
        let mut fields = Vec::with_capacity(self.columns.len());
        for _ in self.columns {
            if Reader(reader.0).i32()? < -1 {
                return Some(Err(malformed("a field has a negative length")));
            }
            fields.push(reader.value()?);
        }
        let mut bytes = 0;
        let convert = |(field, column): (Option<&[u8]>, &Column)| {
            let Some(field) = field else { return Ok(None) };
            let text = read_value(column.kind, field, Format::Binary)
                .map_err(|failure| failure.context(format_args!("column `{}`", excerpt(&column.name))))?;
            bytes += text.len();
            if bytes > MAX_TEXT_BYTES { Err(too_much_text()) } else { Ok(Some(text)) }
        };
        Some(fields.into_iter().zip(self.columns).map(convert).collect::<Outcome<_>>().map(Step::Row))
    }
}

/// Returns `None` if the header is not whole yet.
fn header(reader: &mut Reader<'_>) -> Option<Outcome<Step>> {
    if reader.bytes(SIGNATURE.len())? != SIGNATURE {
        return Some(Err(malformed("the data does not begin as the binary format does")));
    }
    // The upper half of the flags is for changes that a reader must understand.
    let (0, Ok(extension_bytes)) = (reader.i32()? >> 16, usize::try_from(reader.i32()?)) else {
        return Some(Err(malformed("the header of the binary format has unknown flags or a negative length")));
    };
    reader.bytes(extension_bytes).map(|_| Ok(Step::Header))
}

//! The text of a row's key. It is the record's key in a topic, and its hash decides which task owns the row.

use arrow::array::ArrayRef;
use arrow::error::ArrowError;
use logmill_text::json::{find_field, members, write_string};

use crate::json::{RowWriter, Unwritable};

/// Encodes a NULL key. This byte never occurs in UTF-8.
pub(crate) const NULL_KEY: u8 = 0xff;

/// Whether a key is a JSON object whose only field is the only one of the columns `names`.
pub(crate) fn is_object_of_column(names: &[String], key: &[u8]) -> bool {
    let members = members(key, true).unwrap_or_default();
    matches!((&members[..], names), ([_], [name]) if find_field(&members, name).is_some())
}

/// Writes keys. A one-column key is that column's text, or 0xFF for NULL. Any other key is a compact JSON object.
pub struct KeyWriter<'a>(RowWriter<'a>);

impl<'a> KeyWriter<'a> {
    pub fn new<'b>(columns: impl IntoIterator<Item = (&'a str, &'b ArrayRef)>) -> Result<Self, ArrowError> {
        RowWriter::new(columns).map(Self)
    }

    /// Appends to `out`. On failure, says which column is at fault and why.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
        match self.0.only_column() {
            Some((_, column)) if column.is_null(row) => out.push(NULL_KEY),
            Some((name, column)) => column.write_text(row, out).map_err(|Unwritable(why)| format!("`{name}` {why}"))?,
            None => self.0.write(row, out)?,
        }
        Ok(())
    }

    /// Converts a key of the columns `names` to a JSON object that a decoder can read.
    pub(crate) fn as_object(names: &[String], key: &[u8]) -> Vec<u8> {
        let [name] = names else { return key.to_vec() };
        let mut object = vec![b'{'];
        if let Ok(text) = str::from_utf8(key) {
            write_string(&mut object, name);
            object.push(b':');
            write_string(&mut object, text);
        }
        object.push(b'}');
        object
    }
}

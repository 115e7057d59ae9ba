//! Reads each line as one value, byte for byte.

use std::io::{BufRead, BufReader, Read};

use logmill_client::Result;
use logmill_types::limits::MAX_BATCH_BYTES;

use super::{Source, Values, check_size, unreadable};

pub struct Lines {
    source: BufReader<Source>,
    line: Vec<u8>,
    number: u64,
}

impl Lines {
    pub fn new(source: BufReader<Source>) -> Self {
        Self { source, line: Vec::new(), number: 0 }
    }
}

impl Values for Lines {
    fn next(&mut self) -> Result<Option<(&[u8], u64)>> {
        self.line.clear();
        self.number += 1;
        let read = (&mut self.source).take(MAX_BATCH_BYTES as u64 + 1).read_until(b'\n', &mut self.line);
        check_size(self.number, read.map_err(|cause| unreadable(self.number, cause))?)?;
        Ok((!self.line.is_empty()).then(|| (self.line.strip_suffix(b"\n").unwrap_or(&self.line), self.number)))
    }
}

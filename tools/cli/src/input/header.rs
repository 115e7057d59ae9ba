//! Finds the header of a CSV file, below any title, and the character that separates its fields.

use std::io::{BufRead, Read};

use logmill_client::Result;
use logmill_text::csv::read_row;

use super::{Options, READ_BYTES, at_line, check_size, not_utf_8, unreadable};
use crate::output::note;

/// The most lines with text in them that a title can have.
const MAX_TITLE_LINES: usize = 10;

pub(super) struct Header {
    pub line: u64,
    pub delimiter: u8,
    /// The bytes read so far, starting at the header.
    pub text: Vec<u8>,
}

/// The lines that have been read.
struct Lines<'a, R> {
    source: &'a mut R,
    text: Vec<u8>,
    /// The line number, start and end of each non-blank line.
    filled: Vec<(u64, usize, usize)>,
    count: u64,
}

impl<R: BufRead> Lines<'_, R> {
    /// Reads one more line. Returns false at the end of the input.
    fn read_line(&mut self) -> Result<bool> {
        let start = self.text.len();
        let read = self.source.take(READ_BYTES as u64).read_until(b'\n', &mut self.text);
        self.count += 1;
        check_size(self.count, self.text.len())?;
        if self.text[start..].iter().any(|byte| !b" \t\r\n,;|".contains(byte)) {
            self.filled.push((self.count, start, self.text.len()));
        }
        Ok(read.map_err(|cause| unreadable(self.count, cause))? > 0)
    }

    /// The line at this position among those that are not blank.
    fn get(&mut self, at: usize) -> Result<Option<Vec<u8>>> {
        while self.filled.len() <= at && self.read_line()? {}
        Ok(self.filled.get(at).map(|(_, start, end)| self.text[*start..*end].to_vec()))
    }
}

/// Counts a delimiter outside quotes. Returns the total, and how many have no space after them.
fn count(line: &[u8], delimiter: u8) -> (usize, usize) {
    let line = line.split(|byte| *byte == b'\r').next().unwrap_or_default();
    let unquoted = line.split(|byte| *byte == b'"').step_by(2);
    let following = unquoted.flat_map(|part| part.split(move |byte| *byte == delimiter).skip(1));
    following.fold((0, 0), |(all, tight), after| (all + 1, tight + usize::from(!after.starts_with(b" "))))
}

/// Picks the line's most frequent delimiter. One followed by a space is more likely text. A comma wins a tie.
fn find_delimiter(line: &[u8]) -> u8 {
    let rank = |delimiter: &u8| {
        let (all, tight) = count(line, *delimiter);
        (tight, all)
    };
    b"|;\t,".iter().copied().max_by_key(rank).unwrap_or(b',')
}

/// Splits a line into fields. Returns `None` if a quoted field continues on the next line.
fn fields(line: &[u8], delimiter: u8) -> Option<Vec<Vec<u8>>> {
    let mut fields = Vec::new();
    read_row(line, delimiter, usize::MAX, &mut fields).ok()?;
    Some(fields.into_iter().map(|field| field.unwrap_or_default().trim_ascii().to_vec()).collect())
}

fn count_filled(fields: &[Vec<u8>]) -> usize {
    fields.iter().filter(|field| !field.is_empty()).count()
}

/// Returns the likely header's position among the non-blank lines. It is the first, unless a later line names at least
/// twice as many columns as any earlier line fills, or names more and follows a blank line.
fn find(lines: &mut Lines<'_, impl BufRead>, first: usize, delimiter: Option<u8>) -> Result<usize> {
    // Track the most fields that any line fills, and the last line's delimiter and width if it has several, all filled.
    let (mut widest, mut last_full, mut is_after_prose) = (1, None, false);
    for at in first..=first + MAX_TITLE_LINES {
        let Some(line) = lines.get(at)? else { break };
        // Two rows of the same width are a header and its first row, so do not wait for more from a pipe.
        if last_full.is_some_and(|(delimiter, width)| fields(&line, delimiter).is_none_or(|row| row.len() == width)) {
            break;
        }
        let own_delimiter = delimiter.unwrap_or_else(|| find_delimiter(&line));
        let Some(names) = fields(&line, own_delimiter) else { break };
        let (width, is_set_apart) =
            (count_filled(&names), at > first && lines.filled[at - 1].0 + 1 < lines.filled[at].0);
        let is_name = |name: &&Vec<u8>| name.iter().any(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii());
        let is_header = names.iter().filter(is_name).count() * 2 > width;
        // A label is a line such as `Account:,12345`.
        let is_label = width <= 2 && names[0].ends_with(b":");
        let is_prose = count(&line, own_delimiter).1 == 0;
        let is_wider = width >= 2 * widest || width > widest && (is_set_apart || is_after_prose && !is_prose);
        if at > first && is_header && is_wider && !is_label {
            return Ok(at);
        }
        if !is_label {
            last_full = (width > 1 && width == names.len()).then_some((own_delimiter, width));
            (widest, is_after_prose) = (widest.max(width), is_prose);
        }
    }
    Ok(first)
}

/// Whether the lines in `first..header` are a title rather than a header and rows, so that skipping them is safe.
///
/// The line at `header` must not fit as a row under the first line. Also, either a blank line must precede it, or each
/// line above it must be a single cell that a spreadsheet has padded with separators.
fn is_title(lines: &mut Lines<'_, impl BufRead>, first: usize, header: usize, delimiter: Option<u8>) -> Result<bool> {
    let all = (first..=header).map(|at| Ok(lines.get(at)?.unwrap_or_default())).collect::<Result<Vec<_>>>()?;
    let delimiter = delimiter.unwrap_or_else(|| find_delimiter(&all[0]));
    let Some(rows) = all.iter().map(|line| fields(line, delimiter)).collect::<Option<Vec<_>>>() else {
        return Ok(false);
    };
    let (above, names) = (&rows[..header - first], &rows[header - first]);
    let is_padded = above.iter().all(|row| row.len() >= names.len() && count_filled(row) == 1 && !row[0].is_empty());
    let is_set_apart = lines.filled[header - 1].0 + 1 < lines.filled[header].0;
    Ok(count_filled(names) > count_filled(&above[0]) && (is_padded || is_set_apart))
}

pub(super) fn read(source: &mut impl BufRead, options: Options) -> Result<Header> {
    let mut lines = Lines { source, text: Vec::new(), filled: Vec::new(), count: 0 };
    // Excel names the separator in a first line such as `sep=;`.
    let named = lines.get(0)?.and_then(|line| match line.trim_ascii_start().strip_prefix(b"sep=")? {
        [named, rest @ ..] if rest.trim_ascii().is_empty() => Some(*named),
        _ => None,
    });
    if lines.text.contains(&0) {
        return Err(not_utf_8(1, "the header"));
    }
    let (delimiter, first) = (options.delimiter.or(named), usize::from(named.is_some()));
    let at = match options.header_line {
        None => match find(&mut lines, first, delimiter)? {
            at if at == first || is_title(&mut lines, first, at, delimiter)? => at,
            at => {
                let (top, other) = (lines.filled[first].0, lines.filled[at].0);
                let problem = format!("this line may be the header, or a title above the one in line {other}");
                let help = format!("say which with --header-line {top} or --header-line {other}");
                return Err(at_line(top, problem).with_help(help));
            }
        },
        Some(wanted) => {
            while lines.count < wanted && lines.read_line()? {}
            let missing = || at_line(wanted, "it has no header").with_help("give --header-line a line that has text");
            lines.filled.iter().position(|(line, ..)| *line == wanted).ok_or_else(missing)?
        }
    };
    let Some(header) = lines.get(at)? else { return Ok(Header { line: 1, delimiter: b',', text: Vec::new() }) };
    let (line, start, _) = lines.filled[at];
    if at > first && options.header_line.is_none() {
        note(format_args!(
            "line {line} is taken as the header, and what is above it as a title. --header-line names another"
        ));
    }
    let delimiter = delimiter.unwrap_or_else(|| find_delimiter(&header));
    Ok(Header { line, delimiter, text: lines.text.split_off(start) })
}

//! Writes SUBSCRIBE statements, and takes their rows apart.

use logmill_types::{Error, Result};

/// Returns the statement for a table or a view. The name is quoted, so that it cannot become SQL.
pub(super) fn statement(name: &str) -> String {
    format!("SUBSCRIBE \"{}\"", name.replace('"', "\"\""))
}

/// Adds the position to a statement that has none. The clause gets a line of its own, which ends any `--` comment.
pub(super) fn after(statement: &str, position: Option<&str>) -> String {
    match position {
        Some(position) => format!("{statement}\nAFTER '{}'", position.replace('\'', "''")),
        None => statement.to_owned(),
    }
}

/// Returns a statement without its `AFTER '…'`.
pub(super) fn without_position(statement: &str) -> &str {
    let before_clause = |(quote, _): (usize, &str)| {
        let before = statement[..quote].trim_end();
        let (head, keyword) = before.split_at_checked(before.len().checked_sub("AFTER".len())?)?;
        keyword.eq_ignore_ascii_case("AFTER").then_some(head)
    };
    statement.match_indices('\'').find_map(before_clause).unwrap_or(statement)
}

pub(super) struct SplitRow<'a> {
    pub op: &'a str,
    pub position: Option<&'a str>,
    /// The other fields, and the object's closing brace.
    rest: &'a str,
}

impl SplitRow<'_> {
    /// Returns the row as a JSON object, without `_op` and `_position`.
    pub fn row(&self) -> String {
        format!("{{{}", self.rest)
    }
}

/// Splits off `_op` and `_position`, which come first and never have an escape. The other fields keep their text.
pub(super) fn split_row(row: &str) -> Result<SplitRow<'_>> {
    let split = row.strip_prefix(r#"{"_op":""#).and_then(|rest| {
        let (op, rest) = rest.split_once(r#"","_position":"#)?;
        let (position, rest) = match rest.strip_prefix("null") {
            Some(rest) => (None, rest),
            None => rest.strip_prefix('"')?.split_once('"').map(|(position, rest)| (Some(position), rest))?,
        };
        Some(SplitRow { op, position, rest: rest.strip_prefix(',').unwrap_or(rest) })
    });
    split.ok_or_else(|| Error::internal("a subscription's row lacks its `_op` or `_position`"))
}

#[cfg(test)]
#[test]
fn a_statement_is_resumed_with_only_its_new_position() {
    for (given, resumed) in [
        ("SUBSCRIBE v", "SUBSCRIBE v\nAFTER '3-7'"),
        ("SUBSCRIBE after -- it's é", "SUBSCRIBE after -- it's é\nAFTER '3-7'"),
        ("subscribe to v after'3-1' -- on", "subscribe to v \nAFTER '3-7'"),
        ("SUBSCRIBE /* it's */ v\nAFTER\n'3-1'", "SUBSCRIBE /* it's */ v\n\nAFTER '3-7'"),
    ] {
        assert_eq!(after(without_position(given), Some("3-7")), resumed);
    }
}

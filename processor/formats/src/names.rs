//! Which column takes a field whose name is not exactly its own.

use logmill_text::json::{Likeness, is_like, likeness};
use serde::{Deserialize, Serialize};

use crate::Column;

/// What a decoder must know of all of a table's columns, though it decodes only some.
///
/// A decoder that has it also takes `Sold On` for `sold_on`, and opens Kafka Connect's envelope. One without it matches
/// names only in any letter case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldNames {
    /// The columns whose fields could be mistaken for something else.
    reserved: Vec<String>,
}

const ENVELOPE: [&str; 2] = ["schema", "payload"];

impl FieldNames {
    pub fn of(columns: &[Column]) -> Self {
        let loose: Vec<_> = columns.iter().map(|column| logmill_text::json::loose_name(&column.name)).collect();
        let mut counts = std::collections::HashMap::new();
        loose.iter().map(String::as_str).chain(ENVELOPE).for_each(|name| *counts.entry(name).or_insert(0) += 1);
        let reserved = columns.iter().zip(&loose).filter(|(_, name)| counts[name.as_str()] > 1);
        Self { reserved: reserved.map(|(column, _)| column.name.clone()).collect() }
    }

    /// A table that has a column for a part of the envelope reads the envelope itself.
    pub(crate) fn opens_envelope(&self) -> bool {
        !self.reserved.iter().any(|name| ENVELOPE.iter().any(|part| is_like(name, part)))
    }
}

/// The column that takes the field. None does if another column of the table is as like it, or more so.
pub(crate) fn column_for(field: &str, columns: &[Column], names: Option<&FieldNames>) -> Option<(usize, Likeness)> {
    let least = if names.is_some() { Likeness::Loose } else { Likeness::OtherCase };
    let like = |name: &str| likeness(name, field).filter(|found| *found >= least);
    let (at, found) = columns
        .iter()
        .enumerate()
        .filter_map(|(at, column)| Some((at, like(&column.name)?)))
        .max_by_key(|(_, found)| *found)?;
    let mut others = columns.iter().map(|column| &column.name).chain(names.iter().flat_map(|names| &names.reserved));
    (found == Likeness::Exact || !others.any(|other| *other != columns[at].name && like(other) >= Some(found)))
        .then_some((at, found))
}

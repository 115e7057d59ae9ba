//! Matches fields to columns when their names are not exactly equal.

use logmill_text::json::{Likeness, is_like, likeness};
use serde::{Deserialize, Serialize};

use crate::Column;

/// What a decoder needs to know about all of a table's columns, although it decodes only some.
///
/// A decoder that has this also matches `Sold On` to `sold_on`, and unwraps Kafka Connect's envelope. Without it, names
/// may differ only in letter case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldNames {
    /// The columns whose loose names clash with another column or with an envelope field.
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

    /// Whether to unwrap envelopes. A table with a `schema` or `payload` column reads the envelope itself.
    pub(crate) fn opens_envelope(&self) -> bool {
        !self.reserved.iter().any(|name| ENVELOPE.iter().any(|part| is_like(name, part)))
    }
}

/// Finds the column for a field. Returns `None` if another column of the table matches at least as closely.
pub(crate) fn column_for(field: &str, columns: &[Column], names: Option<&FieldNames>) -> Option<(usize, Likeness)> {
    let least = if names.is_some() { Likeness::Loose } else { Likeness::OtherCase };
    let like = |name: &str| likeness(name, field).filter(|found| *found >= least);
    let alike = columns.iter().enumerate().filter_map(|(at, column)| Some((at, like(&column.name)?)));
    let (at, found) = alike.max_by_key(|(_, found)| *found)?;
    let mut others = columns.iter().map(|column| &column.name).chain(names.iter().flat_map(|names| &names.reserved));
    (found == Likeness::Exact || !others.any(|other| *other != columns[at].name && like(other) >= Some(found)))
        .then_some((at, found))
}

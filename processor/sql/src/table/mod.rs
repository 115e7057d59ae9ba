//! The definition that the catalog stores for a table or view, which says how to read its topic.

mod absent;
mod decoder;
mod encoding;
mod keys;
mod primary_keys;
mod rows;

use std::collections::BTreeMap;
use std::sync::Arc;

use logmill_catalog::Table;
use logmill_formats::{Column, ColumnType, Conventions, DateOrder, EpochUnit, FieldNames, Format, Layout};
use logmill_runtime::EventTimeRules;
use logmill_types::names::fold_case;
use logmill_types::time::Millis;
use logmill_types::{Error, ErrorCode, Offset, Result};
use serde::{Deserialize, Serialize};

pub(crate) use self::absent::{AbsentColumns, SourceCheck};
pub(crate) use self::decoder::{Record, RecordDecoder};
pub(crate) use self::encoding::Encoding;
pub(crate) use self::keys::KeyReader;
pub use self::primary_keys::PrimaryKeys;
pub use self::rows::table_rows;
use crate::error::{did_you_mean, unreadable};
use crate::expr::Expr;
use crate::window::Zone;

/// Why an update that leaves a value out cannot be applied.
pub(crate) const NO_EARLIER_ROW: &str = "the source has left a large value out, and no earlier row of this key has it. \
    Give the source's table REPLICA IDENTITY FULL, and have the connector take a snapshot";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TableDef {
    pub columns: Vec<Column>,
    pub key: Option<TableKey>,
    pub event_time: Option<EventTime>,
    pub reading: Reading,
    /// The order in which SELECT gives a view's rows, unless it asks for another.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<SortedBy>,
    /// The expression of each computed column, as SQL.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub computed: BTreeMap<String, String>,
    /// Whether DROP TABLE deletes the topic too, unless it says KEEP TOPIC.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub owns_topic: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SortedBy {
    pub column: String,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableKey {
    /// The key columns, named as in the key's text. A view's key may have columns that its rows do not.
    pub columns: Vec<Column>,
    /// For each key column, the row column that holds the same value, if there is one.
    pub selected_as: Vec<Option<String>>,
    /// Whether a row's key is its record's key, as a job wrote it. Otherwise it is built from the row's columns.
    pub from_record: bool,
    /// Whether a later record can replace a row. If not, as for windows written once, readers can ignore the key.
    pub rows_change: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EventTime {
    pub column: String,
    pub delay: Millis,
    pub idle_timeout: Option<Millis>,
    pub max_future: Millis,
    /// Whether the column is a window bound of a view, whose job then supplies the watermark.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub from_view: bool,
}

impl EventTime {
    pub fn of_view(column: String) -> Self {
        Self { column, delay: 0, idle_timeout: None, max_future: Millis::MAX, from_view: true }
    }

    pub fn rules(&self, late_after: Option<Millis>) -> EventTimeRules {
        let Self { delay, max_future, idle_timeout, from_view, .. } = *self;
        EventTimeRules { delay, max_future, idle_timeout, late_after, from_view }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reading {
    /// The time zone for reading timestamps. `None` means UTC.
    pub timezone: Option<String>,
    pub epoch_unit: Option<EpochUnit>,
    /// The columns that are not fields of a record's value, by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub derived: Vec<(String, Derivation)>,
    #[serde(default, skip_serializing_if = "Layout::is_plain")]
    pub layout: Layout,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date_order: Option<DateOrder>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decimal_separator: Option<u8>,
    /// The field names to match. They follow from the table's columns, so only a plan needs to store them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field_names: Option<FieldNames>,
    /// Whether the reader applies truncation events, and keeps the values that an update event omits.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_events: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Derivation {
    Metadata(Metadata),
    /// A computed column. The columns in `over` are never computed themselves.
    Computed {
        expr: Expr,
        over: Vec<Column>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Metadata {
    Timestamp,
    StoredAt,
    Partition,
    Offset,
    Key,
    /// The record's value. No table declares it, and only UPDATE reads it.
    Value,
}

impl Metadata {
    pub const NAMED: [(&str, Self); 5] = [
        ("timestamp", Self::Timestamp),
        ("stored_at", Self::StoredAt),
        ("partition", Self::Partition),
        ("offset", Self::Offset),
        ("key", Self::Key),
    ];

    pub fn kind(self) -> ColumnType {
        match self {
            Self::Timestamp | Self::StoredAt => ColumnType::Timestamp { digits: 3 },
            Self::Partition => ColumnType::Int,
            Self::Offset => ColumnType::BigInt,
            Self::Key => ColumnType::String,
            Self::Value => ColumnType::Bytes,
        }
    }
}

impl Reading {
    pub fn conventions(&self) -> Result<Conventions> {
        let Zone(zone) = Zone::parse(self.timezone.as_deref().unwrap_or("UTC"))?;
        let Self { epoch_unit, date_order, decimal_separator, .. } = *self;
        Ok(Conventions { zone, epoch_unit, date_order, decimal_separator })
    }

    pub fn has_change_events(&self) -> bool {
        matches!(self.layout.value, Format::Debezium { .. })
    }

    pub fn derivation(&self, column: &Column) -> Option<&Derivation> {
        self.derived.iter().find(|(name, _)| *name == column.name).map(|(_, derivation)| derivation)
    }
}

/// The position of the column with this name, or else of one that has it in another letter case.
pub(crate) fn find_column(columns: &[Column], name: &str) -> Result<usize> {
    let exact = columns.iter().position(|column| column.name == name);
    exact.or_else(|| columns.iter().position(|column| fold_case(&column.name) == fold_case(name))).ok_or_else(|| {
        let names = || columns.iter().map(|column| column.name.as_str());
        let all = || format!("the columns are: {}", names().collect::<Vec<_>>().join(", "));
        Error::invalid(format!("there is no column `{name}`"))
            .with_code(ErrorCode::UnknownColumn)
            .with_help(did_you_mean(name, names()).unwrap_or_else(all))
    })
}

/// The position of `column` in `columns`, where it is added if it is missing.
pub(crate) fn include_column(columns: &mut Vec<Column>, column: &Column) -> usize {
    columns.iter().position(|known| known.name == column.name).unwrap_or_else(|| {
        columns.push(column.clone());
        columns.len() - 1
    })
}

#[derive(Clone, Debug)]
pub(crate) struct BoundTable {
    pub entry: Arc<Table>,
    pub def: TableDef,
}

impl BoundTable {
    pub fn new(entry: Arc<Table>) -> Result<Self> {
        Ok(Self { def: TableDef::decode(&entry.name, &entry.definition)?, entry })
    }

    /// Returns the table's key, if a later record can replace or delete an earlier one.
    pub fn changing_key(&self) -> Option<&TableKey> {
        self.def.key.as_ref().filter(|key| key.rows_change)
    }
}

impl TableDef {
    pub fn decode(name: &str, definition: &str) -> Result<Self> {
        let mut def: Self = serde_json::from_str(definition)
            .map_err(|cause| unreadable(&format!("the definition of `{name}`"), cause))?;
        def.reading.field_names = Some(FieldNames::of(&def.stored_columns()));
        Ok(def)
    }

    /// The columns that a record's value holds, and so those that can be inserted.
    pub fn stored_columns(&self) -> Vec<Column> {
        self.columns.iter().filter(|column| self.reading.derivation(column).is_none()).cloned().collect()
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("a definition has no maps")
    }
}

/// Orders the records of one key. Within a partition that is their order. Across partitions it is when they were stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RowVersion {
    pub stored_at: Millis,
    pub partition: u32,
    pub offset: Offset,
}

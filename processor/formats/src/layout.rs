//! How a table's rows are encoded in records. The layout is stored with the table and with each job that uses it.

use logmill_types::registry::{SchemaId, SchemaKind};
use serde::{Deserialize, Serialize};

use crate::{Column, EpochUnit};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    pub value: Format,
    /// The key's format. `None` means plain text, as [`crate::KeyWriter`] writes it.
    pub key: Option<Format>,
    /// The columns that are in the key, if any of them is not in the value.
    pub key_fields: Vec<Column>,
    /// The names of the `key_fields` that are in the value too.
    pub in_both: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Format {
    #[default]
    Json,
    Csv {
        delimiter: u8,
        /// The column that each position holds.
        fields: Vec<String>,
    },
    /// Each record names its schema in the registry.
    Framed(Framing),
    Debezium {
        /// The Avro framing, or `None` for JSON.
        avro: Option<Framing>,
        decimals: Option<DecimalHandling>,
        primary_key: Vec<String>,
        /// `None` for a table stored by the first release, whose columns have the same scales as the source.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        source: Option<SourceTypes>,
        /// Whether each event is read as the row in its `before`, which only an erasure does.
        #[serde(skip)]
        reads_before: bool,
    },
}

/// The decimal scales and time units, by field name, that a change event without a schema does not carry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceTypes {
    pub scales: Vec<(String, i32)>,
    pub units: Vec<(String, EpochUnit)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Framing {
    pub kind: SchemaKind,
    pub subject: String,
    /// The only Protobuf message type to read. With `None`, any type is read and the file's first is written.
    pub message: Option<String>,
    /// The schema that defines the columns, and with which rows are written.
    pub schema: Option<SchemaId>,
}

/// Debezium's `decimal.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DecimalHandling {
    Precise,
    String,
}

impl Format {
    pub const NAMES: [&str; 7] =
        ["json", "csv", "avro-confluent", "protobuf", "json-confluent", "debezium-json", "debezium-avro-confluent"];

    pub fn name_for(kind: SchemaKind) -> &'static str {
        Self::NAMES[2 + kind as usize]
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Json => Self::NAMES[0],
            Self::Csv { .. } => Self::NAMES[1],
            Self::Framed(framing) => Self::name_for(framing.kind),
            Self::Debezium { avro, .. } => Self::NAMES[5 + usize::from(avro.is_some())],
        }
    }

    pub fn framing(&self) -> Option<&Framing> {
        match self {
            Self::Framed(framing) | Self::Debezium { avro: Some(framing), .. } => Some(framing),
            _ => None,
        }
    }
}

impl Layout {
    /// Whether this is the default layout: JSON values with text keys.
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_only_in_key(&self, column: &Column) -> bool {
        self.key_fields.iter().any(|field| field.name == column.name) && !self.in_both.contains(&column.name)
    }

    pub fn names_schemas(&self) -> bool {
        self.key.iter().chain([&self.value]).any(|format| format.framing().is_some())
    }
}

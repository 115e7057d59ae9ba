//! How a table's rows lie in its records. It is stored with the table, and with each job that reads or writes it.

use logmill_types::registry::{SchemaId, SchemaKind};
use serde::{Deserialize, Serialize};

use crate::{Column, EpochUnit};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    pub value: Format,
    /// `None` is the key's text, as [`crate::KeyWriter`] has it.
    pub key: Option<Format>,
    /// The columns that are in the key, if any of them is not in the value.
    pub key_fields: Vec<Column>,
    /// Those of them that are in the value too.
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
        /// `None` for JSON.
        avro: Option<Framing>,
        decimals: Option<DecimalHandling>,
        primary_key: Vec<String>,
        /// `None` in a table that the first release has stored, whose columns have the source's scales.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        source: Option<SourceTypes>,
    },
}

/// What a change event without a schema does not say of its fields, by the name of each.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceTypes {
    pub scales: Vec<(String, i32)>,
    pub units: Vec<(String, EpochUnit)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Framing {
    pub kind: SchemaKind,
    pub subject: String,
    /// The only one of a Protobuf file that is read. Without it, any is read and the first is written.
    pub message: Option<String>,
    /// The one that the columns go by, and that rows are written with.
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
    /// JSON values under keys of text.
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

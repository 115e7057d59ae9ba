//! What the catalog keeps of the schema registry. `logmill-schemas` has its rules.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::units::excerpt;
use crate::{Error, Result};

pub type SchemaId = u32;

#[derive(Clone, Debug, Default)]
pub struct Registry {
    /// Counts its edits.
    pub revision: u64,
    /// None is ever changed or removed, since stored records name them.
    pub schemas: BTreeMap<SchemaId, Arc<StoredSchema>>,
    pub subjects: BTreeMap<String, Arc<Subject>>,
    /// For the subjects that have none of their own.
    pub settings: Settings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredSchema {
    pub kind: SchemaKind,
    pub text: String,
    pub references: Vec<Reference>,
    /// The same for texts that differ only in layout.
    pub fingerprint: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    /// What the schema calls it: a type's full name, a file to import, or a `$ref`.
    pub name: String,
    pub subject: String,
    pub version: u32,
    pub id: SchemaId,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    /// In order of number.
    pub versions: Vec<Version>,
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub number: u32,
    pub id: SchemaId,
    /// It is hidden, and its schema can still be had by id.
    pub is_deleted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub compatibility: Option<Compatibility>,
    pub mode: Option<Mode>,
}

/// It is made only if the registry is still at `revision`, against which it was checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    pub revision: u64,
    pub schema: Option<(SchemaId, StoredSchema)>,
    /// One that has neither versions nor settings is removed.
    pub subject: Option<(String, Subject)>,
    pub settings: Option<Settings>,
}

macro_rules! words {
    ($($name:ident, $what:literal: $($variant:ident = $word:literal),*;)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name {
            $($variant),*
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str([$($word),*][*self as usize])
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text.to_ascii_uppercase().replace('-', "_").as_str() {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(Error::invalid(format!("`{}` is not {}", excerpt(text), $what))
                        .with_help(format!("give one of {}", [$($word),*].join(", ")))),
                }
            }
        }
    )*};
}

words! {
    SchemaKind, "a type of schema": Avro = "AVRO", Protobuf = "PROTOBUF", Json = "JSON";
    Compatibility, "a level of compatibility": None = "NONE", Backward = "BACKWARD", Forward = "FORWARD", Full = "FULL",
        BackwardTransitive = "BACKWARD_TRANSITIVE", ForwardTransitive = "FORWARD_TRANSITIVE",
        FullTransitive = "FULL_TRANSITIVE";
    Mode, "a mode": ReadWrite = "READWRITE", ReadOnly = "READONLY", Import = "IMPORT";
}

impl Subject {
    /// Those that are not deleted.
    pub fn live(&self) -> impl DoubleEndedIterator<Item = &Version> {
        self.versions.iter().filter(|version| !version.is_deleted)
    }
}

impl Registry {
    pub fn latest(&self, subject: &str) -> Option<Version> {
        self.subjects.get(subject)?.live().next_back().copied()
    }

    fn setting<T>(&self, subject: Option<&str>, of: fn(&Settings) -> Option<T>) -> Option<T> {
        subject.and_then(|subject| of(&self.subjects.get(subject)?.settings)).or(of(&self.settings))
    }

    pub fn compatibility(&self, subject: Option<&str>) -> Compatibility {
        self.setting(subject, |settings| settings.compatibility).unwrap_or(Compatibility::Backward)
    }

    pub fn mode(&self, subject: Option<&str>) -> Mode {
        self.setting(subject, |settings| settings.mode).unwrap_or(Mode::ReadWrite)
    }

    /// Whether a key or a value names a schema that is not here.
    #[inline]
    pub fn lacks(&self, bytes: Option<&[u8]>) -> bool {
        bytes.and_then(unframe).is_some_and(|(id, _)| !self.schemas.contains_key(&id))
    }

    /// Returns whether the edit was made.
    pub fn apply(&mut self, Edit { revision, schema, subject, settings }: Edit) -> bool {
        if revision != self.revision {
            return false;
        }
        self.revision += 1;
        self.schemas.extend(schema.map(|(id, schema)| (id, Arc::new(schema))));
        self.settings = settings.unwrap_or(self.settings);
        match subject {
            Some((name, subject)) if subject == Subject::default() => _ = self.subjects.remove(&name),
            subject => self.subjects.extend(subject.map(|(name, subject)| (name, Arc::new(subject)))),
        }
        true
    }
}

/// Confluent's framing: a zero byte, the schema's id in four, and the body.
#[inline]
pub fn unframe(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    let (id, body) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    Some((SchemaId::from_be_bytes(*id), body))
}

pub fn write_frame(out: &mut Vec<u8>, id: SchemaId) {
    out.push(0);
    out.extend_from_slice(&id.to_be_bytes());
}

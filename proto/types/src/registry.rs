//! The schema registry's data, as the catalog stores it. The rules for changing it are in `logmill-schemas`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::names::words;

pub type SchemaId = u32;

#[derive(Clone, Debug, Default)]
pub struct Registry {
    /// The number of edits that have been applied.
    pub revision: u64,
    /// The schemas by id. None is ever changed or removed, because stored records refer to them.
    pub schemas: BTreeMap<SchemaId, Arc<StoredSchema>>,
    pub subjects: BTreeMap<String, Arc<Subject>>,
    /// The defaults for subjects that have no settings of their own.
    pub settings: Settings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredSchema {
    pub kind: SchemaKind,
    pub text: String,
    pub references: Vec<Reference>,
    /// A fingerprint that is equal for schema texts that differ only in layout.
    pub fingerprint: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    /// The name that the referring schema uses: a type's full name, a file to import, or a `$ref`.
    pub name: String,
    pub subject: String,
    pub version: u32,
    pub id: SchemaId,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    /// The versions, sorted by number.
    pub versions: Vec<Version>,
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub number: u32,
    pub id: SchemaId,
    /// Whether the version is soft-deleted. It is then hidden, but its schema can still be fetched by id.
    pub is_deleted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub compatibility: Option<Compatibility>,
    pub mode: Option<Mode>,
}

/// A change to the registry. It is applied only if the registry is still at the `revision` it was checked against.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    pub revision: u64,
    pub schema: Option<(SchemaId, StoredSchema)>,
    /// The new state of a subject. A subject with neither versions nor settings is removed.
    pub subject: Option<(String, Subject)>,
    pub settings: Option<Settings>,
}

words! {
    SchemaKind, "a type of schema", "give one of" { Avro = "AVRO", Protobuf = "PROTOBUF", Json = "JSON" }
    Compatibility, "a level of compatibility", "give one of" {
        None = "NONE", Backward = "BACKWARD", Forward = "FORWARD", Full = "FULL",
        BackwardTransitive = "BACKWARD_TRANSITIVE", ForwardTransitive = "FORWARD_TRANSITIVE",
        FullTransitive = "FULL_TRANSITIVE",
    }
    Mode, "a mode", "give one of" { ReadWrite = "READWRITE", ReadOnly = "READONLY", Import = "IMPORT" }
}

impl Subject {
    /// Returns the versions that are not deleted.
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

    /// Whether a key or a value is framed with a schema id that this registry does not have.
    #[inline]
    pub fn lacks(&self, bytes: Option<&[u8]>) -> bool {
        bytes.and_then(unframe).is_some_and(|(id, _)| !self.schemas.contains_key(&id))
    }

    /// Applies the edit if its revision is current, and returns whether it did.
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

/// Parses Confluent's wire format: a zero byte, a four-byte schema id, and the body.
#[inline]
pub fn unframe(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    let (id, body) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    Some((SchemaId::from_be_bytes(*id), body))
}

pub fn write_frame(out: &mut Vec<u8>, id: SchemaId) {
    out.push(0);
    out.extend_from_slice(&id.to_be_bytes());
}

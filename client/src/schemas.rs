//! Admin calls for the schema registry. Confluent clients reach the same registry over HTTP.

use logmill_types::Result;
use logmill_types::admin::{self as wire, Empty};
use serde::Serialize;

use crate::Client;
use crate::admin::new_request_id;

/// A subject: a named series of schema versions. The subject for a topic's values is `TOPIC-value`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SubjectInfo {
    /// The subject's name.
    pub name: String,
    /// The schema type of the latest version: `AVRO`, `PROTOBUF` or `JSON`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The versions that are not deleted, in order.
    pub versions: Vec<u32>,
    /// The id of its latest version's schema.
    pub latest_id: u32,
    /// The compatibility level that a new version must meet, such as `BACKWARD`.
    pub compatibility: String,
}

/// A schema in the registry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SchemaInfo {
    /// The schema id that records carry.
    pub id: u32,
    /// The version within its subject, or `None` if the schema was looked up by id.
    pub version: Option<u32>,
    /// `AVRO`, `PROTOBUF` or `JSON`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its definition.
    #[serde(rename = "schema")]
    pub text: String,
    /// The other schemas that it uses.
    pub references: Vec<SchemaReference>,
}

/// One schema's use of another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SchemaReference {
    /// A type's full name, a file to import, or a `$ref`.
    pub name: String,
    /// The subject of the referenced schema.
    pub subject: String,
    /// The version of the referenced schema in that subject.
    pub version: u32,
    /// The id of the referenced schema.
    pub id: u32,
}

/// A schema to register or to check.
#[derive(Clone, Debug)]
pub struct NewSchema(wire::NewSchemaRequest);

impl NewSchema {
    /// `kind` is `AVRO`, `PROTOBUF` or `JSON`.
    pub fn new(subject: &str, kind: &str, text: &str) -> Self {
        let [subject, kind, text] = [subject, kind, text].map(str::to_owned);
        Self(wire::NewSchemaRequest { subject, kind, text, references: Vec::new() })
    }

    /// Adds a reference called `name` to a version of another subject, or to its latest version for `None`.
    pub fn reference(mut self, name: &str, subject: &str, version: Option<u32>) -> Self {
        let (name, subject) = (name.to_owned(), subject.to_owned());
        self.0.references.push(wire::SchemaReference { name, subject, version: version.unwrap_or(0), id: 0 });
        self
    }
}

fn schema(wire::SchemaInfo { id, version, kind, text, references }: wire::SchemaInfo) -> SchemaInfo {
    let reference =
        |wire::SchemaReference { name, subject, version, id }| SchemaReference { name, subject, version, id };
    let references = references.into_iter().map(reference).collect();
    SchemaInfo { id, version: Some(version).filter(|version| *version > 0), kind, text, references }
}

fn subject(wire::SubjectInfo { name, kind, versions, latest_id, compatibility }: wire::SubjectInfo) -> SubjectInfo {
    SubjectInfo { name, kind, versions, latest_id, compatibility }
}

impl Client {
    /// Lists the subjects in order of name.
    pub async fn subjects(&self) -> Result<Vec<SubjectInfo>> {
        let list = self.call(Empty {}, |mut admin, request| async move { admin.list_subjects(request).await }).await?;
        Ok(list.subjects.into_iter().map(subject).collect())
    }

    /// Returns a version of a subject, or its latest version for `None`.
    pub async fn schema(&self, subject: &str, version: Option<u32>) -> Result<SchemaInfo> {
        self.get_schema(wire::SchemaRequest { id: 0, subject: subject.to_owned(), version: version.unwrap_or(0) }).await
    }

    /// Looks up a schema by id. This works even after its versions have been deleted.
    pub async fn schema_by_id(&self, id: u32) -> Result<SchemaInfo> {
        self.get_schema(wire::SchemaRequest { id, ..Default::default() }).await
    }

    async fn get_schema(&self, request: wire::SchemaRequest) -> Result<SchemaInfo> {
        self.call(request, |mut admin, request| async move { admin.get_schema(request).await }).await.map(schema)
    }

    /// Adds a version, unless the subject already has the schema. An incompatible schema fails with `Conflict`.
    pub async fn register_schema(&self, new: NewSchema) -> Result<SchemaInfo> {
        self.call(new.0, |mut admin, request| async move { admin.register_schema(request).await }).await.map(schema)
    }

    /// Lists the reasons why a schema is incompatible with its subject, one sentence each. Nothing is changed.
    pub async fn check_schema(&self, new: NewSchema) -> Result<Vec<String>> {
        Ok(self.call(new.0, |mut admin, request| async move { admin.check_schema(request).await }).await?.problems)
    }

    /// Soft-deletes a version of a subject, or all for `None`. With `permanent`, it removes soft-deleted versions.
    pub async fn delete_schema(&self, subject: &str, version: Option<u32>, permanent: bool) -> Result<()> {
        let (subject, version) = (subject.to_owned(), version.unwrap_or(0));
        let request = wire::DeleteSchemaRequest { subject, request_id: new_request_id(), version, permanent };
        self.call(request, |mut admin, request| async move { admin.delete_schema(request).await }).await.map(drop)
    }

    /// Sets a subject's compatibility level, such as `FULL_TRANSITIVE`, or with `None` the default level.
    pub async fn set_compatibility(&self, subject: Option<&str>, level: &str) -> Result<()> {
        let request =
            wire::CompatibilityRequest { subject: subject.unwrap_or_default().to_owned(), level: level.to_owned() };
        self.call(request, |mut admin, request| async move { admin.set_compatibility(request).await }).await.map(drop)
    }
}

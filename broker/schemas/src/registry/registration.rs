//! Adds a version to a subject, if its compatibility level allows that.

use logmill_types::registry::{
    Compatibility, Edit, Mode, Reference, Registry, SchemaId, SchemaKind, StoredSchema, Version,
};
use logmill_types::units::{excerpt, shorten_reason};

use super::{
    Code, Decision, Refusal, all_versions, edit_of, require_writable, schema, subject_to_edit, version, versions,
};
use crate::Schema;
use crate::limits::{MAX_IMPORTS, MAX_REGISTRY_BYTES, MAX_VERSIONS};

/// The most compatibility problems that are reported. Further ones are mostly repeats.
const MAX_PROBLEMS: usize = 10;

/// A schema as a client gives it.
#[derive(Clone, Debug)]
pub struct Offer {
    pub kind: SchemaKind,
    pub text: String,
    /// Each reference's name, subject and version. `None` means the latest version.
    pub references: Vec<(String, String, Option<u32>)>,
    /// `id` and `version` are for mode IMPORT, which keeps the id and version from another registry.
    pub id: Option<SchemaId>,
    pub version: Option<u32>,
}

impl Offer {
    pub fn new(kind: SchemaKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into(), references: Vec::new(), id: None, version: None }
    }
}

/// An offer that has been compiled.
pub struct Candidate {
    schema: Schema,
    stored: StoredSchema,
}

impl Candidate {
    pub fn new(registry: &Registry, offer: &Offer) -> Result<Self, Refusal> {
        let invalid = |cause: &str| {
            Refusal::new(Code::BadSchema, format!("the {} schema is not valid: {}", offer.kind, shorten_reason(cause)))
        };
        let resolve = |(name, subject, number): &(String, String, _)| {
            let found = version(registry, subject, *number, true).map_err(|missing| invalid(&missing.message))?;
            Ok(Reference { name: name.clone(), subject: subject.clone(), version: found.number, id: found.id })
        };
        if offer.references.len() > MAX_IMPORTS || offer.references.iter().any(|(name, ..)| name.len() > 1000) {
            return Err(invalid(&format!("it can have {MAX_IMPORTS} references, with names of 1000 bytes")));
        }
        let references = offer.references.iter().map(resolve).collect::<Result<_, _>>()?;
        let (schema, stored) =
            Schema::compile(offer.kind, &offer.text, references, registry).map_err(|it| invalid(&it))?;
        Ok(Self { schema, stored })
    }

    fn is_alike(&self, registry: &Registry, id: SchemaId) -> bool {
        registry.schemas.get(&id).is_some_and(|known| known.fingerprint == self.stored.fingerprint)
    }

    /// Whether this is schema `id`. Two layouts of a Protobuf file differ if their messages have different positions.
    fn is(&self, registry: &Registry, id: SchemaId) -> bool {
        let known = || Schema::of(&registry.schemas[&id], registry).ok()?.positions();
        self.is_alike(registry, id) && self.schema.positions().is_none_or(|own| Some(own) == known())
    }

    /// Finds the subject's version that equals this schema, or else one that differs only in its messages' positions.
    /// With that fallback, a client that may not register can still write the messages that are not nested.
    pub fn find(&self, registry: &Registry, subject: &str, with_deleted: bool) -> Result<Version, Refusal> {
        let all = versions(registry, subject, with_deleted)?;
        let same = all.iter().rfind(|it| self.is(registry, it.id));
        let found = same.or_else(|| all.iter().rfind(|it| self.is_alike(registry, it.id))).copied();
        found.ok_or_else(|| Refusal::new(Code::NoSchema, format!("subject `{}` lacks the schema", excerpt(subject))))
    }

    /// Lists violations of the subject's compatibility level, against `beside` if given, or else as the next version.
    pub fn problems(
        &self,
        registry: &Registry,
        subject: &str,
        beside: Option<Version>,
    ) -> Result<Vec<String>, Refusal> {
        use Compatibility::*;
        let level = registry.compatibility(Some(subject));
        let is_transitive = matches!(level, BackwardTransitive | ForwardTransitive | FullTransitive);
        let earlier = beside.map_or_else(|| versions(registry, subject, false).unwrap_or_default(), |only| vec![only]);
        for Version { number, id, .. } in earlier.into_iter().rev().take(if is_transitive { usize::MAX } else { 1 }) {
            let old = Schema::of(schema(registry, id)?, registry).map_err(|it| Refusal::new(Code::BadSchema, it))?;
            let mut problems = Vec::new();
            if matches!(level, Backward | BackwardTransitive | Full | FullTransitive) {
                let faults = self.schema.cannot_read(&old).into_iter();
                problems.extend(faults.map(|fault| format!("it cannot read version {number}: {fault}")));
            }
            if matches!(level, Forward | ForwardTransitive | Full | FullTransitive) {
                let faults = old.cannot_read(&self.schema).into_iter();
                problems.extend(faults.map(|fault| format!("version {number} cannot read it: {fault}")));
            }
            if !problems.is_empty() {
                return Ok(problems.iter().take(MAX_PROBLEMS).map(|problem| shorten_reason(problem)).collect());
            }
        }
        Ok(Vec::new())
    }
}

/// Registers a schema. One that the subject already has keeps its version, and one that any subject had keeps its id.
pub fn register(registry: &Registry, name: &str, offer: &Offer) -> Decision<Version> {
    let (mut subject, candidate) = (subject_to_edit(registry, name)?, Candidate::new(registry, offer)?);
    let known = candidate.find(registry, name, false).ok().filter(|it| candidate.is(registry, it.id));
    if let Some(known) = known.filter(|it| offer.id.is_none_or(|id| id == it.id)) {
        return Ok((known, None));
    }
    require_writable(registry, name)?;
    let (is_import, shown) = (registry.mode(Some(name)) == Mode::Import, excerpt(name));
    let not_permitted = |problem: String| Err(Refusal::new(Code::NotPermitted, problem));
    let next_number = subject.versions.last().map_or(1, |last| last.number + 1);
    if is_import != offer.id.is_some() || !is_import && offer.version.is_some_and(|number| number != next_number) {
        return not_permitted("a schema comes with its own id and version in mode IMPORT, and only then".to_owned());
    }
    let problems = if is_import { Vec::new() } else { candidate.problems(registry, name, None)? };
    if !problems.is_empty() {
        let (level, problems) = (registry.compatibility(Some(name)), problems.join("; "));
        let problem = format!("the schema is incompatible with subject `{shown}`, which is {level}: {problems}");
        return Err(Refusal::new(Code::Incompatible, problem));
    }

    let same = || registry.schemas.keys().copied().find(|id| candidate.is(registry, *id));
    let id = offer.id.or_else(same).unwrap_or_else(|| registry.schemas.keys().next_back().map_or(1, |last| last + 1));
    let (number, is_new) = (offer.version.unwrap_or(next_number), !registry.schemas.contains_key(&id));
    if !is_new && !candidate.is(registry, id) {
        return not_permitted(format!("id {id} belongs to another schema"));
    }
    let Err(place) = subject.versions.binary_search_by_key(&number, |version| version.number) else {
        return not_permitted(format!("subject `{shown}` already has a version {number}"));
    };
    let bytes: usize = registry.schemas.values().map(|known| size(known)).sum();
    let is_full = is_new && bytes + size(&candidate.stored) > MAX_REGISTRY_BYTES;
    if is_full || id.max(number) > i32::MAX as u32 || all_versions(registry, true).count() >= MAX_VERSIONS {
        return Err(Refusal::full());
    }
    let added = Version { number, id, is_deleted: false };
    subject.versions.insert(place, added);
    Ok((added, Some(Edit { schema: is_new.then_some((id, candidate.stored)), ..edit_of(registry, name, subject) })))
}

fn size(schema: &StoredSchema) -> usize {
    let references = schema.references.iter().map(|reference| 64 + reference.name.len() + reference.subject.len());
    128 + schema.text.len() + references.sum::<usize>()
}

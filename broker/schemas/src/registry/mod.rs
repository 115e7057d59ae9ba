//! The schema registry's rules, which follow Confluent's API. Each change is checked here, and returned as an `Edit`.

mod deletion;
mod refusal;
mod registration;

use logmill_types::registry::{Edit, Mode, Registry, SchemaId, Settings, StoredSchema, Subject, Version};
use logmill_types::units::excerpt;

pub use self::deletion::{delete_subject, delete_version, referrers};
pub use self::refusal::{Code, Refusal};
pub use self::registration::{Candidate, Offer, register};
use crate::limits::MAX_SUBJECT_BYTES;

/// A request's answer, and the edit to commit for it. There is no edit if nothing needs to change.
pub type Decision<T> = Result<(T, Option<Edit>), Refusal>;

/// Returns a subject's versions. `with_deleted` includes those that are soft-deleted.
pub fn versions(registry: &Registry, subject: &str, with_deleted: bool) -> Result<Vec<Version>, Refusal> {
    let all = registry.subjects.get(subject).into_iter().flat_map(|subject| &subject.versions);
    let found: Vec<_> = all.filter(|version| with_deleted || !version.is_deleted).copied().collect();
    if found.is_empty() {
        return Err(Refusal::new(Code::NoSubject, format!("subject `{}` does not exist", excerpt(subject))));
    }
    Ok(found)
}

/// Returns one version of a subject, or the latest if no number is given.
pub fn version(
    registry: &Registry,
    subject: &str,
    number: Option<u32>,
    with_deleted: bool,
) -> Result<Version, Refusal> {
    let all = versions(registry, subject, with_deleted)?;
    let found = all.into_iter().rfind(|version| number.is_none_or(|number| version.number == number));
    found.ok_or_else(|| {
        let problem = format!("subject `{}` has no version {}", excerpt(subject), number.unwrap_or_default());
        Refusal::new(Code::NoVersion, problem)
    })
}

pub fn all_versions(registry: &Registry, with_deleted: bool) -> impl Iterator<Item = (&str, Version)> {
    let each =
        registry.subjects.iter().flat_map(|(name, it)| it.versions.iter().map(|version| (name.as_str(), *version)));
    each.filter(move |(_, version)| with_deleted || !version.is_deleted)
}

pub fn schema(registry: &Registry, id: SchemaId) -> Result<&StoredSchema, Refusal> {
    let found = registry.schemas.get(&id).map(|schema| &**schema);
    found.ok_or_else(|| Refusal::new(Code::NoSchema, format!("schema {id} does not exist")))
}

/// Changes a subject's settings. Without a subject, it changes the registry's defaults.
pub fn configure(registry: &Registry, subject: Option<&str>, change: impl FnOnce(&mut Settings)) -> Decision<()> {
    let Some(name) = subject else {
        let mut settings = registry.settings;
        change(&mut settings);
        return Ok(((), Some(Edit { settings: Some(settings), ..no_edit(registry) })));
    };
    let mut subject = subject_to_edit(registry, name)?;
    change(&mut subject.settings);
    Ok(((), Some(edit_of(registry, name, subject))))
}

fn no_edit(registry: &Registry) -> Edit {
    Edit { revision: registry.revision, schema: None, subject: None, settings: None }
}

fn edit_of(registry: &Registry, name: &str, subject: Subject) -> Edit {
    Edit { subject: Some((name.to_owned(), subject)), ..no_edit(registry) }
}

/// Returns a copy of the subject, or an empty subject if there is none of this name.
fn subject_to_edit(registry: &Registry, name: &str) -> Result<Subject, Refusal> {
    if !(1..=MAX_SUBJECT_BYTES).contains(&name.len()) || name.contains(char::is_control) {
        let problem = format!("a subject's name has 1 to {MAX_SUBJECT_BYTES} bytes, and no control character");
        return Err(Refusal::new(Code::BadSubject, problem));
    }
    match registry.subjects.get(name) {
        None if registry.subjects.len() >= crate::limits::MAX_VERSIONS => Err(Refusal::full()),
        found => Ok(found.map(|subject| Subject::clone(subject)).unwrap_or_default()),
    }
}

fn require_writable(registry: &Registry, subject: &str) -> Result<(), Refusal> {
    match registry.mode(Some(subject)) {
        Mode::ReadOnly => Err(Refusal::new(Code::NotPermitted, format!("subject `{}` is read-only", excerpt(subject)))),
        _ => Ok(()),
    }
}

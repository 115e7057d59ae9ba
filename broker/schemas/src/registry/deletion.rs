//! Deletion: a version is soft-deleted, and can then be removed. Its schema stays, so stored records remain readable.

use logmill_types::registry::{Registry, SchemaId, Settings, Version};
use logmill_types::units::excerpt;

use super::{Code, Decision, Refusal, all_versions, edit_of, require_writable, subject_to_edit, version, versions};

/// The schemas in use that refer to a version.
pub fn referrers(registry: &Registry, subject: &str, number: u32) -> Vec<SchemaId> {
    let refers = |id: &SchemaId| {
        let mut references = registry.schemas.get(id).into_iter().flat_map(|schema| &schema.references);
        references.any(|reference| reference.subject == subject && reference.version == number)
    };
    let mut ids: Vec<_> = all_versions(registry, false).map(|(_, version)| version.id).filter(refers).collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// Deletes a subject, permanently if `for_good` is set. Returns the numbers of the deleted versions.
pub fn delete_subject(registry: &Registry, name: &str, for_good: bool) -> Decision<Vec<u32>> {
    let (all, shown) = (versions(registry, name, true)?, excerpt(name));
    let live: Vec<_> = all.iter().filter(|version| !version.is_deleted).copied().collect();
    match (for_good, live.is_empty()) {
        (true, false) => {
            Err(Refusal::new(Code::SubjectIsNotDeleted, format!("subject `{shown}` must be deleted first")))
        }
        (false, true) => Err(Refusal::new(Code::SubjectIsDeleted, format!("subject `{shown}` is already deleted"))),
        _ => delete(registry, name, if for_good { &all } else { &live }),
    }
}

pub fn delete_version(registry: &Registry, name: &str, number: Option<u32>, for_good: bool) -> Decision<Vec<u32>> {
    let found = version(registry, name, number, number.is_some() || for_good)?;
    let shown = format!("version {} of `{}`", found.number, excerpt(name));
    match (for_good, found.is_deleted) {
        (true, false) => Err(Refusal::new(Code::VersionIsNotDeleted, format!("{shown} must be deleted first"))),
        (false, true) => Err(Refusal::new(Code::VersionIsDeleted, format!("{shown} is already deleted"))),
        _ => delete(registry, name, &[found]),
    }
}

/// Soft-deletes the given versions that are live, and removes those that are already soft-deleted.
fn delete(registry: &Registry, name: &str, doomed: &[Version]) -> Decision<Vec<u32>> {
    require_writable(registry, name)?;
    let numbers: Vec<_> = doomed.iter().map(|version| version.number).collect();
    let is_doomed = |number| numbers.binary_search(&number).is_ok();
    for (subject, user) in all_versions(registry, false).filter(|(own, it)| *own != name || !is_doomed(it.number)) {
        let mut references = registry.schemas.get(&user.id).into_iter().flat_map(|schema| &schema.references);
        if let Some(used) = references.find(|reference| reference.subject == name && is_doomed(reference.version)) {
            let (subject, name) = (excerpt(subject), excerpt(name));
            let problem =
                format!("version {} of `{subject}` refers to version {} of `{name}`", user.number, used.version);
            return Err(Refusal::new(Code::IsReferenced, problem));
        }
    }
    let mut subject = subject_to_edit(registry, name)?;
    subject.versions.retain_mut(|it| !is_doomed(it.number) || !std::mem::replace(&mut it.is_deleted, true));
    if subject.live().next().is_none() {
        subject.settings = Settings::default();
    }
    Ok((numbers, Some(edit_of(registry, name, subject))))
}

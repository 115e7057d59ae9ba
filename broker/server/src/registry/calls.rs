//! The registry's calls in `admin.proto`.

use logmill_proto::access::Action::{Alter, Delete, Describe, Read, Write};
use logmill_proto::admin::*;
use logmill_proto::engine::Broker;
use logmill_proto::registry::{Registry, SchemaId, Version};
use logmill_proto::{RequestId, Result};
use logmill_schemas::registry::{self as rules, Candidate, Offer, Refusal};
use logmill_service::Actor;

fn given(number: u32) -> Option<u32> {
    Some(number).filter(|number| *number > 0)
}

fn describe(registry: &Registry, id: SchemaId, version: u32) -> Result<SchemaInfo, Refusal> {
    let stored = rules::schema(registry, id)?;
    let references = stored.references.iter().cloned();
    let references =
        references.map(|it| SchemaReference { name: it.name, subject: it.subject, version: it.version, id: it.id });
    Ok(SchemaInfo {
        id,
        version,
        kind: stored.kind.to_string(),
        text: stored.text.clone(),
        references: references.collect(),
    })
}

pub(crate) async fn list(actor: &Actor) -> Result<SubjectList> {
    let registry = actor.registry_within(Describe).await?;
    let subjects = registry.subjects.iter().filter_map(|(name, subject)| {
        let Version { id, .. } = registry.latest(name)?;
        Some(SubjectInfo {
            name: name.clone(),
            kind: registry.schemas.get(&id)?.kind.to_string(),
            versions: subject.live().map(|version| version.number).collect(),
            latest_id: id,
            compatibility: registry.compatibility(Some(name)).to_string(),
        })
    });
    Ok(SubjectList { subjects: subjects.collect() })
}

pub(crate) async fn get(actor: &Actor, SchemaRequest { id, subject, version }: SchemaRequest) -> Result<SchemaInfo> {
    if id > 0 || subject.is_empty() {
        return Ok(actor.find_schema(id, |registry| describe(registry, id, 0)).await??);
    }
    let registry = actor.registry_for(Read, &subject).await?;
    let found = rules::version(&registry, &subject, given(version), false)?;
    Ok(describe(&registry, found.id, found.number)?)
}

fn offer(actor: &Actor, request: &NewSchemaRequest) -> Result<Offer> {
    let references = request.references.iter().map(|it| (it.name.clone(), it.subject.clone(), given(it.version)));
    let offer = Offer { references: references.collect(), ..Offer::new(request.kind.parse()?, &request.text) };
    actor.require_references(&offer).map(|()| offer)
}

pub(crate) async fn register(actor: &Actor, request: NewSchemaRequest) -> Result<SchemaInfo> {
    let (offer, subject) = (offer(actor, &request)?, &request.subject);
    let added = actor
        .edit_registry(RequestId::default(), (Write, Some(subject)), |it| rules::register(it, subject, &offer))
        .await??;
    Ok(actor.service().find_in_registry(|registry| describe(registry, added.id, added.number)).await??)
}

pub(crate) async fn check(actor: &Actor, request: NewSchemaRequest) -> Result<SchemaProblems> {
    let registry = actor.registry_for(Read, &request.subject).await?;
    let candidate = Candidate::new(&registry, &offer(actor, &request)?)?;
    let is_known = candidate.find(&registry, &request.subject, false).is_ok();
    Ok(SchemaProblems {
        problems: if is_known { Vec::new() } else { candidate.problems(&registry, &request.subject, None)? },
    })
}

pub(crate) async fn delete(actor: &Actor, request: DeleteSchemaRequest) -> Result<Empty> {
    let (DeleteSchemaRequest { subject, version, permanent, .. }, id) = (&request, RequestId(request.request_id));
    let decide = |registry: &Registry| match given(*version) {
        _ if actor.was_done(id) => Ok((Vec::new(), None)),
        None => rules::delete_subject(registry, subject, *permanent),
        number => rules::delete_version(registry, subject, number, *permanent),
    };
    Ok(actor.edit_registry(id, (Delete, Some(subject)), decide).await?.map(|_| Empty {})?)
}

pub(crate) async fn set_compatibility(actor: &Actor, request: CompatibilityRequest) -> Result<Empty> {
    let (level, subject) = (request.level.parse()?, Some(request.subject.as_str()).filter(|name| !name.is_empty()));
    let decide = |registry: &Registry| rules::configure(registry, subject, |it| it.compatibility = Some(level));
    Ok(actor.edit_registry(RequestId::default(), (Alter, subject), decide).await?.map(|()| Empty {})?)
}

//! Implements the schema registry calls of `admin.proto`.

use logmill_engine::Broker;
use logmill_schemas::registry::{self as rules, Candidate, Offer, Refusal};
use logmill_service::RequestContext;
use logmill_types::access::Action::{Alter, Delete, Describe, Read, Write};
use logmill_types::admin::*;
use logmill_types::registry::{Registry, SchemaId, Version};
use logmill_types::{RequestId, Result};

fn given(number: u32) -> Option<u32> {
    Some(number).filter(|number| *number > 0)
}

fn describe(registry: &Registry, id: SchemaId, version: u32) -> Result<SchemaInfo, Refusal> {
    let stored = rules::schema(registry, id)?;
    let references = stored.references.iter().cloned();
    let references =
        references.map(|it| SchemaReference { name: it.name, subject: it.subject, version: it.version, id: it.id });
    let (kind, text) = (stored.kind.to_string(), stored.text.clone());
    Ok(SchemaInfo { id, version, kind, text, references: references.collect() })
}

pub(crate) async fn list(context: &RequestContext) -> Result<SubjectList> {
    let registry = context.registry_within(Describe).await?;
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

pub(crate) async fn get(
    context: &RequestContext,
    SchemaRequest { id, subject, version }: SchemaRequest,
) -> Result<SchemaInfo> {
    if id > 0 || subject.is_empty() {
        return Ok(context.find_schema(id, |registry| describe(registry, id, 0)).await??);
    }
    let registry = context.registry_for(Read, &subject).await?;
    let found = rules::version(&registry, &subject, given(version), false)?;
    Ok(describe(&registry, found.id, found.number)?)
}

fn offer(context: &RequestContext, request: &NewSchemaRequest) -> Result<Offer> {
    let references = request.references.iter().map(|it| (it.name.clone(), it.subject.clone(), given(it.version)));
    let offer = Offer { references: references.collect(), ..Offer::new(request.kind.parse()?, &request.text) };
    context.require_references(&offer).map(|()| offer)
}

pub(crate) async fn register(context: &RequestContext, request: NewSchemaRequest) -> Result<SchemaInfo> {
    let (offer, subject) = (offer(context, &request)?, &request.subject);
    let decide = |registry: &Registry| rules::register(registry, subject, &offer);
    let added = context.edit_registry(RequestId::default(), (Write, Some(subject)), decide).await??;
    let schemas = &context.service.topics.registry;
    Ok(schemas.find_in_registry(|registry| describe(registry, added.id, added.number)).await??)
}

pub(crate) async fn check(context: &RequestContext, request: NewSchemaRequest) -> Result<SchemaProblems> {
    let registry = context.registry_for(Read, &request.subject).await?;
    let candidate = Candidate::new(&registry, &offer(context, &request)?)?;
    let is_known = candidate.find(&registry, &request.subject, false).is_ok();
    Ok(SchemaProblems {
        problems: if is_known { Vec::new() } else { candidate.problems(&registry, &request.subject, None)? },
    })
}

pub(crate) async fn delete(context: &RequestContext, request: DeleteSchemaRequest) -> Result<Empty> {
    let (DeleteSchemaRequest { subject, version, permanent, .. }, id) = (&request, RequestId(request.request_id));
    let decide = |registry: &Registry| match given(*version) {
        _ if context.was_done(id) => Ok((Vec::new(), None)),
        None => rules::delete_subject(registry, subject, *permanent),
        number => rules::delete_version(registry, subject, number, *permanent),
    };
    Ok(context.edit_registry(id, (Delete, Some(subject)), decide).await?.map(|_| Empty {})?)
}

pub(crate) async fn set_compatibility(context: &RequestContext, request: CompatibilityRequest) -> Result<Empty> {
    let (level, subject) = (request.level.parse()?, Some(request.subject.as_str()).filter(|name| !name.is_empty()));
    let decide = |registry: &Registry| rules::configure(registry, subject, |it| it.compatibility = Some(level));
    Ok(context.edit_registry(RequestId::default(), (Alter, subject), decide).await?.map(|()| Empty {})?)
}

//! The routes of Confluent's Schema Registry.

use std::str::FromStr;

use logmill_schemas::Schema;
use logmill_schemas::registry::{self as rules, Candidate, Code, Decision, Offer, Refusal};
use logmill_service::RequestContext;
use logmill_types::access::Action::{self, Alter, Delete, Describe, Read, Write};
use logmill_types::registry::{Mode, Registry, SchemaId, SchemaKind, Settings, Version};
use logmill_types::units::excerpt;
use logmill_types::{Error, RequestId};
use serde::Deserialize;
use serde_json::{Value, json};

use super::messages::{Failure, Reply, Request};

type Answer<T = Value> = Result<T, Failure>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaBody {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<ReferenceBody>>,
    id: Option<i32>,
    version: Option<i32>,
    rule_set: Option<Value>,
}

#[derive(Deserialize)]
struct ReferenceBody {
    name: String,
    subject: String,
    version: i32,
}

fn word<T: FromStr<Err = Error>>(text: Option<&str>, code: Code) -> Result<T, Refusal> {
    let explain = |error: Error| format!("{}: {}", error.message(), error.help().unwrap_or_default());
    text.unwrap_or_default().parse().map_err(|error| Refusal::new(code, explain(error)))
}

fn offer(context: &RequestContext, request: &Request) -> Answer<Offer> {
    let invalid = |problem: String| Refusal::new(Code::BadSchema, problem);
    let body = SchemaBody::deserialize(&request.body).map_err(|cause| invalid(excerpt(&cause.to_string())))?;
    // Ignoring the rules would leave fields unencrypted that their owner believes are protected.
    if body.rule_set.as_ref().and_then(Value::as_object).is_some_and(|rules| !rules.is_empty()) {
        return Err(invalid("this registry keeps no rules of data contracts: leave out `ruleSet`".to_owned()).into());
    }
    let positive = |number: i32| u32::try_from(number).ok().filter(|number| *number > 0);
    let references = body.references.into_iter().flatten().map(|it| (it.name, it.subject, positive(it.version)));
    let kind = word(body.schema_type.as_deref().or(Some("AVRO")), Code::BadSchema)?;
    let (id, version) = (body.id.and_then(positive), body.version.and_then(positive));
    let offer = Offer { kind, text: body.schema, references: references.collect(), id, version };
    Ok(context.require_references(&offer).map(|()| offer)?)
}

/// Parses a version number. `None` means the latest version.
fn number(text: &str) -> Result<Option<u32>, Refusal> {
    match (text, text.parse::<i32>()) {
        ("latest", _) | (_, Ok(-1)) => Ok(None),
        (_, Ok(number @ 1..)) => Ok(Some(number as u32)),
        _ => Err(Refusal::new(Code::BadVersion, format!("`{}` is not `latest`, or a number from 1", excerpt(text)))),
    }
}

/// Parses a schema id, and fails unless some version uses it. Deleted versions count.
fn id_in_use(registry: &Registry, text: &str) -> Result<SchemaId, Refusal> {
    let id = text.parse().ok().filter(|id| rules::all_versions(registry, true).any(|(_, version)| version.id == *id));
    id.ok_or_else(|| Refusal::new(Code::NoSchema, format!("schema {} does not exist", excerpt(text))))
}

fn describe_schema(registry: &Registry, id: SchemaId, request: &Request) -> Result<Value, Refusal> {
    let stored = rules::schema(registry, id)?;
    let is_serialized =
        stored.kind == SchemaKind::Protobuf && request.parameters.get("format").is_some_and(|it| it == "serialized");
    let compiled = is_serialized.then(|| Schema::of(stored, registry)).transpose();
    let serialized = compiled.map_err(|cause| Refusal::new(Code::BadSchema, cause))?.and_then(|it| it.serialized());
    let mut described = json!({ "schema": serialized.as_ref().unwrap_or(&stored.text) });
    if stored.kind != SchemaKind::Avro {
        described["schemaType"] = stored.kind.to_string().into();
    }
    if !stored.references.is_empty() {
        let each =
            stored.references.iter().map(|it| json!({ "name": it.name, "subject": it.subject, "version": it.version }));
        described["references"] = each.collect();
    }
    Ok(described)
}

fn describe_version(registry: &Registry, subject: &str, version: Version, request: &Request) -> Result<Value, Refusal> {
    let mut described = describe_schema(registry, version.id, request)?;
    (described["subject"], described["version"], described["id"]) =
        (subject.into(), version.number.into(), version.id.into());
    Ok(described)
}

/// Returns the part of a list that the `offset` and `limit` parameters select.
fn page<T>(request: &Request, all: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    let number = |name| request.parameters.get(name).and_then(|text| text.parse().ok());
    all.into_iter().skip(number("offset").unwrap_or(0)).take(number("limit").unwrap_or(usize::MAX))
}

fn text_of(described: &Value) -> Reply {
    Reply::Text(described["schema"].as_str().unwrap_or_default().to_owned())
}

pub(super) async fn answer(context: &RequestContext, request: &Request) -> Answer<Reply> {
    let path: Vec<_> = request.path.iter().map(String::as_str).collect();
    let is_known = matches!(path[..], ["schemas" | "subjects" | "compatibility" | "config" | "mode" | "contexts", ..]);
    let found = match (request.method.as_str(), &path[..]) {
        _ if !is_known => None,
        ("GET", ["schemas", "ids", id, rest @ ..]) if let [] | ["schema"] = rest => {
            let describe = |registry: &Registry| describe_schema(registry, id_in_use(registry, id)?, request);
            let described = context.find_schema(id.parse().unwrap_or_default(), describe).await??;
            return Ok(if rest.is_empty() { Reply::Json(described) } else { text_of(&described) });
        }
        ("GET", ["subjects", subject, "versions", version, "schema"]) => {
            let path = ["subjects", subject, "versions", version];
            return Ok(text_of(
                &look_up(&*context.registry_for(Read, subject).await?, &path, request)?.unwrap_or_default(),
            ));
        }
        ("GET", _) => {
            let registry = match path[..] {
                ["subjects", subject, "versions"] | ["config" | "mode", subject] => {
                    context.registry_for(Describe, subject).await
                }
                ["subjects", subject, ..] => context.registry_for(Read, subject).await,
                ["schemas"] => context.registry_within(Read).await,
                ["schemas", "ids", id, ..] => {
                    let is_known = |registry: &Registry| id_in_use(registry, id);
                    context.find_schema(id.parse().unwrap_or_default(), is_known).await??;
                    context.registry_within(Describe).await
                }
                _ => context.registry_within(Describe).await,
            };
            look_up(&*registry?, &path, request)?
        }
        ("POST", ["subjects", subject]) => {
            // `Describe` is enough, since the response reveals only the caller's own schema and its id.
            let registry = context.registry_for(Describe, subject).await?;
            let candidate = Candidate::new(&registry, &offer(context, request)?)?;
            let found = candidate.find(&registry, subject, request.flag("deleted"))?;
            Some(describe_version(&registry, subject, found, request)?)
        }
        ("POST", ["compatibility", "subjects", subject, "versions", version @ ..]) if version.len() < 2 => {
            Some(check(context, subject, version.first().copied(), request).await?)
        }
        _ => change(context, &path, request).await?,
    };
    let unknown =
        || Failure(404, format!("the schema registry has no {} /{}", request.method, excerpt(&path.join("/"))));
    found.map(Reply::Json).ok_or_else(unknown)
}

fn look_up(registry: &Registry, path: &[&str], request: &Request) -> Answer<Option<Value>> {
    let with_deleted = request.flag("deleted") || request.flag("deletedOnly");
    let prefix = request.parameters.get("subjectPrefix").map_or("", |prefix| prefix.trim_start_matches(":*:"));
    let is_wanted = |version: &Version| version.is_deleted || !request.flag("deletedOnly");
    let listed =
        || rules::all_versions(registry, with_deleted).filter(|(name, it)| name.starts_with(prefix) && is_wanted(it));
    let subjects = |versions: &mut dyn Iterator<Item = (&str, Version)>| {
        let mut names: Vec<_> = versions.map(|(name, _)| name.to_owned()).collect();
        names.dedup();
        page(request, names).collect()
    };
    Ok(Some(match path {
        ["contexts"] => json!(["."]),
        ["schemas", "types"] => json!(["JSON", "PROTOBUF", "AVRO"]),
        ["schemas"] => {
            let wanted =
                listed().filter(|(name, it)| !request.flag("latestOnly") || registry.latest(name) == Some(*it));
            page(request, wanted)
                .map(|(name, it)| describe_version(registry, name, it, request))
                .collect::<Result<_, _>>()?
        }
        ["schemas", "ids", id, part @ ("subjects" | "versions")] => {
            let id = id_in_use(registry, id)?;
            let mut users = listed().filter(|(_, version)| version.id == id);
            match *part {
                "subjects" => subjects(&mut users),
                _ => page(request, users).map(|(name, it)| json!({ "subject": name, "version": it.number })).collect(),
            }
        }
        ["subjects"] => subjects(&mut listed()),
        ["subjects", subject, "versions"] => {
            let versions = rules::versions(registry, subject, with_deleted)?.into_iter().filter(is_wanted);
            page(request, versions).map(|version| version.number).collect()
        }
        ["subjects", subject, "versions", version, rest @ ..] if let [] | ["referencedby"] = rest => {
            let found = rules::version(registry, subject, number(version)?, with_deleted)?;
            match rest {
                [] => describe_version(registry, subject, found, request)?,
                _ => page(request, rules::referrers(registry, subject, found.number)).collect(),
            }
        }
        [what @ ("config" | "mode"), subject @ ..] if subject.len() < 2 => {
            setting(registry, *what == "mode", subject.first().copied(), request.flag("defaultToGlobal"))?
        }
        _ => return Ok(None),
    }))
}

fn setting(registry: &Registry, is_mode: bool, subject: Option<&str>, may_inherit: bool) -> Result<Value, Refusal> {
    let own = subject.and_then(|subject| registry.subjects.get(subject)).map(|it| it.settings).unwrap_or_default();
    let (is_set, code) =
        if is_mode { (own.mode.is_some(), Code::NoMode) } else { (own.compatibility.is_some(), Code::NoCompatibility) };
    match subject.filter(|_| !is_set && !may_inherit) {
        Some(subject) => Err(Refusal::new(code, format!("subject `{}` has no setting of its own", excerpt(subject)))),
        None if is_mode => Ok(json!({ "mode": registry.mode(subject).to_string() })),
        None => Ok(json!({ "compatibilityLevel": registry.compatibility(subject).to_string() })),
    }
}

async fn check(context: &RequestContext, subject: &str, version: Option<&str>, request: &Request) -> Answer {
    let registry = context.registry_for(Read, subject).await?;
    let beside = match version.map(number).transpose()? {
        Some(None) => registry.latest(subject),
        Some(given) => Some(rules::version(&registry, subject, given, false)?),
        None => None,
    };
    let problems = Candidate::new(&registry, &offer(context, request)?)?.problems(&registry, subject, beside)?;
    Ok(match request.flag("verbose") {
        true => json!({ "is_compatible": problems.is_empty(), "messages": problems }),
        false => json!({ "is_compatible": problems.is_empty() }),
    })
}

async fn edit<T>(
    context: &RequestContext,
    right: (Action, Option<&str>),
    decide: impl Fn(&Registry) -> Decision<T>,
) -> Answer<T> {
    Ok(context.edit_registry(RequestId::default(), right, decide).await??)
}

async fn change(context: &RequestContext, path: &[&str], request: &Request) -> Answer<Option<Value>> {
    let for_good = request.flag("permanent");
    Ok(Some(match (request.method.as_str(), path) {
        ("POST", ["subjects", subject, "versions"]) => {
            let offer = offer(context, request)?;
            let version =
                edit(context, (Write, Some(subject)), |registry| rules::register(registry, subject, &offer)).await?;
            json!({ "id": version.id, "version": version.number })
        }
        ("DELETE", ["subjects", subject]) => {
            edit(context, (Delete, Some(subject)), |it| rules::delete_subject(it, subject, for_good)).await?.into()
        }
        ("DELETE", ["subjects", subject, "versions", version]) => {
            let number = number(version)?;
            let decide = |registry: &Registry| rules::delete_version(registry, subject, number, for_good);
            edit(context, (Delete, Some(subject)), decide).await?.pop().into()
        }
        (method @ ("PUT" | "DELETE"), [what @ ("config" | "mode"), subject @ ..]) if subject.len() < 2 => {
            configure(context, *what == "mode", subject.first().copied(), method == "PUT", request).await?
        }
        _ => return Ok(None),
    }))
}

async fn configure(
    context: &RequestContext,
    is_mode: bool,
    subject: Option<&str>,
    sets: bool,
    request: &Request,
) -> Answer {
    let name = if is_mode { "mode" } else { "compatibility" };
    let given = request.body[name].as_str();
    let mode = (sets && is_mode).then(|| word(given, Code::BadMode)).transpose()?;
    let compatibility = (sets && !is_mode).then(|| word(given, Code::BadCompatibility)).transpose()?;
    let decide = |registry: &Registry| {
        let has_schemas = rules::all_versions(registry, false).any(|(own, _)| subject.is_none_or(|it| it == own));
        if mode == Some(Mode::Import) && has_schemas && registry.mode(subject) != Mode::Import && !request.flag("force")
        {
            return Err(Refusal::new(Code::NotPermitted, "there are schemas already, so mode IMPORT needs force=true"));
        }
        let before = setting(registry, is_mode, subject, sets)?;
        let change = |it: &mut Settings| {
            *it = if is_mode { Settings { mode, ..*it } } else { Settings { compatibility, ..*it } }
        };
        Ok((before, rules::configure(registry, subject, change)?.1))
    };
    let before = edit(context, (Alter, subject), decide).await?;
    Ok(if sets { json!({ name: given.map(str::to_ascii_uppercase) }) } else { before })
}

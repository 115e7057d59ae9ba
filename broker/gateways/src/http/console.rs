//! Serves the web console's files, and JSON versions of the `admin.proto` calls that it makes.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::{Method, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use logmill_service::RequestContext;
use logmill_types::limits::MAX_STATEMENT_BYTES;
use logmill_types::units::excerpt;
use logmill_types::{Error, ErrorKind, Result};
use logmill_wire::grpc::admin_server::Admin;
use logmill_wire::grpc::from_status;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{records, status};
use crate::grpc::Gateway;

/// The limit allows for a statement of the maximum size plus its JSON escapes.
const MAX_BODY_BYTES: usize = 2 * MAX_STATEMENT_BYTES;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// The content security policy. Even if a record's text were rendered as markup, it could not run scripts or leak data.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files!(
    "api.js" "chart.js" "cluster.js" "console.css" "dom.js" "editor.js" "format.js" "graph.js" "groups.js"
    "icon.svg" "index.html" "job-charts.js" "job.js" "jobs.js" "json-text.js" "layout.js" "lineage.js"
    "live-query.js" "live.js" "login.js" "main.js" "record-table.js" "records.js" "result-chart.js" "result.js"
    "schemas.js" "sql.js" "statements.js" "subscription.js" "tail.js" "topics.js" "widgets.js"
);

fn absent(what: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("the console has no `{}`", excerpt(what)))
}

pub(super) fn file(path: &str) -> Result<Response> {
    let wanted = path.strip_prefix("console/").filter(|name| !name.is_empty()).unwrap_or("index.html");
    let (name, content) = FILES.iter().find(|(name, _)| *name == wanted).ok_or_else(|| absent(path))?;
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers =
        [(header::CONTENT_TYPE, kind), (header::CONTENT_SECURITY_POLICY, POLICY), (header::CACHE_CONTROL, "no-cache")];
    Ok((headers, *content).into_response())
}

fn explain(error: &Error) -> Value {
    json!({ "error": { "message": error.message(), "help": error.help(), "status": status(error).as_u16() } })
}

fn respond(value: Value) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body)
        .map_err(|cause| Error::invalid(format!("the request cannot be read: {}", excerpt(&cause.to_string()))))
}

fn as_call<T: DeserializeOwned>(context: &RequestContext, body: &[u8]) -> Result<tonic::Request<T>> {
    let mut request = tonic::Request::new(parse(body)?);
    request.extensions_mut().insert(context.clone());
    Ok(request)
}

async fn dispatch(gateway: &Gateway, context: RequestContext, method: &str, request: Request) -> Result<Response> {
    if request.method() != Method::POST {
        return Err(Error::invalid("the console's calls are sent with POST"));
    }
    let body = tokio::time::timeout(BODY_TIMEOUT, to_bytes(request.into_body(), MAX_BODY_BYTES)).await;
    let too_large = || Error::new(ErrorKind::TooLarge, "the request is over 2 MiB, or did not arrive whole");
    let body = body.ok().and_then(Result::ok).ok_or_else(too_large)?;
    macro_rules! call {
        ($name:ident) => {
            gateway.$name(as_call(&context, &body)?).await.map_err(from_status)?.into_inner()
        };
    }
    Ok(respond(match method {
        "WhoAmI" => json!({ "secure": context.service.authorizer.is_secure(), "user": context.user() }),
        "ReadRecords" => records::read(&context, parse(&body)?).await?,
        "GetCluster" => json!(call!(get_cluster)),
        "ListTopics" => json!(call!(list_topics)),
        "GetTopic" => json!(call!(get_topic)),
        "ListGroups" => json!(call!(list_groups)),
        "GetGroup" => json!(call!(get_group)),
        "ListJobs" => json!(call!(list_jobs)),
        "GetJob" => json!(call!(get_job)),
        "GetJobHistory" => json!(call!(get_job_history)),
        "PauseJob" => json!(call!(pause_job)),
        "ResumeJob" => json!(call!(resume_job)),
        "ListSubjects" => json!(call!(list_subjects)),
        "GetSchema" => json!(call!(get_schema)),
        "Sql" => {
            let replies = call!(sql).map(|reply| reply.map_or_else(|it| explain(&from_status(it)), |it| json!(it)));
            let lines = Body::from_stream(replies.map(|reply| Ok::<_, Infallible>(format!("{reply}\n"))));
            return Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], lines).into_response());
        }
        _ => return Err(absent(method)),
    }))
}

pub(super) async fn call(
    gateway: &Gateway,
    context: Result<RequestContext>,
    method: &str,
    request: Request,
) -> Response {
    let outcome = async { dispatch(gateway, context?, method, request).await }.await;
    outcome.unwrap_or_else(|error| (status(&error), respond(explain(&error))).into_response())
}

//! Parses HTTP requests for the schema registry, and turns the results into HTTP responses.

use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::Query;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use logmill_cluster::SlowWork;
use logmill_schemas::limits::MAX_SCHEMA_BYTES;
use logmill_service::{RequestContext, Service};
use logmill_types::Error;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::messages::{Failure, Reply, Request};
use super::routes;

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";

/// The limit allows for a schema of the maximum size plus its JSON escapes.
const MAX_BODY_BYTES: usize = 4 * MAX_SCHEMA_BYTES;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

async fn read(request: axum::extract::Request) -> Result<Request, Failure> {
    let (head, body) = request.into_parts();
    let malformed = |what: &str| Failure(400, format!("the request's {what}"));
    let segments = head.uri.path().split('/').filter(|segment| !segment.is_empty());
    let path = segments.map(|segment| percent_decode_str(segment).decode_utf8().map(String::from));
    let path = path.collect::<Result<_, _>>().map_err(|_| malformed("path is not UTF-8"))?;
    let Query(parameters) = Query::try_from_uri(&head.uri).map_err(|_| malformed("parameters cannot be read"))?;
    let body = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await;
    let body = body.map_err(|_| Failure(408, "the request's body did not come".to_owned()))?;
    let body = body.map_err(|_| Failure(413, "the request's body is over 4 MiB, or was cut short".to_owned()))?;
    let body = if body.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&body) };
    let body = body.map_err(|cause| malformed(&format!("body is not JSON: {cause}")))?;
    Ok(Request { method: head.method, path, parameters, body })
}

pub(crate) async fn answer(
    service: &Service,
    context: Result<RequestContext, Error>,
    request: axum::extract::Request,
) -> Response {
    let outcome = tokio::select! {
        outcome = SlowWork::watch(async { routes::answer(&context?, &read(request).await?).await }) => outcome,
        () = service.cluster.lifecycle().stopping() => Err(Failure(503, "the node is stopping".to_owned())),
    };
    let (status, body) = match outcome {
        Ok(Reply::Json(value)) => (200, value.to_string()),
        Ok(Reply::Text(text)) => (200, text),
        Err(Failure(code, message)) => {
            (if code < 1000 { code } else { code / 100 }, json!({ "error_code": code, "message": message }).to_string())
        }
    };
    let status = StatusCode::from_u16(status as u16).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, [(header::CONTENT_TYPE, CONTENT_TYPE)], body).into_response()
}

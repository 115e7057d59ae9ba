//! What the routes under `/v1` share: how they read a body and start a statement, and how they refuse a request.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use logmill_engine::SqlReplies;
use logmill_engine::connection::TextValue;
use logmill_engine::tables::TableAccess;
use logmill_service::RequestContext;
use logmill_types::limits::MAX_STATEMENT_BYTES;
use logmill_types::units::format_size;
use logmill_types::{Error, ErrorCode, ErrorKind};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::with_challenge;
use crate::grpc::{Gateway, Statement};

/// The limit allows for a statement of the maximum size plus its JSON escapes.
const MAX_BODY_BYTES: usize = 2 * MAX_STATEMENT_BYTES;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// An error, with the status that it is answered with.
pub(super) struct Failure {
    pub status: StatusCode,
    pub error: Error,
    /// The route's method, if the request had another.
    allow: Option<&'static str>,
}

impl Failure {
    pub fn new(status: StatusCode, error: Error) -> Self {
        Self { status, error, allow: None }
    }
}

impl From<Error> for Failure {
    /// The status is 503 only if nothing was done, so that a client can send even a write again.
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            _ if error.code() == Some(ErrorCode::QueryStopped) => StatusCode::GATEWAY_TIMEOUT,
            ErrorKind::UnknownOutcome => StatusCode::GATEWAY_TIMEOUT,
            ErrorKind::AlreadyExists | ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            _ => super::status(&error),
        };
        Self::new(status, error)
    }
}

pub(super) fn require_method(given: &Method, wanted: &'static str) -> Result<(), Failure> {
    if given.as_str() == wanted {
        return Ok(());
    }
    let error = Error::invalid(format!("this route takes only {wanted}")).with_help(format!("send it with {wanted}"));
    Err(Failure { status: StatusCode::METHOD_NOT_ALLOWED, error, allow: Some(wanted) })
}

pub(super) async fn read_body(body: Body) -> Result<String, Failure> {
    let Ok(read) = timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await else {
        let problem = format!("the request's body did not arrive in {} seconds", BODY_TIMEOUT.as_secs());
        return Err(Failure::new(StatusCode::REQUEST_TIMEOUT, Error::invalid(problem).with_help("send it again")));
    };
    let bytes = read.map_err(|_| {
        let problem = format!("the request is over {}, or did not arrive whole", format_size(MAX_BODY_BYTES as u64));
        Error::new(ErrorKind::TooLarge, problem).with_help("send fewer rows at once")
    })?;
    let text = std::str::from_utf8(&bytes)
        .map_err(|_| Error::invalid("the request's body is not UTF-8").with_help("convert it to UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Returns a string without its quotes and escapes, any other value as it was written, and `None` for `null`.
pub(super) fn text_of(value: &RawValue) -> serde_json::Result<Option<String>> {
    match value.get() {
        quoted if quoted.starts_with('"') => serde_json::from_str(quoted),
        other => Ok((other != "null").then(|| other.to_owned())),
    }
}

/// Starts a statement as the gRPC call does.
pub(super) fn start(
    gateway: &Gateway,
    context: RequestContext,
    text: String,
    parameters: Vec<TextValue>,
) -> Result<SqlReplies, Failure> {
    let permit = context.begin_statement().map_err(|error| Failure::new(StatusCode::TOO_MANY_REQUESTS, error))?;
    let caller = context.new_caller();
    Ok(gateway.run_statement(context, Statement { text, parameters, caller, permit })?)
}

/// Returns the error as one line of JSON.
pub(super) fn explain(error: &Error) -> String {
    json!({ "error": { "message": error.message(), "help": error.help() } }).to_string()
}

pub(super) fn respond(outcome: Result<Response, Failure>) -> Response {
    let mut response = outcome.unwrap_or_else(|Failure { status, error, allow }| {
        let mut response =
            (status, [(header::CONTENT_TYPE, "application/json")], explain(&error) + "\n").into_response();
        if let Some(method) = allow {
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static(method));
        }
        with_challenge(response)
    });
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

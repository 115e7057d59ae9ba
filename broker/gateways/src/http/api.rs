//! What the routes under `/v1` share: how they start a statement, and how they refuse a request.

use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use logmill_engine::SqlReplies;
use logmill_engine::connection::TextValue;
use logmill_engine::tables::TableAccess;
use logmill_service::RequestContext;
use logmill_types::{Error, ErrorCode, ErrorKind};
use serde_json::json;

use super::with_challenge;
use crate::grpc::{Gateway, Statement};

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

//! The requests, replies and failures of the schema registry's REST API.

use std::collections::HashMap;

use axum::http::Method;
use logmill_schemas::registry::Refusal;
use logmill_types::{Error, ErrorKind};
use serde_json::Value;

pub(super) struct Request {
    pub method: Method,
    pub path: Vec<String>,
    pub parameters: HashMap<String, String>,
    /// The JSON body, or null if the request has none.
    pub body: Value,
}

impl Request {
    pub fn flag(&self, name: &str) -> bool {
        self.parameters.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

pub(super) enum Reply {
    Json(Value),
    /// The raw text of a schema.
    Text(String),
}

/// A Confluent error code and its message. The code's first three digits are the HTTP status.
pub(super) struct Failure(pub u32, pub String);

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self(refusal.code as u32, refusal.message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Unauthenticated => Self(401, error.message().to_owned()),
            ErrorKind::Forbidden => Self(40301, error.to_string().replace("\nhelp:", ";")),
            _ => Self(if error.is_retriable() { 50002 } else { 50001 }, error.message().to_owned()),
        }
    }
}

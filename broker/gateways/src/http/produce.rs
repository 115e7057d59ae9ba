//! Serves `POST /v1/topics/TOPIC`, which stores each JSON object of the body as a record.

use std::collections::HashMap;

use axum::extract::{Query, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use logmill_engine::Broker;
use logmill_service::{PostedRecords, RequestContext};
use logmill_types::access::{Action, Resource};
use logmill_types::units::{excerpt, shorten_reason};
use logmill_types::{Error, Result};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::api::{self, Failure};
use crate::grpc::Gateway;

const MAX_KEY_BYTES: usize = 1000;
const BODY_HELP: &str = "send a JSON object, an array of objects, or one object on each line";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    /// The field that is each record's key.
    key: Option<String>,
}

fn unreadable(cause: serde_json::Error) -> Error {
    Error::invalid(format!("the body's JSON cannot be read: {}", shorten_reason(&cause.to_string())))
        .with_help(BODY_HELP)
}

/// Returns each object as it was written, so that no number loses a digit.
fn objects(body: &str) -> Result<Vec<&RawValue>> {
    let mut all = Vec::new();
    for value in serde_json::Deserializer::from_str(body).into_iter::<&RawValue>() {
        match value.map_err(unreadable)? {
            array if array.get().starts_with('[') => {
                all.extend(serde_json::from_str::<Vec<&RawValue>>(array.get()).map_err(unreadable)?)
            }
            other => all.push(other),
        }
    }
    match all.iter().position(|value| !value.get().starts_with('{')) {
        Some(at) => Err(Error::invalid(format!("record {} is not a JSON object", at + 1)).with_help(BODY_HELP)),
        None if body.trim().is_empty() => Err(Error::invalid("the request has no body").with_help(BODY_HELP)),
        None => Ok(all),
    }
}

fn key_of(object: &RawValue, field: &str, number: usize) -> Result<Option<Vec<u8>>> {
    let fields: HashMap<String, &RawValue> = serde_json::from_str(object.get()).map_err(unreadable)?;
    let value = fields.get(field).ok_or_else(|| {
        Error::invalid(format!("record {number} has no field `{}` to take its key from", excerpt(field)))
            .with_help("give every record that field, or null for no key")
    })?;
    Ok(api::text_of(value).map_err(unreadable)?.map(String::into_bytes))
}

pub(super) async fn answer(
    gateway: &Gateway,
    context: Result<RequestContext>,
    topic: &str,
    request: Request,
) -> Result<Response, Failure> {
    let (context, (head, body)) = (context?, request.into_parts());
    api::require_method(&head.method, "POST")?;
    gateway.require_staying()?;
    context.require(Action::Write, Resource::Topic, topic)?;
    let Query(Parameters { key }) = Query::<Parameters>::try_from_uri(&head.uri).map_err(|_| {
        Error::invalid("the URL's parameters cannot be read").with_help("write /v1/topics/TOPIC, or add ?key=FIELD")
    })?;
    if head.headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        let error = Error::invalid("a compressed body cannot be read").with_help("send it without Content-Encoding");
        return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, error));
    }
    let idempotency_key = head.headers.get("idempotency-key").map(|key| key.as_bytes().to_vec());
    if idempotency_key.as_ref().is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
        let problem = format!("an Idempotency-Key must have from 1 to {MAX_KEY_BYTES} bytes");
        return Err(Error::invalid(problem).with_help("use a new UUID for each request").into());
    }
    let body = api::read_body(body).await?;
    let objects = objects(&body)?;
    let keys = key.map(|field| {
        objects.iter().zip(1..).map(|(object, number)| key_of(object, &field, number)).collect::<Result<_>>()
    });
    // In JSON, a line break can only be white space.
    let values = objects.iter().map(|object| object.get().replace(['\r', '\n'], "").into_bytes()).collect();
    context
        .post_records(PostedRecords { topic: topic.to_owned(), values, keys: keys.transpose()?, idempotency_key })
        .await?;
    let answer = json!({ "topic": topic, "records": objects.len() });
    Ok(([(header::CONTENT_TYPE, "application/json")], format!("{answer}\n")).into_response())
}

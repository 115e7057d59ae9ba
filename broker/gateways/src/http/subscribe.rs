//! Serves `GET /v1/subscribe/VIEW`, which sends the rows of SUBSCRIBE as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Query;
use axum::http::request::Parts;
use axum::http::{HeaderName, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use logmill_engine::SqlReplies;
use logmill_service::RequestContext;
use logmill_types::admin::SqlReply;
use logmill_types::{Error, ErrorKind, Result};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::api::{self, Failure};
use crate::grpc::Gateway;

const EVENT_STREAM: &str = "text/event-stream";

/// A comment is sent at the start and after this much silence, so that proxies keep the connection open.
const HEARTBEAT: Duration = Duration::from_secs(5);
const COMMENT: &str = ":\n\n";

/// The id that asks for a new snapshot. It is sent where an empty id would bring the URL's `after` back into force.
const NO_POSITION: &str = "none";

#[derive(Deserialize)]
struct Parameters {
    after: Option<String>,
}

pub(super) async fn answer(
    gateway: &Gateway,
    context: Result<RequestContext>,
    name: &str,
    head: &Parts,
) -> Result<Response, Failure> {
    let accepts_events = head
        .headers
        .get(header::ACCEPT)
        .is_some_and(|it| String::from_utf8_lossy(it.as_bytes()).contains(EVENT_STREAM));
    let body = match subscribe(gateway, context, name, head).await {
        Ok(body) => body,
        // A browser's EventSource gives up for good at any status but 200, and reconnects when a stream ends.
        Err(failure) if accepts_events && failure.error.is_retriable() => {
            Body::from(event("error", None, &api::explain(&failure.error)))
        }
        Err(failure) => return Err(failure),
    };
    // The second header stops nginx from holding events back.
    let headers = [(header::CONTENT_TYPE, EVENT_STREAM), (HeaderName::from_static("x-accel-buffering"), "no")];
    Ok((headers, body).into_response())
}

async fn subscribe(
    gateway: &Gateway,
    context: Result<RequestContext>,
    name: &str,
    head: &Parts,
) -> Result<Body, Failure> {
    let context = context?;
    api::require_method(&head.method, "GET")?;
    let usage = |problem: &str| Error::invalid(problem).with_help("write /v1/subscribe/VIEW, or add ?after=POSITION");
    let name = percent_decode_str(name).decode_utf8().map_err(|_| usage("the name in the path is not UTF-8"))?;
    let Query(Parameters { after }) =
        Query::<Parameters>::try_from_uri(&head.uri).map_err(|_| usage("the URL's parameters cannot be read"))?;
    let after = after.filter(|position| !position.is_empty());
    let cleared_id = if after.is_some() { NO_POSITION } else { "" };
    // A browser reconnects with the URL that it began with, so the header is the later of the two.
    let last_id = head.headers.get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
    let position = match last_id.filter(|id| !id.is_empty()) {
        Some(id) if id == NO_POSITION => None,
        last_id => last_id.or(after),
    };
    let mut replies = api::start(gateway, context, statement(&name, position.as_deref()), Vec::new())?;
    // The first reply has only the columns. A wrong name, position or right gives an error in its place.
    while replies.try_next().await?.ok_or_else(ended)?.columns.is_empty() {}
    let writer = EventWriter { replies: Some(replies), cleared_id, sent_at: Instant::now() };
    let events = stream::unfold(writer, |mut writer| async move {
        let text = writer.next_events().await?;
        Some((text, writer))
    });
    Ok(Body::from_stream(stream::iter([COMMENT.to_owned()]).chain(events).map(Ok::<_, Infallible>)))
}

/// Quotes the name and the position, so that neither can become SQL.
fn statement(name: &str, position: Option<&str>) -> String {
    let after = position.map(|position| format!(" AFTER '{}'", position.replace('\'', "''"))).unwrap_or_default();
    format!("SUBSCRIBE \"{}\"{after}", name.replace('"', "\"\""))
}

fn ended() -> Error {
    Error::unavailable("the subscription has ended").with_help("subscribe again, after the last position")
}

/// Formats one event, whose `data` is JSON. A line break in JSON is only white space, and here it would end the field.
fn event(name: &str, id: Option<&str>, data: &str) -> String {
    let id = id.map(|id| format!("id: {id}\n")).unwrap_or_default();
    format!("event: {name}\n{id}data: {}\n\n", data.replace(['\r', '\n'], " "))
}

/// Splits a row into its `_op`, its `_position` and the rest of its text. The first two never have an escape.
fn split_row(row: &str) -> Option<(&str, Option<&str>, &str)> {
    let (op, rest) = row.strip_prefix(r#"{"_op":""#)?.split_once(r#"","_position":"#)?;
    let (position, rest) = match rest.strip_prefix("null") {
        Some(rest) => (None, rest),
        None => rest.strip_prefix('"')?.split_once('"').map(|(position, rest)| (Some(position), rest))?,
    };
    Some((op, position, rest.strip_prefix(',').unwrap_or(rest)))
}

struct EventWriter {
    /// It is `None` once the subscription has failed.
    replies: Option<SqlReplies>,
    /// The id that makes a client that reconnects start afresh.
    cleared_id: &'static str,
    sent_at: Instant,
}

impl EventWriter {
    /// Returns the text of the next events, or `None` after the `error` event.
    async fn next_events(&mut self) -> Option<String> {
        loop {
            let reply = self.replies.as_mut()?.next().await.unwrap_or_else(|| Err(ended()));
            let text = match reply.and_then(|reply| self.events_of(&reply)) {
                Ok(text) if !text.is_empty() => text,
                Ok(_) if self.sent_at.elapsed() >= HEARTBEAT => COMMENT.to_owned(),
                Ok(_) => continue,
                Err(error) => {
                    self.replies = None;
                    // A conflict means that the columns have changed, so the client's rows are of no more use.
                    let id = (error.kind() == ErrorKind::Conflict).then_some(self.cleared_id);
                    event("error", id, &api::explain(&error))
                }
            };
            self.sent_at = Instant::now();
            return Some(text);
        }
    }

    fn events_of(&self, reply: &SqlReply) -> Result<String> {
        let mut text = String::new();
        for row in &reply.rows {
            let (op, position, rest) =
                split_row(row).ok_or_else(|| Error::internal("a subscription's row lacks its `_op` or `_position`"))?;
            // A browser drops an event that has no data, so the two events that have no row get an empty object.
            text.push_str(&match op {
                "reset" => event(op, Some(self.cleared_id), "{}"),
                "ready" => event(op, position, "{}"),
                _ => event(op, position, &format!("{{{rest}")),
            });
        }
        for notice in &reply.notices {
            text.push_str(&event("notice", None, &json!({ "message": notice }).to_string()));
        }
        Ok(text)
    }
}

//! Serves `POST /v1/sql`, which runs one statement and streams its result as one JSON object.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{TryStreamExt, stream};
use logmill_engine::SqlReplies;
use logmill_engine::connection::TextValue;
use logmill_service::RequestContext;
use logmill_types::admin::SqlReply;
use logmill_types::units::{excerpt, shorten_reason};
use logmill_types::{Error, ErrorKind, Result, statements};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::api::{self, Failure};
use crate::grpc::Gateway;

const MAX_PARAMETERS: usize = u16::MAX as usize;

/// Breaking a response off drops whatever has not been sent yet, so the error's text gets this long to leave.
const ERROR_LINGER: Duration = Duration::from_secs(1);

/// The types of a body that is plain SQL. The last is what curl sends by default, and such a body is not decoded.
const PLAIN_TYPES: [&str; 3] = ["text/plain", "application/sql", "application/x-www-form-urlencoded"];

const BODY_HELP: &str = r#"send the statement as text/plain, or {"statement": "…", "parameters": […]} as JSON"#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonBody<'a> {
    statement: String,
    /// Each is kept as it was written, so that no number loses a digit.
    #[serde(borrow, default)]
    parameters: Vec<&'a RawValue>,
}

pub(super) async fn answer(
    gateway: &Gateway,
    context: Result<RequestContext>,
    request: Request,
) -> Result<Response, Failure> {
    let (context, (head, body)) = (context?, request.into_parts());
    api::require_method(&head.method, "POST")?;
    let is_json = is_declared_json(&head.headers)?;
    let (text, parameters) = parse(&api::read_body(body).await?, is_json)?;
    require_one_statement(&text)?;
    let mut writer = ResultWriter::new(api::start(gateway, context, text, parameters)?);
    // The status is sent with the first rows, so that it can tell of any error before them.
    writer.fill().await?;
    let pieces = stream::unfold(writer, |mut writer| async move {
        let piece = writer.next_piece().await?;
        Some((piece, writer))
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], Body::from_stream(pieces)).into_response())
}

fn is_declared_json(headers: &HeaderMap) -> Result<bool, Failure> {
    let Some(declared) = headers.get(header::CONTENT_TYPE) else { return Ok(false) };
    let declared = String::from_utf8_lossy(declared.as_bytes()).to_ascii_lowercase();
    match declared.split(';').next().unwrap_or_default().trim() {
        "application/json" => Ok(true),
        plain if PLAIN_TYPES.contains(&plain) => Ok(false),
        other => {
            let error = Error::invalid(format!("a body of type `{}` cannot be read", excerpt(other)));
            Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, error.with_help(BODY_HELP)))
        }
    }
}

/// Returns the statement and its parameters. No statement begins with `{`, so such a body is JSON whatever its type.
fn parse(body: &str, is_json: bool) -> Result<(String, Vec<TextValue>)> {
    if !is_json && !body.trim_start().starts_with('{') {
        return Ok((body.to_owned(), Vec::new()));
    }
    let unreadable = |cause: serde_json::Error| {
        let problem = format!("the request's JSON cannot be read: {}", shorten_reason(&cause.to_string()));
        Error::invalid(problem).with_help(BODY_HELP)
    };
    let JsonBody { statement, parameters } = serde_json::from_str(body).map_err(unreadable)?;
    if parameters.len() > MAX_PARAMETERS {
        let problem = format!("a statement has at most {MAX_PARAMETERS} parameters");
        return Err(Error::new(ErrorKind::TooLarge, problem).with_help("send fewer rows at once"));
    }
    Ok((statement, parameters.into_iter().map(api::text_of).collect::<Result<_, _>>().map_err(unreadable)?))
}

fn require_one_statement(text: &str) -> Result<()> {
    match statements::split(text).len() {
        1 => Ok(()),
        0 => Err(Error::invalid("the request has no statement").with_help(BODY_HELP)),
        count => Err(Error::invalid(format!("the request has {count} statements, so none of them was run"))
            .with_help("send one statement in each request")),
    }
}

enum Stage {
    Running,
    Ended,
    /// The statement failed after some of its rows were sent.
    Failed(Error),
}

/// Turns a statement's replies into pieces of one JSON object, which has each row on a line of its own.
struct ResultWriter {
    replies: SqlReplies,
    stage: Stage,
    /// The text that is yet to be sent.
    text: String,
    columns: Vec<Value>,
    has_rows: bool,
    notices: Vec<String>,
}

impl ResultWriter {
    fn new(replies: SqlReplies) -> Self {
        let (text, columns, notices) = (String::new(), Vec::new(), Vec::new());
        Self { replies, stage: Stage::Running, text, columns, has_rows: false, notices }
    }

    /// Waits until there is text to send, which is either rows or the object's end.
    async fn fill(&mut self) -> Result<()> {
        while self.text.is_empty() {
            match self.replies.try_next().await? {
                Some(reply) if reply.endless => {
                    return Err(Error::invalid("SUBSCRIBE never ends, so its rows cannot be one JSON object")
                        .with_help("use GET /v1/subscribe/VIEW, which sends them as server-sent events"));
                }
                Some(reply) => self.write_reply(reply),
                None => self.write_end(),
            }
        }
        Ok(())
    }

    fn write_start(&mut self) {
        let columns = Value::from(std::mem::take(&mut self.columns));
        self.text = format!(r#"{{"columns":{columns},"rows":["#);
    }

    fn write_reply(&mut self, SqlReply { columns, rows, notices, .. }: SqlReply) {
        self.columns.extend(columns.iter().map(|column| json!({ "name": column.name, "type": column.sql_type })));
        self.notices.extend(notices);
        for row in rows {
            if std::mem::replace(&mut self.has_rows, true) {
                self.text.push(',');
            } else {
                self.write_start();
            }
            self.text.push('\n');
            self.text.push_str(&row);
        }
    }

    fn write_end(&mut self) {
        if self.has_rows {
            self.text.push('\n');
        } else {
            self.write_start();
        }
        let notices = Value::from(std::mem::take(&mut self.notices));
        self.text.push_str(&format!("],\"notices\":{notices}}}\n"));
        self.stage = Stage::Ended;
    }

    /// Returns the next piece of the body. An error breaks the response off.
    ///
    /// A failure leaves both the JSON object and the HTTP body unfinished, so that no client takes the rows to be all.
    async fn next_piece(&mut self) -> Option<Result<String>> {
        if matches!(self.stage, Stage::Running)
            && let Err(error) = self.fill().await
        {
            self.text = format!("\n{}\n", api::explain(&error));
            self.stage = Stage::Failed(error);
        }
        if !self.text.is_empty() {
            return Some(Ok(std::mem::take(&mut self.text)));
        }
        let Stage::Failed(error) = std::mem::replace(&mut self.stage, Stage::Ended) else { return None };
        sleep(ERROR_LINGER).await;
        Some(Err(error))
    }
}

//! The HTTP sink: one POST per row, at least once. Rows of one key are sent in order, and different keys concurrently.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::join_all;
use logmill_engine::Stop;
use logmill_formats::json::{ColumnWriter, RowWriter};
use logmill_runtime::SinkTask;
use logmill_types::partitioner::key_hash;
use logmill_types::storage::Reach;
use logmill_types::time::{Clock, Millis, SystemClock};
use logmill_types::units::{excerpt, parse_duration};
use logmill_types::{Error, Result};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Response, Url, redirect};
use serde::{Deserialize, Serialize};

use crate::options::{Options, Secrets, Setting, exposed, with_causes};
use crate::rows::{RowBatch, RowDecoder, RowOutcome, RowSchema, unwritable};
use crate::{Plan, tls};

const READ_BYTES: usize = 256 << 10;

/// The position is committed after about this many requests per worker, which bounds what a restart sends again.
const ROWS_PER_WORKER: usize = 16;

const MAX_CONCURRENCY: usize = 256;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// The statuses that reject a row. Any other error status is the endpoint's problem, so the sink waits and retries.
const ROW_ERRORS: [u16; 4] = [400, 409, 413, 422];
/// An endpoint answers a retry with 409 while it still works on the first try. For this long, a 409 rejects no row.
const CONFLICT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    url: Setting,
    authorization: Option<Setting>,
    tls_ca: Option<Setting>,
    timeout: Millis,
    concurrency: usize,
}

pub(crate) struct Endpoint {
    client: Client,
    url: Url,
    concurrency: usize,
}

/// Whether the URL has a login, a parameter with a credential-like name, or a part that looks random.
fn holds_token(url: &Url) -> bool {
    const LEAST_TOKEN_CHARS: usize = 16;
    const NAMES: [&str; 8] = ["token", "key", "secret", "sig", "pass", "auth", "code", "credential"];
    let is_random = |text: &str| {
        let is_mixed = |part: &str| part.contains(|it: char| it.is_ascii_digit()) && part.contains(char::is_alphabetic);
        uuid::Uuid::try_parse(text).is_ok()
            || text.split(['-', '_', '.']).any(|part| part.len() >= LEAST_TOKEN_CHARS && is_mixed(part))
    };
    let is_credential = |name: &str| NAMES.iter().any(|word| name.to_lowercase().contains(word));
    !url.username().is_empty()
        || url.password().is_some()
        || url.path().split('/').any(is_random)
        || url.query_pairs().any(|(name, value)| is_credential(&name) || is_random(&name) || is_random(&value))
}

/// Returns `text`, or only its origin if it is a URL that holds a token. The first release stored such URLs.
pub(crate) fn without_token(text: &str) -> String {
    match Url::parse(text) {
        Ok(url) if url.scheme().starts_with("http") && holds_token(&url) => {
            format!("{}/[secret]", url.origin().ascii_serialization())
        }
        _ => text.to_owned(),
    }
}

impl Settings {
    pub fn new(options: &mut Options) -> Result<Self> {
        let (url, authorization) = (options.require("url")?, options.setting("authorization"));
        if matches!(authorization, Some(Setting::Text(_))) {
            return Err(exposed("authorization"));
        }
        if matches!(&url, Setting::Text(text) if Url::parse(text).is_ok_and(|url| holds_token(&url))) {
            return Err(exposed("url"));
        }
        let count = |text: &str| {
            let count = text.parse().ok().filter(|count| (1..=MAX_CONCURRENCY).contains(count));
            count.ok_or_else(|| Error::invalid(format!("it must be from 1 to {MAX_CONCURRENCY}")))
        };
        let (timeout, concurrency) =
            (options.parsed("timeout", "30s", parse_duration)?, options.parsed("concurrency", "8", count)?);
        Ok(Self { url, authorization, tls_ca: options.setting("tls_ca"), timeout: timeout.max(1), concurrency })
    }

    pub fn hop(&self) -> (String, &'static str) {
        let promise = "at least once, in order for each key, with an Idempotency-Key that is the same on every retry";
        (format!("POST {}", without_token(&self.url.to_string())), promise)
    }

    pub fn endpoint(&self, reach: &Reach, secrets: &mut Secrets) -> Result<Endpoint> {
        let url = Url::parse(&secrets.reveal(&self.url)?).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| Error::invalid("option `url` is no http:// or https:// address"))?;
        reach.check_host(url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0))?;
        if matches!(self.url, Setting::Secret(_)) || holds_token(&url) {
            let path = Some(url.path()).filter(|path| path.len() > 1);
            [url.password(), url.query(), path].into_iter().flatten().for_each(|part| secrets.also_hide(part));
        }
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        if let Some(text) = self.authorization.as_ref().map(|setting| secrets.reveal(setting)).transpose()? {
            secrets.also_hide(text.rsplit(' ').next().unwrap_or_default());
            let value =
                HeaderValue::from_str(&text).map_err(|_| Error::invalid("its `authorization` cannot be a header"))?;
            headers.insert(AUTHORIZATION, value);
        }
        let authority = self.tls_ca.as_ref().map(|setting| secrets.reveal(setting)).transpose()?;
        // A redirect or a proxy could lead to a host that is not allowed.
        let client = Client::builder().redirect(redirect::Policy::none()).no_proxy().default_headers(headers);
        let client = client.tls_backend_preconfigured(tls::config(authority.as_deref(), tls::Check::AuthorityAndName)?);
        let client = client.timeout(Duration::from_millis(self.timeout as u64)).build();
        let client = client.map_err(|cause| Error::invalid(with_causes(&cause)))?;
        Ok(Endpoint { client, url, concurrency: self.concurrency })
    }
}

struct Request {
    row: usize,
    id: String,
    body: Vec<u8>,
    /// When the request may first have been sent, if an earlier try may have reached the endpoint.
    sent_at: Option<Instant>,
}

/// Why a worker has to wait, and the minimum wait.
type RetryLater = (String, Duration);

fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let date = || Some(chrono::DateTime::parse_from_rfc2822(text).ok()?.timestamp_millis() - SystemClock.now());
    let wait =
        text.parse().ok().map(Duration::from_secs).or_else(|| Some(Duration::from_millis(date()?.try_into().ok()?)));
    Some(wait?.min(LONGEST_RETRY_AFTER))
}

impl Endpoint {
    /// Posts one row. `Ok(Some(reason))` means that the endpoint rejected the row permanently.
    async fn post(&self, request: &mut Request, secrets: &Secrets) -> Result<Option<String>, RetryLater> {
        let may_be_at_work = request.sent_at.is_some_and(|at| at.elapsed() < CONFLICT_TIMEOUT);
        request.sent_at.get_or_insert_with(Instant::now);
        let post = self.client.post(self.url.clone()).header("Idempotency-Key", &request.id).body(request.body.clone());
        let mut response =
            post.send().await.map_err(|cause| (secrets.hide(&with_causes(&cause.without_url())), Duration::ZERO))?;
        let (status, wait) = (response.status(), retry_after(&response).unwrap_or_default());
        let mut body = Vec::new();
        while body.len() < READ_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk);
        }
        match status.as_u16() {
            200..300 => Ok(None),
            code if ROW_ERRORS.contains(&code) && !(code == 409 && may_be_at_work) => {
                let said = excerpt(&secrets.hide(String::from_utf8_lossy(&body).trim()));
                Ok(Some(format!("the endpoint answered {status}: {said}")))
            }
            _ => Err((format!("the endpoint answered {status}"), wait)),
        }
    }

    /// Sends a worker's requests, popping from the end, and leaves the unsent ones. Returns the rows that were refused.
    async fn drain(&self, worker: &mut Vec<Request>, secrets: &Secrets) -> (Vec<(usize, String)>, Option<RetryLater>) {
        let mut refused = Vec::new();
        while let Some(request) = worker.last_mut() {
            match self.post(request, secrets).await {
                Ok(refusal) => refused.extend(refusal.map(|reason| (request.row, reason))),
                Err(setback) => return (refused, Some(setback)),
            }
            worker.pop();
        }
        (refused, None)
    }
}

/// Splits a batch's rows among `count` workers by key. Each worker's requests are in reverse order.
fn workers(row_batch: &mut RowBatch, shape: &RowSchema, sink: &str, count: usize) -> Result<Vec<Vec<Request>>> {
    let (names, columns, records) = (shape.change_columns(), row_batch.as_changes(shape), row_batch.range.records()?);
    let writer = RowWriter::new(names.iter().map(|column| column.name.as_str()).zip(&columns)).map_err(unwritable)?;
    let keys = shape.key.iter().map(|at| ColumnWriter::new(&columns[*at]).map_err(unwritable));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let mut workers: Vec<_> = (0..count).map(|_| Vec::new()).collect();
    for row in row_batch.live().into_iter().rev() {
        let (mut body, mut key) = (Vec::new(), Vec::new());
        if let Err(reason) = writer.write(row, &mut body) {
            row_batch.rows.fates[row] = RowOutcome::Refused(reason);
            continue;
        }
        keys.iter().for_each(|column| _ = column.write_json(row, &mut key));
        let key = if keys.is_empty() { records[row].record.key } else { Some(&key[..]) };
        // The same hash chose the partition, so its low bits barely vary here and are skipped.
        let worker = key.map_or(row, |key| (key_hash(key) >> 12) as usize) % count;
        let id = format!("{sink}-{}-{}", row_batch.range.partition, row_batch.offsets[row]);
        workers[worker].push(Request { row, id, body, sent_at: None });
    }
    Ok(workers)
}

pub(crate) async fn run(
    sink_task: &mut SinkTask,
    plan: &Plan,
    endpoint: Endpoint,
    mut decoder: Box<dyn RowDecoder>,
    secrets: &Secrets,
) -> Result<(), Stop> {
    let (shape, most_rows) = (plan.sent_shape(&*decoder), (endpoint.concurrency * ROWS_PER_WORKER) as u64);
    // An earlier epoch may already have sent two batches: one whose commit was in flight, and the next.
    let mut sent_before = BTreeMap::new();
    for (partition, from) in sink_task.positions() {
        let readable = sink_task.readable(partition)?;
        sent_before.insert(partition, readable.end.min(from.max(readable.start) + 2 * most_rows));
    }
    while !sink_task.has_finished() {
        sink_task.wait(sink_task.positions()).await?;
        for (partition, from) in sink_task.positions() {
            let readable = sink_task.readable(partition)?;
            let until = readable.end.min(from.max(readable.start) + most_rows);
            if from >= until {
                continue;
            }
            let mut row_batch = RowBatch::read(sink_task, &mut *decoder, (partition, from..until), READ_BYTES).await?;
            let mut workers = workers(&mut row_batch, &shape, &plan.id, endpoint.concurrency)?;
            for request in workers.iter_mut().flatten() {
                request.sent_at = (row_batch.offsets[request.row] < sent_before[&partition]).then(Instant::now);
            }
            loop {
                let draining: Vec<_> = workers.iter_mut().map(|worker| endpoint.drain(worker, secrets)).collect();
                let (refused, setbacks): (Vec<_>, Vec<_>) =
                    sink_task.watch(join_all(draining)).await?.into_iter().unzip();
                for (row, reason) in refused.into_iter().flatten() {
                    row_batch.rows.fates[row] = RowOutcome::Refused(reason);
                }
                match setbacks.into_iter().flatten().max_by_key(|(_, wait)| *wait) {
                    Some((trouble, wait)) => sink_task.back_off(&trouble, wait).await?,
                    None => break,
                }
            }
            sink_task.note_success().await?;
            row_batch.account(sink_task)?;
            sink_task.commit().await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    /// Posts a row that was first sent `age` ago, to an endpoint that answers with `head`.
    async fn post(age: Duration, head: &str) -> Result<Option<String>, RetryLater> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = Url::parse(&format!("http://{}/", listener.local_addr().unwrap())).unwrap();
        let tls = tls::config(None, tls::Check::AuthorityAndName).unwrap();
        let client = Client::builder().no_proxy().tls_backend_preconfigured(tls).build().unwrap();
        let (endpoint, secrets) = (Endpoint { client, url, concurrency: 1 }, Secrets::of(&Default::default()));
        let mut request = Request { row: 0, id: "a".to_owned(), body: Vec::new(), sent_at: Some(Instant::now() - age) };
        let answering = async {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            while !lines.next_line().await.unwrap().unwrap().is_empty() {}
            let answer = format!("HTTP/1.1 {head}\r\nContent-Length: 0\r\n\r\n");
            lines.get_mut().write_all(answer.as_bytes()).await.unwrap();
        };
        tokio::join!(endpoint.post(&mut request, &secrets), answering).0
    }

    #[test]
    fn a_stored_address_is_shown_without_its_token() {
        assert_eq!(without_token("https://hooks.example/in?token=abc"), "https://hooks.example/[secret]");
        assert_eq!(without_token("http://ann:pw@hooks.example:81/in"), "http://hooks.example:81/[secret]");
        assert_eq!(without_token("https://hooks.example/orders"), "https://hooks.example/orders");
    }

    #[tokio::test]
    async fn an_endpoint_can_ask_for_a_wait_of_an_hour_at_most() {
        let (_, wait) = post(Duration::ZERO, "429 Too Many Requests\r\nRetry-After: 3601").await.unwrap_err();
        assert_eq!(wait, Duration::from_hours(1));
    }

    #[tokio::test]
    async fn a_conflict_rejects_its_row_ten_minutes_after_the_first_try() {
        assert!(post(Duration::ZERO, "409 Conflict").await.is_err());
        let reason = post(Duration::from_mins(10), "409 Conflict").await.unwrap().unwrap();
        assert!(reason.starts_with("the endpoint answered 409 Conflict"), "{reason}");
    }
}

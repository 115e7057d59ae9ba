//! Serves a Kafka connection. Requests start in order and are answered in order. Only a produce request may still be in
//! progress when the next request starts.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::future::BoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiVersionsRequest, ProduceRequest, RequestHeader, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::Request;
use logmill_service::RequestContext;
use logmill_topics::ReplyRoom;
use logmill_types::memory::{MemoryPool, Reservation};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::apis::{self, APIS};
use crate::call::{Call, Session};
use crate::handler::{self, Ending, Fault};
use crate::layout::count_items;
use crate::memory::Memory;
use crate::{TopicDefaults, sasl};

/// The limit for produce requests is Kafka's own, which clients assume. Other requests get `MAX_REQUEST_BYTES`.
const MAX_PRODUCE_BYTES: usize = 100 << 20;
const MAX_REQUEST_BYTES: usize = 16 << 20;

/// A request reserves memory only once this much of it has arrived, so a length prefix alone reserves nothing.
const FREE_BYTES: usize = 16 << 10;

/// Larger requests use a separate account. Clients stay within 1 MiB by default.
const USUAL_BYTES: usize = 2 << 20;

/// The approximate memory that one list item needs for decoding and for its response.
const ITEM_BYTES: usize = 256;

/// A request that costs up to this much waits without a reservation. It is enough for a fetch of 500 partitions.
const FREE_WAITING_BYTES: usize = 128 << 10;

/// This is twice the number of partitions that a topic can have.
const MAX_PRODUCE_ITEMS: usize = 20_000;

/// A client holds memory while it sends a request or reads a response, so both have time limits. Only a consumer has a
/// good reason to stall.
const STALL: Duration = Duration::from_secs(10);
const TRANSFER_TIME: Duration = Duration::from_secs(60);

/// This is Kafka's idle timeout. Kafka clients close an idle connection slightly sooner.
const IDLE_TIME: Duration = Duration::from_mins(10);

/// This is enough for an idempotent producer, which has at most five requests in flight.
const PIPELINED_REQUESTS: usize = 8;

const BEFORE_LOGIN: [i16; 3] = [ApiVersionsRequest::KEY, SaslHandshakeRequest::KEY, SaslAuthenticateRequest::KEY];

type Reader<'a> = &'a mut (dyn AsyncBufRead + Send + Unpin);

#[derive(Clone)]
pub struct Gateway(Arc<Memory>, TopicDefaults);

impl Gateway {
    pub fn new(pool: &MemoryPool, defaults: TopicDefaults) -> Self {
        Self(Arc::new(Memory::new(pool)), defaults)
    }

    /// Serves a connection, and returns the reason if it must be closed. It calls `welcome` while logged in.
    pub fn converse<'a>(
        &'a self,
        reader: &'a mut (dyn AsyncRead + Send + Unpin),
        writer: &'a mut (dyn AsyncWrite + Send + Unpin),
        context: RequestContext,
        (peer, local): (SocketAddr, SocketAddr),
        welcome: &'a (dyn Fn() + Sync),
    ) -> BoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move {
            context.await_rights().await.map_err(|error| error.message().to_owned())?;
            let (Self(memory, defaults), (sasl, refused, has_bare_tokens, was_throttled)) =
                (self.clone(), Default::default());
            let context = context.into();
            let session = Arc::new(Session {
                context,
                sasl,
                memory,
                defaults,
                has_bare_tokens,
                was_throttled,
                peer,
                local,
                refused,
            });
            let (endings, begun) = mpsc::channel(PIPELINED_REQUESTS);
            let reading = async move {
                let mut reader = BufReader::new(reader);
                loop {
                    let context = session.context.lock().clone();
                    if context.has_login() {
                        welcome();
                    }
                    match begin_next(&session, context, &mut reader).await {
                        Ok(Some(ending)) => drop(endings.send(ending).await),
                        Ok(None) => return,
                        // Queue the fault, so that the earlier requests are still answered.
                        Err(fault) => return drop(endings.send(Box::pin(async { Err(fault) })).await),
                    }
                }
            };
            let mut answering = std::pin::pin!(answer(writer, begun));
            tokio::select! {
                () = reading => answering.await,
                ended = &mut answering => ended,
            }
        })
    }
}

/// Awaits one transfer of bytes, and fails if it stalls or passes the deadline.
async fn progress(deadline: Instant, transfer: impl Future<Output = io::Result<usize>>) -> Result<usize, Fault> {
    match timeout_at(deadline.min(Instant::now() + STALL), transfer).await {
        Ok(Ok(0)) => Err("it ended in mid-message".to_owned()),
        Ok(moved) => moved.map_err(|cause| cause.to_string()),
        Err(_) => Err("it is too slow in mid-message".to_owned()),
    }
}

async fn unless_stalled<T>(room: Option<&ReplyRoom>, write: impl Future<Output = T>) -> Result<T, Fault> {
    let Some(room) = room else { return Ok(write.await) };
    room.unless_stalled(write)
        .await
        .ok_or_else(|| "it does not read its records, and others need the memory".to_owned())
}

async fn answer(mut writer: impl AsyncWrite + Unpin, mut begun: mpsc::Receiver<Ending>) -> Result<(), Fault> {
    while let Some(ending) = begun.recv().await {
        let response = ending.await?;
        let mut slices: Vec<_> = response.pieces.iter().map(|piece| IoSlice::new(piece)).collect();
        let (mut unsent, deadline) = (&mut slices[..], Instant::now() + TRANSFER_TIME);
        while !unsent.is_empty() {
            // It is not an error for a client to disconnect with a request in flight.
            let writing = unless_stalled(response.room.as_ref(), writer.write_vectored(unsent));
            let Ok(Ok(sent @ 1..)) = timeout_at(deadline, writing).await.ok().transpose()?.ok_or(()) else {
                return Ok(());
            };
            IoSlice::advance_slices(&mut unsent, sent);
        }
        // The TLS layer buffers whatever the socket did not accept at once.
        let Ok(Ok(())) = timeout_at(deadline, writer.flush()).await else { return Ok(()) };
    }
    Ok(())
}

async fn fill(reader: Reader<'_>, frame: &mut Vec<u8>, length: usize) -> Result<(), Fault> {
    let deadline = Instant::now() + TRANSFER_TIME;
    frame.reserve_exact(length - frame.len());
    while frame.len() < length {
        progress(deadline, (&mut *reader).take((length - frame.len()) as u64).read_buf(frame)).await?;
    }
    Ok(())
}

/// Reads one request frame. Returns `None` if the client has disconnected or has been idle for too long.
async fn read_frame(
    memory: &Memory,
    context: &RequestContext,
    reader: Reader<'_>,
) -> Result<Option<(Bytes, Option<Reservation>)>, Fault> {
    if !matches!(timeout(IDLE_TIME, reader.fill_buf()).await, Ok(Ok([_, ..]))) {
        return Ok(None);
    }
    let (mut prefix, mut frame) = (Vec::new(), Vec::new());
    fill(reader, &mut prefix, 4).await?;
    let length = prefix.as_slice().get_u32() as usize;
    if !(8..=MAX_PRODUCE_BYTES).contains(&length) {
        return Err(format!("no request has {length} bytes. Is it set up for TLS, and this node not?"));
    }
    fill(reader, &mut frame, length.min(FREE_BYTES)).await?;
    let key = frame.as_slice().get_i16();
    if length > FREE_BYTES || !BEFORE_LOGIN.contains(&key) {
        context.require_login().map_err(|error| error.message().to_owned())?;
    }
    // Wait for the quota now, before the request has reserved any memory.
    if key == ProduceRequest::KEY {
        context.pay(length).await;
    }
    let room = match length {
        _ if length > MAX_REQUEST_BYTES && key != ProduceRequest::KEY => {
            return Err(format!("no request has {length} bytes: only a produce may have over {MAX_REQUEST_BYTES}"));
        }
        ..=FREE_BYTES => None,
        _ if length <= USUAL_BYTES => Some(memory.requests.reserve(length).await),
        _ => Some(memory.huge_requests.reserve(length).await),
    };
    fill(reader, &mut frame, length).await?;
    Ok(Some((frame.into(), room)))
}

/// Handles a SASL token that has no header. An error cannot be encoded, so it closes the connection, as in Kafka.
async fn take_bare_token(session: &Session, context: &RequestContext, reader: Reader<'_>) -> Result<Ending, Fault> {
    let (mut prefix, mut token) = (Vec::new(), Vec::new());
    fill(reader, &mut prefix, 4).await?;
    let length = Some(prefix.as_slice().get_u32() as usize).filter(|length| *length <= FREE_BYTES);
    fill(reader, &mut token, length.ok_or("its login is too long")?).await?;
    let reply = sasl::authenticate(session, context, &String::from_utf8_lossy(&token)).await;
    let reply = reply.map_err(|refusal| format!("its login has failed: {}", refusal.error))?;
    Ok(apis::ended([&(reply.len() as u32).to_be_bytes()[..], reply.as_bytes()].concat()))
}

async fn begin_next(
    session: &Arc<Session>,
    context: RequestContext,
    reader: Reader<'_>,
) -> Result<Option<Ending>, Fault> {
    if session.has_bare_tokens.load(Ordering::Relaxed) {
        return take_bare_token(session, &context, reader).await.map(Some);
    }
    let Some((mut frame, mut room)) = read_frame(&session.memory, &context, reader).await? else { return Ok(None) };
    let mut start = &frame[..];
    let (key, version, correlation_id) = (start.get_i16(), start.get_i16(), start.get_i32());
    let api = match APIS.iter().find(|api| api.key == key && api.versions.contains(&version)) {
        Some(api) => api,
        // This is how a newer client learns which versions to use.
        None if key == ApiVersionsRequest::KEY => {
            let response = apis::versions(Some(ResponseError::UnsupportedVersion));
            return Ok(Some(apis::ended(handler::encode(&response, 0, correlation_id)?)));
        }
        None => return Err(format!("version {version} of API {key} is not served")),
    };
    let items = count_items(&frame, api.layout, version, api.is_flexible(version));
    let items = items.ok_or_else(|| format!("a request of API {key} is malformed, or has too many items"))?;
    let pool = &session.memory.waiting;
    let request_room = match items * ITEM_BYTES + frame.len() {
        // A produce keeps the memory that it was read into, and must not wait behind long polls.
        _ if key == ProduceRequest::KEY && items <= MAX_PRODUCE_ITEMS => None,
        _ if key == ProduceRequest::KEY => return Err(format!("a produce has over {MAX_PRODUCE_ITEMS} items")),
        ..=FREE_WAITING_BYTES => None,
        cost => Some(pool.reserve(cost.min(pool.ceiling() / 4)).await),
    };
    room.take_if(|_| key != ProduceRequest::KEY);

    let client_id = handler::decode::<RequestHeader>(&mut frame, (api.header_version)(version))?.client_id;
    let client = client_id.unwrap_or_default().to_string();
    let call = Call { session: session.clone(), context, version, correlation_id, client, request_room };
    let beginning = (api.begin)(call, frame);
    if key == ProduceRequest::KEY {
        return beginning.await.map(Some);
    }
    let client_has_gone = async {
        if matches!(reader.fill_buf().await, Ok([_, ..])) {
            std::future::pending().await
        }
        // Allow time for a request that the client sent just before it closed, such as a final commit.
        sleep(Duration::from_secs(1)).await;
    };
    tokio::select! {
        biased;
        begun = beginning => begun.map(Some),
        () = client_has_gone => Ok(None),
    }
}

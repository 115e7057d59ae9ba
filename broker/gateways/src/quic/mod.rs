//! The QUIC gateway for producers and consumers. `logmill_wire` defines the protocol.

mod streams;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, future};
use logmill_cluster::inline::Priority;
use logmill_engine::Broker;
use logmill_engine::host::{BoundedRead, Pending};
use logmill_service::RequestContext;
use logmill_topics::{Isolation, Permit, ReadLimit, ReplyRoom};
use logmill_types::access::Action;
use logmill_types::batch::{Batch, StoredBatch};
use logmill_types::codec::decode_message;
use logmill_types::limits::{LOGIN_TIME, MAX_FRAME_BYTES};
use logmill_types::transactions::{Participant, Writer};
use logmill_types::{Error, Offset, PartitionId, Result};
use logmill_wire::{Coordination, FrameError, FrameReader, Reply, Request};
use quinn::{Connection, SendStream};
use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::time::{Instant, timeout_at};

pub use self::streams::{CONNECTION_WINDOW_BYTES, FIRST_STREAMS, MAX_STREAMS, StreamAcceptor, welcome};

/// The most requests of one stream that are processed at once.
const PIPELINED_REQUESTS: usize = 8;

/// A request holds memory from its first byte, so it must arrive within this time.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Requests up to this size, such as heartbeats and subscriptions, skip admission and so do not wait behind writes.
const SMALL_REQUEST_BYTES: usize = 1024;

/// Leaves room in a frame for one more batch of the largest size.
const MAX_FETCH_BYTES: u32 = 4 << 20;

/// This limit bounds the memory that a consumer with many partitions can take from other consumers.
const SENDS_PER_CONNECTION: usize = 16;

/// The state of one client connection.
struct Session {
    /// A login holds this lock, which serializes one connection's password guesses.
    context: Mutex<RequestContext>,
    sends: Semaphore,
    logged_in: Notify,
}

pub async fn serve(context: RequestContext, connection: &Connection) {
    // If this fails, each request reports the error.
    let _ = context.await_rights().await;
    let (lifecycle, has_login) = (context.service.cluster.lifecycle().clone(), context.has_login());
    let sends = Semaphore::new(SENDS_PER_CONNECTION);
    let session = Arc::new(Session { context: Mutex::new(context), sends, logged_in: Notify::new() });
    let accepting = async {
        // A connection that has not logged in cannot open enough streams to have its limit raised.
        let mut streams = StreamAcceptor::new(connection, FIRST_STREAMS, MAX_STREAMS);
        while let Some((send, receive, open)) = streams.next().await {
            let serving = serve_stream(session.clone(), send, FrameReader::new(receive, MAX_FRAME_BYTES));
            lifecycle.spawn_inline(Priority::High, Box::pin(serving.map(|()| drop(open))));
        }
    };
    let stays_a_stranger = async {
        if has_login || tokio::time::timeout(LOGIN_TIME, session.logged_in.notified()).await.is_ok() {
            welcome(connection);
            future::pending().await
        }
    };
    tokio::select! {
        () = accepting => {}
        () = stays_a_stranger => connection.close(1u8.into(), b"this node wants a login"),
    }
}

enum Answer {
    One(Reply),
    Records { partition: PartitionId, offsets: Range<Offset>, max_bytes: usize },
    Routes,
}

/// Returns the answers to a stream's requests, in order. Reading stops after a subscription, a login or an error.
fn answers(session: Arc<Session>, context: RequestContext, receive: FrameReader) -> BoxStream<'static, Result<Answer>> {
    let started = stream::unfold(Some((session, context, receive)), |open| async {
        let (session, context, mut receive) = open?;
        Some(match start_next(&session, &context, &mut receive).await.transpose()? {
            Ok((answer, reads_on)) => (answer, reads_on.then_some((session, context, receive))),
            Err(error) => (future::err(error).boxed(), None),
        })
    });
    started.buffered(PIPELINED_REQUESTS).boxed()
}

async fn serve_stream(session: Arc<Session>, mut send: SendStream, receive: FrameReader) {
    let context = session.context.lock().await.clone();
    let mut answers = answers(session.clone(), context.clone(), receive);
    while let Some(answer) = answers.next().await {
        let sent = match answer {
            Ok(Answer::One(reply)) => send_frame(&mut send, Ok(reply)).await,
            Ok(Answer::Routes) => Box::pin(push_routes(&context, &mut send)).await,
            Ok(Answer::Records { partition, offsets, max_bytes }) => {
                let stopped = send.stopped();
                tokio::select! {
                    pushed = push_records(&context, &session.sends, &mut send, partition, offsets, max_bytes) => pushed,
                    _ = stopped => return,
                }
            }
            Err(error) => Err(error),
        };
        if let Err(error) = sent {
            drop(answers);
            // If the stream itself has failed, the error cannot be sent.
            let _ = send_frame(&mut send, Err(error)).await;
            return;
        }
    }
}

/// Reads a request and does the part that must happen in order. Returns the pending answer and whether another request
/// may follow, or `None` at the end of the stream.
async fn start_next(
    session: &Session,
    context: &RequestContext,
    receive: &mut FrameReader,
) -> Result<Option<(Pending<Answer>, bool)>> {
    let length = match receive.length().await {
        Err(FrameError::Broken(_)) => return Ok(None),
        length => length?,
    };
    let (service, mut permit) = (&context.service, None);
    if length > SMALL_REQUEST_BYTES {
        context.require_login()?;
        context.pay(length).await;
        permit = Some(service.topics.admission.admit(length).await);
    }
    let Ok(Ok(message)) = tokio::time::timeout(REQUEST_TIMEOUT, receive.frame()).await else {
        return Err(Error::unavailable("a request did not arrive whole"));
    };
    let context = context.clone();
    let offset = |offset| Answer::One(Reply::Offset(offset));
    let request = decode_message(&message)?;
    let reads_on = !matches!(request, Request::Subscribe { .. } | Request::WatchRoutes | Request::Login { .. });
    if permit.is_none() && !matches!(request, Request::Login { .. }) {
        context.require_login()?;
    }
    let writes = match &request {
        Request::Coordinate(call) => matches!(**call, Coordination::Commit(_)),
        other => matches!(other, Request::Append { .. } | Request::AppendInTransaction { .. }),
    };
    if writes && permit.is_none() {
        context.pay(length).await;
    }
    let answer = match request {
        Request::Login { user, password } => {
            let mut context = session.context.lock().await;
            context.principal = context.with_password(&user, &password).await?;
            session.logged_in.notify_one();
            future::ok(Answer::One(Reply::Done)).boxed()
        }
        Request::Append { partition, batch } => {
            append(&context, partition, batch, permit).await?.map_ok(offset).boxed()
        }
        Request::AppendInTransaction { id, partition, batch } => {
            let sequence = batch.sequence().ok_or_else(|| Error::invalid("a transaction's batch needs a producer"))?;
            // Trade the admission permit for waiting memory, because the coordinator's own write needs admission too.
            let _room = permit.map(|_| service.topics.admission.set_aside(length)).transpose()?;
            let writer = Writer { id, epoch: sequence.sender() };
            context.add_missing_to_transaction(&writer, vec![Participant::Partition(partition)]).await?;
            append(&context, partition, batch, None).await?.map_ok(offset).boxed()
        }
        Request::Coordinate(call) => {
            let room = permit.map(|_| service.topics.admission.set_aside(length)).transpose()?;
            async move { coordinate(&context, *call).await.map(Answer::One) }.inspect(|_| drop(room)).boxed()
        }
        Request::NewProducer => async move { Ok(Answer::One(Reply::Producer(context.new_producer().await?))) }.boxed(),
        Request::OffsetAt { partition, time } => {
            async move { context.offset_at(partition, time).await.map(offset) }.boxed()
        }
        Request::Subscribe { partition, from, until, max_bytes } => {
            context.require_on_partition(Action::Read, partition)?;
            let (offsets, max_bytes) = (from..until.unwrap_or(Offset::MAX), max_bytes.min(MAX_FETCH_BYTES) as usize);
            future::ok(Answer::Records { partition, offsets, max_bytes }).boxed()
        }
        Request::WatchRoutes => future::ok(Answer::Routes).boxed(),
    };
    Ok(Some((answer, reads_on)))
}

async fn append(
    context: &RequestContext,
    partition: PartitionId,
    batch: Batch,
    permit: Option<Permit>,
) -> Result<Pending<Offset>> {
    let permit = match permit {
        Some(permit) => permit,
        None => context.service.topics.admission.admit(batch.size()).await,
    };
    Ok(context.submit(partition, batch, permit).await?.0)
}

async fn coordinate(context: &RequestContext, call: Coordination) -> Result<Reply> {
    match call {
        Coordination::InitProducerId(claim) => context.init_producer_id(claim).await.map(Reply::Epoch),
        Coordination::EndTxn(decision) => context.end_transaction(decision).await.map(Reply::Epoch),
        Coordination::Join(join) => context.join_group(join).await.map(Reply::JoinResult),
        Coordination::Sync(sync) => context.sync_group(sync).await.map(Reply::Assigned),
        Coordination::Heartbeat(by) => context.heartbeat(by).await.map(|()| Reply::Done),
        Coordination::Leave(by) => context.leave_group(by).await.map(|()| Reply::Done),
        Coordination::Offsets { group } => context.group_offsets(&group).await.map(Reply::GroupOffsets),
        Coordination::Commit(commit) => context.commit_offsets(commit).await.map(|()| Reply::Done),
    }
}

/// Sends batches as they commit. The stream's flow control keeps it at the consumer's pace.
async fn push_records(
    context: &RequestContext,
    sends: &Semaphore,
    send: &mut SendStream,
    partition: PartitionId,
    mut offsets: Range<Offset>,
    max_bytes: usize,
) -> Result<()> {
    while !offsets.is_empty() {
        context.service.topics.fetcher.wait_for_record(partition, offsets.start, Isolation::Committed).await?;
        let _turn = sends.acquire().await;
        context.throttle().await;
        let (stored, mut room) = Box::pin(read(context, partition, offsets.start, max_bytes)).await?;
        context.charge(stored.iter().map(|stored| stored.batch.size()).sum());
        // A batch that lies past the end shows that the offsets before it have no record.
        let within =
            |batch: Batch| if batch.base_offset() < offsets.end { batch } else { Batch::gap(offsets.clone(), 0) };
        let mut batches: Vec<_> = stored.into_iter().map(|stored| within(stored.batch)).collect();
        batches.truncate(1 + batches.iter().take_while(|batch| batch.end_offset() < offsets.end).count());
        offsets.start = batches.last().map_or(offsets.start, Batch::end_offset);
        let encoded = logmill_wire::encode_frame(&Ok::<_, Error>(Reply::Batches(batches)));
        room.resize(encoded.len());
        let room = Arc::new(room);
        let mut frame = [Bytes::from_owner(ReservedFrame { encoded, _room: room.clone() })];
        while !frame[0].is_empty() {
            let Some(written) = room.unless_stalled(send.write_chunks(&mut frame)).await else {
                // The consumer subscribes again when it resumes reading.
                let _ = send.reset(0u8.into());
                return Err(Error::unavailable("the consumer has stalled"));
            };
            written.map_err(|cause| Error::unavailable(cause.to_string()))?;
        }
    }
    Ok(())
}

/// A frame with its memory reservation. QUIC keeps the frame until the consumer has acknowledged all of it.
struct ReservedFrame {
    encoded: Vec<u8>,
    _room: Arc<ReplyRoom>,
}

impl AsRef<[u8]> for ReservedFrame {
    fn as_ref(&self) -> &[u8] {
        &self.encoded
    }
}

/// Reads the next batches, and reserves memory for them and for the frame that they are copied into.
async fn read(
    context: &RequestContext,
    partition: PartitionId,
    from: Offset,
    max_bytes: usize,
) -> Result<(Vec<StoredBatch>, ReplyRoom)> {
    let mut batch_bytes = 1;
    loop {
        let room = context.service.topics.reply_memory.reserve(2 * max_bytes, 2 * batch_bytes).await;
        let room =
            room.ok_or_else(|| Error::unavailable("the node has no memory for more consumers of large records"))?;
        let limit = ReadLimit { max_bytes: max_bytes.min(room.bytes() / 2), batch_bytes: room.bytes() / 2 };
        match context.read_committed(partition, from, limit).await? {
            BoundedRead::Batches(batches) => return Ok((batches, room)),
            BoundedRead::TooLarge(size) => batch_bytes = size,
        }
    }
}

async fn push_routes(context: &RequestContext, send: &mut SendStream) -> Result<()> {
    let (cluster, mut view) = (&context.service.cluster, context.service.cluster.watch_view());
    loop {
        let (told, due) = (cluster.routes(), Instant::now() + logmill_wire::ROUTES_INTERVAL);
        send_frame(send, Ok(Reply::Routes(told.clone()))).await?;
        while timeout_at(due, view.changed()).await.is_ok_and(|changed| changed.is_ok()) && cluster.routes() == told {}
    }
}

async fn send_frame(send: &mut SendStream, reply: Result<Reply>) -> Result<()> {
    send.write_chunk(logmill_wire::encode_frame(&reply).into())
        .await
        .map_err(|cause| Error::unavailable(cause.to_string()))
}
